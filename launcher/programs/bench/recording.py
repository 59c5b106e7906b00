"""What becomes of a measured point, whichever client measured it: its verdict, its file, and srtctl's rollup."""

from __future__ import annotations

import argparse
import contextlib
import csv
import fnmatch
import hashlib
import io
import itertools
import json
import math
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from launcher.measure.limits import LIMIT_KEYS, Limits
from launcher.measure.point import TCP_FALLBACK, failure_rate, gpus_in, why_invalid
from launcher.plan import Signals
from launcher.programs import ProgramError
from launcher.programs.bench import keys
from launcher.programs.bench.figures import percentile
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.health.drain import DRAIN_SECONDS, drain
from launcher.step_io import report

_FIX = (
    "read benchmark.out and the workers' logs from the time of that concurrency (its results are kept, marked invalid)"
)
_RUN_KEYS = {
    "concurrency": "max_concurrency",
    "throughput_toks": "output_throughput",
    "request_throughput": "request_throughput",
    **{f"{name}_{stat}_ms": f"{stat}_{name}_ms" for name in ("ttft", "tpot", "itl") for stat in ("mean", "p99")},
    "e2el_mean_ms": "mean_e2el_ms",
    "completed_requests": "completed",
    **{key: key for key in ("total_input_tokens", "total_output_tokens", "valid", "invalid_reason", "rehearsal")},
    "failure_rate": "failure_rate",
}
#: How much of the end of each decode log is read.
_LOG_BYTES = 32 << 20


def measuring_parser(name: str) -> argparse.ArgumentParser:
    """Return a parser with the options that the compiler gives every client that measures."""
    parser = argparse.ArgumentParser(prog=name, allow_abbrev=False)
    for option in ("url", "model", "tokenizer", "suffix"):
        parser.add_argument(f"--{option}", required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--name", default="")
    parser.add_argument("--traffic", default="", help="the settings that define what is sent")
    parser.add_argument("--worker", action="append", default=[], metavar="NAME=URL")
    parser.add_argument("--drain-seconds", type=float, default=DRAIN_SECONDS)
    parser.add_argument("--max-failure-rate", type=float, default=0.0)
    for latency in LIMIT_KEYS:
        parser.add_argument(f"--limit-{latency}-seconds", type=float)
    parser.add_argument("--limit-statistic", default="median")
    parser.add_argument("--stream-interval", type=int, default=1, help="the engine's steps for each chunk")
    parser.add_argument("--arbitrary-text", action="store_true", help="the answers are not a real model's")
    parser.add_argument("--salt", type=int, default=0, help="makes random prompts differ from an earlier benchmark's")
    parser.add_argument("--rehearsal", action="store_true")
    parser.add_argument("--check", action="store_true", help="look for what the run will need, and send nothing")
    return parser


def limits_of(args: argparse.Namespace) -> Limits:
    return Limits(args.limit_ttft_seconds, args.limit_tpot_seconds, statistic=args.limit_statistic)


def window(start: float, end: float) -> dict[str, float]:
    """Return the keys that say when a point was measured, in seconds since 1970: pdctl's, and sa-bench's."""
    return {"started_at": start, "ended_at": end, "benchmark_start_time_unix": start, "benchmark_end_time_unix": end}


def judge(
    args: argparse.Namespace,
    label: str,
    result: Mapping[str, Any],
    problems: Sequence[str | None] = (),
    has_cancelled: bool = False,
) -> dict[str, Any]:
    """Return the keys that say whether a point that has just ended is valid, and if not, why.

    `problems` are the reasons that its client has found. `has_cancelled` if the client cut requests off on purpose.
    """
    limit, error = args.max_failure_rate, str(result.get("first_error") or "")
    first = f" (the first: {error if 'API key' in error else keys.with_advice(error)})" if error else ""
    reasons = [reason + first] if (reason := why_invalid(result, limit)) else []
    if (failed := round(result.get("failed", 0))) and not reasons:
        failures = f"{failed:,} of {round(result.get('completed', 0)) + failed:,} requests failed"
        report("warning", f"at {label}, {failures}, which max_failure_rate: {limit:g} allows{first}")
    reasons += [problem for problem in problems if problem and problem not in "".join(reasons)]
    drained, held = _drained(args, label, has_cancelled)
    if drained is False:
        reasons.append(f"requests were still held {args.drain_seconds:g} s after the last reply ({held})")
    verdict = {"valid": not reasons, "invalid_reason": "; ".join(reasons) or None, "drained": drained}
    return {"failure_rate": failure_rate(result) or 0.0, "max_failure_rate": limit, **verdict}


def _drained(args: argparse.Namespace, label: str, has_cancelled: bool) -> tuple[bool | None, str]:
    """Return whether the workers became idle, or None if that cannot be known, and who holds what."""
    workers = dict(word.split("=", 1) for word in args.worker)
    counts, before = drain(workers, args.drain_seconds), math.inf
    # An engine may run cancelled requests to their end. The next point should not share it with them.
    while has_cancelled and 0 < (total := sum(filter(None, counts.values()))) < before:
        counts, before = drain(workers, args.drain_seconds), total
    held = ", ".join(f"{name} holds {count:,}" for name, count in counts.items() if count)
    if held and has_cancelled:
        # vLLM's gauges keep their last value if its last requests are aborted.
        message = f"after {label}, {held} by its own count; these may be the requests that the run cancelled"
        report("warning", f"{message}, so they are not taken for a leak")
        return None, held
    return (not held if any(count is not None for count in counts.values()) else None), held


class Points:
    """The points of one benchmark, written as they end."""

    def __init__(self, args: argparse.Namespace, kind: str) -> None:
        self._args, self._kind, self._traffic = args, kind, args.traffic
        self.logs = ResultsFolder(args.results.parent)
        self.results: list[dict[str, Any]] = []

    def sends(self, data: Path) -> None:
        """Note the file or folder that the requests come from. Two of one name may hold different work."""
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, (data, *data.rglob("*")))):
            with open(path, "rb") as stream:
                for block in iter(partial(stream.read, 1 << 20), b""):
                    digest.update(block)
        self._traffic = f"{self._traffic} data={digest.hexdigest()[:12]}".strip()

    def add(
        self,
        figures: Mapping[str, Any],
        ending: str = "",
        problems: Sequence[str | None] = (),
        has_cancelled: bool = False,
    ) -> bool:
        """Judge a point and write it, in the results' folder with `ending`. Return whether another is worth running."""
        args = self._args
        result = {"date": time.strftime("%Y%m%d-%H%M%S"), "model_id": args.model, "tokenizer_id": args.tokenizer}
        result |= {**figures, "rehearsal": args.rehearsal, "traffic": self._traffic, **limits_of(args).as_keys}
        result |= judge(args, f"concurrency {result['max_concurrency']}", result, problems, has_cancelled)
        if TCP_FALLBACK in self.logs.names():
            result[TCP_FALLBACK] = True
        folder, name = args.results.name + ending, f"results_concurrency_{result['max_concurrency']}_{args.suffix}.json"
        taken = self.logs.names(folder)
        names = [name, *(f"repeat{repeat}_{name}" for repeat in range(2, len(taken) + 2))]
        self.logs.write_json(f"{folder}/{next(name for name in names if name not in taken)}", result)
        self.results.append(result)
        write_rollup(self.logs, self._kind, args.name, args.suffix, self.results)
        summary = f"{result.get('output_throughput', 0):,.0f} output tokens/s" if result["valid"] else "INVALID"
        report("result", f"concurrency {result['max_concurrency']}: {summary}")
        return bool(result.get("completed")) and result["drained"] is not False

    def status(self) -> int:
        """Return the client's exit status. The first invalid point is the job's cause."""
        invalid = [result for result in self.results if not result["valid"]]
        reasons = [f"concurrency {result['max_concurrency']}: {result['invalid_reason']}" for result in invalid]
        if reasons:
            message, fix = f"the benchmark is invalid at {reasons[0]}", keys.advice(reasons[0]) or _FIX
            report("cause", message, kind="invalid_benchmark", fix=fix, evidence=reasons)
        return 1 if reasons else 0


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Return rows as CSV in which no text is a spreadsheet's formula."""
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        value = value.replace("\0", "")
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r") else value
    return float(f"{value:.9g}") if isinstance(value, float) else value


def write_rollup(logs: ResultsFolder, kind: str, name: str, suffix: str, results: Sequence[Mapping[str, Any]]) -> None:
    first = results[0]
    rollup = {
        "benchmark_type": kind,
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "config": {"model": first["model_id"], "isl": first.get("isl"), "osl": first.get("osl")},
        "runs": [{ours: result.get(key) for ours, key in _RUN_KEYS.items()} for result in results],
    }
    gpus, _, decode = gpus_in(suffix) or (0, 0, 0)
    running = _busy_decode_batch(logs)
    rows = [
        {
            "Config": name or result["model_id"],
            "Total GPU Count": gpus,
            "Decode GPU Count": decode or gpus,
            "Concurrency": result["max_concurrency"],
            "Total Token Throughput": result.get("total_token_throughput"),
            "Output Token Throughput": result.get("output_throughput"),
            **{f"Median {key.upper()}": result.get(f"median_{key}_ms") for key in ("ttft", "tpot", "itl")},
            "P90 Decode Running Requests": running,
            "Output Token Throughput per User": 1000 / tpot if (tpot := result.get("median_tpot_ms")) else None,
            "Total Token Throughput per GPU": result.get("total_token_throughput", 0) / gpus if gpus else None,
            "Valid": result["valid"],
            "Rehearsal": result["rehearsal"],
        }
        for result in sorted(results, key=lambda result: result["max_concurrency"])
    ]
    texts = {"json": json.dumps(rollup, indent=1) + "\n", "csv": csv_text([rows[0], *(row.values() for row in rows)])}
    for ending, text in texts.items():
        logs.write(f"benchmark-rollup.{ending}", text.encode("utf-8", "replace"))


def _busy_decode_batch(logs: ResultsFolder) -> int | None:
    """Return the 90th percentile of the batch sizes that the decode workers logged."""
    sizes: list[int] = []
    patterns = Signals.from_environment(os.environ).batch_lines
    for name, pattern in itertools.product(fnmatch.filter(logs.names(), "*_decode_w*.out"), patterns):
        # This figure is not worth a wait, or a job.
        with contextlib.suppress(ProgramError):
            sizes += map(int, re.findall(pattern.encode(), logs.read_from(name, -_LOG_BYTES, is_patient=False)))
    return round(percentile(sorted(sizes), 0.9)) if sizes else None
