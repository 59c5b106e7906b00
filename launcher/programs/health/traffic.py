"""Tells the supervisor of a kept job whenever the deployment has served requests, so that it is not taken for idle."""

from __future__ import annotations

import argparse
import re
import time
from concurrent.futures import ThreadPoolExecutor

from launcher.programs import report
from launcher.web import UNREACHABLE, fetch, parse_metrics

#: Counters that health checks and metrics scrapes do not move.
_COUNTER = re.compile(r"[\w:]{0,99}(?:frontend_requests|router_requests|(?:prompt|generation)_tokens)_total\b")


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
    try:
        series = parse_metrics(fetch(page, timeout=5)[1])
    except UNREACHABLE:
        return None
    return sum(value for name, value in series.items() if _COUNTER.match(name))
