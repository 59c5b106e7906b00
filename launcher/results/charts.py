"""A group's charts as one inline SVG. No user's text is drawn: the page has the legend, where it is escaped."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

from launcher.results.collect import Point
from launcher.results.ranking import Group, X, Y, is_plotted, pareto_front
from launcher.results.runs import Run

#: Told apart by most people who see colours differently, and each with a shape of its own.
STYLES = (
    ("#0072b2", "o", "\u25cf"),
    ("#d55e00", "s", "\u25a0"),
    ("#009e73", "^", "\u25b2"),
    ("#cc79a7", "D", "\u25c6"),
    ("#e69f00", "v", "\u25bc"),
    ("#56b4e9", "<", "\u25c0"),
    ("#6a3d9a", ">", "\u25b6"),
    ("#8c564b", "P", "\u271a"),
)
OTHERS = "#b4b9c0"
_REPEAT = {"marker": ".", "linestyle": "none", "markersize": 4, "alpha": 0.6}
_MOST_LABELS, _MOST_TRIED = 40, 200


def styles_of(group: Group) -> dict[Run, tuple[str, str, str]]:
    """There may be more jobs than colours. The best jobs, then those on the Pareto front, get a colour first."""
    ranked = sorted(group.points, key=lambda point: (point not in group.best, point not in group.front))
    chosen = list(dict.fromkeys(point.run for point in ranked if is_plotted(point)))[: len(STYLES)]
    return dict(zip((run for run in dict.fromkeys(p.run for p in group.points) if run in chosen), STYLES, strict=False))


def draw(group: Group, styles: Mapping[Run, tuple[str, str, str]], salt: str) -> str:
    import matplotlib
    from matplotlib.figure import Figure

    repeats = [one for one in dict.fromkeys(group.repeats.values()) if is_plotted(one.mean)]
    points = sorted((one.mean for one in repeats), key=lambda point: point.concurrency or 0)
    best = [one.mean for one in repeats if one.points[0] in group.best]
    singles = [point for one in repeats if len(one.points) > 1 for point in one.points]
    look: Any = {"svg.fonttype": "none", "svg.hashsalt": salt, "font.size": 9, "axes.axisbelow": True}
    with matplotlib.rc_context(look):
        figure = Figure(figsize=(11.5, 4.4))
        _frontier(figure.add_axes((0.07, 0.12, 0.54, 0.85)), points, best, singles, styles)
        for name, bottom in (("ttft", 0.6), ("tpot", 0.12)):
            _by_concurrency(figure.add_axes((0.69, bottom, 0.3, 0.37)), name, points, singles, styles)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = text.getvalue()
    return svg[svg.index("<svg") :]


def _frontier(
    axes: Any, points: list[Point], best: list[Point], singles: list[Point], styles: Mapping[Run, tuple[str, str, str]]
) -> None:
    """`points` has the mean of each concurrency, and `singles` each point of those that were repeated."""

    def places(some: Sequence[Point]) -> tuple[list[float], list[float]]:
        return [point.metrics[X] for point in some], [point.metrics[Y] for point in some]

    front = pareto_front(points)
    axes.plot(*places(front), color="#1c2330", alpha=0.16, linewidth=8, solid_capstyle="round", label="Pareto front")
    axes.plot(*places([point for point in points if point.run not in styles]), ".", color=OTHERS)
    for run, (colour, marker, _) in styles.items():
        axes.plot(*places([point for point in points if point.run is run]), color=colour, marker=marker, linewidth=1)
        axes.plot(*places([point for point in singles if point.run is run]), color=colour, **_REPEAT)
    if best:
        ring = {"markersize": 16, "markerfacecolor": "none", "color": "#1c2330"}
        axes.plot(*places(best), "o", label="best within the limits", **ring)
    width, height = (max(values, default=0) or 1 for values in places(points))
    labelled: list[Point] = []
    # Every label is compared with the others, so of a long front only some are tried.
    for point in [*front[:: len(front) // _MOST_TRIED + 1], *(points if len(points) <= _MOST_LABELS else ())]:
        gaps = (
            (abs(p.metrics[X] - point.metrics[X]) / width, abs(p.metrics[Y] - point.metrics[Y]) / height)
            for p in labelled
        )
        # Labels that overlap cannot be read.
        if any(across < 0.04 and up < 0.04 for across, up in gaps):
            continue
        labelled.append(point)
        colour = styles[point.run][0] if point.run in styles else "#555"
        where = point.metrics[X], point.metrics[Y]
        axes.annotate(str(point.concurrency or ""), where, (7, 6), textcoords="offset points", color=colour, size=8)
    axes.margins(0.08)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend(frameon=False, loc="lower left")
    _label_axes(axes, "interactivity: tokens/s per user (labels are concurrencies)", "throughput: tokens/s per GPU")


def _by_concurrency(
    axes: Any, name: str, points: list[Point], singles: list[Point], styles: Mapping[Run, tuple[str, str, str]]
) -> None:
    key = f"median_{name}"
    points, singles = ([p for p in some if p.concurrency and key in p.metrics] for some in (points, singles))

    def places(some: Sequence[Point]) -> tuple[list[int | None], list[float]]:
        return [point.concurrency for point in some], [point.metrics[key] * 1000 for point in some]

    axes.plot(*places([point for point in points if point.run not in styles]), ".", color=OTHERS)
    for run, (colour, marker, _) in styles.items():
        own = places([point for point in points if point.run is run])
        axes.plot(*own, color=colour, marker=marker, linewidth=1, markersize=4)
        axes.plot(*places([point for point in singles if point.run is run]), color=colour, **_REPEAT)
    if levels := sorted({point.concurrency or 0 for point in points}):
        ticks = [levels[0]]
        for level in levels:
            ticks += [level] if level >= ticks[-1] * max((levels[-1] / levels[0]) ** (1 / 8), 1.01) else []
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(ticks, list(map(str, ticks)))
    axes.set_ylim(bottom=0)
    _label_axes(axes, "concurrency" if name == "tpot" else "", f"median {name.upper()}, ms")


def _label_axes(axes: Any, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.yaxis.set_major_formatter(lambda value, position: f"{value:,.10g}")
    axes.grid(color="#e4e7eb")
    axes.spines[["top", "right"]].set_visible(False)
