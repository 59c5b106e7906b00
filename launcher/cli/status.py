"""Show the state of jobs: of all in the output folder, or of those named, with their results or cause.

examples:
  pdctl status
  pdctl status 4711 --json
"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.follow import show_details, show_table
from launcher.cli.output import Output, warn
from launcher.submit.job import LocalJob
from launcher.submit.jobs import all_jobs, find_job, poll, slurms_silence


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="a job id or an output directory")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    root = options.site_of(args).output_root
    jobs = [find_job(name, root) for name in args.jobs] or all_jobs(root)
    poll(jobs)
    statuses = [job.status() for job in jobs]
    is_local_only = bool(jobs) and all(isinstance(job, LocalJob) for job in jobs)
    if (silence := slurms_silence()) and not is_local_only:
        warn(f"Slurm does not answer, so this is only what the jobs' directories say ({silence})")
    for status in statuses:
        out.object(asdict(status))
    if not jobs:
        out.say(f"There are no jobs in {root}.")
    elif not out.as_json:
        show_table(statuses, out)
        for job, status in zip(jobs if args.jobs else (), statuses, strict=False):
            show_details(job, status, out)
    return 0
