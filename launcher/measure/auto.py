"""The search behind `concurrencies: auto`: which concurrency to measure next, and which one won.

It climbs until a limit breaks or throughput stops rising, narrows the gap between the last concurrency within the
limits and the first one past them, and measures the winner again. Every answer depends on the readings alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from statistics import fmean
from typing import Literal

from launcher.measure.curves import (
    LATENCY_NOISE,
    RISE,
    Measurement,
    highest_within,
    never_falling,
    shares_of_limits,
    trend,
)
from launcher.measure.limits import CLEARLY_MORE, Contender, Limits, best_of
from launcher.values import Value

Reason = Literal["limit", "saturated", "collapsed", "most", "points", "unmet", "screened"]

#: The variable in which a client of sessions is told how many `pdctl size` expects the deployment to carry.
PREDICTED_SESSIONS = "PDCTL_PREDICTED_SESSIONS"
#: A limit is bracketed when a concurrency this many times the winner's is past it.
_BRACKET = 1.05
#: Throughputs count as equal when the lower is at least this share of the higher.
_SAME = 0.97


class Search(Value):
    """What to look for. The fields after `limits` are the recipe's keys under `benchmark.auto`."""

    limits: Limits = field(default_factory=Limits)
    #: The concurrency to start from. The search goes below it if it is past a limit.
    first: int = 1
    #: The highest concurrency to try.
    most: int = 65536
    #: The most points to measure, the repeat included.
    points: int = 12
    #: For noisy figures: in place of bracketing, spend every point where a line through the readings meets the limit.
    fit: bool = False
    #: For sessions: the most screens, and the most points of full length. With no screens, `first` stands for theirs.
    screens: int = 12
    full_points: int = 3


class Conclusion(Value):
    #: The winner, or None if nothing met the limits.
    concurrency: int | None
    #: Why the search went no higher. `points` means that they ran out first.
    reason: Reason


class _Level(Value):
    """All the readings at one concurrency."""

    concurrency: int
    count: int
    throughput: float
    #: TTFT and TPOT as shares of their limits, smoothed so that they never fall as concurrency rises.
    shares: tuple[float, float]
    #: Whether those shares, and each reading by itself, are within the limits.
    is_within: bool


def next_concurrency(search: Search, readings: Sequence[Measurement]) -> int | None:
    """Return the concurrency to measure next, or None when the search is done."""
    left = search.points - len(readings)
    if left <= 0:
        return None
    if not readings:
        return max(1, min(search.first, search.most))
    levels = _levels(search.limits, readings)
    winner, reason = _judge(search, levels)
    if search.fit and reason not in ("saturated", "most"):
        return _follow_trend(search, readings, levels)
    if not winner:
        return _descend(search, levels)
    if reason != "points" or (left == 1 and winner.count == 1):
        return winner.concurrency if winner.count == 1 else None
    if left == 1:
        # A new winner could not be measured again.
        return None
    below, above = _bracket(levels)
    return _narrow(below, above, left - 1) if above else _climb(search, levels)


def conclusion(search: Search, readings: Sequence[Measurement]) -> Conclusion:
    """Return the winner so far. No reading at its concurrency is past a limit."""
    levels = _levels(search.limits, readings)
    within = [level for level in levels if level.is_within]
    winner = best_of({level: Contender(level.throughput, max(level.shares), level.count > 1) for level in within})
    return Conclusion(winner.concurrency if winner else None, _judge(search, levels)[1])


def _levels(limits: Limits, readings: Sequence[Measurement]) -> list[_Level]:
    concurrencies = sorted({reading.concurrency for reading in readings})
    groups = [[reading for reading in readings if reading.concurrency == level] for level in concurrencies]
    shares = [[shares_of_limits(limits, reading) for reading in group] for group in groups]
    counts = [len(group) for group in groups]
    ttft, tpot = (never_falling([fmean(pair[which] for pair in pairs) for pairs in shares], counts) for which in (0, 1))
    levels = []
    for index, group in enumerate(groups):
        smoothed = (ttft[index], tpot[index])
        is_within = max(*smoothed, *map(max, shares[index])) <= 1
        throughput = fmean(reading.throughput for reading in group)
        levels.append(_Level(concurrencies[index], len(group), throughput, smoothed, is_within))
    # One slow point, such as a cold first one, must not hide every later point by raising their mean.
    if not any(level.is_within for level in levels):
        within = [
            reading for index, group in enumerate(groups) if max(map(max, shares[index])) <= 1 for reading in group
        ]
        if within:
            higher = [level for level in levels if level.concurrency > within[-1].concurrency]
            return _levels(limits, within) + higher
    return levels


def _bracket(levels: list[_Level]) -> tuple[_Level, _Level | None]:
    """Return the highest level within the limits, and the next one above it."""
    index = max(index for index, level in enumerate(levels) if level.is_within)
    return levels[index], levels[index + 1] if index + 1 < len(levels) else None


def _judge(search: Search, levels: list[_Level]) -> tuple[_Level | None, Reason]:
    within = [level for level in levels if level.is_within]
    if not within:
        return None, "unmet"
    top, above = _bracket(levels)
    best = max(level.throughput for level in within)
    halves = [level.throughput for level in within if 2 * level.concurrency <= top.concurrency]
    is_flat = bool(halves) and top.throughput < RISE * max(halves)
    if is_flat or best > CLEARLY_MORE * top.throughput * (RISE if top.count == 1 else 1):
        equals = [level for level in within if level.throughput >= _SAME * best]
        # The winner keeps its place unless its repeat was clearly worse.
        repeated = [level for level in within if level.count > 1 and level.throughput * RISE >= best]
        return (repeated or equals)[0], "saturated"
    if above:
        return top, "limit" if above.concurrency <= _just_above(top.concurrency) else "points"
    return top, "most" if top.concurrency >= search.most else "points"


def _just_above(concurrency: int) -> int:
    return max(concurrency + 1, int(concurrency * _BRACKET))


def _descend(search: Search, levels: list[_Level]) -> int | None:
    """Return what to try when nothing has met the limits."""
    lowest = levels[0]
    if lowest.concurrency == 1:
        # A near miss in the only reading may be noise, or a cold start.
        return 2 if len(levels) == 1 and search.most > 1 and max(lowest.shares) < 1.3 else None
    if len(levels) == 1:
        # By Little's law, so many requests were waiting for longer than the limit on TTFT allows.
        late = lowest.throughput * max(0, lowest.shares[0] - 1) * (search.limits.ttft or 0)
        guess = min(lowest.concurrency - late, lowest.concurrency / max(1, lowest.shares[1]) ** 2) / 1.15
        return max(1, int(guess), lowest.concurrency // 16)
    return max(1, lowest.concurrency // 2 ** (len(levels) - 1))


def _climb(search: Search, levels: list[_Level]) -> int:
    """Return what to try when nothing has broken a limit: a little past where one is expected to break."""
    top = levels[-1]
    share = max(top.shares)
    earlier = next((level for level in reversed(levels) if level.concurrency * 1.15 <= top.concurrency), None)
    if not earlier:
        # Near a limit, latency grows about as the square root of concurrency.
        step = min(4.0, share**-2 * _BRACKET ** len(levels)) if share else 4.0
        if share and top.concurrency == 1:
            # One request alone says little about load, and small points are cheap.
            step = 16.0
    else:
        span = math.log(top.concurrency / earlier.concurrency)
        is_scaling = top.throughput >= earlier.throughput * math.exp(0.6 * span)
        step = (8.0 if is_scaling else 3.0) if share else (4.0 if is_scaling else 2.0)
        for which in (0, 1):
            before, now = earlier.shares[which], top.shares[which]
            if 0 < before < now:
                step = min(step, math.exp(min(span * math.log(now) / math.log(before / now), 3.0)) * _BRACKET)
    return min(search.most, max(_just_above(top.concurrency), int(top.concurrency * step)))


def _narrow(below: _Level, above: _Level, points: int) -> int:
    """Return a concurrency between the two: where the limit is expected, as far as `points` allow a wrong guess."""
    low, high = below.concurrency, above.concurrency
    if above.count > 1:
        # A winner whose repeat was past a limit is right at that limit. A step within the noise would fail again.
        steps = [max(share, 1) * max(1 + noise, _BRACKET) for share, noise in zip(above.shares, LATENCY_NOISE)]
        step = steps[above.shares.index(max(above.shares))]
        if step < high / low:
            return max(low + 1, min(math.ceil(high / step), high - 1))
    guess = float(high)
    if above.shares[0] > 1 and below.shares[0]:
        # TTFT bends upwards when a queue forms, so it is interpolated on a logarithmic scale.
        guess = low * (high / low) ** (math.log(below.shares[0]) / math.log(below.shares[0] / above.shares[0]))
    if above.shares[1] > 1:
        guess = min(guess, low + (high - low) * (1 - below.shares[1]) / (above.shares[1] - below.shares[1]))
    guess = min(guess * 0.99, high / 1.02)
    if guess < low * 1.02:
        guess = _just_above(low)
    # Whichever side the limit turns out to be on, halving must still bracket it with the points that remain.
    reach = (_BRACKET - 0.005) ** (2 ** min(points - 1, 10))
    guess = min(max(guess, high / reach), low * reach) if high / low <= reach**2 else math.sqrt(low * high)
    return min(max(round(guess), low + 1), high - 1)


def _follow_trend(search: Search, readings: Sequence[Measurement], levels: list[_Level]) -> int | None:
    """Return where the readings' trend meets the limit, between the levels that are on one side beyond doubt."""
    doubts = [max((level.shares[which] - 1) / LATENCY_NOISE[which] for which in (0, 1)) for level in levels]
    if doubts[-1] < -3 and max(levels[-1].shares) < 0.9:
        return _climb(search, levels)
    if doubts[0] > 3 and (max(levels[0].shares) > 1.1 or levels[0].concurrency == 1):
        return _descend(search, levels)
    measured = [level.concurrency for level in levels]
    low = max([measured[0] / 2, *(level for index, level in enumerate(measured) if doubts[index] < -3)])
    high = min([measured[-1] * 1.5, *(level for index, level in enumerate(measured) if doubts[index] > 3)])
    low, high = low * (high / low) ** 0.05, high / (high / low) ** 0.1
    low = highest_within(search.limits, readings, low, high)
    if len(readings) >= max(4, search.points - 2):
        # Points at the limit may all prove to be past it, so one that is clearly within it is needed before the end.
        lower = (low * 0.995**step for step in range(40))
        safe = next((level for level in lower if trend(search.limits, readings, level, errors=2) <= 1), 0.9 * low)
        if not any(level.is_within and 0.93 * safe <= level.concurrency <= 1.005 * safe for level in levels):
            low = safe
    return max(1, min(int(low), search.most))
