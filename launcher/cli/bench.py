"""Run a benchmark on a job that is serving, and print its results. It starts from the job's own recipe.

examples:
  pdctl bench 4711
  pdctl bench 4711 --set benchmark.isl=8192 --set 'benchmark.concurrencies=[64, 128]'
  pdctl bench 4711 -f evaluation.yaml
"""

import argparse
import contextlib
from collections.abc import Iterator

from launcher.cli import options
from launcher.cli.output import Output, warn
from launcher.cli.report import show_results
from launcher.jobs.job import Job
from launcher.jobs.requests import ask, running, wait_while_starting
from launcher.runtime.events import describe_cause
from launcher.runtime.live.requests import Request
from launcher.submit.live import prepare_bench


def configure(parser: argparse.ArgumentParser) -> None:
    add_request(parser, "a file whose benchmark is run, as FILE or FILE:SELECTOR; it needs no other key")
    parser.add_argument("--stop", action="store_true", help="end the benchmark that is running, and start none")


def run(args: argparse.Namespace, out: Output) -> int:
    edits = options.edits_of(args)
    if args.stop and (edits or args.file):
        args.parser.error("--stop starts no benchmark, so it takes no -f, --set or --unset")
    job = settled_job(args, out, "bench", waits=not args.stop)
    if args.stop:
        if job.status().state == "benchmarking":
            ask(job, Request("stop", running(job, "stop").revision, is_urgent=True), out.tell)
        out.say(f"Job {job.id} is running no benchmark now.")
        return 0
    prepared = prepare_bench(job, args.file, edits)
    out.diagnostics(prepared.warnings)
    with going_on(job, out, f"pdctl bench {job.id} --stop ends it"):
        cause = ask(job, prepared.request, out.tell)
    folders = [job.run.path / one.folder for one in job.history().benchmarks if one.request == prepared.request.id]
    out.say()
    show_results(folders, out)
    for folder in folders:
        out.tell(f"Its files are in {folder / 'logs'}")
    for line in describe_cause(cause):
        out.tell(line)
    return 1 if cause else 0


def add_request(parser: argparse.ArgumentParser, file_help: str) -> None:
    options.add_job(parser)
    parser.add_argument("-f", "--file", metavar="RECIPE", help=file_help)
    options.add_edits(parser)


def settled_job(args: argparse.Namespace, out: Output, command: str, waits: bool = True) -> Job:
    """Return the job, once it is not starting. Raises Refusal if it cannot take the command."""
    job = options.job_named(args)
    if running(job, command).is_starting and waits:
        out.say(f"Job {job.id} is starting its deployment, so this waits for that.")
        return wait_while_starting(job, out.tell)
    return job


@contextlib.contextmanager
def going_on(job: Job, out: Output, how_to_stop: str) -> Iterator[None]:
    """Say that the request waits if it does, and on Ctrl-C that it stands."""
    if job.status().state == "benchmarking":
        out.say(f"Job {job.id} is running a benchmark, so this comes after that.")
    try:
        yield
    except KeyboardInterrupt:
        warn(f"\nThe job goes on with this request; {how_to_stop}.")
        raise
