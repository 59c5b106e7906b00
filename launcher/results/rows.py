"""A report's points as records, for JSON and CSV, and its samples over time as CSV."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from launcher.measure.csv_text import csv_text
from launcher.measure.marks import MARKS
from launcher.measure.point import DISTURBED, failure_rate
from launcher.programs.gpus.samples import GpuSample, read_node, readings
from launcher.results.bottleneck import PARTS, Bottleneck
from launcher.results.caches import cache_record
from launcher.results.collect import RunPoint
from launcher.results.power import GpuPlace, places_of
from launcher.results.provenance import versions_of
from launcher.results.ranking import Group, Report, Y
from launcher.results.runs import Run
from launcher.results.series import read_series
from launcher.results.settings import spelt
from launcher.values import Value

#: In every record, so that a script need not ask.
_ALWAYS = (
    *("tput_per_gpu", "output_tput_per_gpu", "input_tput_per_gpu", "median_intvty"),
    *("median_ttft", "median_tpot", "median_e2el"),
    *("avg_power_w", "joules_per_output_token"),
)
_COPIED = ("duration", "completed", "output_throughput", "total_token_throughput", "request_goodput")
_OF_SUBMISSIONS = ("submission_valid", "submission_invalid_reasons")
_LISTS = ("marks", "incidents", "warnings", "throttled", "tags")
_COLUMNS = ("job", "worker", "host", "gpu", "metric", "time", "value")


class Table(Value):
    """A heading that ends in `>` aligns its column to the right."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: The rows that the page shows in red.
    faulty: Collection[int] = ()

    @property
    def parts(self) -> tuple[Sequence[str], Sequence[Sequence[str]]]:
        return self.headings, self.rows


#: Returns the points of a group that are wanted, in their order.
Choice = Callable[[Report, Group], Sequence[RunPoint]]


def records(report: Report, choice: Choice | None = None) -> Iterator[dict[str, Any]]:
    for group in report.groups:
        for point in choice(report, group) if choice else group.points:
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
        "launched": run.launched and run.launched.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "tags": list(run.tags),
        "varied": report.varied.get(run, {}),
    }


def as_csv(report: Report, choice: Choice | None = None) -> str:
    """Each setting that differs among the runs has a column, which is named by its key."""
    rows = list(records(report, choice))
    for row in rows:
        row |= {key: "; ".join(row[key]) for key in _LISTS} | {key: spelt(row[key]) for key in ("settings", "versions")}
        row |= row.pop("varied")
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return csv_text([columns, *([row.get(column) for column in columns] for row in rows)])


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
        for host in (node.host, *dict(node.earlier_hosts)):
            for gpu, device in enumerate(node.devices):
                where = (runs[0].job_id, " ".join(owners[GpuPlace(number, gpu)]), host, device["index"])
                starts[host, gpu] = [_start(*where, f"gpu_{name}") for name in GpuSample._fields[2:]]
        for reading in readings(logs, number):
            for start, value in zip(
                starts.get((node.host_at(reading.time), reading.gpu), ()), reading[2:], strict=False
            ):
                if value is not None:
                    yield f"{start},{reading.time:.3f},{value:.15g}\n"


def _start(*cells: object) -> str:
    return csv_text([cells]).rstrip("\r\n")
