#!/bin/bash
# Written by pdctl 0.1.0. What the job does is in plan.json, beside this script.
#SBATCH --job-name=worker-dies
#SBATCH --output=/scratch/jobs/outputs/%j/logs/sweep_%j.log
#SBATCH --open-mode=append
#SBATCH --no-requeue
#SBATCH --nodes=2
#SBATCH --ntasks=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --segment=2
#SBATCH --time=01:00:00

run=/scratch/jobs/outputs/"$SLURM_JOB_ID"
# With exec, Slurm's signals reach the supervisor, and its exit status is the job's.
exec python3 "$run/runtime.pyz" supervise "$run" "$SLURM_JOB_ID"
