"""Show the state of jobs: of all in the output folder, or of those named, with their results or cause.

examples:
  pdctl status
  pdctl status 4711 --json
  pdctl status --tag nightly --state failed,cancelled
"""

import argparse
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.follow import show_details, show_table
from launcher.cli.output import Output, warn
from launcher.jobs.find import all_jobs, find_job, slurm_failure
from launcher.jobs.job import poll
from launcher.jobs.metadata import key_of, latest_runs


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "*")
    options.add_filter(parser)
    options.add_attempt(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    wanted, root = options.filter_of(args), options.site_of(args).output_root
    jobs = [find_job(name, root, args.attempt) for name in args.jobs] or all_jobs(root)
    poll(jobs)
    statuses = {job: status for job in jobs if wanted.admits((status := job.status()).tags, status.state)}
    is_local_only = bool(jobs) and all(job.scheduler.is_attached for job in jobs)
    if (silence := slurm_failure()) and not is_local_only:
        warn(f"Slurm does not answer, so this is only what the jobs' directories say ({silence})")
    for status in statuses.values():
        out.object(asdict(status))
    if not jobs:
        out.say(f"There are no jobs in {root}.")
    elif not statuses:
        out.tell(f"No job has {wanted}.")
    elif not out.as_json:
        show_table(list(statuses.values()), out)
        known = {key_of(job.metadata): job.metadata for job in jobs if job.metadata}
        latest = latest_runs(known)
        for job in statuses:
            if last := latest.get(key_of(job.metadata)):
                out.tell(f"Job {job.id} was retried as job {known[last].get('job_id')}.")
        for job in statuses if args.jobs else ():
            if earlier := job.metadata.get("previous_attempt"):
                out.tell(f"Job {earlier} was retried as job {job.id}; --attempt 1 shows an earlier one.")
            show_details(job, out)
    return 0
