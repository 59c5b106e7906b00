"""Sends a list of requests at a given concurrency, from several processes, and measures how busy they were."""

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
from launcher.programs.bench.stream import Channel, Reply
from launcher.values import Value

STALL_SECONDS = 3600.0
_STREAMS_PER_PROCESS = 128
_MOST_PROCESSES = 64
_TICK = 0.02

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


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def send(
    url: str,
    requests: Sequence[LoadRequest],
    concurrency: int,
    processes: int | None = None,
    reuse: bool = False,
    stall_seconds: float = STALL_SECONDS,
    on_start: Callable[[], None] = lambda: None,
) -> Batch:
    """Send each request in turn as soon as fewer than `concurrency` are in flight.

    A process that receives no token for `stall_seconds` fails its requests.
    """
    streams = max(min(concurrency, len(requests)), 1)
    count = min(processes or min(-(-streams // _STREAMS_PER_PROCESS), cores(), _MOST_PROCESSES), streams)
    # Forked, so that gigabytes of prompts are shared. All take from one queue, so none idles while another has work.
    context = multiprocessing.get_context("fork")
    taken = context.Value("q", 0)
    pipes, children = [], []
    try:
        for number in range(count):
            ours, theirs = context.Pipe()
            share = _Share(url, requests, taken, len(range(number, streams, count)), reuse, stall_seconds)
            children.append(context.Process(target=share.serve, args=(theirs,), daemon=True))
            children[-1].start()
            theirs.close()
            pipes.append(ours)
        for pipe in pipes:
            pipe.recv()
        on_start()
        wall, origin = time.time(), time.perf_counter()
        for pipe in pipes:
            pipe.send(origin)
        shares = []
        while pipes:
            for ready in [pipe for pipe in wait(pipes) if isinstance(pipe, Connection)]:
                shares.append(ready.recv())
                pipes.remove(ready)
    except (EOFError, ConnectionError) as error:
        fix = "check whether the client's node ran out of memory, and if so lower benchmark.num_prompts_mult"
        raise ProgramError("a process of the load client died", fix, kind="invalid_benchmark") from error
    finally:
        for child in children:
            child.kill()
            child.join()
    replies, ends, busy, lags, stalls = zip(*shares)
    merged = {index: reply for some in replies for index, reply in some.items()}
    ordered = [merged[number] for number in range(len(requests))]
    return Batch(ordered, wall, max(ends) - origin, count, max(busy), max(lags), next(filter(None, stalls), None))


class _Share:
    """The streams of one process."""

    def __init__(self, url: str, requests: Sequence[LoadRequest], taken: Any, streams: int, reuse: bool, stall: float):
        self._requests, self._taken, self._stall = requests, taken, stall
        self._channels = [Channel(url, reuse) for _ in range(streams)]
        self._replies: dict[int, Reply] = {}
        self._in_flight: set[Channel] = set()
        self._stalled: str | None = None
        self._waited = 0.0

    def serve(self, pipe: Connection) -> None:
        # A full collection would walk the tokenizer and every prompt, in the middle of the measurement.
        gc.freeze()
        with contextlib.suppress(KeyboardInterrupt, EOFError, BrokenPipeError):
            asyncio.run(self._run(pipe))

    async def _run(self, pipe: Connection) -> None:
        pipe.send(None)
        origin = pipe.recv()
        cpu = time.process_time()
        watch = asyncio.ensure_future(self._watch(os.getppid()))
        await asyncio.gather(*(self._stream(channel, origin) for channel in self._channels))
        end = time.perf_counter()
        watch.cancel()
        busy, lag = (time.process_time() - cpu) / (end - origin), self._waited / (end - origin)
        pipe.send((self._replies, end, busy, lag, self._stalled))

    async def _stream(self, channel: Channel, origin: float) -> None:
        while True:
            with self._taken.get_lock():
                index = self._taken.value
                self._taken.value = index + 1
            if index >= len(self._requests):
                return channel.close()
            if self._stalled:
                self._replies[index] = Reply(time.perf_counter(), error="not sent: the deployment had stalled")
                continue
            request = self._requests[index]
            if (early := origin + request.at - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            self._in_flight.add(channel)
            reply = self._replies[index] = await channel.complete(request.data)
            self._in_flight.remove(channel)
            # A server that sends no counts is taken to send a token an event.
            reply.output_tokens = reply.output_tokens or len(reply.chunks)
            if not reply.error and (reply.output_tokens < request.tokens or not reply.chunks):
                reply.error = f"{reply.output_tokens if reply.chunks else 0} of {request.tokens} tokens came back"

    async def _watch(self, parent: int) -> None:
        """Measure how late the loop wakes, and look for a stall now and then."""
        due = time.perf_counter() + min(self._stall, 5)
        while os.getppid() == parent:
            before = time.perf_counter()
            await asyncio.sleep(_TICK)
            now = time.perf_counter()
            # Bytes that arrive while the loop is away wait for half of that time, on average.
            self._waited += (now - before - _TICK) ** 2 / 2
            if now > due:
                due = now + min(self._stall, 5)
                replies = [channel.reply for channel in self._in_flight if channel.reply]
                if now - max((r.chunks[-1] if r.chunks else r.sent for r in replies), default=now) > self._stall:
                    self._stalled = f"no token came for {self._stall:g} s"
                    for channel in self._in_flight:
                        channel.abort(self._stalled)
        # The client was killed, and its load must not go on.
        os._exit(1)
