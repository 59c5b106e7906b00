"""Reads a job's servers again and again, and finds those that are silent or stalled.

A worker is stalled when it holds requests and none of its counters of work moves. Chunks of a long prefill move them,
and so count as work.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from launcher.files import look_again
from launcher.measure.metrics import Reading, read_loads, read_metrics
from launcher.programs.health.drain import held, refresh_gauges
from launcher.programs.health.workers import GARBLED, SIGNALS, WorkerAddress, add_workers, workers_of
from launcher.step_io import is_absent
from launcher.web import UNREACHABLE, fetch


def _any_of(*patterns: str) -> str:
    return "|".join(f"(?:{pattern})" for pattern in patterns) or "(?!)"


#: For an engine that exports no counter of prefill chunks, or is compiling kernels.
_WORK_IN_LOG = re.compile(_any_of("DeepGEMM (?:JIT|warmup)|[Cc]ompiling|[Aa]utotun", *SIGNALS.work_lines).encode())
_PAUSE_IN_LOG = re.compile(f"(?P<pause>{_any_of(*SIGNALS.pause_lines)})|{_any_of(*SIGNALS.resume_lines)}".encode())
#: A process is not suspected until it has been silent for this many seconds.
_SUSPECT_AFTER = 2.0
_LOG_BYTES = 8 << 20

Findings = dict[tuple[str, str], tuple[str, float]]


class Pulse(threading.Thread):
    """Asks one process again and again, in a thread of its own, and remembers since when it has not answered."""

    def __init__(self, process: str, url: str, period: float, timeout: float) -> None:
        super().__init__(daemon=True)
        self.process, self.url, self.period, self.timeout = process, url, period, timeout
        self.asked: float | None = None
        #: How often it has answered, or refused the connection.
        self.replies = 0

    def run(self) -> None:
        while True:
            self.asked = self.asked or time.monotonic()
            try:
                self.ask()
                self.asked = None
            except (ConnectionError, *GARBLED):
                self.refused()
            except UNREACHABLE:
                pass
            self.replies += self.asked is None
            time.sleep(self.period)

    def ask(self) -> None:
        fetch(self.url, timeout=self.timeout)

    def refused(self) -> None:
        """A process that refuses connections has exited or is starting again, which the supervisor knows."""
        self.asked = None


class WorkerPulse(Pulse):
    def __init__(self, worker: WorkerAddress, period: float, timeout: float, may_pause: bool) -> None:
        super().__init__(worker.name, worker.url, period, timeout)
        self.worker, self.may_pause = worker, may_pause
        self.reading = Reading({}, SIGNALS)
        self.pending = 0
        #: When it last did work, when it last had none to do, and when its scheduler last showed life.
        self.worked = self.rested = self.beat = time.monotonic()
        #: When its scheduler last went round its loop, if it says.
        self.turned: float | None = None
        self.is_paused = False
        self._offset, self._refreshed = 0, 0.0

    def ask(self) -> None:
        page = read_metrics(self.url + "/metrics", SIGNALS, self.timeout) or read_loads(self.url, SIGNALS, self.timeout)
        before, self.reading = self.reading, page or Reading({}, SIGNALS)
        now = time.monotonic()
        if self.reading.heartbeat != before.heartbeat:
            self.beat = now
        if self.reading.turns != before.turns:
            self.turned = now if self.reading.turns else None
        if self._log_shows_work() or self.reading.work != before.work:
            self.worked = now
            return
        # Requests wait in front of an engine that a trainer has paused, and the engine itself has none.
        is_paused = self.is_paused or (self.may_pause and self.reading.engines_requests == 0)
        self.pending = 0 if is_paused else held(self.url) or 0
        if not self.pending:
            self.rested = now
        elif now - max(self.worked, self.rested, self._refreshed) > self.timeout / 3:
            self._refreshed = now
            threading.Thread(target=refresh_gauges, args=(self.url, self.timeout), daemon=True).start()

    def refused(self) -> None:
        super().refused()
        self.reading, self.rested = Reading({}, SIGNALS), time.monotonic()

    def _log_size(self) -> int:
        with contextlib.suppress(OSError):
            return os.path.getsize(self.worker.log)
        return 0

    def _log_shows_work(self) -> bool:
        try:
            with open(look_again(Path(self.worker.log)), "rb") as log:
                log.seek(max(self._offset, self._log_size() - _LOG_BYTES))
                text = log.read(_LOG_BYTES)
                self._offset = log.tell()
        except OSError:
            return False
        for line in _PAUSE_IN_LOG.finditer(text):
            self.is_paused = bool(line["pause"])
        return bool(_WORK_IN_LOG.search(text))


def stalled(pulses: Sequence[WorkerPulse], now: float, seconds: float) -> Findings:
    """Return the stalled worker, if any. One whose loop still turns may be waiting for the other role's work."""
    quiet = {}
    for pulse in pulses:
        other_role_worked = [other.worked for other in pulses if other.worker.role != pulse.worker.role]
        excused = min(max(other_role_worked, default=-math.inf), pulse.turned or math.inf)
        quiet[pulse] = now - max(pulse.worked, pulse.rested, excused)
    stuck = [pulse for pulse in pulses if pulse.pending and quiet[pulse] >= seconds]
    if not stuck:
        return {}
    # A scheduler whose idle-time counter still moves is alive and waiting, so blame one whose counter has stopped.
    waiting = [pulse for pulse in pulses if pulse.pending and quiet[pulse] >= seconds / 2]
    worst = min(waiting, key=lambda pulse: (now - pulse.beat < seconds / 2, pulse.worker.role != "prefill"))
    message = f"{worst.process} holds requests ({worst.pending}) and has produced no token"
    return {(worst.process, "stalled"): (message, max(quiet[pulse] for pulse in stuck))}


class Pulses:
    """A pulse for each worker and server that the command line names."""

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--stall-seconds", type=float, required=True)
        parser.add_argument("--server", nargs=2, action="append", default=[], metavar=("NAME", "URL"))
        parser.add_argument("--may-pause", action="store_true", help="the client is not ours, and may pause engines")
        parser.add_argument("--pause-file", required=True, help="no worker is stalled while it exists")
        add_workers(parser)

    def __init__(self, args: argparse.Namespace, period: float) -> None:
        self._pause_file, self._seconds = args.pause_file, args.stall_seconds
        self.workers = [WorkerPulse(worker, period, self._seconds, args.may_pause) for worker in workers_of(args)]
        servers = (Pulse(name, url, period, self._seconds) for name, url in args.server if not is_absent(name))
        self.all = [*self.workers, *servers]
        for pulse in self.all:
            pulse.start()

    @property
    def is_paused(self) -> bool:
        return os.path.exists(look_again(Path(self._pause_file))) or any(worker.is_paused for worker in self.workers)

    def findings(self, stall_seconds: float) -> Findings:
        now = time.monotonic()
        if os.path.exists(look_again(Path(self._pause_file))):
            for worker in self.workers:
                worker.rested = now
        found = stalled(self.workers, now, stall_seconds)
        for pulse in self.all:
            if (asked := pulse.asked) and now - asked >= min(_SUSPECT_AFTER, self._seconds):
                found[pulse.process, "unresponsive"] = (f"{pulse.process} has not answered", now - asked)
        return found
