"""The tables of a group of points, which the terminal and the page both show."""

from collections.abc import Callable, Sequence

from launcher.measure.point import failure_rate
from launcher.results.caches import CACHE_HEADINGS, cache_cells, is_worth_showing, predicted_cell
from launcher.results.collect import RunPoint
from launcher.results.ranking import Group, Report, Y
from launcher.results.rows import Table
from launcher.results.settings import differing, short_names, short_value, telling_keys
from launcher.values import Value

LEGEND = (
    "2Px4 + 1Dx8 is 2 prefill workers of 4 GPUs each and 1 decode worker of 8; A is aggregated.",
    "tok/s/GPU is input and output tokens over all workers' GPUs; out/GPU is output alone.",
    "Latencies are medians unless their heading says otherwise.",
)
#: More columns of settings than these come after the figures, so as not to push those out of sight.
_LEADING_SETTINGS = 3


class Latency(Value):
    """How a figure that can have a limit is shown."""

    name: str
    unit: str
    decimals: int
    #: The option that sets its limit.
    option: str

    @property
    def is_rate(self) -> bool:
        """Whether it is shown as tokens a second, so that its limit is a floor."""
        return self.unit != "ms"

    def of(self, seconds: float | None) -> float | None:
        if seconds is None:
            return None
        return (1 / seconds if seconds else None) if self.is_rate else seconds * 1000


LATENCIES = {
    "ttft": Latency("TTFT", "ms", 1, "--max-ttft"),
    "tpot": Latency("TPOT", "ms", 2, "--max-tpot"),
    "e2el": Latency("request", "ms", 1, "--max-e2el"),
    "e2e_norm_tpot": Latency("end to end", "tok/s", 1, "--min-e2e-intvty"),
}


class Column(Value):
    #: It ends in `>` if the column has figures.
    heading: str
    cell: Callable[[RunPoint], str]
    #: The latency that it shows, such as `p99_ttft`, or the setting.
    latency: str = ""
    setting: str = ""


def statistic_of(report: Report, group: Group) -> str:
    """Return that of the latencies which are shown: the one that was judged. Sessions go by their slow tail."""
    judged = (limits.statistic for limits in group.limits)
    return report.limits.statistic or next(judged, None) or ("p90" if group.is_agentic else "median")


def columns(report: Report, group: Group, most_settings: int) -> list[Column]:
    def figure(heading: str, key: str, spec: str) -> Column:
        return Column(f"{heading}>", lambda point: _formatted(point.metrics.get(key), spec))

    which = [Column("conc>", lambda point: {None: "-", 0: "trace"}.get(point.concurrency, str(point.concurrency)))]
    if group.is_rollouts:
        seconds = Column("seconds>", lambda point: _formatted(point.result.get("duration"), ",.1f"))
        which = [Column("rollout>", lambda point: _formatted(point.rollout, "d")), seconds]
    settings = _of_settings(report, group, most_settings)
    speed = f"{'P90 ' * group.is_agentic}tok/s/user>"
    power = [figure("W/GPU", "avg_power_w", ",.0f"), figure("J/out tok", "joules_per_output_token", ",.3g")]
    return [
        Column("job", lambda point: point.run.label),
        Column("name", lambda point: point.run.name),
        Column("workers", lambda point: point.run.topology or "-"),
        *settings[:_LEADING_SETTINGS],
        Column("GPUs>", lambda point: str(point.gpus.total) if point.gpus else "?"),
        *which,
        figure("tok/s/GPU", Y, ",.0f"),
        figure("out/GPU", "output_tput_per_gpu", ",.1f"),
        Column(speed, lambda point: _formatted(point.metrics.get(point.speed_key), ",.1f")),
        *_of_latencies(report, group),
        *power * group.has_power,
        *settings[_LEADING_SETTINGS:],
        Column("bottleneck", lambda point: str(report.bottlenecks.get(point) or "-")),
        Column("notes", lambda point: ", ".join([*standing(report, group, point), *remarks(group, point)])),
    ]


def _formatted(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def _of_settings(report: Report, group: Group, most: int) -> list[Column]:
    varied = differing({point.run: report.varied.get(point.run, {}) for point in group.points if point.file})

    def column(key: str, name: str) -> Column:
        heading = name.rstrip(">")
        return Column(heading, lambda p: short_value(varied[p.run][key]) if p.run in varied else "?", setting=key)

    return [column(key, name) for key, name in short_names(telling_keys(varied, most)).items()]


def _of_latencies(report: Report, group: Group) -> list[Column]:
    """Return a column for each figure that has a limit, and for the usual ones that have none."""

    def column(name: str, statistic: str) -> Column:
        key, shown = f"{statistic}_{name}", LATENCIES[name]
        heading = f"{statistic_name(statistic)}{shown.name} {shown.unit}>"
        return Column(heading, lambda p: _formatted(shown.of(p.metrics.get(key)), f",.{shown.decimals}f"), key)

    usual, found = ("ttft", "tpot", *["e2e_norm_tpot"] * group.is_agentic), []
    for name in LATENCIES:
        judged = dict.fromkeys(limits.statistic or "median" for limits in group.limits if name in limits.seconds)
        found += [column(name, one) for one in judged or [statistic_of(report, group)] * (name in usual)]
    return found


def statistic_name(statistic: str) -> str:
    """Return what stands before a latency's name."""
    return "" if statistic == "median" else f"{statistic.replace('p', 'P')} "


def standing(report: Report, group: Group, point: RunPoint) -> list[str]:
    """Return how a point fares against the limits."""
    broken = [LATENCIES[key.partition("_")[2]].name for key in report.limits_broken(group, point)]
    best = ["tied for best" if point in group.tied else "best"] * (point in group.best)
    return best + [f"breaks {' and '.join(broken)}"] * bool(broken)


def remarks(group: Group, point: RunPoint) -> list[str]:
    """Return what holds of a point whatever the limits are. The group's title has the marks that all of them have."""
    failed = failure_rate(point.result) or 0
    notes = {
        "INVALID": bool(point.reason),
        "DISTURBED": bool(point.incidents),
        "measured again": point.is_measured_again,
        "front": point in group.front,
        "repeated": point in group.repeats and len(group.repeats[point].points) > 1,
        f"{failed * 100:.3g}% failed": failed > 0,
        "throttled": bool(point.throttled),
        **{mark: mark != "disturbed" and mark not in group.shared_marks for mark in point.marks},
    }
    return [note for note, holds in notes.items() if holds]


def cache_table(points: Sequence[RunPoint]) -> Table | None:
    """Return the shares of the prompts that each tier gave, and the store's traffic, if there is anything to see."""
    measured = [point for point in points if point.file]
    which = "rollout>" if any(point.rollout is not None for point in measured) else "conc>"
    is_predicted = any(predicted_cell(point) != "-" for point in measured)
    rows = [
        [p.run.label, p.label.partition(" ")[2], *cache_cells(p), *[predicted_cell(p)] * is_predicted] for p in measured
    ]
    return (
        Table("Caches", ["job", which, *CACHE_HEADINGS, *["predicted hits>"] * is_predicted], rows)
        if is_worth_showing(measured)
        else None
    )


def score_table(report: Report) -> Table:
    rows = [
        [
            s.run.label,
            s.run.name,
            s.metric,
            f"{s.value:.4f}",
            f"{s.count:,}" if s.count else "?",
            s.tool,
            ", ".join(s.run.marks),
        ]
        for s in report.found.scores
    ]
    return Table("Accuracy", ["job", "name", "evaluation", "score>", "answers>", "tool", "notes"], rows)
