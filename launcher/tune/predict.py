"""What the measurements so far promise for a split.

Little's law turns each reading into figures for one worker: the rate of requests, and the batch that decode really had.
Those are interpolated for each shape. A split is then good for the largest batch that keeps TPOT within its limit and
that its prefill workers can feed within the limit on TTFT.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean, median

from launcher.programs.bench.auto import Limits, Reading
from launcher.tune.curves import Curve, Point
from launcher.tune.history import History, readings_at, succeeded
from launcher.tune.trials import Problem, Shape, Split

#: Above this share of prefill's highest rate, a long TTFT is put down to prefill, and below it to decode.
_BUSY = 0.65
#: The throughput that a split loses if prefill has no rate to spare, since bursts then leave decode idle.
_BURST_LOSS = 0.06
#: A point's throughput is about this share of its steady rate, since it ramps up and down.
_STEADY = 0.95
#: A decode curve is followed up to this many times the largest batch that was measured.
_REACH = 16


@dataclass(frozen=True)
class _Sample:
    """A reading of the problem's own workload."""

    split: Split
    is_profile: bool
    throughput: float
    ttft_ms: float
    tpot_ms: float
    #: The steady requests a second, mostly as the latencies imply it, which has less noise than `throughput`.
    rate: float
    #: The requests in one decode worker.
    batch: float


@dataclass(frozen=True)
class _Prefill:
    #: One worker's requests a second against TTFT, and the reverse, with answers of one token.
    rate: Curve
    ttft: Curve

    def load(self, rate: float) -> float:
        return rate / self.rate.ys[-1]


@dataclass(frozen=True)
class _Decode:
    #: TPOT, and the part of TTFT that prefill does not explain, against the batch.
    tpot: Curve
    wait: Curve
    #: Whether anything but a profile has run it, and if so the share by which the profile's TPOT was wrong.
    is_deployed: bool
    error: float


class Predictor:
    def __init__(self, problem: Problem, history: History) -> None:
        self._problem = problem
        samples = _samples(problem, history)
        self._prefill = _prefill_curves(history)
        samples = [sample for sample in samples if sample.split.prefill in (None, *self._prefill)]
        self._decode = {
            shape: self._decode_curves([sample for sample in samples if sample.split.decode == shape])
            for shape in {sample.split.decode for sample in samples}
        }
        self._corrections = {shape: self._prefill_correction(shape, samples) for shape in self._prefill}
        # Throughput as a share of the rate. Disaggregated shapes pool theirs, since one shape has few readings.
        shares: dict[Shape | None, list[float]] = {}
        for sample in samples:
            share = sample.throughput / sample.rate / self._kept(sample.split, sample.rate)
            shares.setdefault(None if sample.split.prefill else sample.split.decode, []).append(share)
        self._yield = {key: median(values) for key, values in shares.items()}

    @property
    def profile_error(self) -> float:
        """The largest share by which a deployment's TPOT has differed from its profile's."""
        return max((curves.error for curves in self._decode.values()), default=0.0)

    def is_deployed(self, shape: Shape) -> bool:
        return shape in self._decode and self._decode[shape].is_deployed

    def predict(self, split: Split, limits: Limits, hope: float = 0) -> Reading | None:
        """Return the split's best point within the limits, or None if it has none or a shape has no profile.

        `hope` takes each figure that only a profile vouches for to be better by that share.
        """
        if split.decode not in self._decode or (split.prefill and split.prefill not in self._prefill):
            return None
        low, high = (
            0.5 / split.decode_workers,
            self._decode[split.decode].tpot.xs[-1] * (_REACH if limits.tpot_ms else 2),
        )
        if not self._point(split, limits, low, hope):
            return None
        for _ in range(13):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self._point(split, limits, middle, hope) else (low, middle)
        rate, ttft, tpot = self._point(split, limits, low, hope) or (0, 0, 0)
        throughput = rate * self._kept(split, rate) * self._yield[None if split.prefill else split.decode]
        return Reading(max(1, round(rate * (ttft + tpot * self._problem.mean_osl) / 1000)), throughput, ttft, tpot)

    def _point(self, split: Split, limits: Limits, batch: float, hope: float) -> tuple[float, float, float] | None:
        """Return the rate, TTFT and TPOT at a batch, or None if that breaks a limit or prefill cannot feed it."""
        decode = self._decode[split.decode]
        discount = 1 if decode.is_deployed else 1 + hope
        tpot, ttft = decode.tpot.extended(batch) / discount, decode.wait.at(batch) / discount
        rate = 1000 * split.decode_workers * batch / (tpot * self._problem.mean_osl)
        time_left = (limits.ttft_ms or math.inf) - ttft
        if tpot > (limits.tpot_ms or math.inf) or time_left < 0:
            return None
        if split.prefill:
            prefill = self._prefill[split.prefill]
            each = rate / split.prefill_workers / (self._corrections[split.prefill] or 1 + hope)
            if each > prefill.rate.at(time_left):
                return None
            ttft += min(prefill.ttft.at(each), time_left)
        return rate, ttft, tpot

    def _load(self, split: Split, rate: float) -> float:
        return self._prefill[split.prefill].load(rate / split.prefill_workers) if split.prefill else 0.0

    def _kept(self, split: Split, rate: float) -> float:
        return 1 - _BURST_LOSS * min(self._load(split, rate), 1.2)

    def _decode_curves(self, samples: list[_Sample]) -> _Decode:
        profiled = [(sample.batch, sample.tpot_ms) for sample in samples if sample.is_profile]
        deployed = [(sample.batch, sample.tpot_ms) for sample in samples if not sample.is_profile]
        scale = error = 1.0
        if profiled and deployed:
            profile = Curve.through(profiled)
            ratios = [(batch, tpot / profile.extended(batch)) for batch, tpot in deployed]
            error = median(ratio for _, ratio in ratios)
            scale = median([ratio for batch, ratio in ratios if batch <= 2 * profile.xs[-1]] or [1.0])
        tpot = _replace_near([(batch, tpot * scale) for batch, tpot in profiled], deployed)
        waits: dict[bool, list[Point]] = {True: [], False: []}
        for sample in samples:
            if self._load(sample.split, sample.rate) < _BUSY:
                prefill, workers = sample.split.prefill, sample.split.prefill_workers
                explained = self._prefill[prefill].ttft.at(sample.rate / workers) if prefill else 0
                waits[sample.is_profile].append((sample.batch, max(0, sample.ttft_ms - explained)))
        wait = _replace_near(waits[True], waits[False])
        return _Decode(Curve.through(tpot), Curve.through(wait), bool(deployed), abs(math.log(error)))

    def _prefill_correction(self, shape: Shape, samples: list[_Sample]) -> float | None:
        """Return the shape's rate in deployments as a multiple of its profile's, or None if none has shown it."""
        prefill, limit = self._prefill[shape], self._problem.ttft_ms or math.inf
        ratios, highest = [], 0.0
        for sample in samples:
            if sample.split.prefill != shape or sample.is_profile:
                continue
            each = sample.rate / sample.split.prefill_workers
            own_ttft = sample.ttft_ms - self._decode[sample.split.decode].wait.at(sample.batch)
            highest = max(highest, prefill.load(each))
            is_queueing = sample.ttft_ms > 0.6 * limit or own_ttft > 5 * prefill.ttft.ys[0]
            if prefill.load(each) >= _BUSY and is_queueing and prefill.rate.at(own_ttft):
                ratios.append(each / max(prefill.rate.at(own_ttft), _BUSY * prefill.rate.ys[-1]))
        return median(ratios) if ratios else highest if highest > 1 else None


def _replace_near(old: list[Point], new: list[Point]) -> list[Point]:
    return new + [point for point in old if all(abs(math.log(point[0] / x)) > 0.3 for x, _ in new)]


def _samples(problem: Problem, history: History) -> list[_Sample]:
    samples = []
    for outcome in succeeded(history):
        split, is_profile = outcome.trial.split, outcome.trial.purpose == "profile"
        for reading in readings_at(outcome, problem.osl):
            # Answers of one token have no TPOT, and take next to no time in decode.
            ttft, tpot = reading.ttft_ms or 0.0, reading.tpot_ms or 0.001
            request_ms = ttft + tpot * problem.mean_osl
            # TTFT is noisy, so the more of a request's time it takes, the more the throughput counts.
            weight = 1 / (1 + (0.4 * request_ms / ttft) ** 2) if ttft else 0
            rate = (1 - weight) * 1000 * reading.concurrency / request_ms + weight * reading.throughput / _STEADY
            batch = rate * tpot * problem.mean_osl / 1000 / split.decode_workers
            samples.append(_Sample(split, is_profile, reading.throughput, ttft, tpot, rate, batch))
    return samples


def _prefill_curves(history: History) -> dict[Shape, _Prefill]:
    points: dict[Shape, list[Point]] = {}
    for outcome in succeeded(history):
        split = outcome.trial.split
        for reading in readings_at(outcome, 1):
            if split.prefill:
                ttft = reading.ttft_ms or 1000 * reading.concurrency / reading.throughput
                points.setdefault(split.prefill, []).append((ttft, reading.throughput / split.prefill_workers))
    curves = {}
    for shape, own in points.items():
        # The readings at the highest rate differ only by noise, so each takes their mean.
        near_top = 0.9 * max(rate for _, rate in own)
        top = fmean(rate for _, rate in own if rate >= near_top)
        curve = Curve.through((ttft, top if rate >= near_top else rate) for ttft, rate in own)
        rising = curve.ys.index(curve.ys[-1]) + 1
        # No request is answered much faster than one that is alone.
        rate = Curve((0.8 * curve.xs[0], *curve.xs), (0.0, *curve.ys))
        curves[shape] = _Prefill(rate, Curve(curve.ys[:rising], curve.xs[:rising]))
    return curves
