"""Reads RDMA devices, interfaces and NUMA nodes from sysfs, or from a copy of it. What cannot be read is left out."""

from __future__ import annotations

import ipaddress
import os
import re
from typing import Any


def read(*path: str) -> str:
    """Return a file's text, or nothing. Reading the attributes of an empty GID slot fails with EINVAL."""
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
            return file.read(1 << 20).strip()
    except OSError:
        return ""


def names(*path: str) -> list[str]:
    try:
        return sorted(os.listdir(os.path.join(*path)), key=natural)
    except OSError:
        return []


def number(text: str) -> int | None:
    """Return a count. Sysfs writes -1 for what it does not know."""
    return int(text) if re.fullmatch(r"[0-9]{1,20}", text) else None


def scan(root: str = "/sys") -> dict[str, Any]:
    rdma, net = os.path.join(root, "class/infiniband"), os.path.join(root, "class/net")
    # Only a PCI card lists its own files of /dev/infiniband.
    verbs = os.path.join(root, "class/infiniband_verbs")
    device_of = {file: read(verbs, file, "ibdev") for file in names(verbs)}
    return {
        "rdma": {name: _device(os.path.join(rdma, name), device_of) for name in names(rdma)},
        "net": {name: _interface(os.path.join(net, name)) for name in names(net) if name != "bonding_masters"},
        "numa": _numa(os.path.join(root, "devices/system/node")),
        "peermem": any(os.path.isdir(os.path.join(root, "module", name)) for name in ("nvidia_peermem", "nv_peer_mem")),
    }


def _device(path: str, device_of: dict[str, str]) -> dict[str, Any]:
    return {
        "numa": number(read(path, "device/numa_node")),
        "verbs": [file for file, name in device_of.items() if name == os.path.basename(path)]
        or names(path, "device/infiniband_verbs"),
        "ports": {port: _port(os.path.join(path, "ports", port)) for port in names(path, "ports")},
    }


def _port(path: str) -> dict[str, Any]:
    rate = re.match(r"[0-9]+(\.[0-9]+)?", read(path, "rate"))
    gids = []
    for slot in names(path, "gids"):
        try:
            index, gid = int(slot), ipaddress.IPv6Address(read(path, "gids", slot))
        except ValueError:
            continue
        # An unused slot is all zeros, or fe80:: and zeros.
        if int(gid) not in (0, 0xFE80 << 112):
            kind, netdev = (read(path, "gid_attrs", attribute, slot) for attribute in ("types", "ndevs"))
            gids.append({"index": index, "address": str(gid.ipv4_mapped or gid), "type": kind, "netdev": netdev})
    return {
        "state": read(path, "state").rpartition(": ")[2],
        "phys_state": read(path, "phys_state").rpartition(": ")[2],
        "link_layer": read(path, "link_layer"),
        "gbps": float(rate[0]) if rate else None,
        "gids": gids,
    }


def _interface(path: str) -> dict[str, Any]:
    found: dict[str, Any] = {"state": read(path, "operstate"), "mtu": number(read(path, "mtu"))}
    if lower := [name[len("lower_") :] for name in names(path) if name.startswith("lower_")]:
        found["lower"] = lower
    if member := read(path, "bonding_slave/mii_status"):
        found["member_state"] = member
    if os.path.isdir(os.path.join(path, "bonding")):
        found["bond"] = {
            "mode": read(path, "bonding/mode").partition(" ")[0],
            "members": read(path, "bonding/slaves").split(),
            "aggregated": number(read(path, "bonding/ad_num_ports")),
        }
    return found


def _numa(path: str) -> dict[str, Any]:
    found = {}
    for name in names(path):
        if re.fullmatch(r"node[0-9]+", name):
            memory = kilobytes(read(path, name, "meminfo"))
            found[name[len("node") :]] = {
                "cpus": read(path, name, "cpulist"),
                "total": memory.get("MemTotal", 0),
                "free": memory.get("MemFree", 0),
            }
    return found


def kilobytes(meminfo: str) -> dict[str, int]:
    """Return the lines of a `meminfo` that are sizes, in bytes."""
    return {name: int(size) << 10 for name, size in re.findall(r"(\S+): +([0-9]+) kB", meminfo)}


def natural(name: str) -> list[object]:
    """The key that puts mlx5_2 before mlx5_10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
