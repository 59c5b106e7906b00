"""From points to a decision: which may be compared, the Pareto front, and the best within latency limits."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property

from launcher.diagnostics import plural
from launcher.measure.limits import Contender, Limits, best_of
from launcher.results.bottleneck import Bottleneck, bottlenecks
from launcher.results.collect import Collected, RunPoint, collect
from launcher.results.repeats import Caveat, Repeats, caveats_about, find_repeats, room_above, sweep_of
from launcher.results.runs import Run
from launcher.values import Value

#: The axes of the front: tokens a second for one user, and for one GPU.
X, Y = "median_intvty", "tput_per_gpu"


class _Decision(Value):
    best: Sequence[RunPoint] = ()
    sentences: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()


class Group(Value):
    """Points that may be compared: one model and workload, and the same marks."""

    title: str
    marks: tuple[str, ...]
    points: tuple[RunPoint, ...]
    front: frozenset[RunPoint]
    best: frozenset[RunPoint]
    #: The decision, in sentences.
    verdict: tuple[str, ...]
    is_rollouts: bool
    #: For each comparable point, itself and its repeats. They are best, or on the front, all together or not at all.
    repeats: Mapping[RunPoint, Repeats]
    #: For each best point, the reasons not to trust it.
    caveats: Mapping[RunPoint, Sequence[Caveat]]

    @cached_property
    def has_power(self) -> bool:
        return any("avg_power_w" in point.metrics for point in self.points)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(caveat.message for own in self.caveats.values() for caveat in own))


class Report(Value):
    runs: Sequence[Run]
    found: Collected
    groups: Sequence[Group]
    #: The user's. If they limit nothing, each job's own apply.
    limits: Limits
    bottlenecks: Mapping[RunPoint, Bottleneck]


def make_report(runs: Sequence[Run], limits: Limits, together: bool = False) -> Report:
    found = collect(runs)
    by_run: dict[Run, list[RunPoint]] = defaultdict(list)
    for point in found.points:
        by_run[point.run].append(point)
    groups = [_group(title, points, limits) for title, points in _alike(found.points, together)]
    held_back = {point: why for run, points in by_run.items() for point, why in bottlenecks(run, points).items()}
    return Report(runs, found, groups, limits, held_back)


def _alike(points: Sequence[RunPoint], together: bool) -> Iterator[tuple[str, list[RunPoint]]]:
    """Yield the points that have one model, the same traffic and the same marks, with a title."""
    # A point with no file names no model, and an older result no traffic. Each joins the group that it fits, if there
    # is only one: in its own job, or else in any.
    stated: dict[tuple[Run | None, str, tuple[str, ...]], dict[tuple[str, str], None]] = defaultdict(dict)
    for point in (point for point in points if point.file):
        for run in (point.run, None):
            stated[run, point.workload, point.marks][str(point.result.get("model_id", "")), point.key.traffic] = None
    alike: dict[tuple[str, str, tuple[str, ...]], dict[str, list[RunPoint]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        own, anyones = (stated[run, point.workload, point.marks] for run in (point.run, None))
        model, traffic = str(point.result.get("model_id", "")), point.key.traffic
        model, traffic = (model, traffic) if point.file else next(iter(own or anyones), ("", ""))
        known = [other for name, other in anyones if name == model and other]
        traffic = traffic or (known[0] if len(known) == 1 else "")
        kind = "rollouts" if point.rollout is not None else "all points"
        group_key = ("", kind, ()) if together else (model, point.workload, point.marks)
        alike[group_key]["" if together else traffic] += [point]
    for (model, workload, _), by_traffic in alike.items():
        shared = set.intersection(*(set(traffic.split()) for traffic in by_traffic))
        for traffic, group in by_traffic.items():
            differing = " ".join(word for word in traffic.split() if word not in shared)
            yield ", ".join(filter(None, (model, workload, differing))) or "no workload", group


def pareto_front(points: Sequence[RunPoint]) -> list[RunPoint]:
    """Return the valid points that no other beats on one axis and matches on the other, most interactive first.

    A point has no interactivity if its replies had one token each, or if each arrived all at once, so that its TPOT is
    0. Such a point is ranked by throughput alone, and never pushes a point that has both figures off the front.
    """
    front: list[RunPoint] = []
    for point in sorted(filter(_is_ranked, points), key=_place, reverse=True):
        if not front or point.metrics[Y] > front[-1].metrics[Y] or _place(point) == _place(front[-1]):
            front.append(point)
    return front


def is_plotted(point: RunPoint) -> bool:
    return point.counts and _is_ranked(point) and X in point.metrics


def describe(point: RunPoint) -> str:
    run = point.run
    return f"{run.name} ({', '.join(filter(None, (f'job {run.label}', run.topology)))})"


def _is_ranked(point: RunPoint) -> bool:
    return not point.reason and Y in point.metrics


def _place(point: RunPoint) -> tuple[float, float]:
    return point.metrics.get(X, 0), point.metrics[Y]


def _missing_figures(valid: list[RunPoint]) -> list[str]:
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


def _group(title: str, points: list[RunPoint], limits: Limits) -> Group:
    marks = tuple(dict.fromkeys(mark for point in points for mark in point.marks))
    is_rollouts = any(point.rollout is not None for point in points)
    comparable = [point for point in points if point.counts]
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
            held_to[given.or_own(one.mean.result)].append(one)
    decisions = [_best(own, limits) for limits, own in held_to.items() if limits]
    if decisions and (free := held_to.get(None)):
        sentence = f"No limits are set for {_jobs([one.mean for one in free])}, so only the others can be best."
        decisions.append(_Decision(sentences=[f"{sentence} Give --max-ttft or --max-tpot to compare them all."]))
    return decisions


def best_of_sweep(sweep: Sequence[Repeats], limits: Limits) -> Repeats | None:
    """Return the best concurrency of one deployment. A search's repeats confirm a winner only under its own limits."""

    def contender(one: Repeats) -> Contender:
        is_repeated = one.mean.is_searched and len(one.points) > 1 and Limits().or_own(one.mean.result) == limits
        is_confirmed = is_repeated and all(limits.strain(point.metrics) <= 1 for point in one.points)
        return Contender(one.mean.metrics[Y], limits.strain(one.mean.metrics), is_confirmed)

    return best_of({one: contender(one) for one in sweep if _is_ranked(one.mean)})


def _best(ranked: list[Repeats], limits: Limits) -> _Decision:
    named = f"{limits} (the recipe's benchmark.limits)" if limits.is_own else str(limits)
    sweeps: dict[Hashable, list[Repeats]] = defaultdict(list)
    for one in sorted(ranked, key=lambda one: one.mean.concurrency or 0):
        sweeps[sweep_of(one.mean)].append(one)
    winners = filter(None, (best_of_sweep(sweep, limits) for sweep in sweeps.values()))
    if not (best := best_of({one: Contender(one.mean.metrics[Y], limits.strain(one.mean.metrics)) for one in winners})):
        nearest = min((one.mean for one in ranked), key=lambda point: limits.strain(point.metrics))
        if math.isinf(over := limits.strain(nearest.metrics)):
            return _Decision(sentences=[f"No point has the figures to hold against {named}."])
        where = f"{describe(nearest)} at concurrency {nearest.concurrency}"
        return _Decision(sentences=[f"No point meets {named}. The nearest is {where}, {over - 1:.0%} over."])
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


def _jobs(points: Sequence[RunPoint]) -> str:
    """Name the first point's job, and count the others."""
    others = len({point.run.path for point in points}) - 1
    return describe(points[0]) + (f" and {plural(others, 'other job')}" if others else "")


def _soonest(points: list[RunPoint]) -> tuple[list[RunPoint], list[str]]:
    """Rollouts differ in length, so jobs are compared on those that all of them replayed."""
    failed = {point.run for point in points if not point.counts or point.run.verdict[0] == "failed"}
    by_run: dict[Run, dict[int | None, RunPoint]] = defaultdict(dict)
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
    seconds = mean(ranked[0], "duration")
    sentences = [f"Finishes rollouts soonest: {describe(best[0])}, {seconds:,.1f} s each over {len(shared)}"]
    if len(ranked) > 1:
        sentences[0] += f"; next is {ranked[1].name}, {mean(ranked[1], 'duration'):,.1f} s"
    sentences[0] += "."
    tokens = [mean(run, "total_output_tokens") for run in ranked]
    if max(tokens) > 1.05 * min(tokens):
        sentences.append(
            "The same rollouts had different numbers of tokens: these jobs may have replayed different dumps."
        )
    return best, sentences
