"""From points to a decision: which may be compared, the Pareto front, and the best within latency limits."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property

from launcher.diagnostics import plural
from launcher.measure.limits import Contender, Limits, best_of
from launcher.measure.point import WorkloadKey
from launcher.results.bottleneck import Bottleneck, bottlenecks
from launcher.results.collect import Collected, RunPoint, collect
from launcher.results.noise import Runs, are_apart
from launcher.results.repeats import Caveat, Repeats, caveats_about, find_repeats, of_two_jobs, room_above, sweep_of
from launcher.results.runs import Run
from launcher.results.settings import Varied, differing, settings_of
from launcher.values import Value, replace

#: One axis of the front: tokens a second for one GPU. The other is `Point.speed`.
Y = "tput_per_gpu"
_MOST_TIED, _WIDEST_TIE = 4, 1.07


class Decision(Value):
    """What is best under one set of limits. The first sentence is the answer."""

    best: Sequence[RunPoint] = ()
    sentences: Sequence[str] = ()
    #: The reasons not to trust each of the best.
    caveats: Mapping[RunPoint, Sequence[Caveat]] = field(default_factory=dict)
    is_tie: bool = False
    limits: Limits | None = None
    #: The answer, and what comes next. With no limits it is the most throughput, which is not called `best`.
    winner: Repeats | None = None
    runner_up: Repeats | None = None

    @property
    def lead(self) -> float | None:
        """The winner's throughput over the runner-up's, less 1."""
        if not (self.winner and self.runner_up and self.runner_up.mean.metrics[Y]):
            return None
        return self.winner.mean.metrics[Y] / self.runner_up.mean.metrics[Y] - 1

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(caveat.message for own in self.caveats.values() for caveat in own))


class Group(Value):
    """Points that may be compared: one model and workload, and the same marks."""

    title: str
    marks: tuple[str, ...]
    points: tuple[RunPoint, ...]
    front: frozenset[RunPoint]
    best: frozenset[RunPoint]
    decisions: tuple[Decision, ...]
    #: What else a reader of the decisions must know, in sentences.
    notes: tuple[str, ...]
    is_rollouts: bool
    #: For each comparable point, itself and its repeats. They are best, or on the front, all together or not at all.
    repeats: Mapping[RunPoint, Repeats]

    @cached_property
    def caveats(self) -> dict[RunPoint, Sequence[Caveat]]:
        """For each best point, the reasons not to trust it."""
        return {point: own for decision in self.decisions for point, own in decision.caveats.items()}

    @cached_property
    def tied(self) -> frozenset[RunPoint]:
        """The best points that another job's cannot be told from."""
        return frozenset(point for decision in self.decisions if decision.is_tie for point in decision.best)

    @cached_property
    def shared_marks(self) -> tuple[str, ...]:
        return tuple(mark for mark in self.marks if all(mark in point.marks for point in self.points))

    @cached_property
    def has_power(self) -> bool:
        return any("avg_power_w" in point.metrics for point in self.points)

    @cached_property
    def is_agentic(self) -> bool:
        return any(point.is_agentic for point in self.points)

    @property
    def limits(self) -> list[Limits]:
        """Each set of limits that some of its points are held to."""
        return [decision.limits for decision in self.decisions if decision.limits]

    @property
    def verdict(self) -> list[str]:
        return [*(sentence for decision in self.decisions for sentence in decision.sentences), *self.notes]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for decision in self.decisions for warning in decision.warnings))


class Report(Value):
    runs: Sequence[Run]
    found: Collected
    groups: Sequence[Group]
    #: The user's. If they limit nothing, each job's own apply.
    limits: Limits
    bottlenecks: Mapping[RunPoint, Bottleneck]

    @cached_property
    def varied(self) -> Varied:
        """The settings in which its runs differ."""
        return differing({run: settings_of(run) for run in self.runs}) if self.runs[1:] else {}

    def limits_broken(self, group: Group, point: RunPoint) -> list[str]:
        """Return the keys of the figures that are past a limit. Repeats are judged by their mean."""
        limits, repeats = self.limits.or_own(point.result), group.repeats.get(point)
        return limits.broken(repeats.mean.metrics) if limits and repeats and not group.is_rollouts else []


def make_report(runs: Sequence[Run], limits: Limits, together: bool = False) -> Report:
    found = collect(runs)
    by_run: dict[Run, list[RunPoint]] = defaultdict(list)
    for point in found.points:
        by_run[point.run].append(point)
    groups = [_group(title, points, limits) for title, points in _alike(found.points, together)]
    held_back = {point: why for run, points in by_run.items() for point, why in bottlenecks(run, points).items()}
    return Report(runs, found, groups, limits, held_back)


def with_winners(report: Report, is_winner: Callable[[RunPoint], bool]) -> Report:
    """Return a report whose best points something else has chosen, and explains."""
    groups = []
    for group in report.groups:
        best = frozenset(filter(is_winner, group.repeats))
        decisions = tuple(Decision(limits=limits) for limits in group.limits)
        groups.append(replace(group, best=best, decisions=decisions, notes=()))
    return replace(report, groups=groups)


def _alike(points: Sequence[RunPoint], together: bool) -> Iterator[tuple[str, list[RunPoint]]]:
    """Yield the points that have one model, the same traffic and the same kinds of mark, with a title."""
    # A point with no file has no name for its model. It takes that of its own job's others, or else of any.
    names: dict[tuple[Run | None, WorkloadKey], str] = {}
    for point in (point for point in points if point.file):
        for run in (point.run, None):
            names.setdefault((run, point.key), str(point.result.get("model_id", "")))
    alike: dict[tuple[str, tuple[str, ...]], dict[WorkloadKey, list[RunPoint]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        owed = names.get((point.run, point.key)) or names.get((None, point.key), "")
        model = str(point.result.get("model_id", "")) if point.file else owed
        kind = "rollouts" if point.rollout is not None else "all points"
        title = kind if together else ", ".join(filter(None, (model, point.workload)))
        alike[title, () if together else point.kinds][WorkloadKey("") if together else point.key].append(point)
    for (title, _), by_key in alike.items():
        for key, group in by_key.items():
            yield ", ".join(filter(None, (title, what_differs(key, by_key)))) or "no workload", group


def what_differs(key: WorkloadKey, others: Iterable[WorkloadKey]) -> str:
    """Return the words of a key that not all of the others have."""
    shared = set.intersection(*(set(str(other).split()) for other in (key, *others)))
    return " ".join(word for word in str(key).split() if word not in shared)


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
    return point.counts and _is_ranked(point) and point.speed > 0


def describe(point: RunPoint) -> str:
    run = point.run
    return f"{run.name} ({', '.join(filter(None, (f'job {run.label}', run.topology)))})"


def _is_ranked(point: RunPoint) -> bool:
    return not point.reason and Y in point.metrics


def _place(point: RunPoint) -> tuple[float, float]:
    return point.speed, point.metrics[Y]


def _missing_figures(valid: list[RunPoint]) -> list[str]:
    """Say which valid points are not in the chart, and why."""
    gaps = {
        "The number of GPUs is unknown for {}, so it is not ranked.": [p for p in valid if Y not in p.metrics],
        "No time per output token was measured for {}, so it is ranked by throughput alone and is not in the chart. "
        "That happens when each reply has one token, or arrives all at once.": [
            p for p in valid if Y in p.metrics and not p.speed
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
    marks = tuple(dict.fromkeys(mark for point in points for mark in point.kinds))
    is_rollouts = any(point.rollout is not None for point in points)
    comparable = [point for point in points if point.counts]
    repeats = find_repeats(comparable, (point for point in points if point.file and point.reason))
    decisions = [_soonest(points)] if is_rollouts else _decisions(repeats, limits)
    notes = [] if is_rollouts else _missing_figures(comparable)
    if len({point.kinds for point in points}) > 1:
        notes.append(f"Only some of these runs are marked {' or '.join(marks)}: they do not measure the same thing.")
    leading = set(() if is_rollouts else pareto_front([one.mean for one in repeats]))
    front = frozenset(point for one in repeats if one.mean in leading for point in one.points)
    best = frozenset(point for decision in decisions for point in decision.best)
    by_point = {point: one for one in repeats for point in one.points}
    return Group(title, marks, tuple(points), front, best, tuple(decisions), tuple(notes), is_rollouts, by_point)


def _decisions(repeats: list[Repeats], given: Limits) -> list[Decision]:
    """Return one decision for each set of limits. Jobs that have the same limits compete."""
    held_to: dict[Limits | None, list[Repeats]] = defaultdict(list)
    for one in repeats:
        if _is_ranked(one.mean):
            held_to[given.or_own(one.mean.result)].append(one)
    decisions = [_best(own, limits) for limits, own in held_to.items() if limits]
    if (free := held_to.get(None)) and not decisions:
        decisions.append(_most_throughput(free))
    elif free:
        sentence = f"No limits are set for {_jobs([one.mean for one in free])}, so only the others can be best."
        decisions.append(Decision(sentences=[f"{sentence} Give --max-ttft or --max-tpot to compare them all."]))
    return decisions


def best_of_sweep(sweep: Sequence[Repeats], limits: Limits) -> Repeats | None:
    """Return the best concurrency of one deployment. A search's repeats confirm a winner only under its own limits."""

    def contender(one: Repeats) -> Contender:
        is_repeated = one.mean.is_searched and len(one.points) > 1 and Limits().or_own(one.mean.result) == limits
        is_confirmed = is_repeated and all(limits.strain(point.metrics) <= 1 for point in one.points)
        return Contender(one.mean.metrics[Y], limits.strain(one.mean.metrics), is_confirmed)

    return best_of({one: contender(one) for one in sweep if _is_ranked(one.mean)})


def _sweeps(ranked: list[Repeats]) -> dict[Hashable, list[Repeats]]:
    sweeps: dict[Hashable, list[Repeats]] = defaultdict(list)
    for one in sorted(ranked, key=lambda one: one.mean.concurrency or 0):
        sweeps[sweep_of(one.mean)].append(one)
    return sweeps


def _contest(sweeps: Mapping[Hashable, list[Repeats]], limits: Limits) -> tuple[Decision, list[Repeats]]:
    """Return the winner with its runner-up, and those of other sweeps that cannot be told from it.

    The runner-up is the next sweep's best, or else the next concurrency of the winner's own.
    """
    winners = [own for sweep in sweeps.values() if (own := best_of_sweep(sweep, limits))]
    if not (best := best_of({one: Contender(one.mean.metrics[Y], limits.strain(one.mean.metrics)) for one in winners})):
        return Decision(), []
    others = sorted((one for one in winners if one is not best), key=lambda one: -one.mean.metrics[Y])
    # However erratic its runs, one that is far behind is not recommended.
    near = (one for one in others if one.mean.metrics[Y] * _WIDEST_TIE >= best.mean.metrics[Y])
    tied = [one for one in near if not are_apart(best.runs(Y), one.runs(Y), of_two_jobs(best, one))]
    behind = [one for one in sweeps[sweep_of(best.mean)] if one.mean.metrics[Y] < best.mean.metrics[Y]]
    second = next(iter(tied or others), None) or best_of_sweep(behind, limits)
    return Decision(is_tie=bool(tied), winner=best, runner_up=second), tied


def best_within(ranked: list[Repeats], limits: Limits) -> Repeats | None:
    return _contest(_sweeps(ranked), limits)[0].winner


def _lead(decision: Decision) -> str:
    best, second = decision.winner, decision.runner_up
    if not (best and second and decision.lead is not None):
        return ""
    whom = describe(second.mean) if second.mean.run != best.mean.run else f"concurrency {second.mean.concurrency}"
    runs = f"{plural(len(best.points), 'run')} against {len(second.points)}"
    return f" It leads {whom} by {decision.lead:.1%}, on {runs}{', which is within the noise' * decision.is_tie}."


def _most_throughput(ranked: list[Repeats]) -> Decision:
    decision, _ = _contest(_sweeps(ranked), Limits())
    assert decision.winner
    sentence = f"Most throughput, at any latency: {_with_figure(decision.winner)}.{_lead(decision)}"
    return replace(decision, sentences=[sentence])


def _best(ranked: list[Repeats], limits: Limits) -> Decision:
    named = f"{limits} (the recipe's benchmark.limits)" if limits.is_own else str(limits)
    decision, rivals = _contest(sweeps := _sweeps(ranked), limits)
    if not (best := decision.winner):
        nearest = min((one.mean for one in ranked), key=lambda point: limits.strain(point.metrics))
        if math.isinf(over := limits.strain(nearest.metrics)):
            return Decision(sentences=[f"No point has the figures to hold against {named}."], limits=limits)
        where = f"{describe(nearest)} at concurrency {nearest.concurrency}"
        sentence = f"No point meets {named}. The nearest is {where}, {over - 1:.0%} over."
        return Decision(sentences=[sentence], limits=limits)
    tied = [best, *rivals]
    if rivals:
        named_ones = "; ".join(map(_with_figure, tied[:_MOST_TIED])) + "; and others" * (len(tied) > _MOST_TIED)
        lead = f"The first leads by {decision.lead or 0:.1%}, which is within the noise."
        sentences = [f"A tie with {named}: {named_ones}. {lead}"]
    else:
        sentences = [f"Best with {named}: {_with_figure(best)}.{_lead(decision)}"]
    caveats: dict[RunPoint, Sequence[Caveat]] = {}
    for one in tied:
        caveats |= dict.fromkeys(one.points, caveats_about(one, sweeps.pop(sweep_of(one.mean)), limits))
    if unfinished := [sweep[-1].mean for sweep in sweeps.values() if len(sweep) > 1 and room_above(sweep, limits)]:
        unfinished.sort(key=lambda point: -point.metrics[Y])
        sentences.append(
            f"Higher concurrencies may do better for {_jobs(unfinished)}: "
            "throughput was still rising, and no limit was reached."
        )
    return replace(decision, best=list(caveats), sentences=sentences, caveats=caveats, limits=limits)


def _with_figure(one: Repeats) -> str:
    figure = f"{describe(one.mean)} at concurrency {one.mean.concurrency}, {one.mean.metrics[Y]:,.0f} tokens/s per GPU"
    return figure + (f" (the mean of {len(one.points)} repeats)" if len(one.points) > 1 else "")


def _jobs(points: Sequence[RunPoint]) -> str:
    """Name the first point's job, and count the others."""
    others = len({point.run.job_path for point in points}) - 1
    return describe(points[0]) + (f" and {plural(others, 'other job')}" if others else "")


def _soonest(points: list[RunPoint]) -> Decision:
    """Rollouts differ in length, so jobs are compared on those that count in all of them, and had the same samples."""
    failed = {point.run for point in points if point.reason or point.run.verdict[0] == "failed"}
    by_run: dict[Run, dict[Hashable, RunPoint]] = defaultdict(dict)
    # Earlier releases did not say which samples those were.
    is_stated = all("samples" in point.result for point in points if point.file)
    for point in points:
        if point.counts and point.run not in failed:
            by_run[point.run][point.rollout, is_stated and point.result["samples"]] = point
    if not by_run:
        return Decision()
    if not (shared := set.intersection(*map(set, by_run.values()))):
        return Decision(sentences=["These jobs replayed no rollout in common, so they are not ranked."])

    def mean(run: Run, key: str) -> float:
        return statistics.fmean(by_run[run][rollout].result.get(key, 0) for rollout in shared)

    seconds = {run: Runs("duration", (mean(run, "duration"),)) for run in by_run}
    first, *others = sorted(by_run, key=lambda run: seconds[run].mean)
    tied = [first, *(run for run in others if not are_apart(seconds[first], seconds[run], across_jobs=True))]
    best = [by_run[run][rollout] for run in tied for rollout in shared]
    start = "A tie in finishing rollouts" if tied[1:] else "Finishes rollouts soonest"
    sentence = f"{start}: {describe(best[0])}, {seconds[first].mean:,.1f} s each over {len(shared)}"
    sentence += f"; next is {others[0].name}, {seconds[others[0]].mean:,.1f} s." if others else "."
    tokens = [mean(run, "total_output_tokens") for run in by_run]
    unlike = "The same rollouts had different numbers of tokens: these jobs may have replayed different dumps."
    return Decision(best, [sentence, *[unlike] * (max(tokens) > 1.05 * min(tokens))], is_tie=len(tied) > 1)
