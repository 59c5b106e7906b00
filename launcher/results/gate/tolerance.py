"""By how much a figure may be worse than its baseline: what the user allows, and what the repeats cannot tell apart."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from launcher.results.repeats import Repeats

KINDS = ("throughput", "ttft", "tpot", "e2el", "score")


@dataclass(frozen=True)
class Tolerance:
    """Shares of the baseline's value: one for all kinds of figure, and those that differ from it."""

    share: float
    by_kind: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def parse(text: str) -> Tolerance:
        """Read `3%` or `3%,ttft=15%`. A bare 0.03 could be meant in either way. Raises ValueError."""
        shares = {}
        for entry in text.split(","):
            found = re.fullmatch(r"\s*(?:(\w+)\s*=\s*)?([0-9]{0,4}\.?[0-9]{1,6})\s*%\s*", entry)
            if not found:
                raise ValueError(f"{entry.strip()!r} is no percentage; write 3%, or 3%,ttft=15%")
            if found[1] and found[1] not in KINDS:
                raise ValueError(f"there is no figure {found[1]!r}; use one of: {', '.join(KINDS)}")
            shares[found[1]] = float(found[2]) / 100
        if None not in shares:
            raise ValueError(f"{text!r} has no percentage for the other figures; write 3%,{text.strip()}")
        return Tolerance(shares.pop(None), shares)

    def of(self, kind: str) -> float:
        return self.by_kind.get(kind, self.share)

    def allowing_for_repeats(self, kind: str, metric: str, baseline: Repeats, current: Repeats) -> float:
        """Add half the spread of each side. A run that has become erratic must not excuse itself, so its half counts
        for no more than the baseline's half or the tolerance, whichever is larger.
        """
        before, now = ((repeats.spread(metric) or 0) / 2 for repeats in (baseline, current))
        return self.of(kind) + before + min(now, max(before, self.of(kind)))

    def __str__(self) -> str:
        others = ", ".join(f"{kind} {share * 100:g}%" for kind, share in self.by_kind.items())
        return f"{self.share * 100:g}%" + (f" ({others})" if others else "")
