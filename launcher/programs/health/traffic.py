"""Tells the supervisor of a kept job whenever the deployment has served requests, so that it is not taken for idle.

Requests show in the counters of the workers and routers, or else in the workers' access logs. Where there is neither,
the workers are asked for their load, which misses a request that begins and ends between two questions.
"""

from __future__ import annotations

import argparse
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launcher.files import look_again
from launcher.measure.metrics import Reading, read_metrics
from launcher.programs.health.drain import held
from launcher.programs.health.workers import SIGNALS, add_workers, workers_of
from launcher.step_io import report
from launcher.tail import Tail, size_of
from launcher.web import UNREACHABLE

_LOG_BYTES = 4 << 20
_SAMPLE_SECONDS = 1.0


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="traffic")
    parser.add_argument("--period", type=float, required=True)
    parser.add_argument("--router", action="append", default=[], metavar="URL")
    add_workers(parser)
    args = parser.parse_args(argv)
    workers = workers_of(args)
    pages = [*(f"{worker.url}/metrics" for worker in workers if worker.url), *args.router]
    logs = [Tail(Path(worker.log), max(size_of(Path(worker.log)) - _LOG_BYTES, 0)) for worker in workers]
    with ThreadPoolExecutor(32) as pool:
        known = {page: count for page, count in zip(pages, pool.map(_count, pages)) if count is not None}
        # Every worker has served the readiness check, so what does not show that will show nothing.
        is_blind = not any([*known.values(), *map(_shows_request, logs)])
        if is_blind and any(held(worker.url) is not None for worker in workers):
            message = "the workers neither count nor log their requests, so short ones may not keep the job"
            report("warning", f"{message}; turn on their metrics", kind="idle")
        while True:
            time.sleep(min(args.period, _SAMPLE_SECONDS) if is_blind else args.period)
            counts = {page: count for page, count in zip(pages, pool.map(_count, pages)) if count is not None}
            signs = [*(known.get(page, count) != count for page, count in counts.items()), *map(_shows_request, logs)]
            if any(signs) or (is_blind and any(pool.map(held, (worker.url for worker in workers)))):
                report("answer", "requests were served")
            known.update(counts)


def _count(page: str) -> float | None:
    with contextlib.suppress(*UNREACHABLE):
        return (read_metrics(page, SIGNALS) or Reading({}, SIGNALS)).served_for_clients
    return None


def _shows_request(log: Tail) -> bool:
    look_again(log.path)
    """Read all that is new in a log. Health checks and scrapes are not POSTs."""
    return sum('"POST /' in line for lines in iter(log.lines, []) for line in lines) > 0
