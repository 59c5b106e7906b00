"""Tests whether a process is ready. Each process's probes run in a thread, so that a slow one holds up nothing."""

from __future__ import annotations

import os
import re
import socket
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.files import look_again
from launcher.runtime.bind import revealed
from launcher.runtime.supervise.etcd_login import require_login
from launcher.secrets import JOB_PASSWORD
from launcher.steps import Probe
from launcher.tail import Tail
from launcher.web import UNREACHABLE, fetch, metric_total

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 2.0
# SGLang's health check generates a token before it answers.
_TIMEOUT = 30.0


class Prober(threading.Thread):
    """Works through the probes in order. `pending` is the one that has not passed, or None."""

    def __init__(self, probes: Sequence[Probe], log: Path, offset: int, on_ready: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.pending: Probe | None = probes[0]
        self.cancelled = threading.Event()
        self._probes = probes
        self._tail = Tail(log, offset)
        self._on_ready = on_ready

    def run(self) -> None:
        for probe in self._probes:
            self.pending, pause = probe, _FIRST_PAUSE
            while not self._passes(probe):
                if self.cancelled.wait(pause):
                    return
                pause = min(pause * 1.05, _LONGEST_PAUSE)
        self.pending = None
        self._on_ready()

    def _passes(self, probe: Probe) -> bool:
        target = revealed(probe.target)
        try:
            if probe.kind == "tcp":
                host, _, port = target.rpartition(":")
                socket.create_connection((host, int(port)), _TIMEOUT).close()
                return True
            if probe.kind == "http":
                return fetch(target, timeout=_TIMEOUT)[0] == probe.value
            if probe.kind == "login":
                return require_login(target, os.environ[JOB_PASSWORD])
            if probe.kind == "metric":
                return (metric_total(fetch(target, timeout=_TIMEOUT)[1], probe.name) or 0) >= probe.value
        except UNREACHABLE:
            return False
        if probe.kind == "log":
            whole = (line for lines in iter(self._tail.lines, []) for line in lines)
            # A service may print that it is ready with no newline, and then print nothing more.
            return any(re.search(target, line) for line in whole) or any(
                re.search(target, line) for line in self._tail.unfinished()
            )
        return os.path.exists(look_again(Path(target)))


def describe(probe: Probe) -> str:
    """Return what has not happened yet."""
    return {
        "tcp": f"nothing listens on {probe.target}",
        "http": f"{probe.target} does not answer with {probe.value}",
        "metric": f"{probe.name} at {probe.target} is below {probe.value:,}",
        "login": f"the etcd at {probe.target} does not take a password; set the service's options.auth to false",
        "log": f"no line of its log matches {probe.target}",
        "file": f"{probe.target} does not exist",
    }[probe.kind]
