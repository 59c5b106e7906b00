"""Tells a deployment's routers which workers it has now. Its address stays, and so do the requests under way."""

from __future__ import annotations

import signal
from collections.abc import Collection, Iterator, Sequence

from launcher.plan import Plan
from launcher.runtime.allocation import Allocation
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


def was_told(allocation: Allocation) -> bool:
    """Whether the routers took the last list of workers. If not, only a restart can give it to them."""
    child = allocation.supervisor.children.get(REROUTE)
    return bool(child and child.handle.returncode == 0)


def until_ready(allocation: Allocation, names: Sequence[str]) -> Iterator[None]:
    while not allocation.supervisor.are_ready(names):
        yield
