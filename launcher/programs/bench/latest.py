"""The last few seconds of each source's metrics, in one small file that `pdctl top` reads.

    {"version": 1, "sources": [{"name": "decode-0", "before": SAMPLE, "now": SAMPLE}]}

A sample has its `time`, and in `totals` each series' sum over its labels and how many there were. The file is there
only while the sampler runs. The login node may have no route to the workers, and the full file can be very long.
"""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launcher.files import write_whole

LATEST_FILE = ".latest-metrics.json"
LATEST_VERSION = 1
#: Rates are taken over this many samples.
_KEPT = 6
_WANTED = re.compile(r"running|queue|waiting|usage|tokens_total|inflight_requests|token_latency_seconds_count")
_PART = re.compile(r'[{,](?:mode|stage)="(\w{1,99})"')


def totals_of(series: str) -> list[str]:
    """Return the names, as `Signals` writes them, of the totals that a series with its labels counts towards."""
    # A Dynamo worker's other endpoints answer the router's queries.
    if "dynamo_endpoint" in series and '"generate"' not in series:
        return []
    family = series.partition("{")[0]
    return [family, *(f"{family}{{{part}}}" for part in _PART.findall(series))]


class Latest:
    def __init__(self, logs: Path) -> None:
        self._path = logs / LATEST_FILE
        self._samples: dict[tuple[str, str], deque[dict[str, Any]]] = {}
        self._next_write = 0.0

    def add(self, name: str, url: str, values: Mapping[str, float]) -> None:
        totals: dict[str, list[float]] = {}
        for series, value in values.items():
            if _WANTED.search(series.partition("{")[0]):
                for key in totals_of(series):
                    total, count = totals.get(key, (0, 0))
                    totals[key] = [total + value, count + 1]
        self._samples.setdefault((name, url), deque(maxlen=_KEPT)).append({"time": time.time(), "totals": totals})

    def write(self) -> None:
        if time.monotonic() < self._next_write or not self._samples:
            return
        self._next_write = time.monotonic() + 1
        sources = [{"name": name, "before": own[0], "now": own[-1]} for (name, _), own in self._samples.items()]
        with contextlib.suppress(OSError):
            # Nothing is created at a path that the job's directory has left.
            if self._path.parent.is_dir():
                write_whole(self._path, json.dumps({"version": LATEST_VERSION, "sources": sources}).encode())

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
