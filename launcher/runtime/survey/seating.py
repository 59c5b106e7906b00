"""Gives each of a Plan's nodes a host, by the NVLink domains that were measured. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from launcher.plan import Plan
from launcher.runtime.survey.domains import assign
from launcher.runtime.survey.gpus import domain_of, granted
from launcher.runtime.survey.problems import Problem

Surveys = Sequence[Mapping[str, Any]]


def seat(plan: Plan, surveys: Surveys, own_host: str = "") -> list[int]:
    """Return the index of each node's survey. The supervisor's host joins what cannot move, if NVLink allows."""
    order = _by_domain(plan, surveys)
    own = next((node for node, host in enumerate(order) if surveys[host]["node"] == own_host), None)
    if not plan.recovery or own is None or own in plan.recovery.fixed:
        return order
    fixed, joined = plan.recovery.fixed[0], _worker_nodes(plan)
    is_alike = domain_of(surveys[order[own]]) == domain_of(surveys[order[fixed]]) or not {own, fixed} & {*joined}
    if is_alike and any(own in span and fixed in span for span in _spans(plan)):
        order[own], order[fixed] = order[fixed], order[own]
    return order


def _by_domain(plan: Plan, surveys: Surveys) -> list[int]:
    """Where no order keeps the workers whole, Slurm's stays."""
    domains = [domain_of(survey) for survey in surveys]
    order = list(range(plan.nodes))
    if not any(domains):
        return order
    if plan.survey.nvlink_transfer:
        everyone = _worker_nodes(plan)
        for name in dict.fromkeys(filter(None, domains)):
            only = [domain if domain == name else "" for domain in domains]
            parts = [_within(span, [[node for node in everyone if node in span]], only) for span in _spans(plan)]
            if all(parts):
                return [host for part in parts for host in part]
    groups = [[slot.node for slot in worker.slots] for worker in plan.workers if len(worker.slots) > 1]
    return [host for span in _spans(plan) for host in _within(span, groups, domains) or span]


def _spans(plan: Plan) -> Iterator[range]:
    """A step cannot leave its component of a heterogeneous job."""
    first = 0
    for component in plan.job.components:
        yield range(first, first + component.nodes)
        first += component.nodes


def _within(span: range, groups: Sequence[Sequence[int]], domains: Sequence[str]) -> list[int]:
    own = [[node - span.start for node in group] for group in groups if group and group[0] in span]
    return [span.start + host for host in assign(own, domains[span.start : span.stop]) or ()]


def _worker_nodes(plan: Plan) -> list[int]:
    return sorted({slot.node for worker in plan.workers for slot in worker.slots})


def nvlink_problems(plan: Plan, surveys: Surveys) -> Iterator[Problem]:
    """Yield what keeps NVLink from joining the nodes that need it. `surveys` are in the Plan's order."""
    on_nvlink = (worker for worker in plan.workers if worker.name in plan.survey.nvlink_workers)
    groups = {worker.name: [slot.node for slot in worker.slots] for worker in on_nvlink}
    if plan.survey.nvlink_transfer:
        groups = {"KV transfer over NVLink": _worker_nodes(plan)}
    joined = sorted({node for group in groups.values() for node in group})
    domains = [domain_of(survey) for survey in surveys]
    if not any(domains):
        # The hardware has no NVLink between nodes, or its driver cannot say. NCCL then uses the network.
        fix = "on NVL72, see `nvidia-smi -q` under Fabric; elsewhere, remove the MNNVL variables from the recipe"
        for node in joined:
            if granted(surveys[node]):
                message = "the recipe counts on NVLink between nodes, and no node reports an NVLink domain"
                yield Problem("nvlink_domain", message, fix, False, surveys[node]["node"])
        return
    sizes = Counter(filter(None, domains))
    split = [name for name, group in groups.items() if {domains[node] for node in group} not in [{d} for d in sizes]]
    outside = [survey["node"] for survey, domain in zip(surveys, domains) if not domain]
    if split and outside:
        message = "its GPUs are in no one NVLink domain, so the workers do not fit into the domains that are left"
        fix = "have its fabric state checked (`nvidia-smi -q`, under Fabric)"
        yield from (Problem("nvlink_domain", message, fix, True, node, True) for node in outside)
    elif split:
        shape = " + ".join(str(count) for _, count in sizes.most_common())
        message = f"{split[0]} needs {len(groups[split[0]])} nodes in one NVLink domain, and the job has {shape}"
        fix = "ask Slurm for whole workers with --segment (it needs topology/block), or set resources.het_jobs"
        if plan.survey.nvlink_transfer:
            fix = "keep the job within one rack, or remove MC_FORCE_MNNVL so that KV goes over RDMA"
        yield from (Problem("nvlink_domain", message, fix, True, surveys[node]["node"]) for node in groups[split[0]])
    yield from imex_problems([surveys[node] for node in joined if domains[node]])


def imex_problems(surveys: Surveys) -> Iterator[Problem]:
    some = {key: any(survey["imex"][key] for survey in surveys) for key in ("channel", "daemon")}
    for survey in surveys:
        imex, node = survey["imex"], survey["node"]
        if not imex["channel"]:
            message = "the job has no IMEX channel in /dev/nvidia-caps-imex-channels"
            fix = "set SwitchType=switch/nvidia_imex in slurm.conf, or create channel0; a container needs it mounted"
            yield Problem("imex_not_working", message, fix, imex["offered"] or some["channel"], node, some["channel"])
        # Where no node shows the daemon, other users' processes may be hidden.
        if some["daemon"] and not imex["daemon"]:
            yield Problem("imex_not_working", "nvidia-imex is not running", "start the service", True, node, True)
