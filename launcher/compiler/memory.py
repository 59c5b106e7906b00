"""How much host memory a node has to give, and how much of it the engines pin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import DP, Setting, Setup, as_mapping, setups_of
from launcher.plan import Pinned, Plan
from launcher.sizes import GB, GIB, MIB, parse_size

#: What jobs can use of a tray's 960 GB.
USABLE = {"gb200": 860_160 * MIB, "gb300": 860_160 * MIB}
#: The part of it that `@dram.*` hands out; the engines themselves need the rest.
DRAM_SHARE = 0.8

SEGMENT = "MOONCAKE_GLOBAL_SEGMENT_SIZE"
STORE_CONFIG = "hicache-storage-backend-extra-config"
#: What each of SGLang's ranks takes for the store, unless it is told otherwise.
_SGLANG_SEGMENT, _SGLANG_BUFFER = 4 * GIB, 16 * MIB


class RankPin(NamedTuple):
    """Host memory that each rank of a role holds, and the setting that decides how much."""

    bytes: int
    use: str
    setting: Setting
    #: How the setting's value becomes bytes of one rank, for a message.
    rule: str


def host_memory_limit(b: Build) -> int | None:
    stated = b.site.cluster.host_memory
    return parse_size(stated) if stated else USABLE.get(b.gpu_type)


def dram_references(b: Build) -> dict[str, int | None]:
    """Return what one prefill worker may pin on one node. A harness can state it in TOTAL_CPU_DRAM_GB."""
    gpus = len(b.layout.workers[0].slots[0].gpus) if b.layout.workers else b.layout.gpus_per_node
    stated = b.site.environ.get("TOTAL_CPU_DRAM_GB", "")
    limit = host_memory_limit(b) or 0
    total = int(stated) if stated.isdecimal() else int(limit * DRAM_SHARE * gpus / b.layout.gpus_per_node / GB)
    sizes = {
        "total-gb": total,
        "total-bytes": total * GB,
        "per-gpu-gb": total // gpus,
        "per-gpu-bytes": total * GB // gpus,
    }
    return {f"@dram.{name}": size or None for name, size in sizes.items()}


def with_engine_memory(b: Build, plan: Plan) -> Plan:
    """Add to the Plan the host memory that its workers pin."""
    pinned = [
        Pinned(slot.node, pin.bytes * s.local_ranks, worker.name, pin.use)
        for s in setups_of(b).values()
        for pin in rank_pins(s)
        for worker in s.workers
        for slot in worker.slots
    ]
    return replace(plan, host_memory=(*plan.host_memory, *pinned)) if pinned else plan


def rank_pins(s: Setup) -> list[RankPin]:
    pins = {"sglang": _sglang, "vllm": _vllm, "trtllm": _trtllm}.get(s.engine)
    return [pin for pin in pins(s) if pin.bytes] if pins else []


def has_host_cache(s: Setup) -> bool:
    """Whether SGLang keeps KV pages in host memory."""
    return s.on("enable-hierarchical-cache") or s.on("disaggregation-decode-enable-offload-kvcache")


def uses_store(s: Setup) -> bool:
    """Whether the role is a client of a Mooncake master. KV transfer between workers never is."""
    if s.engine == "vllm":
        return any("mooncakestore" in str(c.get("kv_connector")).lower() for c in connectors(s))
    linked = s.on("enable-unified-cache-external-linker")
    return s.engine == "sglang" and (linked or (has_host_cache(s) and s.get("hicache-storage-backend") == "mooncake"))


def connectors(s: Setup) -> list[dict[str, Any]]:
    """Return vLLM's KV connector and, if it is a MultiConnector, those inside it."""
    outer = as_mapping(s.get("kv-transfer-config") or s.get("connector") or s.b.engine(s.role).connector)
    inner = as_mapping(outer.get("kv_connector_extra_config")).get("connectors")
    return [outer, *map(as_mapping, inner if isinstance(inner, list) else ())] if outer else []


def store_is_set_by_flag(s: Setup) -> bool:
    """SGLang reads the store's settings from one place, and its extra config comes first."""
    return bool({"master_server_address", "client_server_address"} & set(as_mapping(s.get(STORE_CONFIG))))


def variable(s: Setup, name: str) -> Setting | None:
    found = s.env.get(name)
    return Setting(name, found.value, found.path) if found else None


def _sglang(s: Setup) -> Iterator[RankPin]:
    if has_host_cache(s):
        yield from _each(s, s.find("hicache-size"), GB, "HiCache", "GB per rank")
    yield from _each(s, s.find("cpu-offload-gb"), GIB, "offloaded weights", "GiB per rank")
    if not uses_store(s):
        return
    if store_is_set_by_flag(s):
        size = s.find(f"{STORE_CONFIG}.global_segment_size")
    elif "SGLANG_HICACHE_MOONCAKE_CONFIG_PATH" in s.env:
        return
    else:
        size = variable(s, SEGMENT)
    size = size or Setting(SEGMENT, _SGLANG_SEGMENT, s.path("hicache-storage-backend"))
    # Only the ranks of one attention group share the size, so DP attention multiplies it.
    sharers = max(s.tp // s.attention_dp, 1) * s.pp
    rule = "split over the ranks of a worker"
    if s.attention_dp > 1:
        rule = f"mounted once by each of the {s.attention_dp} DP attention groups"
    yield RankPin(_size(s, size.value) // sharers, "worker segment", size, rule)
    yield RankPin(_SGLANG_BUFFER, "worker buffer", size, "")


def _vllm(s: Setup) -> Iterator[RankPin]:
    replica = s.ranks // s.integer(DP)
    shared = "split over the ranks of each data-parallel replica"
    yield from _each(s, s.find("cpu-offload-gb"), GIB, "offloaded weights", "GiB per rank")
    yield from _each(s, s.find("swap-space"), GIB, "swap space", "GiB per rank")
    yield from _each(s, s.find("kv-offloading-size"), GIB / replica, "KV offload", f"GiB, {shared}")
    yield from _each(s, variable(s, "LMCACHE_MAX_LOCAL_CPU_SIZE"), GIB, "LMCache", "GiB per rank")
    where = s.path("kv-transfer-config")
    for connector in connectors(s):
        extra = as_mapping(connector.get("kv_connector_extra_config"))
        key = "cpu_bytes_to_use_per_rank" if "cpu_bytes_to_use_per_rank" in extra else "cpu_bytes_to_use"
        if key in extra:
            unit, rule = (1.0, "bytes per rank") if key.endswith("rank") else (1 / replica, f"bytes, {shared}")
            yield from _each(s, Setting(key, extra[key], where), unit, "KV offload", rule)
    if uses_store(s):
        for key, use in (("global_segment_size", "worker segment"), ("local_buffer_size", "worker buffer")):
            if size := vllm_store_setting(s, key):
                yield RankPin(_size(s, size.value), use, size, "mounted by each rank")


def vllm_store_setting(s: Setup, key: str) -> Setting | None:
    own = s.b.role(s.role).mooncake_store_config
    if key in own:
        return Setting(key, own[key], ("roles", s.role, "mooncake_store_config", key))
    for index, service in enumerate(s.b.recipe.services):
        config = as_mapping(service.options.get("store_config"))
        if service.enabled and key in config:
            return Setting(key, config[key], ("services", index, "options", "store_config", key))
    return None


def _trtllm(s: Setup) -> Iterator[RankPin]:
    return _each(s, s.find("kv-cache-config.host_cache_size"), 1, "host KV cache", "bytes per rank")


def _each(s: Setup, setting: Setting | None, unit: float, use: str, rule: str) -> Iterator[RankPin]:
    if setting:
        try:
            yield RankPin(max(int(float(_resolved(s, setting.value)) * unit), 0), use, setting, rule)
        except (ValueError, OverflowError):
            return  # A value that is no number has a diagnostic of its own.


def _size(s: Setup, value: object) -> int:
    return parse_size(_resolved(s, value)) or 0


def _resolved(s: Setup, value: object) -> str:
    text = str(value)
    return str(dram_references(s.b).get(text)) if text.startswith("@dram.") else text
