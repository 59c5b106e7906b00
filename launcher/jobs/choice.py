"""Chooses the jobs of an output folder by a filter, for the commands that then act on them."""

import os
from collections.abc import Sequence

from launcher.jobs.find import Filter, all_jobs
from launcher.jobs.job import Job
from launcher.jobs.metadata import key_of, latest_runs


def matching_jobs(root: str, wanted: Filter) -> list[Job]:
    """Return each job once that pdctl launched and the filter admits. A link in the folder may repeat one."""
    jobs = {(job.run.path, bool(job.metadata)): job for job in all_jobs(root)}.values()
    return [job for job in jobs if ("pdctl" in job.metadata or not job.metadata) and wanted.admits_job(job.status())]


def last_runs(jobs: Sequence[Job]) -> list[Job]:
    """Leave out each job whose retry is among them."""
    retried = latest_runs({key_of(job.metadata): job.metadata for job in jobs if job.metadata})
    return [job for job in jobs if key_of(job.metadata) not in retried]


def is_own(job: Job, root: str) -> bool:
    """Whether this user launched it, and its directory is in this folder and not only linked there."""
    if str(job.run.path.parent) != os.path.realpath(root):
        return False
    try:
        # One with no directory was found among this user's jobs in the queue.
        return not job.metadata or job.run.metadata.stat().st_uid == os.geteuid()
    except OSError:
        return False
