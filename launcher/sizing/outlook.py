"""What a deployment is expected to carry, in the few figures by which a search starts and ranks its candidates."""

import math
from functools import lru_cache
from typing import NamedTuple

from launcher.sizing.forecast import Forecaster, least
from launcher.sizing.system import CacheSystem, SessionTraffic, Speeds

#: Caches are simulated at no more than this size, in sessions, and with no more workers unless sessions are scattered.
_MOST_SESSIONS, _MOST_WORKERS = 160, 2
#: Prefill's queues grow long once it is busy for this share of the time.
_BUSY = 0.75
#: Caches carry a load until their lack of room loses this share of the prompts.
_LOST = 0.04


class Outlook(NamedTuple):
    #: The most sessions that its caches carry, and the share of the prompts that they miss all the same.
    carried: float
    missed: float
    #: The requests a second that prefill can serve at that share.
    prefill_rate: float
    #: The requests that decode's pools hold.
    decode_room: float
    #: The seconds that one request spends in decode, and those until its session sends the next.
    decoding: float
    cycle: float
    #: Whether `carried` is what a store holds, and not the workers' own caches.
    is_in_store: bool = False
    #: If not, `carried` and `prefill_rate` only say how they grow with the workers.
    is_known: bool = True

    @property
    def sessions(self) -> int:
        """The most that all three allow."""
        rate = min(self.prefill_rate, self.decode_room / self.decoding)
        return max(round(min(self.carried, rate * self.cycle)), 1)


def outlook_of(system: CacheSystem, traffic: SessionTraffic, speeds: Speeds, decode_tokens: float) -> Outlook:
    """`decode_tokens` are those of all of decode's pools, and may be infinite."""
    small, times = _scaled_down(system, traffic)
    carried, missed = _carried(small, traffic, speeds)
    seconds = traffic.mean_prompt * missed / speeds.prefill_rate + speeds.overhead / system.ranks
    decoding = traffic.mean_output * speeds.tpot
    of_decode = decode_tokens / traffic.mean_prompt, decoding, traffic.mean_pause + seconds * system.ranks + decoding
    return Outlook(times * carried, missed, _BUSY * system.workers / seconds, *of_decode, _is_in_store(system))


def _is_in_store(system: CacheSystem) -> bool:
    return system.store > system.local_tokens * (1 if system.scatters else system.workers * system.ranks)


def _scaled_down(system: CacheSystem, traffic: SessionTraffic) -> tuple[CacheSystem, float]:
    """Return a system that is quick to simulate and that many splits share, and how many times more this one holds."""
    if _is_in_store(system):
        # The store joins the caches, so all that matters is its size.
        tokens = round(_MOST_SESSIONS * traffic.mean_prompt)
        small = system._replace(workers=1, ranks=1, gpu=tokens // 2, host=0, store=tokens, writes_back=False)
        return small, system.store / tokens
    workers = system.workers if system.scatters else min(system.workers, _MOST_WORKERS)
    share = min(_MOST_SESSIONS * traffic.mean_prompt / (workers * system.ranks * system.local_tokens), 1)
    # A cache must still hold a good number of sessions, or chance would decide.
    share = min(max(share, 16 * traffic.mean_prompt / system.local_tokens), 1)
    small = system._replace(workers=workers, gpu=round(share * system.gpu), host=round(share * system.host))
    return small._replace(store=system.store * share * workers / system.workers), system.workers / workers / share


@lru_cache(maxsize=256)
def _carried(system: CacheSystem, traffic: SessionTraffic, speeds: Speeds) -> tuple[float, float]:
    """It is played so fast that no queue forms, since prefill's speed is a figure of its own."""
    forecaster = Forecaster(system, traffic, speeds._replace(prefill_rate=math.inf, overhead=0))
    tokens = max(system.store, system.local_tokens * (1 if system.scatters else system.workers * system.ranks))
    guess = tokens / traffic.mean_prompt
    past = least(lambda sessions: forecaster.hits(sessions).lost >= _LOST, guess, math.ceil(20 * guess))
    carried = max(past - 1, 1) if past else math.inf
    return carried, max(1 - forecaster.hits(past or math.ceil(guess)).unlimited, 1e-3)
