"""What a job achieved, in a few figures: its best point for each workload, its rollouts and its scores.

Which points count and which is best are the report's rules. Samples over time are not read, so this is quick.
"""

import contextlib
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from launcher.diagnostics import plural
from launcher.jobs.job import Job
from launcher.measure.limits import Limits
from launcher.measure.point import find_results
from launcher.plan_file import loads
from launcher.results.collect import RunPoint, points_of, scores_of, with_whole_keys
from launcher.results.ranking import Y, best_within
from launcher.results.repeats import find_repeats
from launcher.results.runs import runs_of
from launcher.values import Value

#: The marks that a job's name or recipe already tells of.
KNOWN_MARKS = ("rehearsal", "mocker", "deterministic")


class Achievement(Value):
    #: `best`, `unmet`, `unranked`, `rollouts` or `score`.
    kind: str
    summary: str
    workload: str | None = None
    tput_per_gpu: float | None = None
    concurrency: int | None = None
    #: The recipe's limits, in words.
    limits: str | None = None
    seconds: float | None = None
    metric: str | None = None
    score: float | None = None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


def achievements_of(job: Job) -> list[Achievement]:
    """Return one for each set of points that may be compared, and for each score. Call `job.status` first."""
    if job.folder.presence != "here" or not job.folder.history.events:
        return []
    runs = runs_of(job.run.path)
    runs[0].history = job.folder.history
    measured = [run for run in runs if find_results(run.logs)]
    for run in measured:
        # Settling its ports would take longer than all the rest, and no figure depends on them.
        with contextlib.suppress(OSError, ValueError, RecursionError):
            run.plan = loads((run.path / job.run.plan.name).read_text(encoding="utf-8", errors="replace"))
    alike: dict[Hashable, list[RunPoint]] = defaultdict(list)
    for point in with_whole_keys([point for run in measured for point in points_of(run)]):
        alike[point.key, point.kinds, point.rollout is None, Limits().or_own(point.result)].append(point)
    found = list(map(_of_points, alike.values()))
    scores = (score for run in runs for score in scores_of(run))
    return [
        *sorted(found, key=lambda one: one.kind == "unranked"),
        *(Achievement("score", f"{s.metric} {s.value:.4f}", metric=s.metric, score=s.value) for s in scores),
    ]


def _of_points(points: Sequence[RunPoint]) -> Achievement:
    workload, counted = points[0].workload, [point for point in points if point.counts]
    marks = ", ".join(mark for mark in points[0].kinds if mark not in KNOWN_MARKS)
    marked = f" ({marks})" if marks else ""
    if not counted:
        return Achievement("unranked", "no point counts", workload)
    if points[0].rollout is not None:
        seconds = statistics.fmean(point.result.get("duration", 0) for point in counted)
        summary = f"{plural(len(counted), 'rollout')}, {seconds:,.1f} s each{marked}"
        return Achievement("rollouts", summary, workload, seconds=seconds)
    if not (ranked := [one for one in find_repeats(counted) if Y in one.mean.metrics]):
        return Achievement("unranked", f"{plural(len(counted), 'point')}, on an unknown number of GPUs", workload)
    own = Limits().or_own(points[0].result)
    limits, named = own or Limits(), str(own) if own else None
    if not (best := best_within(ranked, limits)):
        is_judged = any(math.isfinite(limits.strain(one.mean.metrics)) for one in ranked)
        summary = "no point met the limits" if is_judged else "no point has the figures that the limits need"
        return Achievement("unmet", summary + marked, workload, limits=named)
    figure, concurrency = best.mean.metrics[Y], best.mean.concurrency
    summary = f"{figure:,.0f} tok/s/GPU" + (f" at concurrency {concurrency}" if concurrency else "")
    return Achievement("best", summary + ", within limits" * bool(own) + marked, workload, figure, concurrency, named)
