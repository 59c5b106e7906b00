"""Show the state of jobs: of all in the output folder, or of those named, with their results or cause.

examples:
  pdctl status
  pdctl status 4711 --json
  pdctl status --tag nightly --state failed,cancelled
"""

from __future__ import annotations

import argparse
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.follow import show_details, show_table
from launcher.cli.output import Output, printable, warn
from launcher.results.lineage import key_of, latest_runs
from launcher.submit.job import LocalJob
from launcher.submit.jobs import all_jobs, find_job, poll, slurm_failure


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="a job id or an output directory")
    options.add_filter(parser)
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    wanted, root = options.filter_of(args), options.site_of(args).output_root
    jobs = [find_job(name, root) for name in args.jobs] or all_jobs(root)
    poll(jobs)
    statuses = {job: status for job in jobs if wanted.admits((status := job.status()).tags, status.state)}
    is_local_only = bool(jobs) and all(isinstance(job, LocalJob) for job in jobs)
    if (silence := slurm_failure()) and not is_local_only:
        warn(f"Slurm does not answer, so this is only what the jobs' directories say ({silence})")
    for status in statuses.values():
        out.object(asdict(status))
    if not jobs:
        out.say(f"There are no jobs in {root}.")
    elif not statuses:
        out.say(printable(f"No job has {wanted}."))
    elif not out.as_json:
        show_table(list(statuses.values()), out)
        known = {key_of(job.metadata): job.metadata for job in jobs if job.metadata}
        latest = latest_runs(known)
        for job in statuses:
            if last := latest.get(key_of(job.metadata)):
                out.say(printable(f"Job {job.run.job_id} was retried as job {known[last].get('job_id')}."))
        for job, status in statuses.items() if args.jobs else ():
            show_details(job, status, out)
    return 0
