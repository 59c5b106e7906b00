"""Everything that a job measured, as rows of a report: points, rollouts and scores, and the files that are skipped."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from launcher.programs.bench.recording import gpus_in
from launcher.programs.bench.result_files import (
    RESULT_FILES,
    Measured,
    Unreadable,
    find_results,
    find_scores,
    holds_scores,
    read_result,
    read_scores,
    why_invalid,
)
from launcher.results.incidents import incidents_during
from launcher.results.points import Gpus, published
from launcher.results.power import power_during
from launcher.results.provenance import varied_settings
from launcher.results.runs import MARKS, Run


@dataclass(frozen=True, eq=False)
class Point:
    """One result, or one that a failed job should have had. It is valid unless it has a `reason`."""

    run: Run
    workload: str
    concurrency: int | None
    reason: str | None
    file: Path | None = None
    result: Mapping[str, Any] = field(default_factory=dict)
    gpus: Gpus | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    rollout: int | None = None
    #: What happened to the job while it was measured, in sentences.
    incidents: tuple[str, ...] = ()
    #: The GPUs that were throttled more than their peers meanwhile, in sentences.
    throttled: tuple[str, ...] = ()

    @property
    def is_comparable(self) -> bool:
        """Whether it is valid, and was measured undisturbed."""
        return not (self.reason or self.incidents)

    @property
    def marks(self) -> tuple[str, ...]:
        """A result carries some marks itself, and keeps them when it is copied out of its job's folder."""
        own = [mark for mark in ("rehearsal", "tcp_fallback") if self.result.get(mark) is True]
        return tuple(mark for mark in MARKS if mark in own or mark in self.run.marks)


@dataclass(frozen=True)
class Score:
    run: Run
    metric: str
    value: float
    tool: str


@dataclass
class Collected:
    points: list[Point] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    #: Each file that was skipped, and why.
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    #: For the benchmarks of a job that has had several: the value that each had of the settings that varied.
    settings: dict[Run, dict[str, str | None]] = field(default_factory=dict)


def collect(runs: Sequence[Run]) -> Collected:
    found = Collected(settings=varied_settings(runs))
    for run in runs:
        measured: dict[Path, Measured] = {}
        scores = []
        for path in _files(run):
            try:
                if holds_scores(path):
                    tool, values = read_scores(path)
                    scores += [Score(run, metric, value, tool) for metric, value in values.items()]
                else:
                    measured[path] = read_result(path)
            except Unreadable as error:
                found.skipped.append((path, str(error)))
        incidents = incidents_during(
            {path: one.result for path, one in measured.items()}, run.events, run.plan, run.number
        )
        points = [_point(run, path, one, incidents[path]) for path, one in measured.items()]
        points.sort(
            key=lambda point: (point.workload, point.rollout or 0, point.concurrency or 0, len(str(point.file)))
        )
        found.points += [*points, *_owed(run, points, bool(scores))]
        found.scores += scores
    return found


def _files(run: Run) -> list[Path]:
    if run.only:
        return sorted([*run.only.glob(RESULT_FILES), *run.only.glob("rollout_*.json")]) or [run.only]
    return find_results(run.logs) + find_scores(run.logs)


def _point(run: Run, path: Path, measured: Measured, incidents: tuple[str, ...]) -> Point:
    workload, rollout, result = measured
    # srtctl names an aggregated result after its nodes' GPUs, used or not, so the job's own count comes first.
    gpus, (total, prefill, decode) = run.gpus, gpus_in(path.name) or (0, 0, 0)
    if total and (not gpus or (prefill and decode and not run.plan)):
        gpus = Gpus.of(prefill, decode, 0) if prefill and decode else Gpus.of(0, 0, total)
    concurrency = result.get("max_concurrency", 0)
    reason = why_invalid(result, run.plan.max_failure_rate if run.plan else 0)
    power = power_during(run, result)
    metrics = {**published(result, gpus), **power.metrics}
    return Point(run, workload, concurrency, reason, path, result, gpus, metrics, rollout, incidents, power.throttled)


def _owed(run: Run, points: list[Point], has_scores: bool) -> Iterator[Point]:
    """Yield the points that a failed job did not measure, so that it does not drop out of a comparison unseen."""
    state, cause = run.verdict
    if run.only or state == "succeeded" or (state in ("unknown", "unfinished") and (points or has_scores)):
        return
    # A deployment that only serves owes nothing, and ends by being cancelled.
    if run.has_no_benchmark:
        return
    reasons = {"unknown": "the job left no result", "unfinished": "the job has not ended, and has no result"}
    reason = reasons.get(state) or (
        f"the {'benchmark' if run.number else 'job'} failed: {cause}"
        if cause and state == "failed"
        else f"the job is {state}"
    )
    workload = points[0].workload if points else run.planned_results.folder
    planned = run.planned_results.concurrencies
    measured = {point.concurrency for point in points}
    missing = [level for level in planned if level not in measured]
    owed = Point(run, workload, None, reason, gpus=run.gpus)
    yield from (replace(owed, concurrency=level) for level in missing)
    if not (missing or planned or any(point.reason for point in points)):
        yield owed
