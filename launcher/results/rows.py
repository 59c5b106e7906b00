"""A report's points as records, for JSON and CSV, and as the cells that the terminal and the page both show."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from launcher.measure.csv_text import csv_text
from launcher.measure.limits import Limits
from launcher.measure.marks import MARKS
from launcher.measure.point import DISTURBED, failure_rate
from launcher.programs.gpus.samples import GpuSample, read_node, readings
from launcher.results.bottleneck import PARTS, Bottleneck
from launcher.results.caches import CACHE_HEADINGS, cache_cells, cache_record, is_worth_showing, predicted_cell
from launcher.results.collect import RunPoint
from launcher.results.power import GpuPlace, places_of
from launcher.results.provenance import versions_of
from launcher.results.ranking import Group, Report, Y
from launcher.results.runs import Run
from launcher.results.series import read_series
from launcher.values import Value

#: In every record, so that a script need not ask.
_ALWAYS = (
    *("tput_per_gpu", "output_tput_per_gpu", "input_tput_per_gpu", "median_intvty"),
    *("median_ttft", "median_tpot", "median_e2el"),
    *("avg_power_w", "joules_per_output_token"),
)
_COPIED = ("duration", "completed", "output_throughput", "total_token_throughput", "request_goodput")
_OF_SUBMISSIONS = ("submission_valid", "submission_invalid_reasons")
_LISTS = ("marks", "incidents", "warnings", "throttled")
#: The figures whose spread over repeats is shown: a name, a unit, a factor and a format.
_SPREAD = {
    Y: ("", "tok/s/GPU", 1, ",.0f"),
    "ttft": ("TTFT ", "ms", 1000, ",.1f"),
    "tpot": ("TPOT ", "ms", 1000, ",.2f"),
}
HEADINGS = ("job", "conc>", "mean TTFT ms>", *(f"{name}>" for name in PARTS.values()))
_COLUMNS = ("job", "worker", "host", "gpu", "metric", "time", "value")


class Table(Value):
    """A heading that ends in `>` aligns its column to the right."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def records(report: Report) -> Iterator[dict[str, Any]]:
    for group in report.groups:
        for point in group.points:
            run, gpus, held = point.run, point.gpus, report.bottlenecks.get(point)
            repeats, limits = group.repeats.get(point), report.limits.or_own(point.result)
            caveats = group.caveats.get(point, ())
            yield {
                "name": run.name,
                "concurrency": point.concurrency,
                "valid": not (point.reason or point.incidents),
                "ranked": point.counts,
                "measured_again": point.is_measured_again,
                "pareto": point in group.front,
                "best": point in group.best,
                "tied": point in group.tied,
                "meets_limits": bool(repeats and limits.strain(repeats.mean.metrics) <= 1) if limits else None,
                "reason": point.reason or (DISTURBED + " and ".join(point.incidents) if point.incidents else None),
                "job_id": run.job_id,
                **_within_job(report, run),
                "topology": run.topology,
                "model": point.result.get("model_id"),
                "workload": point.workload,
                "workload_key": str(point.key),
                "marks": list(point.marks),
                "rollout_id": point.rollout,
                **{mark: mark in point.marks for mark in MARKS},
                "gpus": gpus and gpus.total,
                "prefill_gpus": gpus and gpus.prefill,
                "decode_gpus": gpus and gpus.decode,
                "bottleneck": held and held.role,
                "bottleneck_certain": held and held.is_certain,
                "bottleneck_evidence": held and held.evidence,
                "bottleneck_worker": held and held.worker,
                "explanation": held and held.sentence,
                "lost_prefixes_cause": held and held.loss and held.loss.cause,
                **_first_token(held),
                "throttled": list(point.throttled),
                **{key: point.result.get(key) for key in _COPIED},
                **dict.fromkeys(_ALWAYS),
                **cache_record(point),
                **point.metrics,
                **{key: point.result.get(key) for key in _OF_SUBMISSIONS if key in point.result},
                "file": point.file and str(point.file),
                "failure_rate": failure_rate(point.result),
                "incidents": list(point.incidents),
                "limits": limits and str(limits),
                "limits_from_recipe": limits and limits.is_own,
                "repeats": repeats and len(repeats.points),
                "tput_per_gpu_of_repeats": repeats and repeats.mean.metrics.get(Y),
                **{f"{key}_spread": repeats and repeats.spread(key) for key in (Y, "median_ttft", "median_tpot")},
                "at_edge": any(caveat.kind == "edge" for caveat in caveats),
                "near_limit": any(caveat.kind == "noise" for caveat in caveats),
                "warnings": [caveat.message for caveat in caveats],
            }
    for score in report.found.scores:
        yield {
            "name": score.run.name,
            "concurrency": None,
            "valid": True,
            "pareto": False,
            "job_id": score.run.job_id,
            **_within_job(report, score.run),
            "topology": score.run.topology,
            "workload": score.metric,
            **{mark: mark in score.run.marks for mark in MARKS},
            "marks": list(score.run.marks),
            "score": score.value,
            "count": score.count,
            "incidents": [],
            "throttled": [],
            "warnings": [],
        }


def _first_token(held: Bottleneck | None) -> dict[str, float | None]:
    parts = held.first_token.parts if held and held.first_token else {}
    return {f"ttft_{name}": parts.get(name) for name in PARTS}


def _within_job(report: Report, run: Run) -> dict[str, Any]:
    return {
        "benchmark": run.number or 1,
        "revision": run.revision,
        "settings": report.found.settings.get(run, {}),
        "versions": versions_of(run),
    }


def _spelt(settings: Mapping[str, str | None]) -> str:
    return ", ".join(f"{key} unset" if value is None else f"{key}={value}" for key, value in settings.items())


def settings(report: Report, group: Group) -> list[str]:
    """Return a line for each benchmark of a job whose settings were changed while it ran."""
    runs = dict.fromkeys(point.run for point in group.points)
    varied = {run: own for run in runs if (own := report.found.settings.get(run))}
    return [f"{run.label} ran on revision {run.revision}, with {_spelt(own)}" for run, own in varied.items()]


def as_csv(report: Report) -> str:
    rows = [
        row | {key: "; ".join(row[key]) for key in _LISTS} | {key: _spelt(row[key]) for key in ("settings", "versions")}
        for row in records(report)
    ]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return csv_text([columns, *([row.get(column) for column in columns] for row in rows)])


def headings(group: Group) -> list[str]:
    """A heading that ends in `>` is that of a column of figures."""
    which = ["rollout>", "seconds>"] if group.is_rollouts else ["conc>"]
    figures = ["tok/s/GPU>", "out/GPU>", "tok/s/user>", "TTFT ms>", "TPOT ms>"]
    if group.is_agentic:
        figures[2:] = ["P90 tok/s/user>", "P90 end to end>", "P90 TTFT ms>"]
    figures += ["W/GPU>", "J/out tok>"] if group.has_power else []
    return ["job", "name", "workers", "GPUs>", *which, *figures, "bottleneck", "notes"]


def cells(report: Report, group: Group, point: RunPoint) -> list[str]:
    def figure(key: str, spec: str, scale: int = 1) -> str:
        return format(point.metrics[key] * scale, spec) if key in point.metrics else "-"

    which = [{None: "-", 0: "trace"}.get(point.concurrency, str(point.concurrency))]
    if group.is_rollouts:
        which = [str(point.rollout), f"{point.result['duration']:,.1f}"] if point.rollout is not None else ["-", "-"]
    failed = failure_rate(point.result) or 0
    notes = {
        "INVALID" if point.file else "NO RESULT": bool(point.reason),
        "DISTURBED": bool(point.incidents),
        "measured again": point.is_measured_again,
        "tied for best" if point in group.tied else "best": point in group.best,
        "front": point in group.front,
        "repeated": point in group.repeats and len(group.repeats[point].points) > 1,
        f"{failed * 100:.3g}% failed": failed > 0,
        "throttled": bool(point.throttled),
        **{mark: mark != "disturbed" for mark in point.marks},
    }
    held = report.bottlenecks.get(point)
    latencies = figure("median_ttft", ",.1f", 1000), figure("median_tpot", ",.2f", 1000)
    if group.is_agentic:
        latencies = figure("p90_e2e_norm_intvty", ",.1f"), figure("p90_ttft", ",.1f", 1000)
    return [
        *(point.run.label, point.run.name, point.run.topology or "-", str(point.gpus.total) if point.gpus else "?"),
        *which,
        *(figure("tput_per_gpu", ",.0f"), figure("output_tput_per_gpu", ",.1f"), figure(point.speed_key, ",.1f")),
        *latencies,
        *((figure("avg_power_w", ",.0f"), figure("joules_per_output_token", ",.3g")) if group.has_power else ()),
        str(held or "-"),
        ", ".join(note for note, holds in notes.items() if holds),
    ]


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


def spreads(report: Report, group: Group) -> list[str]:
    """Return a line for each concurrency that was measured more than once, with its means and their spread."""
    lines = []
    for repeats in dict.fromkeys(one for one in group.repeats.values() if len(one.points) > 1):
        mean, figures = repeats.mean, []
        limits = report.limits.or_own(mean.result) or Limits()
        for name, (label, unit, scale, spec) in _SPREAD.items():
            key = name if name == Y else limits.metric(name)
            if (spread := repeats.spread(key)) is not None:
                label = f"{limits.statistic or 'median'} {label}" if label else ""
                figures.append(f"{label}{mean.metrics[key] * scale:{spec}} {unit} (spread {spread:.1%})")
        which = f"{mean.run.name} (job {mean.run.label}), concurrency {mean.concurrency}"
        lines.append(f"{which}, mean of {len(repeats.points)} repeats: {', '.join(figures) or 'no figures'}")
    return lines


def disturbance(point: RunPoint) -> str | None:
    return point.spoilt_by and f"not ranked, because {point.spoilt_by}"


def faults(group: Group) -> list[str]:
    """Return why each point is invalid or not ranked, with those that share a job and a reason on one line."""
    levels: dict[tuple[str, str, str], list[str]] = {}
    for point in group.points:
        for reason in filter(None, (point.reason, disturbance(point))):
            level = point.concurrency if point.rollout is None else point.rollout
            own = levels.setdefault((point.run.name, point.run.label, reason), [])
            own += [] if level is None else [str(level)]
    noun = "rollout" if group.is_rollouts else "concurrency"
    return [
        f"{name} (job {job}){f', {noun} ' + ', '.join(own) if own else ''}: {reason}"
        for (name, job, reason), own in levels.items()
    ]


class Explained(NamedTuple):
    point: RunPoint
    bottleneck: Bottleneck | None

    @property
    def label(self) -> str:
        return f"{self.point.run.name} (job {self.point.run.label}), {self.point.label}"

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


def sample_lines(runs: Iterable[Run]) -> Iterator[str]:
    yield _start(*_COLUMNS) + "\n"
    jobs: dict[object, list[Run]] = defaultdict(list)
    for run in runs:
        jobs[run.metrics_file].append(run)
    for own in jobs.values():
        for series in read_series(own[0]):
            for metric, values in series.values.items():
                start = _start(own[0].job_id, series.name, None, None, metric)
                known = (pair for pair in zip(series.times, values, strict=True) if not math.isnan(pair[1]))
                yield from (f"{start},{time:.2f},{value:.15g}\n" for time, value in known)
        yield from _gpu_lines(own)


def _gpu_lines(runs: list[Run]) -> Iterator[str]:
    """`runs` are of one job. A GPU that updates gave to several workers is listed under all of their names at once."""
    logs, owners = runs[0].job_path / "logs", defaultdict[GpuPlace, dict[str, None]](dict)
    for plan in filter(None, (run.plan for run in runs)):
        for worker in plan.workers:
            for place in places_of(plan, worker):
                owners[place][worker.name] = None
    for number in sorted({place.node for place in owners}):
        if not (node := read_node(logs, number)):
            continue
        starts = {}
        for gpu, device in enumerate(node.devices):
            where = (runs[0].job_id, " ".join(owners[GpuPlace(number, gpu)]), node.host, device["index"])
            starts[gpu] = [_start(*where, f"gpu_{name}") for name in GpuSample._fields[2:]]
        for reading in readings(logs, number):
            for start, value in zip(starts.get(reading.gpu, ()), reading[2:], strict=False):
                if value is not None:
                    yield f"{start},{reading.time:.3f},{value:.15g}\n"


def _start(*cells: object) -> str:
    return csv_text([cells]).rstrip("\r\n")
