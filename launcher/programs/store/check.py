"""Tests the store before any weights load: puts an object into each segment, gets it back, compares it, and times it.

It takes its settings from Mooncake's variables, as the client that it stands in for does.
"""

import argparse
import contextlib
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from launcher.programs import ProgramError
from launcher.programs.store import NO_DEVICE_FIX, fallback_in, segments
from launcher.sizes import MIB, format_size
from launcher.step_io import fail, report
from launcher.web import UNREACHABLE, fetch

#: Enough to outweigh the round trips to the master.
_OBJECT_BYTES = {"rdma": 64 * MIB, "tcp": 4 * MIB}
_PEER_SECONDS = 1800


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="store_check")
    parser.add_argument("--protocol", required=True)
    parser.add_argument("--metrics", required=True)
    parser.add_argument("--lenders", type=int, default=0, help="lend a segment, as this many checks do in all")
    parser.add_argument("--over-rdma", nargs=2, action="append", default=[], metavar=("PROCESS", "LOG"))
    args = parser.parse_args(argv)
    try:
        for name, path in args.over_rdma:
            with contextlib.suppress(OSError), open(path, errors="replace") as log:
                _refuse_fallback(name, log.read(MIB), culprit=name)
        _check(args.protocol, args.metrics, args.lenders)
    except ProgramError as broken:
        return fail(str(broken), **broken.fields)
    except ImportError as error:
        report("warning", f"the store was not checked, since Mooncake's Python package does not load here: {error}")
    except UNREACHABLE as error:
        message = f"the Mooncake master does not answer: {error}"
        return fail(message, kind="mooncake_master_down", fix="read logs/mooncake_master.out")
    return 0


def _refuse_fallback(who: str, log: str, **more: Any) -> None:
    if line := fallback_in(log):
        message = f"{who} was asked for RDMA, found no device, and fell back to another transport"
        raise ProgramError(message, NO_DEVICE_FIX, evidence=[line], **more, kind="rdma_device_missing")


def _check(protocol: str, metrics: str, lenders: int) -> None:
    from mooncake.store import MooncakeDistributedStore, ReplicateConfig

    size = _OBJECT_BYTES.get(protocol, _OBJECT_BYTES["tcp"])
    store = MooncakeDistributedStore()
    _connect(store, protocol, 8 * size if lenders else 0, 2 * size)
    try:

        def put(key: str, value: bytes, segment: str) -> int:
            config = ReplicateConfig()
            config.preferred_segment = segment
            return int(store.put(key, value, config))

        own = str(store.get_hostname())
        _await(lambda: len(segments(metrics)) >= lenders, "the store check on the other node did not mount its segment")
        every = segments(metrics)
        targets = [name for name in every if name != own] or every
        # A segment may be small, and the master starts to evict when the store is nearly full.
        size = max(min(size, _smallest(metrics) // 8), 1)
        seconds = {name: _round_trip(store, put, protocol, name, own, size) for name in targets}
        _report(protocol, own, size, seconds)
        # Neither check may unmount its segment before the other check has finished with it.
        peers = [name for name in targets if lenders and name != own]
        for peer in peers:
            put(f"pdctl-done/{own}/{peer}", b"done", peer)
        marks = [f"pdctl-done/{peer}/{own}" for peer in peers]
        late = "the store check on the other node did not finish"
        _await(lambda: all(store.is_exist(mark) == 1 for mark in marks), late)
    finally:
        store.close()


def _connect(store: Any, protocol: str, segment: int, buffer: int) -> None:
    env = os.environ
    devices = env.get("MOONCAKE_DEVICE", "") if protocol != "tcp" else ""
    with contextlib.suppress(ValueError, AttributeError, StopIteration):
        # SGLang also takes a list for each rank.
        devices = str(next(iter(json.loads(devices).values())))
    metadata = env.get("MOONCAKE_TE_META_DATA_SERVER", "P2PHANDSHAKE")
    with _native_log() as lines:
        hostname = env["MOONCAKE_LOCAL_HOSTNAME"]
        status = store.setup(hostname, metadata, segment, buffer, protocol, devices, env["MOONCAKE_MASTER"])
    log = "\n".join(lines)
    if protocol == "rdma":
        _refuse_fallback("the store's check", log)
    if status:
        kind, fix = "store_unreachable", "check MOONCAKE_PROTOCOL, and that this node reaches the master"
        if "Cannot allocate memory" in log:
            kind, fix = "memlock_limit", "raise the locked-memory limit of slurmd"
        elif protocol == "rdma":
            kind, fix = "rdma_device_missing", NO_DEVICE_FIX
        message = f"Mooncake could not start a client over {protocol} (status {status})"
        raise ProgramError(message, fix, evidence=_errors_in(lines), kind=kind)


@contextlib.contextmanager
def _native_log() -> Iterator[list[str]]:
    """Collect what Mooncake's own code writes to standard error, and pass it on."""
    lines: list[str] = []
    with tempfile.TemporaryFile() as file:
        saved = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(saved, 2)
            os.close(saved)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()
            print(*lines, sep="\n", file=sys.stderr, flush=True)


def _errors_in(lines: Sequence[str]) -> list[str]:
    return [line[:400] for line in lines if line.startswith("E") and "metadata not found" not in line][:5]


def _await(condition: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + _PEER_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise ProgramError(otherwise, "read logs/store_check_*.out", kind="store_unreachable")
        time.sleep(0.05)


def _smallest(metrics: str) -> int:
    sizes = re.findall(r"^segment_total_capacity_bytes\{.*\} +([0-9.e+]+)", fetch(metrics)[1], re.MULTILINE)
    return min((int(float(size)) for size in sizes if float(size)), default=32 * MIB)


def _round_trip(
    store: Any, put: Callable[[str, bytes, str], int], protocol: str, segment: str, own: str, size: int
) -> Sequence[float]:
    """Return the seconds of a put and of a get. A small object goes first, to pay for the connection."""
    kind = "rdma_path_unreachable" if protocol == "rdma" else "store_unreachable"
    fix = f"give all of the store's clients the protocol {protocol}, and test these nodes with pdctl doctor --links"
    for length in (min(size, 4096), size):
        key, value = f"pdctl-check/{own}/{segment}/{length}", os.urandom(min(length, MIB)) * max(length // MIB, 1)
        with _native_log() as lines:
            start = time.perf_counter()
            status = put(key, value, segment)
            middle = time.perf_counter()
            got = None if status else store.get(key)
            end = time.perf_counter()
        if status:
            message = f"a put from {own} to the segment {segment} over {protocol} failed (status {status})"
            raise ProgramError(message, fix, _errors_in(lines), kind)
        if not got:
            raise ProgramError(
                f"a get from the segment {segment} to {own} over {protocol} failed", fix, _errors_in(lines), kind
            )
        if got != value:
            message = f"an object that was read back from the segment {segment} differs from what was written"
            fix = "have that node checked; with DMA-BUF, set MC_MAX_MR_SIZE=4294967296"
            raise ProgramError(message, fix, kind="store_corrupt")
        # Older releases cannot remove what was just read. It is then evicted in its turn.
        with contextlib.suppress(TypeError):
            store.remove(key, True)
    return (middle - start) * size / len(value), (end - middle) * size / len(value)


def _report(protocol: str, own: str, size: int, seconds: dict[str, Sequence[float]]) -> None:
    if not seconds:
        report("warning", "the store was not checked: the master lists no segment")
        return
    remote = {name: times for name, times in seconds.items() if name.rpartition(":")[0] != own.rpartition(":")[0]}
    timed = remote or seconds
    put, get = (size * len(timed) / sum(times[way] for times in timed.values()) for way in (0, 1))
    count = f"each of {len(seconds)} segments" if len(seconds) > 1 else "1 segment"
    where = f"{len(remote)} on other nodes" if remote else "all on this node"
    message = f"{format_size(size)} came back unchanged over {protocol} from {count} ({where}): "
    message += f"put {format_size(put)}/s, get {format_size(get)}/s"
    figures = {"put_bytes_per_second": round(put), "get_bytes_per_second": round(get), "object_bytes": size}
    report("progress", message, protocol=protocol, segments=list(seconds), remote_segments=len(remote), **figures)
