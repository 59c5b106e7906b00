"""What sessions send: their turns, what each waits for, and which tokens its prompt shares with earlier ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

#: The longest that a recorded session stays idle.
IDLE_SECONDS = 300.0


class Prompt:
    """The first `shared` tokens of `base`, and then new ones, up to `tokens` in all.

    `number` names the new tokens: within one play of its session, or if it `is_common` for all sessions.
    """

    __slots__ = ("base", "is_common", "number", "shared", "tokens")

    def __init__(
        self, number: int, tokens: int, base: Prompt | None = None, shared: int = 0, is_common: bool = False
    ) -> None:
        self.number, self.tokens, self.base, self.shared, self.is_common = number, tokens, base, shared, is_common

    def pieces(self) -> Iterator[tuple[Prompt, int]]:
        """Yield, from its end to its start, each prompt whose new tokens it has, and how many of those."""
        prompt: Prompt | None = self
        end = self.tokens
        while prompt and end:
            if end > prompt.shared:
                yield prompt, end - prompt.shared
                end = prompt.shared
            prompt = prompt.base


class Turn(NamedTuple):
    prompt: Prompt
    output: int
    #: The seconds, as recorded, at which it was sent and answered.
    start: float
    end: float
    #: It is sent `pause` seconds after the turn `follows` has ended, or if that is -1 after the session has begun.
    follows: int
    pause: float
    #: The agent that sends it: 0 is the main one.
    agent: int = 0
    #: It also waits for the first so many turns of `Session.by_end`: all that had ended when it was recorded.
    joins: int = 0


class Session:
    """Its turns are in the order of their starts."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.turns = turns

    @cached_property
    def by_end(self) -> list[int]:
        return sorted(range(len(self.turns)), key=lambda index: (self.turns[index].end, self.turns[index].start))

    @cached_property
    def followers(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for index, turn in enumerate(self.turns):
            found[turn.follows].append(index)
        return dict(found)


class Script(Hashable, Protocol):
    """An endless row of plays, numbered from 0. Each is of one session."""

    #: Whether its pauses are a person's, who may have left for hours, and so are cut short.
    is_recorded: bool

    def session(self, play: int) -> Session: ...

    def round(self, play: int) -> int:
        """Return how often the script has started over. Only the plays of one round share their common tokens."""


class Means(NamedTuple):
    """Of one turn: the tokens of its prompt and of its answer, and the seconds of the pause before it."""

    prompt: float
    output: float
    pause: float


@lru_cache(maxsize=8)
def means_of(script: Script) -> Means:
    """Return those of its first sessions."""
    longest = IDLE_SECONDS if script.is_recorded else float("inf")
    turns = [turn for play in range(64) for turn in script.session(play).turns]
    figures = ((turn.prompt.tokens, turn.output, min(turn.pause, longest)) for turn in turns)
    return Means._make(sum(values) / len(turns) for values in zip(*figures))


def name_of(script: Script, play: int, piece: Prompt) -> tuple[int, int]:
    """Return what is the same for the same tokens, and differs for all others."""
    return -1 - script.round(play) if piece.is_common else play, piece.number


def reusable_tokens(script: Script, sent: Iterable[tuple[int, Prompt]]) -> Iterator[int]:
    """For each play and prompt, in the order of sending, yield the tokens that a cache of no limit would have had."""
    seen: dict[tuple[int, int], int] = {}
    for play, prompt in sent:
        new = 0
        for piece, count in prompt.pieces():
            known = seen.get(name := name_of(script, play, piece), 0)
            seen[name] = max(known, count)
            new += max(count - known, 0)
            # Whoever sent some of this piece sent all that comes before it.
            if known:
                break
        yield prompt.tokens - new
