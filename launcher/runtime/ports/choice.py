"""Settles which ports a job uses, and holds them on all of its nodes from before the survey until it ends."""

from __future__ import annotations

import json
import random
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from launcher.plan import Plan, Process
from launcher.runtime.diagnose.cause import Cause, Failure
from launcher.runtime.ports.locks import Locks
from launcher.runtime.supervise.spawners import on_every_node
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.runtime.survey.facts import fixed_ports

# Above Mooncake's own random ports, below the kernel's ephemeral ones, and within Dynamo's 15 bits.
_WINDOWS = range(20000, 32000)
_TRIES = 50
#: A node that does not answer is left to the survey, which says what is wrong with it.
_ANSWER_SECONDS = 120


class Choice(NamedTuple):
    #: The Plan that runs, and where its window of ports begins if it has one.
    plan: Plan
    first_port: int
    #: By host, the Plan's fixed ports that another job holds there.
    taken: Mapping[str, Collection[int]]


def choose_ports(plan: Plan, supervisor: Supervisor) -> Choice:
    """Hold the Plan's ports. If another job has some of them, turn to the Plan with other ports. Raises Failure."""
    holder, other = _Holder(supervisor), plan.with_other_ports
    choice = _hold(replace(plan, with_other_ports=None), holder)
    movable = {port for ports in choice.taken.values() for port in ports} - set(fixed_numbers(other or plan))
    if not (other and movable):
        return choice
    holder.release()
    hosts = ", ".join(host for host, ports in choice.taken.items() if ports)
    message = (
        f"another job on {hosts} has the usual ports, so this job uses others; pdctl endpoints gives its addresses"
    )
    supervisor.record.add("warning", message=message)
    # A retry changes the first two in the outer Plan alone, and only that has the estimates of memory.
    return _hold(replace(other, components=plan.components, survey=plan.survey, host_memory=plan.host_memory), holder)


def fixed_numbers(plan: Plan) -> list[int]:
    return sorted({port.number + n for port in fixed_ports(plan) for n in range(port.count)})


def _hold(plan: Plan, holder: _Holder) -> Choice:
    """The window's place is random, since jobs race for it."""
    size = plan.port_window
    for _ in range(_TRIES if size < len(_WINDOWS) else 0):
        first = random.SystemRandom().choice(_WINDOWS[: len(_WINDOWS) - size])
        window = range(first, first + size)
        taken = holder.take(plan, window)
        if not any(port in window for ports in taken.values() for port in ports):
            return Choice(plan, first, taken)
        holder.release()
    raise Failure(Cause("port_in_use", f"there are not {size} free ports in a row", "stop other jobs on these nodes"))


class _Holder:
    """The supervisor holds the locks of a job of one node itself. A larger job gets a step on all of its nodes."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._steps: list[Process] = []

    def take(self, plan: Plan, window: range) -> dict[str, list[int]]:
        """Every node holds every port, since its place in the Plan is not settled yet."""
        supervisor, ports = self._supervisor, fixed_numbers(plan)
        if plan.local or plan.nodes == 1 or not (ports or window):
            return {supervisor.spawner.hosts[0]: _LOCKS.take(ports, window)}
        lists = (json.dumps(ports, separators=(",", ":")), json.dumps([window.start, window.stop]))
        argv = (sys.executable, str(supervisor.run.bundle), "hold_ports", *lists)
        # In the sentinels' stage, it stops last.
        step = Process("ports", "survey", "sentinel", 0, argv, "", critical=False, reports=True)
        self._steps = list(on_every_node(plan, step))
        earlier = dict(supervisor.children)

        def has_answered(step: Process) -> bool:
            child = supervisor.children.get(step.name)
            if not child or child is earlier.get(step.name):
                return False
            if child.gone:
                return child.ready  # If it is not, it will be tried again.
            is_late = time.monotonic() - child.started > _ANSWER_SECONDS
            return is_late or sum(answer["is_last"] for answer in child.answers) >= step.tasks

        supervisor.run_until(self._steps, lambda: all(map(has_answered, self._steps)))
        taken: dict[str, list[int]] = {}
        for answer in (answer for step in self._steps for answer in supervisor.children[step.name].answers):
            taken.setdefault(answer["node"], []).extend(answer["taken"])
        return taken

    def release(self) -> None:
        _LOCKS.release()
        self._supervisor.stop_steps(step.name for step in self._steps)


#: These last as long as the supervisor does.
_LOCKS = Locks()
