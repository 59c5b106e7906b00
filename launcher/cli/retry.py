"""Submit jobs again as they were: the same topology, tags and options. The report then prefers the new runs.

Each job is planned from its own lock file and checked again. One error submits nothing.

examples:
  pdctl retry --failed
  pdctl retry 4711 --set slurm.time_limit=04:00:00
  pdctl retry --state failed,cancelled --tag nightly --max-running 2
"""

import argparse
from functools import cache

from launcher.cli import launch, options
from launcher.cli.output import Output
from launcher.submit.resubmit import jobs_to_retry, limit_of, planned_again


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_jobs(parser, "*")
    parser.add_argument("--failed", dest="states", action="append_const", const="failed", help="as --state failed")
    options.add_filter(parser)
    parser.add_argument("--dry-run", action="store_true", help="check the jobs and list them, and submit nothing")
    options.add_edits(parser)
    options.add_caution(parser)
    launch.add_submitting(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    wanted = options.filter_of(args)
    if not (args.jobs or wanted.states):
        args.parser.error("name the jobs, or add --failed for all that failed")
    tell = cache(out.tell)
    root, edits = options.site_of(args).output_root, options.edits_of(args)
    jobs = jobs_to_retry(args.jobs, root, wanted, tell)
    if not jobs:
        out.tell(f"There is nothing to retry in {root}." if not args.jobs else "There is nothing to retry.")
        out.object({"status": "no-submissions"})
        return 0
    topologies = launch.checked(args, out, [planned_again(job, edits, args.cluster, tell) for job in jobs])
    for job, topology in zip(jobs, topologies, strict=True):
        out.tell(f"{'Would retry' if args.dry_run else 'Retrying'} {job.id}: {topology.loaded.name}")
        if args.dry_run:
            out.object(topology.to_json() | {"retry_of": job.id})
    if args.max_running is None and not args.jobid:
        args.max_running = limit_of(jobs)
    return 0 if args.dry_run else launch.submit(args, out, topologies)
