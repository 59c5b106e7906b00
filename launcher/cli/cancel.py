"""Stop jobs, and keep their results.

A running job stops its processes in order; cancel it again to hurry it. Name
the jobs, or choose them with --tag, --name and --state. Those take only your
own unfinished jobs in the output folder, and if none matches, the exit status
is 0. It is 1 if a job could not be cancelled.

examples:
  pdctl cancel 4711 4712
  pdctl cancel --tag nightly
  pdctl cancel --name 'qwen-*' --state pending
"""

import argparse
import time
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.output import Output
from launcher.diagnostics import Refusal
from launcher.jobs.choice import is_own, matching_jobs
from launcher.jobs.find import find_job, queued_in_its_place
from launcher.jobs.job import Job, poll
from launcher.jobs.watch import Followed, watch

#: A supervisor that has not reacted by then is not going to.
_REACTION_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "*")
    options.add_filter(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    wanted, root = options.required_filter(args), options.site_of(args).output_root
    if args.jobs:
        jobs = [job for job in _named(args.jobs, root) if wanted.admits_job(job.status())]
    else:
        jobs = [job for job in matching_jobs(root, wanted) if is_own(job, root) and job.can_be_cancelled()]
    if not jobs:
        which = "job that you named" if args.jobs else f"unfinished job of yours in {root}"
        out.paragraph(f"No {which} has {wanted}, so nothing was cancelled.")
        return 0
    running = [job for job in jobs if job.can_be_cancelled()]
    refused = _cancel(running)
    # One of them may have submitted its next attempt meanwhile.
    if later := [attempt for job in running if (attempt := job.attempts()[-1]) is not job]:
        refused |= _cancel(later)
    for job in (job for job in (*jobs, *later) if job not in refused):
        status = job.status()
        out.object(asdict(status))
        out.say(f"{status.job_id}: {'cancelled' if job in running + later else f'had already ended: {status.state}'}")
    if refused:
        raise Refusal(*(diagnostic for error in refused.values() for diagnostic in error.diagnostics))
    return 0


def _named(names: list[str], root: str) -> list[Job]:
    jobs = [find_job(name, root) for name in names]
    poll(jobs)
    # An id stands for the job in the queue. A directory stands only for the job that it was written for.
    return [(name.isdecimal() and queued_in_its_place(job, root)) or job for name, job in zip(names, jobs, strict=True)]


def _cancel(jobs: list[Job]) -> dict[Job, Refusal]:
    """Return the jobs that could not be cancelled. One of them does not spare the others."""
    refused: dict[Job, Refusal] = {}

    def ask(job: Job, at_once: bool) -> None:
        try:
            job.cancel(at_once)
        except Refusal as error:
            refused[job] = error

    for job in jobs:
        ask(job, at_once=False)
    asked, deadline = [Followed(job) for job in jobs if job not in refused], time.monotonic() + _REACTION_SECONDS
    for _ in watch(asked, 0.2):
        verdicts = {one: one.job.folder.history.verdict for one in asked if not (one.is_over or one.replaced)}
        asked[:] = [one for one, verdict in verdicts.items() if not verdict or verdict.state == "requeued"]
        if not asked or time.monotonic() > deadline:
            break
    for one in asked:
        ask(one.job, at_once=True)
    return refused
