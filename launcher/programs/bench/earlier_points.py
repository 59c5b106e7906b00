"""The points that a client had measured before the job stopped it for a lost node, and the one that this spoilt."""

from __future__ import annotations

import fnmatch
import json
import os
import time
from typing import Any

from launcher.measure.point import DISTURBED, MEASURED_AGAIN, RESULT_FILES
from launcher.programs.bench.folder import ResultsFolder
from launcher.step_io import INTERRUPTED_AT, report

#: A harness that publishes results must not take such a file for one.
_SET_ASIDE = "disturbed"
_WHY = "a node was lost"


class EarlierPoints:
    def __init__(self, logs: ResultsFolder, prefix: str) -> None:
        """`prefix` starts the names of the benchmark's folders in `logs`."""
        self._logs, self._since = logs, float(os.environ.get(INTERRUPTED_AT) or 0)
        self._kept: list[dict[str, Any]] = []
        self._is_spoilt_one_recorded = not self._since
        folders = [name for name in logs.names() if name.startswith(prefix) and "." not in name[len(prefix) :]]
        for folder in folders if self._since else ():
            for name in fnmatch.filter(logs.names(folder), RESULT_FILES):
                if not name.startswith(_SET_ASIDE):
                    self._take(folder, name)
        self._kept.sort(key=lambda result: result.get("ended_at", 0))

    def next_if_at(self, concurrency: int) -> dict[str, Any] | None:
        """A client asks for its points in the same order as before, since it has the same readings."""
        return self._kept.pop(0) if self._kept and concurrency in (0, self._kept[0]["max_concurrency"]) else None

    def record_interrupted(self, folder: str, name: str, known: dict[str, Any]) -> None:
        """Leave a result with no figures for the point that was cut short, unless that had ended and has its own."""
        if not self._is_spoilt_one_recorded:
            span = {"started_at": self._since, "ended_at": time.time()}
            nothing = dict.fromkeys(("completed", "output_throughput", "total_token_throughput", "duration"), 0)
            self._set_aside(folder, name, {**known, **span, **nothing})

    def _take(self, folder: str, name: str) -> None:
        result = json.loads(self._logs.read_from(f"{folder}/{name}", 0))
        if result.get("ended_at", 0) < self._since:
            self._kept.append(result)
        else:
            self._set_aside(folder, name, result)
            self._logs.remove(f"{folder}/{name}")

    def _set_aside(self, folder: str, name: str, result: dict[str, Any]) -> None:
        number = 1 + sum(one.startswith(_SET_ASIDE) for one in self._logs.names(folder))
        marks = list(dict.fromkeys((*result.get("marks", ()), "disturbed")))
        verdict = {"valid": False, "invalid_reason": DISTURBED + _WHY, "incidents": [_WHY], "marks": marks}
        self._logs.write_json(f"{folder}/{_SET_ASIDE}{number}_{name}", {**result, **verdict, MEASURED_AGAIN: True})
        self._is_spoilt_one_recorded = True
        report("progress", f"concurrency {result['max_concurrency']} is measured again, since {_WHY} during it")
