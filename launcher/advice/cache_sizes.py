"""The smallest HiCache and store that carry a number of sessions within the nodes' memory, or else more workers."""

import math
from functools import cached_property
from typing import Any, NamedTuple

from launcher.advice.cache_settings import CacheSettings
from launcher.advice.settings import Settings, planned_with
from launcher.checks import Checker
from launcher.compiler.routers.affinity import affinity_of, router_settings, routing_of
from launcher.diagnostics import plural
from launcher.engines.sglang.config import SglangConfig
from launcher.pipeline import Topology
from launcher.recipe.document import Path
from launcher.sizes import GB, format_size
from launcher.sizing.affinity import Affinity
from launcher.sizing.capacity import Capacity
from launcher.sizing.forecast import Forecaster, least
from launcher.sizing.system import CacheSystem

#: The simulation is not exact, so sizes get this much more than it needs.
_HEADROOM = 1.1
_MOST_WORKERS = 256


class Advice(NamedTuple):
    sessions: int
    #: Whether the recipe carries them as it is.
    is_carried: bool
    sentence: str
    settings: Settings


class CacheAdviser:
    def __init__(
        self, topology: Topology, role: SglangConfig, own: Capacity, forecaster: Forecaster, sessions: int
    ) -> None:
        self._topology, self._role, self._own, self._sessions = topology, role, own, sessions
        self._forecaster, self._checker = forecaster, Checker(topology.site)
        self._settings = CacheSettings(topology, role, own)
        #: No size makes up for a router that scatters sessions, unless a store joins the caches.
        is_scattered = bool(routing_of(topology.build).fix) and not role.has_storage_tier
        self._is_carried = not is_scattered and self._carries(forecaster.system)
        self._router, affinity = ({}, forecaster.system.affinity) if self._is_carried else self._routing(topology)
        self._system = forecaster.system._replace(affinity=affinity)
        self._live = sessions * forecaster.traffic.mean_prompt

    def advice(self) -> Advice:
        (sentence, settings), is_carried = self._smallest(), self._is_carried
        start = f"The recipe {'carries' if is_carried else 'does not carry'} {plural(self._sessions, 'session')}. "
        start += "Its router must keep each session with its cache. " * bool(self._router)
        return Advice(self._sessions, is_carried, start + sentence, {**self._router, **settings})

    def _routing(self, topology: Topology) -> tuple[Settings, Affinity]:
        """Return what makes its router keep each session with its cache, and how the router then chooses."""
        role = topology.build.roles[self._role.name]
        settings = router_settings(topology.build, role)
        build = ((settings and planned_with(topology, settings, self._checker)) or topology).build
        return settings, affinity_of(build, build.roles[role.name])

    def _carries(self, system: CacheSystem) -> bool:
        return self._forecaster.carries(self._sessions, system)

    def _fits(self, settings: Settings) -> bool:
        return planned_with(self._topology, {**self._router, **settings}, self._checker) is not None

    def _smallest(self) -> tuple[str, Settings]:
        role, system = self._role, self._system
        needs_store = system.scatters
        if not needs_store and self._carries(system._replace(host=0, store=0, writes_back=False)):
            return "The GPUs' own pools are enough for that.", {}
        if not self._own.token_bytes.counted:
            return "No size can be advised, since a token's bytes are not known.", {}
        ways = [self._by_store] + [self._by_host_memory] * (role.has_storage_tier or not needs_store)
        ways = ways if role.has_storage_tier else ways[::-1]
        return next(filter(None, (way() for way in ways)), None) or self._by_more_workers()

    def _by_more_workers(self) -> tuple[str, Settings]:
        role, none = self._role, "No HiCache or store within the nodes' memory does"
        # Two workers need a router's help where one did not.
        more = planned_with(self._topology, self._worker_settings(len(role.workers) + 1), self._checker)
        router, affinity = self._routing(more or self._topology)
        system = self._system._replace(host=self._most_host, affinity=affinity)
        if needs_router := system._replace(workers=2).scatters:
            system = system._replace(affinity=Affinity("cost", is_sticky=True))
        guess = max(self._live / (system.ranks * system.local_tokens), system.workers + 1)
        if not (count := least(lambda n: self._carries(system._replace(workers=n)), guess, _MOST_WORKERS)):
            return f"{none}, nor do {_MOST_WORKERS} {role.name} workers.", {}
        host = self._settings.of_host(self._most_host) if self._most_host else {}
        count, behind = (
            max(count, len(role.workers)),
            ", behind a router that keeps a session with its rank" * needs_router,
        )
        sentence = f"{none}. {plural(count, f'{role.name} worker')} with the largest HiCache would{behind}:"
        return sentence, {**router, **(self._worker_settings(count) if count > len(role.workers) else {}), **host}

    def _worker_settings(self, count: int) -> dict[Path, Any]:
        role, block = self._role, ("roles", self._role.name)
        has_nodes = isinstance(role.spec.nodes, int) and role.spec.nodes
        wanted = {"workers": count} | ({} if role.spec.gpus else {"gpus": role.gpus})
        return {(*block, key): value for key, value in {**wanted, **({"nodes": None} if has_nodes else {})}.items()}

    def _by_host_memory(self) -> tuple[str, Settings] | None:
        host = self._least_host(self._system)
        return ("The smallest HiCache that does:", self._settings.of_host(host)) if host else None

    def _by_store(self) -> tuple[str, Settings] | None:
        if not (host := self._least_host(self._system._replace(store=math.inf))):
            return None
        sentence, settings = "The smallest HiCache that does", self._settings.of_host(host)
        if self._system.store == math.inf:
            return f"{sentence}, if the store is large enough:", settings
        system, most = self._system._replace(host=host), round(100 * self._live)
        if not (tokens := least(lambda store: self._carries(system._replace(store=store)), 2 * self._live, most)):
            return None
        size = _HEADROOM * tokens * self._own.token_bytes.store
        fitting = (own for own in self._settings.of_store(size) if self._fits({**settings, **own}))
        store = next(fitting, None)
        return (f"{sentence}, with a store of {format_size(size)}:", {**settings, **store}) if store else None

    def _least_host(self, system: CacheSystem) -> int | None:
        if not (self._most_host and self._carries(system._replace(host=self._most_host))):
            return None
        guess = 2 * system.gpu if system.store else 1.5 * self._live / (system.workers * system.ranks)
        # With write_through a smaller one cannot take what the GPU has, and so cannot hand it to a store.
        fewest = system.gpu // 10 if system.writes_back else system.gpu
        host = least(lambda host: host > fewest and self._carries(system._replace(host=host)), guess, self._most_host)
        return host and min(round(_HEADROOM * host), self._most_host)

    @cached_property
    def _most_host(self) -> int:
        """The tokens of the largest host pool that the nodes have room for, beside all else that the recipe pins."""
        facts, token = self._role.facts, self._own.token_bytes.gpu
        node = facts.host_memory or facts.hardware.usual_host_memory
        tokens = int(node / self._role.ranks_on_a_node / token)
        while tokens * token > GB / 100 and not self._fits(self._settings.of_host(tokens)):
            tokens = int(0.96 * tokens) if tokens * token > node / 100 else 0
        return tokens
