"""Sends a load from several processes, and measures how busy they were. `send` is for a list of requests."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import importlib
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from launcher.programs import ProgramError
from launcher.programs.bench.progress import Progress
from launcher.programs.bench.stream import Channel, Reply
from launcher.step_io import report
from launcher.values import Value

STALL_SECONDS = 3600.0
_STREAMS_PER_PROCESS = 128
_MOST_PROCESSES = 64
_TICK = 0.02
#: The client is the bottleneck if a process used this share of a core, or if bytes waited for it so long.
_BUSY_SHARE = 0.9
_LAG_SECONDS, _LAG_SHARE_OF_TTFT = 0.02, 0.1
# Forked, so that gigabytes of prompts are shared.
_CONTEXT = multiprocessing.get_context("fork")

# The library imports these on first use, when the file system that holds Python may be failing.
for _module in ("popen_fork", "sharedctypes", "synchronize"):
    importlib.import_module(f"multiprocessing.{_module}")
importlib.import_module("encodings.idna")


class LoadRequest(Value):
    """`data` is from `encode_request`. A reply of fewer than `tokens` fails. It is not sent before `at` seconds."""

    data: bytes
    tokens: int
    at: float = 0.0


class Batch(Value):
    """`replies` are in the order of the requests. `start` is in seconds since 1970."""

    replies: list[Reply]
    start: float
    duration: float
    processes: int
    #: Of the busiest process: the share of a core that it used, and how long a ready socket waited for it on average.
    cpu_share: float
    lag: float
    #: Why the client gave up on the deployment, if it did.
    stall: str | None = None


def shared_numbers(*first: int) -> Any:
    """Return an array, with a lock, that the processes which are started later share."""
    return _CONTEXT.Array("q", first)


class Tally:
    """Counts that all of a client's processes share."""

    def __init__(self, taken: int = 0) -> None:
        self._counts = shared_numbers(taken, 0, 0)

    def take(self) -> int:
        """Return the next number that no process has had."""
        return self._add(0)

    def count(self, reply: Reply) -> None:
        self._add(2 if reply.error else 1)

    @property
    def completed(self) -> int:
        return int(self._counts.get_obj()[1])

    @property
    def failed(self) -> int:
        return int(self._counts.get_obj()[2])

    def _add(self, which: int) -> int:
        with self._counts.get_lock():
            counts: Any = self._counts.get_obj()
            counts[which] += 1
            return int(counts[which]) - 1


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def process_count(streams: int, wanted: int | None) -> int:
    return min(wanted or min(-(-streams // _STREAMS_PER_PROCESS), cores(), _MOST_PROCESSES), streams)


def send(
    url: str,
    requests: Sequence[LoadRequest],
    concurrency: int,
    processes: int | None = None,
    reuse: bool = False,
    stall_seconds: float = STALL_SECONDS,
    on_start: Callable[[], None] = lambda: None,
    label: str = "",
) -> Batch:
    """Send each request in turn as soon as fewer than `concurrency` are in flight. A `label` names its progress."""
    streams = max(min(concurrency, len(requests)), 1)
    count, tally, progress = process_count(streams, processes), Tally(), Progress(label, len(requests))
    # All take from one queue, so none idles while another has work.
    shares = [_Streams(url, reuse, stall_seconds, requests, tally, len(range(n, streams, count))) for n in range(count)]
    return run_shares(shares, on_start, lambda: progress.tell(tally.completed) if label else None)[1]


def run_shares(
    shares: Sequence[Share], on_start: Callable[[], None], on_wait: Callable[[], None]
) -> tuple[list[Any], Batch]:
    """Run each in a process of its own. Return the keys of their replies in order, and the batch that has those.

    `on_start` is called once all have prepared, and `on_wait` every second.
    """
    pipes, children = [], []
    try:
        for share in shares:
            ours, theirs = _CONTEXT.Pipe()
            children.append(_CONTEXT.Process(target=share.serve, args=(theirs,), daemon=True))
            children[-1].start()
            theirs.close()
            pipes.append(ours)
        _from_each(pipes, on_wait)
        on_start()
        wall, origin = time.time(), time.perf_counter()
        for pipe in pipes:
            pipe.send(origin)
        replies, ends, busy, lags, stalls = zip(*_from_each(pipes, on_wait))
    except (EOFError, ConnectionError) as error:
        fix = "check whether the client's node ran out of memory, and if so send fewer requests in each point"
        raise ProgramError("a process of the load client died", fix, kind="invalid_benchmark") from error
    finally:
        for child in children:
            child.kill()
            child.join()
    merged = {key: reply for some in replies for key, reply in some.items()}
    keys, stall = sorted(merged), next(filter(None, stalls), None)
    return keys, Batch(
        [merged[key] for key in keys], wall, max(ends) - origin, len(shares), max(busy), max(lags), stall
    )


def _from_each(pipes: Sequence[Connection], on_wait: Callable[[], None]) -> list[Any]:
    waiting, received = list(pipes), []
    while waiting:
        for ready in [pipe for pipe in wait(waiting, 1) if isinstance(pipe, Connection)]:
            received.append(ready.recv())
            waiting.remove(ready)
        on_wait()
    return received


def strain(batch: Batch, level: int, ttft: float) -> dict[str, Any]:
    """Return how busy the client was, and warn if the client was the bottleneck."""
    is_late = batch.lag > max(_LAG_SECONDS, _LAG_SHARE_OF_TTFT * ttft)
    # A run of under a second is mostly start-up, so it says nothing about the client's load.
    is_bottleneck = batch.duration > 1 and (batch.cpu_share > _BUSY_SHARE or is_late)
    if is_bottleneck:
        report(
            "warning",
            f"concurrency {level} is not ranked, because the client was the bottleneck: a process used "
            f"{batch.cpu_share:.0%} of a core and read {batch.lag * 1000:.0f} ms late; "
            "raise benchmark.client_processes, or give the client its own node",
        )
    # No key may end in `ms`: InferenceX would publish it as a latency.
    return {
        "client_processes": batch.processes,
        "client_cpu_share": round(batch.cpu_share, 3),
        "client_lag_seconds": round(batch.lag, 5),
        "client_bottleneck": is_bottleneck,
    }


class Share:
    """One process's part of a load. If it receives no token for `stall_seconds`, it fails its requests."""

    def __init__(self, url: str, reuse: bool, stall_seconds: float) -> None:
        self._url, self._reuse, self._stall_seconds = url, reuse, stall_seconds
        self._idle: list[Channel] = []
        self._in_flight: set[Channel] = set()
        self._waited = 0.0
        #: What it hands back, under keys that sort and that no other share has.
        self.replies: dict[Any, Reply] = {}
        self.stall: str | None = None

    async def prepare(self) -> None:
        """Do what comes before the clock starts."""

    async def run(self, origin: float) -> None:
        raise NotImplementedError

    @property
    def unfinished(self) -> list[Reply]:
        return [channel.reply for channel in self._in_flight if channel.reply]

    async def ask(self, data: bytes, tokens: int) -> Reply:
        channel = self._idle.pop() if self._idle else Channel(self._url, self._reuse)
        self._in_flight.add(channel)
        try:
            reply = await channel.complete(data)
        finally:
            self._in_flight.remove(channel)
        self._idle.append(channel)
        # A server that sends no counts is taken to send a token an event.
        reply.output_tokens = reply.output_tokens or len(reply.chunks)
        if not reply.error and (reply.output_tokens < tokens or not reply.chunks):
            reply.error = f"{reply.output_tokens if reply.chunks else 0} of {tokens} tokens came back"
        return reply

    def serve(self, pipe: Connection) -> None:
        # A full collection would walk the tokenizer and every prompt, in the middle of the measurement.
        gc.freeze()
        with contextlib.suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
            asyncio.run(self._serve(pipe))

    async def _serve(self, pipe: Connection) -> None:
        parent = os.getppid()
        watch = asyncio.ensure_future(self._watch(parent))
        await self.prepare()
        watch.cancel()
        pipe.send(None)
        origin = pipe.recv()
        cpu, self._waited = time.process_time(), 0
        watch = asyncio.ensure_future(self._watch(parent))
        await self.run(origin)
        end = time.perf_counter()
        watch.cancel()
        for channel in self._idle:
            channel.close()
        busy, lag = (time.process_time() - cpu) / (end - origin), self._waited / (end - origin)
        pipe.send((self.replies, end, busy, lag, self.stall))

    async def _watch(self, parent: int) -> None:
        """Measure how late the loop wakes, and look for a stall now and then."""
        due = time.perf_counter() + min(self._stall_seconds, 5)
        while os.getppid() == parent:
            before = time.perf_counter()
            await asyncio.sleep(_TICK)
            now = time.perf_counter()
            # Bytes that arrive while the loop is away wait for half of that time, on average.
            self._waited += (now - before - _TICK) ** 2 / 2
            if now > due:
                due = now + min(self._stall_seconds, 5)
                replies = self.unfinished
                latest = max((reply.chunks[-1] if reply.chunks else reply.sent for reply in replies), default=now)
                if now - latest > self._stall_seconds:
                    self.stall = f"no token came for {self._stall_seconds:g} s"
                    for channel in self._in_flight:
                        channel.abort(self.stall)
        # The client was killed, and its load must not go on.
        os._exit(1)


class _Streams(Share):
    """Streams that each send the list's next request as soon as their last has been answered."""

    def __init__(
        self, url: str, reuse: bool, stall_seconds: float, requests: Sequence[LoadRequest], tally: Tally, count: int
    ) -> None:
        super().__init__(url, reuse, stall_seconds)
        self._requests, self._tally, self._count = requests, tally, count

    async def run(self, origin: float) -> None:
        await asyncio.gather(*(self._stream(origin) for _ in range(self._count)))

    async def _stream(self, origin: float) -> None:
        while (index := self._tally.take()) < len(self._requests):
            if self.stall:
                self.replies[index] = Reply(time.perf_counter(), error="not sent: the deployment had stalled")
                continue
            request = self._requests[index]
            if (early := origin + request.at - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            self.replies[index] = await self.ask(request.data, request.tokens)
            self._tally.count(self.replies[index])
