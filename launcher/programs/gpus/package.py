"""Writes the `power/` package that InferenceX reads: `samples.csv`, and a manifest that audits it against the windows.

The format is version 1 of srtctl's. The producer and the source are named as what they are, which is not DCGM.
"""

from __future__ import annotations

import contextlib
import csv
import time
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from launcher.measure.point import RESULT_FILES, Unreadable, number, read_json
from launcher.programs.gpus import LONGEST_GAP
from launcher.programs.gpus.samples import SampledNode, readings

_COLUMNS = ("schema_version", "timestamp_unix", "scrape_seq", "hostname", "gpu_index", "gpu_uuid", "power_w")
_METRICS = {"nvml": "nvmlDeviceGetPowerUsage", "nvidia-smi": "nvidia-smi power.draw"}
SCHEMA_VERSION = 1
ONE_CLOCK = "head_node_unix_clock"
_TIMES = ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")


@dataclass
class Gpu:
    """One of the workers' GPUs. `device` is None if its node's sampler does not know it."""

    node: int
    number: int
    host: str
    device: Mapping[str, Any] | None
    #: The workers that use it, in the manifest's form.
    assignments: list[dict[str, Any]] = field(default_factory=list)
    times: array[float] = field(default_factory=lambda: array("d"))

    @property
    def place(self) -> dict[str, Any]:
        return {"hostname": self.host, "gpu_index": self.device["index"] if self.device else self.number}


def write_samples(path: Path, logs: Path, gpus: Sequence[Gpu], windows: Sequence[Window]) -> None:
    """Write the power from just before the first window to just after the last, and fill in each GPU's `times`."""
    since = min((window.start for window in windows if window.start), default=0) - 2 * LONGEST_GAP
    until = max((max(window.start, window.end) for window in windows), default=0) + 2 * LONGEST_GAP
    with open(path, "w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(_COLUMNS)
        for node in sorted({gpu.node for gpu in gpus}):
            own = {gpu.number: gpu for gpu in gpus if gpu.node == node}
            for reading in readings(logs, node, since, until):
                gpu = own.get(reading.gpu)
                if gpu and gpu.device and reading.power_w is not None and reading.time > max(gpu.times[-1:], default=0):
                    identity = gpu.host, gpu.device["index"], gpu.device["uuid"]
                    writer.writerow((SCHEMA_VERSION, reading.time, len(gpu.times), *identity, reading.power_w))
                    gpu.times.append(reading.time)


def manifest(
    about: Mapping[str, Any],
    benchmark: str,
    levels: Sequence[int],
    nodes: Sequence[SampledNode],
    gpus: Sequence[Gpu],
    windows: Sequence[Window],
) -> dict[str, Any]:
    """`about` names the job and pdctl's version. `levels` are the concurrencies that must have a window."""
    seen = sorted((gpu for gpu in gpus if gpu.times), key=lambda gpu: tuple(gpu.place.values()))
    audits = [_audit(benchmark, level, [w for w in windows if w.concurrency == level], gpus) for level in levels]
    strays = [
        {"path": window.file, "reason_codes": ["measurement_window_unexpected" if window.concurrency else window.fault]}
        for window in windows
        if window.concurrency not in levels
    ]
    faults = {
        "measurement_window_missing": not levels,
        "expected_device_missing": len(seen) < len(gpus),
        "conflicting_worker_roles": any(len({one["worker_role"] for one in gpu.assignments}) > 1 for gpu in gpus),
    }
    reasons = [code for code, holds in faults.items() if holds]
    reasons += [code for entry in (*audits, *strays) for code in entry["reason_codes"]]
    sources = Counter(node.source for node in nodes if node.source)
    interval = max((node.interval_seconds for node in nodes), default=1)
    return {
        "schema_version": SCHEMA_VERSION,
        "producer": "pdctl",
        "producer_git_commit": None,
        **about,
        "source_metric": " and ".join(_METRICS.get(source, source) for source in sources) or None,
        "unit": "W",
        "power_scope": "gpu_device_board_as_reported_by_nvml",
        "timestamp_source": ONE_CLOCK if all(n.clock_ahead_seconds is not None for n in nodes) else "each_node_clock",
        "dcgm_exporter": None,
        "sample_interval_seconds": interval,
        # Nothing is requested over the network. The format needs a figure, and a reading is late after this long.
        "request_timeout_seconds": LONGEST_GAP,
        "started_at_unix": min((gpu.times[0] for gpu in seen), default=time.time()),
        "stopped_at_unix": max((gpu.times[-1] for gpu in seen), default=time.time()),
        "status": "complete",
        "publication_valid": not reasons,
        "expected_devices": [{**gpu.place, "assignments": gpu.assignments} for gpu in gpus],
        "observed_devices": [_observed(gpu) for gpu in seen],
        "expected_windows": [{"benchmark_type": benchmark, "concurrency": level} for level in levels],
        "scrape_count": max((len(gpu.times) for gpu in seen), default=0),
        "sample_row_count": sum(len(gpu.times) for gpu in seen),
        "window_validations": audits,
        "artifact_errors": strays,
        "reason_codes": list(dict.fromkeys(reasons)),
    }


def _observed(gpu: Gpu) -> dict[str, Any]:
    times = {"first_sample_time_unix": gpu.times[0], "last_sample_time_unix": gpu.times[-1]}
    return {**gpu.place, "gpu_uuids": [gpu.device and gpu.device["uuid"]], **times}


def _audit(benchmark: str, level: int, windows: Sequence[Window], gpus: Sequence[Gpu]) -> dict[str, Any]:
    window = windows[0] if len(windows) == 1 else None
    gaps: dict[str, float] = {}
    reasons = [window.fault if window else f"measurement_window_{'duplicate' if windows else 'missing'}"]
    for gpu in gpus if window and not window.fault else ():
        assert window
        first, last = bisect_right(gpu.times, window.start) - 1, bisect_left(gpu.times, window.end)
        if first < 0 or last == len(gpu.times) or not gpu.device:
            reasons.append("measurement_window_not_bracketed")
            continue
        gap = max((gpu.times[at + 1] - gpu.times[at] for at in range(first, last)), default=0.0)
        gaps[f"{gpu.host}/{gpu.device['uuid']}"] = gap
        reasons.append("sample_gap_exceeded" if gap > LONGEST_GAP else "")
    reasons = list(dict.fromkeys(filter(None, reasons)))
    return {
        "benchmark_type": benchmark,
        "concurrency": level,
        "window_file": window and window.file,
        "power_coverage_valid": not reasons,
        "reason_codes": reasons,
        "per_device_max_sample_gap_seconds": {} if reasons else gaps,
    }


class Window(NamedTuple):
    #: Relative to the package.
    file: str
    concurrency: int
    start: float
    end: float
    #: The package's code for what is wrong with it, if anything is.
    fault: str = ""


def windows_for_results(logs: Path, benchmark: str, have: set[int]) -> dict[str, dict[str, Any]]:
    """Return a window for each concurrency that has a result and is not in `have`, by the name of its file.

    The format has room for one window of each concurrency, so of repeats the last one counts.
    """
    latest: dict[int, tuple[float, Path, Mapping[str, Any]]] = {}
    for path in logs.glob(f"*/{RESULT_FILES}"):
        with contextlib.suppress(Unreadable):
            result = read_json(path)
            level = result.get("max_concurrency")
            if isinstance(level, int) and level not in have and all(number(result.get(key)) for key in _TIMES):
                found = (result[_TIMES[0]], path, result)
                latest[level] = max(latest.get(level, found), found, key=lambda one: one[:2])
    return {
        path.name: {
            "schema_version": SCHEMA_VERSION,
            "benchmark_type": benchmark,
            "concurrency": level,
            "result_path": path.relative_to(logs).as_posix(),
            **{key: result[key] for key in _TIMES},
            "clock_source": ONE_CLOCK,
            "status": "completed",
            "reason": None,
        }
        for level, (_, path, result) in sorted(latest.items())
    }


def read_windows(package: Path, logs: Path, benchmark: str) -> Iterator[Window]:
    """Yield each file of `windows/`, whoever wrote it. One that is no window of this benchmark has concurrency 0."""
    for path in sorted((package / "windows").glob("*")):
        name = f"windows/{path.name}"
        try:
            stored = read_json(path)
        except Unreadable:
            stored = {}
        level, start, end = stored.get("concurrency"), *(number(stored.get(key)) or 0 for key in _TIMES[:2])
        form = stored.get("schema_version"), stored.get("clock_source"), stored.get("benchmark_type")
        if form == (SCHEMA_VERSION, ONE_CLOCK, benchmark) and isinstance(level, int) and level > 0 and start:
            yield Window(name, level, start, end, _fault(stored, path.stem, logs))
        else:
            yield Window(name, 0, 0, 0, "measurement_window_malformed")


def _fault(window: Mapping[str, Any], stem: str, logs: Path) -> str:
    start, end, duration = times = [number(window.get(key)) or 0 for key in _TIMES]
    place = PurePosixPath(str(window.get("result_path")))
    if place.is_absolute() or ".." in place.parts or place.stem != stem:
        return "measurement_window_result_path_invalid"
    if window.get("status") != "completed" or not all(times):
        return "measurement_window_incomplete"
    try:
        result = read_json(logs / place)
    except Unreadable:
        return "measurement_window_result_missing"
    if [result.get(key) for key in _TIMES] != times:
        return "measurement_window_result_mismatch"
    return "" if is_one_stretch(start, end, duration) else "measurement_window_clock_mismatch"


def is_one_stretch(start: float, end: float, duration: float) -> bool:
    """Whether a result's times enclose what it measured, and nothing more."""
    return abs(end - start - duration) <= max(0.5, duration / 100)
