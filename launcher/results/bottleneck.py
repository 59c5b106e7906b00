"""Whether prefill or decode held a point back.

Where the workers' queues were sampled, it is the role that requests waited for. Otherwise it is the phase that has
grown more since the job's lowest concurrency. But a first token is also late when decode has no room for the request,
so latencies alone cannot prove that prefill is the bottleneck.
"""

from __future__ import annotations

import contextlib
import json
import math
import statistics
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from launcher.programs.bench.result_files import number
from launcher.results.collect import Point
from launcher.results.runs import Run

#: A queue counts once it holds this share of the concurrency, and a latency once it has grown by this share.
_QUEUED_SHARE, _GROWTH = 0.05, 0.1
#: Prefill workers that are busy for less than this share of the time build no lasting queue.
_IDLE_PREFILL = 0.7

#: For each role and worker: when it was sampled, and how many requests waited, in order of time.
_Samples = dict[str, dict[str, list[tuple[float, float]]]]


@dataclass(frozen=True)
class Bottleneck:
    #: `prefill`, `decode` or `neither`.
    role: str
    evidence: str
    is_certain: bool = True

    def __str__(self) -> str:
        return self.role + ("" if self.is_certain else "?")


def bottlenecks(run: Run, points: Sequence[Point]) -> dict[Point, Bottleneck]:
    valid = [point for point in points if point.is_comparable]
    samples = _queues(run) if valid and "decode" in run.pools else {}
    lowest: dict[str, Point] = {}
    for point in sorted(valid, key=lambda point: point.concurrency or 0):
        if point.concurrency:
            lowest.setdefault(point.workload, point)
    found = {point: _by_queues(point, samples) or _by_latencies(point, lowest.get(point.workload)) for point in valid}
    return {point: bottleneck for point, bottleneck in found.items() if bottleneck}


def _by_queues(point: Point, samples: _Samples) -> Bottleneck | None:
    start, end = (number(point.result.get(f"benchmark_{edge}_time_unix")) or 0 for edge in ("start", "end"))
    waiting = {}
    for role in ("prefill", "decode"):
        during = [
            [count for _, count in own[bisect_left(own, (start, -math.inf)) : bisect_right(own, (end, math.inf))]]
            for own in samples.get(role, {}).values()
        ]
        if not during or min(map(len, during)) < 2:
            return None
        waiting[role] = sum(map(statistics.fmean, during))
    role = max(waiting, key=lambda role: waiting[role])
    if waiting[role] < max(0.5, _QUEUED_SHARE * (point.concurrency or 0)):
        return None
    evidence = (
        f"on average {waiting['prefill']:,.1f} requests waited for prefill and {waiting['decode']:,.1f} for decode"
    )
    return Bottleneck(role, evidence)


def _by_latencies(point: Point, base: Point | None) -> Bottleneck | None:
    if not base or (base.concurrency or 0) >= (point.concurrency or 0):
        return None
    if not (point.rollout is None and (before := _phases(base)) and (now := _phases(point))):
        return None
    first, rest = now[0] - before[0], now[1] - before[1]
    role = "neither" if max(first, rest) < _GROWTH * sum(before) else "prefill" if first > rest else "decode"
    evidence = f"against concurrency {base.concurrency}, {first * 1000:+,.0f} ms to the first token"
    evidence += f" and {rest * 1000:+,.0f} ms after it"
    if role != "prefill" or "agg" in point.run.pools:
        return Bottleneck(role, evidence)
    # No prefill takes longer than a whole first token did at the lowest load, which bounds how busy its workers were.
    workers, seconds = point.run.pools.get("prefill", (0, 0))[0], number(point.result.get("duration"))
    if workers and seconds and (busy := point.result["completed"] / seconds * before[0] / workers) < _IDLE_PREFILL:
        return Bottleneck("decode", f"{evidence}, with prefill busy at most {busy:.0%} of the time: decode had no room")
    return Bottleneck(role, f"{evidence}; only the workers' queues could show whether decode had no room", False)


def _phases(point: Point) -> tuple[float, float] | None:
    """Return the seconds that a typical request spent before its first token, and after it."""
    metrics, result = point.metrics, point.result
    tokens, completed = number(result.get("total_output_tokens")), number(result.get("completed"))
    if "median_ttft" not in metrics or not (tokens and completed):
        return None
    return metrics["median_ttft"], metrics.get("median_tpot", 0) * (tokens / completed - 1)


def _queues(run: Run) -> _Samples:
    queues = {"prefill": run.signals.prefill_queues, "decode": run.signals.decode_queues}
    families = {name for choices in queues.values() for names in choices for name in names}
    samples: _Samples = defaultdict(lambda: defaultdict(list))
    current: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    with contextlib.suppress(OSError), open(run.metrics_file, "rb") as stream:
        for line in stream:
            # A job that was killed leaves half a line, and srtctl's file of this name has another form.
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
                sample = json.loads(line)
                source = sample["source"]
                role, known = source.partition("-")[0], current[source]
                for series, value in sample["values"].items() if role in queues else ():
                    if (family := series.partition("{")[0]) in families:
                        known[family][series] = number(value) or 0
                if names := next((names for names in queues.get(role, ()) if known.get(names[0])), None):
                    waiting = sum(sum(known[family].values()) for family in names)
                    samples[role][source].append((number(sample["time"]) or 0, waiting))
    return {role: {source: sorted(own) for source, own in sources.items()} for role, sources in samples.items()}
