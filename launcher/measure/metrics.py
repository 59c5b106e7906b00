"""What a worker's metrics mean. An engine names its series in `Signals`; all else that reads them asks here."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence

from launcher.plan import Signals
from launcher.values import replace
from launcher.web import fetch, parse_metrics

#: Every worker under Dynamo has these, whatever its engine exports.
_IN_FLIGHT, _DURATION = "dynamo_component_inflight_requests", "dynamo_component_request_duration_seconds"
_REQUESTS = "dynamo_component_requests_total"
#: Dynamo and the engines all end the names of their counters of work in these ways.
_WORK = "tokens_total$|response_bytes_total$|usage|latency_seconds_count$"
#: A router's counters of requests. Health checks and metrics scrapes do not move them.
_ROUTED = "(?:frontend|router)_requests_total$"
#: Older releases of SGLang add the backend's name to `storage`.
_PART = re.compile(r'[{,](?:mode|stage|cache_source|reason)="(storage(?=_[A-Z])|\w{1,99})')
#: The ranks of one data-parallel group handle the same requests, and each node of a worker has its own `worker_id`.
_RANK = re.compile(r'(?<=[{,])(?:(?:tp|pp|moe_ep|attn_cp)_rank|worker_id)="\w{0,99}",?')
#: Each is two counters: `<name>_seconds` and `<name>_count`.
TIMERS = ("request", "queue", "prefill", "transfer", "allocation", "token")

#: For each name as `Signals` writes it: the sum of its series over their labels, and their number. See `group_of`.
Totals = Mapping[str, Sequence[float]]
#: The ways to get a figure, of which the first that a worker has is used: the totals to add up, and a factor.
Ways = list[tuple[Sequence[str], float]]
LATEST_FILE = ".latest-metrics.json"
#: The figures that are the mean over a worker's ranks. All others are the sum.
MEANS = ("kv_usage", "gpu_pool", "host_pool")
#: What has metrics beside the workers. `role_of` gives these.
ROUTER, STORE = "frontend", "mooncake"
#: Each count of the Mooncake master, and the series that add up to it.
STORE_COUNTERS = {
    "puts": ("master_put_end_requests_total", "master_batch_put_end_items_total"),
    "gets": ("master_get_replica_list_requests_total", "master_batch_get_replica_list_items_total"),
    "evictions": ("master_evicted_key_count",),
}
#: A histogram of the share of each prompt that Dynamo's router expects its worker to have.
EXPECTED_HITS = "dynamo_component_router_kv_hit_rate"


class Reading:
    """One worker or router at one moment, over all of its ranks. None stands for what it does not say."""

    def __init__(self, totals: Totals, signals: Signals) -> None:
        self._totals, self._signals = totals, signals

    def figure(self, role: str, name: str) -> float | None:
        """Return one of `figures_of`."""
        for names, factor in figures_of(role, self._signals)[name]:
            if names[0] in self._totals:
                return (self._sum(names) or 0) * factor / (self._totals[names[0]][1] if name in MEANS else 1)
        return None

    @property
    def held(self) -> float | None:
        """The requests that it runs or queues. Dynamo's count falls when one is cancelled; the engine's may not."""
        return self._sum([_IN_FLIGHT] if _IN_FLIGHT in self._totals else self._signals.held)

    @property
    def may_be_stale(self) -> bool:
        """Whether `held` is the engine's own count."""
        return self.held is not None and _IN_FLIGHT not in self._totals

    @property
    def requests_served(self) -> float | None:
        return self._sum([_REQUESTS])

    @property
    def served(self) -> float | None:
        """A number that rises with every request."""
        return self._sum([_REQUESTS, *self._matching("tokens_total$")])

    @property
    def served_for_clients(self) -> float:
        """Likewise, but not with a health check."""
        return self._sum(self._matching(_ROUTED, *self._signals.client_counters)) or 0

    @property
    def work(self) -> list[float]:
        """Numbers that move only while it works, even in a long prefill."""
        names = self._matching(_WORK, *self._signals.work_counters)
        return [self._totals[name][0] for name in sorted(names) if "cpu" not in name and "memory" not in name]

    @property
    def heartbeat(self) -> float | None:
        return self._sum(self._signals.heartbeats)

    @property
    def turns(self) -> float | None:
        return self._sum(self._signals.turns)

    @property
    def engines_requests(self) -> float | None:
        """What the engine itself has taken in. This may lag."""
        return self._sum(self._matching(*self._signals.request_gauges))

    def _matching(self, *patterns: str) -> list[str]:
        return [name for name in self._totals if "{" not in name and any(re.search(p, name) for p in patterns)]

    def _sum(self, names: Iterable[str]) -> float | None:
        found = [self._totals[name][0] for name in names if name in self._totals]
        return sum(found) if found else None


def read_metrics(page: str, signals: Signals, timeout: float = 5) -> Reading | None:
    """Return None if the server has no such page. Raises one of UNREACHABLE."""
    status, text = fetch(page, timeout=timeout)
    return Reading(added_up(parse_metrics(text)), signals) if status == 200 else None


def read_loads(url: str, signals: Signals, timeout: float = 5) -> Reading | None:
    """Ask an engine for its load in its own way, which needs no metrics. Raises one of UNREACHABLE and GARBLED."""
    for path, key, *held in signals.load_pages:
        status, text = fetch(url + path, timeout=timeout)
        if status == 200:
            ranks = json.loads(text)[key] if key else json.loads(text)
            numbers = {name for rank in ranks for name, value in rank.items() if isinstance(value, (int, float))}
            totals = {name: (sum(rank[name] for rank in ranks), len(ranks)) for name in {*numbers, *held}}
            return Reading(totals, replace(signals, held=tuple(held)))
    return None


def added_up(values: Mapping[str, float]) -> Totals:
    groups: dict[str, float] = {}
    for series, value in values.items():
        group = group_of(series) or series
        groups[group] = max(value, groups.get(group, value))
    totals: dict[str, Sequence[float]] = {}
    for series, value in groups.items():
        for name in totals_of(series):
            total, count = totals.get(name, (0, 0))
            totals[name] = total + value, count + 1
    return totals


def joined(pages: Iterable[Totals]) -> Totals:
    """Return the totals of a worker that has several pages of metrics, as one does that has several nodes."""
    totals: dict[str, Sequence[float]] = {}
    for name, (total, count) in (pair for page in pages for pair in page.items()):
        before = totals.get(name, (0, 0))
        totals[name] = before[0] + total, before[1] + count
    return totals


def role_of(source: str) -> str:
    """Return the role of a source of metrics, such as `prefill-0`, its second node `prefill-0.1` or `frontend-0`."""
    return source.partition("-")[0]


def group_of(series: str) -> str | None:
    """Return a series without its rank, if tensor and pipeline ranks repeat it. Only the largest of a group counts."""
    return _RANK.sub("", series) if 'tp_rank="' in series else None


def totals_of(series: str) -> list[str]:
    """Return the names, as `Signals` writes them, of the totals that a series with its labels counts towards."""
    # A Dynamo worker's other endpoints answer the router's queries.
    if "dynamo_endpoint" in series and '"generate"' not in series:
        return []
    family = series.partition("{")[0]
    return [family, *(f"{family}{{{part}}}" for part in _PART.findall(series))]


def figures_of(role: str, signals: Signals) -> dict[str, Ways]:
    """Return how to get each figure that has the same name for every engine."""

    def each(*names: str) -> Ways:
        return [((name,), 1) for name in names]

    if role == STORE:
        return {name: [(series, 1)] for name, series in STORE_COUNTERS.items()}
    if role == ROUTER:
        return {"expected_hits": each(f"{EXPECTED_HITS}_sum"), "routed": each(f"{EXPECTED_HITS}_count")}
    ways: dict[str, Ways] = {
        "in_flight": each(_IN_FLIGHT),
        "running": each(*signals.running),
        # The mocker's decode workers have only the queue that all roles have.
        "queued": [(names, 1.0) for names in (*signals.decode_queues * (role == "decode"), *signals.prefill_queues)],
        "transferring": each(*signals.transferring) if role == "prefill" else [],
        "kv_usage": each(*signals.kv_usage),
        "tokens": each(*(signals.prompt_tokens if role == "prefill" else signals.output_tokens)),
        "preemptions": each(*signals.preemptions),
        "cached_tokens": each(*(names[0] for names in signals.cache_hits)),
        # The last of these counts even while nothing is found in the cache.
        "cacheable_tokens": [(names[:0:-1], 1.0) for names in signals.cache_hits],
        "wasted_fetches": [(signals.wasted_fetches, 1)] if signals.wasted_fetches else [],
    }
    for name in ("gpu_hits", "host_hits", "store_hits", "store_fetches", "gpu_pool", "host_pool"):
        ways[name] = each(*getattr(signals, name))
    for timer in TIMERS:
        histograms = (*([_DURATION] if timer == "request" else []), *getattr(signals, f"{timer}_time"))
        named = [(family, brace + part) for family, brace, part in (name.partition("{") for name in histograms)]
        ways[f"{timer}_seconds"] = [((f"{f}_sum{part}",), 0.001 if f.endswith("_ms") else 1) for f, part in named]
        ways[f"{timer}_count"] = each(*(f"{family}_count{part}" for family, part in named))
    return ways
