"""A job from start to end: survey, bind, supervise, stop, and record the verdict."""

import argparse
import math
import os
import shutil
import time
import traceback
from pathlib import Path

from launcher.files import OUTAGE_SECONDS
from launcher.plan import Plan
from launcher.plan_file import PLAN_VERSION, loads
from launcher.runtime import in_allocation
from launcher.runtime.allocation import Allocation
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.diagnose.signatures import slurm_cause
from launcher.runtime.events import EVENTS_VERSION, EventLog
from launcher.runtime.live.lifecycle import Lifecycle
from launcher.runtime.live.requests import KINDS
from launcher.runtime.rundir import RunDir, set_aside_earlier_attempt
from launcher.runtime.supervise.spawners import REQUEUED, SlurmSpawner, Spawner
from launcher.runtime.supervise.supervisor import Interrupted, Supervisor
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.secrets import JOB_PASSWORD, secrets_in_environment
from launcher.values import replace

#: A failed job has nothing left to finish, and its nodes are idle while it stops.
_STOP_SECONDS_AFTER_FAILURE = 10
#: Slurm kills a job 30 s after it has signalled it, by default.
_STOP_SECONDS_UNDER_SLURM = 27
#: Deleting an unpacked image from a shared file system can take minutes.
_REMOVE_SECONDS = 900


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="supervise")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("job_id")
    parser.add_argument("--parent", type=int, help="end when this process does")
    in_allocation.add_options(parser)
    args = parser.parse_args(argv)
    wakeup = Wakeup(args.parent)
    run = RunDir(args.output_dir, args.job_id)
    set_aside_earlier_attempt(run)
    # NATS would read a password that starts with a digit as a number.
    os.environ[JOB_PASSWORD] = f"p{os.urandom(20).hex()}"
    record = EventLog(run.events, secrets_in_environment(os.environ))
    plan = loads(run.plan.read_text(encoding="utf-8"))
    try:
        spawner = _spawner(plan, run, args, wakeup)
    except Failure as failure:
        record.add("ended", state="failed", cause=failure.cause.to_json())
        return 1
    except Interrupted:
        record.add("ended", state="cancelled", cause=None)
        return 1
    versions = {"version": EVENTS_VERSION, "plan_version": PLAN_VERSION, "can": ["exec", *KINDS * bool(plan.origin)]}
    place = {"job_id": run.job_id, "nodes": spawner.hosts, "host": spawner.own_host, "pid": os.getpid()}
    record.add("job_started", **versions, **place, rehearsal=plan.rehearsal)
    return _run(plan, Supervisor(run, record, spawner, wakeup))


def _spawner(plan: Plan, run: RunDir, args: argparse.Namespace, wakeup: Wakeup) -> Spawner:
    if plan.local:
        return Spawner(["localhost"] * plan.nodes, "localhost")
    if plan.job.allocation:
        return in_allocation.take_nodes(plan, run, args, wakeup)
    return SlurmSpawner.of_own_job(plan, run.job_id)


def _run(plan: Plan, supervisor: Supervisor) -> int:
    run, record, spawner = supervisor.run, supervisor.record, supervisor.spawner
    # Others can write to /tmp, so the name must not be one that they can guess.
    scratch = f"/tmp/pdctl-{run.job_id}-{os.urandom(4).hex()}"
    allocation = Allocation(supervisor, scratch)
    lifecycle = Lifecycle(allocation, plan)
    state, cause = "succeeded", None
    try:
        lifecycle.run()
    except Failure as failure:
        state, cause = "failed", failure.cause
    except Interrupted:
        state = "cancelled"
    except Exception as error:
        evidence = tuple(traceback.format_exc().splitlines()[-8:])
        state, cause = "failed", Cause("supervisor_error", f"the supervisor failed: {error}", "", evidence=evidence)
    # When Slurm ends a job it signals every step at once, so a worker's exit can be seen before our own signal.
    ending = spawner.ending() if state != "succeeded" else None
    if ending:
        cause = slurm_cause(ending)
        state = "requeued" if ending == REQUEUED else "failed" if cause else "cancelled"
        cause = cause and replace(cause, node=spawner.lost_nodes() or None)
    verdict = {"state": state, "cause": cause.to_json() if cause else None}
    record.add("verdict", **verdict)
    lifecycle.record_what_never_ran()
    if ending:
        deadline = time.monotonic() + _STOP_SECONDS_UNDER_SLURM
        supervisor.stop(_STOP_SECONDS_UNDER_SLURM, in_order=False)
        lifecycle.mark_results()
        supervisor.keepers.remove_containers(deadline - time.monotonic())
    else:
        supervisor.stop(_STOP_SECONDS_AFTER_FAILURE if state == "failed" else math.inf)
        lifecycle.mark_results()
        supervisor.tear_down(allocation.teardown)
        supervisor.keepers.remove_containers(_REMOVE_SECONDS)
    supervisor.roll.stop()
    shutil.rmtree(scratch, ignore_errors=True)
    record.add("ended", **verdict)
    # Slurm must not call a job completed whose success is written nowhere.
    is_recorded = _finish_record(supervisor, 0 if ending or state == "cancelled" else OUTAGE_SECONDS)
    if state == "cancelled" and not ending:
        spawner.mark_cancelled()
    return int(state != "succeeded" or not is_recorded)


def _finish_record(supervisor: Supervisor, seconds: float) -> bool:
    """Wait for the file system to take the last events. Return whether it has."""
    deadline, folder = time.monotonic() + seconds, supervisor.folder
    while not (is_written := supervisor.follow_folder()):
        is_hopeless = folder.is_deleted or supervisor.record.is_full or supervisor.wakeup.requests
        if is_hopeless or time.monotonic() >= deadline:
            break
        supervisor.wakeup.sleep(1)
    return is_written and not folder.is_deleted
