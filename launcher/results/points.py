"""One measured point: the figures that InferenceX publishes for it, and the points that `status` shows."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher import plan as plans
from launcher.plan import Plan
from launcher.programs.bench.result_files import RESULT_FILES, Unreadable, number, read_result, why_invalid
from launcher.results.incidents import incidents_during
from launcher.runtime.events import Event, read_events
from launcher.runtime.rundir import RunDir

_LATENCY = re.compile(r"((?:mean|median|std|p[0-9][0-9.]*)_(?:ttft|tpot|itl|e2el))_ms")


@dataclass(frozen=True)
class Gpus:
    """The GPUs of a job's workers. Aggregated workers both prefill and decode, so all three are equal for them."""

    total: int
    prefill: int
    decode: int

    @staticmethod
    def of(prefill: int, decode: int, agg: int) -> Gpus | None:
        total = prefill + decode + agg
        return Gpus(total, prefill + agg or total, decode + agg or total) if total else None


def published(result: Mapping[str, Any], gpus: Gpus | None) -> dict[str, float]:
    """Return the figures under InferenceX's names: rates per GPU, times in seconds, and tokens a second per user."""
    total, output = result["total_token_throughput"], result["output_throughput"]
    metrics = {}
    if gpus:
        metrics["tput_per_gpu"] = total / gpus.total
        metrics["output_tput_per_gpu"] = output / gpus.decode
        metrics["input_tput_per_gpu"] = (total - output) / gpus.prefill
    for key, value in result.items():
        if match := _LATENCY.fullmatch(key):
            metrics[match[1]] = value / 1000
            if "tpot" in key and value:
                metrics[match[1].replace("tpot", "intvty")] = 1000 / value
    return metrics


def read_plan(folder: Path) -> Plan | None:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        return plans.loads((folder / "plan.json").read_text(encoding="utf-8", errors="replace"))
    return None


def read_record(folder: Path) -> list[Event]:
    with contextlib.suppress(OSError, RecursionError):
        return [event for event in read_events(folder / "events.jsonl") if number(event.get("time"))]
    return []


def job_and_number(folder: Path) -> tuple[Path, int | None]:
    """Return the job's directory that a folder is or lies in, and its number if it is a benchmark's own."""
    job = folder.parent.parent
    is_later = (
        folder.name.isdecimal() and len(folder.name) < 10 and RunDir(job, "").benchmark(int(folder.name)).path == folder
    )
    return (job, int(folder.name)) if is_later and os.path.isfile(RunDir(job, "").events) else (folder, None)


def benchmark_folders(job: Path) -> list[Path]:
    """Return the folders of a job's later benchmarks, in order."""
    found = [path for path in RunDir(job, "").benchmark(1).path.parent.glob("[0-9]*") if os.path.isdir(path / "logs")]
    return sorted(found, key=lambda path: (len(path.name), path.name))


def read_points(logs: Path) -> list[dict[str, Any]]:
    """Return the results under a job's `logs/`, by concurrency. `valid` and `incidents` are as in the report."""
    results = {}
    for path in sorted(logs.glob(f"*/{RESULT_FILES}"), key=lambda path: (len(path.name), path)):
        with contextlib.suppress(Unreadable):
            results[path] = read_result(path).result
    if not results:
        return []
    plan = read_plan(logs.parent)
    limit = plan.max_failure_rate if plan else 0
    job, which = job_and_number(logs.parent)
    incidents = incidents_during(results, read_record(job), plan, which)
    points = [
        result | {"valid": not why_invalid(result, limit), "incidents": list(incidents[path])}
        for path, result in results.items()
    ]
    return sorted(points, key=lambda point: point["max_concurrency"])
