"""A curve through noisy measurements of something that does not fall."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from launcher.programs.bench.readings import never_falling

Point = tuple[float, float]

#: Points whose x are within this ratio are averaged.
_NEAR = 1.2
#: A slope is taken between points whose x differ by at least this ratio, since noise would swamp a shorter one.
_APART = 1.4


@dataclass(frozen=True)
class Curve:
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
