"""Show the state of jobs: when each was launched, for how long it ran, and its result or its cause.

With no JOB it lists the output folder. Jobs that ended or wait in the same way
share a row, and so do those that succeeded before the latest 50. --all and
--json list each job. With JOB it adds each point's figures, the warnings, and
the cause with its fix.

The result is the highest throughput per GPU among the points that count and
meet the recipe's benchmark.limits, by the rules of pdctl report. The exit
status is 0 even if jobs have failed.

examples:
  pdctl status
  pdctl status 4711 --json
  pdctl status --tag nightly --state failed,cancelled
  pdctl status --name 'qwen-*' --all
"""

import argparse
from collections.abc import Sequence

from launcher.cli import options
from launcher.cli.job_table import show_details, show_overview
from launcher.cli.output import Output, warn
from launcher.jobs.find import all_jobs, find_job, slurm_failure
from launcher.jobs.job import Job, poll
from launcher.jobs.metadata import key_of, latest_runs
from launcher.jobs.overview import JobSummary


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "*")
    options.add_filter(parser)
    parser.add_argument("--all", action="store_true", help="give each job a row of its own")
    options.add_attempt(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    wanted, root = options.filter_of(args), options.site_of(args).output_root
    jobs = [find_job(name, root, args.attempt) for name in args.jobs] or all_jobs(root)
    poll(jobs)
    chosen = [one for one in map(JobSummary, jobs) if wanted.admits_job(one.status)]
    is_local_only = bool(jobs) and all(job.scheduler.is_attached for job in jobs)
    if (silence := slurm_failure()) and not is_local_only:
        warn(f"Slurm does not answer, so this is only what the jobs' directories say ({silence})")
    if not jobs:
        out.say(f"There are no jobs in {root}.")
    elif not chosen:
        out.tell(f"No job has {wanted}.")
    elif out.as_json:
        for one in chosen:
            out.object(one.to_json())
    else:
        show_overview(chosen, out, args.all)
        _show_retries([one.job for one in chosen], jobs, bool(args.jobs), out)
        show_details(chosen if args.jobs else [], out, has_titles=len(chosen) > 1)
    return 0


def _show_retries(shown: Sequence[Job], jobs: Sequence[Job], are_named: bool, out: Output) -> None:
    known = {key_of(job.metadata): job.metadata for job in jobs if job.metadata}
    latest = latest_runs(known)
    pairs = [(job.id, known[last].get("job_id")) for job in shown if (last := latest.get(key_of(job.metadata)))]
    attempts = [(first, job.id) for job in shown if are_named and (first := job.metadata.get("previous_attempt"))]
    if pairs := list(dict.fromkeys(pairs + attempts)):
        (old, new), *more = pairs
        said = [f"Job {old} was retried as job {new}", *(f"{old} as {new}" for old, new in more)]
        out.paragraph(", ".join(said) + ("; --attempt 1 shows an earlier one." if attempts else "."))
