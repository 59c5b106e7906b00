"""From points to a decision: which may be compared, the Pareto front, and the best within latency limits."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from launcher.diagnostics import plural
from launcher.programs.bench.readings import CLEARLY_MORE
from launcher.programs.bench.result_files import SEARCHED
from launcher.results.bottleneck import Bottleneck, bottlenecks
from launcher.results.caveats import Caveat, caveats_about, room_above
from launcher.results.collect import Collected, Point, collect
from launcher.results.limits import Limits
from launcher.results.repeats import Repeats, find_repeats, sweep_of
from launcher.results.runs import Run

#: The axes of the front: tokens a second for one user, and for one GPU.
X, Y = "median_intvty", "tput_per_gpu"


@dataclass(frozen=True)
class _Decision:
    best: Sequence[Point] = ()
    sentences: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()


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
    #: For each comparable point, itself and its repeats. They are best, or on the front, all together or not at all.
    repeats: Mapping[Point, Repeats]
    #: For each best point, the reasons not to trust it.
    caveats: Mapping[Point, Sequence[Caveat]]

    @cached_property
    def has_power(self) -> bool:
        return any("avg_power_w" in point.metrics for point in self.points)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(caveat.message for own in self.caveats.values() for caveat in own))


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]
    found: Collected
    groups: Sequence[Group]
    #: The user's. If they limit nothing, each job's own apply.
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
    return f"{run.name} ({', '.join(filter(None, (f'job {run.label}', run.topology)))})"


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
    repeats = find_repeats(comparable)
    decisions = [_Decision(*_soonest(points))] if is_rollouts else _decisions(repeats, limits)
    verdict = [sentence for decision in decisions for sentence in decision.sentences]
    verdict += [] if is_rollouts else _missing_figures(comparable)
    if len({point.marks for point in points}) > 1:
        verdict.append(f"Only some of these runs are marked {' or '.join(marks)}: they do not measure the same thing.")
    leading = set(() if is_rollouts else pareto_front([one.mean for one in repeats]))
    front = frozenset(point for one in repeats if one.mean in leading for point in one.points)
    caveats = {point: decision.caveats for decision in decisions for point in decision.best}
    by_point = {point: one for one in repeats for point in one.points}
    return Group(title, marks, tuple(points), front, frozenset(caveats), tuple(verdict), is_rollouts, by_point, caveats)


def _decisions(repeats: list[Repeats], given: Limits) -> list[_Decision]:
    """Return one decision for each set of limits. Jobs that have the same limits compete."""
    held_to: dict[Limits | None, list[Repeats]] = defaultdict(list)
    for one in repeats:
        if _is_ranked(one.mean):
            held_to[given.for_point(one.mean)].append(one)
    decisions = [_best(own, limits) for limits, own in held_to.items() if limits]
    if decisions and (free := held_to.get(None)):
        sentence = f"No limits are set for {_jobs([one.mean for one in free])}, so only the others can be best."
        decisions.append(_Decision(sentences=[f"{sentence} Give --max-ttft or --max-tpot to compare them all."]))
    return decisions


def best_of(sweep: Sequence[Repeats], limits: Limits) -> Repeats | None:
    """Return the concurrency of one sweep that the report would call best, if any meets the limits."""
    within = _candidates([one for one in sweep if _is_ranked(one.mean)], limits)
    return max(within, key=lambda one: one.mean.metrics[Y], default=None)


def _best(ranked: list[Repeats], limits: Limits) -> _Decision:
    named = f"{limits} (the recipe's benchmark.limits)" if limits.is_own else str(limits)
    sweeps: dict[Hashable, list[Repeats]] = defaultdict(list)
    for one in sorted(ranked, key=lambda one: one.mean.concurrency or 0):
        sweeps[sweep_of(one.mean)].append(one)
    within = [one for sweep in sweeps.values() for one in _candidates(sweep, limits)]
    if not within:
        nearest = min((one.mean for one in ranked), key=limits.strain)
        if math.isinf(over := limits.strain(nearest)):
            return _Decision(sentences=[f"No point has the figures to hold against {named}."])
        where = f"{describe(nearest)} at concurrency {nearest.concurrency}"
        return _Decision(sentences=[f"No point meets {named}. The nearest is {where}, {over - 1:.0%} over."])
    best = max(within, key=lambda one: (one.mean.metrics[Y], -limits.strain(one.mean)))
    figure = f"{best.mean.metrics[Y]:,.0f} tokens/s per GPU"
    figure += f" (the mean of {len(best.points)} repeats)" if len(best.points) > 1 else ""
    sentences = [f"Best with {named}: {describe(best.mean)} at concurrency {best.mean.concurrency}, {figure}."]
    caveats = caveats_about(best, sweeps.pop(sweep_of(best.mean)), limits)
    if unfinished := [sweep[-1].mean for sweep in sweeps.values() if len(sweep) > 1 and room_above(sweep, limits)]:
        unfinished.sort(key=lambda point: -point.metrics[Y])
        sentences.append(
            f"Higher concurrencies may do better for {_jobs(unfinished)}: "
            "throughput was still rising, and no limit was reached."
        )
    return _Decision(best.points, sentences, caveats)


def _candidates(sweep: list[Repeats], limits: Limits) -> list[Repeats]:
    """Return the concurrencies of one sweep that may be best.

    A search measures many points of nearly equal throughput, and the highest of those is mostly luck. So if it had
    these limits, the winner that it measured again stands for it.
    """
    within = [one for one in sweep if limits.strain(one.mean) <= 1]
    if not (within and within[0].mean.result.get(SEARCHED) is True and Limits().for_point(within[0].mean) == limits):
        return within
    least = max(one.mean.metrics[Y] for one in within) / CLEARLY_MORE
    repeated = [one for one in within if len(one.points) > 1 and one.mean.metrics[Y] >= least]
    return [one for one in repeated if max(map(limits.strain, one.points)) <= 1] or within


def _jobs(points: Sequence[Point]) -> str:
    """Name the first point's job, and count the others."""
    others = len({point.run.path for point in points}) - 1
    return describe(points[0]) + (f" and {plural(others, 'other job')}" if others else "")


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
