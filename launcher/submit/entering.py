"""The command that puts a user where one of a job's processes runs: its node, container, GPUs and variables."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launcher.diagnostics import choose_from, refusal
from launcher.holes import Text, refs_in
from launcher.plan import WORK_ROLES, Plan
from launcher.results.live import Live
from launcher.runtime.bind import bind, script
from launcher.runtime.diagnose import Failure
from launcher.runtime.slurm import outside_any_job
from launcher.runtime.supervise.spawners import srun_options
from launcher.runtime.survey.facts import Facts
from launcher.steps import SETUP_STEPS, Mount, Step
from launcher.submit.job import Job
from launcher.submit.live import plan_in_force, running
from launcher.submit.preflight import local_path


def command_in(job: Job, name: str, command: Sequence[str], is_terminal: bool) -> tuple[list[str], dict[str, str]]:
    """Return what to run here, and its variables. With no `command` it is a shell. Raises Refusal."""
    live = running(job, "exec")
    unbound = plan_in_force(job, live)
    # A benchmark that has a folder of its own is in no revision's Plan.
    processes = [
        p for p in unbound.processes if p.name in live.started and (p.role not in WORK_ROLES or live.revision == 1)
    ]
    if name not in (names := [process.name for process in processes]):
        fix = choose_from(name, names) if names else "try again when pdctl status shows that its processes have started"
        raise refusal("no-such-process", f"job {job.run.job_id} has started no process {name}", fix)
    plan = _bound(job, live, replace(unbound, processes=(processes[names.index(name)],), closing=(), later=()))
    started, process = live.started[name], plan.processes[0]
    entry = started.get("entry") or {}
    shell = entry.get("shell", "bash")
    own = _as_a_visit(process, plan, command or [shell], entry)
    env = outside_any_job(os.environ)
    if plan.local:
        return [shell, "-c", script(own)], {**env, "PATH": local_path()}
    # Enroot's hooks read these, and the step's own script sets them again over the image's.
    env |= {key: value for key, value in plan.env.items() if isinstance(value, str) and key != "PATH"}
    split = plan.components[0].nodes
    group = [f"--het-group={int(process.node >= split)}"] if len(plan.components) > 1 else []
    options = [f"--jobid={plan.allocation or job.run.job_id}", *group, *srun_options(own, [started["node"]])]
    return ["srun", *options, *(["--pty"] if is_terminal else []), shell, "-c", script(own, shell == "bash")], env


def _bound(job: Job, live: Live, plan: Plan) -> Plan:
    path = job.run.revision(live.revision).facts
    try:
        stored = json.loads(path.read_bytes())
        return bind(plan, Facts(stored["nodes"], {**stored["job"], "output_dir": str(job.run.path)}))
    except (OSError, ValueError, LookupError, Failure) as error:
        raise refusal("unreadable", f"{path} cannot be used: {error}", f"run pdctl status {job.run.job_id}") from None


def _as_a_visit(process: Step, plan: Plan, argv: Sequence[str], entry: dict[str, Any]) -> Step:
    """One task on the process's first node. Only the job's own environment has its secrets, so they are left out."""
    container = process.container
    if container:
        container = replace(
            container, mounts=(*container.mounts, *(Mount(*mount) for mount in entry.get("mounts", ())))
        )
    return replace(
        process,
        name=f"exec-{process.name}",
        argv=tuple(argv),
        env={name: value for name, value in {**plan.env, **process.env}.items() if not _has_secret(value)},
        # The setup has run in the container already.
        shell=tuple(step for step in process.shell if step.name not in SETUP_STEPS),
        container=container,
        more_nodes=(),
        tasks=1,
        srun=tuple(o for o in (*process.srun, *entry.get("srun", ())) if not str(o).startswith(("--mpi", "--ntasks"))),
    )


def _has_secret(text: Text) -> bool:
    return any(ref.kind == "secret" for ref in refs_in([text]))
