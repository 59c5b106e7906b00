"""What a job's directory says of its trial: its readings, how long it held its GPUs, and who is at fault."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.programs.bench.readings import reading_of
from launcher.results.incidents import last_attempt
from launcher.results.points import benchmark_folders, read_plan, read_points
from launcher.results.status import Status
from launcher.runtime.events import Event
from launcher.tune.block import ROLE_KEYS
from launcher.tune.journal import Result
from launcher.tune.trials import TrialFailure

#: Kinds of failure that lie with a node or the cluster, and say nothing of a shape.
NOT_THE_SHAPES = frozenset(
    (
        *("node_lost", "preempted", "suspended", "supervisor_lost", "slurm_unreachable", "survey_failed"),
        *("gpu_fault", "gpu_busy", "gpu_missing", "imex_not_working", "nvlink_domain", "port_in_use"),
        *("rdma_port_down", "rdma_path_unreachable", "interface_missing", "no_address", "discovery_unavailable"),
        *("disk_full", "container_no_space", "start_failed", "output_unreachable", "output_deleted", "cancelled"),
    )
)
#: Kinds that show in one role, although the other may be at fault.
_OF_THE_PAIR = ("kv_transfer_failed", "prefill_decode_mismatch")

_Point = Mapping[str, Any]


def result_of(status: Status, events: Sequence[Event], seconds: float, statistic: str) -> Result:
    path = Path(status.output_dir)
    groups = [_points(folder / "logs") for folder in (path, *benchmark_folders(path))]
    usable = _usable(groups)
    readings = tuple(tuple(reading_of(point, statistic) for point in group) for group in usable)
    tokens = tuple(tuple(point["total_token_throughput"] for point in group) for group in usable)
    if status.state == "succeeded":
        if any(readings):
            return Result(status.state, seconds, readings, tokens)
        cause = {"kind": "no_result" if path.exists() else "output_deleted", "message": f"{path} has no result"}
    else:
        cause = status.cause or {"kind": "cancelled", "message": "it was cancelled"}
    kind = str(cause.get("kind"))
    blamed = [str(node) for event in events if event["event"] == "blamed" for node in event.get("nodes") or ()]
    if kind == "gpu_fault" and cause.get("node"):
        blamed.append(str(cause["node"]))
    plan = read_plan(path)
    # In the user's allocation the time limit is the allocation's, however short the trial.
    if blamed or kind in NOT_THE_SHAPES or (kind == "time_limit" and plan and plan.allocation):
        failure, readings, tokens = TrialFailure(kind, is_transient=True), (), ()
    else:
        culprit = next((p.role for p in (plan.processes if plan else ()) if p.name == cause.get("process")), None)
        role = next((role for role, key in ROLE_KEYS.items() if key == culprit), None)
        # Running out of time says nothing of the load.
        concurrency, benchmark = (None, 0) if kind == "time_limit" else _failed_point(groups, events)
        failure = TrialFailure(
            kind, None if kind in _OF_THE_PAIR else role, concurrency=concurrency, benchmark=benchmark
        )
    return Result(status.state, seconds, readings, tokens, failure, str(cause.get("message")), tuple(blamed))


def seconds_held(path: Path, events: Sequence[Event], is_over: bool) -> float:
    """Return for how long a job has run by its own record. The wait after a requeue is left out."""
    timed = [event for event in events if isinstance(event.get("time"), int | float)]
    if not timed:
        return 0
    spans: list[list[float]] = []
    for event in timed:
        if event["event"] == "job_started" or not spans:
            spans.append([event["time"], event["time"]])
        spans[-1][1] = event["time"]
    if not is_over and timed[-1].get("state") != "requeued":
        spans[-1][1] = time.time()
    elif timed[-1]["event"] != "ended":
        # It was killed, perhaps long after its last event.
        with contextlib.suppress(OSError):
            spans[-1][1] = max([spans[-1][1], *(log.stat().st_mtime for log in (path / "logs").iterdir())])
    return sum(max(0.0, end - start) for start, end in spans)


def _points(logs: Path) -> list[_Point]:
    return sorted(read_points(logs), key=lambda point: point.get("started_at", 0))


def _usable(groups: Sequence[Sequence[_Point]]) -> list[list[_Point]]:
    """Return each benchmark's undisturbed points, up to the job's first invalid one. That may have harmed a worker."""
    usable: list[list[_Point]] = []
    for group in groups:
        usable.append([])
        for point in group:
            if not point["valid"]:
                return usable
            if not point["incidents"] and "request_throughput" in point:
                usable[-1].append(point)
    return usable


def _failed_point(groups: Sequence[Sequence[_Point]], events: Sequence[Event]) -> tuple[int | None, int]:
    """Return the concurrency at which a job failed, if it failed at one, and the index of that benchmark."""
    points = [(point, index) for index, group in enumerate(groups) for point in group]
    for point, index in points:
        if not point["valid"]:
            return point["max_concurrency"], index
    # A worker that dies ends the job before the point has a result.
    begun = [event["begins"] for event in last_attempt(events) if event["event"] == "progress" and "begins" in event]
    if points and points[-1][0]["incidents"]:
        return points[-1][0]["max_concurrency"], points[-1][1]
    if len(begun) > len(points):
        started = sum(event["event"] == "benchmark_started" for event in last_attempt(events))
        return begun[-1], max(started - 1, 0)
    return None, 0
