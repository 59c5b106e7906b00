"""Which spare can take a node's place, and whether a node that is alive has become unfit for its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from launcher.plan import Plan
from launcher.runtime.allocation import Allocation
from launcher.runtime.binding import swapping
from launcher.runtime.diagnose import Cause
from launcher.runtime.supervise.roll_call import LostHost
from launcher.runtime.survey import verify
from launcher.runtime.survey.gpus import domain_of
from launcher.runtime.survey.run import survey_again
from launcher.steps import Step


def spares_for(allocation: Allocation, plan: Plan, hosts: Sequence[str]) -> dict[int, int]:
    """Return a spare for the node of each of these hosts, as far as there are any that will do."""
    binding, chosen = allocation.supervisor.spawner.binding, dict[int, int]()
    nodes = list(map(binding.hosts.index, hosts))
    free = [spare for spare in plan.spares if spare not in (*binding.lost_nodes, *nodes)]
    used = {node for step in plan.steps if step.owner != "job" and _holds_its_node(step) for node in step.nodes}
    for node in (node for node in nodes if node in used):
        if (spare := next((one for one in free if _will_do(allocation, plan, node, one)), None)) is not None:
            chosen[node] = spare
            free.remove(spare)
    return chosen


def _holds_its_node(step: Step) -> bool:
    return step.is_load or (step.serves and not step.is_task)


def _will_do(allocation: Allocation, plan: Plan, node: int, spare: int) -> bool:
    surveys = allocation.surveys
    if not {domain_of(surveys[peer]) for peer in _peers(plan, node)} <= {"", domain_of(surveys[spare])}:
        return False
    problems = allocation.problems_if(plan, swapping(plan.nodes, node, spare))
    return not any(problem.fatal and problem.node == surveys[spare]["node"] for problem in problems)


def _peers(plan: Plan, node: int) -> set[int]:
    """Return the other nodes of the workers that have a part on this one."""
    groups = ({slot.node for slot in worker.slots} for worker in plan.workers)
    return {peer for group in groups if node in group for peer in group} - {node}


def blamed_by(cause: Cause) -> list[LostHost]:
    why = f"is unfit: {cause.message.removeprefix(','.join(cause.blamed) + ': ')}"
    return [LostHost(host, why, is_dead=False) for host in cause.blamed]


def without_gpus(allocation: Allocation, plan: Plan, nodes: Sequence[int]) -> Iterator[LostHost]:
    """Survey the nodes of a worker that has failed, and yield those that have lost a GPU or their NVLink domain."""
    needs, before = plan.node_needs, allocation.surveys
    asked = [node for node in nodes if needs[node].gpus]
    for node, found in survey_again(allocation.asking(plan), allocation.supervisor, asked).items():
        was, now = (
            [p.message for p in verify.gpus(needs[node].gpus, own) if p.kind == "gpu_missing" and p.fatal]
            for own in (before[node], found)
        )
        needs_domain = plan.survey.nvlink_transfer or _peers(plan, node)
        if now and not was:
            yield LostHost(found["node"], f"has lost a GPU: {now[0]}", is_dead=False)
        elif needs_domain and found["gpus"] and domain_of(before[node]) not in ("", domain_of(found)):
            yield LostHost(found["node"], "has left its NVLink domain", is_dead=False)
