"""Check and plan every topology, then submit one Slurm job for each. One error submits nothing.

examples:
  pdctl launch -f recipe.yaml --wait
  pdctl launch -f recipe.yaml:override_x --set slurm.time_limit=02:00:00
  pdctl launch -f recipe.yaml --rehearse --wait
  pdctl launch -f recipe.yaml --keep 30m
  pdctl launch -f sweep.yaml --max-running 4 --tags nightly
"""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

from launcher.cli import options
from launcher.cli.follow import follow, summarise
from launcher.cli.output import CannotPrint, Output, printable, warn
from launcher.diagnostics import plural
from launcher.jobs.job import Job
from launcher.jobs.overview import JobSummary
from launcher.pipeline import Topology
from launcher.secrets import hide
from launcher.step_io import API_KEY
from launcher.submit.launch import is_local, launchable, start

#: From this many jobs on, a launch on a terminal asks first.
MANY_JOBS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_planning(parser)
    add_submitting(parser)


def add_submitting(parser: argparse.ArgumentParser) -> None:
    """Add what `checked` and `submit` read, beside the options that decide the plan."""
    parser.add_argument("--wait", action="store_true", help="follow the jobs to their end; exit with 1 if any fails")
    parser.add_argument("--fail-fast", action="store_true", help="wait, and cancel the other jobs when one fails")
    count = options.argument(options.whole("[0-9]{1,2}"), "no number from 0 to 99")
    about = "if a job's survey blames some of its nodes, submit it again without them, up to N times"
    parser.add_argument("--retries", type=count, default=0, metavar="N", help=about)
    about = "let Slurm run at most N of these jobs at once; the rest wait"
    parser.add_argument("--max-running", type=options.positive, metavar="N", help=about)
    options.add_allocation(parser)
    parser.add_argument("--tags", action=_Joined, default="", metavar="A,B", help="labels to record with each job")
    parser.add_argument("--no-preflight", action="store_true", help="do not look for the model, image and mounts here")


class _Joined(argparse.Action):
    """An option that takes a list with commas. Repeating it adds to the list."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        setattr(namespace, self.dest, ",".join(filter(None, (getattr(namespace, self.dest), values))))


def run(args: argparse.Namespace, out: Output) -> int:
    if args.jobid and (args.local or args.mock or args.retries):
        args.parser.error("--jobid runs on the nodes of that allocation, so it cannot go with --local or --retries")
    return submit(args, out, checked(args, out, list(options.topologies_of(args))))


def submit(args: argparse.Namespace, out: Output, topologies: list[Topology]) -> int:
    """Submit or run topologies that are checked, follow them if asked to, and return the exit status."""
    if not _confirmed(args, out, topologies):
        out.object({"status": "no-submissions"})
        return 1
    tags = [tag.strip() for tag in args.tags.split(",") if tag.strip()]
    for_slurm = [topology for topology in topologies if not is_local(topology)]
    if for_slurm and not args.jobid and (held := os.environ.get("SLURM_JOB_ID", "")).isdecimal():
        warn(f"This shell is in allocation {held}, and launch queues a new job. Add --jobid {held} to run in it.")
    how = {"allocation": args.jobid or "", "retries": args.retries, "max_running": args.max_running or 0}
    # If the first job cannot be announced, as on a full disk, no one would learn of any, so none is released.
    queued = start(for_slurm, warn, tags, announce=lambda job: _announce(args, out, for_slurm[0], job, tags), **how)
    for job in queued if args.wait or args.fail_fast else ():
        job.folder.keep_in_sight()
    try:
        for topology, job in zip(for_slurm[1:], queued[1:], strict=True):
            _announce(args, out, topology, job, tags)
    except (CannotPrint, KeyboardInterrupt):
        warn(f"These jobs were submitted, and go on: {' '.join(job.id for job in queued)}.")
        raise
    jobs = list(queued)
    for topology in filter(is_local, topologies):
        if not (topology.retry or args.local):
            out.say("There is no sbatch here and no container is needed, so this runs on this machine.")
        jobs += start([topology], warn, tags)
        _announce(args, out, topology, jobs[-1], tags)
        state = follow(jobs[-1:], out)[0].status().state
        if state == "cancelled" or (state == "failed" and args.fail_fast):
            break
    if queued and not (args.wait or args.fail_fast):
        out.say(f"Follow with: pdctl wait {' '.join(job.id for job in queued)}")
        return 0
    return summarise(list(map(JobSummary, (*follow(queued, out, args.fail_fast), *jobs[len(queued) :]))), out)


def _is_open(topology: Topology) -> bool:
    plan = topology.plan
    stays = plan and plan.workers and (plan.job.keep_seconds or not plan.benchmark.until)
    return bool(plan and stays and not any(API_KEY in step.env for step in plan.steps))


def checked(args: argparse.Namespace, out: Output, planned: Sequence[Topology]) -> list[Topology]:
    """Return the topologies to launch. Raises Refusal if any has an error."""
    if args.jobid and (args.max_running or args.retries):
        args.parser.error("--jobid queues no job, so it cannot go with --max-running or --retries")
    if args.jobid and (here := next((t.retry for t in planned if t.retry and is_local(t)), None)):
        args.parser.error(f"job {here.job_id} was a local run, so it cannot be retried with --jobid")
    topologies, warnings = launchable(planned, not args.no_preflight, args.strict, is_queued=not args.jobid)
    notes = [d for topology in topologies for d in topology.diagnostics if d.code in ("tune", "drift")]
    out.diagnostics([*warnings, *notes])
    if any(map(_is_open, topologies)):
        out.say("The job asks for no key, so anyone who can reach its nodes can send it requests.")
    if skipped := len(planned) - len(topologies):
        out.say(f"Skipping {plural(skipped, 'sweep point')} that cannot start.")
    return topologies


def _confirmed(args: argparse.Namespace, out: Output, topologies: list[Topology]) -> bool:
    if len(topologies) > 1:
        nodes = sum(topology.plan.nodes for topology in topologies if topology.plan)
        limit = f", at most {args.max_running:,} at once" if args.max_running else ""
        out.say(f"Launching {len(topologies):,} jobs, {plural(nodes, 'node')} in all{limit}.")
    if len(topologies) < MANY_JOBS or args.yes or not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return True
    print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _announce(args: argparse.Namespace, out: Output, topology: Topology, job: Job, tags: list[str]) -> None:
    run, rehearsal = job.run, bool(topology.plan and topology.plan.rehearsal)
    # Harnesses take the id from the one place where `Job <digits>` stands, so a name must not add another.
    name = printable(topology.loaded.name).replace("Job ", "Job\u00a0") + (" (rehearsal)" if rehearsal else "")
    if job.scheduler.is_attached:
        out.say(f"Running {name}; output in {run.path}")
    elif args.jobid:
        out.say(f"Started {run.job_id} in allocation {args.jobid}: {name}; output in {run.path}")
    else:
        out.say(f"✅ Job {run.job_id} submitted! {name}; output in {run.path}")
    submission: dict[str, object] = {
        "status": "submitted",
        "slurm_job_id": run.job_id,
        "job_name": topology.site.environ.get("RUNNER_NAME") or topology.loaded.name,
        "output_dir": str(run.path),
        "metadata_path": str(run.metadata),
        "config_path": topology.site.absolute(topology.loaded.source.file),
        "tags": topology.tags_with(tags) or None,
        "variant": topology.loaded.source.variant,
        "rehearsal": rehearsal,
    }
    if args.jobid:
        submission["allocation"] = args.jobid
    if topology.retry:
        submission["retry_of"] = topology.retry.job_id
    if edits := options.edits_of(args):
        submission["applied_overrides"] = [hide(str(edit), topology.loaded.source.secrets) for edit in edits]
    out.object(submission)
