"""`--max-running`: a launch's jobs take turns through Slurm's dependencies, so no process has to watch over them.

The jobs are dealt into N lanes, and each waits for the end of every job ahead of it in its lane. To wait only for the
one before would not do: if that were cancelled in the queue, the next would start beside the one that runs.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from launcher.plan import Plan
from launcher.runtime.slurm import SlurmError, own_jobs, run_slurm


def ahead_of_next(submitted: Sequence[str], max_running: int) -> Sequence[str]:
    """Return the ids that the next job of a launch must wait for. 0 is no limit."""
    return submitted[len(submitted) % max_running :: max_running] if max_running else ()


def dependency_on(job_ids: Sequence[str], also: str = "") -> str:
    """Return sbatch's option to wait for jobs, however they end. It replaces the script's own, so that is `also`."""
    return "--dependency=" + ",".join(filter(None, (also, ":".join(("afterany", *job_ids)))))


def own_dependency(plan: Plan) -> str:
    return plan.components[0].values.get("dependency", "")


def take_place(new: str, old: str) -> None:
    """Make the jobs that wait for one job, which has not ended yet, wait for another too. Raises SlurmError."""
    done = run_slurm("squeue", "-h", "--all", own_jobs(), "--states=PENDING", "-o", "%A %E")
    if done.returncode:
        raise SlurmError(done)
    for job_id, _, listed in (line.partition(" ") for line in done.stdout.splitlines()):
        awaited = re.sub(r"\(\w+\)", "", listed.strip())
        if job_id != new and f"afterany:{old}" in awaited.split(","):
            done = run_slurm("scontrol", "update", f"JobId={job_id}", f"Dependency={awaited},afterany:{new}")
            # It may have been cancelled meanwhile.
            if done.returncode and not re.search("already finished|no longer pending|Invalid job id", done.stderr):
                raise SlurmError(done)
