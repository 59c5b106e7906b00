"""Holds each figure of a job to its baseline, within its tolerance and its noise."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from statistics import fmean

from launcher.measure.limits import Limits
from launcher.measure.point import is_more_better
from launcher.results.collect import RunPoint, to_be_judged
from launcher.results.gate.matching import Pair, of_last_job, of_like_jobs
from launcher.results.noise import allowance, standard_of
from launcher.results.ranking import Y, best_of_sweep
from launcher.results.repeats import Repeats, as_repeats, find_repeats
from launcher.results.runs import Run
from launcher.values import Value, replace

KINDS = ("throughput", "ttft", "tpot", "e2el", "score")
#: The outcomes that fail the gate. The others are `ok`, `new` and `no-baseline`, or without a tolerance `compared`.
FAILING = ("worse", "missing", "invalid", "disturbed")
#: A change of exactly the tolerance passes, however it is rounded.
_ROUNDING = 1e-9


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
    #: How many measurements each side's figure rests on. For a score, how many answers.
    baseline_repeats: int | None = None
    repeats: int | None = None
    reason: str | None = None
    #: Until the figure is judged: its kind, and the standard error of its change that is to be allowed for.
    kind: str = ""
    error: float = 0


class Rules(Value):
    tolerance: Tolerance | None
    #: The user's. They choose the latencies' statistic, and the best point of a search.
    limits: Limits

    def checks_of(self, pair: Pair) -> Iterator[Check]:
        check = Check(pair.subject.name, pair.subject.workload)
        if pair.baseline.scores or pair.current.scores:
            yield self._of_score(check, pair)
        before, now = (to_be_judged(side.points) for side in (pair.baseline, pair.current))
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
        if faults := _faults(check, now):
            yield from faults
        elif usable and now:
            yield from self._of_figures(check, as_repeats(of_like_jobs(usable)), as_repeats(now), self._metrics())
        else:
            yield _unmatched(check, before, usable)

    def _of_search(self, check: Check, before: Sequence[RunPoint], now: Sequence[RunPoint]) -> Iterator[Check]:
        """Two searches measure different concurrencies. What they are for is the most throughput within the limits."""
        usable = of_last_job([point for point in before if point.counts])
        check = _between(check, usable or before, now)
        if faults := _faults(check, now):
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
            if not before.mean.metrics.get(metric):
                continue
            standard, noise = standard_of(before.runs(metric))
            figure = replace(check, metric=metric, baseline=standard, current=now.mean.metrics.get(metric))
            if figure.current is None:
                yield replace(figure, outcome="missing", reason=f"the result has no {metric}")
            else:
                # A run that has become erratic must not excuse itself, so only the baseline's noise counts.
                yield replace(figure, kind=kind, error=noise * math.sqrt(1 / len(before.points) + 1 / len(now.points)))

    def judged(self, check: Check, figures: int) -> Check:
        """Give its outcome to a check that has both of its figures. The gate has so many `figures` in all."""
        if check.outcome or check.baseline is None or check.current is None:
            return check
        change = check.current / check.baseline - 1 if check.baseline else None
        if not self.tolerance:
            return replace(check, outcome="compared", change=change)
        rises = is_more_better(check.workload) if check.kind == "score" else check.kind == "throughput"
        # A percentage that is given for one kind of figure is meant as it stands.
        noise = 0 if check.kind in self.tolerance.by_kind else allowance(check.error, figures, rises)
        allowed = max(self.tolerance.of(check.kind), noise)
        is_worse = (change or 0) * (-1 if rises else 1) > allowed + _ROUNDING
        return replace(check, outcome="worse" if is_worse else "ok", change=change, allowed=allowed)

    def _of_score(self, check: Check, pair: Pair) -> Check:
        before, now = (
            [score for score in side.scores if score.run.job_path == side.scores[-1].run.job_path]
            for side in (pair.baseline, pair.current)
        )
        old, new = (fmean(score.value for score in side) if side else None for side in (before, now))
        check = replace(check, metric="score", baseline=old, current=new)
        check = replace(check, baseline_run=before[0].run if before else None, run=now[0].run if now else None)
        if old is None or new is None:
            return replace(check, outcome="new") if old is None else _missing(check)
        counts = [side[0].count for side in (before, now)]
        check = replace(check, kind="score", baseline_repeats=counts[0], repeats=counts[1])
        if counts[0] and counts[1] and counts[1] < counts[0]:
            reason = f"it rests on {counts[1]:,} answers, and the baseline's on {counts[0]:,}"
            return replace(check, outcome="missing", reason=reason)
        return check


def _with_total(point: RunPoint) -> RunPoint:
    return replace(point, metrics={**point.metrics, "total_token_throughput": point.result["total_token_throughput"]})


def _between(check: Check, before: Sequence[RunPoint], now: Sequence[RunPoint]) -> Check:
    return replace(check, baseline_run=before[-1].run if before else None, run=now[-1].run if now else None)


def _faults(check: Check, now: Sequence[RunPoint]) -> list[Check]:
    """One bad repeat is enough: the others' mean would hide it."""
    found = {}
    for point in now:
        if point.reason:
            found[point.concurrency, point.reason] = "invalid" if point.file else "missing"
        elif point.spoilt_by:
            found[point.concurrency, point.spoilt_by] = "disturbed"
    return [replace(check, outcome=outcome, concurrency=level, reason=why) for (level, why), outcome in found.items()]


def _unmatched(check: Check, before: Sequence[RunPoint], usable: Sequence[RunPoint]) -> Check:
    if usable:
        return _missing(check)
    if before:
        why = before[-1].reason or before[-1].spoilt_by
        return replace(check, outcome="no-baseline", reason=f"in the baseline, {why}")
    return replace(check, outcome="new")


def _missing(check: Check) -> Check:
    return replace(check, outcome="missing", reason="the baseline has it, and no current job does")
