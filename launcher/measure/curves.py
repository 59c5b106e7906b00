"""A measured point as the searches see it, how noisy its figures are, and lines through noisy ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

from launcher.measure.cache_use import HIT_RATE
from launcher.measure.limits import Limits
from launcher.measure.point import ENDED_EARLY, Point
from launcher.values import Value

#: The 90th percentile of a published InferenceX point's change from one day to the next. At a fixed concurrency, the
#: time for a whole request varies as the throughput does.
DAILY_NOISE = {"throughput": 0.035, "ttft": 0.11, "tpot": 0.01, "e2el": 0.035, "e2e_norm_tpot": 0.035}
#: In the order of `shares_of_limits`.
LATENCY_NOISE = (DAILY_NOISE["ttft"], DAILY_NOISE["tpot"])
#: Throughput is still rising if twice the concurrency gives this many times as much, which noise alone does not.
RISE = 1.07
#: For TTFT and TPOT on logarithmic scales: the usual slope against concurrency, its doubt, and how fast it may bend.
_SLOPE, _SLOPE_DOUBT, _BEND = (0.7, 0.4), (4.0, 0.25), (2.0, 0.15)


class Measurement(Value):
    """One measured point. Latencies are at the statistic that the user chose."""

    concurrency: int
    #: Requests a second.
    throughput: float
    ttft_ms: float | None
    #: None when each answer is one token.
    tpot_ms: float | None
    #: The rest is of sessions: a whole request's time for each token of its answer, and the share of cached tokens.
    e2e_ms: float | None = None
    hit_rate: float | None = None
    #: The seconds that its figures are of.
    seconds: float = 0
    #: A screen is never an answer. A point that ended early, since it had plainly failed, is one too.
    is_screen: bool = False
    ended_early: bool = False


def measurement_of(point: Point, statistic: str | None) -> Measurement:
    result = point.result
    ttft, tpot, whole = (result.get(f"{statistic}_{name}_ms") for name in ("ttft", "tpot", "e2e_norm_tpot"))
    of_sessions = point.metrics.get(HIT_RATE), result.get("duration", 0), point.is_screen, ENDED_EARLY in result
    return Measurement(point.concurrency or 0, result["request_throughput"], ttft, tpot, whole, *of_sessions)


def mean_at(readings: Sequence[Measurement], concurrency: int) -> Measurement:
    own = [reading for reading in readings if reading.concurrency == concurrency]
    ttft, tpot = [one.ttft_ms for one in own if one.ttft_ms], [one.tpot_ms for one in own if one.tpot_ms]
    throughput = fmean(one.throughput for one in own)
    return Measurement(concurrency, throughput, fmean(ttft) if ttft else None, fmean(tpot) if tpot else None)


def shares_of_limits(limits: Limits, reading: Measurement) -> tuple[float, float]:
    """Return TTFT and TPOT as shares of their limits, with 0 where there is no limit or no figure."""
    ttft = reading.ttft_ms / 1000 / limits.ttft if reading.ttft_ms and limits.ttft else 0.0
    tpot = reading.tpot_ms / 1000 / limits.tpot if reading.tpot_ms and limits.tpot else 0.0
    return ttft, tpot


def shares_of_all_limits(limits: Limits, reading: Measurement) -> tuple[float, float, float]:
    """The third is that of a whole request's time for each token, which only sessions have."""
    whole = reading.e2e_ms / 1000 / limits.e2e_norm_tpot if reading.e2e_ms and limits.e2e_norm_tpot else 0.0
    return (*shares_of_limits(limits, reading), whole)


def strain(limits: Limits, reading: Measurement) -> float:
    return max(shares_of_all_limits(limits, reading))


def highest_within(limits: Limits, readings: Sequence[Measurement], low: float, high: float) -> float:
    """Return the concurrency between the two at which the readings' trend meets a limit."""
    for _ in range(12):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if trend(limits, readings, middle) <= 1 else (low, middle)
    return low


def trend(limits: Limits, readings: Sequence[Measurement], concurrency: float, errors: float = 0) -> float:
    """Return the largest share of a limit at `concurrency`, by a line through the readings near it.

    So many standard `errors` of that line are added.
    """
    largest = 0.0
    for which in (0, 1):
        # Weighted least squares, in which the usual slope counts as one more observation.
        total = sum_x = sum_y = 0.0
        sum_xx, sum_xy = _SLOPE_DOUBT[which] ** -2, _SLOPE[which] * _SLOPE_DOUBT[which] ** -2
        for reading in readings:
            if share := shares_of_limits(limits, reading)[which]:
                x, y = math.log(reading.concurrency / concurrency), math.log(share)
                weight = 1 / (LATENCY_NOISE[which] ** 2 + (_BEND[which] * x * x) ** 2)
                total, sum_x, sum_y = total + weight, sum_x + weight * x, sum_y + weight * y
                sum_xx, sum_xy = sum_xx + weight * x * x, sum_xy + weight * x * y
        if total:
            spread = total * sum_xx - sum_x**2
            value = (sum_y * sum_xx - sum_x * sum_xy) / spread + errors * math.sqrt(sum_xx / spread)
            largest = max(largest, math.exp(min(value, 50)))
    return largest


def never_falling(values: Sequence[float], weights: Sequence[float]) -> list[float]:
    """Return the nearest sequence that never falls: each run of values that falls is replaced by its mean."""
    runs: list[tuple[float, float, int]] = []
    for index, mean in enumerate(values):
        weight, length = weights[index], 1
        while runs and runs[-1][0] > mean:
            earlier, its_weight, its_length = runs.pop()
            mean = (earlier * its_weight + mean * weight) / (its_weight + weight)
            weight, length = weight + its_weight, length + its_length
        runs.append((mean, weight, length))
    return [mean for mean, _, length in runs for _ in range(length)]
