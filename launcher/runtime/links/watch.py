"""Watches, on each node, the RDMA ports that the job uses and the members of their bonds.

    port_watch LOGS

It reports each that goes down or comes back. If a process has no port left, it is suspected, and so soon fails.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from launcher.plan import Rails
from launcher.runtime.links.network import End, Networks
from launcher.runtime.survey import sysfs
from launcher.runtime.survey.rdma import Link, Node, bonds_under, choose
from launcher.step_io import device_names, report
from launcher.values import replace

_PERIOD = 1.0


class Watched(NamedTuple):
    """A file of sysfs, which holds `sound` while all is well."""

    name: str
    path: str
    sound: str
    #: What has happened if it holds anything else, and whether that ends the use of a port.
    trouble: str
    is_vital: bool = True
    #: Whether it disturbs the traffic only for a moment, as when a spare member takes over.
    is_brief: bool = False


def watched_for(end: End, node: Node, rails: Rails, root: str) -> list[list[Watched]]:
    """Return what to watch of each port that an end uses."""
    named = "" if str(end.devices).endswith(".json") else device_names(str(end.devices))
    allowed = os.environ.get("MC_TE_FILTERS", "").replace(",", " ").split()
    links = choose(node, replace(rails, devices=tuple(filter(None, named.split(","))) or rails.devices)).links
    return [list(_of_port(link, end, node, root)) for link in links if not allowed or link.device in allowed]


def _with_ports_up(node: Node) -> Node:
    def up(device: Node) -> Node:
        return {**device, "ports": {n: {**p, "state": "ACTIVE", "phys_state": ""} for n, p in device["ports"].items()}}

    return {**node, "rdma": {name: up(device) for name, device in node["rdma"].items()}}


def _of_port(link: Link, end: End, node: Node, root: str) -> Iterator[Watched]:
    port = f"{root}/class/infiniband/{link.device}/ports/{link.port}"
    yield Watched(link.device, f"{port}/state", "4: ACTIVE", f"the port of {link.device} is down")
    if str(end.gid_index).isdecimal() and link.layer == "Ethernet":
        path = f"{port}/gids/{end.gid_index}"
        trouble = f"the address of {link.device} has left GID index {end.gid_index}, which the job was given"
        yield Watched(f"{link.device} GID", path, sysfs.read(path), trouble)
    for bond in bonds_under(node, link.netdev):
        has_spare = node["net"][bond]["bond"]["mode"] == "active-backup"
        for member in node["net"][bond]["bond"]["members"]:
            path = f"{root}/class/net/{member}/bonding_slave/mii_status"
            # The survey has warned of one that is down already.
            if sysfs.read(path) == "up":
                yield Watched(member, path, "up", f"{bond} under {link.device} lost {member}", False, has_spare)


class PortWatch:
    def __init__(self, planned: Networks, host: str, root: str = "/sys") -> None:
        node, self._host = sysfs.scan(root), host
        is_strict = "rdma_port_down" not in planned.tolerated
        #: The ports of each end, and the processes that cannot do without them.
        self._ends: list[tuple[Sequence[str], list[list[Watched]]]] = []
        for network, end in [(own, end) for own in planned.networks for end in own.ends if end.host == host]:
            # The survey has seen the ports that Mooncake is given up, so one that is down now has gone down since.
            is_surveyed = is_strict and network.library == "mooncake" and end.devices
            ports = watched_for(end, _with_ports_up(node) if is_surveyed else node, planned.rails, root)
            self._ends.append((end.processes if is_strict and network.is_needed else (), ports))
        self._all = list(dict.fromkeys(one for _, ports in self._ends for port in ports for one in port))
        self._down: set[Watched] = set()
        self._cut_off: dict[str, float] = {}

    def look(self) -> None:
        down = {one for one in self._all if sysfs.read(one.path) != one.sound}
        for one in self._all:
            if one in down - self._down:
                report(
                    "link_down", f"on {self._host}, {one.trouble}", node=self._host, link=one.name, brief=one.is_brief
                )
            elif one in self._down - down:
                report("link_up", f"on {self._host}, {one.name} is back", node=self._host, link=one.name)
        self._down, now = down, time.monotonic()
        troubles = {
            name: why for names, ports in self._ends if (why := self._why_none_is_left(ports)) for name in names
        }
        for name in self._cut_off.keys() - troubles.keys():
            report("cleared", "", culprit=name, kind="rdma_port_down")
        self._cut_off = {name: self._cut_off.get(name, now) for name in troubles}
        # It is said again and again, since the process may not have started yet, or may start anew.
        for name, why in troubles.items():
            facts = {"kind": "rdma_port_down", "node": self._host, "seconds": now - self._cut_off[name]}
            report("suspect", f"on {self._host}, {why}, and {name} has had no RDMA port", culprit=name, **facts)

    def _why_none_is_left(self, ports: Sequence[Sequence[Watched]]) -> str:
        troubles = [next((one.trouble for one in port if one.is_vital and one in self._down), "") for port in ports]
        return troubles[0] if troubles and all(troubles) else ""


def main(argv: list[str]) -> int:
    watch = PortWatch(Networks.read(argv[0]), os.environ.get("SLURMD_NODENAME", ""))
    while True:
        watch.look()
        time.sleep(_PERIOD)
