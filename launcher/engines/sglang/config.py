"""What a role's flags mean to SGLang."""

from collections.abc import Iterator
from functools import cached_property

from launcher.engines.base import DP, EP, KV_EVENTS_PORT, PP, TP, Parallelism, RankPin, RoleConfig, Transport
from launcher.engines.interface import SEGMENT
from launcher.recipe.flags import Written, as_mapping, flag_name
from launcher.sizes import GB, GIB, MIB

ATTENTION_DP = "attn-dp-size"
ATTENTION_CP = "attention-context-parallel-size"
DCP = "decode-context-parallel-size"
MOE_DP = "moe-data-parallel-size"
BOOTSTRAP = "disaggregation-bootstrap-port"
TRANSFER_BACKEND = "disaggregation-transfer-backend"
HICACHE = "enable-hierarchical-cache"
METRICS = "enable-metrics"
STORE_BACKEND = "hicache-storage-backend"
STORE_CONFIG = "hicache-storage-backend-extra-config"
STORE_FILE = "SGLANG_HICACHE_MOONCAKE_CONFIG_PATH"
DECODE_OFFLOAD = "disaggregation-decode-enable-offload-kvcache"

#: All-to-all backends with which SGLang sets ep to tp, whatever the recipe says.
_EP_FOLLOWS_TP = ("deepep", "deepep_v2", "mooncake", "nixl", "mori", "megamoe", "pplx", "ascend_fuseep", "flashinfer")
#: The default of max-running-requests with speculation.
SPECULATING_REQUESTS = 48
#: What each rank takes for the store, unless it is told otherwise.
_DEFAULT_SEGMENT, _BUFFER = 4 * GIB, 16 * MIB


class SglangConfig(RoleConfig):
    spellings = {
        TP: ("tp-size", "tp"),
        PP: ("pp-size", "pp"),
        DP: ("dp-size", "dp"),
        EP: ("ep-size", "ep"),
        ATTENTION_CP: ("attn-cp-size",),
        MOE_DP: ("moe-dp-size",),
        DCP: ("dcp-size",),
        ATTENTION_DP: ("attention-data-parallel-size",),
        "dist-init-addr": ("nccl-init-addr",),
        "context-length": (),
        "page-size": (),
        "kv-cache-dtype": (),
        "mem-fraction-static": (),
        "chunked-prefill-size": (),
        "speculative-algorithm": (),
        "enable-dp-attention": (),
        HICACHE: (),
        "disable-radix-cache": (),
        TRANSFER_BACKEND: (),
    }
    context_flag = "context-length"
    memory_fraction_flag = "mem-fraction-static"
    takes_revision = True
    rdma_devices_flag = "disaggregation-ib-device"
    offload_flags = ("cpu-offload-gb", "offload-group-size", "kt-weight-path")
    model_override_flags = ("json-model-override-args",)
    count_flags = ("page-size", "context-length", "max-running-requests")
    port_flags = ("port", BOOTSTRAP)
    address_flags = {"kv-events-config": KV_EVENTS_PORT, "dist-init-addr": r":(\d{1,5})$", "grpc-port": r"^(\d{1,5})$"}
    store_flag = STORE_BACKEND
    how_to_use_store = f"add {HICACHE}: true and {STORE_BACKEND}: mooncake to prefill, without disable-radix-cache"

    @cached_property
    def rank_factors(self) -> tuple[str, ...]:
        """With DP attention, dp-size splits the ranks. Without it, it multiplies them. EP never multiplies."""
        return (TP, PP) if self.on("enable-dp-attention") and ATTENTION_DP not in self else (TP, PP, DP)

    @property
    def caches_prefixes(self) -> bool:
        if self.name == "decode":
            return self.on("disaggregation-decode-enable-radix-cache")
        return not self.on("disable-radix-cache")

    def cache_routes(self, with_storage: bool) -> tuple[str, ...]:
        return ("/flush_cache", "/hicache/storage-backend/clear") if with_storage else ("/flush_cache",)

    @property
    def gets_metrics(self) -> bool:
        """Whether pdctl turns its metrics on. They slow a server that streams many tokens, and prefill streams none."""
        is_sampled = self.facts.recipe.observability.scrape_metrics is not False
        is_settled = METRICS in map(flag_name, self.spec.args) or self.has_settings_file
        return self.name == "prefill" and is_sampled and not (is_settled or self.speaks_grpc)

    @property
    def missing_metrics_flag(self) -> str:
        return "" if self.on(METRICS) or self.gets_metrics or self.has_settings_file else METRICS

    @property
    def attention_dp_flag(self) -> str:
        return ATTENTION_DP if ATTENTION_DP in self else DP

    @cached_property
    def attention_dp(self) -> int:
        return self.integer(self.attention_dp_flag) if self.on("enable-dp-attention") or ATTENTION_DP in self else 1

    @property
    def attention_width(self) -> int:
        """The ranks that the attention heads are split over. Context parallelism copies them, as DP attention does."""
        return max(self.shape.tp // self.attention_dp, 1)

    @property
    def has_replicas(self) -> bool:
        """Whether dp-size makes whole copies of the model."""
        return DP in self.rank_factors and self.integer(DP) > 1

    @property
    def event_publishers(self) -> int:
        """Each data-parallel rank publishes its own KV events."""
        return max(self.integer(DP), self.integer(ATTENTION_DP))

    @property
    def ep_follows_tp(self) -> bool:
        backend = str(self.get("moe-a2a-backend"))
        return backend in _EP_FOLLOWS_TP or backend.startswith("flashinfer_")

    @property
    def ep(self) -> int:
        return self.tp if self.ep_follows_tp else self.integer(EP)

    @property
    def splits_heads_evenly(self) -> bool:
        # SGLang pads the heads on a CPU, and context parallelism narrows the group.
        return self.uses_gpus and ATTENTION_CP not in self

    @property
    def shape(self) -> Parallelism:
        implied = self.on("enable-nsa-prefill-context-parallel") or self.on("enable-prefill-context-parallel")
        context = self.integer(ATTENTION_CP, self.attention_ranks if implied else 1)
        replicas = self.ranks // (self.tp * self.pp)
        return Parallelism(max(self.tp // context, 1), replicas, self.ep, context, self.attention_dp > 1)

    def setting(self, name: str) -> Written | None:
        if name == "@decode-attention":
            return self.first("decode-attention-backend", "attention-backend")
        if name == "@mamba-slots":
            return Written("Mamba slots for each request", self._mamba_slots(), self.block)
        return super().setting(name)

    def _mamba_slots(self) -> int:
        """Return decode's slots for each of the benchmark's requests, if it has one for each request that it may hold.

        It is 0 if the load or the pool is not known.
        """
        groups = max(self.attention_dp, self.integer(DP))
        running = self.integer("max-running-requests", SPECULATING_REQUESTS if self.speculates else 0) // groups
        load = -(-self.facts.traffic.concurrency // (groups * len(self.workers)))
        # A small pool also has room for twice as many requests that wait for their KV cache.
        return load and running * (3 if running <= 32 else 1) // load

    def explain_extra_ranks(self) -> tuple[str, str, str] | None:
        if not self.has_replicas or self.tp * self.pp > self.gpus:
            return None
        reason = f"without enable-dp-attention, {self.show(DP)} means that many whole replicas"
        return DP, reason, "add enable-dp-attention: true, which splits the tensor parallel ranks instead"

    def explain_idle_gpus(self) -> str | None:
        if self.attention_dp > 1 and self.ranks * self.attention_dp <= self.gpus:
            return f"with enable-dp-attention, {self.key(DP)} splits the ranks and adds none"
        return None

    def context_needed(self, isl: int, osl: int) -> int:
        # SGLang's router sends a prefill worker the whole request.
        return super().context_needed(isl, osl) if self.facts.under_dynamo else isl + osl

    @property
    def truncates_prompts(self) -> bool:
        return self.on("allow-auto-truncate")

    @property
    def speculates(self) -> bool:
        return "speculative-algorithm" in self

    @property
    def speaks_grpc(self) -> bool:
        return "grpc-mode" in self or "smg-grpc-mode" in self

    @property
    def has_real_answers(self) -> bool:
        # These make up the accepted draft tokens, the experts' routing, or the KV cache.
        simulates = any(name.startswith("SGLANG_SIMULATE_") for name in self.env)
        return super().has_real_answers and not simulates and self.transfer_backend != "fake"

    @property
    def is_deterministic(self) -> bool:
        return "rl-on-policy-target" in self or "enable-deterministic-inference" in self

    @property
    def transfer_backend(self) -> str:
        return str(self.get(TRANSFER_BACKEND, "mooncake"))

    @cached_property
    def kv_transport(self) -> Transport:
        known: dict[str, Transport] = {"mooncake": self.mooncakes_transport, "nixl": "ucx", "mooncake_tcp": "tcp"}
        return known.get(self.transfer_backend, "")

    @property
    def kv_offload(self) -> str | None:
        return "hicache" if self.on(HICACHE) else None

    @property
    def has_host_cache(self) -> bool:
        """Whether it keeps KV pages in host memory."""
        return self.on(HICACHE) or self.on(DECODE_OFFLOAD)

    @property
    def unsized_memory(self) -> list[str]:
        return ["HiCache"] if self.has_host_cache and not any(pin.use == "HiCache" for pin in self.pins) else []

    @cached_property
    def uses_store(self) -> bool:
        is_linked = self.on("enable-unified-cache-external-linker")
        return is_linked or (self.has_host_cache and self.get(STORE_BACKEND) == "mooncake")

    @property
    def has_storage_tier(self) -> bool:
        return self.uses_store or (self.has_host_cache and STORE_BACKEND in self)

    @property
    def least_fetch(self) -> int:
        return self.integer(f"{STORE_CONFIG}.prefetch_threshold", 256)

    @property
    def store_is_set_by_flag(self) -> bool:
        return bool({"master_server_address", "client_server_address"} & set(as_mapping(self.get(STORE_CONFIG))))

    @property
    def store_settings_file_or_flag(self) -> str | None:
        """SGLang reads the store's settings from one place only. This names it, unless it is Mooncake's variables."""
        return self.key(STORE_CONFIG) if self.store_is_set_by_flag else STORE_FILE if STORE_FILE in self.env else None

    @property
    def store_segment(self) -> Written | None:
        """The size of the segment that a worker lends the store."""
        return self.find(f"{STORE_CONFIG}.global_segment_size") if self.store_is_set_by_flag else self.env.get(SEGMENT)

    @property
    def names_own_master(self) -> bool:
        return bool(self.store_settings_file_or_flag) or super().names_own_master

    @property
    def maps_store_devices(self) -> bool:
        return "MOONCAKE_DEVICE" in self.env and bool(as_mapping(self.env["MOONCAKE_DEVICE"].value))

    @property
    def writes_output_store(self) -> bool:
        return bool(self.get("output-store-backend") == "mooncake")

    def host_memory(self) -> Iterator[RankPin]:
        if self.has_host_cache:
            yield from self.pin(self.find("hicache-size"), GB, "HiCache", "GB per rank")
        yield from self.pin(self.find("cpu-offload-gb"), GIB, "offloaded weights", "GiB per rank")
        if not self.uses_store or self.store_settings_file_or_flag == STORE_FILE:
            return
        size = self.store_segment or Written(SEGMENT, _DEFAULT_SEGMENT, self.path(STORE_BACKEND))
        # Only the ranks of one attention group share the size, so DP attention multiplies it.
        rule = "split over the ranks of a worker"
        if self.attention_dp > 1:
            rule = f"mounted once by each of the {self.attention_dp} DP attention groups"
        yield RankPin(self.size(size.value) // (self.attention_ranks * self.pp), "worker segment", size, rule)
        yield RankPin(_BUFFER, "worker buffer", size, "")
