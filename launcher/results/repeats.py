"""Repeats of a point: their mean and spread, and the doubts about a best point that follow from them."""

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from launcher.measure.curves import DAILY_NOISE, RISE
from launcher.measure.limits import Limits
from launcher.results.collect import RunPoint
from launcher.results.noise import Runs
from launcher.values import Value, replace

_THROUGHPUT = "tput_per_gpu"
#: Between concurrencies that are closer than this ratio, noise hides whether throughput rises.
_FAR_ENOUGH = 1.4
#: A point that uses more than this share of a limit leaves no room for a higher concurrency.
_AT_LIMIT = 0.9


@dataclass(frozen=True, eq=False)
class Repeats:
    """One concurrency's points. Most have only one."""

    points: tuple[RunPoint, ...]
    #: A point that stands for them all. It has the mean of each figure that all of them have.
    mean: RunPoint
    #: Whether its deployment was given a higher concurrency, and that point was invalid.
    is_below_failure: bool = False

    def runs(self, metric: str) -> Runs:
        """Return a figure that the mean has, or the `duration`."""
        figures = self.mean.metrics
        share = figures.get("median_ttft", 0) / figures["median_e2el"] if figures.get("median_e2el") else 0
        return Runs(metric, tuple({**point.result, **point.metrics}[metric] for point in self.points), min(share, 1))

    def spread(self, metric: str) -> float | None:
        return self.runs(metric).spread if len(self.points) > 1 and metric in self.mean.metrics else None


def sweep_of(point: RunPoint) -> Hashable:
    """Return what is the same for all points of one workload on one revision of a job, in whichever benchmarks."""
    run = point.run
    # Each result file that is named on the command line is a run of its own, and its folder joins them again.
    place = point.file.parent if point.file and run.only == point.file else (run.job_path, run.revision)
    return place, point.key, point.kinds, point.gpus, point.result.get("model_id"), Limits().or_own(point.result)


def find_repeats(points: Iterable[RunPoint], invalid: Iterable[RunPoint] = ()) -> list[Repeats]:
    alike: dict[Hashable, list[RunPoint]] = defaultdict(list)
    for point in points:
        alike[sweep_of(point), point.concurrency, point.rollout].append(point)
    highest: dict[Hashable, int] = defaultdict(int)
    for point in invalid:
        highest[sweep_of(point)] = max(highest[sweep_of(point)], point.concurrency or 0)
    return [
        Repeats(tuple(own), _mean(own), highest[sweep_of(own[0])] > (own[0].concurrency or 0)) for own in alike.values()
    ]


def as_repeats(points: Sequence[RunPoint]) -> Repeats:
    return Repeats(tuple(points), _mean(points))


def of_two_jobs(first: Repeats, second: Repeats) -> bool:
    return first.mean.run.job_path != second.mean.run.job_path


def _mean(points: Sequence[RunPoint]) -> RunPoint:
    if len(points) == 1:
        return points[0]
    metrics = {}
    for key in points[0].metrics:
        if all(key in point.metrics for point in points):
            # Interactivity stays the inverse of the mean TPOT.
            mean = statistics.harmonic_mean if key.endswith("intvty") else statistics.mean
            metrics[key] = mean([point.metrics[key] for point in points])
    return replace(points[0], metrics=metrics)


class Caveat(Value):
    #: `edge` or `noise`.
    kind: str
    message: str


def caveats_about(best: Repeats, sweep: Sequence[Repeats], limits: Limits) -> list[Caveat]:
    """`sweep` is the ranked concurrencies of the same deployment and workload, lowest first."""
    edges = (room_above(sweep, limits) if best is sweep[-1] else None, _room_below(sweep) if best is sweep[0] else None)
    return [
        *(Caveat("edge", f"the best point is at the edge of what was measured: {edge}") for edge in edges if edge),
        *(Caveat("noise", f"the best point is within the noise of a limit: {near}") for near in _near(best, limits)),
    ]


def room_above(sweep: Sequence[Repeats], limits: Limits) -> str | None:
    """Say why a concurrency above the sweep's highest may do better, or return None if it would not."""
    top = sweep[-1].mean
    # A trace that is replayed at its recorded times has no concurrency to raise.
    if not top.concurrency or limits.strain(top.metrics) > _AT_LIMIT or any(_near(sweep[-1], limits)):
        return None
    # What lies above it is not ranked: points that failed, or the screens of its search.
    if sweep[-1].is_below_failure or (top.is_searched and top.is_agentic):
        return None
    lower = [one.mean for one in sweep[:-1] if one.mean.concurrency and one.mean.metrics[_THROUGHPUT]]
    room = f"and it uses only {limits.strain(top.metrics):.0%} of the nearest limit"
    advice = "measure higher ones, or use concurrencies: auto"
    if not lower:
        return f"{top.concurrency} is its job's only ranked concurrency, {room}; {advice}"
    far = [point for point in lower if (point.concurrency or 0) * _FAR_ENOUGH <= top.concurrency]
    base = max(far or lower, key=lambda point: point.metrics[_THROUGHPUT])
    gain = top.metrics[_THROUGHPUT] / base.metrics[_THROUGHPUT]
    doublings = math.log2(top.concurrency / (base.concurrency or 1))
    if gain < RISE ** (max(doublings, 1) if far else doublings):
        return None
    rising = f"throughput was still rising ({gain - 1:+.0%} from {base.concurrency})"
    return f"{top.concurrency} is its job's highest ranked concurrency, {rising}, {room}; {advice}"


def _room_below(sweep: Sequence[Repeats]) -> str | None:
    if len(sweep) < 2 or (sweep[0].mean.concurrency or 0) <= 1:
        return None
    lowest, above = sweep[0].mean, sweep[1].mean
    noise = max(DAILY_NOISE["throughput"], *(one.spread(_THROUGHPUT) or 0 for one in sweep[:2]))
    # Each of the two may be off by the noise.
    if above.metrics[_THROUGHPUT] >= lowest.metrics[_THROUGHPUT] * (1 - 2 * noise):
        return None
    change = above.metrics[_THROUGHPUT] / lowest.metrics[_THROUGHPUT] - 1
    falling = f"throughput was already falling ({change:+.0%} at {above.concurrency})"
    return f"{lowest.concurrency} is its job's lowest ranked concurrency, and {falling}; measure lower ones"


def _near(repeats: Repeats, limits: Limits) -> Iterator[str]:
    """Say which limits another measurement might break. The mean meets them all."""
    for name, most in limits.seconds.items():
        value, spread = repeats.mean.metrics[limits.metric(name)], repeats.spread(limits.metric(name))
        if value * (1 + (DAILY_NOISE[name] if spread is None else spread)) <= most:
            continue
        label = "time for each token, end to end," if name == "e2e_norm_tpot" else name.upper()
        margin = f"its {label} of {value * 1000:,.5g} ms is {1 - value / most:.1%} under {most * 1000:,g} ms"
        if spread is None:
            noise = f"{label} varies by {DAILY_NOISE[name] * 100:g}% from day to day"
            yield f"{margin}, and {noise}; measure it again, or take a lower concurrency"
        else:
            noise = f"its {len(repeats.points)} repeats differ by {spread:.1%}"
            yield f"{margin}, and {noise}; a lower concurrency is safer"
