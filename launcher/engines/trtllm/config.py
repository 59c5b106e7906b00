"""What a role's `args` mean to TensorRT-LLM. They are not flags, but the keys of its engine file."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.engines.base import PP, TP, Parallelism, RankPin, RoleConfig

CONTEXT_PARALLEL = "context-parallel-size"
HOST_CACHE = "kv-cache-config.host_cache_size"


class TrtllmConfig(RoleConfig):
    rank_factors = (TP, PP, CONTEXT_PARALLEL)
    context_flag = "max-seq-len"
    memory_fraction_flag = "kv-cache-config.free_gpu_memory_fraction"
    fraction_holds_weights = False
    served_name_flag = ""
    kv_transport = "ucx"
    store_flag = "kv-connector-config"
    how_to_use_store = "add kv_connector_config: {connector: mooncake-store} to a role's args"

    def key(self, name: str) -> str:
        return super().key(name) if name in self else name.replace("-", "_")

    @property
    def takes_extra_args(self) -> bool:
        return not self.build.under_dynamo

    @property
    def attention_dp(self) -> int:
        return self.tp if self.on("enable-attention-dp") else 1

    @property
    def shape(self) -> Parallelism:
        ep = self.integer("moe-expert-parallel-size")
        return Parallelism(self.tp, 1, ep, self.integer(CONTEXT_PARALLEL), self.attention_dp > 1)

    def context_needed(self, isl: int, osl: int) -> int:
        return isl if self.name == "prefill" else isl + osl

    @property
    def has_real_answers(self) -> bool:
        # These make up the accepted draft tokens, or the experts' routing.
        simulates = self.env.keys() & {"TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS", "ENABLE_PERFECT_ROUTER"}
        return super().has_real_answers and not simulates

    @property
    def speculates(self) -> bool:
        return bool(self.get("speculative-config"))

    @property
    def transfer_backend(self) -> str:
        backend = str(self.get("cache-transceiver-config.backend", "default")).lower()
        return "nixl" if backend == "default" else backend

    @property
    def uses_store(self) -> bool:
        # A module that is named beats the connector's short name.
        if module := self.get("kv-connector-config.connector_module"):
            return ".connectors.mooncake_store" in str(module)
        return str(self.get("kv-connector-config.connector")) == "mooncake-store"

    @property
    def names_own_master(self) -> bool:
        return bool(self.get("kv-connector-config.mooncake_store")) or super().names_own_master

    def host_memory(self) -> Iterator[RankPin]:
        return self.pin(self.find(HOST_CACHE), 1, "host KV cache", "bytes per rank")
