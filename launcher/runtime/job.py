"""A job from start to end: survey, bind, supervise, stop, and record the verdict."""

from __future__ import annotations

import argparse
import os
import secrets
import shutil
import traceback
from pathlib import Path

from launcher import plan as plans
from launcher.plan import Plan, Process
from launcher.runtime.cause import Cause, Failure
from launcher.runtime.events import EVENTS_VERSION, Record
from launcher.runtime.prepare import prepare
from launcher.runtime.rundir import RunDir
from launcher.runtime.spawners import LocalSpawner, SlurmSpawner, Spawner
from launcher.runtime.supervisor import Interrupted, Supervisor, Wakeup
from launcher.secrets import secrets_in_environment

#: What Slurm's state of a job that it is ending means.
_ENDINGS = {
    "TIMEOUT": Cause("time_limit", "the job reached its time limit", "raise slurm.time_limit"),
    "NODE_FAIL": Cause("node_lost", "Slurm lost one of the job's nodes", "submit the job again"),
    "PREEMPTED": Cause("preempted", "Slurm gave the nodes to another job", "submit the job again"),
}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="supervise")
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("job_id")
    parser.add_argument("--parent", type=int, help="end when this process does")
    args = parser.parse_args(argv)
    wakeup = Wakeup(args.parent)
    run = RunDir(args.output_dir, args.job_id)
    record = Record(run.events, secrets_in_environment(os.environ))
    plan = plans.loads(run.plan.read_text(encoding="utf-8"))
    try:
        spawner: Spawner = LocalSpawner(plan) if plan.local else SlurmSpawner(plan, run.job_id)
    except Failure as failure:
        record.add("ended", state="failed", cause=failure.cause.to_json())
        return 1
    record.add(
        "job_started",
        version=EVENTS_VERSION,
        job_id=run.job_id,
        nodes=spawner.hosts,
        rehearsal=plan.rehearsal,
        pid=os.getpid(),
    )
    return _run(plan, Supervisor(run, record, spawner, wakeup))


def _run(plan: Plan, supervisor: Supervisor) -> int:
    run, record, spawner = supervisor.run, supervisor.record, supervisor.spawner
    # Others can write to /tmp, so the name must not be one that they can guess.
    scratch = f"/tmp/pdctl-{run.job_id}-{secrets.token_hex(4)}"
    teardown: tuple[Process, ...] = ()
    state, cause = "succeeded", None
    try:
        plan = prepare(plan, supervisor, scratch)
        teardown = plan.teardown
        supervisor.supervise(plan)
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
        cause = _ENDINGS.get(ending)
        state = "failed" if cause else "cancelled"
    verdict = {"state": state, "cause": cause.to_json() if cause else None}
    record.add("verdict", **verdict)
    supervisor.stop()
    if not ending:
        supervisor.tear_down(teardown)
    shutil.rmtree(scratch, ignore_errors=True)
    record.add("ended", **verdict)
    if state == "cancelled" and not ending:
        spawner.mark_cancelled()
    return int(state != "succeeded")
