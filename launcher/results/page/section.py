"""One group of points on the page: its rows, and the data with which scripts draw and explore them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from launcher.measure.limits import STATISTICS
from launcher.results import notes, tables
from launcher.results.bottleneck import PARTS
from launcher.results.caches import cache_notes
from launcher.results.collect import RunPoint
from launcher.results.ranking import Group, Report, Y, is_plotted
from launcher.results.repeats import Repeats
from launcher.results.runs import Run
from launcher.results.tables import LATENCIES

_MOST_SETTINGS = 8
#: A point that the page does not explain in its text is explained when it is chosen.
_MOST_EXPLAINED = 24


class Section:
    def __init__(self, report: Report, group: Group, name: str, anchors: Mapping[Run, str]) -> None:
        self.report, self.group, self.name, self._anchors = report, group, name, anchors
        self.points = [point for point in group.points if point.file]
        #: Each point's row.
        self.rows = {point: f"{name}p{number}" for number, point in enumerate(self.points)}
        self.columns = tables.columns(report, group, _MOST_SETTINGS)
        self.caches, self.cache_notes = tables.cache_table(self.points), cache_notes(self.points)
        self.is_drawn = not group.is_rollouts and any(map(is_plotted, self.points))

    @cached_property
    def findings(self) -> list[tuple[notes.SharedBottleneck, list[RunPoint]]]:
        """Each finding, with those of its points that are listed: the best, those on the front, and then any."""
        found, group = notes.findings(self.report, self.points), self.group
        explained = (point for finding in found for point in finding.points)
        listed = set(sorted(explained, key=lambda p: (p not in group.best, p not in group.front))[:_MOST_EXPLAINED])
        return [(one, [p for p in one.points if p in listed] or list(one.points)[:1]) for one in found]

    @property
    def has_first_tokens(self) -> bool:
        return any(finding.points[point].first_token for finding, listed in self.findings for point in listed)

    def data(self) -> dict[str, Any]:
        """A dot is the mean of one concurrency's repeats. `rows` are in the order of the table."""
        group, jobs = self.group, {run: at for at, run in enumerate(dict.fromkeys(p.run for p in self.points))}
        dots = {one: at for at, one in enumerate(dict.fromkeys(group.repeats.values()))}
        return {
            "name": self.name,
            "statistics": {name: tables.statistic_name(name) for name in STATISTICS},
            "statistic": tables.statistic_of(self.report, group),
            "speed": f"{'P90 ' * group.is_agentic}interactivity: tokens/s per user",
            "speedStatistic": "p90" if group.is_agentic else "median",
            "latencies": {
                name: vars(LATENCIES[name]) | {"isRate": LATENCIES[name].is_rate} for name in self._latencies
            },
            "limits": [{"statistic": limits.statistic, "seconds": limits.seconds} for limits in group.limits],
            "jobs": [
                {"label": run.label, "name": run.name, "topology": run.topology, "anchor": self._anchors[run]}
                for run in jobs
            ],
            "dots": [self._dot(one) | {"job": jobs[one.mean.run]} for one in dots],
            "rows": [
                self._row(point)
                | {"job": jobs[point.run], "dot": dots[group.repeats[point]] if point in group.repeats else None}
                for point in self.points
            ],
        }

    @cached_property
    def _latencies(self) -> list[str]:
        return list(dict.fromkeys(column.latency.partition("_")[2] for column in self.columns if column.latency))

    def _figures(self, point: RunPoint) -> dict[str, Any]:
        seconds = {name: {s: point.metrics.get(f"{s}_{name}") for s in STATISTICS} for name in self._latencies}
        return {"speed": point.speed, "throughput": point.metrics.get(Y), "seconds": seconds}

    def _dot(self, repeats: Repeats) -> dict[str, Any]:
        first, mean = repeats.points[0], repeats.mean
        is_answer = first in self.group.best or any(one.winner is repeats for one in self.group.decisions)
        return self._figures(mean) | {
            "concurrency": mean.concurrency,
            "runs": len(repeats.points),
            "isFront": first in self.group.front,
            "isBest": is_answer,
            "breaks": bool(self.report.limits_broken(self.group, first)),
            "command": notes.command_for(mean.run, mean.concurrency),
        }

    def _row(self, point: RunPoint) -> dict[str, Any]:
        held = self.report.bottlenecks.get(point)
        why = [*([held.sentence] if held else []), *(f"{sentence}." for sentence in point.throttled)]
        parts = held.first_token.parts if held and held.first_token else {}
        split = ", ".join(f"{PARTS[name]} {seconds * 1000:,.0f} ms" for name, seconds in parts.items() if seconds)
        why += [f"The mean TTFT: {split}."] if split else []
        return self._figures(point) | {"why": " ".join(why), "remarks": tables.remarks(self.group, point)}
