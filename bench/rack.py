"""A made-up rack of 72 GPUs that is hard to tune. Its figures say nothing about any GPU.

With long prompts one wide decode worker needs ten or more prefill workers, and TTFT binds. Requests queue before
prefill, a step's time rises in stairs, the KV cache has a hard end, and TPOT depends on the rest of the topology. Any
number of GPUs may win, and so may an aggregated shape.
"""

from __future__ import annotations

import functools
import math

from bench.simulate import World
from launcher.tune.trials import Split, WorkerShape

#: For each shape that prefills: its tokens a second, and how many prompts it works on at once.
_PREFILL = {
    WorkerShape("prefill", "tp2", 2): (14_000, 1),
    WorkerShape("prefill", "dep4", 4): (36_000, 4),
    WorkerShape("prefill", "tp4", 4): (25_000, 1),
    WorkerShape("aggregated", "tp8", 8): (42_000, 1),
}
#: For each shape that decodes: the ms of an empty step, those for each request of 8k tokens, and its KV cache's tokens.
_DECODE = {
    WorkerShape("decode", "tp8", 8): (8.0, 0.16, 1.0e6),
    WorkerShape("decode", "dep16", 16): (13.0, 0.014, 7.0e6),
    WorkerShape("decode", "dep32", 32): (12.0, 0.0085, 20.0e6),
    WorkerShape("aggregated", "tp8", 8): (8.0, 0.16, 1.0e6),
}
_ROUNDS = 5


@functools.cache
def measure(split: Split, isl: int, osl: int, concurrency: int) -> dict[str, float]:
    """Return one point without noise, from the rate at which `concurrency` requests are in the system."""
    prompt, steps, decoders = 0.9 * isl, 0.9 * osl if osl > 1 else 0, split.decode_workers
    speed, lanes = _PREFILL[split.prefill or split.decode]
    feeders = split.prefill_workers or decoders
    most_rate = feeders * speed / prompt
    empty_ms, request_ms, kv_tokens = _DECODE[split.decode]
    context = prompt + steps / 2
    request_ms *= 0.5 + 0.5 * context / 8192
    stair = split.decode.gpus / 2

    def latencies(rate: float) -> tuple[float, float]:
        """Return TTFT and TPOT in seconds, which are infinite if the rate cannot be kept up."""
        load = rate / most_rate
        slowdown = (1 + 0.02 * math.log(feeders * decoders)) / (1 if split.prefill else 1 - load)
        growth = rate * steps / decoders * request_ms * slowdown / 1000
        if growth >= 1:
            return math.inf, math.inf
        batch = rate * steps / decoders * empty_ms * slowdown / 1000 / (1 - growth)
        if batch * context > kv_tokens:
            return math.inf, math.inf
        queue = prompt / speed * (0.3 + 0.4 / math.sqrt(feeders)) * load**lanes / (1 - load)
        ttft = 0.05 + prompt / speed * lanes + queue + (prompt / 100_000 if split.prefill else 0)
        return ttft, (empty_ms + request_ms * math.ceil(batch / stair) * stair) * slowdown / 1000

    low, high = 0.0, most_rate
    for _ in range(30):
        rate = (low + high) / 2
        ttft, tpot = latencies(rate)
        low, high = (rate, high) if rate * (ttft + steps * min(tpot, 1e9)) <= concurrency else (low, rate)
    ttft, tpot = latencies(low)
    # Requests that do not fit in the KV cache wait for their first token.
    if high == most_rate or math.isinf(latencies(high)[0]):
        ttft = max(ttft, concurrency / low - steps * tpot)
    seconds = _ROUNDS * concurrency / low + (0.3 * concurrency / most_rate + 0.1 * steps * tpot if steps else 0)
    return {
        "requests_per_second": _ROUNDS * concurrency / seconds,
        "ttft_ms": 1000 * ttft,
        "tpot_ms": 1000 * tpot if steps else 0.0,
        "seconds": seconds,
    }


RACK = World(
    shapes=tuple({**_PREFILL, **_DECODE}),
    gpus=72,
    least_gpus=0,
    measure=measure,
    noise={"requests_per_second": 0.035, "tpot_ms": 0.01, "ttft_ms": 0.11},
    load_seconds=20 * 60,
)
#: Each is isl, osl, and the limits on TTFT and TPOT in ms.
CASES = ((8192, 1024, 1000, 25), (8192, 1024, 2000, 25), (8192, 1024, 2000, 18), (16384, 1024, 3000, 25))
