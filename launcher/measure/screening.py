"""The search behind `concurrencies: auto` for sessions, whose points take up to an hour.

Short screens bracket the edge: the most sessions before a limit breaks, throughput stops rising, or the caches
collapse. Full points then start a little under it, and only one of those can win. Every answer depends on the readings
alone.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

from launcher.measure.auto import Conclusion, Reason, Search
from launcher.measure.curves import RISE, Measurement, shares_of_all_limits, strain
from launcher.measure.early_end import COLLAPSED_RATE

#: Where it starts if nothing was predicted.
FIRST_SESSIONS = 8
#: The first third of a screen is its first wave, and is left out of its figures.
SETTLING = 1 / 3
#: A screen lasts this share of a full point, or for so many of a session's pauses, but for half of a point at most.
_SCREEN_SHARE, _SCREEN_PAUSES = 0.1, 12
#: Screens end once the edge lies between concurrencies this far apart, or between shares of a limit this near to it.
_BRACKET, _NEAR_LIMIT = 1.08, 1.07
#: Shares of the sessions that wait for a first token: too few for a cliff or a full pool, and a sign of one.
_FEW_WAITING, _MANY_WAITING = 0.03, 0.25
#: The steps away from the first concurrency, until the edge is bracketed.
_STEPS = (1.3, 1.7, 3.0, 4.0)
#: A screen ends before its sessions are as long, and its caches as full, as they become. So its edge is too high.
KINDNESS = 1.04
#: For the same reason, its throughput may be this share above that of a healthy full point.
_SCREENS_LEAD = 0.1
#: Another full point is measured if it promises this many times the throughput.
_WORTH = 1.02
#: It aims at these shares of the concurrency that reaches each limit. Near a cliff, one hour is not like the next.
_AIMS = (0.975, 0.992, 0.985)
#: Where the screens do not show how TTFT rises, it goes higher only from under this share of its limit.
_FAR_FROM_A_CLIFF = 0.3
#: On logarithmic scales against concurrency: the least, usual and most slope of TTFT, TPOT and the two together.
_SLOPES = ((0.6, 4.0, 12.0), (0.25, 0.6, 1.5), (0.4, 1.5, 8.0))


class NextPoint(NamedTuple):
    concurrency: int
    is_screen: bool
    #: The most requests a second that fewer sessions have had, by which it is seen to have collapsed.
    known_rate: float


class Edge(NamedTuple):
    """The last reading that is worth having, and the first that is not."""

    below: Measurement | None
    above: Measurement | None


def screen_seconds(full_seconds: float, mean_pause: float) -> float:
    return min(max(_SCREEN_SHARE * full_seconds, _SCREEN_PAUSES * mean_pause), full_seconds / 2)


def next_point(search: Search, readings: Sequence[Measurement]) -> NextPoint | None:
    """Return what to measure next, or None when the search is done."""
    screens, full = _stages(search, readings)
    level = None if full else _next_screen(search, screens)
    is_screen = level is not None
    if not (level := level or _next_full(search, screens, full)):
        return None
    lower = (one.throughput for one in readings if one.concurrency < level and not one.ended_early)
    return NextPoint(level, is_screen, max(lower, default=0))


def conclusion(search: Search, readings: Sequence[Measurement]) -> Conclusion:
    screens, full = _stages(search, readings)
    winner, edge = best_within(search, full), edge_of(search, screens)
    if not winner:
        return Conclusion(None, "screened" if edge.below and not search.full_points else "unmet")
    above = edge_of(search, [winner, *(one for one in readings if one.concurrency > winner.concurrency)]).above
    reason: Reason = "most" if max(one.concurrency for one in readings) >= search.most else "points"
    # With no screens, nothing above the winner need have been measured.
    reason = "limit" if strain(search.limits, winner) * _NEAR_LIMIT >= 1 else reason
    if above:
        has_collapsed = above.throughput < COLLAPSED_RATE * winner.throughput
        reason = "limit" if strain(search.limits, above) > 1 else "collapsed" if has_collapsed else "saturated"
    is_lowest = all(one.concurrency >= winner.concurrency for one in full)
    return Conclusion(winner.concurrency, "points" if is_lowest and _outdone_by(search, screens, winner) else reason)


def best_within(search: Search, readings: Sequence[Measurement]) -> Measurement | None:
    within = (one for one in readings if not one.ended_early and strain(search.limits, one) <= 1)
    return max(within, key=lambda one: one.throughput, default=None)


def edge_of(search: Search, readings: Sequence[Measurement]) -> Edge:
    good: list[Measurement] = []
    for one in sorted(readings, key=lambda one: one.concurrency):
        if one.ended_early or strain(search.limits, one) > 1 or any(_gains_nothing(lower, one) for lower in good):
            return Edge(good[-1] if good else None, one)
        good.append(one)
    return Edge(good[-1] if good else None, None)


def sessions_at_edge(search: Search, screens: Sequence[Measurement]) -> float:
    """Return the most sessions that the screens vouch for, or 0."""
    below, above = edge_of(search, screens)
    if not below:
        return 0
    if not above or strain(search.limits, above) > 1:
        return _crossing(search, below, above) if above and not _gains_nothing(below, above) else below.concurrency
    good = [one for one in screens if one.concurrency <= below.concurrency]
    most = max(one.throughput for one in good)
    return geometric_mean([one.concurrency for one in good if one.throughput >= 0.98 * most])


def _gains_nothing(lower: Measurement, higher: Measurement) -> bool:
    """Whether throughput has stopped rising between the two, by more than chance."""
    wanted = lower.throughput * RISE ** math.log2(higher.concurrency / lower.concurrency)
    return bool(higher.throughput * (1 + _chance(lower)) < wanted)


def _chance(reading: Measurement) -> float:
    """Return the share by which its count of requests may be off."""
    return max(0.02, 1.5 / math.sqrt(max(reading.throughput * reading.seconds, 1)))


def _stages(search: Search, readings: Sequence[Measurement]) -> tuple[Sequence[Measurement], Sequence[Measurement]]:
    """Return the screens, and the points that were to be full. One of those that ended early is marked as a screen."""
    count = 0
    while count < len(readings) and readings[count].is_screen and _next_screen(search, readings[:count]):
        count += 1
    return readings[:count], readings[count:]


def _next_screen(search: Search, screens: Sequence[Measurement]) -> int | None:
    if len(screens) >= min(search.screens, search.points - bool(search.full_points)):
        return None
    if not screens:
        return min(search.first, search.most)
    below, above = edge_of(search, screens)
    step = _STEPS[min(len(screens), len(_STEPS)) - 1]
    if not below:
        assert above
        return max(int(above.concurrency / step), 1) if above.concurrency > 1 else None
    lowest = min(screens, key=lambda one: one.concurrency)
    if lowest.concurrency > 1 and _may_be_past_the_top(search, lowest, below if below is not lowest else above):
        return max(int(lowest.concurrency / step), 1)
    low, used = below.concurrency, strain(search.limits, below)
    if not above:
        step = _STEPS[-1] if search.first <= FIRST_SESSIONS and used < 0.5 else step
        # Near a limit, a latency grows at least as the root of the concurrency.
        step = min(step, max(used, 0.1) ** -2 * _BRACKET)
        return min(math.ceil(low * step), search.most) if low < search.most else None
    high, is_limit = above.concurrency, strain(search.limits, above) > 1 and not _gains_nothing(below, above)
    if high <= max(low + 1, low * _BRACKET) or (is_limit and used * _NEAR_LIMIT >= 1 >= _past(search, above)):
        return None
    guess = _crossing(search, below, above) if is_limit else math.sqrt(low * high)
    quarter = (high / low) ** 0.25
    return min(max(round(min(max(guess, low * quarter), high / quarter)), low + 1), high - 1)


def _may_be_past_the_top(search: Search, lowest: Measurement, higher: Measurement | None) -> bool:
    """Past a cliff, throughput is level too. Only a limit on the wait shows at once that a screen is there."""
    waiting = lowest.throughput * (lowest.ttft_ms or 0) / 1000 / lowest.concurrency
    is_wait_limited = bool(search.limits.ttft or search.limits.e2e_norm_tpot)
    if not higher or waiting < (_MANY_WAITING if is_wait_limited else _FEW_WAITING):
        return waiting > _MANY_WAITING and not is_wait_limited
    return bool(higher.throughput < lowest.throughput * (higher.concurrency / lowest.concurrency) ** 0.4)


def _past(search: Search, reading: Measurement) -> float:
    return math.inf if reading.ended_early else strain(search.limits, reading) / _NEAR_LIMIT


def _crossing(search: Search, below: Measurement, above: Measurement) -> float:
    """Return the concurrency between the two at which the first limit is reached."""
    pairs = zip(*(shares_of_all_limits(search.limits, one) for one in (below, above)))
    parts = (math.log(low) / math.log(low / high) for low, high in pairs if low and high > 1)
    return float(below.concurrency * (above.concurrency / below.concurrency) ** min(parts, default=0))


def _next_full(search: Search, screens: Sequence[Measurement], full: Sequence[Measurement]) -> int | None:
    edge = sessions_at_edge(search, screens) if search.screens else min(search.first, search.most)
    attempts = min(2 * search.full_points, search.points - len(screens)) - len(full)
    left = min(search.full_points - sum(not one.ended_early for one in full), attempts)
    if not edge or left <= 0:
        return None
    is_open = not edge_of(search, screens).above if screens else search.first >= search.most
    if not full:
        return max(round(edge / (1 if is_open else KINDNESS)), 1)
    winner = best_within(search, full)
    if not winner:
        lowest = min(full, key=lambda one: one.concurrency)
        # The last chance of an answer is not spent near the limit.
        caution = 0.96 if left == 1 else 1
        step = 0.92 ** len(full) if lowest.ended_early else min(max(_room(search, screens, lowest), 0.8), 0.985)
        return max(int(lowest.concurrency * step * caution), 1) if lowest.concurrency > 1 else None
    own, tried = winner.concurrency, sorted(one.concurrency for one in full)
    if own == tried[0] and (better := _outdone_by(search, screens, winner)):
        # The last full point must be safe, and an earlier one may look for the cliff.
        safe = better.concurrency / KINDNESS
        return max(int(min(safe if left == 1 else math.sqrt(safe * own), own / _BRACKET)), 1)
    if own == tried[0] and own > 1 and not search.limits.ttft and _has_sagged(screens, winner):
        return int(own / _BRACKET) or 1
    most = own * min(_room(search, screens, winner), _STEPS[0])
    if above := min((one for one in full if one.concurrency > own), key=lambda one: one.concurrency, default=None):
        is_smooth = not above.ended_early and strain(search.limits, above) > 1
        most = _crossing(search, winner, above) * 0.99 if is_smooth else min(most, math.sqrt(own * above.concurrency))
    elif not (_is_held_by_limit(search, screens) or _were_too_harsh(screens, winner)):
        # A cliff may be anywhere above, and one hour near it passes by luck.
        most = min(most, edge) if shares_of_all_limits(search.limits, winner)[0] < _FAR_FROM_A_CLIFF else own
    level = min(int(most), search.most)
    return level if level not in tried and (level / own) ** _rise(screens, own) > _WORTH else None


def _is_held_by_limit(search: Search, screens: Sequence[Measurement]) -> bool:
    """Whether the screens' edge is a limit that is reached gradually. Full points may then find it higher."""
    below, above = edge_of(search, screens)
    return bool(below and above and not above.ended_early and not _gains_nothing(below, above))


def _were_too_harsh(screens: Sequence[Measurement], reading: Measurement) -> bool:
    """Whether a full point's requests waited far less than those of the screens near it, as after a first wave."""
    near = [one.ttft_ms or 0 for one in screens if 1 / _STEPS[0] <= one.concurrency / reading.concurrency <= _BRACKET]
    return (reading.ttft_ms or math.inf) < 0.5 * min(near, default=0)


def _outdone_by(search: Search, screens: Sequence[Measurement], reading: Measurement) -> Measurement | None:
    """Return the best screen of fewer sessions, if a full point fell so far short of it that it is past a cliff."""
    best = best_within(search, [one for one in screens if one.concurrency < reading.concurrency])
    return best if best and reading.throughput * (1 + max(_chance(best), _SCREENS_LEAD)) < best.throughput else None


def _has_sagged(screens: Sequence[Measurement], reading: Measurement) -> bool:
    """Whether a full point's requests waited much longer than at the screens above it, as on the way to a collapse."""
    near = [one for one in screens if one.concurrency >= reading.concurrency and one.throughput > reading.throughput]
    nearest = min(near, key=lambda one: one.concurrency, default=None)
    expected = nearest.throughput * (reading.concurrency / nearest.concurrency) ** 0.5 if nearest else 0
    return bool(nearest and reading.throughput < 0.97 * expected and (reading.ttft_ms or 0) > (nearest.ttft_ms or 0))


def _room(search: Search, screens: Sequence[Measurement], reading: Measurement) -> float:
    """Return by what factor its concurrency may change until a limit is reached. The screens give the slopes."""
    factors = [math.inf]
    for which, share in enumerate(shares_of_all_limits(search.limits, reading)):
        if share:
            known = {one.concurrency: shares_of_all_limits(search.limits, one)[which] for one in screens}
            least, usual, most = _SLOPES[which]
            whole = {one.concurrency for one in screens if not one.ended_early}
            slope = _slope({level: known[level] for level in whole}, reading.concurrency)
            factors.append(_AIMS[which] * share ** (-1 / min(max(usual if slope is None else slope, least), most)))
    return min(factors)


def _rise(screens: Sequence[Measurement], level: int) -> float:
    slope = _slope({one.concurrency: one.throughput for one in screens if not one.ended_early}, level)
    return min(max(0.7 if slope is None else slope, 0.3), 1)


def _slope(figures: dict[int, float], level: int) -> float | None:
    """Return the slope on logarithmic scales of the figures near a concurrency, if they are far enough apart."""
    near = [(math.log(own), math.log(figure)) for own, figure in figures.items() if figure and 0.6 < own / level < 1.4]
    if not near or max(near)[0] - min(near)[0] < 0.1:
        return None
    mean_x, mean_y = (sum(values) / len(near) for values in zip(*near))
    return float(sum((x - mean_x) * (y - mean_y) for x, y in near) / sum((x - mean_x) ** 2 for x, _ in near))
