"""What is simulated: a role's caches with their router, its speeds, and the sessions that it is sent."""

from typing import NamedTuple

from launcher.measure.sessions.script import Script, means_of
from launcher.sizing.affinity import Affinity


class CacheSystem(NamedTuple):
    """The workers that read prompts. Each has `ranks` caches, and `gpu` and `host` are the tokens of one of those."""

    workers: int
    ranks: int
    gpu: int
    host: int = 0
    #: The tokens of the one store that all of them share. It may be infinite.
    store: float = 0
    page: int = 1
    #: Whether a page goes to host memory only when the GPU evicts it, and not as soon as it is computed.
    writes_back: bool = False
    #: Whether they also write the answers, and so hold a prompt until its answer is complete.
    decodes: bool = False
    affinity: Affinity = Affinity()
    #: It does not ask the store for fewer tokens.
    least_fetch: int = 256

    @property
    def local_tokens(self) -> int:
        """What one cache holds. With `write_through`, host memory has a copy of all that the GPU has."""
        return self.gpu + self.host if self.writes_back else max(self.gpu, self.host)

    @property
    def local_room(self) -> int:
        """What all caches hold together. Where sessions are scattered, each has a copy of the same."""
        return self.local_tokens * (1 if self.scatters else self.workers * self.ranks)

    @property
    def scatters(self) -> bool:
        """Whether a session's turns go to several caches."""
        misses_ranks = self.ranks > 1 and not self.affinity.picks_ranks
        return misses_ranks or (self.affinity.scatters and self.workers * self.ranks > 1)


class Speeds(NamedTuple):
    #: The tokens a second that one worker prefills, of those that no cache had.
    prefill_rate: float
    #: The seconds that each batch takes beside that, and those for each token of an answer.
    overhead: float
    tpot: float
    #: By what factor they may be off, either way.
    doubt: float

    def times(self, factor: float) -> "Speeds":
        return Speeds(self.prefill_rate * factor, self.overhead / factor, self.tpot / factor, self.doubt)


class SessionTraffic(NamedTuple):
    """A benchmark of sessions, as its client plays it."""

    script: Script
    seconds: float
    warm_start: bool
    seed: int
    #: The tokens of the prompt and the answer that are longest together.
    longest: tuple[int, int]

    @property
    def mean_prompt(self) -> float:
        return means_of(self.script).prompt

    @property
    def mean_output(self) -> float:
        return means_of(self.script).output

    @property
    def mean_pause(self) -> float:
        return means_of(self.script).pause
