"""Tells a deployment's routers which workers it has now. Its address stays, and so do the requests under way."""

from __future__ import annotations

import signal
from collections.abc import Collection, Iterator, Sequence

from launcher.plan import Plan
from launcher.runtime.allocation import Allocation
from launcher.runtime.live.absence import absent_steps
from launcher.step_io import ABSENT
from launcher.steps import REROUTE
from launcher.values import replace


def tell_routers(allocation: Allocation, plan: Plan, away: Collection[str]) -> Iterator[None]:
    """Yield until the routers have all but the absent steps and those `away`. Dynamo's find that out by themselves."""
    supervisor = allocation.supervisor
    bound = allocation.bound(plan, away=away)
    allocation.write(bound.files)
    proxies = (child for child in supervisor.children.values() if child.process.upstreams and child.ready)
    supervisor.spawner.send({child.name: child.handle for child in proxies}, signal.SIGHUP)
    routers = [step.name for step in bound.at("start", "frontend") if step.name not in (*away, *supervisor.absent)]
    if routers and supervisor.are_ready(routers) and (steps := bound.at("needed", REROUTE)):
        lacking = " ".join((*supervisor.lacking, *away, *allocation.addresses(plan, away)))
        supervisor.drop([REROUTE], 0)
        supervisor.start_soon([replace(step, env={**step.env, ABSENT: lacking}) for step in steps])
        yield from until_ready(allocation, [REROUTE])


def divert(allocation: Allocation, plan: Plan, hosts: Collection[str]) -> bool:
    """Begin to keep requests from hosts that may be lost, if others can serve. Return whether that was done.

    SGLang's decode forgets a silent prefill after about ten seconds. Any request for it that comes later stops all of
    decode's work for over a minute, while it tries to reach it. A benchmark is left alone, as a false alarm would
    change what it measures.
    """
    supervisor = allocation.supervisor
    away = absent_steps(plan, set(map(supervisor.spawner.hosts.index, hosts)))
    servers = [step for step in plan.steps if step.worker or step.role == "frontend"]
    left = {step.role for step in servers if step.name not in away | supervisor.absent}
    is_measuring = any(child.process.is_load and not child.gone for child in supervisor.children.values())
    if is_measuring or not (supervisor.is_serving and away and all(step.role in left for step in servers)):
        return False
    next(tell_routers(allocation, plan, away), None)
    supervisor.start_what_can()
    return True


def was_told(allocation: Allocation) -> bool:
    """Whether the routers took the last list of workers. If not, only a restart can give it to them."""
    child = allocation.supervisor.children.get(REROUTE)
    return bool(child and child.handle.returncode == 0)


def until_ready(allocation: Allocation, names: Sequence[str]) -> Iterator[None]:
    while not allocation.supervisor.are_ready(names):
        yield
