"""Settings in the wrong place: another engine's name for a flag, or a key of the recipe indented among the flags."""

from __future__ import annotations

from launcher.compiler.engine_setup import Setting, Setup
from launcher.diagnostics import Diagnostic
from launcher.recipe.schema import Recipe, Role

_ENGINES = ("sglang", "vllm", "trtllm")
_ROWS = (
    ("context-length", "max-model-len", "max_seq_len"),
    ("mem-fraction-static", "gpu-memory-utilization", "kv_cache_config.free_gpu_memory_fraction"),
    ("max-running-requests", "max-num-seqs", "max_batch_size"),
    ("chunked-prefill-size", "max-num-batched-tokens", "max_num_tokens"),
    ("page-size", "block-size", "kv_cache_config.tokens_per_block"),
    ("kv-cache-dtype", "kv-cache-dtype", "kv_cache_config.dtype"),
    ("tp-size", "tensor-parallel-size", "tensor_parallel_size"),
    ("pp-size", "pipeline-parallel-size", "pipeline_parallel_size"),
    ("dp-size", "data-parallel-size", "enable_attention_dp"),
    ("enable-dp-attention", "data-parallel-size", "enable_attention_dp"),
    ("ep-size", "enable-expert-parallel", "moe_expert_parallel_size"),
    ("expert-parallel-size", "enable-expert-parallel", "moe_expert_parallel_size"),
    ("disable-radix-cache", "no-enable-prefix-caching", "kv_cache_config.enable_block_reuse"),
    ("disable-cuda-graph", "enforce-eager", "cuda_graph_config"),
    ("speculative-algorithm", "speculative-config", "speculative_config"),
    ("disaggregation-transfer-backend", "kv-transfer-config", "cache_transceiver_config.backend"),
    ("hicache-size", "kv-offloading-size", "kv_cache_config.host_cache_size"),
)
_ROLES = ("prefill", "decode", "agg", "aggregated")
_SCHEMA_1 = tuple(f"{role}_{key}" for role in _ROLES for key in ("environment", "nodes", "workers"))


def equivalent(engine: str, name: str) -> str | None:
    """Return what `engine` calls a setting that another engine calls `name`."""
    column = _ENGINES.index(engine)
    row = next((row for row in _ROWS if name in (cell.replace("_", "-") for cell in row)), None)
    return row[column] if row and row[column] != name else None


def misplaced(s: Setup, setting: Setting) -> Diagnostic | None:
    """Return an error if a key among a role's flags is one of the recipe's own."""
    key = setting.key
    if key in _ROLES or key in _SCHEMA_1:
        home = "further out"
    elif key in Role.__struct_fields__ and s.b.recipe.schema == 2:
        home = f"directly under roles.{s.role}"
    elif key == "env":
        home = f"in backend.{'aggregated' if s.role == 'agg' else s.role}_environment"
    elif key in Recipe.__struct_fields__:
        home = "at the top level"
    else:
        return None
    message = f"{key} is a key of the recipe, and stands among the engine's flags in {s.source.spell(s.block)}"
    return s.source.error("unknown-key", setting.path, message, f"it belongs {home}; check its indentation")
