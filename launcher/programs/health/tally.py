"""Tells whether the workers have served any request since the readiness check, or since a later benchmark began."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launcher.files import look_again
from launcher.programs.health.workers import SIGNALS, WorkerAddress, add_workers, reading_at, workers_of

_LOG_BYTES = 8 << 20


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="tally")
    parser.add_argument("file", type=Path)
    add_workers(parser)
    args = parser.parse_args(argv)
    write(args.file, workers_of(args))
    return 0


def write(path: Path, workers: Sequence[WorkerAddress]) -> None:
    """Note each worker's counters, or where it has none, how long its log is."""
    with ThreadPoolExecutor(32) as pool:
        counts = list(pool.map(_count, workers))
    with contextlib.suppress(OSError):
        # The log tells only if the requests that were just served show in it.
        sizes = [os.path.getsize(worker.log) if _logs_work(worker, 0) else None for worker in workers]
        path.parent.mkdir(mode=0o700, exist_ok=True)
        path.write_text(json.dumps({worker.name: pair for worker, pair in zip(workers, zip(counts, sizes))}))


def is_unchanged(path: Path, workers: Sequence[WorkerAddress]) -> bool:
    """Return True only if every worker is known to have served nothing."""

    def is_idle(worker: WorkerAddress) -> bool:
        count, size = before[worker.name]
        if count is not None:
            return bool(_count(worker) == count)
        return size is not None and not _logs_work(worker, size)

    with contextlib.suppress(OSError, ValueError, KeyError), ThreadPoolExecutor(32) as pool:
        before = json.loads(look_again(path).read_text())
        return bool(workers) and all(list(pool.map(is_idle, workers)))
    return False


def _count(worker: WorkerAddress) -> float | None:
    # The readiness check has just been served, so counters that are all 0 count nothing.
    return reading_at(worker.url + "/metrics").served or None


def _logs_work(worker: WorkerAddress, start: int) -> bool:
    with open(worker.log, "rb") as log:
        log.seek(max(start, os.path.getsize(worker.log) - _LOG_BYTES))
        text = log.read(_LOG_BYTES).decode("utf-8", "replace")
    # So much was logged that the lines may be among those that were skipped.
    is_cut = bool(start) and len(text) >= _LOG_BYTES // 2
    return is_cut or any(re.search(pattern, text) for pattern in SIGNALS.work_lines)
