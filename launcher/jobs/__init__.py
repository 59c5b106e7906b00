"""A launched job as the login node sees it: its directory, its history, its status, and requests to it."""
