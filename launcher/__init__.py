"""pdctl: a recipe is compiled into a complete Plan before anything runs, and the job runs that Plan."""

__version__ = "0.1.0"
