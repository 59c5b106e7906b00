"""A report's points as records, for JSON and CSV, and as the cells that the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from launcher.programs.bench.result_files import failure_rate
from launcher.programs.bench.rollup import csv_text
from launcher.results.collect import Point
from launcher.results.decide import Group, Report
from launcher.results.runs import MARKS

#: In every record, so that a script need not ask.
_ALWAYS = (
    *("tput_per_gpu", "output_tput_per_gpu", "input_tput_per_gpu", "median_intvty"),
    *("median_ttft", "median_tpot", "median_e2el"),
)
_COPIED = ("duration", "completed", "output_throughput", "total_token_throughput", "request_goodput")


def records(report: Report) -> Iterator[dict[str, Any]]:
    for group in report.groups:
        for point in group.points:
            run, gpus, held = point.run, point.gpus, report.bottlenecks.get(point)
            is_within = point.is_comparable and report.limits.strain(point) <= 1
            yield {
                "name": run.name,
                "concurrency": point.concurrency,
                "valid": not point.reason,
                "pareto": point in group.front,
                "best": point in group.best,
                "meets_limits": is_within if report.limits.seconds else None,
                "reason": point.reason,
                "job_id": run.job_id,
                "topology": run.topology,
                "model": point.result.get("model_id"),
                "workload": point.workload,
                "rollout_id": point.rollout,
                **{mark: mark in point.marks for mark in MARKS},
                "gpus": gpus and gpus.total,
                "prefill_gpus": gpus and gpus.prefill,
                "decode_gpus": gpus and gpus.decode,
                "bottleneck": held and held.role,
                "bottleneck_certain": held and held.is_certain,
                "bottleneck_evidence": held and held.evidence,
                "client_bottleneck": point.result.get("client_bottleneck") is True,
                **{key: point.result.get(key) for key in _COPIED},
                **dict.fromkeys(_ALWAYS),
                **point.metrics,
                "file": point.file and str(point.file),
                "failure_rate": failure_rate(point.result),
                "incidents": list(point.incidents),
            }
    for score in report.found.scores:
        yield {
            "name": score.run.name,
            "concurrency": None,
            "valid": True,
            "pareto": False,
            "job_id": score.run.job_id,
            "topology": score.run.topology,
            "workload": score.metric,
            **{mark: mark in score.run.marks for mark in MARKS},
            "score": score.value,
            "incidents": [],
        }


def as_csv(report: Report) -> str:
    rows = [row | {"incidents": "; ".join(row["incidents"])} for row in records(report)]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return csv_text([columns, *([row.get(column) for column in columns] for row in rows)])


def headings(group: Group) -> list[str]:
    """A heading that ends in `>` is that of a column of figures."""
    which = ["rollout>", "seconds>"] if group.is_rollouts else ["conc>"]
    figures = ["tok/s/GPU>", "out/GPU>", "tok/s/user>", "TTFT ms>", "TPOT ms>"]
    return ["job", "name", "workers", "GPUs>", *which, *figures, "bottleneck", "notes"]


def cells(report: Report, group: Group, point: Point) -> list[str]:
    def figure(key: str, spec: str, scale: int = 1) -> str:
        return format(point.metrics[key] * scale, spec) if key in point.metrics else "-"

    which = [{None: "-", 0: "trace"}.get(point.concurrency, str(point.concurrency))]
    if group.is_rollouts:
        which = [str(point.rollout), f"{point.result['duration']:,.1f}"] if point.rollout is not None else ["-", "-"]
    failed = failure_rate(point.result) or 0
    notes = {
        "INVALID" if point.file else "NO RESULT": bool(point.reason),
        "DISTURBED": bool(point.incidents),
        "best": point in group.best,
        "front": point in group.front,
        f"{failed * 100:.3g}% failed": failed > 0,
        "client-bound": point.result.get("client_bottleneck") is True,
        **dict.fromkeys(point.marks, True),
    }
    held = report.bottlenecks.get(point)
    return [
        *(point.run.job_id, point.run.name, point.run.topology or "-", str(point.gpus.total) if point.gpus else "?"),
        *which,
        *(figure("tput_per_gpu", ",.0f"), figure("output_tput_per_gpu", ",.1f"), figure("median_intvty", ",.1f")),
        *(figure("median_ttft", ",.1f", 1000), figure("median_tpot", ",.2f", 1000)),
        str(held or "-"),
        ", ".join(note for note, holds in notes.items() if holds),
    ]


def disturbance(point: Point) -> str | None:
    return f"not ranked, because {' and '.join(point.incidents)}" if point.incidents else None


def faults(group: Group) -> list[str]:
    """Return why each point is invalid or not ranked, with those that share a job and a reason on one line."""
    levels: dict[tuple[str, str, str], list[str]] = {}
    for point in group.points:
        for reason in filter(None, (point.reason, disturbance(point))):
            level = point.concurrency if point.rollout is None else point.rollout
            own = levels.setdefault((point.run.name, point.run.job_id, reason), [])
            own += [] if level is None else [str(level)]
    noun = "rollout" if group.is_rollouts else "concurrency"
    return [
        f"{name} (job {job}){f', {noun} ' + ', '.join(own) if own else ''}: {reason}"
        for (name, job, reason), own in levels.items()
    ]
