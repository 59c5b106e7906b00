"""From points to a decision: which may be compared, the Pareto front, and the best within latency limits."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from launcher.diagnostics import plural
from launcher.results.bottleneck import Bottleneck, bottlenecks
from launcher.results.collect import Collected, Point, collect
from launcher.results.runs import Run

#: The axes of the front: tokens a second for one user, and for one GPU.
X, Y = "median_intvty", "tput_per_gpu"


@dataclass(frozen=True)
class Limits:
    """Upper limits in seconds on latencies (`ttft`, `tpot`, `e2el`). They apply to one `statistic`, such as `p99`."""

    seconds: Mapping[str, float] = field(default_factory=dict)
    statistic: str = "median"

    def strain(self, point: Point) -> float:
        """Return the largest share of a limit that a point uses. A latency that was not measured meets no limit."""
        shares = (point.metrics.get(f"{self.statistic}_{name}", math.inf) / most for name, most in self.seconds.items())
        return max(shares, default=0)

    def __str__(self) -> str:
        limits = (f"{name.upper()} <= {most * 1000:,g} ms" for name, most in self.seconds.items())
        return f"{self.statistic} {' and '.join(limits)}"


@dataclass(frozen=True)
class Group:
    """Points that may be compared: one model and workload, and the same marks."""

    title: str
    marks: tuple[str, ...]
    points: tuple[Point, ...]
    front: frozenset[Point]
    best: frozenset[Point]
    #: The decision, in sentences.
    verdict: tuple[str, ...]
    is_rollouts: bool


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]
    found: Collected
    groups: Sequence[Group]
    limits: Limits
    bottlenecks: Mapping[Point, Bottleneck]


def make_report(runs: Sequence[Run], limits: Limits, together: bool = False) -> Report:
    found = collect(runs)
    by_run: dict[Run, list[Point]] = defaultdict(list)
    alike: dict[tuple[str, str, tuple[str, ...]], list[Point]] = defaultdict(list)
    for point in found.points:
        by_run[point.run].append(point)
    # A point with no result file names no model. It joins a group with the same workload and marks: its job's, if any.
    models: dict[tuple[Run | None, str, tuple[str, ...]], str] = {}
    for point in sorted(found.points, key=lambda point: not point.file):
        model, marks = str(point.result.get("model_id", "")), point.marks
        own, anyones = (point.run, point.workload, marks), (None, point.workload, marks)
        if point.file:
            models.setdefault(own, model)
            models.setdefault(anyones, model)
        else:
            model = models.get(own, models.get(anyones, ""))
        kind = "rollouts" if point.rollout is not None else "all points"
        alike[("", kind, ()) if together else (model, point.workload, marks)].append(point)
    order = {point: number for number, point in enumerate(found.points)}
    groups = [
        _group(", ".join(filter(None, key[:2])) or "no workload", sorted(points, key=order.__getitem__), limits)
        for key, points in alike.items()
    ]
    held_back = {point: why for run, points in by_run.items() for point, why in bottlenecks(run, points).items()}
    return Report(runs, found, groups, limits, held_back)


def pareto_front(points: Sequence[Point]) -> list[Point]:
    """Return the valid points that no other beats on one axis and matches on the other, most interactive first.

    A point has no interactivity if its replies had one token each, or if each arrived all at once, so that its TPOT is
    0. Such a point is ranked by throughput alone, and never pushes a point that has both figures off the front.
    """
    front: list[Point] = []
    for point in sorted(filter(_is_ranked, points), key=_place, reverse=True):
        if not front or point.metrics[Y] > front[-1].metrics[Y] or _place(point) == _place(front[-1]):
            front.append(point)
    return front


def is_plotted(point: Point) -> bool:
    return point.is_comparable and _is_ranked(point) and X in point.metrics


def describe(point: Point) -> str:
    run = point.run
    return f"{run.name} ({', '.join(filter(None, (f'job {run.job_id}', run.topology)))})"


def _is_ranked(point: Point) -> bool:
    return not point.reason and Y in point.metrics


def _place(point: Point) -> tuple[float, float]:
    return point.metrics.get(X, 0), point.metrics[Y]


def _missing_figures(valid: list[Point]) -> list[str]:
    """Say which valid points are not in the chart, and why."""
    gaps = {
        "The number of GPUs is unknown for {}, so it is not ranked.": [p for p in valid if Y not in p.metrics],
        "No time per output token was measured for {}, so it is ranked by throughput alone and is not in the chart. "
        "That happens when each reply has one token, or arrives all at once.": [
            p for p in valid if Y in p.metrics and X not in p.metrics
        ],
    }
    sentences = []
    for sentence, lacking in gaps.items():
        if lacking:
            sentences.append(sentence.format(f"{describe(lacking[0])} at concurrency {lacking[0].concurrency}"))
        if len(lacking) > 1:
            sentences[-1] += f" The same holds for {plural(len(lacking) - 1, 'other point')}."
    return sentences


def _group(title: str, points: list[Point], limits: Limits) -> Group:
    marks = tuple(dict.fromkeys(mark for point in points for mark in point.marks))
    is_rollouts = any(point.rollout is not None for point in points)
    comparable = [point for point in points if point.is_comparable]
    best, verdict = _soonest(points) if is_rollouts else _best(comparable, limits)
    verdict += [] if is_rollouts else _missing_figures(comparable)
    if len({point.marks for point in points}) > 1:
        verdict.append(f"Only some of these runs are marked {' or '.join(marks)}: they do not measure the same thing.")
    front = frozenset(() if is_rollouts else pareto_front(comparable))
    return Group(title, marks, tuple(points), front, frozenset(best), tuple(verdict), is_rollouts)


def _best(points: list[Point], limits: Limits) -> tuple[list[Point], list[str]]:
    valid = list(filter(_is_ranked, points))
    if not (limits.seconds and valid):
        return [], []
    if within := [point for point in valid if limits.strain(point) <= 1]:
        best = max(within, key=lambda point: (point.metrics[Y], -limits.strain(point)))
        figure = f"{best.metrics[Y]:,.0f} tokens/s per GPU"
        return [best], [f"Best with {limits}: {describe(best)} at concurrency {best.concurrency}, {figure}."]
    nearest = min(valid, key=limits.strain)
    if math.isinf(over := limits.strain(nearest)):
        return [], [f"No point has the figures to hold against {limits}."]
    where = f"{describe(nearest)} at concurrency {nearest.concurrency}"
    return [], [f"No point meets {limits}. The nearest is {where}, {over - 1:.0%} over."]


def _soonest(points: list[Point]) -> tuple[list[Point], list[str]]:
    """Rollouts differ in length, so jobs are compared on those that all of them replayed."""
    failed = {point.run for point in points if not point.is_comparable or point.run.verdict[0] == "failed"}
    by_run: dict[Run, dict[int | None, Point]] = defaultdict(dict)
    for point in points:
        if point.run not in failed:
            by_run[point.run][point.rollout] = point
    if not by_run:
        return [], []
    shared = set.intersection(*map(set, by_run.values()))
    if not shared:
        return [], ["These jobs replayed no rollout in common, so they are not ranked."]

    def mean(run: Run, key: str) -> float:
        return statistics.fmean(by_run[run][rollout].result.get(key, 0) for rollout in shared)

    ranked = sorted(by_run, key=lambda run: mean(run, "duration"))
    best = [by_run[ranked[0]][rollout] for rollout in shared]
    sentences = [
        f"Finishes rollouts soonest: {describe(best[0])}, {mean(ranked[0], 'duration'):,.1f} s each over {len(shared)}"
    ]
    if len(ranked) > 1:
        sentences[0] += f"; next is {ranked[1].name}, {mean(ranked[1], 'duration'):,.1f} s"
    sentences[0] += "."
    tokens = [mean(run, "total_output_tokens") for run in ranked]
    if max(tokens) > 1.05 * min(tokens):
        sentences.append(
            "The same rollouts had different numbers of tokens: these jobs may have replayed different dumps."
        )
    return best, sentences
