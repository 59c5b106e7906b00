"""Everything that a job measured, as rows of a report: points, rollouts and scores, and the files that are skipped."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.measure.marks import in_order
from launcher.measure.point import (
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
from launcher.results.caches import with_cache_use, with_prediction
from launcher.results.power import power_during
from launcher.results.provenance import record_of
from launcher.results.runs import Run
from launcher.results.settings import Varied, changed_since_launch
from launcher.runtime.provenance import model_identity, part
from launcher.values import Value, replace


@dataclass(frozen=True, eq=False, kw_only=True)
class RunPoint(Point):
    """A point with all that its job knows of it."""

    run: Run
    gpus: Gpus | None = None
    #: The GPUs that were throttled more than their peers meanwhile, in sentences.
    throttled: tuple[str, ...] = ()

    @property
    def place(self) -> Hashable:
        """What a retry of its job measures again."""
        return self.workload, self.concurrency, self.rollout


class Score(Value):
    run: Run
    metric: str
    value: float
    tool: str
    #: How many answers it rests on, if the tool said.
    count: int | None = None


@dataclass
class Collected:
    points: list[RunPoint] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    #: Each file that was skipped, and why.
    skipped: list[tuple[Path, str]] = field(default_factory=list)
    #: For the benchmarks of a job that has had several: the value that each had of the settings that varied.
    settings: Varied = field(default_factory=dict)


def collect(runs: Sequence[Run]) -> Collected:
    found = Collected(settings=changed_since_launch(runs))
    for run in runs:
        scores, points = scores_of(run, found.skipped), []
        for point in points_of(run, found.skipped):
            power, cached = power_during(run, point.result), with_prediction(run, with_cache_use(run, point))
            points.append(replace(cached, metrics={**cached.metrics, **power.metrics}, throttled=power.throttled))
        if run.replaced is None:
            found.points += [*points, *_owed(run, points, bool(scores))]
        else:
            found.points += [point for point in points if point.counts and point.place not in run.replaced]
        found.scores += [score for score in scores if score.metric not in (run.replaced or ())]
    found.points = with_whole_keys(found.points)
    return found


def scores_of(run: Run, skipped: list[tuple[Path, str]] | None = None) -> list[Score]:
    scores = []
    for path in [run.only] * holds_scores(run.only) if run.only else find_scores(run.logs):
        try:
            read = read_scores(path)
            scores += [Score(run, name, value, read.tool, read.counts.get(name)) for name, value in read.values.items()]
        except Unreadable as error:
            ([] if skipped is None else skipped).append((path, str(error)))
    return scores


def points_of(run: Run, skipped: list[tuple[Path, str]] | None = None) -> list[RunPoint]:
    """Return a run's results, by workload and concurrency. A file that cannot be read is added to `skipped`."""
    read = []
    for path in _files(run):
        try:
            read.append(read_point(path, run.plan.benchmark.max_failure_rate if run.plan else 0))
        except Unreadable as error:
            ([] if skipped is None else skipped).append((path, str(error)))
    points = []
    for point, during in run.incidents.during(read, run.number).items():
        gpus, incidents = _gpus_of(run, point.file or Path()), tuple(dict.fromkeys((*point.incidents, *during)))
        # Earlier releases, srtctl and other packages' clients write less of this into their results.
        key = WorkloadKey(point.workload, point.key.traffic or run.traffic, point.key.model or _model_of(run))
        known: dict[str, Any] = {
            "key": key,
            "marks": in_order(point.marks, run.marks, _unstated_marks(point, key), ["disturbed"] * bool(incidents)),
            "metrics": {**(gpus.rates(point.result) if gpus and point.has_figures else {}), **point.metrics},
            "incidents": incidents,
        }
        points.append(RunPoint(**vars(point) | known, run=run, gpus=gpus))
    return sorted(points, key=lambda p: (p.workload, p.rollout or 0, p.concurrency or 0, len(str(p.file))))


def _model_of(run: Run) -> str:
    return model_identity(record_of(run))


def _unstated_marks(point: Point, key: WorkloadKey) -> list[str]:
    """The load client of earlier releases said how it had sent its random prompts, and did not mark them."""
    lacks_template = point.result.get("chat_template") is False and point.result.get("isl")
    marks = ["no_chat_template"] if lacks_template and "use_chat_template=True" in key.traffic else []
    return marks + ["token_ids"] * (point.result.get("prompt_format") == "token_ids")


def with_whole_keys(points: Sequence[RunPoint]) -> list[RunPoint]:
    """Complete each key that lacks its model, its traffic or the digest of its data, if only one other point's fits.

    A model that is known only by its path is at least not taken for one with another path.
    """
    models: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    traffics: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for point in points:
        if point.key.model:
            models[point.workload, _path_of(point.run)].add(point.key.model)
        if traffic := point.key.traffic:
            traffics[point.workload, None].add(traffic)
            traffics[point.workload, re.sub(r" ?\bdata=\w+", "", traffic)] |= {traffic} if "data=" in traffic else set()
    for (workload, _), own in list(models.items()):
        models[workload, None] |= own

    def only(known: set[str], otherwise: str) -> str:
        return next(iter(known)) if len(known) == 1 else otherwise

    whole = []
    for point in points:
        (name, traffic, model), path = point.key, _path_of(point.run)
        traffic = only(traffics[name, traffic or None], traffic)
        key = WorkloadKey(name, traffic, model or only(models[name, path], path or ""))
        whole.append(point if key == point.key else replace(point, key=key))
    return whole


def to_be_judged(points: Iterable[RunPoint]) -> list[RunPoint]:
    """Leave out what only steered a search, or was measured again. A screen that ended its search by failing stays."""
    return [p for p in points if not (p.is_measured_again or (p.is_screen and (p.steers or not p.reason)))]


def _path_of(run: Run) -> str | None:
    """Return the model as the recipe names it."""
    return "_".join(str(part(run.metadata, "model").get("path") or "").split()) or None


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
    key = points[0].key if points else WorkloadKey(benchmark.folder, benchmark.traffic, _model_of(run))
    planned, marks = benchmark.concurrencies, points[0].kinds if points else run.marks
    measured = {point.concurrency for point in points if not point.is_measured_again}
    missing = [level for level in planned if level not in measured]
    owed = RunPoint(key, None, reason, marks=marks, run=run, gpus=run.gpus)
    yield from (replace(owed, concurrency=level) for level in missing)
    if not (missing or planned or any(point.reason for point in points)):
        yield owed
