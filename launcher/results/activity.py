"""What each worker of a running job is doing now, from the job's record and its latest samples of metrics."""

import contextlib
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.jobs.history import History
from launcher.measure.metrics import LATEST_FILE, Reading
from launcher.measure.point import Unreadable, read_json
from launcher.plan import Plan, Signals, Worker
from launcher.programs.gpus.samples import SLOWDOWNS, GpuSample
from launcher.results.power import latest_readings
from launcher.sizes import MIB
from launcher.values import Value, replace

#: A worker that has not answered for this long has no figures.
_STALE_SECONDS = 120
#: A GPU's reading is this recent, or it is not shown.
_RECENT_SECONDS = 15


class Activity(Value):
    """None stands for what cannot be known. Prefill's tokens are those that it reads, and others' those they write."""

    worker: str
    state: str
    running: int | None = None
    queued: int | None = None
    kv_usage: float | None = None
    tokens_per_second: float | None = None
    gpu_utilization: float | None = None
    power_watts: float | None = None
    gpu_memory_bytes: int | None = None
    #: Why the clock of any of its GPUs is lowered.
    throttled: tuple[str, ...] | None = None


def activities(plan: Plan, live: History, logs: Path, signals: Signals) -> list[Activity]:
    sources: list[dict[str, Any]] = []
    with contextlib.suppress(Unreadable, KeyError):
        sources = read_json(logs / LATEST_FILE)["sources"]
    found = []
    for worker in plan.workers:
        state = live.workers.get(worker.name, "starting" if live.is_starting or not live.events else "down")
        try:
            own = [s for s in sources if s["name"] == worker.name and time.time() - s["now"]["time"] < _STALE_SECONDS]
            found.append(_activity(worker, state, own if state == "ready" else [], signals))
        except (LookupError, TypeError, ValueError, ArithmeticError):
            found.append(Activity(worker.name, state))
    gpus = latest_readings(plan, logs, time.time() - _RECENT_SECONDS)
    return [_with_gpus(activity, gpus[activity.worker]) for activity in found]


def _with_gpus(activity: Activity, gpus: Sequence[GpuSample | None]) -> Activity:
    """A worker has a figure only if each of its GPUs has."""

    def total(figure: str) -> float | None:
        values = [getattr(reading, figure, None) for reading in gpus]
        return None if None in values else math.fsum(value or 0 for value in values)

    busy, watts, memory = map(total, ("utilization", "power_w", "memory_used_mib"))
    masks = [int(gpu.throttle_reasons) for gpu in gpus if gpu and gpu.throttle_reasons is not None]
    return replace(
        activity,
        gpu_utilization=None if busy is None else round(busy / len(gpus), 4),
        power_watts=None if watts is None else round(watts, 1),
        gpu_memory_bytes=None if memory is None else round(memory * MIB),
        throttled=tuple(why for bit, why in SLOWDOWNS.items() if any(bit & mask for mask in masks)) if masks else None,
    )


def _activity(worker: Worker, state: str, sources: Sequence[Mapping[str, Any]], signals: Signals) -> Activity:
    def figure(name: str, *samples: Mapping[str, Any]) -> float | None:
        totals = {key: total for sample in samples for key, total in sample["totals"].items()}
        return Reading(totals, signals).figure(worker.role, name)

    def rounded(name: str, digits: int | None = None) -> Any:
        return None if (value := figure(name, *(s["now"] for s in sources))) is None else round(value, digits)

    rate = None
    for before, now in ((source["before"], source["now"]) for source in reversed(sources)):
        if (tokens := figure("tokens", now)) is not None:
            growth, seconds = tokens - (figure("tokens", before) or 0), now["time"] - before["time"]
            # A counter falls when its worker restarts.
            rate = round(growth / seconds, 1) if seconds > 0 and growth >= 0 else None
    running = rounded("in_flight") if rounded("running") is None else rounded("running")
    return Activity(worker.name, state, running, rounded("queued"), rounded("kv_usage", 4), rate)
