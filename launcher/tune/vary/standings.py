"""Who leads after the steps so far, and which differences are more than noise."""

from collections.abc import Sequence
from statistics import fmean

from launcher.measure.limits import Contender, best_of
from launcher.results.noise import Runs, verdict_on
from launcher.tune.vary.journal import Figures, VaryStep
from launcher.values import Value


class Standing(Value):
    """One combination at its best concurrency, or if none meets the limits, at the nearest."""

    combination: int
    points: tuple[Figures, ...]

    @property
    def runs(self) -> Runs:
        return Runs("tput_per_gpu", tuple(point.tput_per_gpu for point in self.points))

    @property
    def strain(self) -> float:
        return fmean(point.strain for point in self.points)

    @property
    def concurrency(self) -> int:
        return self.points[0].concurrency

    @property
    def traffic(self) -> str:
        return self.points[0].traffic


class Standings:
    def __init__(self, steps: Sequence[VaryStep]) -> None:
        self._steps = steps
        #: Why each combination failed that did. One that has failed once is not recommended.
        self.failures = {step.combination: step.failure for step in steps if step.failure}
        measured: dict[int, dict[int, list[Figures]]] = {}
        for step in (step for step in steps if step.combination not in self.failures):
            for point in step.points:
                measured.setdefault(step.combination, {}).setdefault(point.concurrency, []).append(point)
        #: In the order of their first runs.
        self.each = {number: _standing(number, levels) for number, levels in measured.items()}
        self.ranked = sorted(self.each.values(), key=lambda one: (max(one.strain, 1), -one.runs.mean))

    @property
    def leaders(self) -> list[Standing]:
        """The best within the limits, for each kind of traffic."""
        found: dict[str, Standing] = {}
        for one in (one for one in self.ranked if one.strain <= 1):
            found.setdefault(one.traffic, one)
        return list(found.values())

    def leader_for(self, standing: Standing) -> Standing | None:
        return next((leader for leader in self.leaders if leader.traffic == standing.traffic), None)

    @property
    def drift(self) -> float | None:
        """By what share the first combination's throughput had changed when it was measured again at the end."""
        again = next((step for step in reversed(self._steps) if step.purpose == "drift" and step.points), None)
        first = next((step for step in self._steps if again and step.combination == again.combination), None)
        if not (again and first):
            return None
        before = [point.tput_per_gpu for point in first.points if point.concurrency == again.points[0].concurrency]
        return again.points[0].tput_per_gpu / fmean(before) - 1 if before else None

    def verdict(self, standing: Standing) -> str:
        """Return `best`, `worse` or `unclear` beside the best of its traffic, or `past a limit`."""
        if standing.strain > 1 or not (leader := self.leader_for(standing)):
            return "past a limit"
        if standing == leader:
            return "best"
        return verdict_on(leader.runs, standing.runs, across_jobs=False, doubt=abs(self.drift or 0))


def _standing(number: int, levels: dict[int, list[Figures]]) -> Standing:
    each = [Standing(number, tuple(points)) for points in levels.values()]
    best = best_of({one: Contender(one.runs.mean, one.strain) for one in each})
    return best or min(each, key=lambda one: one.strain)
