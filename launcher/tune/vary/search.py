"""Which step comes next: every combination or the most promising, then the contenders again, and last the first."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from launcher.tune.vary.journal import Parts, Variation, VaryStep
from launcher.tune.vary.standings import Standing, Standings

#: More combinations than this are not all tried without a budget.
MOST_WITHOUT_BUDGET = 32
#: So many get repeats, the leader included, if they are within this share of it and not known to be worse.
_CONTENDERS, _NEAR = 3, 0.9
#: At most this share of a budget is kept for repeats and for the end.
_KEPT = 0.3
#: What it counts for to restart a service or a router, in GPUs, and to change one more key.
_SERVICE, _KEY = 0.1, 0.001


def reloaded(before: Parts, after: Parts) -> float:
    """Return the GPUs whose workers restart between two deployments."""
    return sum(gpus or _SERVICE for role, (gpus, digest) in after.items() if before.get(role, (0, ""))[1] != digest)


class VarySearch:
    def __init__(self, variation: Variation) -> None:
        self._variation, self._distances = variation, dict[tuple[int, int], float]()
        self.usable = [number for number, one in enumerate(variation.combinations) if not one.refused]

    def next_step(self, steps: Sequence[VaryStep]) -> VaryStep | None:
        """Return None when the search is done. The same steps always give the same answer."""
        if steps and steps[-1].purpose == "drift":
            return None
        standings, clock = Standings(steps), _Budget(self._variation, steps)
        is_trying = all(step.purpose == "try" for step in steps)
        if is_trying and (number := self._to_try(steps, standings, clock)) is not None:
            return VaryStep(number, "try")
        first = next(iter(standings.each.values()), None)
        if wanted := self._to_repeat(steps, standings, clock, first):
            return VaryStep(wanted.combination, "repeat", wanted.concurrency)
        is_telling = first and any(step.combination != first.combination for step in steps)
        return VaryStep(first.combination, "drift", first.concurrency) if first and is_telling else None

    def is_whole(self, steps: Sequence[VaryStep]) -> bool:
        return {step.combination for step in steps} >= set(self.usable)

    @cached_property
    def tour(self) -> list[int]:
        """All combinations, in an order with few reloads. It starts near the deployment, and ends near its start."""
        left = list(self.usable)
        order = [min(left, key=lambda number: self.distance(None, number))]
        left.remove(order[0])
        while left:
            order.append(min(left, key=lambda number: self.distance(order[-1], number)))
            left.remove(order[-1])
        is_better = len(order) <= 2 * MOST_WITHOUT_BUDGET
        while is_better:
            is_better = False
            for i, j in itertools.combinations(range(1, len(order)), 2):
                before, part, after = order[i - 1], order[i : j + 1], order[(j + 1) % len(order)]
                if self._length([before, *part[::-1], after]) < self._length([before, *part, after]) - 1e-9:
                    order[i : j + 1], is_better = part[::-1], True
        return order

    def distance(self, before: int | None, after: int) -> float:
        """None is the deployment as it was found."""
        combinations = self._variation.combinations
        if before is None:
            return reloaded(self._variation.found, combinations[after].parts)
        if (known := self._distances.get((before, after))) is None:
            one, other = combinations[before], combinations[after]
            keys = sum(a != b for a, b in zip(one.values, other.values, strict=True))
            known = self._distances[before, after] = reloaded(one.parts, other.parts) + _KEY * keys
        return known

    def _length(self, path: Sequence[int]) -> float:
        return sum(itertools.starmap(self.distance, itertools.pairwise(path)))

    def _to_try(self, steps: Sequence[VaryStep], standings: Standings, budget: "_Budget") -> int | None:
        tried = {step.combination for step in steps}
        left = [number for number in self.usable if number not in tried]
        if not left or budget.tries < 1:
            return None
        if not steps:
            return min(left, key=lambda number: self.distance(None, number))
        # Figures of different traffic say nothing of each other.
        if budget.tries >= len(left) or len({one.traffic for one in standings.ranked}) > 1:
            return next(number for number in self.tour if number not in tried)
        from launcher.tune.vary.surrogate import most_promising

        most = sum(gpus for gpus, _ in self._variation.found.values()) or 1
        costs = [budget.seconds(self.distance(steps[-1].combination, number) / most) for number in left]
        return most_promising(self._variation, standings, left, costs)

    def _to_repeat(
        self, steps: Sequence[VaryStep], standings: Standings, budget: "_Budget", first: Standing | None
    ) -> Standing | None:
        """Return the contender that is loaded, or else the best one that has runs to come."""
        wanted = []
        for leader in standings.leaders:
            alike = [one for one in standings.ranked if one.traffic == leader.traffic and one.strain <= 1]
            near = [one for one in alike[:_CONTENDERS] if one.runs.mean >= _NEAR * leader.runs.mean]
            wanted += [one for one in near if standings.verdict(one) != "worse"] if len(standings.ranked) > 1 else []
        for one in sorted(wanted, key=lambda one: one.combination != steps[-1].combination):
            runs = sum(step.combination == one.combination for step in steps) + (one is first)
            if runs < self._variation.repeats and budget.has_room(one.combination != steps[-1].combination):
                return one
        return None


class _Budget:
    """What is left, by how long the steps so far took."""

    def __init__(self, variation: Variation, steps: Sequence[VaryStep]) -> None:
        starts = [step.start_seconds for step in steps if step.start_seconds and not step.failure]
        self._run = fmean([step.run_seconds for step in steps if step.points] or [0])
        self._start = fmean(starts) if starts else self._run
        whole, tried = variation.most_seconds or math.inf, {step.combination for step in steps}
        self._left = whole - sum(step.start_seconds + step.run_seconds for step in steps)
        #: The first combination is measured again, and the deployment is restored.
        self._closing = self._run + self._start * (2 if steps and steps[0].start_seconds else 1)
        repeats = 2 * (self._start + self._run * (variation.repeats - 1)) * (variation.repeats > 1)
        kept = max(min(self._closing + repeats, _KEPT * whole), self._closing)
        #: How many more combinations may be tried. Two always are.
        self.tries = (self._left - kept) / max(self._start + self._run, 1e-9)
        self.tries = max(min(self.tries, (variation.most_tried or math.inf) - len(tried)), 2 - len(tried))

    def seconds(self, share: float) -> float:
        """Return what a step costs that reloads such a share of the GPUs. All wait for the slowest worker."""
        return max(self._run + self._start * min(0.7 + 0.3 * share, 10 * share), 1e-9)

    def has_room(self, reloads: bool) -> bool:
        return self._left - self._closing >= self._run + self._start * reloads
