"""Takes a deployment from one Plan to the next: stops what has changed, and starts it again once there is room."""

from __future__ import annotations

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

from launcher.plan import WATCHER_ROLES, WORK_ROLES, Plan
from launcher.runtime.allocation import Allocation
from launcher.runtime.live.changes import Changes, deployment_of
from launcher.runtime.own_steps import with_own_steps
from launcher.runtime.supervise.child import log_of
from launcher.runtime.supervise.spawners import on_every_node
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.steps import Step

_VACATE_SECONDS = 300


def alive(supervisor: Supervisor) -> set[str]:
    """Return the processes that run, and the tasks that have succeeded."""
    return {
        name
        for name, child in supervisor.children.items()
        if not child.gone or (child.process.kind == "task" and child.handle.returncode == 0)
    }


def without_work(plan: Plan) -> Plan:
    """Return a Plan's deployment. A task that only kept workers wait for must still end before it counts as ready."""
    tasks = (p.name for p in deployment_of(plan) if p.kind == "task" and p.name not in plan.until)
    processes = tuple(process for process in plan.processes if process.role not in WORK_ROLES)
    return replace(plan, processes=processes, ready_after=(*plan.ready_after, *tasks), until=(), closing=())


def redeploy(allocation: Allocation, old: Plan, bound: Plan, changes: Changes, revision: int) -> None:
    """Return once the deployment of `bound` is ready. Raises Failure."""
    supervisor = allocation.supervisor
    supervisor.give_up_serving()
    staying = {process.name for process in bound.processes if process.role not in WATCHER_ROLES} - {*changes.start}
    leaving = {process.name for process in old.processes} - staying
    # SIGTERM is what drains them: an engine leaves its router, finishes the requests that it holds, and exits.
    supervisor.drop(leaving | {name for name, child in supervisor.children.items() if child.process.role == "canary"})
    allocation.write(bound.files)
    plan = with_own_steps(bound, supervisor, allocation.scratch)
    running = staying | {name for name in alive(supervisor) if supervisor.children[name].process.role == "sentinel"}
    starting = [process for process in plan.processes if process.name not in running]
    servers = [process for process in starting if process.name in changes.start]
    _set_logs_aside(supervisor, servers, revision)
    vacate = list(_vacate(allocation, plan, servers))
    first = tuple(task.name for task in vacate)
    starting = [replace(p, after=(*p.after, *first)) if p.name in changes.start else p for p in starting]
    supervisor.deploy(plan, [*vacate, *starting])


def _set_logs_aside(supervisor: Supervisor, starting: Sequence[Step], revision: int) -> None:
    """What reads a log, be it `explain` or the readiness check, must not find an earlier process's errors there."""
    logs = supervisor.folder.path / "logs"
    in_use = {child.log for child in supervisor.children.values() if not child.gone}
    for log in {log_of(process, logs) for process in starting} - in_use:
        with contextlib.suppress(OSError):
            if log.exists():
                (logs / f"before-revision-{revision}").mkdir(exist_ok=True)
                log.rename(logs / f"before-revision-{revision}" / log.name)


def _vacate(allocation: Allocation, plan: Plan, starting: Sequence[Step]) -> Iterator[Step]:
    supervisor = allocation.supervisor
    hosts = supervisor.spawner.hosts
    wanted: dict[str, dict[str, list[int]]] = {host: {"ports": [], "gpus": []} for host in hosts}
    owners = {
        name for process in starting if process.critical or process.worker for name in (process.name, process.worker)
    }
    for port in (port for port in plan.ports if port.owner in owners):
        first = port.number + (0 if port.pinned else allocation.ports.window.start if plan.port_window else 0)
        wanted[hosts[port.node]]["ports"] += range(first, first + port.count)
    # The workers of a local run share their GPUs.
    if not (plan.local or "gpu_busy" in plan.survey.tolerated):
        real = {node for needs in plan.survey.needs if needs.gpus for node in needs.nodes}
        for slot in (slot for worker in plan.workers if worker.name in owners for slot in worker.slots):
            wanted[hosts[slot.node]]["gpus"] += slot.gpus if slot.node in real else ()
    if any(own["ports"] or own["gpus"] for own in wanted.values()):
        request = {"hosts": wanted, "mask_variable": plan.survey.mask_variable, "seconds": _VACATE_SECONDS}
        argv = (sys.executable, str(supervisor.run.bundle), "vacate", json.dumps(request))
        yield from on_every_node(plan, Step("vacate", "canary", "workload", 0, argv, "", "task", reports=True))
