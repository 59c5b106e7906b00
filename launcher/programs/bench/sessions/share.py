"""One process's lanes, played against the server with the real clock."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from launcher.measure.early_end import Answered, has_waited_too_long, lateness
from launcher.measure.limits import Limits
from launcher.measure.sessions.lanes import MOST_WARMING, Due, Lanes
from launcher.measure.sessions.script import Script
from launcher.programs.bench.sender import Share, Tally, shared_numbers
from launcher.programs.bench.sessions.text import Writer
from launcher.programs.bench.stream import Reply

#: How long the last replies may take once the time is up.
_GRACE_SECONDS = 30
_LOOK_SECONDS = 0.5
#: With failures allowed, a point is given up once there are so many, and twice the allowed share.
_ENOUGH_FAILURES = 20
#: The `error` of a request that was cut off at the end. It is no failure.
CANCELLED = "cancelled"


class Sent(NamedTuple):
    """The key of a reply."""

    is_measured: bool
    play: int
    position: int


class Lateness:
    """What the processes of a point tell their parent of its limits, and whether the parent has ended the point."""

    _WAITING, _IS_OVER = 3, 4

    def __init__(self, limits: Limits) -> None:
        self._limits, self._counts = limits, shared_numbers(0, 0, 0, 0, 0)
        #: This process's part of those that wait.
        self._waiting = 0

    def count(self, reply: Reply) -> None:
        first, last, tokens = reply.chunks[0], reply.chunks[-1], reply.output_tokens
        late = lateness(
            self._limits, first - reply.sent, (last - first) / max(tokens - 1, 1), last - reply.sent, tokens
        )
        for index in (index for index, is_late in enumerate(late) if is_late):
            self._add(index, 1)

    def count_waiting(self, unfinished: Iterable[Reply], now: float) -> None:
        waits = ((reply.chunks[0] if reply.chunks else now) - reply.sent for reply in unfinished)
        waiting = sum(has_waited_too_long(self._limits, seconds) for seconds in waits)
        self._add(self._WAITING, waiting - self._waiting)
        self._waiting = waiting

    def of(self, tally: Tally) -> Answered:
        return Answered(tally.completed, self._counts[: self._WAITING], self._counts[self._WAITING])

    def end_the_point(self) -> None:
        self._add(self._IS_OVER, 1)

    @property
    def is_over(self) -> bool:
        return bool(self._counts.get_obj()[self._IS_OVER])

    def _add(self, index: int, count: int) -> None:
        with self._counts.get_lock():
            self._counts[index] += count


class SessionLoad(NamedTuple):
    """What all processes of one point have in common."""

    args: argparse.Namespace
    script: Script
    writer: Writer
    salt: str
    #: The first also gives out the plays.
    warm_up: Tally
    measured: Tally
    seconds: float
    #: Whether recorded sessions start as slowly as AgentX's do.
    ramps_up: bool
    #: Only a point that may end early has this.
    late: Lateness | None

    def is_hopeless(self, tally: Tally) -> bool:
        """Whether so many requests have failed that the rest of the time would be wasted."""
        failed, allowed = tally.failed, self.args.max_failure_rate
        if not allowed:
            return failed > 0
        return failed >= _ENOUGH_FAILURES and failed / (failed + tally.completed) > min(2 * allowed, 0.99)


class SessionShare(Share):
    def __init__(self, load: SessionLoad, lanes: Sequence[int]) -> None:
        args = load.args
        super().__init__(args.url, args.reuse_connections, args.stall_seconds)
        self._load = load
        self._lanes = Lanes(load.script, lanes, load.warm_up.take, not args.cold_start, args.seed)

    async def prepare(self) -> None:
        await self._play(False, math.inf)

    async def run(self, origin: float) -> None:
        if not (self.stall or self._load.is_hopeless(self._load.warm_up)):
            self._lanes.begin(origin, self._load.ramps_up)
            await self._play(True, origin + self._load.seconds)

    async def _play(self, is_measured: bool, end: float) -> None:
        lanes, load, tasks = self._lanes, self._load, set[asyncio.Future[None]]()
        tally, most = (load.measured, math.inf) if is_measured else (load.warm_up, MOST_WARMING)
        loop, wake = asyncio.get_running_loop(), asyncio.Event()
        late, next_look = load.late if is_measured else None, 0.0

        async def exchange(due: Due) -> None:
            key, turn = Sent(is_measured, due.play, due.position), due.turn
            tokens = turn.output if is_measured else 1
            data = load.writer.request(load.script, load.salt, due.play, turn.prompt, turn.agent, tokens)
            self.replies[key] = Reply(time.perf_counter(), error=CANCELLED)
            reply = self.replies[key] = await self.ask(data, tokens)
            tally.count(reply)
            if late and not reply.error:
                late.count(reply)
            lanes.end(due, time.perf_counter())
            wake.set()

        while (now := time.perf_counter()) < end and not (self.stall or load.is_hopeless(tally)):
            if late and now >= next_look:
                if late.is_over:
                    break
                late.count_waiting(self.unfinished, now)
                next_look = now + _LOOK_SECONDS
            if lanes.in_flight < most and (due := lanes.take(now)):
                tasks.add(task := asyncio.ensure_future(exchange(due)))
                task.add_done_callback(tasks.discard)
                # Replies are read between two requests, each of which takes a millisecond to write.
                await asyncio.sleep(0)
            elif is_measured or lanes.in_flight:
                wake.clear()
                next_due = lanes.next_due if is_measured else math.inf
                timer = loop.call_later(min(next_due - now, end - now, 1), wake.set)
                await wake.wait()
                timer.cancel()
            else:
                return
        if tasks:
            for unanswered in (await asyncio.wait(tasks, timeout=_GRACE_SECONDS))[1]:
                unanswered.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    await unanswered
