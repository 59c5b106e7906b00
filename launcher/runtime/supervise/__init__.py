"""Starts a Plan's processes, watches them, decides which one failed first, and stops them."""
