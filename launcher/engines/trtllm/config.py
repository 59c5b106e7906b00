"""A role's TensorRT-LLM settings, and the file that gives them to the engine."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from launcher.checks.flags import equivalent, misplaced
from launcher.diagnostics import Diagnostic, nearest
from launcher.engines.base import PP, TP, Engine, Parallelism, RankPin, RoleConfig
from launcher.recipe.flags import Written, flag_name

CONTEXT_PARALLEL = "context-parallel-size"
HOST_CACHE = "kv-cache-config.host_cache_size"
_SWITCHES = """enable_attention_dp enable_lm_head_tp_in_adp enable_chunked_prefill disable_overlap_scheduler
    trust_remote_code print_iter_log enable_iter_perf_stats enable_iter_req_stats return_perf_metrics enable_autotuner
    skip_tokenizer_init enable_lora enable_min_latency"""
_COUNTS = """tensor_parallel_size pipeline_parallel_size context_parallel_size moe_expert_parallel_size
    moe_tensor_parallel_size moe_cluster_parallel_size max_batch_size max_num_tokens max_seq_len max_input_len
    max_beam_width stream_interval num_postprocess_workers gpus_per_node"""
_BLOCKS = """kv_cache_config cuda_graph_config cache_transceiver_config moe_config speculative_config scheduler_config
    attention_dp_config torch_compile_config sparse_attention_config nvfp4_gemm_config lora_config cp_config
    kv_connector_config peft_cache_config"""
#: Each block's common keys, and their types. `object` is not checked.
_KEYS: dict[str, dict[str, type]] = {
    "": dict.fromkeys(_SWITCHES.split(), bool)
    | dict.fromkeys(_COUNTS.split(), int)
    | dict.fromkeys(_BLOCKS.split(), dict)
    | dict.fromkeys(("backend", "dtype", "attn_backend", "allreduce_strategy", "kv_cache_dtype", "tokenizer"), object),
    "kv_cache_config": {
        "enable_block_reuse": bool,
        "enable_partial_reuse": bool,
        "free_gpu_memory_fraction": float,
        "host_cache_size": int,
        "tokens_per_block": int,
        "max_tokens": int,
        "dtype": object,
    },
    "cache_transceiver_config": {"backend": object, "max_tokens_in_buffer": int},
    "cuda_graph_config": {"enable_padding": bool, "max_batch_size": int, "batch_sizes": list},
    "moe_config": {"backend": object, "max_num_tokens": int, "load_balancer": object},
    "speculative_config": {"decoding_type": object, "num_nextn_predict_layers": int, "max_draft_len": int},
}
#: Keys that more blocks have than those listed here.
_ANYWHERE = ("backend", "dtype", "max_seq_len", "max_num_tokens", "max_batch_size")
#: Keys of releases before 1.0, and what has taken their place.
_REPLACED = {
    "pytorch_backend_config": "its keys at the top level",
    "use_cuda_graph": "cuda_graph_config",
    "cuda_graph_batch_sizes": "cuda_graph_config.batch_sizes",
    "cuda_graph_max_batch_size": "cuda_graph_config.max_batch_size",
    "cuda_graph_padding_enabled": "cuda_graph_config.enable_padding",
    "enable_overlap_scheduler": "disable_overlap_scheduler",
    "autotuner_enabled": "enable_autotuner",
    "moe_backend": "moe_config.backend",
    "moe_max_num_tokens": "moe_config.max_num_tokens",
    "moe_load_balancer": "moe_config.load_balancer",
    "cuda_graph_config.padding_enabled": "enable_padding",
    "cache_transceiver_config.max_num_tokens": "max_tokens_in_buffer",
}
_TYPE_NAMES = {bool: "true or false", int: "a whole number", float: "a number", dict: "a mapping", list: "a list"}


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
        return not self.facts.under_dynamo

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


def keys(role: TrtllmConfig) -> Iterator[Diagnostic]:
    for setting in role.written:
        yield from _key(role, "", setting)
        if setting.key in _KEYS and isinstance(setting.value, dict):
            for key, value in setting.value.items():
                yield from _key(role, setting.key, Written(key, value, (*setting.path, key)))


def _key(role: TrtllmConfig, block: str, setting: Written) -> Iterator[Diagnostic]:
    key, value, path = setting
    kind = _KEYS[block].get(key)
    if kind:
        if value is not None and not _fits(kind, value):
            message = f"{key} in {role.name} must be {_TYPE_NAMES[kind]}, but is {str(value)[:80]!r}"
            yield role.source.error("bad-flag-value", path, message, f"write {_TYPE_NAMES[kind]}")
    elif not block and (elsewhere := misplaced(role, setting)):
        yield elsewhere
    elif fix := _fix(role.engine, block, key):
        message = f"{key} in {role.name} is not a key of TensorRT-LLM's {block or 'engine file'}"
        # The file is read into Python fields, and none of those can have a hyphen.
        yield role.source.say("error" if "-" in key else "warning", "unknown-flag", path, message, fix)


@lru_cache(maxsize=1024)
def _fix(engine: Engine, block: str, key: str) -> str | None:
    """Return what to do about a key that is not listed, or None if it may well be one that is right."""
    plain = key.lstrip("-").replace("-", "_")
    if instead := _REPLACED.get(f"{block}.{plain}" if block else plain):
        return f"write {instead}; {key} is from before TensorRT-LLM 1.0"
    homes = [name for name, known in _KEYS.items() if plain in known and name != block]
    if homes and plain not in _KEYS[block] and plain not in _ANYWHERE:
        return f"{key} belongs {f'under {homes[0]}' if homes[0] else f'beside {block}'}; check its indentation"
    close = nearest(plain, _KEYS[block], 0.88)
    if not block and plain not in _KEYS[""]:
        close = equivalent(engine, flag_name(key)) or close
    if close:
        return f"did you mean {close}?"
    return f"write {plain}" if "-" in key else None


def _fits(kind: type, value: Any) -> bool:
    """The engine converts text such as "8" and "true" itself."""
    text = str(value).lower()
    if kind is bool:
        return text in ("true", "false", "0", "1", "yes", "no", "on", "off")
    if kind not in (int, float) or text.startswith("@dram."):
        return isinstance(value, kind) or text.startswith("@dram.")
    try:
        return float(text).is_integer() or kind is float
    except ValueError:
        return False
