"""Programs that check that a deployment is ready, and that it keeps working."""

from collections.abc import Mapping

from launcher.step_io import report


class Suspicions:
    """Reports when a process starts to look stuck, and when it recovers. The supervisor decides what to do."""

    def __init__(self) -> None:
        self._open: set[tuple[str, str]] = set()

    def update(self, current: Mapping[tuple[str, str], tuple[str, float]]) -> None:
        """`current` maps a process and a kind of suspicion to what is wrong, and for how many seconds."""
        for culprit, kind in self._open - set(current):
            report("cleared", "", culprit=culprit, kind=kind)
        for (culprit, kind), (message, seconds) in current.items():
            if (culprit, kind) not in self._open:
                report("suspect", message, culprit=culprit, kind=kind, seconds=seconds)
        self._open = set(current)
