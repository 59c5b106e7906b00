"""Submit jobs again as they were: the same topology, tags and options. The report then prefers the new runs.

Each job is planned from its own lock file and checked again. One error submits nothing.

examples:
  pdctl retry --failed
  pdctl retry 4711 --set slurm.time_limit=04:00:00
  pdctl retry --state failed,cancelled --tag nightly --max-running 2
"""

from __future__ import annotations

import argparse
from functools import cache

from launcher.cli import launch, options
from launcher.cli.output import Output, printable
from launcher.submit.again import jobs_to_retry, limit_of, planned_again


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="a job id or an output directory")
    parser.add_argument(
        "--failed", dest="states", action="append_const", const="failed", help="take all that failed: --state failed"
    )
    options.add_filter(parser)
    parser.add_argument("--dry-run", action="store_true", help="check the jobs and list them, and submit nothing")
    options.add_site(parser)
    options.add_edits(parser)
    options.add_caution(parser)
    launch.add_submitting(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    wanted = options.filter_of(args)
    if not (args.jobs or wanted.states):
        args.parser.error("name the jobs, or add --failed for all that failed")
    tell = cache(lambda text: out.say(printable(text)))
    root, edits = options.site_of(args).output_root, options.edits_of(args)
    jobs = jobs_to_retry(args.jobs, root, wanted, tell)
    if not jobs:
        out.say(printable(f"There is nothing to retry in {root}." if not args.jobs else "There is nothing to retry."))
        out.object({"status": "no-submissions"})
        return 0
    topologies = launch.checked(args, out, [planned_again(job, edits, args.cluster, tell) for job in jobs])
    for job, topology in zip(jobs, topologies, strict=True):
        out.say(printable(f"{'Would retry' if args.dry_run else 'Retrying'} {job.run.job_id}: {topology.loaded.name}"))
        if args.dry_run:
            out.object(topology.to_json() | {"retry_of": job.run.job_id})
    if args.max_running is None and not args.jobid:
        args.max_running = limit_of(jobs)
    return 0 if args.dry_run else launch.start(args, out, topologies)
