"""Follow jobs until they end. The exit status is 0 only if all succeeded. Ctrl-C leaves Slurm jobs running.

examples:
  pdctl wait 4711 4712
  pdctl wait 4711 --ready --json
"""

import argparse
from dataclasses import asdict

from launcher.cli import options
from launcher.cli.follow import follow, show_table, summarise
from launcher.cli.output import Output
from launcher.durations import spoken
from launcher.jobs.find import find_job


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "+")
    until = "wait only until the deployments serve with all that can come back, or have failed"
    parser.add_argument("--ready", action="store_true", help=until)
    parser.add_argument("--fail-fast", action="store_true", help="cancel the other jobs when one fails")


def run(args: argparse.Namespace, out: Output) -> int:
    root = options.site_of(args).output_root
    jobs = follow([find_job(name, root) for name in args.jobs], out, args.fail_fast, args.ready)
    statuses = [job.status() for job in jobs]
    for status in statuses:
        out.object(asdict(status))
    if args.ready and not any(status.cause or status.state in ("failed", "cancelled") for status in statuses):
        show_table(statuses, out)
        for status in (status for status in statuses if status.seconds_left is not None):
            out.say(f"Job {status.job_id} has {spoken(status.seconds_left or 0)} left.")
        return 0
    return summarise(jobs, out)
