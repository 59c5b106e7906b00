"""Keeps jobs that share a node off one another's ports."""
