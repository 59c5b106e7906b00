"""Workers: what all engines share when their processes are made."""
