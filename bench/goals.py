"""Figures beside their goals."""

from collections.abc import Sequence
from typing import NamedTuple


class Goal(NamedTuple):
    """A share, and the least or the most that it may be. With neither it is only shown."""

    name: str
    figure: float
    least: float | None = None
    most: float | None = None

    @property
    def is_met(self) -> bool:
        return (self.least or 0) <= self.figure and (self.most is None or self.figure <= self.most)


def print_goals(goals: Sequence[Goal], runs: int) -> bool:
    """Return whether all are met."""
    print(f"\n| Measure, over {runs} runs | Goal | Figure |\n| --- | --- | --- |")
    for goal in goals:
        bounds = (("at least", goal.least), ("at most", goal.most))
        wanted = "".join(f"{word} {bound:.1%}" for word, bound in bounds if bound is not None)
        print(f"| {goal.name} | {wanted} | {goal.figure:.1%}{'' if goal.is_met else ', missed'} |")
    return all(goal.is_met for goal in goals)
