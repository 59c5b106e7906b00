"""Judges the result files that a recipe's own command wrote, as `pdctl report` will. An invalid one fails the job."""

import argparse
import errno
import os
from pathlib import Path

from launcher.files import patiently
from launcher.measure.point import (
    Unreadable,
    find_results,
    find_scores,
    holds_scores,
    read_point,
    read_scores,
)
from launcher.step_io import report

_FIX = (
    "read benchmark.out and the workers' logs; if a share of the requests may fail, "
    "set benchmark.max_failure_rate, as in 0.05"
)
#: The most files that are named, as evidence or in warnings.
_MOST_NAMED = 20
#: These say nothing about a file, only that its file system is away.
_OUTAGES = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.ETIMEDOUT)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="judge", allow_abbrev=False)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--max-failure-rate", type=float, default=0.0)
    args = parser.parse_args(argv)
    invalid, skipped = patiently(lambda: _judge(args.logs, args.max_failure_rate))
    for warning in skipped[:_MOST_NAMED]:
        report("warning", warning)
    if len(skipped) > _MOST_NAMED:
        report("warning", f"the report will skip {len(skipped) - _MOST_NAMED:,} more files")
    if invalid:
        message = f"the benchmark is invalid at {invalid[0]}"
        report("cause", message, kind="invalid_benchmark", fix=_FIX, evidence=invalid[:_MOST_NAMED])
    return 1 if invalid else 0


def _judge(logs: Path, max_failure_rate: float) -> tuple[list[str], list[str]]:
    """Return a sentence for each invalid result, and for each unreadable file. Raises OSError in an outage."""
    # A search of a folder that is away finds nothing, which would pass for a benchmark that writes no results.
    os.listdir(logs)
    invalid, skipped = [], []
    for path in (*find_results(logs), *find_scores(logs)):
        name = path.relative_to(logs)
        try:
            if holds_scores(path):
                read_scores(path)
                continue
            point = read_point(path, max_failure_rate)
        except Unreadable as error:
            if isinstance(error.__cause__, OSError) and error.__cause__.errno in _OUTAGES:
                raise error.__cause__ from None
            skipped.append(f"the report will skip logs/{name}: {error}")
            continue
        if point.reason:
            invalid.append(f"{point.label}: {point.reason} (logs/{name})")
    return invalid, skipped
