"""Tells the supervisor of a kept job whenever the deployment has served requests, so that it is not taken for idle."""

from __future__ import annotations

import argparse
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

from launcher.measure.metrics import Reading, read_metrics
from launcher.programs.health.workers import SIGNALS
from launcher.step_io import report
from launcher.web import UNREACHABLE


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="traffic")
    parser.add_argument("--period", type=float, required=True)
    parser.add_argument("pages", nargs="*", metavar="URL")
    args = parser.parse_args(argv)
    known: dict[str, float] = {}
    with ThreadPoolExecutor(32) as pool:
        while True:
            counts = {page: n for page, n in zip(args.pages, pool.map(_count, args.pages)) if n is not None}
            if any(known.get(page, count) != count for page, count in counts.items()):
                report("answer", "requests were served")
            known.update(counts)
            time.sleep(args.period)


def _count(page: str) -> float | None:
    with contextlib.suppress(*UNREACHABLE):
        return (read_metrics(page, SIGNALS) or Reading({}, SIGNALS)).served_for_clients
    return None
