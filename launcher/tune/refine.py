"""Where TTFT binds: what a split would give if its noise were measured away.

TTFT varies by a tenth between points, and may rise only slowly with the load. A pick that is safe after a dozen points
can then lie far under the limit. The margin falls with the root of the points that are measured near it.
"""

import math

from launcher.measure.curves import DAILY_NOISE, Measurement, highest_within, shares_of_limits, trend
from launcher.measure.limits import Limits
from launcher.tune.answers import ERRORS, TOLERANCE, throughput_at
from launcher.tune.history import History, counted, readings_at
from launcher.tune.trials import SearchProblem, Split
from launcher.values import Value, replace

#: TTFT binds if it is at this share of its limit while TPOT has room.
_BINDS, _ROOM = 0.75, 0.985
#: TTFT is taken to grow at least as this power of the concurrency.
_LEAST_SLOPE = 0.3


class Reach(Value):
    """A split's best point, once so many more points have been measured."""

    split: Split
    predicted: Measurement
    tokens_per_gpu: float
    #: The limits to aim at, which leave the margin that will then be needed.
    aim: Limits


def reach_of(
    problem: SearchProblem, history: History, split: Split, tpot_ms: float | None, points: int
) -> Reach | None:
    """Return None unless TTFT is what holds the split back."""
    limits = problem.limits(tpot_ms)
    own = (one for one in counted(history) if one.trial.split == split and not one.trial.is_profile)
    every = (reading for outcome in own for reading in readings_at(outcome, problem.osl))
    readings = [one for one in every if max(shares_of_limits(limits, one)) <= 2]
    if not (limits.ttft and readings):
        return None
    levels = sorted(one.concurrency for one in readings)
    middle, of_ttft = levels[len(levels) // 2], Limits(limits.ttft)
    share = trend(of_ttft, readings, middle)
    if share < _BINDS or trend(Limits(None, limits.tpot), readings, middle) > _ROOM:
        return None
    margin = ERRORS * DAILY_NOISE["ttft"] / math.sqrt(points + len(readings) / 2)
    aim = replace(limits, ttft=limits.ttft * TOLERANCE * math.exp(-margin), tpot=limits.tpot and 0.995 * limits.tpot)
    furthest = middle * max((aim.ttft or 0) / limits.ttft / share, 1) ** (1 / _LEAST_SLOPE)
    level = max(round(highest_within(aim, readings, levels[0] / 1.2, furthest)), 1)
    nearest = min(readings, key=lambda one: abs(math.log(one.concurrency / level)))
    rate = throughput_at(readings, nearest.concurrency) * (level / nearest.concurrency) ** 0.6
    return Reach(split, replace(nearest, concurrency=level, throughput=rate), problem.tokens_per_gpu(split, rate), aim)
