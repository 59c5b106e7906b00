"""Which of a job's steps a loss has ended, and which must start again."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from launcher.plan import Plan
from launcher.runtime.supervise.child import Child
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.steps import CLIENTS, Step
from launcher.values import replace

#: Every spare has run its own.
_DONE_ON_SPARES = ("host-setup", "model")


class Repairs(NamedTuple):
    #: The steps that ran on a lost host, and with them the rest of their workers.
    on_lost_hosts: set[str]
    hit: set[str]
    again: list[Step]
    #: The routers that run with an address that has changed. They serve on, until its worker is back.
    stale: set[str]
    has_changed_deployment: bool


def repairs_for(
    plan: Plan, supervisor: Supervisor, hosts: Collection[str], moved: Collection[int], failed: Child | None
) -> Repairs:
    """The supervisor has the new Binding. Spares have taken the nodes `moved`, and `failed` showed the loss."""
    children = list(supervisor.children.values())
    running = [child for child in children if not child.gone or child is failed]
    there = [
        child for child in children if not set(hosts).isdisjoint(child.hosts) and _is_lost(child, child in running)
    ]
    workers = {child.process.worker for child in there} - {""}
    hit = {child.name for child in children if child in there or child.process.worker in workers}
    is_changed = any(step.serves and step.name in hit for step in (child.process for child in children))
    has_moved = is_changed and bool(moved)

    bound = zip(running, supervisor.rebound([child.process for child in running]))
    differing = [now for child, now in bound if (now.argv, now.env) != (child.process.argv, child.process.env)]
    stale = {step.name for step in differing if step.role == "frontend"} - hit
    names = hit | {step.name for step in differing if not (step.is_load or step.name in stale)}
    for step in (child.process for child in running):
        looks_on = step.owner == "deployment" and step.kind in ("check", "watcher")
        is_failed = failed and step.name == failed.name
        # The link test counts on every node, and so on a spare too.
        must_look_again = looks_on and (is_changed or is_failed or step.is_task)
        if must_look_again or (has_moved and (step.resumes or (is_failed and step.serves))):
            names.add(step.name)
    names |= _those_that_follow(children, names, moved)

    again = []
    for child in (child for child in children if child.name in names - supervisor.absent):
        step = supervisor.as_it_can_wait(child.process)
        # What only samples need not wait for the deployment to be whole.
        again.append(replace(step, after=()) if step.kind == "watcher" and not step.critical else step)
    return Repairs({child.name for child in there}, hit, again, stale, is_changed)


def _is_lost(child: Child, is_running: bool) -> bool:
    """Whether a step that has a task on a lost host is lost itself."""
    step = child.process
    if step.is_spread:
        return is_running and (step.is_task or child.gone)
    return is_running or (step.serves and step.role not in _DONE_ON_SPARES)


def _those_that_follow(children: Collection[Child], names: Collection[str], moved: Collection[int]) -> set[str]:
    restarting = [child.process for child in children if child.name in names]
    workers = {step.worker for step in restarting} - {""}
    # A worker that comes back at another address is a stranger to those that knew it.
    in_place = {step.role for step in restarting if step.name == step.worker and step.node not in moved and moved}
    workers |= {child.process.worker for child in children if child.process.restarts_with in in_place} - {""}
    # The checks of one stage are parts of one test.
    tests = {step.stage for step in restarting if step.kind == "check" and step.stage != CLIENTS}
    steps = (child.process for child in children)
    return {step.name for step in steps if step.worker in workers or (step.kind == "check" and step.stage in tests)}
