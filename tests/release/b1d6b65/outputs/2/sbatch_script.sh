#!/bin/bash
# Written by pdctl 0.1.0. What the job does is in plan.json, beside this script.
#SBATCH --job-name=kept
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
IFS=$'\n'
python=
for candidate in $(PATH="$PATH:/usr/bin:/usr/local/bin"; type -aP -- python3 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9); do
  if "$candidate" -c 'import json, sys; sys.exit(sys.version_info < (3, 9))' </dev/null >/dev/null 2>&1; then
    python=$candidate
    break
  fi
done
if [ -z "$python" ]; then
  echo "pdctl: $HOSTNAME has no Python 3.9 or newer that runs; tried "python3". Set python in the cluster file." >&2
  exit 1
fi
unset IFS
# With exec, Slurm's signals reach the supervisor, and its exit status is the job's.
exec "$python" "$run/runtime.pyz" supervise "$run" "$SLURM_JOB_ID"
