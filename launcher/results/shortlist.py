"""Which of a report's points are shown, and in which order. It changes no ranking."""

import math
from collections.abc import Callable

from launcher.results.collect import RunPoint
from launcher.results.ranking import Group, Report, Y
from launcher.results.tables import statistic_of
from launcher.values import Value

#: What points can be sorted by, each with the best first. A function is given the point and the statistic shown.
ORDERS: dict[str, Callable[[RunPoint, str], float | str]] = {
    "throughput": lambda point, _: -point.metrics.get(Y, -math.inf),
    "intvty": lambda point, _: -point.speed,
    "ttft": lambda point, statistic: point.metrics.get(f"{statistic}_ttft", math.inf),
    "tpot": lambda point, statistic: point.metrics.get(f"{statistic}_tpot", math.inf),
    "energy": lambda point, _: point.metrics.get("joules_per_output_token", math.inf),
    "concurrency": lambda point, _: point.concurrency or 0,
    "name": lambda point, _: point.run.name,
    "date": lambda point, _: -point.run.launched_at[0],
}


class Shortlist(Value):
    sort: str | None = None
    only_front: bool = False
    top: int | None = None

    def of(self, report: Report, group: Group) -> list[RunPoint]:
        """`top` takes the ranked points within the limits, by default those with the most throughput."""
        points = [point for point in group.points if point in group.front or not self.only_front]
        if self.top:
            points = [point for point in points if point.counts and not report.limits_broken(group, point)]
        if order := self.sort or ("throughput" if self.top else None):
            statistic, leading = statistic_of(report, group), () if self.sort else group.best
            points.sort(key=lambda point: (not point.counts, point not in leading, ORDERS[order](point, statistic)))
        return points[: self.top]
