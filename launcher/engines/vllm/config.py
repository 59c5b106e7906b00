"""What a role's flags mean to vLLM."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from launcher.engines.base import DP, KV_EVENTS_PORT, PP, TP, Parallelism, RankPin, RoleConfig, Transport
from launcher.plan import Signals
from launcher.recipe.flags import Written, as_mapping
from launcher.sizes import GIB
from launcher.values import replace

PREFILL_CP = "prefill-context-parallel-size"
TRANSFER_CONFIG = "kv-transfer-config"
BOOTSTRAP_PORT = "VLLM_MOONCAKE_BOOTSTRAP_PORT"
#: The short names that `connector` takes.
CONNECTORS: dict[str, dict[str, str]] = {
    "nixl": {"kv_connector": "NixlConnector"},
    "lmcache": {"kv_connector": "LMCacheConnectorV1"},
    "lmcache-mp": {"kv_connector": "LMCacheMPConnector"},
    "kvbm": {"kv_connector": "DynamoConnector", "kv_connector_module_path": "kvbm.vllm_integration.connector"},
}
_NO_CONNECTOR = (False, "", "none", "null", "false")


class VllmConfig(RoleConfig):
    spellings = {
        TP: ("tp",),
        PP: ("pp",),
        DP: ("dp",),
        "enable-expert-parallel": ("ep",),
        "decode-context-parallel-size": ("dcp",),
        PREFILL_CP: ("pcp",),
        "max-model-len": (),
        "gpu-memory-utilization": (),
        "no-enable-prefix-caching": ("disable-prefix-caching",),
        "no-enable-chunked-prefill": ("disable-chunked-prefill",),
        "no-disable-hybrid-kv-cache-manager": ("enable-hybrid-kv-cache-manager",),
    }
    rank_factors = (TP, PP, DP, PREFILL_CP)
    context_flag = "max-model-len"
    memory_fraction_flag = "gpu-memory-utilization"
    takes_revision = True
    api_key_variable = "VLLM_API_KEY"
    offload_flags = ("cpu-offload-gb", "offload-group-size")
    model_override_flags = ("hf-overrides",)
    count_flags = ("block-size", "max-num-seqs")
    address_flags = {"kv-events-config": KV_EVENTS_PORT, "master-port": r"^(\d{1,5})$"}
    port_variables = ("VLLM_NIXL_SIDE_CHANNEL_PORT", "DYN_VLLM_KV_EVENT_PORT", BOOTSTRAP_PORT)
    store_flag = TRANSFER_CONFIG
    how_to_use_store = f"add MooncakeStoreConnector to {TRANSFER_CONFIG}"
    ways_without = {
        "device-ids": "set engine.set_visible_devices: true",
        "grpc-port": "run the workers with no sidecar",
        "profiler-config": "remove profiling",
    }

    def long_name(self, name: str) -> str:
        # vLLM has `-dp` and the other short names only with one dash, and refuses `--dp`.
        return next((usual for usual, others in self.spellings.items() if name in others and len(name) <= 3), name)

    @property
    def caches_prefixes(self) -> bool:
        return not self.on("no-enable-prefix-caching")

    def cache_routes(self, with_storage: bool) -> tuple[str, ...]:
        """vLLM has this route only with VLLM_SERVER_DEV_MODE=1."""
        return ("/reset_prefix_cache",)

    @property
    def expert_ranks(self) -> int:
        return self.tp * self.integer(DP)

    @property
    def shape(self) -> Parallelism:
        ep = self.expert_ranks if self.on("enable-expert-parallel") else 1
        return Parallelism(self.expert_ranks, 1, ep, self.integer(PREFILL_CP), self.integer(DP) > 1)

    def explain_extra_ranks(self) -> tuple[str, str, str] | None:
        if self.integer(DP) > 1 and self.tp > 1:
            reason = "in vLLM, data parallel always multiplies tensor parallel"
            return max(self.rank_factors, key=self.integer), reason, ""
        return None

    @property
    def has_real_answers(self) -> bool:
        # These make up the accepted draft tokens, the experts' routing, or the KV cache.
        simulates = (
            self.get("speculative-config.rejection_sample_method") == "synthetic"
            or "VLLM_MOE_ROUTING_SIMULATION_STRATEGY" in self.env
            or "DecodeBenchConnector" in str(self.get(TRANSFER_CONFIG))
        )
        return super().has_real_answers and not simulates

    @property
    def api_key(self) -> Written | None:
        return super().api_key or self.env.get("VLLM_API_KEY")

    @property
    def speculates(self) -> bool:
        return any(name.startswith("speculative-config") and flag.value for name, flag in self.passed.items())

    @property
    def connector(self) -> object:
        """The role's KV connector as it is written: JSON, a mapping, or a short name."""
        return self.get(TRANSFER_CONFIG) or self.get("connector") or self.engine_spec.connector

    @cached_property
    def connectors(self) -> list[dict[str, Any]]:
        """The connector's settings and, if it is a MultiConnector, those of the connectors inside it."""
        outer = as_mapping(self.connector)
        inner = as_mapping(outer.get("kv_connector_extra_config")).get("connectors")
        return [outer, *map(as_mapping, inner if isinstance(inner, list) else ())] if outer else []

    @property
    def connector_names(self) -> set[str]:
        names = {str(config.get("kv_connector")) for config in self.connectors} - {"MultiConnector"}
        if names or TRANSFER_CONFIG in self:
            return names
        named = CONNECTORS.get(str(self.connector).lower())
        return {named["kv_connector"]} if named else set()

    @property
    def has_connector(self) -> bool:
        """Only under Dynamo does pdctl turn `connector` into a flag."""
        is_passed = self.facts.under_dynamo and str(self.spec.args.get("connector", self.connector)).lower()
        return any(name.startswith(TRANSFER_CONFIG) for name in self.passed) or is_passed not in _NO_CONNECTOR

    @property
    def has_fixed_id(self) -> bool:
        """Otherwise vLLM draws a new `engine_id` at each start."""
        return f"{TRANSFER_CONFIG}.engine_id" in self or any(config.get("engine_id") for config in self.connectors)

    @property
    def fits_default_dynamo(self) -> bool:
        """It refuses `--disaggregation-mode`, `--kv-transfer-config` and `--headless`, and has no sidecar."""
        return self.name == "agg" and self.nodes == 1 and not self.has_connector and self.runs_dynamos_worker

    def setting(self, name: str) -> Written | None:
        if name == "@connector":
            return Written("a KV connector", True, self.path(TRANSFER_CONFIG)) if self.has_connector else None
        return super().setting(name)

    @property
    def kv_transport(self) -> Transport:
        is_mooncake = "MooncakeConnector" in self.connector_names and "NixlConnector" not in self.connector_names
        return self.mooncakes_transport if is_mooncake else "ucx"

    @property
    def transfer_backend(self) -> str:
        named = str(self.connector).lower()
        return "mooncake" if "mooncake" in named and "nixl" not in named else "nixl"

    @property
    def kv_offload(self) -> str | None:
        names = {"mooncakestore": "mooncake", "lmcache": "lmcache", "offload": "native"}
        return next((name for word, name in names.items() if word in str(self.get(TRANSFER_CONFIG)).lower()), None)

    @property
    def uses_kvbm(self) -> bool:
        return str(self.spec.args.get("connector", self.engine_spec.connector)).lower() == "kvbm" or super().uses_kvbm

    @property
    def uses_store(self) -> bool:
        return any("mooncakestore" in str(config.get("kv_connector")).lower() for config in self.connectors)

    @property
    def signals(self) -> Signals:
        own = self.engine.signals
        return replace(own, host_hits=(), store_hits=own.host_hits) if self.uses_store else own

    @property
    def cache_count(self) -> int:
        return self.integer(DP)

    def store_setting(self, key: str) -> Written | None:
        """Return a key of the store's file: the role's own, or else the master's."""
        if key in self.spec.mooncake_store_config:
            path = ("roles", self.name, "mooncake_store_config", key)
            return Written(key, self.spec.mooncake_store_config[key], path)
        for index, service in enumerate(self.facts.recipe.services):
            config = as_mapping(service.options.get("store_config"))
            if service.enabled and key in config:
                return Written(key, config[key], ("services", index, "options", "store_config", key))
        return None

    def host_memory(self) -> Iterator[RankPin]:
        replica, shared = self.ranks // self.integer(DP), "split over the ranks of each data-parallel replica"
        yield from self.pin(self.find("cpu-offload-gb"), GIB, "offloaded weights", "GiB per rank")
        yield from self.pin(self.find("swap-space"), GIB, "swap space", "GiB per rank")
        yield from self.pin(self.find("kv-offloading-size"), GIB / replica, "KV offload", f"GiB, {shared}")
        yield from self.pin(self.env.get("LMCACHE_MAX_LOCAL_CPU_SIZE"), GIB, "LMCache", "GiB per rank")
        for connector in self.connectors:
            extra = as_mapping(connector.get("kv_connector_extra_config"))
            key = "cpu_bytes_to_use_per_rank" if "cpu_bytes_to_use_per_rank" in extra else "cpu_bytes_to_use"
            if key in extra:
                unit, rule = (1.0, "bytes per rank") if key.endswith("rank") else (1 / replica, f"bytes, {shared}")
                yield from self.pin(Written(key, extra[key], self.path(TRANSFER_CONFIG)), unit, "KV offload", rule)
        for key, use in (("global_segment_size", "worker segment"), ("local_buffer_size", "worker buffer")):
            if self.uses_store and (size := self.store_setting(key)):
                yield RankPin(self.size(size.value), use, size, "mounted by each rank")
