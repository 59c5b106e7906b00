"""Reading what a job left: its status, the cause of its failure, and its results."""
