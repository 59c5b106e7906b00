"""The closed loop. A lane plays one session with its subagents, and then the next that no lane has had.

The rules are those of InferenceX's AgentX, so that a point foretells what its official client would measure.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable
from typing import NamedTuple

from launcher.measure.sessions.script import IDLE_SECONDS, Script, Turn

#: A warm start is at any turn of a made-up session, and of a recorded one between these shares of its length.
_EARLIEST, _LATEST = 0.25, 0.75
#: That instant is likely to be in a long pause, so the lane then sends this many turns with none.
WARM_UP_TURNS = 10
#: So many requests keep the workers busy. With all of the long first prompts at once, some would time out in a queue.
MOST_WARMING = 64
#: The longest that all recorded sessions stay idle together.
_ALL_IDLE_SECONDS = 10.0


class Due(NamedTuple):
    """A request to send."""

    lane: int
    play: int
    position: int
    turn: Turn


class _Play:
    """One lane's way through one session."""

    def __init__(self, script: Script, number: int, now: float) -> None:
        self.number, self.session = number, script.session(number)
        self.turns = self.session.turns
        self._has_ended, self._joined = bytearray(len(self.turns)), 0
        self.left, self.in_flight = len(self.turns), 0
        #: When each turn is due that follows one that has ended.
        self.due = {index: now + self.turns[index].pause for index in self.session.followers[-1]}
        #: Earlier turns that are sent again to fill the caches, and the recorded time that it has reached.
        self.primers: list[int] = []
        self.reached = self.turns[0].start
        #: The recorded time of its warm start, if that was drawn as one.
        self.origin: float | None = None

    def start_midway(self, rng: random.Random, is_recorded: bool) -> None:
        """Pass over its first turns, but for the last of each agent that goes on."""
        starts = [turn.start for turn in self.turns]
        if is_recorded and starts[-1] > starts[0]:
            self.origin = self.reached = starts[0] + rng.uniform(_EARLIEST, _LATEST) * (starts[-1] - starts[0])
            cut = bisect.bisect_left(starts, self.origin)
        else:
            cut = rng.randrange(len(starts))
        for index in range(cut):
            del self.due[index]
            self.end(index, 0)
        latest = {turn.agent: index for index, turn in enumerate(self.turns[:cut])}
        self.primers = sorted({latest[turn.agent] for turn in self.turns[cut:] if turn.agent in latest})

    def rest_of_a_pause(self) -> float:
        """An instant is more likely to be in a long pause than in a short one."""
        rng, pauses = random.Random(self.origin), [min(turn.pause, IDLE_SECONDS) for turn in self.turns]
        return rng.choices(pauses, pauses)[0] * rng.random() if any(pauses) else 0

    def end(self, index: int, now: float) -> None:
        if self._has_ended[index]:
            return
        self._has_ended[index], self.left = True, self.left - 1
        self.reached = max(self.reached, self.turns[index].end)
        self.due.update({other: now + self.turns[other].pause for other in self.session.followers.get(index, ())})
        while self._joined < len(self.turns) and self._has_ended[self.session.by_end[self._joined]]:
            self._joined += 1

    def first_due(self) -> tuple[float, int] | None:
        """Return when its next turn is due, and which that is, unless all wait for an answer."""
        return min(((at, n) for n, at in self.due.items() if self.turns[n].joins <= self._joined), default=None)


class Lanes:
    """Call `take` for each request that is due, and `end` when it has been answered or has failed.

    After a warm start they warm up, with no pauses, until nothing is due and nothing is in flight. Then, or else at
    once, call `begin`. Lane n starts with play n, and `next_play` gives each later one.
    """

    def __init__(
        self, script: Script, lanes: Iterable[int], next_play: Callable[[], int], warm_start: bool, seed: int
    ) -> None:
        self._script, self._next_play = script, next_play
        self._plays = {lane: _Play(script, lane, 0) for lane in lanes}
        #: The turns that each lane has yet to send to warm up, until `begin`.
        self._warm_up: dict[int, int] | None = dict.fromkeys(
            self._plays, WARM_UP_TURNS * (warm_start and script.is_recorded)
        )
        #: When each lane's next request is due. Only a lane's latest entry counts.
        self._queue: list[tuple[float, int, int]] = []
        self._latest: dict[int, int] = {}
        self._entries = itertools.count()
        #: The seconds of idleness that were skipped. Times in here are later than the caller's by that much.
        self._skipped = 0.0
        self.in_flight = 0
        for lane, play in self._plays.items():
            if warm_start:
                play.start_midway(random.Random(f"{seed}/{lane}"), script.is_recorded)
            self._schedule(lane, 0)

    def begin(self, now: float, ramps_up: bool = True) -> None:
        """Let each lane go on at its own pace. The first request is due at once.

        If it `ramps_up`, as AgentX does, a recorded session first waits out the time of its turns in the warm-up.
        If not, it waits as long as it would at any instant of a long point, so that the load is steady from the start.
        """
        self._warm_up = None
        for play in self._plays.values():
            since = play.origin if ramps_up and play.origin is not None else play.reached
            play.due = {index: max(play.turns[index].start - since, 0) for index in play.due}
            if not ramps_up and play.origin is not None:
                shift = play.rest_of_a_pause() - min(play.due.values())
                play.due = {index: wait + shift for index, wait in play.due.items()}
        soonest = min(min(play.due.values()) for play in self._plays.values())
        for lane, play in self._plays.items():
            play.due = {index: now + wait - soonest for index, wait in play.due.items()}
            self._schedule(lane, now)

    @property
    def next_due(self) -> float:
        """When `take` will have a request. It is infinite if every lane waits for an answer."""
        while self._queue and self._latest.get(self._queue[0][2]) != self._queue[0][1]:
            heapq.heappop(self._queue)
        return self._queue[0][0] - self._skipped if self._queue else math.inf

    def take(self, now: float) -> Due | None:
        if self.next_due > now:
            return None
        play = self._plays[lane := heapq.heappop(self._queue)[2]]
        if play.primers:
            index = play.primers.pop()
        else:
            _, index = play.first_due() or (0, 0)
            del play.due[index]
            if self._warm_up:
                self._warm_up[lane] -= 1
        play.in_flight += 1
        self.in_flight += 1
        self._schedule(lane, now + self._skipped)
        return Due(lane, play.number, index, play.turns[index])

    def end(self, request: Due, now: float) -> None:
        play, ours = self._plays[request.lane], now + self._skipped
        play.in_flight -= 1
        self.in_flight -= 1
        play.end(request.position, ours)
        if not (play.left or play.in_flight):
            self._plays[request.lane] = _Play(self._script, self._next_play(), ours)
        self._schedule(request.lane, ours)
        if self._script.is_recorded and not (self.in_flight or self._warm_up):
            self._skipped += max(self.next_due - now - _ALL_IDLE_SECONDS, 0)

    def _schedule(self, lane: int, now: float) -> None:
        play, self._latest[lane] = self._plays[lane], next(self._entries)
        first = play.first_due()
        if self._warm_up:
            # A turn that followed its primer too closely would find nothing in the cache, so one goes at a time.
            if play.in_flight or not (play.primers or (first and self._warm_up[lane])):
                return
            at = -math.inf
        elif first is None:
            return
        elif self._script.is_recorded and not play.in_flight and first[0] > (at := now + IDLE_SECONDS):
            play.due = {index: due - first[0] + at for index, due in play.due.items()}
        else:
            at = first[0]
        heapq.heappush(self._queue, (at, self._latest[lane], lane))
