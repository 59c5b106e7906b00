"""A client's standard output. It is a file on the shared file system, so a write may fail, and must not raise."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from launcher.patience import OUTAGE_SECONDS, patiently
from launcher.programs.bench.keys import without_key

_MOST_BYTES = 16 << 20


class Backlog(io.RawIOBase):
    """Appends to a descriptor. What cannot be written now is kept, and goes out before the next write."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unwritten = bytearray()
        self._lock = threading.RLock()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        with self._lock:
            self._unwritten += without_key(bytes(data))
            with contextlib.suppress(OSError):
                self.catch_up()
            # The newest lines are kept, since the cause of a failure is among them.
            del self._unwritten[:-_MOST_BYTES]
        return len(data)

    def catch_up(self) -> None:
        """Write what is kept. Raises OSError."""
        # A pipe whose reader has gone does not come back, so that is not worth another try.
        with self._lock, contextlib.suppress(BrokenPipeError):
            while self._unwritten:
                del self._unwritten[: os.write(self._descriptor, self._unwritten)]


@contextlib.contextmanager
def patient_output(seconds: float = OUTAGE_SECONDS) -> Iterator[None]:
    """Let nothing that the block prints raise. Afterwards, wait up to `seconds` for the log to take the rest."""
    backlog = Backlog(sys.stdout.fileno())
    text = io.TextIOWrapper(backlog, "utf-8", "replace", line_buffering=True)  # type: ignore[type-var]
    try:
        with contextlib.redirect_stdout(text):
            yield
    finally:
        text.flush()
        with contextlib.suppress(OSError):
            patiently(backlog.catch_up, seconds)
