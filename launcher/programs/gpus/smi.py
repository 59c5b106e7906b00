"""Reads GPUs through nvidia-smi, where NVML cannot be loaded. One nvidia-smi runs throughout: starting it is costly."""

from __future__ import annotations

import contextlib
import math
import subprocess
import time
from collections.abc import Iterator, Sequence
from typing import Any

from launcher.programs.gpus.nvml import Unavailable
from launcher.programs.gpus.samples import Reading

_FIELDS = "index,power.draw,utilization.gpu,memory.used,clocks.current.sm,clocks.current.memory,temperature.gpu"
#: Driver 535 renamed it, and a query with one unknown field is refused whole.
_REASONS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")
_SECONDS = 60


class Smi:
    name = "nvidia-smi"

    def __init__(self) -> None:
        """Raises Unavailable."""
        rows = [row for row in _once("index,uuid,name") if len(row) == 3]
        self.devices: list[dict[str, Any]] = [{"index": int(i), "uuid": uuid, "name": name} for i, uuid, name in rows]
        queries = (f"{_FIELDS},{reasons}" for reasons in _REASONS)
        self._query = next((query for query in queries if _once(query)), "") if rows else ""
        if not self._query:
            raise Unavailable("nvidia-smi lists no GPU")

    def rounds(self, indices: Sequence[int], interval: float) -> Iterator[list[Reading]]:
        """Yield a reading of each of these GPUs every `interval` seconds, for ever."""
        command = [*_command(self._query), f"--loop-ms={round(interval * 1000)}"]
        while True:
            found: list[Reading] = []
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


def _reading(gpu: int, cells: Sequence[str]) -> Reading:
    watts, percent, *others = map(_number, cells)
    return Reading(time.time(), gpu, watts, None, None if percent is None else percent / 100, *others)


def _number(cell: str) -> float | None:
    """What it cannot read is `[N/A]`, `[Not Supported]` or an error's text."""
    with contextlib.suppress(ValueError):
        value = int(cell, 16) if cell.startswith("0x") else float(cell)
        return value if 0 <= value < math.inf else None
    return None
