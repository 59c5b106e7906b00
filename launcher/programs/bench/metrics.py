"""Samples Prometheus endpoints into one file of JSON lines, until it is told to stop.

    {"time": 1766642400.1, "source": "decode-0", "values": {"sglang:num_running_reqs{tp_rank=\\"0\\"}": 12.0}}

To stay small, a line has only the series that changed since its source's last line (null for one that went away), and
histograms keep their sum and count but not their buckets.
"""

from __future__ import annotations

import argparse
import json
import signal
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.programs.bench.folder import Appended
from launcher.programs.bench.keys import explained
from launcher.programs.bench.latest import Latest
from launcher.programs.bench.output import patient_output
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
    samples, latest = Appended(logs, str(args.output.relative_to(logs))), Latest(logs)
    # A thread each, so that a frozen worker delays no other's samples.
    with patient_output(seconds=0), ThreadPoolExecutor(min(len(sources), 256)) as pool:
        while not stops:
            interval = args.interval * 2 ** ((samples.size or 0) // _BYTES_PER_DOUBLING)
            has_room = len(samples.unwritten) < _MOST_UNWRITTEN_BYTES
            for source in sources:
                if source.pending and source.pending.done():
                    samples.unwritten += _encoded(line := source.pending.result())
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
            samples.unwritten += _encoded(source.pending.result() if source.pending else None)
        samples.flush()
    return 0


def _encoded(line: dict[str, Any] | None) -> bytes:
    return json.dumps(line, separators=(",", ":")).encode() + b"\n" if line else b""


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
