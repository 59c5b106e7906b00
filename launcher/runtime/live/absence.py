"""What a deployment lacks while some of its nodes are lost, and whether it can serve without that. Pure."""

from __future__ import annotations

from collections.abc import Collection

from launcher.plan import Plan
from launcher.steps import Step


def absent_steps(plan: Plan, nodes: Collection[int]) -> set[str]:
    """Return the deployment's steps that need one of these nodes. A worker needs all of its own."""
    if not nodes:
        return set()
    own = [step for step in plan.at("start") if step.owner == "deployment"]
    hit = [step for step in own if (all if step.is_spread else any)(node in nodes for node in step.nodes)]
    workers = {step.worker for step in hit} - {""}
    return {step.name for step in hit} | {step.name for step in own if step.worker in workers}


def indispensable(plan: Plan, absent: Collection[str]) -> Step | None:
    """Return one of the absent steps that the deployment cannot do without."""
    services = [step for step in plan.steps if step.serves and not step.is_task]
    present = {step.role for step in services if step.name not in absent}
    for step in (step for step in services if step.name in absent):
        # Only behind nginx are there several routers.
        is_optional = step.role == "frontend" or not step.critical
        if not is_optional or ((step.worker or step.role == "frontend") and step.role not in present):
            return step
    return None
