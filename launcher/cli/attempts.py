"""Follows jobs through the attempts that `--retries` gives them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from launcher.cli.follow import follow, show_details
from launcher.cli.output import Output
from launcher.results.status import Status
from launcher.runtime.rundir import RunDir
from launcher.submit.jobs import Job, LocalJob, remember


class _Attempt(Job):
    """A job that counts as cancelled, not failed, once it has resubmitted itself, so that --fail-fast ignores it."""

    def status(self) -> Status:
        status = super().status()
        return replace(status, state="cancelled") if status.state == "failed" and _next(self) else status


def follow_attempts(jobs: Sequence[Job], out: Output, fail_fast: bool = False, until_ready: bool = False) -> list[Job]:
    """Return the last attempt of each job, once all are over."""
    last = list(jobs)
    running = list(range(len(jobs)))
    failed = False
    while running:
        followed = [job if isinstance(job, LocalJob) else _Attempt(job.run) for job in (last[n] for n in running)]
        failed |= any(status.state == "failed" for status in follow(followed, out, fail_fast, until_ready))
        retried = {n: run for n in running if (run := _next(last[n]))}
        for n, run in retried.items():
            show_details(last[n], last[n].status(), out)
            remember(run)
            last[n] = Job(run)
            if failed and fail_fast:
                last[n].cancel()
        running = list(retried)
    return last


def last_attempt(job: Job) -> Job:
    """Return the attempt that stands for a job now."""
    while run := _next(job):
        job = Job(run)
    return job


def _next(job: Job) -> RunDir | None:
    event = next((event for event in job.events() if event["event"] == "retried"), None)
    return RunDir(Path(event["output_dir"]), event["job_id"]) if event else None
