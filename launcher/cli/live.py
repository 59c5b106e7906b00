"""What `bench` and `update` share: finding the job, and showing what it does while they wait."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator

from launcher.cli import options
from launcher.cli.attempts import last_attempt
from launcher.cli.follow import MILESTONES
from launcher.cli.output import Output, printable, warn
from launcher.runtime.events import Event, describe
from launcher.submit.asking import wait_while_starting
from launcher.submit.job import Job
from launcher.submit.jobs import find_job, poll
from launcher.submit.live import running


def add_request(parser: argparse.ArgumentParser, file_help: str) -> None:
    parser.add_argument("job", metavar="JOB", help="a job id or an output directory")
    parser.add_argument("-f", "--file", metavar="RECIPE", help=file_help)
    options.add_edits(parser)
    options.add_site(parser)


def settled_job(args: argparse.Namespace, out: Output, command: str, waits: bool = True) -> Job:
    """Return the job, once it is not starting. Raises Refusal if it cannot take the command."""
    job = last_attempt(find_job(args.job, options.site_of(args).output_root))
    poll([job])
    if running(job, command).is_starting and waits:
        out.say(f"Job {job.run.job_id} is starting its deployment, so this waits for that.")
        wait_while_starting(job, telling(job, out))
    return job


def telling(job: Job, out: Output) -> Callable[[Event], None]:
    def tell(event: Event) -> None:
        if event["event"] in MILESTONES and (text := describe(event)):
            out.say(printable(f"[{job.run.job_id}] {text}"))

    return tell


@contextlib.contextmanager
def going_on(job: Job, out: Output, how_to_stop: str) -> Iterator[None]:
    """Say that the request waits if it does, and on Ctrl-C that it stands."""
    if job.status().state == "benchmarking":
        out.say(f"Job {job.run.job_id} is running a benchmark, so this comes after that.")
    try:
        yield
    except KeyboardInterrupt:
        warn(f"\nThe job goes on with this request; {how_to_stop}.")
        raise
