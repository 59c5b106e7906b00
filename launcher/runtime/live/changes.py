"""What an update keeps, stops and starts. Pure, so `update --dry-run` and the job itself come to the same answer."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from launcher.plan import Plan
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.incidents import MODEL_CHANGED
from launcher.runtime.live.absence import absent_steps
from launcher.steps import SETUP_STEPS, Step
from launcher.values import replace


class Changes(NamedTuple):
    """Names of the deployment's processes. A process that restarts is in both `stop` and `start`."""

    keep: tuple[str, ...]
    stop: tuple[str, ...]
    start: tuple[str, ...]


def deployment_of(plan: Plan) -> list[Step]:
    """Return the steps that serve. Those that prove and watch them start anew in every update."""
    return [step for step in plan.steps if step.serves]


def _of_the_job(plan: Plan) -> dict[str, object]:
    return {step.name: step.argv for step in plan.at("start") if step.owner == "job"}


def of_one_model(
    current: Plan,
    alive: Collection[str],
    wanted: Plan,
    forced: Collection[str],
    model_change: str | None,
    lost: Collection[int] = (),
) -> Changes:
    """Return `changes`, given how the model's files have changed. Raises Failure if two models would then serve."""
    found = changes(current, alive, wanted, forced, lost)
    workers = [step for step in deployment_of(wanted) if step.worker]
    if not model_change or not any(step.name in found.start for step in workers):
        return found
    if kept := dict.fromkeys(step.role for step in workers if step.name in found.keep):
        message = f"the model has changed since the running workers loaded it ({model_change}), and a worker that"
        message += " starts now would serve other weights than they do"
        fix = f"put the model back, or have all load the new one with {' '.join(f'--restart {role}' for role in kept)}"
        raise Failure(Cause(MODEL_CHANGED, message, fix))
    # The copies on the nodes' own disks are made again.
    return changes(current, alive, wanted, (*forced, "model"), lost)


def changes(
    current: Plan, alive: Collection[str], wanted: Plan, forced: Collection[str] = (), lost: Collection[int] = ()
) -> Changes:
    """`alive` are the processes of `current` that run, and its tasks that have succeeded.

    `forced` names processes, workers or roles that restart even if nothing has changed. What `wanted` has on `lost`
    nodes is neither kept nor started.
    """
    old = {process.name: process for process in deployment_of(current)}
    absent = absent_steps(wanted, lost)
    new = {process.name: process for process in deployment_of(wanted) if process.name not in absent}
    start = {
        name
        for name, process in new.items()
        if name not in alive
        or name not in old
        or fingerprint(current, old[name]) != fingerprint(wanted, process)
        or _has_edited_file(current, wanted, name)
        or not {name, process.worker, process.role}.isdisjoint(forced)
    }
    broken = {process.worker for name, process in old.items() if name not in new}
    # A later update may put another worker at the address of one that is removed, unless its node is lost.
    planned = {step.name for step in wanted.steps} | absent_steps(current, lost)
    removed = {name for name in old if name not in planned}
    while True:
        # A worker restarts as a whole. What depends on a service restarts with it, but not when one is added.
        workers = (broken | {new[name].worker for name in start}) - {""}
        needed = {name for name in start if name in old and (not old[name].is_task or _sets_up(old[name]))}
        more = {name for name, p in new.items() if p.worker in workers or not needed.isdisjoint(p.after)}
        roles = {old[name].role for name in needed | removed}
        more |= {name for name, p in new.items() if p.restarts_with in roles}
        if more <= start:
            break
        start |= more
    stop = [n for n, p in old.items() if n in alive and not p.is_task and (n in start or n not in new)]
    # The job's own watchers, such as the GPUs' sampler, are named only if their commands change.
    had, has = _of_the_job(current), _of_the_job(wanted)
    return Changes(
        keep=tuple(name for name, process in new.items() if name not in start and not process.is_task),
        stop=(*stop, *(name for name in had if had[name] != has.get(name) and name in alive)),
        start=(*(name for name in new if name in start), *(name for name in has if has[name] != had.get(name))),
    )


def file_stamp_key(step_name: str, path: str) -> str:
    """Return where a Plan's `stamps` have the digest of a file that a step's command or variables name."""
    return f"{step_name} reads {path}"


def _has_edited_file(current: Plan, wanted: Plan, name: str) -> bool:
    """A file that was not there before may be one that the job has made itself."""
    own = (key for key in current.stamps.keys() & wanted.stamps.keys() if key.startswith(file_stamp_key(name, "")))
    return any(current.stamps[key] != wanted.stamps[key] for key in own)


def _sets_up(task: Step) -> bool:
    return task.role in ("host-setup", "build")


def fingerprint(plan: Plan, process: Step) -> object:
    """Return all that decides what a process does. Its limits and its policy for restarts can change while it runs."""
    text = "\n".join(map(str, (*process.argv, *process.env.values(), *(step.text for step in process.shell))))
    files = [file for file in plan.files if file.path.rpartition("/")[2] in text]
    is_set_up = any(step.name in SETUP_STEPS for step in process.shell)
    image = process.container and plan.stamps.get(str(process.container.image))
    return (
        replace(
            process,
            after=(),
            restarts_with="",
            timeout=0,
            stop_seconds=0,
            critical=True,
            may_finish=False,
            restart=None,
        ),
        files,
        (plan.env, plan.interface, plan.survey.rails),
        (image, plan.stamps.get("setup") if is_set_up else None),
    )
