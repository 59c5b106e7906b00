"""What befell a job while it measured: a worker was lost or restarted, or the job was suspended.

A point that was measured meanwhile is still divided by the GPUs of all workers and by all the time that passed, so it
cannot be ranked against others.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from launcher.jobs.history import History
from launcher.measure.point import number
from launcher.plan import ROLES, Plan
from launcher.runtime.events import Event

#: How long after a point's end its client is taken to have written the date and the file.
_WRITING_SECONDS = 2
#: A file's time may come from another machine's clock.
_SKEW_SECONDS = 5
#: A date is in the node's time zone. Zones differ by this much or more.
_ZONE_SECONDS = 900


class Span(NamedTuple):
    """A stretch of time, in seconds since 1970."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    def overlaps(self, other: Span) -> bool:
        return self.start < other.end and other.start < self.end

    def holds(self, time: float) -> bool:
        return self.start - _SKEW_SECONDS <= time <= self.end + _SKEW_SECONDS


class Incident(NamedTuple):
    span: Span
    sentence: str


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


def stated_span(result: Mapping[str, Any]) -> Span | None:
    """Return when a result says that it was measured."""
    span = Span(result.get("benchmark_start_time_unix", 0), result.get("benchmark_end_time_unix", 0))
    return span if 0 < span.start < span.end else None


def incidents_of(history: History, plan: Plan | None, which: int | None = None) -> list[Incident]:
    """Return the incidents of a job's last attempt that reach into its benchmark, the earliest first.

    A benchmark that has a folder of its own is given by its number, in `which`.
    """
    events = history.attempt
    found = list(_losses(events, plan))
    for event in events:
        if event["event"] == "suspended":
            seconds = number(event.get("seconds")) or 0
            sentence = f"the job was suspended for {seconds:,.0f} s"
            found.append(Incident(Span(event["time"] - seconds, event["time"]), sentence))
    benchmark = _benchmark(events, which)
    return sorted(incident for incident in found if incident.span.overlaps(benchmark))


def incidents_during(
    results: Mapping[Path, Mapping[str, Any]], history: History, plan: Plan | None, which: int | None = None
) -> dict[Path, tuple[str, ...]]:
    """Return, for each of a job's results, what happened while it was measured."""
    incidents = incidents_of(history, plan, which)
    if not incidents:
        return dict.fromkeys(results, ())
    return {
        path: tuple(dict.fromkeys(incident.sentence for incident in incidents if incident.span.overlaps(span)))
        for path, span in _spans(results, _benchmark(history.attempt, which)).items()
    }


def _benchmark(events: Sequence[Event], which: int | None) -> Span:
    first = ("benchmark_started", which) if which else ("serving", None)
    start = next((event["time"] for event in events if (event["event"], event.get("number")) == first), 0)
    ends = (
        event["time"]
        for event in events
        if event["event"] in ("verdict", "ended", "benchmark_ended")
        or (event["event"], event.get("process")) == ("exited", "benchmark")
    )
    return Span(start, next((end for end in ends if end > start), math.inf))


def _losses(events: Sequence[Event], plan: Plan | None) -> Iterator[Incident]:
    """Earlier releases wrote no `worker_lost` or `worker_back`, so the workers' processes are followed too."""
    processes = [process for process in (plan.steps if plan else ()) if not process.is_task]
    worker_of = {process.name: process.worker for process in processes if process.worker}
    # No event says that a process without a probe is ready. A worker that has only such is never known to be back.
    unprobed = {process.name for process in processes if not process.probes}
    away: dict[str, _Loss] = {}
    is_serving = False
    for event in events:
        kind, time, name = event["event"], event["time"], str(event.get("process"))
        if kind == "verdict":
            break
        # What an update stops is not lost, and when it is ready every worker is back.
        is_serving = kind == "serving" or (is_serving and kind != "update_started")
        if kind == "serving":
            yield from (away.pop(name).until(time) for name in list(away))
        if kind == "started" and not plan and event.get("role") in ROLES:
            worker_of[name] = name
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


def _spans(results: Mapping[Path, Mapping[str, Any]], benchmark: Span) -> dict[Path, Span]:
    """Return when each result was measured, erring on the long side."""
    spans: dict[Path, Span] = {}
    guessed: list[tuple[float, float, Path]] = []
    for path, result in results.items():
        if stated := _believed_span(result, benchmark):
            spans[path] = stated
        elif end := _end_of(path, result, benchmark):
            guessed.append((end, result.get("duration", 0), path))
        else:
            spans[path] = benchmark
    guessed.sort()
    # Points run one after another. If these times cannot be their ends, the files were written together, later.
    are_ends = all(
        later - earlier >= duration - min(_WRITING_SECONDS, duration / 2)
        for (earlier, _, _), (later, duration, _) in itertools.pairwise(guessed)
    )
    for end, duration, path in guessed:
        spans[path] = Span(end - duration - _WRITING_SECONDS if duration and are_ends else benchmark.start, end)
    return spans


def _believed_span(result: Mapping[str, Any], benchmark: Span) -> Span | None:
    """aiperf's times have no zone, so a span outside the benchmark is not believed."""
    for start, end in (("started_at", "ended_at"), ("benchmark_start_time_unix", "benchmark_end_time_unix")):
        span = Span(result.get(start, math.inf), result.get(end, 0))
        if span.start <= span.end and (benchmark.holds(span.start) or benchmark.holds(span.end)):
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
    times = [time for time in (written, dated) if time < math.inf and benchmark.holds(time)]
    is_other_zone = abs(written - dated) >= _ZONE_SECONDS - _SKEW_SECONDS
    is_start = abs(written - dated - result.get("duration", 0)) <= _WRITING_SECONDS
    if len(times) == 2 and (is_other_zone or is_start):
        return written
    return min(times, default=None)
