"""Follows jobs through the attempts that `--retries` gives them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from launcher.cli.follow import follow, show_details, try_to_cancel
from launcher.cli.output import Output, warn
from launcher.results.status import Status
from launcher.runtime.rundir import RunDir
from launcher.submit.folder import read_metadata
from launcher.submit.job import Job
from launcher.submit.jobs import remember


class _Attempt(Job):
    """A job that counts as cancelled, not failed, once it has resubmitted itself, so that --fail-fast ignores it."""

    def status(self) -> Status:
        status = super().status()
        return replace(status, state="cancelled") if status.state == "failed" and _next(self) else status


def follow_attempts(jobs: Sequence[Job], out: Output, fail_fast: bool = False, until_ready: bool = False) -> list[Job]:
    """Return the last attempt of each job, once all are over."""
    try:
        return _follow_attempts(jobs, out, fail_fast, until_ready)
    except KeyboardInterrupt:
        warn("\nJobs that were submitted go on; pdctl cancel stops them.")
        raise


def _follow_attempts(jobs: Sequence[Job], out: Output, fail_fast: bool, until_ready: bool) -> list[Job]:
    last = list(jobs)
    running = list(range(len(jobs)))
    failed = False
    while running:
        followed = [_Attempt(job.run, job.folder) if type(job) is Job else job for job in (last[n] for n in running)]
        failed |= any(status.state == "failed" for status in follow(followed, out, fail_fast, until_ready))
        retried = {n: run for n in running if (run := _next(last[n]))}
        for n, run in retried.items():
            show_details(last[n], last[n].status(), out)
            remember(run)
            last[n] = Job(run)
            if failed and fail_fast:
                try_to_cancel(last[n])
        running = list(retried)
    return last


def last_attempt(job: Job) -> Job:
    """Return the attempt that stands for a job now."""
    while run := _next(job):
        job = Job(run)
    return job


def _next(job: Job) -> RunDir | None:
    event = next((event for event in job.events() if event["event"] == "retried"), None)
    if not event:
        return None
    # The output folder may have been renamed since.
    recorded, beside = (
        RunDir(path, event["job_id"]) for path in (Path(event["output_dir"]), job.run.path.with_name(event["job_id"]))
    )
    is_beside = (read_metadata(beside.metadata) or {}).get("previous_attempt") == job.run.job_id
    return beside if is_beside else recorded
