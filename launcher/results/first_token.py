"""Where a point's time to the first token went, by the workers' own timers or else by the lengths of their queues."""

from __future__ import annotations

import math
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
