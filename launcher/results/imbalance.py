"""Whether one of a role's workers was slower than the others, or the router loaded them unevenly.

Either way one worker holds more requests than the rest. It is slow if it was given no more than they were.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from launcher.results.first_token import Stretch

#: A worker is slow if it takes this many times as long as the others, and was given at most this many times as much.
_SLOWER, _NO_BUSIER = 1.5, 1.2
#: Routing is uneven if the busiest worker got this many times as many requests as the idlest.
_UNEVEN = 2.0
#: How many standard deviations a difference in counts must be, not to be chance.
_DEVIATIONS = 3
_FEWEST_REQUESTS = 3
#: For each role, the timers that show a worker's own pace, the best first, and what each measures.
_PACES = {
    "prefill": (("prefill", "to prefill a request"), ("request", "for a request")),
    "decode": (("token", "for each token"), ("request", "for a request")),
    "agg": (("token", "for each token"), ("request", "for a request")),
}


class Finding(NamedTuple):
    worker: str
    evidence: str


def slow_worker(workers: Sequence[Stretch], seconds: float, least_delay: float) -> Finding | None:
    """`seconds` is the point's length. A prefill that is slower by less than `least_delay` holds nothing back."""
    counts = _requests(workers, seconds)
    for timer, what in _PACES[workers[0].series.role] if counts else ():
        paces = {
            worker.series.name: pace
            for worker in workers
            if counts[worker.series.name] >= _FEWEST_REQUESTS and (pace := worker.seconds_each(timer))
        }
        if len(paces) < 2:
            continue
        slowest = max(paces, key=paces.__getitem__)
        usual = statistics.median(pace for name, pace in paces.items() if name != slowest)
        share = statistics.median(counts[name] for name in paces if name != slowest)
        is_felt = timer == "token" or paces[slowest] - usual >= least_delay
        if paces[slowest] >= _SLOWER * usual and counts[slowest] <= _NO_BUSIER * share + 1 and is_felt:
            others = "the others" if len(paces) > 2 else next(name for name in paces if name != slowest)
            evidence = f"{slowest} took {paces[slowest] * 1000:,.1f} ms {what} and {others} {usual * 1000:,.1f} ms"
            return Finding(slowest, f"{evidence}, with {counts[slowest]:,.0f} requests against {share:,.0f}")
        return None
    return None


def uneven_routing(workers: Sequence[Stretch], seconds: float) -> Finding | None:
    counts = _requests(workers, seconds)
    if not counts:
        return None
    busiest, idlest = (pick(workers, key=lambda worker: counts[worker.series.name]) for pick in (max, min))
    most, least = counts[busiest.series.name], counts[idlest.series.name]
    held = [_held(worker) for worker in (busiest, idlest)]
    # With so few requests at a time that they seldom meet, it costs nothing to send them all to one worker.
    is_felt = held[0] - held[1] >= 1.5 and held[0] >= _SLOWER * held[1]
    if most >= _UNEVEN * least and most - least >= _DEVIATIONS * math.sqrt(most + least) and is_felt:
        evidence = f"{busiest.series.name} served {most:,.0f} requests and {idlest.series.name} {least:,.0f}"
        return Finding(busiest.series.name, f"{evidence}, and they held {held[0]:,.1f} and {held[1]:,.1f} at a time")
    return None


def _requests(workers: Sequence[Stretch], seconds: float) -> dict[str, float]:
    """Return how many requests each worker finished, or nothing if they do not count them or there is only one."""
    rates = {worker.series.name: worker.rate("request_count") for worker in workers}
    return (
        {name: (rate or 0) * seconds for name, rate in rates.items()} if len(rates) > 1 and any(rates.values()) else {}
    )


def _held(worker: Stretch) -> float:
    """The time that its requests took, for each second, is how many it held."""
    return worker.rate("request_seconds") or worker.mean("in_flight") or 0
