"""Makes a recipe's caches hold some times as much, as far as the nodes' memory allows. It turns no tier on."""

import math
from collections import Counter

from launcher.advice.cache_settings import CacheSettings
from launcher.advice.settings import Settings
from launcher.checks.memory import host_room
from launcher.compiler.cache_system import cache_system, store_bytes
from launcher.engines.sglang.config import SglangConfig
from launcher.pipeline import Topology
from launcher.sizing.capacity import Capacity

#: Caches get at most this share of a node's memory, since the workers need some too.
_HOST_SHARE = 0.85
#: A change of under this share is not made.
_NOTICEABLE = 0.05


def fitted_caches(topology: Topology, factor: float) -> Settings:
    """A cache that does not fit as it is written shrinks."""
    build, plan = topology.build, topology.plan
    role, own = build.reader, next(iter(topology.capacities), None)
    if not (plan and isinstance(role, SglangConfig) and isinstance(own, Capacity) and own.host):
        return {}
    store, workers, settings = (
        store_bytes(build, plan, role),
        {w.name for w in role.workers},
        CacheSettings(topology, role, own),
    )
    if store == math.inf or not (room := host_room(build, plan)):
        return {}
    segments = settings.growing_segments
    pins = segments if store else [p for p in plan.host_memory if p.owner in workers and p.use.startswith("HiCache")]
    growing, totals = Counter[int](), plan.memory_by_node()
    for pin in pins:
        growing[pin.node] += pin.bytes
    if not (size := sum(growing.values())):
        return {}
    most = min(1 + (_HOST_SHARE * room - totals[node][0]) / held for node, held in growing.items() if held)
    fits = all(totals[node][0] <= room for node in growing)
    if store and factor > 1:
        # A store adds room only once it is larger than the workers' own caches.
        local = cache_system(build, plan, role, own).local_room * own.token_bytes.store
        factor = 1 + (factor * max(store, local) - store) / size
    times = max(min(factor, most), 1) if fits else most
    if times <= 0 or (fits and times < 1 + _NOTICEABLE):
        return {}
    return next(settings.of_store(store + (times - 1) * size)) if store else settings.of_host(int(times * own.host))
