"""Proves, on each node, that the servers which answered the job's probes are the job's own processes.

An engine opens its port only after its model has loaded. Until then, anything else that listens there answers for it.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from urllib.parse import urlsplit

from launcher.programs.health.sentinel import Census, stat_of
from launcher.step_io import fail, is_absent

_LISTENING = "0A"
_STEP_DAEMON = re.compile(r"slurmstepd: \[([0-9]{1,20})\.")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="owners")
    parser.add_argument("--mark", required=True)
    parser.add_argument("--supervisor", type=int, help="in a local run, the process that all descend from")
    parser.add_argument("--listener", nargs=3, action="append", default=[], metavar=("PROCESS", "NODE", "ADDRESS"))
    args = parser.parse_args(argv)
    here = ("-", os.environ.get("SLURMD_NODENAME"))
    places = ((name, urlsplit("//" + at.rpartition("//")[2])) for name, node, at in args.listener if node in here)
    wanted = {place.port: name for name, place in places if place.port and not is_absent(name)}
    if not wanted:
        return 0
    marked = {task.pid for task in Census(args.mark).take_all()}
    own_job = _slurm_job_of(os.getpid())

    def may_be_ours(pid: int) -> bool:
        # SGLang's router overwrites its environment, and the mark with it, when it sets its title.
        if args.supervisor:
            return pid in marked or args.supervisor in _ancestors(pid)
        return pid in marked or own_job in (None, _slurm_job_of(pid))

    sockets_of = cache(_sockets_of)
    for port, sockets in _listening(wanted).items():
        if not all(sockets_of(pid).isdisjoint(sockets) for pid in marked):
            continue
        pids = [int(pid) for pid in os.listdir("/proc") if pid.isdigit() and sockets_of(int(pid)) & set(sockets)]
        if not any(map(may_be_ours, pids)) and (stranger := _describe(pids, sockets.values())):
            message = f"port {port} is for {wanted[port]}, but {stranger} answers there, and is not of this job"
            fix = f"stop it (ss -ltnp 'sport = :{port}'), or set resources.shared_nodes: true to use other ports"
            return fail(message, kind="port_in_use", fix=fix, culprit=wanted[port])
    return 0


def _ancestors(pid: int) -> Iterator[int]:
    with contextlib.suppress(OSError, ValueError):
        while pid := stat_of(pid).parent:
            yield pid


def _slurm_job_of(pid: int) -> str | None:
    """Return the job whose step a process descends from. None if there is none, or if /proc hides root's processes."""
    for ancestor in _ancestors(pid):
        with contextlib.suppress(OSError), open(f"/proc/{ancestor}/cmdline", "rb") as file:
            if title := _STEP_DAEMON.match(os.fsdecode(file.read(200))):
                return title[1]
    return None


def _listening(ports: Iterable[int]) -> dict[int, dict[str, int]]:
    """Return the sockets that listen on each port, with the user that each belongs to."""
    found: dict[int, dict[str, int]] = {port: {} for port in ports}
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}", encoding="ascii") as rows:
            for row in map(str.split, rows):
                if len(row) > 9 and row[3] == _LISTENING and (port := int(row[1][-4:], 16)) in found:
                    found[port][f"socket:[{row[9]}]"] = int(row[7])
    return found


def _describe(pids: Iterable[int], users: Iterable[int]) -> str | None:
    """Say who holds a port. A holder that cannot be seen, and runs as this user, may be ours."""
    for pid in pids:
        with contextlib.suppress(OSError):
            return f"{stat_of(pid).name} (pid {pid})"
    return next((f"a program of the user with id {user}" for user in users if user != os.getuid()), None)


def _sockets_of(pid: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return found
