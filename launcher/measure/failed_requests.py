"""Counts a point's failed requests by their reason."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

FAILURE_REASONS = "failure_reasons"
#: Lengths, addresses and requests' ids differ between failures of one reason. The status does not.
_PARTICULARS = re.compile(r"(?<!HTTP )\b[a-zA-Z-]{0,40}[0-9][\w-]{0,80}")
_MOST_REASONS, _MOST_SAID = 10, 3


def failure_keys(errors: Iterable[tuple[str, int]]) -> dict[str, Any]:
    """Return a result's keys for some errors, each with its count. The first of a reason stands for all."""
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for error, count in errors:
        # An error is cut to a length, so its end differs with the numbers before it.
        counts[examples.setdefault(_PARTICULARS.sub("", error)[:120], error)] += count
    reasons = [{"count": count, "error": error} for error, count in counts.most_common(_MOST_REASONS)]
    return {"first_error": next(iter(counts), None), **({FAILURE_REASONS: reasons} if reasons else {})}


def spoken_reasons(result: Mapping[str, Any]) -> str:
    """Return the commonest reasons in words, or nothing."""
    reasons = result.get(FAILURE_REASONS) or []
    if len(reasons) < 2:
        return f"the first: {reasons[0]['error']}" if reasons else ""
    said = [f"{one['count']:,} like: {one['error']}" for one in reasons[:_MOST_SAID]]
    rest = round(result["failed"]) - sum(one["count"] for one in reasons[:_MOST_SAID])
    return "; ".join(said + [f"{rest:,} for other reasons"] * (rest > 0))
