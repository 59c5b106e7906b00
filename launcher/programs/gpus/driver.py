"""Reads GPUs through the driver's own library, NVML, or through nvidia-smi where that cannot be loaded."""

from __future__ import annotations

import contextlib
import ctypes
import math
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

from launcher.programs.gpus.samples import GpuSample
from launcher.sizes import MIB

_SM_CLOCK, _MEMORY_CLOCK, _CORE_TEMPERATURE = 1, 2, 0
#: The energy counter takes milliseconds to read, and at times half a second. This share of a core goes to it.
_COUNTER_SHARE = 0.003
_LONGEST_COUNTER_PAUSE = 30.0
#: If a read takes longer, it is not known when the counter had that value.
_LONGEST_COUNTER_READ = 0.05
_FIELDS = "index,power.draw,utilization.gpu,memory.used,clocks.current.sm,clocks.current.memory,temperature.gpu"
#: Driver 535 renamed it, and a query with one unknown field is refused whole.
_REASONS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")
_SECONDS = 60


class Unavailable(Exception):
    """This way of reading GPUs does not work on this node."""


class Nvml:
    name = "nvml"

    def __init__(self) -> None:
        """Raises Unavailable."""
        try:
            self._library = ctypes.CDLL("libnvidia-ml.so.1")
            status = self._library.nvmlInit_v2()
        except (OSError, AttributeError) as error:
            raise Unavailable("libnvidia-ml.so.1 cannot be loaded") from error
        if status:
            raise Unavailable(f"NVML does not start (its code {status})")
        count = self._ask("nvmlDeviceGetCount_v2", ctypes.c_uint)
        self._handles: dict[int, ctypes.c_void_p] = {}
        self.devices: list[dict[str, Any]] = []
        for index in range(count.value if count else 0):
            if handle := self._ask("nvmlDeviceGetHandleByIndex_v2", ctypes.c_void_p, index):
                self._handles[index] = handle
            uuid, name = (self._text(f"nvmlDeviceGet{what}", index) for what in ("UUID", "Name"))
            self.devices.append({"index": index, "uuid": uuid, "name": name})
        if not self._handles:
            raise Unavailable("NVML finds no GPU")

    def rounds(self, indices: Sequence[int], interval: float) -> Iterator[list[GpuSample]]:
        """Yield a reading of each of these GPUs every `interval` seconds, for ever."""
        due = counter_due = time.monotonic()
        while True:
            energies: dict[int, tuple[float, float | None]] = {}
            if time.monotonic() >= counter_due:
                used = time.thread_time()
                energies = {index: self._energy(index) for index in indices}
                pause = min((time.thread_time() - used) / _COUNTER_SHARE, _LONGEST_COUNTER_PAUSE)
                counter_due = due + pause
            yield [self._read(gpu, i, *energies.get(i, (time.time(), None))) for gpu, i in enumerate(indices)]
            due = max(due + interval, time.monotonic())
            time.sleep(max(due - time.monotonic(), 0))

    def _energy(self, index: int) -> tuple[float, float | None]:
        start = time.time()
        joules = self._number("nvmlDeviceGetTotalEnergyConsumption", ctypes.c_ulonglong, index, scale=0.001)
        end = time.time()
        return end, joules if end - start <= _LONGEST_COUNTER_READ else None

    def _read(self, gpu: int, index: int, when: float, joules: float | None) -> GpuSample:
        handle = self._handles.get(index)
        busy = handle and self._ask("nvmlDeviceGetUtilizationRates", ctypes.c_uint * 2, handle)
        memory = handle and self._ask("nvmlDeviceGetMemoryInfo", ctypes.c_ulonglong * 3, handle)
        # Driver 535 renamed it.
        has_new_name = hasattr(self._library, "nvmlDeviceGetCurrentClocksEventReasons")
        reasons = f"nvmlDeviceGetCurrentClocks{'Event' if has_new_name else 'Throttle'}Reasons"
        return GpuSample(
            when,
            gpu,
            power_w=self._number("nvmlDeviceGetPowerUsage", ctypes.c_uint, index, scale=0.001),
            energy_j=joules,
            utilization=busy[0] / 100 if busy else None,
            memory_used_mib=memory[2] // MIB if memory else None,
            sm_clock_mhz=self._number("nvmlDeviceGetClockInfo", ctypes.c_uint, index, _SM_CLOCK),
            memory_clock_mhz=self._number("nvmlDeviceGetClockInfo", ctypes.c_uint, index, _MEMORY_CLOCK),
            temperature_c=self._number("nvmlDeviceGetTemperature", ctypes.c_uint, index, _CORE_TEMPERATURE),
            throttle_reasons=self._number(reasons, ctypes.c_ulonglong, index),
        )

    def _number(self, function: str, kind: Any, index: int, *arguments: int, scale: float = 1) -> float | None:
        answer = self._ask(function, kind, self._handles[index], *arguments) if index in self._handles else None
        return None if answer is None else float(answer.value * scale)

    def _text(self, function: str, index: int) -> str:
        text = ctypes.create_string_buffer(96)
        if index in self._handles:
            getattr(self._library, function)(self._handles[index], text, len(text))
        return text.value.decode("utf-8", "replace")

    def _ask(self, function: str, kind: Any, *arguments: Any) -> Any:
        """Return what a function writes into its last argument, or None if it fails or this driver lacks it."""
        answer, call = kind(), getattr(self._library, function, None)
        return answer if call and call(*arguments, ctypes.byref(answer)) == 0 else None


class Smi:
    """One nvidia-smi runs throughout, since starting it is costly."""

    name = "nvidia-smi"

    def __init__(self) -> None:
        """Raises Unavailable."""
        rows = [row for row in _once("index,uuid,name") if len(row) == 3]
        self.devices: list[dict[str, Any]] = [{"index": int(i), "uuid": uuid, "name": name} for i, uuid, name in rows]
        queries = (f"{_FIELDS},{reasons}" for reasons in _REASONS)
        self._query = next((query for query in queries if _once(query)), "") if rows else ""
        if not self._query:
            raise Unavailable("nvidia-smi lists no GPU")

    def rounds(self, indices: Sequence[int], interval: float) -> Iterator[list[GpuSample]]:
        """Yield a reading of each of these GPUs every `interval` seconds, for ever."""
        command = [*_command(self._query), f"--loop-ms={round(interval * 1000)}"]
        while True:
            found: list[GpuSample] = []
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as smi:
                for line in smi.stdout or ():
                    row = _row(line.decode("utf-8", "replace"))
                    if len(row) == self._query.count(",") + 1 and int(row[0]) in indices:
                        found.append(_reading(indices.index(int(row[0])), row[1:]))
                    if len(found) == len(indices):
                        yield found
                        found = []
            yield found
            time.sleep(interval)


def _command(query: str) -> list[str]:
    return ["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader,nounits"]


def _once(query: str) -> list[list[str]]:
    try:
        done = subprocess.run(_command(query), capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    except FileNotFoundError as error:
        raise Unavailable("there is no nvidia-smi") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable("nvidia-smi does not answer") from error
    return [row for row in map(_row, done.stdout.splitlines()) if row]


def _row(line: str) -> list[str]:
    cells = [cell.strip() for cell in line.split(",")]
    return cells if cells[0].isdecimal() else []


def _reading(gpu: int, cells: Sequence[str]) -> GpuSample:
    watts, percent, *others = map(_number, cells)
    return GpuSample(time.time(), gpu, watts, None, None if percent is None else percent / 100, *others)


def _number(cell: str) -> float | None:
    """What it cannot read is `[N/A]`, `[Not Supported]` or an error's text."""
    with contextlib.suppress(ValueError):
        value = int(cell, 16) if cell.startswith("0x") else float(cell)
        return value if 0 <= value < math.inf else None
    return None
