"""Puts the outcome of a link test into words: a cause with its fix, warnings, and a summary. Pure."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator

from launcher.runtime.diagnose import Cause
from launcher.runtime.links.search import AFFINITY, MTU, LinkTest, Mend, rdma_mtu
from launcher.runtime.links.transfers import Rail, Transfer, failed, faulty, working
from launcher.runtime.survey.problems import Problem, few
from launcher.sizes import format_size

KIND = "rdma_path_unreachable"
#: Each way in which a transfer can fail: what happened, and the fix.
SYMPTOMS = {
    "handshake": (
        "Mooncake cannot connect over TCP, which it must do first",
        "open the TCP ports 15000 to 17000 between the nodes, or set network_interface in the cluster file",
    ),
    "gid": (
        "the GIDs do not fit together",
        "remove MC_GID_INDEX and NCCL_IB_GID_INDEX from the recipe, or set fabric.subnet in the cluster file",
    ),
    "no_route": (
        "one device cannot find the other's address",
        "have the addresses, VLANs and cables of these devices checked, or list others in fabric.devices",
    ),
    "silent": (
        "the connection is made, but no packet gets through",
        "let UDP port 4791 (RoCE) through every firewall and switch between them; on InfiniBand, check the partition",
    ),
    "mtu": (
        "small packets get through and full ones do not",
        "give the fabric's interfaces and switches one MTU",
    ),
    "lossy": (
        "single packets get through and a burst does not",
        "have the link's error counters and flow control checked, and set fabric.traffic_class to the lossless class",
    ),
    "corrupt": ("the data that came back differs from what was sent", "have the nodes' memory and RDMA cards checked"),
    "isolated": (
        "the rails cannot reach one another",
        f"{AFFINITY} needs the same device names on all nodes; have them renamed, or list one in fabric.devices",
    ),
}
#: With only two nodes, these are still taken for the fault of one of them.
_OF_A_NODE = ("silent", "corrupt")
_TRANSFERS_SHOWN = 8


def cause_of(test: LinkTest, host_has_rdma: bool) -> Cause | None:
    """Return why the network cannot work, if it cannot."""
    is_mooncake = test.network.library == "mooncake"
    if is_mooncake and (cause := _refusal(test) or _fallback(test, host_has_rdma)):
        return cause
    lost = failed(test.arrivals)
    return _lost(test, lost) if lost and (is_mooncake or _cuts_off_a_node(test)) else None


def warnings_of(test: LinkTest, cause: Cause | None) -> Iterator[Problem]:
    """`cause` is what `cause_of` returned."""
    for error, hosts in _untested(test).items() if not cause else ():
        message = f"the links of {few(hosts)} were not tested for {test.network.carries}, since {error}"
        yield Problem("links_not_tested", message, "a broken link will show only after the weights have loaded")
    if not cause and (lost := failed(test.arrivals)):
        doubt = _lost(test, lost)
        yield Problem(KIND, f"{doubt.message}; UCX may find another way", doubt.fix, node=doubt.nodes[0])
    for rail, speed in test.slow.items():
        message = f"{_name(test, rail)} moved {format_size(speed)}/s, and the usual rail"
        message += f" {format_size(test.usual_speed)}/s"
        fix = "have its link and PCIe width checked; if it is a front-end card, list the others in fabric.devices"
        yield Problem("slow_rail", message, fix, node=str(test.ends[rail.end].host))


def warning_of(mend: Mend, verb: str) -> Problem:
    """`verb` says who sets the variable, as `pdctl sets` does."""
    setting = f"{mend.name}={mend.value}" + (f" on {mend.host}" if mend.host else "")
    fix = "a Mooncake client outside the job needs it too"
    return Problem("fabric_setting", f"{mend.reason}, so {verb} {setting}", fix, node=mend.host)


def summary_of(test: LinkTest) -> str:
    """Say what came through, if anything did."""
    if not (rails := working(test.arrivals)):
        return ""
    speeds = sorted(arrival.bytes_per_second for arrival in test.streams.values())
    hosts, count = _hosts(test, rails), len({(test.ends[rail.end].host, rail.device) for rail in rails})
    over = f"RDMA, on {count} devices" if all(rail.device for rail in rails) else "TCP"
    span = " to ".join(dict.fromkeys(f"{format_size(speed)}/s" for speed in (*speeds[:1], *speeds[-1:])))
    moved = f"for {test.network.carries}, data came back unchanged between {len(hosts)} nodes over {over}"
    return f"{moved}: {span}" if span else moved


def _untested(test: LinkTest) -> dict[str, list[str]]:
    hosts: dict[str, dict[str, None]] = {}
    for index, (end, engines) in enumerate(zip(test.ends, test.engines)):
        if index not in test.devices:
            hosts.setdefault(engines.error or "Mooncake finds no RDMA device there", {})[str(end.host)] = None
    return {error: list(names) for error, names in hosts.items()}


def _refusal(test: LinkTest) -> Cause | None:
    """A worker's own Mooncake would refuse to start in the same way. That counts only if its log says why."""
    refusals = [(str(end.host), engines.log) for end, engines in zip(test.ends, test.engines) if engines.log]
    if not refusals:
        return None
    from launcher.runtime.diagnose.logscan import scan

    finding = scan(io.BytesIO(refusals[0][1].encode()))
    if not (finding and finding.is_cause):
        return None
    cause, hosts = finding.cause(), tuple(dict.fromkeys(host for host, _ in refusals))
    message = f"Mooncake does not start on {few(hosts)}: {cause.message}"
    return _blaming(Cause(cause.kind, message, cause.fix, None, hosts[0], cause.evidence, hosts), bool(test.devices))


def _fallback(test: LinkTest, host_has_rdma: bool) -> Cause | None:
    network = test.network
    hosts = tuple(dict.fromkeys(str(e.host) for e, own in zip(test.ends, test.engines) if own.transport == "tcp"))
    is_mixed = any(engines.transport == "rdma" for engines in test.engines)
    if not (hosts and network.fallback_kind and (is_mixed or host_has_rdma or not network.only_if_present)):
        return None
    message = f"Mooncake finds no RDMA device on {few(hosts)}, and would use TCP for {network.carries}"
    fix = "run pdctl doctor --nodes 2 --container IMAGE to see why; to measure TCP, set MC_FORCE_TCP=1 in every role"
    return _blaming(Cause(network.fallback_kind, message, fix, None, hosts[0], (), hosts), is_mixed)


def _cuts_off_a_node(test: LinkTest) -> bool:
    """UCX makes its own choices, so only a node that no packet reaches on any rail is sure to fail it."""
    reached, bad = {rail.end for rail in working(test.arrivals)}, faulty(test.arrivals)

    def is_filtered(rail: Rail, symptom: str) -> bool:
        # On InfiniBand, whose GIDs are link-local, UCX may choose another partition than Mooncake does.
        return test.network.is_needed and symptom == "silent" and not _is_link_local(test, rail)

    return any(
        rail.end not in reached and (rail in bad or is_filtered(rail, arrival.symptom))
        for transfer, arrival in test.arrivals.items()
        for rail in transfer
    )


def _is_link_local(test: LinkTest, rail: Rail) -> bool:
    return test.engines[rail.end].gids.get(rail.device, (0, ""))[1].startswith("fe80:")


def _lost(test: LinkTest, lost: list[Transfer]) -> Cause:
    bad = faulty(test.arrivals)
    lost = sorted(lost, key=lambda transfer: bad.keys().isdisjoint(transfer))
    first, arrival = lost[0], test.arrivals[lost[0]]
    what, fix = SYMPTOMS[arrival.symptom]
    one, other = sorted(first, key=lambda rail: rail not in bad)
    message = f"between {_name(test, one)} and {_name(test, other)}, {what}"
    if arrival.symptom == "mtu":
        smallest = min(test.mtus.values(), default=0)
        own = f"set {MTU}={rdma_mtu(smallest)}" if len(set(test.mtus.values())) > 1 else f"lower {MTU}"
        fix += f", or {own} for every role and store"
    # Mooncake takes a link-local GID only if there is no other.
    unaddressed = [rail for rail in first if _is_link_local(test, rail) and not test.ends[rail.end].has_own_gid_index]
    unaddressed = unaddressed if arrival.symptom == "gid" and len(unaddressed) == 1 else []
    if unaddressed:
        fix = f"give the interface under {_name(test, unaddressed[0])} an IP address"
    blamed, tried = _hosts(test, bad), _hosts(test, (rail for transfer in test.arrivals for rail in transfer))
    if blamed:
        message += f"; {few(blamed)} {'fails' if len(blamed) == 1 else 'fail'} with nodes that reach others"
    elif unaddressed:
        blamed = _hosts(test, unaddressed)
    elif len(tried) == 2 and arrival.symptom in _OF_A_NODE:
        message, blamed = f"{message}; either may be at fault", tried
    elif len(tried) > 2:
        message += f"; {len(lost)} of {len(test.arrivals)} transfers between {len(tried)} nodes failed"
    lines = [f"{_name(test, t.source)} to {_name(test, t.target)}: {test.arrivals[t].symptom}" for t in lost]
    evidence = (*lines[:_TRANSFERS_SHOWN], *arrival.evidence)
    nodes = tuple(dict.fromkeys((*_hosts(test, (one, other)), *blamed)))
    # Another attempt helps only if every lost transfer has an end that it will exclude.
    is_whole = all(not set(blamed).isdisjoint(_hosts(test, transfer)) for transfer in lost)
    node = blamed[0] if bad or len(blamed) == 1 else ",".join(nodes)
    return _blaming(Cause(KIND, message, fix, None, node, evidence, nodes), is_whole and bool(blamed), blamed)


def _blaming(cause: Cause, is_blamed: bool, nodes: tuple[str, ...] = ()) -> Cause:
    return cause.blaming(nodes or cause.nodes) if is_blamed else cause


def _hosts(test: LinkTest, rails: Iterable[Rail]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(test.ends[rail.end].host) for rail in rails))


def _name(test: LinkTest, rail: Rail) -> str:
    gid = test.engines[rail.end].gids.get(rail.device)
    return f"{test.ends[rail.end].host}" + (f" ({rail.device}, {gid[1]})" if gid else "")
