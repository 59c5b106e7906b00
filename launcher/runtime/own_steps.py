"""The steps that the supervisor adds to a Plan. They need its hosts, or its mark on the job's processes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from launcher.plan import Plan
from launcher.runtime.supervise.spawners import on_every_node
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.steps import Step

_GATE = "canary"
_OWNERS_SECONDS = 600


def with_own_steps(plan: Plan, supervisor: Supervisor, scratch: str) -> Plan:
    """Return a bound Plan with its sentinels, and with the proof that its servers are its own before any work."""
    owners = list(_owners(plan, supervisor))

    def with_proof(names: Sequence[str]) -> tuple[str, ...]:
        return (*names, *(step.name for step in owners if _GATE in names))

    processes = (replace(process, after=with_proof(process.after)) for process in plan.processes)
    processes_in_order = (*_sentinels(plan, supervisor, scratch), *_gpu_samplers(plan, supervisor), *processes, *owners)
    return replace(plan, processes=processes_in_order, ready_after=with_proof(plan.ready_after))


def _sentinels(plan: Plan, supervisor: Supervisor, scratch: str) -> Iterator[Step]:
    """One step over all nodes of each component. It comes first in the Plan, and so stops last."""
    argv = (sys.executable, str(supervisor.run.bundle), "sentinel", f"--mark={supervisor.mark}", f"--scratch={scratch}")
    parent = (f"--parent={os.getpid()}",) if plan.local else ()
    sentinel = Step("sentinel", "sentinel", "sentinel", 0, (*argv, *parent), "", critical=False, reports=True)
    return on_every_node(plan, sentinel)


def _gpu_samplers(plan: Plan, supervisor: Supervisor) -> Iterator[Step]:
    """They run beside the sentinels, on the hosts, from the job's start to its end."""
    if asked := plan.telemetry:
        argv = [sys.executable, str(supervisor.run.bundle), "gpus", f"--logs={supervisor.run.logs}"]
        argv += [f"--interval={asked.interval_seconds}", f"--mask-variable={plan.survey.mask_variable}"]
        argv += [] if plan.local else [f"--clock-node={asked.clock_node}", f"--clock-address={asked.clock_address}"]
        argv += supervisor.spawner.hosts[: 1 if plan.local else None]
        # Recipes have services named `gpus`.
        step = Step("pdctl-gpus", "sentinel", "sentinel", 0, tuple(argv), "", critical=False, reports=True)
        yield from on_every_node(plan, replace(step, stop_seconds=2))


def _owners(plan: Plan, supervisor: Supervisor) -> Iterator[Step]:
    """Tasks that look at who listens on the ports of the workers and routers, once those have answered."""
    gate = next((process for process in plan.processes if process.name == _GATE), None)
    listeners = [
        f"{'' if plan.local else supervisor.spawner.hosts[process.node]}:{port}:{process.name}"
        for process in plan.processes
        if process.worker or process.role in ("frontend", "nginx")
        for probe in process.probes
        if probe.kind in ("http", "tcp") and (port := urlsplit("//" + str(probe.target).rpartition("//")[2]).port)
    ]
    if gate and listeners:
        local = [f"--supervisor={os.getpid()}"] if plan.local else []
        argv = (sys.executable, str(supervisor.run.bundle), "owners", f"--mark={supervisor.mark}", *local, *listeners)
        task = Step("owners", "canary", "workload", 0, argv, "", "task", after=gate.after, reports=True)
        yield from on_every_node(plan, replace(task, timeout=_OWNERS_SECONDS))
