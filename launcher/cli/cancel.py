"""Stop jobs. A running job stops its processes in order and keeps its results; cancel it again to hurry it.

examples:
  pdctl cancel 4711 4712
"""

from __future__ import annotations

import argparse
import time
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.attempts import last_attempt
from launcher.cli.output import Output
from launcher.diagnostics import Refusal
from launcher.submit.job import Job
from launcher.submit.jobs import find_job, poll, queued_in_its_place

#: A supervisor that has not reacted by then is not going to.
_REACTION_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="+", metavar="JOB", help="a job id or an output directory")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    root = options.site_of(args).output_root
    jobs = [last_attempt(find_job(name, root)) for name in args.jobs]
    poll(jobs)
    # An id stands for the job in the queue. A directory stands only for the job that it was written for.
    jobs = [
        (name.isdecimal() and queued_in_its_place(job, root)) or job for name, job in zip(args.jobs, jobs, strict=True)
    ]
    running = [job for job in jobs if job.can_be_cancelled()]
    refused = _cancel(running)
    # One of them may have submitted its next attempt meanwhile.
    if later := [attempt for job in running if (attempt := last_attempt(job)) is not job]:
        refused |= _cancel(later)
    for job in (job for job in (*jobs, *later) if job not in refused):
        status = job.status()
        out.object(asdict(status))
        out.say(f"{status.job_id}: {'cancelled' if job in running + later else f'had already ended: {status.state}'}")
    if refused:
        raise Refusal(*(diagnostic for error in refused.values() for diagnostic in error.diagnostics))
    return 0


def _cancel(jobs: list[Job]) -> dict[Job, Refusal]:
    """Return the jobs that could not be cancelled. One of them does not spare the others."""
    refused: dict[Job, Refusal] = {}

    def ask(job: Job, at_once: bool) -> None:
        try:
            job.cancel(at_once)
        except Refusal as error:
            refused[job] = error

    for job in jobs:
        job.folder.keep_in_sight()
        ask(job, at_once=False)
    asked, deadline = [job for job in jobs if job not in refused], time.monotonic() + _REACTION_SECONDS
    while (unresponsive := [job for job in asked if not _has_reacted(job)]) and time.monotonic() < deadline:
        time.sleep(0.2)
        poll(unresponsive)
    for job in unresponsive:
        ask(job, at_once=True)
    return refused


def _has_reacted(job: Job) -> bool:
    return job.is_over() or any(e["event"] == "verdict" and e["state"] != "requeued" for e in job.events())
