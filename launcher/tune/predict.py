"""What the measurements so far promise for a split.

Little's law turns each reading into figures for one worker: the rate of requests, and the batch that decode really had.
Those are interpolated for each shape. A split is then good for the largest batch that keeps TPOT within its limit and
that its prefill workers can feed within the limit on TTFT, up to its ceiling on concurrency.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from statistics import fmean, median

from launcher.measure.curves import Measurement, never_falling
from launcher.measure.limits import Limits
from launcher.tune.history import Ceilings, History, counted, readings_at
from launcher.tune.trials import SearchProblem, Split, WorkerShape
from launcher.values import Value

#: Above this share of prefill's highest rate, a long TTFT is put down to prefill, and below it to decode.
_BUSY = 0.65
#: Requests have piled up when TTFT is so many times a lone request's. Prefill does not cause that below this share.
_PILED_UP, _FULL = 5, 0.88
#: They also have when it is so many times what prefill takes at their rate.
_UNEXPLAINED = 2.5
#: The throughput that a split loses if prefill has no rate to spare, since bursts then leave decode idle.
_BURST_LOSS = 0.06
#: A point's throughput is about this share of its steady rate, since it ramps up and down.
_STEADY = 0.95
#: A decode curve is followed up to this many times the largest batch that was measured, if a limit on TPOT ends it.
_REACH = 16
Point = tuple[float, float]

#: Points whose x are within this ratio are averaged.
_NEAR = 1.2
#: A slope is taken between points whose x differ by at least this ratio, since noise would swamp a shorter one.
_APART = 1.4


class _Sample(Value):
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


class _Prefill(Value):
    #: One worker's requests a second against TTFT, and the reverse, with answers of one token.
    rate: Curve
    ttft: Curve

    def load(self, rate: float) -> float:
        return rate / self.rate.ys[-1]


class _Decode(Value):
    #: TPOT, and the part of TTFT that prefill does not explain, against the batch.
    tpot: Curve
    wait: Curve
    #: That part beside each prefill shape that it has been deployed with. Some of it may be that shape's doing.
    waits: Mapping[WorkerShape | None, Curve]
    #: The share by which the profile's TPOT was wrong, as far as deployments have shown.
    error: float
    #: The batch at which its KV cache was full, if it has been.
    most_batch: float


class Predictor:
    def __init__(self, problem: SearchProblem, history: History) -> None:
        self._problem = problem
        self.ceilings = Ceilings(problem, history)
        samples = _samples(problem, history)
        self._deployed = {shape for sample in samples if not sample.is_profile for shape in sample.split.shapes}
        self._prefill = _prefill_curves(history)
        samples = [sample for sample in samples if sample.split.prefill in (None, *self._prefill)]
        self._decode_bound = {sample.split for sample in samples if self._is_decode_full(sample)}
        self._decode = {
            shape: self._decode_curves([sample for sample in samples if sample.split.decode == shape])
            for shape in {sample.split.decode for sample in samples}
        }
        self._corrections = {shape: self._prefill_correction(shape, samples) for shape in self._prefill}
        # Throughput as a share of the rate. Disaggregated shapes pool theirs, since one shape has few readings.
        shares: dict[WorkerShape | None, list[float]] = {}
        for sample in samples:
            share = sample.throughput / sample.rate / self._kept(sample.split, sample.rate)
            shares.setdefault(None if sample.split.prefill else sample.split.decode, []).append(share)
        self._yield = {key: median(values) for key, values in shares.items()}

    @property
    def profile_error(self) -> float:
        """The largest share by which a deployment's TPOT has differed from its profile's."""
        return max((curves.error for curves in self._decode.values()), default=0.0)

    def is_deployed(self, shape: WorkerShape) -> bool:
        """Return whether anything but a profile has run the shape."""
        return shape in self._deployed

    def predict(self, split: Split, limits: Limits, hope: float = 0) -> Measurement | None:
        """Return the split's best point within the limits, or None if it has none or a shape has no profile.

        `hope` takes each figure that only a profile vouches for to be better by that share.
        """
        if split.decode not in self._decode or (split.prefill and split.prefill not in self._prefill):
            return None
        batches = self._decode[split.decode].tpot.xs
        low, high = min(0.5 / split.decode_workers, batches[0]), batches[-1] * (_REACH if limits.tpot else 4)
        if not self._point(split, limits, low, hope):
            return None
        most = self.ceilings.of(split).most
        for _ in range(13):
            middle = math.sqrt(low * high)
            point = self._point(split, limits, middle, hope)
            low, high = (middle, high) if point and self._concurrency(*point) <= most else (low, middle)
        rate, ttft, tpot = self._point(split, limits, low, hope) or (0, 0, 0)
        # Even the smallest batch may be above a very low ceiling.
        rate /= max(1, self._concurrency(rate, ttft, tpot) / most)
        throughput = rate * self._kept(split, rate) * self._yield[None if split.prefill else split.decode]
        return Measurement(max(1, round(self._concurrency(rate, ttft, tpot))), throughput, ttft, tpot)

    def lone_ttft(self, shape: WorkerShape | None) -> float:
        """Return the TTFT of a prefill shape that has one request, or 0 if there is no such figure."""
        return self._prefill[shape].ttft.ys[0] if shape and shape in self._prefill else 0.0

    def _concurrency(self, rate: float, ttft: float, tpot: float) -> float:
        return rate * (ttft + tpot * self._problem.mean_osl) / 1000

    def _point(self, split: Split, limits: Limits, batch: float, hope: float) -> tuple[float, float, float] | None:
        """Return the rate, TTFT and TPOT at a batch, or None if that breaks a limit or prefill cannot feed it."""
        decode = self._decode[split.decode]
        discount = 1 if split.decode in self._deployed else 1 + hope
        if own := decode.waits.get(split.prefill):
            ttft = own.at(batch)
        else:
            ttft = min(curve.at(batch) for curve in (decode.wait, *decode.waits.values())) / discount
        tpot = decode.tpot.extended(batch) / discount
        rate = 1000 * split.decode_workers * batch / (tpot * self._problem.mean_osl)
        time_left = limits.ms("ttft") * (1 if split.prefill in self._deployed else 1 + hope) - ttft
        if tpot > limits.ms("tpot") or time_left < 0 or batch > decode.most_batch:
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

    def _is_decode_full(self, sample: _Sample) -> bool:
        """Return whether requests piled up although prefill had rate to spare, as when the KV cache is full."""
        if sample.is_profile or not sample.split.prefill:
            return False
        prefill = self._prefill[sample.split.prefill].ttft
        explained = prefill.at(sample.rate / sample.split.prefill_workers)
        is_piled_up = sample.ttft_ms > min(_PILED_UP * prefill.ys[0], _UNEXPLAINED * explained)
        return is_piled_up and self._load(sample.split, sample.rate) < _FULL

    def _kept(self, split: Split, rate: float) -> float:
        return 1 - _BURST_LOSS * min(self._load(split, rate), 1.2)

    def _decode_curves(self, samples: list[_Sample]) -> _Decode:
        profiled = [(sample.batch, sample.tpot_ms) for sample in samples if sample.is_profile]
        deployed = [(sample.batch, sample.tpot_ms) for sample in samples if not sample.is_profile]
        scale = error = 1.0
        if profiled and deployed:
            profile = Curve.through(profiled)
            ratios = [(batch, tpot / profile.extended(batch)) for batch, tpot in deployed]
            scale = median([ratio for batch, ratio in ratios if batch <= 2.5 * profile.xs[-1]] or [1.0])
            # Far from the batches that a profile saw, a difference does not show that it was wrong.
            near = [ratio for batch, ratio in ratios if any(x / 1.6 <= batch <= x * 1.3 for x in profile.xs)]
            error = median(near or [1.0])
        tpot = _replace_near([(batch, tpot * scale) for batch, tpot in profiled], deployed)
        waits: dict[bool, list[Point]] = {True: [], False: []}
        by_partner: dict[WorkerShape | None, list[Point]] = {}
        full = [sample.batch for sample in samples if self._is_decode_full(sample)]
        most = max(median(full), *(sample.batch * 0.97 for sample in samples)) if full else math.inf
        # With a full cache, the wait is that of the requests which do not fit, and says nothing of the batch.
        for sample in (sample for sample in samples if sample.batch < 0.93 * most):
            if self._load(sample.split, sample.rate) < _BUSY or sample.split in self._decode_bound:
                prefill, workers = sample.split.prefill, sample.split.prefill_workers
                explained = self._prefill[prefill].ttft.at(sample.rate / workers) if prefill else 0
                # A point far past the limit must not outweigh its neighbours.
                ttft = min(sample.ttft_ms, 1.5 * (self._problem.ttft_ms or math.inf))
                waits[sample.is_profile].append((sample.batch, max(0, ttft - explained)))
                if not sample.is_profile:
                    by_partner.setdefault(prefill, []).append(waits[False][-1])
        wait = _replace_near(waits[True], waits[False])
        own = {shape: Curve.through(_replace_near(wait, points)) for shape, points in by_partner.items()}
        return _Decode(Curve.through(tpot), Curve.through(wait), own, abs(math.log(error)), most)

    def _prefill_correction(self, shape: WorkerShape, samples: list[_Sample]) -> float | None:
        """Return the shape's rate in deployments as a multiple of its profile's, or None if none has shown it."""
        prefill, limit = self._prefill[shape], self._problem.ttft_ms or math.inf
        ratios, highest = [], 0.0
        for sample in samples:
            if sample.split.prefill != shape or sample.is_profile or sample.split in self._decode_bound:
                continue
            each = sample.rate / sample.split.prefill_workers
            own_ttft = sample.ttft_ms - self._decode[sample.split.decode].wait.at(sample.batch)
            highest = max(highest, prefill.load(each))
            is_queueing = sample.ttft_ms > 0.6 * limit or own_ttft > _PILED_UP * prefill.ttft.ys[0]
            if prefill.load(each) >= _BUSY and is_queueing and prefill.rate.at(own_ttft):
                ratios.append(each / max(prefill.rate.at(own_ttft), _BUSY * prefill.rate.ys[-1]))
        return median(ratios) if ratios else highest if highest > 1 else None


def _replace_near(old: list[Point], new: list[Point]) -> list[Point]:
    return new + [point for point in old if all(abs(math.log(point[0] / x)) > 0.3 for x, _ in new)]


def _samples(problem: SearchProblem, history: History) -> list[_Sample]:
    samples = []
    for outcome in counted(history):
        split, is_profile = outcome.trial.split, outcome.trial.is_profile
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


def _prefill_curves(history: History) -> dict[WorkerShape, _Prefill]:
    found: dict[WorkerShape, list[tuple[Measurement, int]]] = {}
    for outcome in counted(history):
        if (split := outcome.trial.split).prefill:
            found.setdefault(split.prefill, []).extend((one, split.prefill_workers) for one in readings_at(outcome, 1))
    return {shape: _prefill_curve(own) for shape, own in found.items() if own}


def _prefill_curve(own: list[tuple[Measurement, int]]) -> _Prefill:
    """Return a shape's curves, from its readings, each with the number of workers that it had."""
    # TTFT is noisy. With answers of one token it is a fixed multiple of the concurrency over the throughput.
    factor = median([one.ttft_ms * one.throughput / one.concurrency for one, _ in own if one.ttft_ms] or [1000])
    by_load = Curve.through((one.concurrency / workers, one.throughput / workers) for one, workers in own)
    # Rates near the highest differ only by noise, so each takes their mean.
    near_top = 0.93 * by_load.ys[-1]
    top = fmean(one.throughput / workers for one, workers in own if one.throughput / workers >= near_top)
    rates = [top if rate >= near_top else rate for rate in by_load.ys]
    ttfts = never_falling([factor * by_load.xs[index] / rate for index, rate in enumerate(rates)], [1] * len(rates))
    rising = rates.index(top) + 1
    # No request is answered much faster than one that is alone.
    rate = Curve((0.9 * ttfts[0], *ttfts), (0.0, *rates))
    return _Prefill(rate, Curve(tuple(rates[:rising]), tuple(ttfts[:rising])))


class Curve(Value):
    xs: tuple[float, ...]
    ys: tuple[float, ...]

    @classmethod
    def through(cls, points: Iterable[Point]) -> Curve:
        groups: list[list[Point]] = []
        for point in sorted(points):
            if groups and point[0] <= groups[-1][0][0] * _NEAR:
                groups[-1].append(point)
            else:
                groups.append([point])
        ys = never_falling([fmean(y for _, y in group) for group in groups], [len(group) for group in groups])
        return cls(tuple(fmean(x for x, _ in group) for group in groups), tuple(ys))

    def at(self, x: float) -> float:
        """Interpolate. Outside the measurements the curve is level, and with none it is 0."""
        index = bisect_left(self.xs, x)
        if index in (0, len(self.xs)):
            return self.ys[max(index - 1, 0)] if self.ys else 0.0
        share = (x - self.xs[index - 1]) / (self.xs[index] - self.xs[index - 1])
        return self.ys[index - 1] + share * (self.ys[index] - self.ys[index - 1])

    def extended(self, x: float) -> float:
        """Interpolate. Outside the measurements the curve keeps the slope that it has at that end."""
        if self.xs[0] <= x <= self.xs[-1]:
            return self.at(x)
        end = 0 if x < self.xs[0] else -1
        ratios = [max(other / self.xs[end], self.xs[end] / other) for other in self.xs]
        apart = [(ratio, index) for index, ratio in enumerate(ratios) if ratio >= _APART]
        if apart:
            other = min(apart)[1]
            slope = (self.ys[end] - self.ys[other]) / (self.xs[end] - self.xs[other])
        else:
            # With one place measured, a quarter of the value is taken to grow with x.
            slope = self.ys[end] / self.xs[end] / 4
        return max(self.ys[end] + slope * (x - self.xs[end]), self.ys[0] / 2)
