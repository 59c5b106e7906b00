"""What the workers' GPUs drew during a point, and which of them were throttled more than their peers."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, NamedTuple

from launcher.measure.conditions import stated_span
from launcher.plan import Plan, Worker
from launcher.programs.gpus.package import is_one_stretch
from launcher.programs.gpus.samples import GpuSample, read_node, readings
from launcher.results.runs import Run
from launcher.values import Value

#: A GPU stands out if it is throttled this much more of the time than its peers, or its clock is this much lower.
_MORE_OFTEN, _SLOWER = 0.25, 0.05
_FEWEST_READINGS = 4


class GpuPlace(NamedTuple):
    """A GPU: the node whose file has its readings, and its number there."""

    node: int
    gpu: int


class Power(Value):
    #: Under InferenceX's names. A figure is left out unless every GPU that it covers was sampled throughout.
    metrics: Mapping[str, float] = field(default_factory=dict)
    #: A sentence for each GPU that stood out.
    throttled: tuple[str, ...] = ()


def places_of(plan: Plan, worker: Worker) -> list[GpuPlace]:
    """A local run folds all nodes onto one machine, so its workers may share GPUs."""
    return [GpuPlace(0 if plan.local else slot.node, gpu) for slot in worker.slots for gpu in slot.gpus]


def latest_readings(plan: Plan, logs: Path, since: float) -> dict[str, list[GpuSample | None]]:
    """Return the last reading of each of each worker's GPUs."""
    places = {worker.name: places_of(plan, worker) for worker in plan.workers}
    nodes = {place.node for own in places.values() for place in own}
    last = {GpuPlace(node, reading.gpu): reading for node in nodes for reading in readings(logs, node, since)}
    return {worker: [last.get(place) for place in own] for worker, own in places.items()}


def power_during(run: Run, result: Mapping[str, Any]) -> Power:
    plan, span, logs = run.plan, stated_span(result), run.job_path / "logs"
    # Tokens cannot be set against a time that also covers a tool's start or its warm-up.
    if not (plan and span and is_one_stretch(*span, result.get("duration", span.length))):
        return Power()
    owners: dict[GpuPlace, list[Worker]] = defaultdict(list)
    for worker in plan.workers:
        for place in places_of(plan, worker):
            owners[place].append(worker)
    joules: dict[GpuPlace, float | None] = dict.fromkeys(owners)
    slowed: dict[str, list[_Slowed]] = defaultdict(list)
    for number in dict.fromkeys(place.node for place in owners):
        if not (node := read_node(logs, number)):
            continue
        # This needs NumPy, which a job with no GPU's samples is spared.
        from launcher.results.gpu_readings import readings_by_gpu

        for gpu, own in readings_by_gpu(logs, number, span).items():
            if (place := GpuPlace(number, gpu)) in owners:
                joules[place], worker = own.energy(span, node.interval_seconds), owners[place][0]
                index = node.devices[gpu]["index"] if gpu < len(node.devices) else gpu
                name = f"GPU {index} of {node.host_at(span.start)} ({worker.name})"
                if len(own) >= _FEWEST_READINGS:
                    slowed[worker.role].append(_Slowed(name, own.slowdowns(), own.mean("sm_clock_mhz")))
    roles = {place: {worker.role for worker in workers} for place, workers in owners.items()}
    throttled = sorted(sentence for peers in slowed.values() for sentence in _outliers(peers))
    return Power(_figures(joules, roles, span.length, result), tuple(throttled))


def _figures(
    joules: Mapping[GpuPlace, float | None],
    roles: Mapping[GpuPlace, set[str]],
    seconds: float,
    result: Mapping[str, Any],
) -> dict[str, float]:
    read, written = result.get("total_input_tokens"), result.get("total_output_tokens")
    counts = {"input_token": read, "output_token": written, "total_token": read and written and read + written}
    counts["successful_query"] = result.get("completed")
    figures = {}
    for role, per in (("", tuple(counts)), ("prefill", ("input_token",)), ("decode", ("output_token",))):
        places = [place for place in joules if not role or role in roles[place]]
        # Nothing tells which of two roles used a GPU that they share.
        if not places or any(joules[place] is None or (role and len(roles[place]) > 1) for place in places):
            continue
        total, prefix = math.fsum(joules[place] or 0 for place in places), role and f"{role}_"
        figures[f"{prefix}avg_power_w"] = total / seconds / len(places)
        figures[f"{role or 'total'}_gpu_energy_j"] = total
        figures |= {} if role else {"avg_total_gpu_power_w": total / seconds}
        figures |= {f"{prefix}joules_per_{unit}": total / count for unit in per if (count := counts[unit])}
    return figures


class _Slowed(NamedTuple):
    name: str
    #: The share of the time for which each reason held.
    shares: dict[str, float]
    clock: float | None


def _outliers(gpus: Sequence[_Slowed]) -> Iterator[str]:
    """Under full load every GPU may be at its power cap, so each is held only to the others of its role."""
    known = [gpu for gpu in gpus if gpu.shares]
    for gpu in known if len(known) > 1 else ():
        peers = [other for other in known if other is not gpu]
        usual = {why: statistics.median(peer.shares[why] for peer in peers) for why in gpu.shares}
        clocks = [peer.clock for peer in peers if peer.clock]
        clock = statistics.median(clocks) if clocks and gpu.clock else 0
        why = max(usual, key=lambda why: (gpu.shares[why] - usual[why] >= _MORE_OFTEN, gpu.shares[why]))
        is_slower = gpu.shares[why] >= _MORE_OFTEN and (gpu.clock or 0) < (1 - _SLOWER) * clock
        if gpu.shares[why] - usual[why] >= _MORE_OFTEN or is_slower:
            sentence = f"{gpu.name} was throttled ({why}) {gpu.shares[why]:.0%} of the time, its peers {usual[why]:.0%}"
            yield sentence + (f"; it ran at {gpu.clock:,.0f} MHz and they at {clock:,.0f}" if clock else "")
