"""A made-up cluster that serves sessions, request by request. Its figures say nothing about any GPU.

It shares no code with `launcher.sizing`. A cache keeps whole sessions and trims the one that was used longest ago, a
prefill worker reads one prompt at a time, and decode's steps take longer the more tokens it holds. Nothing tells it
where its cliff is: misses fill prefill's queues, and sessions that wait are evicted.
"""

from __future__ import annotations

import heapq
import math
import random
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Traffic(NamedTuple):
    """As under a recipe's `benchmark.sessions`."""

    shared: int
    first: tuple[int, int]
    turn: tuple[int, int]
    turns: tuple[int, int]
    output: tuple[int, int]
    think: float


@dataclass(frozen=True)
class Deployment:
    prefill_workers: int
    #: One prefill worker's tokens a second, and the tokens of its cache; the tokens of the store that all share.
    prefill_rate: float
    cache: float
    store: float
    #: Whether the router keeps a session with its worker, or sends requests to the workers in turn.
    keeps_sessions: bool
    decode_workers: int
    #: The seconds of a step with no request, those for each million tokens in its batch, and the tokens of its pool.
    step: float
    step_per_million: float
    pool: float


class Request(NamedTuple):
    ended: float
    ttft: float
    tpot: float
    prompt: int
    cached: float
    output: int


#: The seconds that prefill takes for any request, and how many times faster a token is fetched than computed.
_OVERHEAD, _FETCH = 0.02, 40


class _Cache:
    def __init__(self, room: float) -> None:
        self._room = room
        self.tokens: OrderedDict[_Session, float] = OrderedDict()

    def keep(self, session: _Session, tokens: float) -> None:
        self._room += self.tokens.pop(session, 0) - tokens
        self.tokens[session] = tokens
        while self._room < 0:
            oldest, has = next(iter(self.tokens.items()))
            if has > -self._room:
                self.tokens[oldest], self._room = has + self._room, 0
            else:
                self._room += self.tokens.pop(oldest)


class _Session:
    __slots__ = ("cached", "first_token", "left", "output", "own", "sent", "worker")

    def __init__(self, traffic: Traffic, rng: random.Random, worker: int, is_midway: bool) -> None:
        self.left, self.own, self.worker = rng.randint(*traffic.turns), rng.randint(*traffic.first), worker
        for _ in range(rng.randrange(self.left) if is_midway else 0):
            self.own += rng.randint(*traffic.turn) + rng.randint(*traffic.output)
            self.left -= 1


class Point:
    """So many sessions, from the middle and with warm caches, as pdctl's client starts them."""

    def __init__(self, deployment: Deployment, traffic: Traffic, sessions: int, seed: str) -> None:
        self._deployment, self._traffic, self._rng = deployment, traffic, random.Random(seed)
        workers = range(deployment.prefill_workers)
        self._caches, self._store = (
            [_Cache(deployment.cache - traffic.shared) for _ in workers],
            _Cache(deployment.store),
        )
        self._queues, self._homes = [deque[_Session]() for _ in workers], [0 for _ in workers]
        self._events: list[tuple[float, float, Callable[[_Session], None], _Session]] = []
        #: Decode's batch by the step at which each request is done, its tokens, and those that wait for room in it.
        self._batch: list[tuple[float, float, _Session]] = []
        self._steps = self._held = self.now = 0.0
        self._turn, self._outside = 0, deque[_Session]()
        self.requests: list[Request] = []
        started = [self._open(is_midway=True) for _ in range(sessions)]
        for session in started:
            self._remember(session)
        self.warm_up_seconds = sum(one.own for one in started) / deployment.prefill_rate / len(workers)

    def waits(self) -> list[float]:
        """Return for how long each request has waited that has had no token yet."""
        return [self.now - one.sent for queue in (*self._queues, self._outside) for one in queue]

    def run_until(self, end: float) -> None:
        events, batch, own = self._events, self._batch, self._deployment
        while True:
            step = own.step + own.step_per_million * self._held / own.decode_workers / 1e6
            done_at = self.now + (batch[0][0] - self._steps) * step if batch else math.inf
            at = min(done_at, events[0][0] if events else math.inf, end)
            self._steps, self.now = self._steps + (at - self.now) / step, at
            if at == end:
                return
            if at == done_at:
                self._answered(heapq.heappop(batch)[2])
            else:
                *_, happen, session = heapq.heappop(events)
                happen(session)

    def _after(self, seconds: float, happen: Callable[[_Session], None], session: _Session) -> None:
        heapq.heappush(self._events, (self.now + seconds, self._rng.random(), happen, session))

    def _open(self, is_midway: bool) -> _Session:
        worker = self._homes.index(min(self._homes))
        self._homes[worker] += 1
        session = _Session(self._traffic, self._rng, worker, is_midway)
        self._after(self._rng.expovariate(1 / self._traffic.think), self._send, session)
        return session

    def _remember(self, session: _Session) -> None:
        self._caches[session.worker].keep(session, session.own)
        if self._deployment.store:
            self._store.keep(session, session.own)

    def _send(self, session: _Session) -> None:
        if not self._deployment.keeps_sessions:
            self._homes[session.worker] -= 1
            session.worker = self._turn = (self._turn + 1) % len(self._queues)
            self._homes[session.worker] += 1
        session.sent = self.now
        (queue := self._queues[session.worker]).append(session)
        if len(queue) == 1:
            self._prefill(session)

    def _prefill(self, session: _Session) -> None:
        near = self._caches[session.worker].tokens.get(session, 0)
        session.cached = found = max(near, self._store.tokens.get(session, 0))
        tokens = session.own - found + (found - near) / _FETCH
        self._after(_OVERHEAD + tokens / self._deployment.prefill_rate, self._prefilled, session)

    def _prefilled(self, session: _Session) -> None:
        self._remember(session)
        (queue := self._queues[session.worker]).popleft()
        if queue:
            self._prefill(queue[0])
        self._outside.append(session)
        self._admit()

    def _admit(self) -> None:
        room, shared = self._deployment.pool * self._deployment.decode_workers, self._traffic.shared
        while self._outside and self._held + shared + self._outside[0].own <= room:
            session = self._outside.popleft()
            session.first_token, session.output = self.now, self._rng.randint(*self._traffic.output)
            self._held += shared + session.own
            heapq.heappush(self._batch, (self._steps + session.output, self._rng.random(), session))

    def _answered(self, session: _Session) -> None:
        shared, ttft = self._traffic.shared, session.first_token - session.sent
        tpot = (self.now - session.first_token) / session.output
        self.requests.append(
            Request(self.now, ttft, tpot, shared + session.own, shared + session.cached, session.output)
        )
        self._held -= shared + session.own
        self._admit()
        session.left -= 1
        if session.left:
            session.own += session.output + self._rng.randint(*self._traffic.turn)
            self._after(self._rng.expovariate(1 / self._traffic.think), self._send, session)
        else:
            self._homes[session.worker] -= 1
            self._open(is_midway=False)
