"""What the workers' samples say of a point: where its time to the first token went, and which worker stood out."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from launcher.results.series import Series

#: The parts of the time to the first token, and what the report calls them.
PARTS = {
    "waiting": "waiting",
    "prefill": "prefill",
    "transfer": "KV transfer",
    "waiting_for_decode": "waiting for decode",
    "other": "other",
}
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


class Stretch(NamedTuple):
    """A worker's samples from one point."""

    series: Series
    samples: range

    def mean(self, gauge: str) -> float | None:
        return self.series.mean(gauge, self.samples)

    def rate(self, counter: str) -> float | None:
        return self.series.rate(counter, self.samples)

    def seconds_each(self, timer: str) -> float | None:
        return self.series.seconds_each(timer, self.samples)


@dataclass(frozen=True)
class FirstToken:
    """Mean seconds for each request. None is not known, and an aggregated job has neither of the last two."""

    total: float
    waiting: float | None = None
    prefill: float | None = None
    transfer: float | None = None
    waiting_for_decode: float | None = None

    @property
    def parts(self) -> dict[str, float | None]:
        """`other` is the rest: the router, the tokenizer, the network, and any part that is not known."""
        known = {name: getattr(self, name) for name in PARTS if name != "other"}
        return known | {"other": max(self.total - math.fsum(filter(None, known.values())), 0)}


def first_token(total: float, rate: float, readers: Sequence[Stretch], writers: Sequence[Stretch]) -> FirstToken | None:
    """`readers` are the prefill or aggregated workers, `writers` the decode workers, and `rate` requests a second."""
    waiting = _either(mean_time(readers, "queue"), _by_length(readers, "queued", rate))
    # Without this, nothing tells how much of a wait at decode was really a wait for prefill.
    if waiting is None:
        return None
    if not writers:
        return FirstToken(total, waiting, mean_time(readers, "prefill"))
    transfer = _either(mean_time(readers, "transfer"), _by_length(readers, "transferring", rate))
    queue, allocation = mean_time(writers, "queue"), mean_time(writers, "allocation")
    for_decode = _by_length(writers, "queued", rate) if queue is None else queue + (allocation or 0)
    if transfer is None and (pulled := mean_time(writers, "transfer")) is not None:
        # A decode worker that fetches the KV cache itself keeps the request in its queue meanwhile.
        transfer, for_decode = pulled, for_decode and max(for_decode - pulled, 0)
    return FirstToken(total, waiting, mean_time(readers, "prefill"), transfer, for_decode)


def mean_time(workers: Sequence[Stretch], timer: str) -> float | None:
    counts = [worker.rate(f"{timer}_count") or 0 for worker in workers]
    return math.fsum(worker.rate(f"{timer}_seconds") or 0 for worker in workers) / sum(counts) if any(counts) else None


def total_of(workers: Sequence[Stretch], gauge: str) -> float | None:
    means = [worker.mean(gauge) for worker in workers]
    return math.fsum(filter(None, means)) if means and None not in means else None


def _by_length(workers: Sequence[Stretch], gauge: str, rate: float) -> float | None:
    """Little's law: the mean wait is the queue's mean length over the rate at which requests pass."""
    length = total_of(workers, gauge)
    return length / rate if length is not None and rate else None


def _either(first: float | None, second: float | None) -> float | None:
    return second if first is None else first


class Imbalance(NamedTuple):
    worker: str
    evidence: str


def slow_worker(workers: Sequence[Stretch], seconds: float, least_delay: float) -> Imbalance | None:
    """`seconds` is the point's length. A prefill that is slower by less than `least_delay` holds nothing back.

    A slow worker and uneven routing both make one worker hold more requests. It is slow if it was given no more.
    """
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
            return Imbalance(slowest, f"{evidence}, with {counts[slowest]:,.0f} requests against {share:,.0f}")
        return None
    return None


def uneven_routing(workers: Sequence[Stretch], seconds: float) -> Imbalance | None:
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
        return Imbalance(busiest.series.name, f"{evidence}, and they held {held[0]:,.1f} and {held[1]:,.1f} at a time")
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
