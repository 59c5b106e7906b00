"""What a job knows of its points and their client cannot, and how that is written into a result.

The supervisor keeps it in a file beside the results. pdctl's clients read it as each point ends, and the supervisor
adds it to every result when the benchmark is over, whichever client wrote that.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from launcher.measure.marks import in_order
from launcher.measure.point import DISTURBED, MODEL, Point
from launcher.values import Value

CONDITIONS_FILE = ".conditions.json"


class Span(NamedTuple):
    """A stretch of time, in seconds since 1970."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def overlaps(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end


class Incident(NamedTuple):
    span: Span
    sentence: str


class Conditions(Value):
    #: What tells the model's weights from others: their fingerprint, or else their revision.
    model: str = ""
    marks: tuple[str, ...] = ()
    incidents: tuple[Incident, ...] = ()

    def dumps(self) -> str:
        return json.dumps(vars(self))

    @staticmethod
    def loads(data: bytes) -> Conditions:
        stored = json.loads(data)
        incidents = tuple(Incident(Span(*span), sentence) for span, sentence in stored["incidents"])
        return Conditions(stored["model"], tuple(stored["marks"]), incidents)


def stated_span(result: Mapping[str, Any]) -> Span | None:
    """Return when a result says that it was measured."""
    span = Span(result.get("benchmark_start_time_unix", 0), result.get("benchmark_end_time_unix", 0))
    return span if 0 < span.start < span.end else None


def marking_keys(point: Point, model: str, marks: Iterable[str], incidents: Iterable[str]) -> dict[str, Any]:
    """Return the keys by which a point's file says what it is, with these marks and incidents beside its own."""
    sentences = list(dict.fromkeys((*point.incidents, *incidents)))
    every, key = in_order(point.marks, marks, ["disturbed"] * bool(sentences)), point.key
    key = key._replace(model=key.model or model)
    keys: dict[str, Any] = {"workload_key": str(key), MODEL: key.model, "marks": list(every), "incidents": sentences}
    if sentences and not point.reason:
        keys |= {"valid": False, "invalid_reason": DISTURBED + " and ".join(sentences)}
    return {**keys, **dict.fromkeys(every, True)}
