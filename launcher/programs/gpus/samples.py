"""The files in a job's `logs/gpus/`. Each node has `node-<n>.json`, which describes it, and `node-<n>.csv`.

The CSV has a header, and then a `Reading` on each line, in order of time. What could not be read is left empty.
"""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from launcher.files import look_again
from launcher.measure.point import Unreadable, number, read_json
from launcher.programs.gpus import FOLDER
from launcher.values import Value

SAMPLES_VERSION = 1
#: NVML's reasons for a lowered clock that cost speed. The others say that a GPU is idle, or that someone set its clock.
SLOWDOWNS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "overheating", 0x80: "power brake"}
_SEEK_BYTES = 8192


class GpuSample(NamedTuple):
    #: Seconds since 1970, on the clock of the benchmark's node.
    time: float
    #: The GPU's place among those that the job was granted on its node, which is how a Plan counts.
    gpu: int
    power_w: float | None = None
    #: The driver's counter. It is read less often than the rest where reading it is slow.
    energy_j: float | None = None
    #: From 0 to 1.
    utilization: float | None = None
    memory_used_mib: float | None = None
    sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None
    #: NVML's mask of the reasons for a lowered clock.
    throttle_reasons: float | None = None

    def as_line(self) -> str:
        return ",".join("" if value is None else f"{value:.3f}".rstrip("0").rstrip(".") for value in self) + "\n"


HEADER = ",".join(GpuSample._fields) + "\n"


class SampledNode(Value):
    host: str
    #: `nvml` or `nvidia-smi`. If it is empty there are no samples, and `problem` says why.
    source: str = ""
    problem: str = ""
    interval_seconds: float = 1
    #: The `index`, `uuid` and `name` of each GPU that the job was granted.
    devices: list[dict[str, Any]] = field(default_factory=list)
    #: How far the node's own clock was ahead of the benchmark's node's. None: not known, so times were not corrected.
    clock_ahead_seconds: float | None = None
    #: Where the benchmark's node tells the time.
    clock_port: int | None = None
    #: The hosts that a spare has replaced as this node, the first first, each with the time at which that happened.
    earlier_hosts: tuple[tuple[str, float], ...] = ()
    version: int = SAMPLES_VERSION

    def host_at(self, time: float) -> str:
        return next((host for host, until in self.earlier_hosts if time < until), self.host)


def file_of(node: int, ending: str) -> str:
    return f"{FOLDER}/node-{node}.{ending}"


def read_node(logs: Path, node: int) -> SampledNode | None:
    """Return None if the node's sampler never started, or its file is damaged or from a newer pdctl."""
    with contextlib.suppress(Unreadable, LookupError, TypeError, ValueError):
        stored = read_json(look_again(logs / file_of(node, "json")))
        devices = [
            {"index": int(device["index"]), "uuid": str(device["uuid"]), "name": str(device["name"])}
            for device in stored["devices"]
        ]
        if stored["version"] <= SAMPLES_VERSION:
            texts = (str(stored[key]) for key in ("host", "source", "problem"))
            host, source, problem = (text.encode("utf-8", "replace").decode() for text in texts)
            interval = number(stored["interval_seconds"]) or 1
            ahead = stored["clock_ahead_seconds"]
            earlier = tuple((str(name), float(until)) for name, until in stored.get("earlier_hosts", ()))
            return SampledNode(host, source, problem, interval, devices, ahead, stored["clock_port"], earlier)
    return None


def readings(logs: Path, node: int, since: float = 0, until: float = math.inf) -> Iterator[GpuSample]:
    """Yield a node's readings of a stretch of time, without reading the rest of its file."""
    with contextlib.suppress(OSError), open(look_again(logs / file_of(node, "csv")), "rb") as stream:
        _seek(stream, since)
        for line in stream:
            if reading := _parse(line):
                if reading.time > until:
                    return
                if reading.time >= since:
                    yield reading


def lines_around(logs: Path, node: int, since: float, until: float) -> bytes:
    """Return the whole lines that hold a stretch of time, and a few more."""
    with contextlib.suppress(OSError), open(look_again(logs / file_of(node, "csv")), "rb") as stream:
        _seek(stream, math.nextafter(until, math.inf))
        end = stream.tell() + 2 * _SEEK_BYTES
        _seek(stream, since)
        text = stream.read(max(end - stream.tell(), 0))
        return text[: text.rfind(b"\n") + 1]
    return b""


def _seek(stream: BinaryIO, time: float) -> None:
    """Go to the start of a line that is before `time`, and not long before."""
    low, high = 0, stream.seek(0, os.SEEK_END)
    while high - low > _SEEK_BYTES:
        middle = stream.seek((low + high) // 2)
        stream.readline()
        reading = _parse(stream.readline())
        low, high = (middle, high) if reading and reading.time < time else (low, middle)
    if stream.seek(low):
        stream.readline()


def _parse(line: bytes) -> GpuSample | None:
    """The header is no reading, and nor is the half line that a killed sampler leaves."""
    cells = line.rstrip(b"\r\n").split(b",")
    if len(cells) != len(GpuSample._fields) or not line.endswith(b"\n"):
        return None
    try:
        values = [float(cell) if cell else None for cell in cells[2:]]
        reading = GpuSample(float(cells[0]), int(cells[1]), *values)
    except ValueError:
        return None
    return reading if all(value is None or 0 <= value < 1e18 for value in reading) else None
