"""What becomes of a measured point, whichever client measured it: its verdict, its file, and the job's cause."""

from __future__ import annotations

import argparse
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launcher.files import write_whole
from launcher.programs import report
from launcher.programs.bench.rollup import write_rollup
from launcher.programs.health.drain import DRAIN_SECONDS, drain
from launcher.programs.health.transport import TCP_FALLBACK

_FIX = (
    "read benchmark.out and the workers' logs from the time of that concurrency (its results are kept, marked invalid)"
)


def measuring_parser(name: str) -> argparse.ArgumentParser:
    """Return a parser with the options that the compiler gives every client that measures."""
    parser = argparse.ArgumentParser(prog=name, allow_abbrev=False)
    for option in ("url", "model", "tokenizer", "suffix"):
        parser.add_argument(f"--{option}", required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--name", default="")
    parser.add_argument("--worker", action="append", default=[], metavar="NAME=URL")
    parser.add_argument("--drain-seconds", type=float, default=DRAIN_SECONDS)
    parser.add_argument("--rehearsal", action="store_true")
    parser.add_argument("--check", action="store_true", help="look for what the run will need, and send nothing")
    return parser


def judge(result: Mapping[str, Any], workers: Mapping[str, str], seconds: float = DRAIN_SECONDS) -> dict[str, Any]:
    """Return the keys that say whether a point that has just ended is valid, and if not, why."""
    reasons = []
    completed, failed = result.get("completed", 0), result.get("failed", 0)
    if failed:
        first = f" (the first: {result['first_error']})" if result.get("first_error") else ""
        reasons.append(f"{failed:,} of {completed + failed:,} requests failed{first}")
    elif not result.get("total_output_tokens"):
        reasons.append("no tokens came back")
    counts = drain(workers, seconds)
    if held := {name: count for name, count in counts.items() if count}:
        who = ", ".join(f"{name} holds {count:,}" for name, count in held.items())
        reasons.append(f"requests were still held {seconds:g} s after the last reply ({who})")
    # None: no worker says what it holds.
    drained = not held if any(count is not None for count in counts.values()) else None
    return {"valid": not reasons, "invalid_reason": "; ".join(reasons) or None, "drained": drained}


def write_json(path: Path, value: Any) -> None:
    write_whole(path, (json.dumps(value, indent=1) + "\n").encode())


class Points:
    """The points of one benchmark, written as they end."""

    def __init__(self, args: argparse.Namespace, kind: str) -> None:
        self._args, self._kind = args, kind
        self._results: list[dict[str, Any]] = []

    def add(self, figures: Mapping[str, Any], ending: str = "") -> bool:
        """Judge a point and write it, in the results' folder with `ending`. Return whether another is worth running."""
        args = self._args
        result = {"date": time.strftime("%Y%m%d-%H%M%S"), "model_id": args.model, "tokenizer_id": args.tokenizer}
        result |= {**figures, "rehearsal": args.rehearsal}
        if args.results.with_name(TCP_FALLBACK).exists():
            result[TCP_FALLBACK] = True
        result |= judge(result, dict(word.split("=", 1) for word in args.worker), args.drain_seconds)
        name = f"results_concurrency_{result['max_concurrency']}_{args.suffix}.json"
        path, repeat = args.results.with_name(args.results.name + ending) / name, 1
        while path.exists():
            repeat += 1
            path = path.with_name(f"repeat{repeat}_{name}")
        write_json(path, result)
        self._results.append(result)
        write_rollup(args.results.parent, self._kind, args.name, args.suffix, self._results)
        summary = f"{result.get('output_throughput', 0):,.0f} output tokens/s" if result["valid"] else "INVALID"
        report("result", f"concurrency {result['max_concurrency']}: {summary}")
        return bool(result.get("completed")) and result["drained"] is not False

    def status(self) -> int:
        """Return the client's exit status. The first invalid point is the job's cause."""
        invalid = [result for result in self._results if not result["valid"]]
        reasons = [f"concurrency {result['max_concurrency']}: {result['invalid_reason']}" for result in invalid]
        if reasons:
            report(
                "cause",
                f"the benchmark is invalid at {reasons[0]}",
                kind="invalid_benchmark",
                fix=_FIX,
                evidence=reasons,
            )
        return 1 if reasons else 0
