"""From the nodes' surveys to Facts: the values that fill a Plan's holes, and what is wrong on which node. Pure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field

from launcher.holes import refs_in
from launcher.plan import Needs, Plan, Port, Rails
from launcher.runtime.survey.gpus import domain_of
from launcher.runtime.survey.node import interface_of
from launcher.runtime.survey.problems import Problem
from launcher.runtime.survey.rdma import (
    Node,
    RdmaChoice,
    choose,
    has_other_fabric,
    pinned_for_libraries,
    pinned_for_mooncake,
)
from launcher.runtime.survey.seating import nvlink_problems
from launcher.runtime.survey.verify import NodeDemand, names_in, verify
from launcher.values import Value, replace

FACTS_VERSION = 1

LOOPBACK = {"host": "localhost", "ip": "127.0.0.1", "interface": "lo"}
#: With no other node to compare, these are still taken for the node's own fault.
_OF_A_NODE = ("rdma_port_down", "port_in_use", "gpu_busy", "no_address")
#: How many other nodes are asked whether they have a problem too.
_WITNESSES = 32


class Facts(Value):
    """For each of the Plan's nodes, and for the job, the value of each kind of Ref."""

    nodes: Sequence[Mapping[str, str]]
    job: Mapping[str, str] = field(default_factory=dict)
    problems: Sequence[Problem] = ()


def facts_from(plan: Plan, surveys: Sequence[Node]) -> Facts:
    """`surveys` are in the order of the Plan's nodes. The job cannot run if any problem is fatal."""
    rails = agreed(plan.survey.rails, surveys)
    demands = _demands(plan, rails)
    named = _named_devices(plan)
    nodes = [_values(plan, rails, survey, named[node]) for node, survey in enumerate(surveys)]
    if plan.local:
        problems = _of_this_machine(demands, surveys[0])
    else:
        using = [survey for survey, demand in zip(surveys, demands) if demand.needs.rdma]
        vital = any(demand.needs.rdma == "chosen" for demand in demands)
        choices = {survey["node"]: choose(survey, rails) for survey in using}
        problems = [*_of_each(plan, demands, surveys), *between_nodes(choices, vital), *nvlink_problems(plan, surveys)]
    tolerated = plan.survey.tolerated
    return Facts(nodes, problems=[replace(p, fatal=False) if p.kind in tolerated else p for p in problems])


def agreed(rails: Rails, surveys: Sequence[Node]) -> Rails:
    """Nodes must share an address family. If some have only IPv6 and the others have it too, all use that."""
    if rails.subnet or rails.gid_index is not None:
        return rails
    choices = [choose(survey, rails) for survey in surveys]
    if len({_commonest([link.family for link in choice.links]) for choice in choices} - {""}) < 2:
        return rails
    ipv6 = replace(rails, subnet="::/0")
    return ipv6 if all(choose(s, ipv6).ports == choice.ports for s, choice in zip(surveys, choices)) else rails


def _demands(plan: Plan, rails: Rails) -> list[NodeDemand]:
    engines = {name for process in plan.steps if process.worker for name in (process.name, process.worker)}
    optional = {process.name for process in plan.at("start") if not process.critical}
    ports: dict[int, list[Port]] = defaultdict(list)
    for port in plan.fixed_ports:
        ports[port.node] += [] if port.owner in optional else [port]
    pinned: Counter[tuple[int, bool]] = Counter()
    estimated: Counter[int] = Counter()
    for held in plan.host_memory:
        estimated[held.node] += held.bytes * held.estimated
        pinned[held.node, held.owner in engines] += held.bytes
    return [
        NodeDemand(
            needs, rails, ports[node], pinned[node, False] + pinned[node, True], pinned[node, True], estimated[node]
        )
        for node, needs in enumerate(plan.node_needs)
    ]


def _named_devices(plan: Plan) -> dict[int | None, set[str]]:
    """Return the lists of devices that a recipe names, and wants the GID index of."""
    named: dict[int | None, set[str]] = defaultdict(set)
    for ref in refs_in(value for process in plan.steps for value in process.env.values()):
        if ref.kind.endswith("gid_index") and ref.name:
            named[ref.node].add(ref.name)
    return named


def _values(plan: Plan, rails: Rails, survey: Node, named: set[str]) -> dict[str, str]:
    interface = interface_of(survey, plan.interface)
    choice = choose(survey, rails)
    values = {
        "host": survey["node"],
        "ip": survey["addresses"].get(interface),
        "interface": interface,
        "rdma_devices": ",".join(choice.devices),
        "rdma_device_ports": ",".join(choice.ports),
        **_gid_indices(survey, choice),
        "traffic_class": rails.traffic_class,
        "peermem": int(survey["peermem"]) if choice.links else None,
        "granted_gpus": survey["granted_gpus"],
        "other_fabric": has_other_fabric(survey) or None,
        "nvlink_domain": domain_of(survey),
        **(LOOPBACK if plan.local else {}),
    }
    for own in named:
        indices = _gid_indices(survey, choose(survey, replace(rails, devices=names_in(own))))
        values |= {f"{kind} {own}": index for kind, index in indices.items()}
    return {kind: str(value) for kind, value in values.items() if value not in (None, "")}


def _gid_indices(survey: Node, choice: RdmaChoice) -> dict[str, int | None]:
    return {
        "gid_index": choice.gid_index,
        "mooncake_gid_index": pinned_for_mooncake(survey, choice),
        "library_gid_index": pinned_for_libraries(survey, choice),
    }


def address_problems(survey: Node, wanted: str) -> Iterator[Problem]:
    interface = interface_of(survey, wanted)
    if not interface:
        yield Problem("no_address", "there is no IPv4 address but loopback", "have the node's network checked", True)
    elif wanted and interface != wanted:
        message = f"there is no address on {wanted}, so {interface} is used"
        yield Problem("interface_missing", message, "correct network_interface in the cluster file")


def _of_this_machine(demands: Sequence[NodeDemand], survey: Node) -> list[Problem]:
    memory = NodeDemand(Needs(()), Rails(), (), sum(d.pinned for d in demands), 0, sum(d.estimated for d in demands))
    found = [p for demand in (*(replace(d, pinned=0) for d in demands), memory) for p in verify(demand, survey)]
    # All nodes share this machine's GPUs, and so may a desktop: that is the user's to judge.
    host = LOOPBACK["host"]
    return [replace(p, node=host, fatal=p.fatal and not p.kind.startswith("gpu_")) for p in dict.fromkeys(found)]


def _of_each(plan: Plan, demands: Sequence[NodeDemand], surveys: Sequence[Node]) -> Iterator[Problem]:
    """A node is to blame for a problem if another of the job's nodes would not have it in its place."""

    def problems(node: int, host: int) -> list[Problem]:
        return [*address_problems(surveys[host], plan.interface), *verify(demands[node], surveys[host])]

    found = [problems(node, node) for node in range(plan.nodes)]
    witnesses = sorted(range(plan.nodes), key=lambda node: sum(problem.fatal for problem in found[node]))[:_WITNESSES]
    smi_elsewhere = any(survey["gpus"] for survey in surveys)
    verdicts: dict[str, bool] = {}
    for node, survey in enumerate(surveys):
        others = [host for host in witnesses if host != node]
        for problem in found[node]:
            if problem.kind == "gpu_missing" and smi_elsewhere:
                problem = replace(problem, fatal=True)
            if problem.fatal:
                if problem.message not in verdicts:
                    # Only a node that was asked for a program, in the same image, can say that it has it.
                    peers = [h for h in others if problem.kind != "program_missing" or _alike(demands, node, h)]
                    spared = any(not _shares(problem, problems(node, host)) for host in peers)
                    verdicts[problem.message] = spared if others else problem.kind in _OF_A_NODE
                problem = replace(problem, blamed=verdicts[problem.message])
                if _is_uncabled(problem, demands[node].rails, survey, bool(others)):
                    problem = replace(problem, fatal=False, blamed=False)
            yield replace(problem, node=survey["node"])


def _alike(demands: Sequence[NodeDemand], one: int, other: int) -> bool:
    return demands[one].needs.container == demands[other].needs.container


def _shares(problem: Problem, others: Sequence[Problem]) -> bool:
    # These messages hold a measurement, which differs a little from node to node.
    measured = problem.kind in ("host_memory_exhausted", "gpu_busy", "memlock_limit")
    return any(p.kind == problem.kind and p.fatal if measured else p.message == problem.message for p in others)


def _is_uncabled(problem: Problem, rails: Rails, survey: Node, compared: bool) -> bool:
    """Whether a port is down on every node and was not named. It is then just not cabled, and the others will do."""
    choice = choose(survey, rails)
    own = any(problem.message == lost.message for lost in choice.problems)
    return own and bool(choice.links) and not rails.devices and not (compared and problem.blamed)


def between_nodes(choices: Mapping[str, RdmaChoice], vital: bool) -> Iterator[Problem]:
    """Yield the nodes that differ from most in what both ends of a connection must share."""

    def odd(trait: Callable[[RdmaChoice], object]) -> Iterator[tuple[str, object, object]]:
        traits = {node: trait(choice) for node, choice in choices.items() if choice.links and trait(choice)}
        usual = _commonest(list(traits.values()))
        return ((node, own, usual) for node, own in traits.items() if own != usual)

    kind = "rdma_path_unreachable"
    for node, own, usual in odd(lambda choice: _commonest([link.family for link in choice.links])):
        fix = f"give its RDMA interfaces {usual} addresses"
        yield Problem(kind, f"its GIDs are {own}, and other nodes' are {usual}", fix, vital, node, True)
    for node, own, usual in odd(lambda choice: choice.links[0].layer):
        fix = "name devices of one fabric in the cluster file's fabric.devices"
        yield Problem(kind, f"its devices are on {own}, and other nodes' are on {usual}", fix, False, node)
    for node, own, usual in odd(lambda choice: min((link.mtu for link in choice.links if link.mtu), default=0)):
        fix = "set one MTU on all of the fabric's interfaces"
        yield Problem(kind, f"its RDMA interfaces have MTU {own}, and other nodes' have {usual}", fix, False, node)


def _commonest(values: Sequence[object]) -> object:
    return Counter(values).most_common(1)[0][0] if values else ""
