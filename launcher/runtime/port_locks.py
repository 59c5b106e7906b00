"""Reserves ports on one node for as long as a job runs.

    hold_ports PORTS WINDOW [FOLDER VIEW REQUEST]

An engine opens its port only after its model has loaded, so a port that is free may already be another job's. Binding
it early would keep the engine from binding it. So each port has a lock instead: a Unix socket with an abstract name.
Like a port, that is seen by every user of the node, and is freed when its holder dies.

Given the arguments of `survey`, it then does that too, which spares the job a step on all of its nodes.
"""

import contextlib
import errno
import json
import os
import resource
import signal
import socket
from collections.abc import Collection

from launcher.runtime.survey import node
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
        return sorted({*taken, *(port for port in window if not node.is_free(port))})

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
    ports, window = map(json.loads, argv[:2])
    locks, name = Locks(), os.environ.get("SLURMD_NODENAME")
    taken = locks.take(ports, range(*window))
    for start in range(0, len(taken), _PORTS_IN_A_LINE):
        report("answer", "", node=name, taken=taken[start : start + _PORTS_IN_A_LINE], is_last=False)
    if argv[2:]:
        with contextlib.suppress(Exception):  # The survey's own step will then run, and show what is wrong.
            node.main(argv[2:])
    report("answer", "", node=name, taken=[], is_last=True)
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0))
    while True:
        signal.pause()
