"""Watches the store for the length of a job, and records its use at the end.

It fails the job if a segment of one of the job's own processes disappears, or if a client that was asked for RDMA says
that it found no device. Whether the master itself lives is for the supervisor to see.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from launcher.files import look_again
from launcher.measure.metrics import STORE_COUNTERS
from launcher.measure.point import Unreadable, read_json
from launcher.programs.store import NO_DEVICE_FIX, fallback_in, segments, segments_named_in
from launcher.sizes import MIB, format_size
from launcher.step_io import fail, is_absent, report
from launcher.web import UNREACHABLE, fetch, metric_total

STORE_RECORD_VERSION = 1

_PAUSE = 1.0
#: A client sets itself up while its process starts; the rest of a long log is not read.
_LOG_BYTES = 64 * MIB
#: What is recorded: counters since the watch began, and the highest value of gauges.
_COUNTERS = {
    "puts": STORE_COUNTERS["puts"],
    "failed_puts": ("master_put_start_failures_total", "master_batch_put_start_failed_items_total"),
    "gets": STORE_COUNTERS["gets"],
    "evicted_keys": STORE_COUNTERS["evictions"],
}
_PEAKS = {
    "capacity_bytes": "master_total_capacity_bytes",
    "peak_bytes": "master_allocated_bytes",
    "peak_keys": "master_key_count",
    "peak_clients": "master_active_clients",
}


class _Stop(Exception):
    """The job is ending."""


@dataclass
class Lender:
    name: str
    ip: str
    log: str
    traits: Sequence[str]
    offset: int = 0
    segments: set[str] = field(default_factory=set)

    def new_lines(self) -> str:
        if self.offset >= _LOG_BYTES:
            return ""
        try:
            with open(look_again(Path(self.log)), "rb") as file:
                file.seek(self.offset)
                data = file.read(4 * MIB)
        except OSError:
            return ""
        data = data if len(data) == 4 * MIB else data[: data.rfind(b"\n") + 1]
        self.offset += len(data)
        return data.decode(errors="replace")


class StoreWatch:
    def __init__(self, metrics: str, lenders: Sequence[Lender]) -> None:
        self.metrics, self.lenders = metrics, lenders
        self.use = dict.fromkeys((*_COUNTERS, *_PEAKS), 0)
        self._first: dict[str, int] = {}
        self._mounted: set[str] = set()
        #: The segments that were there before any worker was, which are the stores'.
        self._initial: set[str] | None = None

    def measure(self, timeout: float = 10) -> None:
        text = fetch(self.metrics, timeout=timeout)[1]
        for name, series in _COUNTERS.items():
            total = int(sum(metric_total(text, one) or 0 for one in series))
            self.use[name] = total - self._first.setdefault(name, total)
        for name, gauge in _PEAKS.items():
            self.use[name] = max(self.use[name], int(metric_total(text, gauge) or 0))

    def is_sound(self) -> bool:
        """Report what has gone wrong since the last call, and return whether the job can go on."""
        for lender in self.lenders:
            text = lender.new_lines()
            lender.segments |= segments_named_in(text)
            if "rdma" in lender.traits and (line := fallback_in(text, alone=False)):
                message = f"{lender.name} was asked for RDMA, found no device, and fell back to another transport"
                fail(message, kind="rdma_device_missing", fix=NO_DEVICE_FIX, culprit=lender.name, evidence=[line])
                return False
        now = set(segments(self.metrics))
        self._initial = now if self._initial is None else self._initial
        gone, self._mounted = sorted(self._mounted - now), now
        for segment in gone:
            # Other clients of the master, such as a benchmark's, come and go as they please.
            if owner := self._owner(segment):
                message = f"the segment {segment} of {owner.name} has left the store, so the objects in it are lost"
                if "expendable" not in owner.traits:
                    fix = f"read the log of {owner.name} to see whether it was stopped, ran out of memory, "
                    fix += "or could not reach the master in time"
                    report("cause", message, kind="store_segment_lost", fix=fix, culprit=owner.name)
                    return False
                report("warning", message)
        return True

    def _owner(self, segment: str) -> Lender | None:
        named = [lender for lender in self.lenders if segment in lender.segments]
        is_initial = segment in (self._initial or ())
        stores = [lender for lender in self.lenders if "worker" not in lender.traits and is_initial]
        return next(iter(named or [store for store in stores if store.ip == segment.rpartition(":")[0]]), None)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="store_watch")
    parser.add_argument("--metrics", required=True)
    parser.add_argument("--record", required=True)
    parser.add_argument("--planned-bytes", type=int, default=0)
    parser.add_argument("--simulated", action="store_true", help="the workers keep nothing in a store")
    parser.add_argument("--lender", nargs=4, action="append", default=[], metavar=("PROCESS", "IP", "LOG", "TRAITS"))
    args = parser.parse_args(argv)
    lenders = [Lender(name, ip, log, traits.split(",")) for name, ip, log, traits in args.lender if not is_absent(name)]
    watch = StoreWatch(args.metrics, lenders)

    def stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Stop

    status = 0
    with contextlib.suppress(_Stop):
        signal.signal(signal.SIGTERM, stop)
        _watch(watch)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        status = 1
    with contextlib.suppress(*UNREACHABLE):
        watch.measure(timeout=2)
    _record({**watch.use, "planned_bytes": args.planned_bytes}, args.record, args.simulated, sound=not status)
    return status


def _watch(watch: StoreWatch) -> None:
    announced = False
    while True:
        with contextlib.suppress(*UNREACHABLE):
            watch.measure()
            if not watch.is_sound():
                return
            if not announced:
                announced = True
                print(f"watching {watch.metrics}", flush=True)
        time.sleep(_PAUSE)


def _record(use: dict[str, int], path: str, is_simulated: bool, sound: bool) -> None:
    is_short = use["capacity_bytes"] < 0.99 * use["planned_bytes"]
    sizes = [format_size(use[key]) for key in ("capacity_bytes", "planned_bytes")]
    # An update or a lost node ends the watch, and starts another.
    with contextlib.suppress(Unreadable, KeyError, TypeError):
        earlier = read_json(look_again(Path(path)))
        use |= {key: use[key] + earlier[key] for key in _COUNTERS} | {
            key: max(use[key], earlier[key]) for key in _PEAKS
        }
    with contextlib.suppress(OSError), open(path, "w", encoding="utf-8") as file:
        json.dump({"version": STORE_RECORD_VERSION, **use}, file, indent=1)
    message = f"the store held up to {format_size(use['peak_bytes'])} of {format_size(use['capacity_bytes'])}: "
    message += f"{use['puts']:,} puts, {use['gets']:,} gets, {use['evicted_keys']:,} evictions"
    report("progress", message, **use)
    # Workers mount theirs as they load, and round the size down.
    if sound and is_short:
        report("warning", "the store reached only {} of the {} planned; see the workers' logs".format(*sizes))
    if sound and not (use["puts"] or is_simulated):
        why = "SGLang uses it only with enable-hierarchical-cache and hicache-storage-backend: mooncake"
        report("warning", f"the store stayed empty; {why}")
