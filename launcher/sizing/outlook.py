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
    carried, missed = _carried(small, traffic, speeds.tpot)
    seconds = traffic.mean_prompt * missed / speeds.prefill_rate + speeds.overhead / system.ranks
    decoding = traffic.mean_output * speeds.tpot
    of_decode = decode_tokens / traffic.mean_prompt, decoding, traffic.mean_pause + seconds * system.ranks + decoding
    return Outlook(
        times * carried, missed, _BUSY * system.workers / seconds, *of_decode, system.store > system.local_room
    )


def _scaled_down(system: CacheSystem, traffic: SessionTraffic) -> tuple[CacheSystem, float]:
    """Return a system that is quick to simulate and that many splits share, and how many times more this one holds."""
    if system.store > system.local_room:
        # The store joins the caches, so all that matters is its size.
        tokens = round(_MOST_SESSIONS * traffic.mean_prompt)
        return CacheSystem(1, 1, tokens // 2, 0, tokens, system.page, decodes=system.decodes), system.store / tokens
    workers = system.workers if system.scatters else min(system.workers, _MOST_WORKERS)
    share = min(_MOST_SESSIONS * traffic.mean_prompt / (workers * system.ranks * system.local_tokens), 1)
    # A cache must still hold a good number of sessions, or chance would decide.
    share = min(max(share, 16 * traffic.mean_prompt / system.local_tokens), 1)
    small = system._replace(workers=workers, gpu=round(share * system.gpu), host=round(share * system.host))
    return small._replace(store=0), system.workers / workers / share


@lru_cache(maxsize=256)
def _carried(system: CacheSystem, traffic: SessionTraffic, tpot: float) -> tuple[float, float]:
    """Prefill is so fast here that it keeps up even with misses, since its speed is a figure of its own."""
    room, cycle = max(system.store, system.local_room), traffic.mean_pause + traffic.mean_output * tpot
    forecaster = Forecaster(system, traffic, Speeds(2 * room / cycle / system.workers, 0, tpot, 1))
    guess = room / traffic.mean_prompt
    # A router may send an evicted session elsewhere, so a loss shows only beside the hits of a light load.
    light = forecaster.hits(math.ceil(guess / 3)).total
    past = least(lambda sessions: forecaster.hits(sessions).total <= light - _LOST, 0.7 * guess, math.ceil(20 * guess))
    return max(past - 1, 1) if past else math.inf, max(1 - light, 1e-3)
