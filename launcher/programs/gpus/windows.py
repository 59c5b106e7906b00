"""The windows of the `power/` package: one small file for each point, which says when it was measured."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from launcher.programs.bench.result_files import RESULT_FILES, Unreadable, number, read_json

SCHEMA_VERSION = 1
ONE_CLOCK = "head_node_unix_clock"
_TIMES = ("benchmark_start_time_unix", "benchmark_end_time_unix", "duration")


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
