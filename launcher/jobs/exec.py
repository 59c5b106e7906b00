"""The command that puts a user where one of a job's processes runs: its node, container, GPUs and variables."""

import json
import os
from collections.abc import Sequence
from typing import Any

from launcher.diagnostics import choose_from, refusal
from launcher.holes import Text, refs_in
from launcher.jobs.history import History
from launcher.jobs.job import Job
from launcher.jobs.requests import running
from launcher.plan import Plan
from launcher.runtime.bind import bind, script
from launcher.runtime.diagnose import Failure
from launcher.runtime.slurm import outside_any_job
from launcher.runtime.supervise.spawners import srun_options
from launcher.runtime.survey.facts import Facts
from launcher.schedulers.local import local_path
from launcher.steps import SETUP_STEPS, Mount, Step
from launcher.values import replace


def command_in(job: Job, name: str, command: Sequence[str], is_terminal: bool) -> tuple[list[str], dict[str, str]]:
    """Return what to run here, and its variables. With no `command` it is a shell. Raises Refusal."""
    live = running(job, "exec")
    unbound = job.plan().with_only(0)
    # A benchmark that has a folder of its own is in no revision's Plan.
    at_start = (step for step in unbound.at("start") if step.name in live.started)
    processes = [step for step in at_start if step.owner != "benchmark" or live.revision == 1]
    if name not in (names := [process.name for process in processes]):
        fix = choose_from(name, names) if names else "try again when pdctl status shows that its processes have started"
        raise refusal("no-such-process", f"job {job.id} has started no process {name}", fix)
    plan = _bound(job, live, unbound.with_steps([processes[names.index(name)]]))
    started, process = live.started[name], plan.steps[0]
    entry = started.get("entry") or {}
    shell = entry.get("shell", "bash")
    process = replace(process, env={**process.env, **started.get("settings", {})})
    own = _as_a_visit(process, plan, command or [shell], entry)
    env = outside_any_job(os.environ)
    if plan.local:
        return [shell, "-c", script(own)], {**env, "PATH": local_path()}
    # Enroot's hooks read these, and the step's own script sets them again over the image's.
    env |= {key: value for key, value in plan.env.items() if isinstance(value, str) and key != "PATH"}
    split = plan.job.components[0].nodes
    group = [f"--het-group={int(process.node >= split)}"] if len(plan.job.components) > 1 else []
    options = [f"--jobid={plan.job.allocation or job.id}", *group, *srun_options(own, [started["node"]])]
    return ["srun", *options, *(["--pty"] if is_terminal else []), shell, "-c", script(own, shell == "bash")], env


def _bound(job: Job, live: History, plan: Plan) -> Plan:
    path = job.run.revision(live.revision).facts
    try:
        stored = json.loads(path.read_bytes())
        values = {**stored["job"], "output_dir": str(job.run.path), "logs": str(job.run.logs)}
        return bind(plan, Facts(stored["nodes"], values))
    except (OSError, ValueError, LookupError, Failure) as error:
        raise refusal("unreadable", f"{path} cannot be used: {error}", f"run pdctl status {job.id}") from None


def _as_a_visit(process: Step, plan: Plan, argv: Sequence[str], entry: dict[str, Any]) -> Step:
    """One task on the process's first node. Only the job's own environment has its secrets, so they are left out."""
    container = process.container
    if container:
        added = (Mount(*mount) for mount in entry.get("mounts", ()))
        container = replace(container, mounts=(*container.mounts, *added))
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
