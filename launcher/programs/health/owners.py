"""Proves, on each node, that the servers which answered the job's probes are the job's own processes.

An engine opens its port only after its model has loaded. Until then, anything else that listens there answers for it.
"""

from __future__ import annotations

import argparse
import contextlib
import os
from collections.abc import Iterable

from launcher.programs import report
from launcher.programs.health.sentinel import Census, stat_of

_LISTENING = "0A"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="owners")
    parser.add_argument("--mark", required=True)
    parser.add_argument("listeners", nargs="*", metavar="NODE:PORT:PROCESS", help="an empty NODE is this machine")
    args = parser.parse_args(argv)
    here = ("", os.environ.get("SLURMD_NODENAME"))
    wanted = {int(port): name for node, port, name in (word.split(":", 2) for word in args.listeners) if node in here}
    if not wanted:
        return 0
    ours = {task.pid for task in Census(args.mark).take_all()}
    our_sockets = {socket for pid in ours for socket in _sockets_of(pid)}
    for port, sockets in _listening(wanted).items():
        if not our_sockets & set(sockets) and (stranger := _stranger(sockets)):
            message = (
                f"port {port} is for {wanted[port]}, but what answers there is {stranger}, which is not this job's"
            )
            fix = f"stop it (ss -ltnp 'sport = :{port}'), or set resources.shared_nodes: true to use other ports"
            report("cause", message, kind="port_in_use", fix=fix, culprit=wanted[port])
            return 1
    return 0


def _listening(ports: Iterable[int]) -> dict[int, dict[str, int]]:
    """Return the sockets that listen on each port, with the user that each belongs to."""
    found: dict[int, dict[str, int]] = {port: {} for port in ports}
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/net/{table}", encoding="ascii") as rows:
            for row in map(str.split, rows):
                if len(row) > 9 and row[3] == _LISTENING and (port := int(row[1][-4:], 16)) in found:
                    found[port][f"socket:[{row[9]}]"] = int(row[7])
    return found


def _stranger(sockets: dict[str, int]) -> str | None:
    """Describe who holds one of these sockets. A holder that cannot be seen, and runs as this user, may be ours."""
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        if set(sockets) & _sockets_of(pid):
            with contextlib.suppress(OSError):
                return f"{stat_of(pid).name} (pid {pid})"
    return next((f"a program of the user with id {user}" for user in sockets.values() if user != os.getuid()), None)


def _sockets_of(pid: int) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return found
