"""The login node's side of a job: its output directory, its submission or local run, and its state."""
