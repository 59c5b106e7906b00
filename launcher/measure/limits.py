"""Limits on latency, and the one rule for the best point within them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from launcher.holes import T
from launcher.values import Value, replace

STATISTICS = ("median", "mean", "p90", "p99")
#: The keys in which a result carries its recipe's `benchmark.limits`. InferenceX would publish a key that ends in `ms`,
#: or that has `tpot` in it, as a measurement.
LIMIT_KEYS = {
    "ttft": "limit_first_token_seconds",
    "tpot": "limit_per_token_seconds",
    "e2e_norm_tpot": "limit_e2e_per_token_seconds",
}
LIMIT_STATISTIC = "limit_statistic"
#: Another concurrency beats the winner of a search only with this many times its throughput.
CLEARLY_MORE = 1.15


class Limits(Value):
    """Upper limits in seconds on latencies. They apply to one `statistic`, such as `p99`; by default the median."""

    ttft: float | None = None
    tpot: float | None = None
    e2el: float | None = None
    statistic: str | None = None
    #: A whole request's time for each token of its answer, which is 1 / its end-to-end interactivity.
    e2e_norm_tpot: float | None = None
    #: Whether they are a job's own `benchmark.limits`.
    is_own: bool = field(default=False, compare=False)

    @property
    def seconds(self) -> dict[str, float]:
        named = {"ttft": self.ttft, "tpot": self.tpot, "e2el": self.e2el, "e2e_norm_tpot": self.e2e_norm_tpot}
        return {name: most for name, most in named.items() if most}

    @staticmethod
    def in_ms(ttft: float | None = None, tpot: float | None = None) -> Limits:
        return Limits(ttft / 1000 if ttft else None, tpot / 1000 if tpot else None)

    def ms(self, name: str) -> float:
        """Return a limit in milliseconds, which is infinite if it is not set."""
        return self.seconds.get(name, math.inf) * 1000

    def metric(self, name: str) -> str:
        """Return the key of the figure that the limit on `name` applies to."""
        return f"{self.statistic or 'median'}_{name}"

    def strain(self, latencies: Mapping[str, float]) -> float:
        """Return the largest share of a limit that a point uses. A latency that was not measured meets no limit."""
        return max(self._shares(latencies).values(), default=0)

    def broken(self, latencies: Mapping[str, float]) -> list[str]:
        """Return the keys of the figures that are past their limit."""
        return [key for key, share in self._shares(latencies).items() if share > 1]

    def _shares(self, latencies: Mapping[str, float]) -> dict[str, float]:
        judged = ((self.metric(name), most) for name, most in self.seconds.items())
        return {key: latencies.get(key, math.inf) / most for key, most in judged}

    @property
    def as_keys(self) -> dict[str, Any]:
        """As a result carries them, so that the report has them wherever the file is copied."""
        given = {LIMIT_KEYS[name]: most for name, most in self.seconds.items()}
        return {**given, LIMIT_STATISTIC: self.statistic} if given else {}

    def with_interactivity(self, least: float | None, end_to_end: float | None = None) -> Limits:
        """Add floors on one user's tokens a second: from the first token on, and with the wait for that."""
        tpot = min(self.tpot or math.inf, 1 / least) if least else self.tpot
        return replace(self, tpot=tpot, e2e_norm_tpot=1 / end_to_end if end_to_end else self.e2e_norm_tpot)

    def or_own(self, result: Mapping[str, Any]) -> Limits | None:
        """Return these limits if there are any, or else those that a result carries, or else None."""
        if self.seconds:
            return self if self.statistic else replace(self, statistic="median")
        ttft, tpot, whole = map(result.get, LIMIT_KEYS.values())
        statistic = self.statistic or result.get(LIMIT_STATISTIC)
        own = Limits(ttft, tpot, None, statistic if statistic in STATISTICS else "median", whole, is_own=True)
        return own if own.seconds else None

    def __str__(self) -> str:
        limits = (
            f"end-to-end interactivity >= {1 / most:,g} tokens/s"
            if name == "e2e_norm_tpot"
            else f"{name.upper()} <= {most * 1000:,g} ms"
            for name, most in self.seconds.items()
        )
        return f"{self.statistic or 'median'} {' and '.join(limits)}"


def parse_time(text: str) -> float | None:
    """Return the seconds in `2s` or `25ms`, or None if it is no time. A bare number is in milliseconds."""
    match = re.fullmatch(r"([0-9]{0,12}\.?[0-9]{1,12}) *(ms|s)?", text)
    return float(match[1]) / (1 if match[2] == "s" else 1000) or None if match else None


class Contender(Value):
    """A load that was measured on one deployment, once or more often."""

    throughput: float
    #: The largest share of a limit that it uses.
    strain: float
    #: Whether a search measured it again, or has other proof that it is within the limits by more than luck.
    is_confirmed: bool = False


def best_of(contenders: Mapping[T, Contender]) -> T | None:
    """Return the one with the most throughput within the limits.

    A search measures many points of nearly equal throughput, and the highest of those is mostly luck. So one that is
    confirmed wins, unless another has clearly more.
    """
    within = {key: one for key, one in contenders.items() if one.strain <= 1}
    least = max((one.throughput for one in within.values()), default=0) / CLEARLY_MORE
    confirmed = [key for key, one in within.items() if one.is_confirmed and one.throughput >= least]
    return max(confirmed or within, key=lambda key: (within[key].throughput, -within[key].strain), default=None)
