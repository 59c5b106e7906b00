"""What a report says beside its tables, with whatever would be repeated said once."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from launcher.diagnostics import plural
from launcher.jobs.ids import id_ranges
from launcher.measure.limits import Limits
from launcher.results.bottleneck import Bottleneck
from launcher.results.causes import shown_cause
from launcher.results.collect import RunPoint
from launcher.results.ranking import Group, Report, Y
from launcher.results.runs import Run
from launcher.results.settings import spelt
from launcher.runtime.events import describe_settings

NO_LIMITS = "No latency limit is set. Give --max-ttft 2s or --max-tpot 25ms to find the best point within yours."
#: The figures whose spread over repeats is shown: a name, a unit, a factor and a format.
_SPREAD = {
    Y: ("", "tok/s/GPU", 1, ",.0f"),
    "ttft": ("TTFT ", "ms", 1000, ",.1f"),
    "tpot": ("TPOT ", "ms", 1000, ",.2f"),
}


def command_for(run: Run, concurrency: int | None = None) -> str | None:
    """Return the command that runs a job again, or only one of its points. None if it has kept no recipe."""
    if not (run.loaded and run.loaded.recipe):
        return None
    path = os.path.relpath(run.path)
    words = ["pdctl", "launch", "-f", str(run.path) if path.startswith(("..", "-")) else path]
    planned = run.loaded.recipe.benchmark.concurrencies
    if concurrency and planned and planned != [concurrency] and not run.loaded.later:
        words += ["--set", f"benchmark.concurrencies=[{concurrency}]"]
        words += ["--unset", "benchmark.auto"] * run.loaded.source.has(("benchmark", "auto"))
    return shlex.join(
        [*words, *["--rehearse"] * ("rehearsal" in run.marks), *["--local"] * bool(run.plan and run.plan.local)]
    )


def named(runs: Sequence[Run]) -> str:
    """Such as `wide (job 41)`, or `26 jobs (12-30, 33-39)`."""
    if len({run.job_path for run in runs}) == 1:
        return f"{runs[0].name} (job {runs[0].job_id if runs[1:] else runs[0].label})"
    return f"{count_jobs(runs)} ({id_ranges(list(dict.fromkeys(run.job_id for run in runs)))})"


def count_jobs(runs: Iterable[Run]) -> str:
    return plural(len({run.job_path for run in runs}), "job")


class FailedJobs(NamedTuple):
    """Jobs that failed in one way. The first one's cause stands for all."""

    runs: Sequence[Run]
    cause: dict[str, Any]

    @property
    def settings(self) -> list[str]:
        return describe_settings(self.cause)


def failures(report: Report) -> list[FailedJobs]:
    alike: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in report.runs:
        if run.verdict[0] == "failed":
            alike[str((run.ending[1] or {}).get("kind")), str(run.verdict[1])].append(run)
    found = []
    for runs in alike.values():
        cause = {"kind": "unknown", "message": "no cause was recorded", **(runs[0].ending[1] or {})}
        found.append(FailedJobs(runs, shown_cause(cause, runs[0].job_path)))
    return found


def faults(points: Iterable[RunPoint]) -> list[str]:
    """Say why points are invalid, missing or not ranked: one line for each reason."""
    levels: dict[str, dict[Run, list[str]]] = defaultdict(lambda: defaultdict(list))
    noun = "concurrency"
    for point in points:
        noun = noun if point.rollout is None else "rollout"
        for reason in filter(None, (point.reason, disturbance(point))):
            level = point.concurrency if point.rollout is None else point.rollout
            levels[reason][point.run] += [] if level is None else [str(level)]
    lines = []
    for reason, by_run in levels.items():
        first, *others = by_run.values()
        which = f", {noun} {', '.join(first)}" if first and all(own == first for own in others) else ""
        lines.append(f"{named(list(by_run))}{which}: {reason}")
    return lines


class SharedBottleneck(NamedTuple):
    """Points that one thing held back, and for which the advice is the same."""

    points: dict[RunPoint, Bottleneck]

    @property
    def sentence(self) -> str:
        first, *others = self.points.values()
        return f"{first.headline}; {first.advice}." if others else first.sentence


def findings(report: Report, points: Iterable[RunPoint]) -> list[SharedBottleneck]:
    """Return the commonest first, and last the points that nothing held back."""
    alike: dict[tuple[str, str], dict[RunPoint, Bottleneck]] = defaultdict(dict)
    for point in points:
        if held := report.bottlenecks.get(point):
            alike[held.headline, held.advice][point] = held
    in_order = sorted(alike.values(), key=lambda own: (next(iter(own.values())).role == "neither", -len(own)))
    return list(map(SharedBottleneck, in_order))


def label_of(point: RunPoint) -> str:
    return f"{named([point.run])}, {point.label}"


def throttling(points: Iterable[RunPoint]) -> list[str]:
    return [f"{label_of(point)}: {sentence}." for point in points for sentence in point.throttled]


def revisions(report: Report, points: Iterable[RunPoint]) -> list[str]:
    """Return a line for each benchmark of a job whose settings were changed while it ran."""
    runs = dict.fromkeys(point.run for point in points)
    varied = {run: own for run in runs if (own := report.found.settings.get(run))}
    return [f"{run.label} ran on revision {run.revision}, with {spelt(own)}" for run, own in varied.items()]


def spreads(report: Report, group: Group, points: Iterable[RunPoint]) -> list[str]:
    """Return a line for each concurrency that was measured more than once, with its means and their spread."""
    lines = []
    for repeats in dict.fromkeys(one for point in points if (one := group.repeats.get(point)) and one.points[1:]):
        mean, figures = repeats.mean, []
        limits = report.limits.or_own(mean.result) or Limits()
        for name, (label, unit, scale, spec) in _SPREAD.items():
            key = name if name == Y else limits.metric(name)
            if (spread := repeats.spread(key)) is not None:
                label = f"{limits.statistic or 'median'} {label}" if label else ""
                figures.append(f"{label}{mean.metrics[key] * scale:{spec}} {unit} (spread {spread:.1%})")
        which = f"{named([mean.run])}, concurrency {mean.concurrency}"
        lines.append(f"{which}, mean of {len(repeats.points)} repeats: {', '.join(figures) or 'no figures'}")
    return lines


def disturbance(point: RunPoint) -> str | None:
    return point.spoilt_by and f"not ranked, because {point.spoilt_by}"
