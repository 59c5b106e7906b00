"""What the supervisor's loop sleeps on."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import time
from pathlib import Path

from launcher.files import look_again

#: Slurm also sends SIGCONT to a running job, just before it ends it.
_SHORTEST_SUSPENSION = 1.0
#: So long after its deadline, a job waits no more for its processes to stop.
_GRACE_SECONDS = 10
#: How often the shared file system is asked whether the job is cancelled.
_LOOK_SECONDS = 0.2


class Wakeup:
    """Sleeps until a signal comes, a child exits or a probe passes, and counts the requests to end."""

    def __init__(self, parent: int | None = None) -> None:
        self._signals = 0
        self._parent = parent
        #: A file that counts as a request to end. Slurm would send a step's signal to the step's children too.
        self.cancel_file: Path | None = None
        #: When it asks itself to end, on the clock of `time.monotonic`.
        self.deadline = math.inf
        self._read, self._write = os.pipe()
        for end in (self._read, self._write):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        self._awake, self._suspended = time.monotonic(), 0.0
        signal.signal(signal.SIGCONT, self._resume)
        self._next_look = -math.inf
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._count)

    @property
    def requests(self) -> int:
        """A local run also ends with the command that started it."""
        if self._is_cancelled():
            self.cancel_file, self._signals = None, max(self._signals, 1)
        if (late := time.monotonic() - self.deadline) >= 0:
            self._signals = max(self._signals, 1 + (late > _GRACE_SECONDS))
        return self._signals or int(self._parent not in (None, os.getppid()))

    def _is_cancelled(self) -> bool:
        """The file is made on the login node."""
        if not self.cancel_file or time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        return os.path.exists(look_again(self.cancel_file))

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write, b".")

    def sleep(self, seconds: float) -> None:
        self._awake = time.monotonic()
        if select.select([self._read], [], [], max(seconds, 0))[0]:
            os.read(self._read, 4096)
        self._awake = time.monotonic()

    def take_suspension(self) -> float:
        """Return the seconds for which this process has been stopped since the last call."""
        seconds, self._suspended = self._suspended, 0.0
        return seconds

    def _resume(self, number: int, frame: object) -> None:
        before, self._awake = self._awake, time.monotonic()
        if self._awake - before >= _SHORTEST_SUSPENSION:
            self._suspended += self._awake - before

    def _count(self, number: int, frame: object) -> None:
        self._signals += 1
