"""Takes a deployment from one Plan to the next: stops what must go, waits for its GPUs and ports, starts the rest."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence

from launcher.plan import Plan, PlannedBenchmark
from launcher.runtime.allocation import Allocation
from launcher.runtime.live.changes import Changes, deployment_of
from launcher.runtime.supervise.child import log_of
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.steps import Step
from launcher.values import replace

_VACATE_SECONDS = 300


def alive(supervisor: Supervisor) -> set[str]:
    """Return the processes that run, and the tasks that have succeeded."""
    children = supervisor.children.values()
    return {c.name for c in children if not c.gone or (c.process.is_task and c.handle.returncode == 0)}


def without_work(plan: Plan) -> Plan:
    """Return a Plan's deployment. A task that only kept workers wait for must still end before it counts as ready."""
    tasks = (step.name for step in deployment_of(plan) if step.is_task and step.name not in plan.benchmark.until)
    plan = replace(plan, ready_after=(*plan.ready_after, *tasks), benchmarks=(PlannedBenchmark(),))
    return plan.with_steps(step for step in plan.steps if step.owner != "benchmark")


def redeploy(allocation: Allocation, old: Plan, bound: Plan, changes: Changes, revision: int) -> None:
    """Return once the deployment of `bound` is ready. Raises Failure."""
    supervisor = allocation.supervisor
    supervisor.give_up_serving()
    steps, running = bound.at("start"), alive(supervisor)
    staying = {s.name for s in steps if s.serves or (s.owner == "job" and s.name in running)} - {*changes.start}
    # SIGTERM is what drains them: an engine leaves its router, finishes the requests that it holds, and exits.
    supervisor.drop(
        {step.name for step in (*old.at("start"), *old.at("needed", "vacate"), *old.at("needed", "traffic"))} - staying
    )
    allocation.write(bound.files)
    servers = [step for step in steps if step.name in changes.start]
    _set_logs_aside(supervisor, servers, revision)
    # The hosts' setup may be what frees a GPU or a port.
    setups = [step.name for step in servers if step.role == "host-setup"]
    vacate = [task.waiting_for(setups) for task in vacating(allocation, bound, servers)]
    first, held_back = [task.name for task in vacate], {step.name for step in servers}.difference(setups)
    starting = [s.waiting_for(first) if s.name in held_back else s for s in steps if s.name not in staying]
    supervisor.deploy(bound, [*vacate, *starting])


def _set_logs_aside(supervisor: Supervisor, starting: Sequence[Step], revision: int) -> None:
    """What reads a log, be it `explain` or the readiness check, must not find an earlier process's errors there."""
    logs = supervisor.folder.path / "logs"
    in_use = {child.log for child in supervisor.children.values() if not child.gone}
    for log in {log_of(process, logs) for process in starting} - in_use:
        with contextlib.suppress(OSError):
            if log.exists():
                (logs / f"before-revision-{revision}").mkdir(exist_ok=True)
                log.rename(logs / f"before-revision-{revision}" / log.name)


def vacating(allocation: Allocation, plan: Plan, starting: Sequence[Step]) -> list[Step]:
    """Return the tasks that wait until the ports and GPUs of some steps are free."""
    supervisor = allocation.supervisor
    hosts = supervisor.spawner.hosts
    wanted: dict[str, dict[str, list[int]]] = {host: {"ports": [], "gpus": []} for host in hosts}
    vital = (step for step in starting if (step.critical or step.worker) and supervisor.spawner.binding.narrowed(step))
    owners = {name for step in vital for name in (step.name, step.worker)}
    for port in (port for port in plan.ports if port.owner in owners):
        first = port.number + (0 if port.pinned else allocation.ports.window.start if plan.port_window else 0)
        wanted[hosts[port.node]]["ports"] += range(first, first + port.count)
    # The workers of a local run share their GPUs.
    if not (plan.local or "gpu_busy" in plan.survey.tolerated):
        real = {node for needs in plan.survey.needs if needs.gpus for node in needs.nodes}
        for slot in (slot for worker in plan.workers if worker.name in owners for slot in worker.slots):
            wanted[hosts[slot.node]]["gpus"] += slot.gpus if slot.node in real else ()
    request = json.dumps({"hosts": wanted, "mask_variable": plan.survey.mask_variable, "seconds": _VACATE_SECONDS})
    is_needed = any(own["ports"] or own["gpus"] for own in wanted.values())
    return [replace(step, argv=(*step.argv, request)) for step in plan.at("needed", "vacate") if is_needed]
