"""The keys of a recipe that give its HiCache or its store a size."""

import math
from collections.abc import Iterator
from typing import Any

from launcher.compiler.cache_system import SEGMENTS
from launcher.engines.interface import SEGMENT
from launcher.engines.sglang.capacity import host_setting
from launcher.engines.sglang.config import HICACHE, STORE_BACKEND, SglangConfig
from launcher.pipeline import Topology
from launcher.plan import Pinned
from launcher.recipe.document import Path, plain
from launcher.sizes import GIB
from launcher.sizing.capacity import Capacity

_TRANSPORT = ("MOONCAKE_PROTOCOL", "MOONCAKE_DEVICE")


class CacheSettings:
    def __init__(self, topology: Topology, role: SglangConfig, own: Capacity) -> None:
        self._topology, self._role, self._own = topology, role, own

    def of_host(self, tokens: int) -> dict[Path, Any]:
        role = self._role
        flag, value = host_setting(role, self._topology.model, self._own, tokens)
        others = (name for name in ("hicache-size", "hicache-ratio") if name != flag and name in role)
        wanted = {**({} if role.on(HICACHE) else {HICACHE: True}), flag: value, **dict.fromkeys(others)}
        return {(*role.block, role.key(name)): value for name, value in wanted.items()}

    @property
    def growing_segments(self) -> list[Pinned]:
        """The store's segments that the first of `of_store` sets."""
        plan = self._topology.plan
        assert plan
        lent = (self._lent_by(service.name) for service in self._topology.build.recipe.services)
        workers = {worker.name for worker in self._role.workers}
        return next(filter(None, lent), [p for p in plan.host_memory if p.use in SEGMENTS and p.owner in workers])

    def _lent_by(self, service: str) -> list[Pinned]:
        plan = self._topology.plan
        assert plan
        return [pin for pin in plan.host_memory if pin.use == "store segment" and pin.owner.startswith(service)]

    def of_store(self, size: float) -> Iterator[dict[Path, Any]]:
        """Yield settings that give the store so many bytes: by its services, by the workers, or on decode's nodes."""
        role, recipe, plan = self._role, self._topology.build.recipe, self._topology.plan
        assert plan
        segments = [pin for pin in plan.host_memory if pin.use in SEGMENTS]
        for index, service in enumerate(recipe.services):
            if own := self._lent_by(service.name):
                rest = sum(pin.bytes for pin in segments if pin not in own)
                yield {("services", index, "env", SEGMENT): _whole_gb((size - rest) / len(own))}
                return
        env: Path = ("roles", role.name, "env")
        services = list(plain(self._topology.loaded.source.document.get("services")) or ())
        settings, transport = dict[Path, Any](), store_transport(role)
        if not role.uses_store:
            settings = {(*role.block, STORE_BACKEND): "mooncake", **{(*env, k): v for k, v in transport.items()}}
        if not any(service.type == "mooncake-master" for service in recipe.services):
            services.append({"name": "mooncake-master", "type": "mooncake-master"})
            settings["services",] = list(services)
        segment = role.store_segment.path if role.store_segment else (*env, SEGMENT)
        yield settings | {segment: _whole_gb(size / len(role.workers) / role.cache_count)}
        if nodes := {slot.node for worker in plan.workers if worker.role == "decode" for slot in worker.slots}:
            lender = store_service(transport, size / len(nodes))
            yield settings | {segment: "1gb", ("services",): [*services, lender]}


def store_transport(role: SglangConfig) -> dict[str, str]:
    """The store is in host memory, which NVLink cannot reach."""
    if written := {name: str(role.env[name].value) for name in _TRANSPORT if name in role.env}:
        return written
    if role.kv_transport == "tcp" or "MC_FORCE_TCP" in role.env or not role.uses_gpus:
        return {"MOONCAKE_PROTOCOL": "tcp"}
    return {"MOONCAKE_PROTOCOL": "rdma", "MOONCAKE_DEVICE": "@fabric.rdma-devices"}


def store_service(transport: dict[str, str], size: float) -> dict[str, Any]:
    """Return the service that lends so many bytes on each of decode's nodes."""
    env = {**transport, SEGMENT: _whole_gb(size)}
    return {"name": "store", "type": "mooncake-store", "placement": {"node": "decode"}, "env": env}


def _whole_gb(size: float) -> str:
    """Mooncake's gb is a GiB."""
    return f"{max(math.ceil(size / GIB), 1)}gb"
