"""What befell a job while it measured: a worker or a node was lost, a link went down, or the job was suspended.

A point that was measured meanwhile is still divided by the GPUs of all workers and by all the time that passed, so it
cannot be ranked against others.
"""

from __future__ import annotations

import bisect
import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from launcher.measure.conditions import Incident, Span
from launcher.measure.point import Point, number
from launcher.plan import ROLES, Plan
from launcher.runtime.events import Event

#: How long after a point's end its client is taken to have written the date and the file.
_WRITING_SECONDS = 2
#: A file's time may come from another machine's clock.
_SKEW_SECONDS = 5
#: A date is in the node's time zone. Zones differ by this much or more.
_ZONE_SECONDS = 900
#: A link went down at most this long before that was recorded, and a bond's spare takes over within it.
_LINK_SECONDS = 2
_CLIENT_EXITED = ("exited", "benchmark")
#: The kind of the warning that a worker was restarted on other files than its peers.
MODEL_CHANGED = "model_changed"


@dataclass
class _Loss:
    """A worker that is away."""

    worker: str
    start: float
    why: str
    #: Whether the supervisor recorded the loss as such, in which case it also records the return.
    is_recorded: bool = False
    is_restarted: bool = False
    #: The processes that are not ready again, and whether any has passed its probes since.
    down: set[str] = field(default_factory=set)
    has_answered: bool = False

    def until(self, end: float) -> Incident:
        what = "was lost and restarted" if self.is_restarted or end < math.inf else "was lost"
        return Incident(Span(self.start, end), f"{self.worker} {what} ({self.why})")


class Incidents:
    """Those of one attempt of a job. A benchmark that has a folder of its own is given by its number, in `which`."""

    def __init__(self, events: Sequence[Event], plan: Plan | None) -> None:
        others = (incident for kind in (_nodes, _suspensions, _mixed_models, _links) for incident in kind(events))
        self._all = sorted([*_losses(events, plan), *others])
        self._starts: dict[int | None, float] = {}
        self._ends: list[float] = []
        has_client_exited = False
        for event in events:
            kind, time = event["event"], event["time"]
            if (kind, event.get("process")) == ("started", "benchmark") and has_client_exited:
                self._ends.pop()  # It goes on after a loss.
            if kind in ("benchmark_started", "benchmark_ended", "verdict") or event.get("process") == "benchmark":
                has_client_exited = (kind, event.get("process")) == _CLIENT_EXITED
            if kind in ("serving", "benchmark_started") and isinstance(which := event.get("number"), (int, type(None))):
                self._starts.setdefault(which, time)
            elif kind in ("verdict", "ended", "benchmark_ended") or (kind, event.get("process")) == _CLIENT_EXITED:
                self._ends.append(time)
        self._ends.sort()

    def of(self, which: int | None = None) -> list[Incident]:
        """Return those that reach into a benchmark, the earliest first."""
        benchmark = self._span(which)
        return [incident for incident in self._all if incident.span.overlaps(benchmark)]

    def during(self, points: Sequence[Point], which: int | None = None) -> dict[Point, tuple[str, ...]]:
        """Return, for each point of a benchmark, what happened while it was measured."""
        if not (incidents := self.of(which)):
            return dict.fromkeys(points, ())
        spans = _spans(points, self._span(which))
        return {
            p: tuple(dict.fromkeys(one.sentence for one in incidents if one.span.overlaps(spans[p]))) for p in points
        }

    def likely_span(self, point: Point, which: int | None) -> Span | None:
        """Return when a point says that it was measured, or else its duration up to when it was written."""
        benchmark = self._span(which)
        if stated := _believed_span(point.result, benchmark):
            return stated
        end = _end_of(point.file, point.result, benchmark) if point.file and "duration" in point.result else None
        return Span(end - point.result["duration"], end) if end else None

    def _span(self, which: int | None) -> Span:
        start = self._starts.get(which, 0)
        after = bisect.bisect_right(self._ends, start)
        return Span(start, self._ends[after] if after < len(self._ends) else math.inf)


def _suspensions(events: Sequence[Event]) -> Iterator[Incident]:
    for event in events:
        if event["event"] == "suspended":
            seconds = number(event.get("seconds")) or 0
            yield Incident(Span(event["time"] - seconds, event["time"]), f"the job was suspended for {seconds:,.0f} s")


def _nodes(events: Sequence[Event]) -> Iterator[Incident]:
    """A node's workers have incidents of their own. These are for its stores, routers and other services."""
    for index, lost in enumerate(events):
        if lost["event"] == "node_lost" and (names := [n for n in lost.get("processes", ()) if not _is_worker(str(n))]):
            ending = ("healed", "serving") if lost.get("spare") else ("update_started",)
            ends = (e for e in events[index:] if e["event"] in ending and set(names).isdisjoint(e.get("absent", ())))
            end = next((event["time"] for event in ends), math.inf)
            span = Span(lost["time"] - (number(lost.get("seconds")) or 0), end)
            yield Incident(span, f"{', '.join(map(str, names))} went with {lost.get('node')}")


def _links(events: Sequence[Event]) -> Iterator[Incident]:
    """An update starts from the links as they then are, as a new job would."""

    def ends(event: Event, down: Event) -> bool:
        is_back = event["event"] == "link_up" and all(event.get(key) == down.get(key) for key in ("node", "link"))
        is_replaced = event["event"] == "node_lost" and event.get("node") == down.get("node")
        return is_back or is_replaced or event["event"] == "update_started"

    for index, down in enumerate(events):
        if down["event"] == "link_down":
            later = (event["time"] for event in events[index:] if ends(event, down))
            end = down["time"] + _LINK_SECONDS if down.get("brief") else next(later, math.inf)
            yield Incident(Span(down["time"] - _LINK_SECONDS, end), str(down.get("message")))


def _mixed_models(events: Sequence[Event]) -> Iterator[Incident]:
    """The workers may serve two models, from a restart that found other files until an update restarts them all."""
    since, sentence = math.inf, "a worker was restarted after the model's files had changed"
    for event in events:
        if event.get("kind") == MODEL_CHANGED:
            since = min(since, event["time"])
        elif event["event"] == "update_started" and since < math.inf and not any(map(_is_worker, event["keep"])):
            yield Incident(Span(since, event["time"]), sentence)
            since = math.inf
    yield from [Incident(Span(since, math.inf), sentence)] if since < math.inf else ()


def _is_worker(process: str) -> bool:
    return process.partition("-")[0] in ROLES


def _losses(events: Sequence[Event], plan: Plan | None) -> Iterator[Incident]:
    """Earlier releases wrote no `worker_lost` or `worker_back`, so the workers' processes are followed too."""
    processes = [process for process in (plan.steps if plan else ()) if not process.is_task]
    worker_of = {process.name: process.worker for process in processes if process.worker}
    # No event says that a process without a probe is ready. A worker that has only such is never known to be back.
    unprobed = {process.name for process in processes if not process.probes}
    away: dict[str, _Loss] = {}
    is_serving, absent = False, set[str]()
    for event in events:
        kind, time, name = event["event"], event["time"], str(event.get("process"))
        if kind == "verdict":
            break
        # What an update stops is not lost, and when it is ready every worker that has a node is back.
        is_serving = kind == "serving" or (is_serving and kind != "update_started")
        if kind == "update_started":
            absent = {str(one).partition(".")[0] for one in event.get("absent", ()) if _is_worker(str(one))}
            away |= {one: _Loss(one, time, "its node is lost", is_recorded=True) for one in absent.difference(away)}
        elif kind == "serving":
            yield from (away.pop(name).until(time) for name in list(away) if name not in absent)
        if kind == "started" and event.get("role") in ROLES:
            worker_of.setdefault(name, name.partition(".")[0])
        worker = str(event.get("worker") or worker_of.get(name, ""))
        if kind == "worker_lost":
            loss = away.setdefault(worker, _Loss(worker, time, ""))
            # A worker that hung was of no use for some time before it was given up.
            loss.start = min(loss.start, time - (number(event.get("seconds")) or 0))
            loss.why, loss.is_recorded = str(event.get("message") or f"{name} failed"), True
        elif kind in ("exited", "stopped") and is_serving and name in worker_of:
            how = f"exited with status {event.get('status')}" if kind == "exited" else "was stopped"
            loss = away.setdefault(worker, _Loss(worker, time, f"{name} {how}"))
            loss.down.add(name)
            loss.has_answered = False
        elif kind in ("started", "ready", "worker_back") and worker in away:
            loss = away[worker]
            loss.is_restarted = True
            loss.has_answered |= kind == "ready"
            if kind == "ready" or name in unprobed:
                loss.down.discard(name)
            if kind == "worker_back" or (loss.has_answered and not loss.down and not loss.is_recorded):
                yield away.pop(worker).until(time)
    yield from (loss.until(math.inf) for loss in away.values())


def _spans(points: Sequence[Point], benchmark: Span) -> dict[Point, Span]:
    """Return when each point was measured, erring on the long side."""
    spans: dict[Point, Span] = {}
    guessed: list[tuple[float, float, Point]] = []
    for point in points:
        if stated := _believed_span(point.result, benchmark):
            spans[point] = stated
        elif point.file and (end := _end_of(point.file, point.result, benchmark)):
            guessed.append((end, point.result.get("duration", 0), point))
        else:
            spans[point] = benchmark
    guessed.sort(key=lambda guess: guess[:2])
    # Points run one after another. If these times cannot be their ends, the files were written together, later.
    are_ends = all(
        later - earlier >= duration - min(_WRITING_SECONDS, duration / 2)
        for (earlier, _, _), (later, duration, _) in zip(guessed, guessed[1:])
    )
    for end, duration, point in guessed:
        spans[point] = Span(end - duration - _WRITING_SECONDS if duration and are_ends else benchmark.start, end)
    return spans


def _holds(span: Span, time: float) -> bool:
    return span.start - _SKEW_SECONDS <= time <= span.end + _SKEW_SECONDS


def _believed_span(result: Mapping[str, Any], benchmark: Span) -> Span | None:
    """aiperf's times have no zone, so a span outside the benchmark is not believed."""
    for start, end in (("started_at", "ended_at"), ("benchmark_start_time_unix", "benchmark_end_time_unix")):
        span = Span(result.get(start, math.inf), result.get(end, 0))
        if span.start <= span.end and (_holds(benchmark, span.start) or _holds(benchmark, span.end)):
            return span
    return None


def _end_of(path: Path, result: Mapping[str, Any], benchmark: Span) -> float | None:
    """Return a time by which a point had ended. A file that was copied after the job has the time of its copy."""
    written = dated = math.inf
    with contextlib.suppress(OSError):
        written = path.stat().st_mtime
    with contextlib.suppress(ValueError, OverflowError, OSError):
        # Most clients write the date as a point ends, and in whole seconds.
        dated = datetime.strptime(str(result.get("date")), "%Y%m%d-%H%M%S").timestamp() + 1
    times = [time for time in (written, dated) if time < math.inf and _holds(benchmark, time)]
    is_other_zone = abs(written - dated) >= _ZONE_SECONDS - _SKEW_SECONDS
    is_start = abs(written - dated - result.get("duration", 0)) <= _WRITING_SECONDS
    if len(times) == 2 and (is_other_zone or is_start):
        return written
    return min(times, default=None)
