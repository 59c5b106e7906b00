"""The figures of one benchmark point, under the keys of sa-bench's result files."""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from launcher.measure.cache_use import TIERS, TOLD_HITS
from launcher.measure.failed_requests import failure_keys
from launcher.measure.summary import summary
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
        **failure_keys((reply.error, 1) for reply in replies if reply.error),
        "total_input_tokens": inputs,
        "total_output_tokens": outputs,
        "request_throughput": len(good) / duration,
        "output_throughput": outputs / duration,
        "total_token_throughput": (inputs + outputs) / duration,
        "peak_output_tokens_per_s": max(per_second.values(), default=0),
    }
    if told := [reply for reply in good if reply.cached_tokens is not None]:
        result[TOLD_HITS] = sum(reply.cached_tokens or 0 for reply in told)
        by_tier = zip(*(reply.cached_by_tier for reply in told if reply.cached_by_tier))
        result |= {f"{TOLD_HITS}_{tier}": sum(tokens) for tier, tokens in zip(TIERS, by_tier)}
    samples: dict[str, Mapping[float, int]] = {
        "ttft": Counter(reply.chunks[0] - reply.sent for reply in good),
        "tpot": Counter((r.chunks[-1] - r.chunks[0]) / (r.output_tokens - 1) for r in good if r.output_tokens > 1),
        "itl": {microseconds / 1e6: count for microseconds, count in gaps.items()},
        "e2el": Counter(reply.chunks[-1] - reply.sent for reply in good),
    }
    for name, seconds in samples.items():
        for statistic, value in summary(seconds, _PERCENTILES).items():
            # TPOT is 0 when a reply arrives all at once. InferenceX divides by every `tpot` key, so a 0 is left out.
            if value or name != "tpot":
                result[f"{statistic}_{name}_ms"] = value * 1000
    return result


def rates_within(answered: Sequence[Reply], start: float, end: float) -> dict[str, float]:
    """Return the throughput of a short stretch. A request counts by the share of its time that lies in the stretch.

    An engine ends requests in waves, so a count of those that end in a stretch may be a whole wave off. But if the
    requests outlast the stretch, their shares are those of a queue that is still growing, and nothing is returned.
    """
    if not answered or fmean(reply.ended - reply.sent for reply in answered) > end - start:
        return {}
    requests = inputs = outputs = 0.0
    for reply in answered:
        within = min(reply.ended, end) - max(reply.sent, start)
        rate = within / (reply.ended - reply.sent) / (end - start) if within > 0 else 0
        requests += rate
        inputs += rate * reply.input_tokens
        outputs += rate * reply.output_tokens
    return {"request_throughput": requests, "output_throughput": outputs, "total_token_throughput": inputs + outputs}
