"""Jobs' samples as one long table, with a figure on each line, which pandas and spreadsheets read as it is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from launcher.programs.bench.recording import csv_text
from launcher.programs.gpus.samples import GpuSample, read_node, readings
from launcher.results.power import GpuPlace, places_of
from launcher.results.runs import Run
from launcher.results.series import read_series

_COLUMNS = ("job", "worker", "host", "gpu", "metric", "time", "value")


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
        starts = {
            gpu: [
                _start(
                    runs[0].job_id, " ".join(owners[GpuPlace(number, gpu)]), node.host, device["index"], f"gpu_{name}"
                )
                for name in GpuSample._fields[2:]
            ]
            for gpu, device in enumerate(node.devices)
        }
        for reading in readings(logs, number):
            for start, value in zip(starts.get(reading.gpu, ()), reading[2:], strict=False):
                if value is not None:
                    yield f"{start},{reading.time:.3f},{value:.15g}\n"


def _start(*cells: object) -> str:
    return csv_text([cells]).rstrip("\r\n")
