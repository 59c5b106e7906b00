"""What held a point back, the evidence for it, and what to try.

The workers' samples are asked in this order: is one worker slow, were prefixes lost, is routing uneven, where did
requests wait, and was a KV cache full. If none waited, or there are no samples, it is the phase that grew since a
lower concurrency.
"""

import math
import statistics
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from launcher.measure.conditions import stated_span
from launcher.measure.point import WorkloadKey, number
from launcher.plan import ROLES
from launcher.results.collect import RunPoint
from launcher.results.lost_prefixes import Loss, lost_prefixes
from launcher.results.runs import Run
from launcher.results.series import Series, read_series
from launcher.values import Value, replace

#: The parts of the time to the first token, and what the report calls them.
PARTS = {
    "waiting": "waiting",
    "prefill": "prefill",
    "transfer": "KV transfer",
    "waiting_for_decode": "waiting for decode",
    "other": "other",
}
#: A worker is slow if it takes this many times as long as the others, and was given at most this many times as much.
_SLOWER, _NO_BUSIER = 1.5, 1.2
#: Routing is uneven if the busiest worker got this many times as many requests as the idlest.
_UNEVEN = 2.0
#: How many standard deviations a difference in counts must be, not to be chance.
_DEVIATIONS = 3
_FEWEST_REQUESTS = 3
#: For each role, the timers that show a worker's own pace, the best first, and what each measures.
_PACES = {
    "prefill": (("prefill", "to prefill a request"), ("request", "for a request")),
    "decode": (("token", "for each token"), ("request", "for a request")),
    "agg": (("token", "for each token"), ("request", "for a request")),
}
#: A queue counts once it holds this share of the concurrency, and a latency once it has grown by this share.
_QUEUED_SHARE, _GROWTH = 0.05, 0.1
#: A wait must also be this share of the time to the first token.
_WAIT_SHARE = 0.3
#: A transfer is slow from this share of the time to the first token, if it also takes this many seconds.
_TRANSFER_SHARE, _TRANSFER_SECONDS = 0.4, 0.05
#: A KV cache is full if one more request would take it past this, or if this share of the requests were put back.
_FULL, _PREEMPTED_SHARE = 0.9, 0.05
#: Throughput has stopped rising if it grew by less than this power of the concurrency, over a step of at least this.
_SATURATED, _LEAST_STEP = 1 / 3, 1.4
#: Prefill workers that are busy for less than this share of the time build no lasting queue.
_IDLE_PREFILL = 0.7

#: The load held a point back if on average it had under this share of its concurrency in flight.
_UNDERLOADED = 0.5
#: A part that is this many times the whole time to the first token is not that of the point's own requests.
_OVERCOUNTED = 1.25
#: Another worker is advised only if it could raise the tokens of each GPU by this share.
_WORTH_A_WORKER = 0.05
#: For each kind of bottleneck: how a sentence begins, and what to try.
_WORDS = {
    "prefill": ("Prefill is the bottleneck", "lower the concurrency"),
    "decode": ("Decode is the bottleneck", "raise its limit on running requests, or lower the concurrency"),
    "transfer": ("KV transfer is the bottleneck", "check that it goes over RDMA or NVLink, with pdctl doctor"),
    "kv_cache": ("The KV cache is full", "give it more memory or a smaller data type"),
    "lost_prefixes": ("Prefixes are being lost", ""),
    "routing": ("Routing is uneven", "change the router's policy, and see that it lists every worker"),
    "slow_worker": ("One worker is slow", "look at its GPUs' clocks and its log, or exclude its node"),
    "load": ("The load is what held it back", "raise benchmark.req_rate, or use a larger data set"),
    "neither": ("Nothing held it back", "raise the concurrency"),
}


class Stretch(NamedTuple):
    """A worker's samples from one point."""

    series: Series
    samples: range

    def mean(self, gauge: str) -> float | None:
        return self.series.mean(gauge, self.samples)

    def rate(self, counter: str) -> float | None:
        return self.series.rate(counter, self.samples)

    def seconds_each(self, timer: str) -> float | None:
        return self.series.seconds_each(timer, self.samples)


_Workers = Mapping[str, Sequence[Stretch]]


class FirstToken(Value):
    """Mean seconds for each request. None is not known, and an aggregated job has neither of the last two."""

    total: float
    waiting: float | None = None
    prefill: float | None = None
    transfer: float | None = None
    waiting_for_decode: float | None = None

    @property
    def longest_wait(self) -> float:
        """The two waits overlap, and so may prefill and the transfer, so they are not added up."""
        return max(self.waiting or 0, self.waiting_for_decode or 0, self.prefill or 0, self.transfer or 0)

    @property
    def parts(self) -> dict[str, float | None]:
        """`other` is the rest: the router, the tokenizer, the network, and any part that is not known."""
        known = {name: getattr(self, name) for name in PARTS if name != "other"}
        return known | {"other": max(self.total - math.fsum(filter(None, known.values())), 0)}


def first_token(total: float, rate: float, readers: Sequence[Stretch], writers: Sequence[Stretch]) -> FirstToken | None:
    """`readers` are the prefill or aggregated workers, `writers` the decode workers, and `rate` requests a second."""
    waiting = _either(mean_time(readers, "queue"), _by_length(readers, "queued", rate))
    # Without this, nothing tells how much of a wait at decode was really a wait for prefill.
    if waiting is None:
        return None
    if not writers:
        return FirstToken(total, waiting, mean_time(readers, "prefill"))
    transfer = _either(mean_time(readers, "transfer"), _by_length(readers, "transferring", rate))
    queue, allocation = mean_time(writers, "queue"), mean_time(writers, "allocation")
    for_decode = _by_length(writers, "queued", rate) if queue is None else queue + (allocation or 0)
    if transfer is None and (pulled := mean_time(writers, "transfer")) is not None:
        # A decode worker that fetches the KV cache itself keeps the request in its queue meanwhile.
        transfer, for_decode = pulled, for_decode and max(for_decode - pulled, 0)
    return FirstToken(total, waiting, mean_time(readers, "prefill"), transfer, for_decode)


def mean_time(workers: Sequence[Stretch], timer: str) -> float | None:
    counts = [worker.rate(f"{timer}_count") or 0 for worker in workers]
    return math.fsum(worker.rate(f"{timer}_seconds") or 0 for worker in workers) / sum(counts) if any(counts) else None


def total_of(workers: Sequence[Stretch], gauge: str) -> float | None:
    means = [worker.mean(gauge) for worker in workers]
    return math.fsum(filter(None, means)) if means and None not in means else None


def _by_length(workers: Sequence[Stretch], gauge: str, rate: float) -> float | None:
    """Little's law: the mean wait is the queue's mean length over the rate at which requests pass."""
    length = total_of(workers, gauge)
    return length / rate if length is not None and rate else None


def _either(first: float | None, second: float | None) -> float | None:
    return second if first is None else first


class Imbalance(NamedTuple):
    worker: str
    evidence: str


def slow_worker(workers: Sequence[Stretch], seconds: float, least_delay: float) -> Imbalance | None:
    """`seconds` is the point's length. A prefill that is slower by less than `least_delay` holds nothing back.

    A slow worker and uneven routing both make one worker hold more requests. It is slow if it was given no more.
    """
    counts = _requests(workers, seconds)
    for timer, what in _PACES[workers[0].series.role] if counts else ():
        paces = {
            worker.series.name: pace
            for worker in workers
            if counts[worker.series.name] >= _FEWEST_REQUESTS and (pace := worker.seconds_each(timer))
        }
        if len(paces) < 2:
            continue
        slowest = max(paces, key=paces.__getitem__)
        usual = statistics.median(pace for name, pace in paces.items() if name != slowest)
        share = statistics.median(counts[name] for name in paces if name != slowest)
        is_felt = timer == "token" or paces[slowest] - usual >= least_delay
        if paces[slowest] >= _SLOWER * usual and counts[slowest] <= _NO_BUSIER * share + 1 and is_felt:
            others = "the others" if len(paces) > 2 else next(name for name in paces if name != slowest)
            evidence = f"{slowest} took {paces[slowest] * 1000:,.1f} ms {what} and {others} {usual * 1000:,.1f} ms"
            return Imbalance(slowest, f"{evidence}, with {counts[slowest]:,.0f} requests against {share:,.0f}")
        return None
    return None


def uneven_routing(workers: Sequence[Stretch], seconds: float) -> Imbalance | None:
    counts = _requests(workers, seconds)
    if not counts:
        return None
    busiest, idlest = (pick(workers, key=lambda worker: counts[worker.series.name]) for pick in (max, min))
    most, least = counts[busiest.series.name], counts[idlest.series.name]
    held = [_held(worker) for worker in (busiest, idlest)]
    # With so few requests at a time that they seldom meet, it costs nothing to send them all to one worker.
    is_felt = held[0] - held[1] >= 1.5 and held[0] >= _SLOWER * held[1]
    if most >= _UNEVEN * least and most - least >= _DEVIATIONS * math.sqrt(most + least) and is_felt:
        evidence = f"{busiest.series.name} served {most:,.0f} requests and {idlest.series.name} {least:,.0f}"
        return Imbalance(busiest.series.name, f"{evidence}, and they held {held[0]:,.1f} and {held[1]:,.1f} at a time")
    return None


def _requests(workers: Sequence[Stretch], seconds: float) -> dict[str, float]:
    """Return how many requests each worker finished, or nothing if they do not count them or there is only one."""
    rates = {worker.series.name: worker.rate("request_count") for worker in workers}
    is_telling = len(rates) > 1 and any(rates.values())
    return {name: (rate or 0) * seconds for name, rate in rates.items()} if is_telling else {}


def _held(worker: Stretch) -> float:
    """The time that its requests took, for each second, is how many it held."""
    return worker.rate("request_seconds") or worker.mean("in_flight") or 0


class Bottleneck(Value):
    #: `prefill`, `decode`, `transfer`, `kv_cache`, `lost_prefixes`, `routing`, `slow_worker`, `load` or `neither`.
    role: str
    evidence: str
    is_certain: bool = True
    #: The worker that is slow, overloaded or full.
    worker: str | None = None
    first_token: FirstToken | None = None
    #: The most that another worker of that role could add to the tokens of each GPU, as a share.
    gain: float = 0
    loss: Loss | None = None

    def __str__(self) -> str:
        return self.role.replace("_", " ").replace("kv", "KV") + ("" if self.is_certain else "?")

    @property
    def advice(self) -> str:
        if self.loss:
            return self.loss.fix
        if not self.is_certain:
            return "have the workers export their metrics, and run it again"
        more = f"add a {self.role} worker, which may give up to {self.gain:.0%} more tokens/s/GPU, or "
        return more * (self.gain >= _WORTH_A_WORKER) + _WORDS[self.role][1]

    @property
    def headline(self) -> str:
        return _WORDS[self.role][0] if self.is_certain else _WORDS[self.role][0].replace(" is ", " may be ")

    @property
    def sentence(self) -> str:
        return f"{self.headline}: {self.evidence}; {self.advice}."


def bottlenecks(run: Run, points: Sequence[RunPoint]) -> dict[RunPoint, Bottleneck]:
    valid = sorted((point for point in points if point.counts), key=lambda point: point.concurrency or 0)
    series = read_series(run) if any(stated_span(point.result) for point in valid) else []
    found = {}
    earlier: dict[WorkloadKey, list[RunPoint]] = defaultdict(list)
    for point in valid:
        lower = earlier[point.key]
        # Counters grow from the sample before a stretch, and the one before a point has the warm-up's end after it.
        # That one is used only if all that the point has to show came before its first sample.
        bottleneck = _explain(point, _workers(point, series, skip=1), lower)
        if not (bottleneck and bottleneck.first_token):
            bottleneck = _explain(point, _workers(point, series, skip=0), lower)
        if bottleneck:
            found[point] = bottleneck
        lower += [point] if point.concurrency else []
    return found


def _workers(point: RunPoint, series: Sequence[Series], skip: int) -> _Workers:
    """Return, by role, the workers' samples from a point. A role is left out unless all its workers were sampled."""
    span, by_name = stated_span(point.result), {one.name: one for one in series}
    found: dict[str, list[Stretch]] = {}
    for role, (count, _) in point.run.pools.items() if span else ():
        assert span
        own = [by_name[name] for index in range(min(count, len(series))) if (name := f"{role}-{index}") in by_name]
        stretches = [Stretch(one, one.during(span)[skip:]) for one in own]
        if len(own) == count and all(len(stretch.samples) + skip >= 2 for stretch in stretches):
            found[role] = stretches
    return found


def _explain(point: RunPoint, workers: _Workers, lower: Sequence[RunPoint]) -> Bottleneck | None:
    """`lower` are the job's points of the same workload up to its concurrency, the lowest first."""
    seconds = point.result.get("duration", 0)
    rate = point.result.get("completed", 0) / seconds if seconds else 0
    total = point.metrics.get("mean_ttft", point.metrics.get("median_ttft", 0))
    parts = None
    if total and workers.keys() == point.run.pools.keys():
        parts = first_token(total, rate, workers.get("prefill") or workers.get("agg", ()), workers.get("decode", ()))
        parts = parts if parts and parts.longest_wait <= _OVERCOUNTED * total else None
    found = _by_peers(workers, seconds, total)
    # Prefill's queue and a busy worker follow from lost prefixes.
    if not (found and found.role == "slow_worker") and (loss := lost_prefixes(point, lower)):
        found = Bottleneck("lost_prefixes", loss.evidence, loss=loss)
    found = found or (_by_waits(point, parts, workers) if parts else None)
    if not found and not parts:
        found = _full_cache(point, workers.get("decode", ()), needs_queue=True)
    found = found or _full_cache(point, [*workers.get("decode", ()), *workers.get("agg", ())], only_preempted=True)
    found = found or _by_load(point)
    if not found and parts and ("agg" in workers or parts.waiting_for_decode is not None):
        found = _without_queues(point, parts, lower)
    found = found or _by_latencies(point, lower[0] if lower else None)
    return found and replace(found, first_token=parts, gain=_gain(point, found.role, parts, workers))


def _by_peers(workers: _Workers, seconds: float, first_token_seconds: float) -> Bottleneck | None:
    for own in (workers[role] for role in reversed(ROLES) if role in workers):
        if slow := slow_worker(own, seconds, _WAIT_SHARE * first_token_seconds):
            return Bottleneck("slow_worker", slow.evidence, worker=slow.worker)
        if uneven := uneven_routing(own, seconds):
            return Bottleneck("routing", uneven.evidence, worker=uneven.worker)
    return None


def _in_flight(point: RunPoint) -> float:
    """Little's law: a rate or a small data set may keep a point far below its concurrency."""
    seconds, level = point.result.get("duration"), point.concurrency or 0
    whole = point.metrics.get("mean_e2el") or sum(_phases(point) or ())
    # Sessions pause by design, and their number is the load.
    is_few = point.result.get("num_prompts", level) < level and not point.is_agentic
    is_limited = number(point.result.get("request_rate")) or is_few
    return min(point.result.get("completed", 0) * whole / seconds, level) if is_limited and seconds and whole else level


def _by_load(point: RunPoint) -> Bottleneck | None:
    held, level = _in_flight(point), point.concurrency or 0
    if held >= _UNDERLOADED * level:
        return None
    rate = number(point.result.get("request_rate"))
    why = f"req_rate is {rate:g}" if rate else f"only {point.result['num_prompts']:,} requests were sent"
    return Bottleneck("load", f"{why}, so on average {held:,.1f} of the {level:,} streams had a request")


def _growth(base: RunPoint, point: RunPoint) -> tuple[float, float]:
    """Return how many times the base's requests in flight a point had, and how many times its throughput."""
    gain = point.result["output_throughput"] / (base.result["output_throughput"] or math.inf)
    return _in_flight(point) / (_in_flight(base) or 1), gain


def _is_saturated(base: RunPoint, point: RunPoint) -> bool:
    load, gain = _growth(base, point)
    # At a fixed rate no more is asked of it, so no more can come out.
    rate, served = number(point.result.get("request_rate")), point.result.get("request_throughput", 0)
    return load >= _LEAST_STEP and gain < load**_SATURATED and not (rate and served > (1 - 2 * _GROWTH) * rate)


def _gain(point: RunPoint, role: str, parts: FirstToken | None, workers: _Workers) -> float:
    """Return the most that one more prefill or decode worker could add to the tokens of each GPU, its own too."""
    if not (parts and point.gpus and role in point.run.pools and {"prefill", "decode"} <= workers.keys()):
        return 0
    count, gpus = point.run.pools[role]
    if role == "decode":
        busy = _prefilling(workers["prefill"]) / len(workers["prefill"])
        room = 1 / busy if busy else 1
    else:
        # At this concurrency, requests can at most stop waiting.
        whole = point.metrics.get("mean_e2el") or sum(_phases(point) or (parts.total,))
        room = whole / max(whole - (parts.waiting or 0), parts.prefill or 1e-9)
    return min((count + 1) / count, room) * point.gpus.total / (point.gpus.total + gpus) - 1


def _by_waits(point: RunPoint, parts: FirstToken, workers: _Workers) -> Bottleneck | None:
    readers, writers = workers.get("prefill") or workers["agg"], workers.get("decode", ())
    prefill, transfer = parts.prefill or 0, parts.transfer or 0
    # SGLang notices that a transfer has ended only between two batches, so one prefill's time may be counted in it.
    is_slow = transfer >= max(_TRANSFER_SECONDS, 1.5 * prefill)
    whole = point.metrics.get("mean_e2el") or sum(_phases(point) or (parts.total,))
    least = max(_WAIT_SHARE * parts.total, _QUEUED_SHARE * whole, whole / 2 / (point.concurrency or math.inf))
    # Sessions also pause, and a wait that is short beside a whole round of theirs holds nothing back.
    if point.is_agentic and (rate := point.result.get("request_throughput")):
        least = max(least, _QUEUED_SHARE * (point.concurrency or 0) / rate)
    waits = {
        "prefill": parts.waiting if (parts.waiting or 0) >= max(least, prefill) else 0,
        "decode": parts.waiting_for_decode if (parts.waiting_for_decode or 0) >= least else 0,
        "transfer": transfer if is_slow and transfer >= _TRANSFER_SHARE * parts.total else 0,
    }
    role = max(waits, key=lambda role: waits[role] or 0)
    if not (longest := waits[role]):
        return None
    of_total = f"of the {parts.total * 1000:,.0f} ms to the first token"
    full = None if role == "transfer" else _full_cache(point, readers if role == "prefill" else writers)
    # A prefill worker keeps a request's KV cache until it has been sent.
    if role == "transfer" or (role == "prefill" and full and is_slow):
        evidence = f"it took {transfer * 1000:,.0f} {of_total}"
        evidence += f", and prefill itself {prefill * 1000:,.0f}" if prefill else ""
        return Bottleneck("transfer", evidence + (f"; meanwhile {full.evidence}" if full else ""))
    waited = f"requests waited {longest * 1000:,.0f} {of_total} for {role if writers else 'their turn'}"
    if full:
        return replace(full, evidence=f"{full.evidence}, and {waited}")
    if not writers:
        # One queue serves both phases, and a prefill that takes none of the time cannot be what they waited for.
        busy = _prefilling(readers) / len(readers)
        return Bottleneck("prefill" if busy >= _IDLE_PREFILL or parts.prefill is None else "decode", waited, bool(busy))
    queues = [total_of(own, "queued") for own in (readers, writers)]
    if None not in queues:
        waited += f" (on average {queues[0]:,.1f} requests waited for prefill and {queues[1]:,.1f} for decode)"
    return Bottleneck(role, waited)


def _prefilling(workers: Sequence[Stretch]) -> float:
    """Return how many requests were being prefilled at a time."""
    return math.fsum(worker.rate("prefill_seconds") or 0 for worker in workers)


def _full_cache(
    point: RunPoint, workers: Sequence[Stretch], needs_queue: bool = False, only_preempted: bool = False
) -> Bottleneck | None:
    """Name the fullest of the workers that had no room for another request, or that put requests back."""
    seconds, found = point.result.get("duration", 0), []
    for worker in workers:
        usage, running = worker.mean("kv_usage") or 0, worker.mean("running") or 0
        preempted, served = ((worker.rate(name) or 0) * seconds for name in ("preemptions", "request_count"))
        has_queue = (worker.mean("queued") or 0) >= 0.5
        is_full = usage * (1 + 1 / max(running, 1)) >= _FULL and (has_queue or not needs_queue) and not only_preempted
        if is_full or preempted >= max(_PREEMPTED_SHARE * served, 1):
            evidence = f"{worker.series.name} used {usage:.0%} of its KV cache for {running:,.1f} running requests"
            evidence += f" and put {preempted:,.0f} back for lack of room" if round(preempted) else ""
            found.append((usage, Bottleneck("kv_cache", evidence, worker=worker.series.name)))
    return max(found, key=lambda one: one[0])[1] if found else None


def _without_queues(point: RunPoint, parts: FirstToken, lower: Sequence[RunPoint]) -> Bottleneck:
    """A worker that admits every request can still be saturated: each token then takes longer, and no more come out."""
    waited = (parts.waiting or 0) + (parts.waiting_for_decode or 0)
    evidence = f"requests waited {waited * 1000:,.0f} of the {parts.total * 1000:,.0f} ms to the first token"
    well_below = bisect_right(lower, (point.concurrency or 0) / _LEAST_STEP, key=lambda other: other.concurrency or 0)
    base = lower[well_below - 1] if well_below else None
    if base and (before := _phases(base)) and (now := _phases(point)) and base.result["output_throughput"]:
        load, gain = _growth(base, point)
        evidence += f", and {load:,.1f} times the load gave {gain:,.2f} times the throughput"
        if _is_saturated(base, point):
            first, rest = now[0] - before[0], now[1] - before[1]
            evidence += f", with {first * 1000:+,.0f} ms to the first token and {rest * 1000:+,.0f} ms after it"
            return Bottleneck("prefill" if first > rest else "decode", evidence)
    return Bottleneck("neither", evidence)


def _by_latencies(point: RunPoint, base: RunPoint | None) -> Bottleneck | None:
    if not base or (base.concurrency or 0) >= (point.concurrency or 0):
        return None
    if not (point.rollout is None and (before := _phases(base)) and (now := _phases(point))):
        return None
    first, rest = now[0] - before[0], now[1] - before[1]
    role = "neither" if max(first, rest) < _GROWTH * sum(before) else "prefill" if first > rest else "decode"
    evidence = f"against concurrency {base.concurrency}, {first * 1000:+,.0f} ms to the first token"
    evidence += f" and {rest * 1000:+,.0f} ms after it"
    if role != "prefill" or "agg" in point.run.pools:
        # Latency grows with the load long before anything holds the throughput back.
        return Bottleneck(role, evidence, role == "neither" or _is_saturated(base, point))
    # No prefill takes longer than a whole first token did at the lowest load, which bounds how busy its workers were.
    workers, seconds = point.run.pools.get("prefill", (0, 0))[0], number(point.result.get("duration"))
    if workers and seconds and (busy := point.result["completed"] / seconds * before[0] / workers) < _IDLE_PREFILL:
        return Bottleneck("decode", f"{evidence}, with prefill busy at most {busy:.0%} of the time: decode had no room")
    return Bottleneck(role, f"{evidence}, which a slow transfer or a decode with no room would also cause", False)


def _phases(point: RunPoint) -> tuple[float, float] | None:
    """Return the seconds that a typical request spent before its first token, and after it."""
    metrics, result = point.metrics, point.result
    tokens, completed = number(result.get("total_output_tokens")), number(result.get("completed"))
    if "median_ttft" not in metrics or not (tokens and completed):
        return None
    return metrics["median_ttft"], metrics.get("median_tpot", 0) * (tokens / completed - 1)
