"""Which nodes, GPUs and ports a job's processes get, and what the job asks Slurm for."""
