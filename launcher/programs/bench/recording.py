"""What becomes of a measured point, whichever client measured it: its file, and srtctl's rollup."""

from __future__ import annotations

import argparse
import contextlib
import fnmatch
import hashlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.measure.cache_use import HIT_RATE, HIT_SOURCE
from launcher.measure.csv_text import csv_text
from launcher.measure.limits import LIMIT_KEYS, Limits
from launcher.measure.point import ENDED_EARLY, gpus_in, point_of, why_invalid
from launcher.measure.summary import percentile
from launcher.plan import Signals
from launcher.programs import ProgramError
from launcher.programs.bench import keys
from launcher.programs.bench.earlier_points import EarlierPoints
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.bench.verdict import Referee
from launcher.programs.health.drain import DRAIN_SECONDS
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
    **{key: key for key in ("failure_rate", "marks")},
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
    parser.add_argument(
        "--cache-metrics", action="append", default=[], metavar="NAME=URL", help="where hits are counted"
    )
    parser.add_argument("--drain-seconds", type=float, default=DRAIN_SECONDS)
    parser.add_argument("--max-failure-rate", type=float, default=0.0)
    for latency in LIMIT_KEYS:
        parser.add_argument(f"--limit-{latency}-seconds", type=float)
    parser.add_argument("--limit-statistic", default="median")
    parser.add_argument("--stream-interval", type=int, default=1, help="the engine's steps for each chunk")
    parser.add_argument("--arbitrary-text", action="store_true", help="the answers are not a real model's")
    parser.add_argument("--salt", default="", help="makes random prompts differ from an earlier benchmark's")
    parser.add_argument("--emptier", type=Path, help="the file that says whom to ask to empty the workers' caches")
    parser.add_argument("--may-be-warm", action="store_true", help="a cache may hold prompts from before this client")
    parser.add_argument("--trust-remote-code", action="store_true", help="as the workers do")
    parser.add_argument("--rehearsal", action="store_true")
    parser.add_argument("--check", action="store_true", help="look for what the run will need, and send nothing")
    return parser


def limits_of(args: argparse.Namespace) -> Limits:
    ttft, tpot, whole = (getattr(args, f"limit_{latency}_seconds") for latency in LIMIT_KEYS)
    return Limits(ttft, tpot, None, args.limit_statistic, whole)


def window(start: float, end: float) -> dict[str, float]:
    """Return the keys that say when a point was measured, in seconds since 1970: pdctl's, and sa-bench's."""
    return {"started_at": start, "ended_at": end, "benchmark_start_time_unix": start, "benchmark_end_time_unix": end}


def digest_of(data: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in data:
        digest.update(block)
    return digest.hexdigest()[:12]


class Points:
    """The points of one benchmark, written as they end."""

    def __init__(self, args: argparse.Namespace, kind: str) -> None:
        self._args, self._kind, self._traffic = args, kind, args.traffic
        self.logs = ResultsFolder(args.results.parent)
        self.referee = Referee(args, self.logs)
        self.results: list[dict[str, Any]] = []
        self._earlier = EarlierPoints(self.logs, args.results.name)

    def sends(self, digest: str) -> None:
        """Note what the requests come from. Two files of one name may hold different work."""
        self._traffic = f"{self._traffic} data={digest}".strip()

    def recall(self, level: int, ending: str = "") -> bool:
        """Call this before each point. Return whether it was measured before a loss stopped the client."""
        if result := self._earlier.next_if_at(level):
            self.results.append(result)
        else:
            known = {"max_concurrency": level, **self._about()}
            self._earlier.record_interrupted(self._args.results.name + ending, self._name(level), known)
        return bool(result)

    def _about(self) -> dict[str, Any]:
        args = self._args
        model = {"date": time.strftime("%Y%m%d-%H%M%S"), "model_id": args.model, "tokenizer_id": args.tokenizer}
        return {**model, "rehearsal": args.rehearsal, "traffic": self._traffic, **limits_of(args).as_keys}

    def _name(self, level: int) -> str:
        return f"results_concurrency_{level}_{self._args.suffix}.json"

    def add(
        self,
        figures: Mapping[str, Any],
        ending: str = "",
        problems: Sequence[str | None] = (),
        has_cancelled: bool = False,
        also_sent: int | None = 0,
    ) -> bool:
        """Judge a point and write it, in the results' folder with `ending`. Return whether another is worth running."""
        args, level = self._args, figures["max_concurrency"]
        folder, name, result = args.results.name + ending, self._name(level), {**figures, **self._about()}
        result = self.referee.judge(f"concurrency {level}", folder, result, problems, has_cancelled, also_sent)
        taken = self.logs.names(folder)
        names = [name, *(f"repeat{repeat}_{name}" for repeat in range(2, len(taken) + 2))]
        # A harness that publishes results must not take a screen for one.
        names = [f"screen{len(self.results) + 1}_{name}"] if result.get("screen") else names
        self.logs.write_json(f"{folder}/{next(name for name in names if name not in taken)}", result)
        self.results.append(result)
        if full := [one for one in self.results if not one.get("screen")]:
            write_rollup(self.logs, self._kind, args.name, args.suffix, full)
        summary = f"{result.get('output_throughput', 0):,.0f} output tokens/s" if not why_invalid(result) else "INVALID"
        about = "about " * (result.get(HIT_SOURCE) == "router")
        hits = f", {about}{result[HIT_RATE]:.0%} of the prompts from a cache" if result.get(HIT_RATE, 0) > 0.05 else ""
        cut = f"; it ended early, since {result[ENDED_EARLY]}" if ENDED_EARLY in result else ""
        report("result", f"concurrency {level}{', a screen' * bool(result.get('screen'))}: {summary}{hits}{cut}")
        return bool(result.get("completed") or cut) and result["drained"] is not False

    def status(self) -> int:
        """Return the client's exit status. The job's cause is the first invalid point that no search ended."""
        owed = (result for result in self.results if ENDED_EARLY not in result or result["drained"] is False)
        invalid = [result for result in owed if why_invalid(result)]
        reasons = [f"concurrency {result['max_concurrency']}: {result['invalid_reason']}" for result in invalid]
        if reasons:
            message, fix = f"the benchmark is invalid at {reasons[0]}", keys.advice(reasons[0]) or _FIX
            report("cause", message, kind="invalid_benchmark", fix=fix, evidence=reasons)
        elif not self._has_met_limits():
            report("warning", f"no point that counts meets {limits_of(self._args)}", kind="unmet")
        return 1 if reasons else 0

    def _has_met_limits(self) -> bool:
        limits, points = limits_of(self._args), list(map(point_of, self.results))
        # A search says for itself how near it came.
        is_said = not limits.seconds or any(point.is_searched for point in points)
        return is_said or any(point.counts and limits.strain(point.metrics) <= 1 for point in points)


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
            "Marks": " ".join(result["marks"]),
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
