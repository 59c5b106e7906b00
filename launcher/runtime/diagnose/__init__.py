"""Recognises the cause of a failure from the lines of a log."""
