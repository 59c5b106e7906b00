"""Reserves ports on one node for as long as a job runs.

    hold_ports PORTS WINDOW

An engine opens its port only after its model has loaded, so a port that is free may already be another job's. Binding
it early would keep the engine from binding it. So each port has a lock instead: a Unix socket with an abstract name.
Like a port, that is seen by every user of the node, and is freed when its holder dies.
"""

import errno
import json
import os
import resource
import signal
import socket
from collections.abc import Collection

from launcher.step_io import report

#: srun mixes the long lines of several tasks.
_PORTS_IN_A_LINE = 100


class Locks:
    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def take(self, ports: Collection[int], window: Collection[int]) -> list[int]:
        """Lock what can be locked. Return the ports that another job has, and those of `window` that are in use."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < len(ports) + len(window) + 256:
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        taken = [port for port in sorted({*ports, *window}) if not self.lock(f"port-{port}")]
        return sorted({*taken, *(port for port in window if not is_free(port))})

    def release(self) -> None:
        while self._held:
            self._held.pop().close()

    def lock(self, name: str) -> bool:
        """Return whether no one else has the name."""
        self._held.append(socket.socket(socket.AF_UNIX))
        try:
            self._held[-1].bind(f"\0pdctl-{name}")
        except OSError as error:
            self._held.pop().close()
            # Where locks cannot be had at all, the job runs without them.
            return error.errno != errno.EADDRINUSE
        return True


def main(argv: list[str]) -> int:
    ports, window = map(json.loads, argv)
    locks = Locks()
    taken = locks.take(ports, range(*window))
    for start in range(0, len(taken) + 1, _PORTS_IN_A_LINE):
        end = start + _PORTS_IN_A_LINE
        answer = {"node": os.environ.get("SLURMD_NODENAME"), "taken": taken[start:end], "is_last": end > len(taken)}
        report("answer", "", **answer)
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0))
    while True:
        signal.pause()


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
