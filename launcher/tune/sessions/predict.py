"""What a split promises for sessions: the outlook of `size`, corrected by what the screens so far have shown.

One of three parts holds a deployment back: its caches, the speed of its prefill, or its decode. A screened split shows
how much that part gives, and a floor for the others, which are taken to be better so that they are tried. A full decode
also loses hits, so the screens may leave several suspects. A split then promises the most that any of those allows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from launcher.measure.auto import Search
from launcher.measure.curves import Measurement, shares_of_all_limits
from launcher.measure.screening import edge_of, sessions_at_edge
from launcher.tune.history import Ceilings, History, counted
from launcher.tune.predict import Curve
from launcher.tune.trials import SearchProblem, Split, WorkerShape
from launcher.values import Value, replace

Bound = Literal["caches", "prefill", "decode"]

_PARTS: tuple[Bound, ...] = ("caches", "prefill", "decode")

#: What has only a floor is taken to give so many times that, and what held a split back a little more than it did.
_ABOVE_FLOOR, _ABOVE_END = 1.4, 1.06
#: A shape that has not run is taken to give so many times what its like do.
_HOPE, _HOPE_FOR_DECODE = 1.25, 1.5
#: Of splits that promise nearly the same, the one that costs least comes first.
_SAME = 0.98
#: Hits were lost if the share of the prompts that missed has grown so many times.
_MORE_MISSES = 1.3
#: Decode may have been full if it held this share of what `size` expects its pools to hold.
_FULL = 0.55
#: A part was not at its end if it did under this share of what it has done elsewhere.
_IDLE = 0.85


class Screened(Value):
    """What one trial showed of a split, under one limit."""

    split: Split
    #: Its best point, as the screens around that put it. The concurrency is 0 if none met the limits.
    best: Measurement
    good: Sequence[Measurement]
    #: The first screen that was too much, if there was one.
    past: Measurement | None


Blames = Sequence[tuple[Screened, Bound | None]]


def screened(problem: SearchProblem, history: History, tpot_ms: float | None) -> list[Screened]:
    search, found = Search(problem.limits(tpot_ms)), []
    for outcome in counted(history):
        trial = outcome.trial
        for limit, readings in zip(trial.tpot_ms, outcome.readings, strict=False):
            if trial.purpose == "screen" and limit == tpot_ms and readings:
                (below, past), level = edge_of(search, readings), sessions_at_edge(search, readings)
                good = [one for one in readings if below and one.throughput and one.concurrency <= below.concurrency]
                best = Measurement(0, 0, None, None)
                if below and good:
                    near = [one for one in good if 1.35 * one.concurrency >= below.concurrency]
                    rate = fmean(one.throughput * (level / one.concurrency) ** 0.7 for one in near)
                    best = replace(below, concurrency=round(level), throughput=rate)
                found.append(Screened(trial.split, best, good, past))
    return found


class SessionPredictor:
    def __init__(self, problem: SearchProblem, history: History, tpot_ms: float | None) -> None:
        assert problem.sessions
        self._problem, self._outlook, self._limits = problem, problem.sessions.outlook, problem.limits(tpot_ms)
        self.seen, self.ceilings = screened(problem, history, tpot_ms), Ceilings(problem, history)
        suspects = [self.suspects(one) for one in self.seen]
        #: For each part, which one held each split back if that part is blamed wherever it may be.
        readings = (tuple(part if part in own else next(iter(own), None) for own in suspects) for part in _PARTS)
        self._blames = [list(zip(self.seen, parts, strict=True)) for parts in dict.fromkeys(readings)]
        self._curves = {
            shape: Curve.through(points)
            for shape in {one.split.decode for one in self.seen}
            if (
                points := [
                    (self._batch(one.split, r), r.tpot_ms) for one in self._of(shape) for r in one.good if r.tpot_ms
                ]
            )
        }
        # The seconds between two requests of a session that it does not spend in decode.
        rests = [
            min(r.concurrency / r.throughput - self._decoding(r) for r in one.good) for one in self.seen if one.good
        ]
        self._rest = max(min(rests), 0) if rests else problem.sessions.pause

    def suspects(self, one: Screened) -> list[Bound]:
        """Return the parts that may have held a split back, the likeliest first. None did if no screen was too much."""
        if not (past := one.past):
            return []
        (ttft, tpot, _), last = shares_of_all_limits(self._limits, past), one.best
        waited = ((past.ttft_ms or math.inf) - (last.ttft_ms or 0)) / 1000
        if ttft <= 1 and (waited < self._decoding(past) - self._decoding(last) or (tpot > 1 and waited < 1)):
            return ["decode"]
        if not one.good:
            return ["decode" if tpot > 1 else "prefill"]
        outlook, hits = self._outlook(one.split), [r.hit_rate for r in one.good if r.hit_rate is not None]
        missed = min(1 - max(hits, default=0), 1.1 * outlook.missed)
        _, used, whole = shares_of_all_limits(self._limits, last)
        is_slow = max(tpot, used) > 0.97 or (whole > 0.85 and (last.tpot_ms or 0) > 0.6 * (last.e2e_ms or 0))
        room = outlook.decode_room / one.split.decode_workers
        signs = {
            "caches": past.hit_rate is None or 1 - past.hit_rate > _MORE_MISSES * missed + 0.005,
            "prefill": True,
            "decode": is_slow or not outlook.is_known or self._batch(one.split, last) > _FULL * room,
        }
        # A part that has done clearly more elsewhere was not at its end.
        found = [
            part for part in _PARTS if signs[part] and self._share(one, part) >= _IDLE * self._floor(one.split, part)
        ]
        return found or ["decode"]

    def ranked(self, splits: Sequence[Split]) -> dict[Split, Measurement]:
        """Return the splits that have a prediction, the most wanted first."""
        points = {split: point for split in splits if (point := self.predict(split))}
        rates = {split: point.throughput / split.gpus for split, point in points.items()}
        enough = _SAME * max(rates.values(), default=0)
        order = sorted(
            rates, key=lambda split: (-min(rates[split], enough), self._problem.charged(split), -rates[split])
        )
        return {split: points[split] for split in order}

    def predict(self, split: Split) -> Measurement | None:
        """Return its best point, or None if it has none or nothing says what it could be."""
        points = filter(None, (self._predict(split, blames) for blames in self._blames))
        return max(points, key=lambda point: point.throughput, default=None)

    def _predict(self, split: Split, blames: Blames) -> Measurement | None:
        outlook, workers, osl = self._outlook(split), split.decode_workers, self._problem.osl
        sessions = min(outlook.carried * self._factor(split, "caches", blames), self.ceilings.of(split).most)
        rate, batch = outlook.prefill_rate * self._factor(split, "prefill", blames), self._most_batch(split, blames)
        if not (sessions and rate and batch):
            return None
        curve, most_ms = self._curves.get(split.decode), min(map(self._limits.ms, ("tpot", "e2e_norm_tpot")))
        guess = min([*(known.ys[0] for known in self._curves.values()), most_ms, 1000 * outlook.decoding / osl])

        def point(own: float) -> Measurement:
            tpot = curve.extended(own) if curve else guess
            requests = 1000 * workers * own / (tpot * osl)
            return Measurement(round(requests * (self._rest + tpot * osl / 1000)), requests, None, tpot)

        low, high = 1e-3, min(batch, 1e5)
        for _ in range(18):
            tried = point(middle := math.sqrt(low * high))
            fits = tried.concurrency <= sessions and tried.throughput <= rate and (tried.tpot_ms or 0) <= most_ms
            low, high = (middle, high) if fits else (low, middle)
        return point(low) if point(low).concurrency else None

    def _of(self, shape: WorkerShape) -> list[Screened]:
        return [one for one in self.seen if one.split.decode == shape]

    def _decoding(self, reading: Measurement) -> float:
        return (reading.tpot_ms or 0) * self._problem.osl / 1000

    def _batch(self, split: Split, reading: Measurement) -> float:
        """Return the requests in one decode worker, by Little's law."""
        return reading.throughput * self._decoding(reading) / split.decode_workers

    def _is_like(self, split: Split, other: Split, part: Bound) -> bool:
        """Whether a part is the same in both. What caches carry depends on the router, or else on the store."""
        if part != "caches":
            return split.shapes[-(part == "decode")] == other.shapes[-(part == "decode")]
        in_store, other_in_store = self._outlook(split).is_in_store, self._outlook(other).is_in_store
        is_same = (split.shapes[0], split.frontend) == (other.shapes[0], other.frontend)
        return in_store == other_in_store and (in_store or is_same)

    def _share(self, one: Screened, part: Bound) -> float:
        """Return what a part did, as a multiple of what `size` expected of it; for decode, one worker's batch."""
        outlook = self._outlook(one.split)
        if part == "decode":
            return self._batch(one.split, one.best)
        return (
            one.best.concurrency / outlook.carried if part == "caches" else one.best.throughput / outlook.prefill_rate
        )

    def _floor(self, split: Split, part: Bound) -> float:
        return max((self._share(one, part) for one in self.seen if self._is_like(split, one.split, part)), default=0)

    def _has_ended(self, split: Split, part: Bound, blames: Blames) -> bool:
        return any(blamed == part and self._is_like(split, one.split, part) for one, blamed in blames)

    def _most_batch(self, split: Split, blames: Blames) -> float:
        floor, room = self._floor(split, "decode"), self._outlook(split).decode_room / split.decode_workers
        if self._has_ended(split, "decode", blames):
            return _ABOVE_END * floor
        if floor:
            return max(_HOPE * room, 1.1 * floor)
        ends = (one for one, blamed in blames if blamed == "decode" and one.good)
        each = max((self._share(one, "decode") / one.split.decode.gpus for one in ends), default=math.inf)
        return min(_HOPE * room, _HOPE_FOR_DECODE * split.decode.gpus * each)

    def _factor(self, split: Split, part: Bound, blames: Blames) -> float:
        """Return how many times what `size` expects the caches or prefill are taken to give."""
        floor = self._floor(split, part)
        if self._has_ended(split, part, blames):
            return _ABOVE_END * floor
        is_known = self._outlook(split).is_known
        alike = [(one, blamed) for one, blamed in blames if self._outlook(one.split).is_known == is_known]
        if ends := [share for one, blamed in alike if blamed == part and (share := self._share(one, part))]:
            usual = _HOPE * max(ends)
        elif is_known:
            usual = _HOPE
        else:
            floors = (self._share(one, part) for one, _ in alike)
            usual = math.inf if part == "caches" else _ABOVE_FLOOR * max(floors, default=0)
        return max(_ABOVE_FLOOR * floor, usual)
