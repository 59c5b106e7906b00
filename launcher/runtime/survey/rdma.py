"""Chooses a node's RDMA devices and GID index from its survey, and says what is wrong with them. Pure.

1. Named devices win. Otherwise the rails are the InfiniBand ports or the Ethernet ones, whichever have more cabled
   bandwidth. Management devices carry no data, and do not count.
2. A port must be ACTIVE and LinkUp.
3. InfiniBand needs no GID index. On RoCE a device needs a routable v2 GID on an interface that is visible here; IPv4
   goes before IPv6, then the lowest index.
4. The node has an index only if all of its devices agree.
5. A degraded bond is kept, and reported.
"""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from launcher.plan import Rails
from launcher.runtime.survey.problems import Problem
from launcher.runtime.survey.sysfs import natural
from launcher.values import Value

Node = Mapping[str, Any]

_UP = ("up", "unknown")
#: ConnectX-8 shows a device for subnet management beside each port. sysfs has no mark for it but its name.
_MANAGEMENT = re.compile(r"(?:^|[^a-z])smi(?:[^a-z]|$)", re.IGNORECASE)
#: Mooncake takes an address on these interfaces last, and before that, one in these networks.
_OVERLAYS = ("flannel", "cni", "calico", "vxlan", "docker", "tunl0")
_PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "100.64.0.0/10")
_REPAIR = "have the link repaired"
_NAMESPACE = "give the container the host's network namespace, or an interface of its own on the fabric"


class Link(Value):
    """A port that can be used. The later fields describe its chosen GID, and are empty on InfiniBand."""

    device: str
    port: str
    layer: str
    gbps: float | None
    gid_index: int | None = None
    address: str = ""
    netdev: str = ""
    mtu: int | None = None

    @property
    def family(self) -> str:
        return "" if not self.address else "IPv6" if ":" in self.address else "IPv4"


class RdmaChoice(Value):
    links: tuple[Link, ...]
    gid_index: int | None
    #: A fatal problem means that a port was left out. Whether that stops a job depends on what the job needs.
    problems: tuple[Problem, ...]

    @property
    def devices(self) -> list[str]:
        return list(dict.fromkeys(link.device for link in self.links))

    @property
    def ports(self) -> list[str]:
        return [f"{link.device}:{link.port}" for link in self.links]


def choose(node: Node, rails: Rails) -> RdmaChoice:
    candidates, problems = _candidates(node, rails.devices)
    links = []
    for device, port in candidates:
        link = _link(node, device, port, rails)
        if isinstance(link, Link):
            links.append(link)
        else:
            problems.append(link)
    roce = [link for link in links if link.gid_index is not None]
    indices = {link.gid_index for link in roce}
    if len(indices) > 1:
        listed = ", ".join(f"{link.device}={link.gid_index}" for link in roce)
        fix = "give every bond the same addresses in the same order; until then each program chooses for itself"
        problems.append(Problem("wrong_gid", f"the GID index differs between devices, so none is set: {listed}", fix))
    if len({link.family for link in roce}) > 1:
        listed = ", ".join(f"{link.device} has {link.family}" for link in roce)
        fix = "give every device an IPv4 address, or set fabric.subnet in the cluster file"
        problems.append(Problem("wrong_gid", f"the devices mix address families: {listed}", fix))
    bonds = {bond: link for link in roce for bond in bonds_under(node, link.netdev)}
    problems += [problem for bond, link in bonds.items() for problem in _degradation(node, bond, link)]
    return RdmaChoice(tuple(links), indices.pop() if len(indices) == 1 else None, tuple(problems))


def _candidates(node: Node, named: Sequence[str]) -> tuple[list[tuple[str, str]], list[Problem]]:
    devices = node["rdma"]
    every = [(name, port) for name in sorted(devices, key=natural) for port in devices[name]["ports"]]
    if not devices:
        fix = "load the RDMA drivers; in a container, set MELLANOX_VISIBLE_DEVICES=all"
        if node.get("host_has_rdma"):
            fix = 'the host has some: add MELLANOX_VISIBLE_DEVICES: "all" to the recipe\'s environment'
        return [], [Problem("rdma_device_missing", "there are no RDMA devices", fix, True)]
    if named:
        known = {spelling for name, port in every for spelling in (name, f"{name}:{port}")}
        fix = f"name devices that the node has ({', '.join(devices)}), or leave the choice to pdctl"
        absent = (name for name in named if name not in known)
        problems = [Problem("rdma_device_missing", f"there is no device {name}", fix, True) for name in absent]
        return [(name, port) for name, port in every if name in named or f"{name}:{port}" in named], problems
    by_layer = {
        layer: [(n, p) for n, p in every if devices[n]["ports"][p]["link_layer"] == layer and not _MANAGEMENT.search(n)]
        for layer in ("InfiniBand", "Ethernet")
    }
    infiniband, ethernet = by_layer.values()
    # A single Ethernet port beside InfiniBand is a front-end card, even if the InfiniBand ports are all down.
    is_front_end = len(ethernet) == 1
    if infiniband and (is_front_end or _cabled_gbps(node, infiniband) >= _cabled_gbps(node, ethernet)):
        return infiniband, []
    if ethernet:
        return ethernet, []
    if has_other_fabric(node):
        message = f"the RDMA devices ({', '.join(devices)}) are neither InfiniBand nor RoCE, so pdctl chooses none"
        fix = "on AWS EFA, give NCCL, NIXL and Mooncake their libfabric settings in the recipe"
        return [], [Problem("rdma_device_missing", message, fix)]
    message = f"none of the RDMA devices ({', '.join(devices)}) has a port that carries data"
    return [], [Problem("rdma_device_missing", message, "have the node's RDMA drivers checked", True)]


def has_other_fabric(node: Node) -> bool:
    """Whether the node's only working RDMA ports are of another kind, as AWS EFA's are."""
    ports = [port for device in node["rdma"].values() for port in device["ports"].values()]
    return any(map(is_up, ports)) and not any(port["link_layer"] in ("InfiniBand", "Ethernet") for port in ports)


def _cabled_gbps(node: Node, ports: Sequence[tuple[str, str]]) -> float:
    """A port that waits for its subnet manager is cabled. The rate of a bond is that of one of its members."""
    total = 0.0
    for device, number in ports:
        port = node["rdma"][device]["ports"][number]
        bonds = [bond for gid in port["gids"] for bond in bonds_under(node, gid["netdev"])]
        members = len(node["net"][bonds[0]]["bond"]["members"]) if bonds else 1
        # An Ethernet port with no routable address cannot be a rail.
        is_addressed = port["link_layer"] != "Ethernet" or not all(flaw_of(node, gid) for gid in port["gids"])
        if port["phys_state"] in ("LinkUp", "") and port["state"] != "DOWN" and is_addressed:
            total += (port["gbps"] or 1) * max(members, 1)
    return total


def is_up(port: Node) -> bool:
    # Software devices have no physical state.
    return bool(port["state"] == "ACTIVE" and port["phys_state"] in ("LinkUp", ""))


def is_closed(node: Node, device: str) -> bool:
    """Whether none of a device's files in /dev/infiniband can be opened."""
    verbs = node["rdma"][device]["verbs"]
    return bool(verbs) and set(verbs) <= set(node.get("closed_verbs", ()))


def _link(node: Node, device: str, number: str, rails: Rails) -> Link | Problem:
    record = node["rdma"][device]
    port = record["ports"][number]
    label = device if len(record["ports"]) == 1 else f"{device}:{number}"
    if not is_up(port):
        state = ", ".join(filter(None, (port["state"], port["phys_state"]))) or "its state cannot be read"
        fix = "start a subnet manager" if port["state"] == "INIT" else _REPAIR
        fix += ", or list only the cabled devices in the cluster file's fabric.devices"
        return Problem("rdma_port_down", f"the port of {label} is down ({state})", fix, True)
    if is_closed(node, device):
        message = f"{label} cannot be opened: /dev/infiniband/{record['verbs'][0]} is missing or not writable"
        return Problem("rdma_device_missing", message, "mount /dev/infiniband, and let users read and write it", True)
    if port["link_layer"] != "Ethernet":
        return Link(device, number, port["link_layer"], port["gbps"])
    routable = [gid for gid in port["gids"] if not flaw_of(node, gid)]
    if rails.gid_index is not None:
        gid = next((gid for gid in port["gids"] if gid["index"] == rails.gid_index), None)
        # A fabric that is one link can do with link-local addresses, and then has no others.
        if gid is None or gid["netdev"] not in node["net"] or (flaw_of(node, gid) and routable):
            message = f"GID {rails.gid_index} of {label} {flaw_of(node, gid) if gid else 'is empty'}"
            better = f"use {min(routable, key=_rank)['index']}, or leave it to pdctl" if routable else _NAMESPACE
            return Problem("wrong_gid", message, better, True)
    else:
        gid = min((gid for gid in routable if _is_sites(gid, rails)), key=_rank, default=None)
        if gid is None:
            return _no_gid(node, label, port["gids"], routable)
    mtu = node["net"][gid["netdev"]]["mtu"]
    return Link(device, number, "Ethernet", port["gbps"], gid["index"], gid["address"], gid["netdev"], mtu)


def flaw_of(node: Node, gid: Node) -> str:
    """Return why a GID is no good for RoCE between nodes, or nothing."""
    if gid["netdev"] not in node["net"]:
        return f"belongs to {gid['netdev'] or 'an interface'}, which is outside this network namespace"
    if gid["type"].lower() != "roce v2":
        return "is not RoCE v2"
    return "is link-local" if ipaddress.ip_address(gid["address"]).is_link_local else ""


def _rank(gid: Node) -> tuple[bool, int]:
    return ":" in gid["address"], gid["index"]


def _is_sites(gid: Node, rails: Rails) -> bool:
    inside = not rails.subnet or ipaddress.ip_address(gid["address"]) in ipaddress.ip_network(rails.subnet, False)
    return inside and fnmatchcase(gid["netdev"], rails.netdevs or "*")


def _no_gid(node: Node, label: str, gids: Sequence[Node], routable: Sequence[Node]) -> Problem:
    if routable:
        has = ", ".join(dict.fromkeys(gid["netdev"] for gid in routable))
        why, fix = f"no address on {has} matches the cluster file's fabric", "correct fabric.subnet or fabric.netdevs"
    elif any(gid["netdev"] in node["net"] for gid in gids):
        why, fix = "it has no routable RoCE v2 address", "give its interface an IP address"
    else:
        why, fix = "its interface is outside this network namespace", _NAMESPACE
    return Problem("wrong_gid", f"{label} has no usable GID: {why}", fix, True)


def bonds_under(node: Node, netdev: str) -> list[str]:
    """Return the bonds that an interface is, or lies on as a VLAN does."""
    reached, bonds = [netdev], []
    for name in reached:
        interface = node["net"].get(name, {})
        if "bond" in interface:
            bonds.append(name)
        else:
            reached += [lower for lower in interface.get("lower", ()) if lower not in reached]
    return bonds


def _degradation(node: Node, name: str, link: Link) -> Iterator[Problem]:
    """The RDMA port of a degraded bond still reads ACTIVE, and its rate is always that of one member."""
    bond = node["net"][name]["bond"]
    members = bond["members"]
    states = {member: node["net"].get(member, {}) for member in members}
    down = [m for m, seen in states.items() if (seen.get("member_state") or seen.get("state") or "up") not in _UP]
    working = len(members) - len(down)
    why = f"{' and '.join(down)} {'is' if len(down) == 1 else 'are'} down"
    if bond["mode"] == "802.3ad" and bond["aggregated"] is not None and bond["aggregated"] < working:
        working = bond["aggregated"]
        why = f"only {working} of its {len(members)} members are aggregated"
    if working == len(members):
        return
    left = f"{working} of {len(members)} links are left"
    if link.gbps and bond["mode"] == "active-backup":
        left = f"{link.gbps * min(working, 1):g} Gb/s is left, with {max(working - 1, 0) or 'no'} spare"
    elif link.gbps:
        left = f"{link.gbps * working:g} of {link.gbps * len(members):g} Gb/s is left"
    yield Problem("bond_degraded", f"{name} under {link.device} is degraded: {why}; {left}", _REPAIR)


def pinned_for_mooncake(node: Node, choice: RdmaChoice) -> int | None:
    """Return MC_GID_INDEX. With -1 Mooncake ignores NCCL's index, and follows its address through a failover."""

    def rank(gid: Node) -> tuple[bool, bool, int]:
        address = ipaddress.ip_address(gid["address"])
        is_last = address.is_link_local or gid["netdev"].startswith(_OVERLAYS)
        return is_last, any(address in ipaddress.ip_network(private) for private in _PRIVATE), gid["index"]

    if all(link.gid_index is None for link in choice.links):
        return None
    index = _unless_own_choice(node, choice, lambda gids: min(gids, key=rank, default=None))
    return -1 if index is None else index


def pinned_for_libraries(node: Node, choice: RdmaChoice) -> int | None:
    """Return the GID index that NCCL and UCX must be told. By themselves, both take the first IPv4 address."""
    return _unless_own_choice(node, choice, lambda gids: next((gid for gid in gids if ":" not in gid["address"]), None))


def _unless_own_choice(node: Node, choice: RdmaChoice, own: Callable[[list[Node]], Node | None]) -> int | None:
    """When a bond fails over, the kernel builds the GID table anew, and a fixed index may then be another address."""
    for link in (link for link in choice.links if link.gid_index is not None):
        gid = own([g for g in node["rdma"][link.device]["ports"][link.port]["gids"] if g["type"].lower() == "roce v2"])
        if not gid or gid["index"] != link.gid_index:
            return choice.gid_index
    return None
