"""Repeats: the points that one run measured with the same workload and concurrency. They are judged by their mean."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from launcher.results.collect import Point


@dataclass(frozen=True, eq=False)
class Repeats:
    """One concurrency's points. Most have only one."""

    points: tuple[Point, ...]
    #: A point that stands for them all. It has the mean of each figure that all of them have.
    mean: Point

    def spread(self, metric: str) -> float | None:
        """Return the gap between the highest and the lowest, as a share of the mean. One point has no spread."""
        if len(self.points) < 2 or not self.mean.metrics.get(metric):
            return None
        values = [point.metrics[metric] for point in self.points]
        return (max(values) - min(values)) / self.mean.metrics[metric]


def sweep_of(point: Point) -> Hashable:
    """Return what is the same for all points of one deployment and workload."""
    # Each result file that is named on the command line is a run of its own, and its folder joins them again.
    run = point.file.parent if point.file and point.run.only == point.file else point.run
    return run, point.workload, point.gpus, point.result.get("model_id")


def find_repeats(points: Iterable[Point]) -> list[Repeats]:
    alike: dict[Hashable, list[Point]] = defaultdict(list)
    for point in points:
        alike[sweep_of(point), point.concurrency, point.rollout].append(point)
    return [as_repeats(own) for own in alike.values()]


def as_repeats(points: Sequence[Point]) -> Repeats:
    return Repeats(tuple(points), _mean(points))


def _mean(points: Sequence[Point]) -> Point:
    if len(points) == 1:
        return points[0]
    metrics = {}
    for key in points[0].metrics:
        if all(key in point.metrics for point in points):
            # Interactivity stays the inverse of the mean TPOT.
            mean = statistics.harmonic_mean if key.endswith("intvty") else statistics.mean
            metrics[key] = mean([point.metrics[key] for point in points])
    return replace(points[0], metrics=metrics)
