"""Matches jobs with the baseline's, and holds each figure to its tolerance."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from launcher.jobs.metadata import age_of
from launcher.measure.limits import Limits
from launcher.results.collect import Collected, RunPoint, Score
from launcher.results.provenance import provenance_changes, settings_of
from launcher.results.ranking import Y, best_of_sweep
from launcher.results.repeats import Repeats, as_repeats, find_repeats
from launcher.results.runs import Run
from launcher.runtime.provenance import part
from launcher.values import Value, replace

KINDS = ("throughput", "ttft", "tpot", "e2el", "score")
#: The outcomes that fail the gate. The others are `ok`, `new` and `no-baseline`, or without a tolerance `compared`.
FAILING = ("worse", "missing", "invalid", "disturbed")
_LOWER_IS_BETTER = re.compile("perplexity|bits_per_byte")
#: A change of exactly the tolerance passes, however it is rounded.
_ROUNDING = 1e-9
#: Runs that differ in one of these marks measure different things.
_KINDS_OF_RUN = ("rehearsal", "mocker", "deterministic")


class Tolerance(Value):
    """Shares of the baseline's value: one for all kinds of figure, and those that differ from it."""

    share: float
    by_kind: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def parse(text: str) -> Tolerance:
        """Read `3%` or `3%,ttft=15%`. A bare 0.03 could be meant in either way. Raises ValueError."""
        shares = {}
        for entry in text.split(","):
            found = re.fullmatch(r"\s*(?:(\w+)\s*=\s*)?([0-9]{0,4}\.?[0-9]{1,6})\s*%\s*", entry)
            if not found:
                raise ValueError(f"{entry.strip()!r} is no percentage; write 3%, or 3%,ttft=15%")
            if found[1] and found[1] not in KINDS:
                raise ValueError(f"there is no figure {found[1]!r}; use one of: {', '.join(KINDS)}")
            shares[found[1]] = float(found[2]) / 100
        if None not in shares:
            raise ValueError(f"{text!r} has no percentage for the other figures; write 3%,{text.strip()}")
        return Tolerance(shares.pop(None), shares)

    def of(self, kind: str) -> float:
        return self.by_kind.get(kind, self.share)

    def allowing_for_repeats(self, kind: str, metric: str, baseline: Repeats, current: Repeats) -> float:
        """Add half the spread of each side. A run that has become erratic must not excuse itself, so its half counts
        for no more than the baseline's half or the tolerance, whichever is larger.
        """
        before, now = ((repeats.spread(metric) or 0) / 2 for repeats in (baseline, current))
        return self.of(kind) + before + min(now, max(before, self.of(kind)))

    def __str__(self) -> str:
        others = ", ".join(f"{kind} {share * 100:g}%" for kind, share in self.by_kind.items())
        return f"{self.share * 100:g}%" + (f" ({others})" if others else "")


class Check(Value):
    name: str
    workload: str
    outcome: str = ""
    baseline_run: Run | None = None
    run: Run | None = None
    concurrency: int | None = None
    rollout: int | None = None
    metric: str | None = None
    baseline: float | None = None
    current: float | None = None
    #: As shares of the baseline: the change, and by how much the figure may be worse.
    change: float | None = None
    allowed: float | None = None
    #: How many measurements each side's figure is the mean of.
    baseline_repeats: int | None = None
    repeats: int | None = None
    reason: str | None = None


class Rules(Value):
    tolerance: Tolerance | None
    #: The user's. They choose the latencies' statistic, and the best point of a search.
    limits: Limits

    def checks_of(self, pair: Pair) -> Iterator[Check]:
        check = Check(pair.subject.name, pair.subject.workload)
        if pair.baseline.scores or pair.current.scores:
            yield self._of_score(check, pair)
        before, now = pair.baseline.points, pair.current.points
        last = of_last_job(now)
        if any(point.is_searched for point in (*of_last_job(before), *last)):
            yield from self._of_search(check, before, last)
            return
        levels: dict[tuple[int | None, int | None], tuple[list[RunPoint], list[RunPoint]]] = defaultdict(
            lambda: ([], [])
        )
        for side, points in enumerate((before, now)):
            for point in points:
                # A job that failed before any point says so with one that has no concurrency. A later job mends that.
                if point.concurrency is not None or point in of_last_job(points):
                    levels[point.concurrency if point.rollout is None else None, point.rollout][side].append(point)
        for (concurrency, rollout), (old, new) in levels.items():
            yield from self._of_level(replace(check, concurrency=concurrency, rollout=rollout), old, of_last_job(new))

    def _of_level(self, check: Check, before: Sequence[RunPoint], now: Sequence[RunPoint]) -> Iterator[Check]:
        usable = [point for point in before if point.counts]
        check = _between(check, usable or before, now)
        if faults := _faults(check, now, usable):
            yield from faults
        elif usable and now:
            yield from self._of_figures(check, as_repeats(of_like_jobs(usable)), as_repeats(now), self._metrics())
        else:
            yield _unmatched(check, before, usable)

    def _of_search(self, check: Check, before: Sequence[RunPoint], now: Sequence[RunPoint]) -> Iterator[Check]:
        """Two searches measure different concurrencies. What they are for is the most throughput within the limits."""
        usable = of_last_job([point for point in before if point.counts])
        check = _between(check, usable or before, now)
        if faults := _faults(check, now, usable):
            yield from faults
            return
        if not (usable and now):
            yield _unmatched(check, before, usable)
            return
        limits = self.limits.or_own(usable[0].result) or self.limits.or_own(now[0].result) or Limits()
        old, new = (best_of_sweep(find_repeats(points), limits) for points in (usable, now))
        within = f" with {limits}" if limits.seconds else ""
        if not old:
            yield replace(check, outcome="no-baseline", reason=f"the baseline has no point{within}")
        elif not new:
            yield replace(check, outcome="missing", reason=f"there is no point{within} any more")
        else:
            reason = f"the best point{within}; the baseline's was at concurrency {old.mean.concurrency}"
            check = replace(check, concurrency=new.mean.concurrency, reason=reason)
            yield from self._of_figures(check, old, new, {Y: "throughput"})

    def _metrics(self) -> dict[str, str]:
        latencies = {self.limits.metric(kind): kind for kind in ("ttft", "tpot", "e2el")}
        return {Y: "throughput", "output_tput_per_gpu": "throughput", **latencies}

    def _of_figures(self, check: Check, before: Repeats, now: Repeats, metrics: dict[str, str]) -> Iterator[Check]:
        check = replace(check, baseline_repeats=len(before.points), repeats=len(now.points))
        if Y not in before.mean.metrics:
            # Its GPUs are not known, so the whole deployment's throughput stands in.
            before, now = (as_repeats(list(map(_with_total, side.points))) for side in (before, now))
            metrics = {"total_token_throughput": "throughput", **metrics}
        for metric, kind in metrics.items():
            if not (old := before.mean.metrics.get(metric)):
                continue
            figure = replace(check, metric=metric, baseline=old, current=now.mean.metrics.get(metric))
            if figure.current is None:
                yield replace(figure, outcome="missing", reason=f"the result has no {metric}")
            else:
                allowed = self.tolerance.allowing_for_repeats(kind, metric, before, now) if self.tolerance else None
                yield _judged(figure, old, figure.current, allowed, is_more_better=kind == "throughput")

    def _of_score(self, check: Check, pair: Pair) -> Check:
        before, now = (
            [score for score in side.scores if score.run is side.scores[-1].run]
            for side in (pair.baseline, pair.current)
        )
        old, new = (fmean(score.value for score in side) if side else None for side in (before, now))
        check = replace(check, metric="score", baseline=old, current=new)
        check = replace(check, baseline_run=before[0].run if before else None, run=now[0].run if now else None)
        if old is None or new is None:
            return replace(check, outcome="new") if old is None else _missing(check)
        allowed = self.tolerance.of("score") if self.tolerance else None
        return _judged(check, old, new, allowed, is_more_better=not _LOWER_IS_BETTER.search(check.workload))


def _with_total(point: RunPoint) -> RunPoint:
    return replace(point, metrics={**point.metrics, "total_token_throughput": point.result["total_token_throughput"]})


def _between(check: Check, before: Sequence[RunPoint], now: Sequence[RunPoint]) -> Check:
    return replace(check, baseline_run=before[-1].run if before else None, run=now[-1].run if now else None)


def _judged(check: Check, old: float, new: float, allowed: float | None, is_more_better: bool) -> Check:
    change = new / old - 1 if old else None
    is_worse = allowed is not None and (change or 0) * (-1 if is_more_better else 1) > allowed + _ROUNDING
    outcome = "compared" if allowed is None else "worse" if is_worse else "ok"
    return replace(check, outcome=outcome, change=change, allowed=allowed)


def _faults(check: Check, now: Sequence[RunPoint], baseline: Sequence[RunPoint]) -> list[Check]:
    """One bad repeat is enough: the others' mean would hide it."""
    found = {}
    for point in now:
        if point.reason:
            found[point.concurrency, point.reason] = "invalid" if point.file else "missing"
        elif point.incidents:
            found[point.concurrency, " and ".join(point.incidents)] = "disturbed"
        elif "warm_cache" in point.marks and not all("warm_cache" in other.marks for other in baseline):
            found[point.concurrency, "its prefix cache may have been warm, and the baseline's was not"] = "disturbed"
    return [replace(check, outcome=outcome, concurrency=level, reason=why) for (level, why), outcome in found.items()]


def _unmatched(check: Check, before: Sequence[RunPoint], usable: Sequence[RunPoint]) -> Check:
    if usable:
        return _missing(check)
    if before:
        why = before[-1].reason or " and ".join(before[-1].incidents)
        return replace(check, outcome="no-baseline", reason=f"in the baseline, {why}")
    return replace(check, outcome="new")


def _missing(check: Check) -> Check:
    return replace(check, outcome="missing", reason="the baseline has it, and no current job does")


class Subject(NamedTuple):
    name: str
    marks: tuple[str, ...]
    #: For a score, the name of its evaluation.
    workload: str


@dataclass
class Side:
    """What one side has for a subject, oldest job first."""

    points: list[RunPoint] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys([*(point.run for point in self.points), *(score.run for score in self.scores)]))


class Pair(NamedTuple):
    subject: Subject
    baseline: Side
    current: Side


def apart(current: Sequence[Run], baseline: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """If one side's folder lies in the other's, its jobs count only for the inner one."""
    ours, theirs = ({(run.logs, run.only) for run in runs} for runs in (current, baseline))
    if ours - theirs:
        return [run for run in current if (run.logs, run.only) not in theirs], list(baseline)
    return list(current), [run for run in baseline if (run.logs, run.only) not in ours] or list(baseline)


def pairs(baseline: Collected, current: Collected) -> Iterator[Pair]:
    """If the baseline's jobs share a name, they are told apart by their variant, their workers and their benchmark."""
    sides = [_by_subject(found) for found in (baseline, current)]
    for subject in {**sides[0], **sides[1]}:
        before, now = (side.get(subject, {}) for side in sides)
        if len(before) == 1 and now:
            yield from (Pair(subject, next(iter(before.values())), side) for side in now.values())
        else:
            yield from (Pair(subject, before.get(key, Side()), now.get(key, Side())) for key in {**before, **now})


def _by_subject(found: Collected) -> dict[Subject, dict[Hashable, Side]]:
    entries: list[RunPoint | Score] = [*found.points, *found.scores]
    jobs = {run: run.job_run.metadata for run in {entry.run for entry in entries}}
    sides: dict[Subject, dict[Hashable, Side]] = defaultdict(lambda: defaultdict(Side))
    for entry in sorted(entries, key=lambda entry: age_of(jobs[entry.run])):
        run = entry.run
        marks, workload = (entry.marks, entry.workload) if isinstance(entry, RunPoint) else (run.marks, entry.metric)
        subject = Subject(run.name, tuple(mark for mark in marks if mark in _KINDS_OF_RUN), workload)
        side = sides[subject][str(part(jobs[run], "pdctl").get("variant")), run.topology, run.number]
        side.points.append(entry) if isinstance(entry, RunPoint) else side.scores.append(entry)
    return sides


def of_last_job(points: Sequence[RunPoint]) -> list[RunPoint]:
    """Earlier jobs in the same folder must not hide that the last one is worse."""
    return [point for point in points if point.run.path == points[-1].run.path]


def of_like_jobs(points: Sequence[RunPoint]) -> list[RunPoint]:
    """Return the points of the last job, and of those that ran in the same way. They are repeats of one another."""
    *earlier, last = dict.fromkeys(point.run for point in points)
    settings = settings_of(last) if earlier else {}
    alike = {run for run in earlier if settings_of(run) == settings and not provenance_changes(run, last)}
    return [point for point in points if point.run is last or point.run in alike]
