"""Runs on each node for as long as the job does, and writes its GPUs' readings into `logs/gpus/`.

It never ends by itself: the nodes' samplers are one step, and Slurm would end the others with it.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from launcher.programs import ProgramError
from launcher.programs.bench.folder import Appended, ResultsFolder
from launcher.programs.gpus.driver import Nvml, Smi, Unavailable
from launcher.programs.gpus.samples import HEADER, SampledNode, file_of, read_node
from launcher.step_io import report, within_mask
from launcher.values import replace

#: Readings are dropped while this much waits for the file system.
_MOST_UNWRITTEN_BYTES = 16 << 20
_TIME = struct.Struct("!d")
_TRIES, _LONGEST_TRIP = 5, 0.2
_RETRY_SECONDS, _RECHECK_SECONDS, _FIRST_ANSWER_SECONDS = 1.0, 60.0, 5.0


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="gpus")
    parser.add_argument("--logs", type=Path, required=True)
    parser.add_argument("--interval", type=float, default=1.0)
    parser.add_argument("--mask-variable", default="CUDA_VISIBLE_DEVICES")
    parser.add_argument("--clock-node", type=int, default=0)
    parser.add_argument("--clock-address", default="127.0.0.1")
    parser.add_argument("hosts", nargs="+", help="in the Plan's order")
    args = parser.parse_args(argv)
    signal.signal(signal.SIGTERM, lambda number, frame: os._exit(0))
    try:
        _sample(args)
    except Exception as error:
        report("warning", f"GPUs are no longer sampled on one node: {error!r}")
    while True:
        signal.pause()


def _sample(args: argparse.Namespace) -> None:
    number = args.hosts.index(os.environ["SLURMD_NODENAME"]) if len(args.hosts) > 1 else 0
    node, follower = SampledNode(args.hosts[number], interval_seconds=args.interval), None
    if before := read_node(args.logs, number):
        replaced = ((before.host, time.time()),) if before.host != node.host else ()
        node = replace(node, earlier_hosts=before.earlier_hosts + replaced)
    if number == args.clock_node:
        port = tell_time(args.clock_address) if len(args.hosts) > 1 else None
        node = replace(node, clock_ahead_seconds=0, clock_port=port)
    source, problem = _open_source()
    devices = within_mask(source.devices, os.environ.get(args.mask_variable)) if source else []
    folder = ResultsFolder(args.logs)
    if not (source and devices):
        problem = problem or f"{args.mask_variable} names none of the node's GPUs"
        folder.write_json(file_of(number, "json"), asdict(replace(node, problem=problem)))
        return
    node = replace(node, source=source.name, devices=devices)
    folder.write_json(file_of(number, "json"), asdict(node))
    if number != args.clock_node:
        follower = Follower(args.clock_address, lambda: (read_node(args.logs, args.clock_node) or node).clock_port)
    file, latest = Appended(args.logs, file_of(number, "csv")), 0.0
    file.flush()
    # After an earlier sampler, which may have left half a line.
    file.unwritten += b"\n" if file.size else HEADER.encode()
    for found in source.rounds([device["index"] for device in devices], args.interval):
        ahead = follower.ahead if follower else 0
        if node.clock_ahead_seconds is None and ahead is not None:
            with contextlib.suppress(ProgramError):
                folder.write_json(file_of(number, "json"), asdict(replace(node, clock_ahead_seconds=ahead)))
                node = replace(node, clock_ahead_seconds=ahead)
        # Times that are not corrected could be later than those that follow.
        if ahead is None and time.monotonic() < (follower.patient_until if follower else 0):
            continue
        for reading in sorted(found):
            reading = reading._replace(time=reading.time - (ahead or 0))
            # Readers rely on the order, and a clock can be set back.
            if reading.time >= latest and len(file.unwritten) < _MOST_UNWRITTEN_BYTES:
                latest = reading.time
                file.unwritten += reading.as_line().encode()
        file.flush()


def _open_source() -> tuple[Nvml | Smi | None, str]:
    problems = []
    for kind in (Nvml, Smi):
        try:
            return kind(), ""
        except Unavailable as error:
            problems.append(str(error))
    return None, ", and ".join(problems)


def tell_time(address: str) -> int | None:
    """Answer on `address` from now on. Return the port, or None if there is none to be had.

    All samples are put on the clock of the benchmark's node, which says when each point began and ended. The
    other nodes take the answer with the shortest round trip.
    """
    try:
        server = _socket(address)
        server.bind((address, 0))
    except OSError:
        return None

    def serve() -> None:
        while True:
            with contextlib.suppress(OSError):
                _, asker = server.recvfrom(1)
                server.sendto(_TIME.pack(time.time()), asker)

    threading.Thread(target=serve, daemon=True).start()
    return int(server.getsockname()[1])


def seconds_ahead(address: str, port: int, now: Callable[[], float] = time.time) -> float | None:
    """Return how far this node's clock is ahead of the one at `address`, or None if that does not answer in time."""
    trips = []
    for _ in range(_TRIES):
        # A socket for each question, so that a late answer is not taken for the next one's.
        with contextlib.suppress(OSError, struct.error), _socket(address) as client:
            client.settimeout(_LONGEST_TRIP)
            client.connect((address, port))
            sent = now()
            client.send(b"?")
            (theirs,) = _TIME.unpack(client.recv(_TIME.size))
            trip = now() - sent
            trips.append((trip, sent + trip / 2 - theirs))
    return round(min(trips)[1], 3) if trips and min(trips)[0] <= _LONGEST_TRIP else None


class Follower:
    """Keeps `ahead` up to date. `find_port` returns None until the other node has said where it answers."""

    def __init__(self, address: str, find_port: Callable[[], int | None]) -> None:
        self.ahead: float | None = None
        #: Until then, the first answer is worth waiting for.
        self.patient_until = time.monotonic() + _FIRST_ANSWER_SECONDS
        threading.Thread(target=self._follow, args=(address, find_port), daemon=True).start()

    def _follow(self, address: str, find_port: Callable[[], int | None]) -> None:
        while True:
            port = find_port()
            ahead = seconds_ahead(address, port) if port else None
            self.ahead = self.ahead if ahead is None else ahead
            time.sleep(_RETRY_SECONDS if self.ahead is None else _RECHECK_SECONDS)


def _socket(address: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
