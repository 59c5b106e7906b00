"""Reads GPUs through the driver's own library, NVML, which is on every node that has the driver."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Sequence
from typing import Any

from launcher.programs.gpus.samples import Reading
from launcher.sizes import MIB

_SM_CLOCK, _MEMORY_CLOCK, _CORE_TEMPERATURE = 1, 2, 0
#: The energy counter takes milliseconds to read, and at times half a second. This share of a core goes to it.
_COUNTER_SHARE = 0.003
_LONGEST_COUNTER_PAUSE = 30.0
#: If a read takes longer, it is not known when the counter had that value.
_LONGEST_COUNTER_READ = 0.05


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

    def rounds(self, indices: Sequence[int], interval: float) -> Iterator[list[Reading]]:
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

    def _read(self, gpu: int, index: int, when: float, joules: float | None) -> Reading:
        handle = self._handles.get(index)
        busy = handle and self._ask("nvmlDeviceGetUtilizationRates", ctypes.c_uint * 2, handle)
        memory = handle and self._ask("nvmlDeviceGetMemoryInfo", ctypes.c_ulonglong * 3, handle)
        # Driver 535 renamed it.
        has_new_name = hasattr(self._library, "nvmlDeviceGetCurrentClocksEventReasons")
        reasons = f"nvmlDeviceGetCurrentClocks{'Event' if has_new_name else 'Throttle'}Reasons"
        return Reading(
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
