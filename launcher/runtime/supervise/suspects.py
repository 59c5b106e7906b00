"""The processes that the watchers now hold to be frozen, silent or stalled, and when one has been so for too long."""

from __future__ import annotations

import math
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from launcher.plan import Watch
from launcher.runtime.supervise.blame import SUSPICIONS, Suspect, likeliest
from launcher.runtime.supervise.child import Child


class Suspects:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], Suspect] = {}
        self._resumed = -math.inf

    def __iter__(self) -> Iterator[Suspect]:
        return iter(list(self._open.values()))

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, culprit: Child, report: Mapping[str, Any]) -> None:
        """Take a watcher's report. If two watchers suspect the same, the earlier start stands."""
        key = (culprit.name, report["kind"])
        since = max(time.monotonic() - float(report["seconds"]), culprit.started, self._resumed)
        if report["kind"] in SUSPICIONS and (key not in self._open or since < self._open[key].since):
            self._open[key] = Suspect(*key, report["message"], since, culprit.started)

    def clear(self, name: str, kind: str) -> None:
        self._open.pop((name, kind), None)

    def forget(self, names: Collection[str]) -> None:
        self._open = {key: suspect for key, suspect in self._open.items() if suspect.culprit not in names}

    def start_again(self) -> None:
        """Count from now, since the whole job has been suspended."""
        self._resumed = time.monotonic()
        self._open = {key: replace(suspect, since=self._resumed) for key, suspect in self._open.items()}

    def to_blame(self, watch: Watch, work_ended: float) -> Suspect | None:
        """Once any suspicion has lasted too long, return the suspect that best explains them all."""

        def has_lasted(suspect: Suspect) -> bool:
            since_work = min(suspect.seconds, time.monotonic() - work_ended)
            return suspect.seconds >= watch.stall_seconds or since_work >= watch.settle_seconds

        return (likeliest(self) or next(iter(self))) if any(map(has_lasted, self)) else None
