"""Limits on latency: those that the user gives to the report, and those that a result carries from its recipe."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace

from launcher.programs.bench.result_files import LIMIT_KEYS, LIMIT_STATISTIC, number
from launcher.results.collect import Point

STATISTICS = ("median", "mean", "p90", "p99")


@dataclass(frozen=True)
class Limits:
    """Upper limits in seconds on latencies. They apply to one `statistic`, such as `p99`; by default the median."""

    ttft: float | None = None
    tpot: float | None = None
    e2el: float | None = None
    statistic: str | None = None
    #: Whether they are a job's own `benchmark.limits`.
    is_own: bool = field(default=False, compare=False)

    @property
    def seconds(self) -> dict[str, float]:
        named = {"ttft": self.ttft, "tpot": self.tpot, "e2el": self.e2el}
        return {name: most for name, most in named.items() if most}

    def metric(self, name: str) -> str:
        """Return the key of the figure that the limit on `name` applies to."""
        return f"{self.statistic or 'median'}_{name}"

    def strain(self, point: Point) -> float:
        """Return the largest share of a limit that a point uses. A latency that was not measured meets no limit."""
        shares = (point.metrics.get(self.metric(name), math.inf) / most for name, most in self.seconds.items())
        return max(shares, default=0)

    def with_interactivity(self, least: float | None) -> Limits:
        """Add a floor on one user's tokens a second, which is a limit on TPOT."""
        return replace(self, tpot=min(self.tpot or math.inf, 1 / least)) if least else self

    def for_point(self, point: Point) -> Limits | None:
        """Return these limits if there are any, or else those of the point's recipe, or else None."""
        if self.seconds:
            return self if self.statistic else replace(self, statistic="median")
        ttft, tpot = (number(point.result.get(LIMIT_KEYS[name])) for name in ("ttft", "tpot"))
        statistic = self.statistic or point.result.get(LIMIT_STATISTIC)
        own = Limits(ttft, tpot, None, statistic if statistic in STATISTICS else "median", is_own=True)
        return own if own.seconds else None

    def __str__(self) -> str:
        limits = (f"{name.upper()} <= {most * 1000:,g} ms" for name, most in self.seconds.items())
        return f"{self.statistic or 'median'} {' and '.join(limits)}"


def parse_time(text: str) -> float | None:
    """Return the seconds in `2s` or `25ms`, or None if it is no time. A bare number is in milliseconds."""
    match = re.fullmatch(r"([0-9]{0,12}\.?[0-9]{1,12}) *(ms|s)?", text)
    return float(match[1]) / (1 if match[2] == "s" else 1000) or None if match else None
