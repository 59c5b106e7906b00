"""The figures of one benchmark point, under the keys of sa-bench's result files."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from launcher.programs.bench.stream import Reply

_PERCENTILES = {"median": 0.5, "p90": 0.9, "p99": 0.99}


def figures(replies: Sequence[Reply], duration: float) -> dict[str, Any]:
    good = [reply for reply in replies if not reply.error]
    inputs, outputs = sum(reply.input_tokens for reply in good), sum(reply.output_tokens for reply in good)
    per_second: dict[int, float] = defaultdict(float)
    # A point can have 50 million gaps between tokens, so they are counted by the microsecond and not kept.
    gaps: Counter[int] = Counter()
    for reply in good:
        for second, count in Counter(map(int, reply.chunks)).items():
            per_second[second] += count * reply.output_tokens / len(reply.chunks)
        gaps.update(map(round, map((1e6).__mul__, map(operator.sub, reply.chunks[1:], reply.chunks))))
    result: dict[str, Any] = {
        "duration": duration,
        "completed": len(good),
        "failed": len(replies) - len(good),
        "first_error": next((reply.error for reply in replies if reply.error), None),
        "total_input_tokens": inputs,
        "total_output_tokens": outputs,
        "request_throughput": len(good) / duration,
        "output_throughput": outputs / duration,
        "total_token_throughput": (inputs + outputs) / duration,
        "peak_output_tokens_per_s": max(per_second.values(), default=0),
    }
    samples: dict[str, Mapping[float, int]] = {
        "ttft": Counter(reply.chunks[0] - reply.sent for reply in good),
        "tpot": Counter((r.chunks[-1] - r.chunks[0]) / (r.output_tokens - 1) for r in good if r.output_tokens > 1),
        "itl": {microseconds / 1e6: count for microseconds, count in gaps.items()},
        "e2el": Counter(reply.chunks[-1] - reply.sent for reply in good),
    }
    for name, seconds in samples.items():
        for statistic, value in _summary(seconds).items():
            # TPOT is 0 when a reply arrives all at once. InferenceX divides by every `tpot` key, so a 0 is left out.
            if value or name != "tpot":
                result[f"{statistic}_{name}_ms"] = value * 1000
    return result


def percentile(ordered: Sequence[float], share: float) -> float:
    """Interpolate between ranks, as NumPy does."""
    position = (len(ordered) - 1) * share
    below = int(position)
    return ordered[below] + (ordered[min(below + 1, len(ordered) - 1)] - ordered[below]) * (position - below)


def _summary(counts: Mapping[float, int]) -> dict[str, float]:
    """Return the statistics of values, each of which occurred `counts[value]` times."""
    if not counts:
        return {}
    values = sorted(counts)
    reach = list(itertools.accumulate(counts[value] for value in values))
    total = reach[-1]
    mean = math.fsum(value * count for value, count in counts.items()) / total
    spread = (math.fsum((value - mean) ** 2 * count for value, count in counts.items()) / total) ** 0.5
    summary = {"mean": mean, "std": spread}
    for name, share in _PERCENTILES.items():
        rank, part = divmod((total - 1) * share, 1)
        around = [values[bisect.bisect_right(reach, min(at, total - 1))] for at in (rank, rank + 1)]
        summary[name] = percentile(around, part)
    return summary
