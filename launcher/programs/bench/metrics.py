"""Samples Prometheus endpoints into one file of JSON lines, until it is told to stop.

    {"time": 1766642400.1, "source": "decode-0", "values": {"sglang:num_running_reqs{tp_rank=\\"0\\"}": 12.0}}

To stay small, a line has only the series that changed since its source's last line (null for one that went away), and
histograms keep their sum and count but not their buckets.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.programs.bench.folder import Folder
from launcher.programs.bench.keys import explained
from launcher.programs.bench.latest import Latest
from launcher.programs.bench.output import patient_output
from launcher.programs.bench.unusable import Unusable
from launcher.web import UNREACHABLE, fetch, parse_metrics

#: A job may serve for weeks, so the interval doubles each time that the file grows by this much.
_BYTES_PER_DOUBLING = 100 << 20
_LONGEST_BACKOFF = 60.0
#: Sampling pauses while this much waits to be written.
_MOST_UNWRITTEN_BYTES = 256 << 20


@dataclass
class _Source:
    name: str
    url: str
    values: dict[str, float] = field(default_factory=dict)
    failures: int = 0
    due: float = 0.0
    pending: Future[dict[str, Any] | None] | None = None


class _Samples:
    """The file. Lines that cannot be written wait in memory, since each is the base of its source's next."""

    def __init__(self, logs: Path, path: Path) -> None:
        self._logs, self._name = logs, str(path.relative_to(logs))
        self._folder: Folder | None = None
        self.size: int | None = None
        self.unwritten = bytearray()

    def add(self, line: dict[str, Any] | None) -> None:
        if line:
            self.unwritten += json.dumps(line, separators=(",", ":")).encode() + b"\n"

    def flush(self) -> None:
        with contextlib.suppress(Unusable):
            self._folder = self._folder or Folder(self._logs, seconds=0)
            if self.size is None:
                self.size = self._folder.write_at(self._name, None, b"")
            if self.unwritten:
                self.size = self._folder.write_at(self._name, self.size, self.unwritten)
                self.unwritten.clear()


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="metrics")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--logs", type=Path, help="the folder above --output that exists; by default its parent")
    parser.add_argument("--interval", type=float, default=1.0)
    parser.add_argument("sources", nargs="+", metavar="NAME=URL")
    args = parser.parse_args(argv)
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stops.append(number))
    sources = [_Source(*word.split("=", 1)) for word in args.sources]
    logs = args.logs or args.output.parent
    samples, latest = _Samples(logs, args.output), Latest(logs)
    # A thread each, so that a frozen worker delays no other's samples.
    with patient_output(seconds=0), ThreadPoolExecutor(min(len(sources), 256)) as pool:
        while not stops:
            interval = args.interval * 2 ** ((samples.size or 0) // _BYTES_PER_DOUBLING)
            has_room = len(samples.unwritten) < _MOST_UNWRITTEN_BYTES
            for source in sources:
                if source.pending and source.pending.done():
                    samples.add(line := source.pending.result())
                    if line:
                        latest.add(source.name, source.url, source.values)
                    source.pending = None
                if has_room and not source.pending and (now := time.monotonic()) >= source.due:
                    step = max(interval, min(interval * 2 ** min(source.failures, 10), _LONGEST_BACKOFF))
                    source.due = max(source.due, now - step / 2) + step
                    source.pending = pool.submit(_sample, source)
            samples.flush()
            latest.write()
            time.sleep(min(interval / 2, 0.2))
        latest.remove()
        for source in sources:
            samples.add(source.pending.result() if source.pending else None)
        samples.flush()
    return 0


def _sample(source: _Source) -> dict[str, Any] | None:
    try:
        status, text = fetch(source.url, timeout=3)
    except UNREACHABLE as error:
        status, text = 0, str(error)
    if status != 200:
        if not source.failures:
            print(f"{source.name}: {source.url}: {explained(f'HTTP {status}') if status else text}", flush=True)
        source.failures += 1
        return None
    values = parse_metrics(text)
    changed: dict[str, float | None] = {
        name: value for name, value in values.items() if source.values.get(name) != value
    }
    changed.update(dict.fromkeys(source.values.keys() - values.keys()))
    source.values, source.failures = values, 0
    return {"time": round(time.time(), 2), "source": source.name, "values": changed}
