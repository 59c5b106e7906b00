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
from launcher.submit.jobs import Job, find_job, poll

#: A supervisor that has not reacted by then is not going to.
_REACTION_SECONDS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="+", metavar="JOB", help="a job id or an output directory")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    root = options.site_of(args).output_root
    jobs = [last_attempt(find_job(name, root)) for name in args.jobs]
    poll(jobs)
    running = [job for job in jobs if job.can_be_cancelled()]
    for job in running:
        job.cancel()
    deadline = time.monotonic() + _REACTION_SECONDS
    while (unresponsive := [job for job in running if not _has_reacted(job)]) and time.monotonic() < deadline:
        time.sleep(0.2)
        poll(unresponsive)
    for job in unresponsive:
        job.cancel(at_once=True)
    for job in jobs:
        status = job.status()
        out.object(asdict(status))
        out.say(f"{status.job_id}: {'cancelled' if job in running else f'had already ended: {status.state}'}")
    return 0


def _has_reacted(job: Job) -> bool:
    return job.is_over() or any(e["event"] == "verdict" and e["state"] != "requeued" for e in job.events())
