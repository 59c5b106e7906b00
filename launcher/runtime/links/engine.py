"""Mooncake's transfer engine at one end of the link test: one engine for each device, so that each is tested alone."""

from __future__ import annotations

import contextlib
import ctypes
import json
import mmap
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from launcher.sizes import KIB, MIB

#: An engine's memory is a block that bursts go to and come from, a slot of its own, and a slot for each sender.
_BURST_BYTES = MIB
#: Less than any MTU, and four times the largest.
_SMALL_BYTES, _SLOT_BYTES = 64, 16 * KIB
#: In a stream, one transfer repeats the block, up to so many times, until it takes this long.
_MOST_REPEATS, _BATCH_SECONDS = 64, 0.01
_OPENED = re.compile(r"RDMA device: ([^\s,]+),.*GID_Index (\d+)\) ([0-9a-f:]+)")


class Untestable(Exception):
    """Mooncake cannot be used here. A second argument is its log, if it refused to start."""


class RailEngine:
    def __init__(self, engine: Any, address: str, slots: int) -> None:
        self._engine = engine
        self._memory = mmap.mmap(-1, _BURST_BYTES + (1 + slots) * _SLOT_BYTES)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self.session = f"{address}:{engine.get_rpc_port()}"
        if engine.register_memory(self.start, len(self._memory)):
            raise Untestable("Mooncake cannot register memory there; see the limit on locked memory")

    def stages(self, session: str, start: int, slot: int, seconds: float) -> Iterator[str | float]:
        """Yield each stage as it begins, and at last the bytes a second. It ends early if a stage fails.

        With `seconds`, it only streams for that long.
        """
        engine, own, theirs = self._engine, self.start + _BURST_BYTES, start + _BURST_BYTES + (1 + slot) * _SLOT_BYTES
        for stage, size in () if seconds else (("small", _SMALL_BYTES), ("full", _SLOT_BYTES)):
            yield stage
            place, data = slice(_BURST_BYTES, _BURST_BYTES + size), os.urandom(size)
            self._memory[place] = data
            if engine.transfer_sync_write(session, own, theirs, size):
                return
            self._memory[place] = bytes(size)
            if engine.transfer_sync_read(session, own, theirs, size):
                return
            if self._memory[place] != data:
                yield "corrupt"
                return
        yield "burst"
        repeats, sent, began = 1, 0, time.perf_counter()
        while not sent or time.perf_counter() - began < seconds:
            before = time.perf_counter()
            if engine.batch_transfer_sync_write(session, *([n] * repeats for n in (self.start, start, _BURST_BYTES))):
                return
            sent += repeats * _BURST_BYTES
            repeats = min(2 * repeats, _MOST_REPEATS) if time.perf_counter() - before < _BATCH_SECONDS else repeats
        yield sent / (time.perf_counter() - began) if seconds else 0.0


def start(
    address: str, devices: str, slots: int, for_gpus: bool, log: Callable[[], str]
) -> tuple[dict[str, RailEngine], dict[str, Any]]:
    """Return an engine for each device that data will take, and the fields of `search.Engines`. Raises Untestable."""
    try:
        from mooncake.engine import TransferEngine
    except ModuleNotFoundError as error:
        raise Untestable("there is no Mooncake in their image or Python") from error

    def started(names: str) -> Any:
        engine = TransferEngine()
        if engine.initialize(address, "P2PHANDSHAKE", "rdma", names):
            raise Untestable("Mooncake does not start there", log())
        return engine

    whole, said = started(devices), log()
    gids = {device: (int(index), _address(gid)) for device, index, gid in _OPENED.findall(said)}
    if not gids and "Found 0 HCAs" not in said:
        raise Untestable("Mooncake's log does not say which devices it has opened")
    if not gids:
        transport = "tcp" if "TcpTransport" in said else "nvlink"
        engines = {"": RailEngine(whole, address, slots)} if transport == "tcp" else {}
        return engines, {"transport": transport, "devices": list(engines)}
    # A topology of the recipe's own overrides any list of devices.
    if len(gids) == 1 or os.environ.get("MC_CUSTOM_TOPO_JSON"):
        engines = {next(iter(gids)): RailEngine(whole, address, slots)}
    else:
        near = []
        with contextlib.suppress(AttributeError, TypeError, ValueError):
            near = nearest_to_gpus(json.loads(whole.get_local_topology(devices))) if for_gpus else []
        used = [device for device in sorted(gids) if device in near] or sorted(gids)
        engines = {device: RailEngine(started(device), address, slots) for device in used}
    return engines, {"transport": "rdma", "devices": list(engines), "gids": gids}


def nearest_to_gpus(topology: Mapping[str, Sequence[Sequence[str]]]) -> list[str]:
    """Mooncake sends a GPU's memory over the devices nearest to it, and takes the others only after a failure."""
    return [device for place, (near, _) in topology.items() if not place.startswith("cpu") for device in near]


def _address(gid: str) -> str:
    import ipaddress

    address = ipaddress.IPv6Address(bytes.fromhex(gid.replace(":", "")))
    return str(address.ipv4_mapped or address)


def move(engines: Mapping[str, RailEngine], orders: Sequence[Sequence[Any]], seconds: float) -> list[str | float]:
    """Return each order's speed, or the stage at which it failed. Engines work side by side, each on one at a time."""
    reached: list[str | float] = ["small"] * len(orders)
    moved = [time.monotonic()]

    def work(device: str) -> None:
        for index, (own, *order) in enumerate(orders):
            for stage in engines[own].stages(*order) if own == device else ():
                reached[index], moved[0] = stage, time.monotonic()

    threads = [threading.Thread(target=work, args=(device,), daemon=True) for device in engines]
    for thread in threads:
        thread.start()
    # Mooncake's own limit does not hold while it connects.
    for thread in threads:
        while thread.is_alive() and time.monotonic() < moved[0] + 3 * seconds:
            thread.join(1)
    return list(reached)
