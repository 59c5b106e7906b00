"""Looks at each node before anything starts, and compares what it finds with what the job needs."""
