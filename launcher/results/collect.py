"""Everything that a job measured, as rows of a report: points, rollouts and scores, and the files that are skipped."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.jobs.incidents import incidents_during
from launcher.measure.point import (
    MARKS,
    RESULT_FILES,
    Gpus,
    Point,
    Unreadable,
    WorkloadKey,
    find_results,
    find_scores,
    gpus_in,
    holds_scores,
    read_point,
    read_scores,
)
from launcher.plan import PlannedBenchmark
from launcher.results.power import power_during
from launcher.results.provenance import varied_settings
from launcher.results.runs import Run
from launcher.values import Value, replace


@dataclass(frozen=True, eq=False, kw_only=True)
class RunPoint(Point):
    """A point with all that its job knows of it."""

    run: Run
    gpus: Gpus | None = None
    #: The GPUs that were throttled more than their peers meanwhile, in sentences.
    throttled: tuple[str, ...] = ()


class Score(Value):
    run: Run
    metric: str
    value: float
    tool: str


@dataclass
class Collected:
    points: list[RunPoint] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    #: Each file that was skipped, and why.
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    #: For the benchmarks of a job that has had several: the value that each had of the settings that varied.
    settings: dict[Run, dict[str, str | None]] = field(default_factory=dict)


def collect(runs: Sequence[Run]) -> Collected:
    found = Collected(settings=varied_settings(runs))
    for run in runs:
        scores = []
        for path in (
            () if run.only and not holds_scores(run.only) else [run.only] if run.only else find_scores(run.logs)
        ):
            try:
                tool, values = read_scores(path)
                scores += [Score(run, metric, value, tool) for metric, value in values.items()]
            except Unreadable as error:
                found.skipped.append((path, str(error)))
        points = []
        for point in points_of(run, found.skipped):
            power = power_during(run, point.result)
            points.append(replace(point, metrics={**point.metrics, **power.metrics}, throttled=power.throttled))
        found.points += [*points, *_owed(run, points, bool(scores))]
        found.scores += scores
    return found


def points_of(run: Run, skipped: list[tuple[Path, str]] | None = None) -> list[RunPoint]:
    """Return a run's results, by workload and concurrency. A file that cannot be read is added to `skipped`."""
    planned, read = run.plan.benchmark if run.plan else PlannedBenchmark(), {}
    for path in _files(run):
        try:
            read[path] = read_point(path, planned.max_failure_rate)
        except Unreadable as error:
            ([] if skipped is None else skipped).append((path, str(error)))
    incidents = incidents_during({path: one.result for path, one in read.items()}, run.history, run.plan, run.number)
    points = []
    for path, point in read.items():
        gpus = _gpus_of(run, path)
        known: dict[str, Any] = {
            # Another package's client need not write its traffic into its results.
            "key": WorkloadKey(point.workload, point.key.traffic or planned.traffic),
            "marks": tuple(mark for mark in MARKS if mark in (*point.marks, *run.marks)),
            "metrics": {**(gpus.rates(point.result) if gpus else {}), **point.metrics},
            "incidents": incidents[path],
        }
        points.append(RunPoint(**vars(point) | known, run=run, gpus=gpus))
    return sorted(points, key=lambda p: (p.workload, p.rollout or 0, p.concurrency or 0, len(str(p.file))))


def _files(run: Run) -> list[Path]:
    if not run.only or holds_scores(run.only):
        return [] if run.only else find_results(run.logs)
    return sorted([*run.only.glob(RESULT_FILES), *run.only.glob("rollout_*.json")]) or [run.only]


def _gpus_of(run: Run, path: Path) -> Gpus | None:
    """srtctl names an aggregated result after its nodes' GPUs, used or not, so the job's own count comes first."""
    total, prefill, decode = gpus_in(path.name) or (0, 0, 0)
    if total and (not run.gpus or (prefill and decode and not run.plan)):
        return Gpus.of(prefill, decode, 0) if prefill and decode else Gpus.of(0, 0, total)
    return run.gpus


def _owed(run: Run, points: list[RunPoint], has_scores: bool) -> Iterator[RunPoint]:
    """Yield the points that a failed job did not measure, so that it does not drop out of a comparison unseen."""
    state, cause = run.verdict
    if run.only or state == "succeeded" or (state in ("unknown", "unfinished") and (points or has_scores)):
        return
    # A deployment that only serves owes nothing, and ends by being cancelled.
    if run.has_no_benchmark:
        return
    reasons = {"unknown": "the job left no result", "unfinished": "the job has not ended, and has no result"}
    failure = f"the {'benchmark' if run.number else 'job'} failed: {cause}"
    reason = reasons.get(state) or (failure if cause and state == "failed" else f"the job is {state}")
    benchmark = run.plan.benchmark if run.plan else PlannedBenchmark()
    key, planned = points[0].key if points else WorkloadKey(benchmark.folder), benchmark.concurrencies
    measured = {point.concurrency for point in points}
    missing = [level for level in planned if level not in measured]
    owed = RunPoint(key, None, reason, marks=run.marks, run=run, gpus=run.gpus)
    yield from (replace(owed, concurrency=level) for level in missing)
    if not (missing or planned or any(point.reason for point in points)):
        yield owed
