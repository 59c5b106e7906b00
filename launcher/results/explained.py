"""Each point's explanation, as the terminal and the page both show it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from launcher.results.bottleneck import Bottleneck
from launcher.results.collect import Point
from launcher.results.decide import Group, Report
from launcher.results.first_token import PARTS

HEADINGS = ("job", "conc>", "mean TTFT ms>", *(f"{name}>" for name in PARTS.values()))


class Explained(NamedTuple):
    point: Point
    bottleneck: Bottleneck | None

    @property
    def label(self) -> str:
        point = self.point
        which = f"concurrency {point.concurrency}" if point.rollout is None else f"rollout {point.rollout}"
        return f"{point.run.name} (job {point.run.label}), {which}"

    @property
    def sentences(self) -> list[str]:
        return [*([self.bottleneck.sentence] if self.bottleneck else []), *(f"{one}." for one in self.point.throttled)]


def explained(report: Report, group: Group) -> list[Explained]:
    found = (Explained(point, report.bottlenecks.get(point)) for point in group.points)
    return [one for one in found if one.sentences]


def first_token_cells(points: Sequence[Explained]) -> list[list[str]]:
    rows = []
    for point, held in points:
        if held and held.first_token:
            seconds = (held.first_token.total, *held.first_token.parts.values())
            times = ("-" if part is None else f"{part * 1000:,.0f}" for part in seconds)
            rows.append([point.run.label, str(point.concurrency or "-"), *times])
    return rows
