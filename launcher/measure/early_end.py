"""Whether a point of sessions has failed so plainly that the rest of its time would be wasted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from launcher.measure.limits import Limits

#: The latencies that are limited, in the order of `Answered.late`, each with its name in a sentence.
_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "e2e_norm_tpot": "end-to-end interactivity"}
#: The share of the requests that may be past a limit.
_ALLOWED = {"median": 0.5, "p90": 0.1, "p99": 0.01}
#: The odds of a late request must be so many times those that are allowed, and more the earlier it is.
_PLAINLY = 1.5
#: A request is late if it is so many times past a limit. Those of one batch share their TPOT, so a little is no proof.
_LATE = 1.05
#: Nothing is concluded from fewer requests, or from under this share of the point's time.
_FEWEST, _SHORTEST = 20, 0.02
#: A point has collapsed if it answers under this share of the requests that fewer sessions got answered.
COLLAPSED_RATE = 0.75


class Answered(NamedTuple):
    """The requests since a point began. One that has waited past the limit on TTFT counts, and is late."""

    answers: int
    late: Sequence[int]
    waiting: int = 0


def has_waited_too_long(limits: Limits, seconds: float) -> bool:
    return seconds > _LATE * (limits.ttft or math.inf)


def lateness(limits: Limits, ttft: float, tpot: float, e2el: float, tokens: int) -> list[int]:
    """Return, as 0 or 1, whether one request was past each limit."""
    seconds, most = (ttft, tpot, e2el / max(tokens, 1)), limits.seconds
    return [int(own > _LATE * most.get(name, math.inf)) for name, own in zip(_LATENCIES, seconds)]


class EarlyEnd:
    """Tell it now and then how a point stands. Its first `settling` seconds are a first wave, and prove nothing."""

    def __init__(
        self, limits: Limits, seconds: float, settling: float, known_rate: float, starts_slowly: bool = False
    ) -> None:
        """`known_rate` is the most requests a second that fewer sessions have had, or 0."""
        self.limits, self.settling, self._allowed = limits, settling, _ALLOWED[limits.statistic or "median"]
        self._seconds, self._known_rate, self._starts_slowly, self._reached = seconds, known_rate, starts_slowly, 0.0
        self._seen: list[tuple[float, Answered]] = []
        self._recent = 0
        #: Why it should end, once it should.
        self.why: str | None = None

    def see(self, elapsed: float, answered: Answered) -> bool:
        """Return whether the point should end."""
        if self.why or elapsed < self.settling:
            return bool(self.why)
        self._seen.append((elapsed, answered))
        window = max(self.settling / 2, _SHORTEST * self._seconds)
        while self._recent + 1 < len(self._seen) and self._seen[self._recent + 1][0] <= elapsed - window:
            self._recent += 1
        since, before = self._seen[self._recent]
        if elapsed - since >= window:
            self.why = self._past_a_limit(elapsed, answered, before) or self._collapsed(
                elapsed - since, answered, before
            )
        return bool(self.why)

    def _past_a_limit(self, elapsed: float, now: Answered, before: Answered) -> str | None:
        """Both the whole point and its latest stretch must be past it, since a queue that clears is no failure."""
        odds = self._allowed / (1 - self._allowed) * _PLAINLY * math.sqrt(self._seconds / elapsed)
        first = self._seen[0][1]
        for index, name in enumerate(_LATENCIES.values()):
            waiting = now.waiting * (index == 0)
            late, lately = (now.late[index] - then.late[index] + waiting for then in (first, before))
            count, recent = (now.answers - then.answers + waiting for then in (first, before))
            if late >= _FEWEST and late > odds * (count - late) and lately > odds * (recent - lately):
                return f"{late / count:.0%} of its requests were past the limit on {name}"
        return None

    def _collapsed(self, seconds: float, now: Answered, before: Answered) -> str | None:
        count = now.answers - before.answers
        # A point that starts slowly has not collapsed, so it is held only to what it has reached itself.
        self._reached = max(self._reached, count / seconds)
        expected = seconds * (min(self._known_rate, self._reached) if self._starts_slowly else self._known_rate)
        # Requests come by chance, so a count varies by its square root.
        if count + 3 * math.sqrt(expected) < COLLAPSED_RATE * expected:
            return f"its throughput had collapsed to {count / expected:.0%} of what fewer sessions had"
        return None
