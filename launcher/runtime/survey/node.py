"""The survey of one node, which is a job's first step on each of them. It records, and judges nothing.

    survey FOLDER VIEW REQUEST

writes `FOLDER/<node>.<VIEW>.json`. REQUEST is JSON: the `ports`, `paths`, `programs` and `modules` to look for. A file
is used because srun mixes the long lines of several tasks.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import resource
import shutil
import socket
import struct
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from launcher.runtime.survey import gpus, sysfs
from launcher.runtime.survey.sysfs import names, number, read

SURVEY_VERSION = 1

_SIOCGIFADDR = 0x8915
_CAP_IPC_LOCK = 14
_FIND_MODULES = "import importlib.util as u, sys; print('absent', *[m for m in sys.argv[1:] if not u.find_spec(m)])"


def main(argv: list[str]) -> int:
    folder, view, request = argv
    save_survey(folder, view, json.loads(request))
    return 0


def save_survey(folder: str, view: str, request: Mapping[str, Any]) -> dict[str, Any]:
    found = survey(request)
    with open(os.path.join(folder, f"{found['node']}.{view}.json"), "w", encoding="utf-8") as file:
        json.dump(found, file, indent=1)
    return found


def survey(request: Mapping[str, Any]) -> dict[str, Any]:
    name = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    found = sysfs.scan()
    verbs = [file for device in found["rdma"].values() for file in device["verbs"]]
    devices = gpus.query() if request.get("gpus", True) else None
    return {
        "version": SURVEY_VERSION,
        "node": name,
        "arch": os.uname().machine,
        "addresses": _addresses(),
        "resolves_to": _resolve(name) if request.get("resolve", True) else [],
        "default_route": _default_route(),
        **found,
        "closed_verbs": [file for file in verbs if not os.access(f"/dev/infiniband/{file}", os.R_OK | os.W_OK)],
        "gpus": devices,
        "driver": gpus.driver(may_ask=bool(devices and devices["devices"])),
        "granted_gpus": os.environ.get(request.get("mask_variable", "CUDA_VISIBLE_DEVICES"), ""),
        "imex": _imex(),
        "memlock": _memlock(),
        "memory": memory(read("/proc/meminfo"), found["numa"], cgroup_limit(read("/proc/self/cgroup"))),
        "busy_ports": _holders([port for port in request.get("ports", ()) if not is_free(port)]),
        "absent_paths": {path: why for path in request.get("paths", ()) if (why := _absence(path))},
        "absent_programs": [program for program in request.get("programs", ()) if not shutil.which(program)],
        "absent_modules": _absent_modules(request.get("modules", ())),
    }


def _addresses() -> dict[str, str]:
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, interface in socket.if_nameindex():
            with contextlib.suppress(OSError):
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", interface.encode()[:15]))
                found[interface] = socket.inet_ntoa(reply[20:24])
    return found


def _resolve(name: str) -> list[str]:
    try:
        return socket.gethostbyname_ex(name)[2]
    except (OSError, UnicodeError):
        return []


def _default_route() -> str | None:
    routes = map(str.split, read("/proc/net/route").splitlines())
    return next((fields[0] for fields in routes if fields[1:2] == ["00000000"]), None)


def _imex() -> dict[str, bool]:
    offered = "nvidia-caps-imex-channels" in read("/proc/devices")
    folder = "/dev/nvidia-caps-imex-channels"
    return {
        "offered": offered,
        "channel": any(os.access(os.path.join(folder, name), os.R_OK) for name in names(folder)),
        "daemon": offered and any(read("/proc", pid, "comm") == "nvidia-imex" for pid in _pids()),
    }


def _pids() -> list[str]:
    return [name for name in names("/proc") if name.isdecimal()]


def _memlock() -> int | None:
    """Return the most that a step can raise its limit to, or None if no limit binds it."""
    status = dict(line.partition(":")[::2] for line in read("/proc/self/status").splitlines())
    # The capability counts only in the machine's own user namespace, which a container's root is not in.
    if int(status.get("CapEff", "0"), 16) >> _CAP_IPC_LOCK & 1 and read("/proc/self/uid_map").endswith("4294967295"):
        return None
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return None if hard == resource.RLIM_INFINITY else hard


def memory(meminfo: str, numa: Mapping[str, Any], limit: int | None) -> dict[str, int | None]:
    """Return host memory. On Grace, Linux counts the GPUs' memory too, as NUMA nodes that have no CPU."""
    sizes = sysfs.kilobytes(meminfo)
    if "MemAvailable" not in sizes:
        return {"total": None, "available": None, "limit": limit}
    foreign = [node for node in numa.values() if not node["cpus"]]
    pages = next((line.split()[-1] for line in meminfo.splitlines() if line.startswith("HugePages_Free:")), "")
    huge = (number(pages) or 0) * sizes.get("Hugepagesize", 0)
    return {
        "total": sizes["MemTotal"] - sum(node["total"] for node in foreign),
        "available": max(sizes["MemAvailable"] - sum(node["free"] for node in foreign), 0) + huge,
        "limit": limit,
    }


def cgroup_limit(membership: str, root: str = "/sys/fs/cgroup") -> int | None:
    """Return the tightest memory limit on this process's cgroup or those above it, where Slurm puts the job's."""
    limits = []
    for line in membership.splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            top, file = (f"{root}/memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
            parts = path.strip("/").split("/")
            limits += [number(read(top, *parts[:depth], file)) for depth in range(len(parts) + 1)]
    # Version 1 writes no limit as the largest number that it has.
    return min((limit for limit in limits if limit and limit < 1 << 60), default=None)


def _holders(ports: Sequence[int]) -> dict[str, str]:
    """Return the program that listens on each port. That of another user cannot be seen."""
    if not ports:
        return {}
    found = dict.fromkeys(map(str, ports), "")
    rows = [line.split() for table in ("tcp", "tcp6") for line in read("/proc/net", table).splitlines()[1:]]
    listening = {f"socket:[{row[9]}]": str(int(row[1][-4:], 16)) for row in rows if len(row) > 9 and row[3] == "0A"}
    for pid in _pids():
        for descriptor in names("/proc", pid, "fd"):
            with contextlib.suppress(OSError):
                port = listening.get(os.readlink(f"/proc/{pid}/fd/{descriptor}"), "")
                if port in found:
                    found[port] = read("/proc", pid, "comm")
    return found


def _absence(path: str) -> str:
    try:
        os.stat(path)
    except FileNotFoundError:
        return "does not exist"
    except (OSError, ValueError) as error:
        return f"cannot be reached ({getattr(error, 'strerror', error)})"
    return ""


def _absent_modules(modules: Sequence[str]) -> list[str]:
    """Ask the `python3` on PATH, which runs the engines and need not be this one."""
    if shutil.which("python3") == sys.executable and all(map(find_spec, modules)):
        return []
    words = gpus.output_of("python3", "-c", _FIND_MODULES, *modules, seconds=30).split() if modules else []
    return [word for word in words if word in modules] if "absent" in words else []


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("", port))
        except PermissionError:
            # A port below 1024 says nothing to us, and the step that wants it may have more rights.
            return True
        except OSError:
            return False
    return True


def interface_of(survey: Mapping[str, Any], wanted: str) -> str:
    """The one asked for, else the one that the node's name resolves to, else that of its default route, else any."""
    usable = {name: ip for name, ip in survey["addresses"].items() if name == wanted or not ip.startswith("127.")}
    named = [name for name, ip in usable.items() if ip in survey["resolves_to"]]
    return next((str(name) for name in (wanted, *named, survey["default_route"], *usable) if name in usable), "")
