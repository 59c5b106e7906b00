"""What each worker did over time, read from a job's samples of metrics and named the same for every engine."""

from __future__ import annotations

import math
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from launcher.measure.cache_use import Counts
from launcher.measure.conditions import Span
from launcher.measure.metrics import role_of
from launcher.plan import ROLES, Signals
from launcher.results.runs import Run

#: The pages of a worker are asked at once, and all answer within about so many seconds.
_ROUND_SECONDS = 0.25


class Series:
    """One worker's figures at each of `times`. NaN stands for one that it did not have then.

    Gauges: `in_flight`, `running`, `queued`, `transferring` and `kv_usage`. Counters: `tokens`, `preemptions`,
    `cached_tokens`, `cacheable_tokens`, the hits of each tier, and those of `TIMERS`. See `figures_of`.
    """

    def __init__(self, name: str, times: array[float], values: dict[str, array[float]]) -> None:
        self.name, self.role, self.times, self.values = name, role_of(name), times, values

    def during(self, span: Span) -> range:
        return range(bisect_left(self.times, span.start), bisect_right(self.times, span.end))

    def end_of_round(self, sample: int) -> int:
        """Each page of a worker, and each node's, adds a sample. Return the one in which all are as new as this."""
        return bisect_right(self.times, self.times[min(sample, len(self.times) - 1)] + _ROUND_SECONDS) - 1

    def mean(self, gauge: str, samples: range) -> float | None:
        return math.fsum(known) / len(known) if (known := self._known(gauge, samples)) else None

    def peak(self, gauge: str, samples: range) -> float | None:
        return max(self._known(gauge, samples), default=None)

    def _known(self, gauge: str, samples: range) -> list[float]:
        return list(filter(math.isfinite, self.values.get(gauge, array("d"))[samples.start : samples.stop]))

    def growth(self, counter: str, samples: range) -> float | None:
        """Return by how much a counter grew, from the sample before these to their last."""
        if counter not in self.values or not samples:
            return None
        first, last = (self.values[counter][at] for at in (max(samples.start - 1, 0), samples.stop - 1))
        # A counter is not there until it has counted something, and falls when its worker restarts.
        grown = last - (0 if math.isnan(first) else first)
        return grown if grown >= 0 else None

    def counts_at(self, sample: int, names: Iterable[str]) -> Counts:
        found = {name: self.values[name][sample] if name in self.values else math.nan for name in names}
        return {name: None if math.isnan(value) else value for name, value in found.items()}

    def rate(self, counter: str, samples: range) -> float | None:
        grown = self.growth(counter, samples)
        seconds = self.times[samples.stop - 1] - self.times[max(samples.start - 1, 0)] if samples else 0
        return grown / seconds if grown is not None and seconds > 0 else None

    def ratio(self, above: str, below: str, samples: range) -> float | None:
        part, whole = self.growth(above, samples), self.growth(below, samples)
        return part / whole if part is not None and whole else None

    def seconds_each(self, timer: str, samples: range) -> float | None:
        return self.ratio(f"{timer}_seconds", f"{timer}_count", samples)


def read_series(run: Run) -> list[Series]:
    """Return the series of each worker that the run's job has ever had, prefill first."""
    return [series for series in every_series(run) if series.role in ROLES]


def every_series(run: Run) -> list[Series]:
    """Return the workers' series, and then those of the routers and the Mooncake master."""
    try:
        info = run.metrics_file.stat()
    except OSError:
        return []
    return list(
        _read(
            run.metrics_file,
            (info.st_ino, info.st_size, info.st_ctime_ns),
            tuple(sorted(run.history.sampler_starts)),
            run.signals,
        )
    )


@lru_cache(maxsize=1)
def _read(file: Path, stamp: object, restarts: Sequence[float], signals: Signals) -> list[Series]:
    """All of a job's benchmarks share one long file, so it is read again only when its `stamp` has changed."""
    from launcher.results.sample_file import read_samples

    return [Series(*one) for one in read_samples(file, restarts, signals)]
