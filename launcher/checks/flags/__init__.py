"""Checks of flags against catalogues of what each release of an engine or a router takes."""
