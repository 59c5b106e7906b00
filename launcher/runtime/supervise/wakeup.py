"""What the supervisor's loop sleeps on."""

from __future__ import annotations

import contextlib
import os
import select
import signal


class Wakeup:
    """Sleeps until a signal comes, a child exits or a probe passes, and counts the requests to end."""

    def __init__(self, parent: int | None = None) -> None:
        self._signals = 0
        self._parent = parent
        self._read, self._write = os.pipe()
        for end in (self._read, self._write):
            os.set_blocking(end, False)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._count)

    @property
    def requests(self) -> int:
        """A local run also ends with the command that started it."""
        return self._signals or int(self._parent not in (None, os.getppid()))

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write, b".")

    def sleep(self, seconds: float) -> None:
        if select.select([self._read], [], [], max(seconds, 0))[0]:
            os.read(self._read, 4096)

    def _count(self, number: int, frame: object) -> None:
        self._signals += 1
