"""The figures of one benchmark point, under the keys of sa-bench's result files."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from launcher.clients.stream import Reply


def figures(replies: Sequence[Reply], duration: float) -> dict[str, Any]:
    good = [reply for reply in replies if not reply.error]
    inputs, outputs = sum(reply.input_tokens for reply in good), sum(reply.output_tokens for reply in good)
    per_second: dict[int, float] = defaultdict(float)
    for reply in good:
        for moment in reply.chunks:
            per_second[int(moment)] += reply.output_tokens / len(reply.chunks)
    result: dict[str, Any] = {
        "duration": duration,
        "completed": len(good),
        "failed": len(replies) - len(good),
        "total_input_tokens": inputs,
        "total_output_tokens": outputs,
        "request_throughput": len(good) / duration,
        "output_throughput": outputs / duration,
        "total_token_throughput": (inputs + outputs) / duration,
        "peak_output_tokens_per_s": max(per_second.values(), default=0),
    }
    samples = {
        "ttft": [reply.chunks[0] - reply.sent for reply in good],
        "tpot": [(r.chunks[-1] - r.chunks[0]) / (r.output_tokens - 1) for r in good if r.output_tokens > 1],
        "itl": [later - earlier for reply in good for earlier, later in zip(reply.chunks, reply.chunks[1:])],
        "e2el": [reply.chunks[-1] - reply.sent for reply in good],
    }
    for name, seconds in samples.items():
        for statistic, value in _summary(seconds).items():
            # InferenceX inverts every key that contains `tpot`, and crashes on a zero.
            if value or name != "tpot":
                result[f"{statistic}_{name}_ms"] = value * 1000
    return result


def percentile(ordered: Sequence[float], share: float) -> float:
    """Interpolate between ranks, as NumPy does."""
    position = (len(ordered) - 1) * share
    below = int(position)
    return ordered[below] + (ordered[min(below + 1, len(ordered) - 1)] - ordered[below]) * (position - below)


def _summary(values: list[float]) -> dict[str, float]:
    if not values:
        return {}
    values.sort()
    mean = statistics.fmean(values)
    spread = statistics.fmean([(value - mean) ** 2 for value in values]) ** 0.5
    return {"mean": mean, "median": percentile(values, 0.5), "std": spread, "p99": percentile(values, 0.99)}
