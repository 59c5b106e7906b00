"""Puts off the signals that end a program, while it has something to finish or undo."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
#: Signals often come in a burst. Only one that comes this long after the first says that the user will not wait.
_BURST_SECONDS = 3.0


class Deferral:
    def __init__(self) -> None:
        #: The first signal that came.
        self.number: int | None = None
        #: Whether the user has asked again.
        self.is_urgent = False
        self._since = 0.0

    def note(self, number: int, frame: object) -> None:
        if self.number is None:
            self.number, self._since = number, time.monotonic()
        elif number != signal.SIGHUP and time.monotonic() - self._since > _BURST_SECONDS:
            self.is_urgent = True


@contextlib.contextmanager
def signals_deferred() -> Iterator[Deferral]:
    """Note signals during the block, and let the first have its usual effect afterwards.

    One that is ignored, as under nohup, stays so. Only the main thread can do this; in another, nothing is deferred.
    """
    deferral = Deferral()
    numbers = _ENDING if threading.current_thread() is threading.main_thread() else ()
    earlier = {n: signal.signal(n, deferral.note) for n in numbers if signal.getsignal(n) not in (signal.SIG_IGN, None)}
    try:
        yield deferral
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if deferral.number is not None:
            signal.raise_signal(deferral.number)
