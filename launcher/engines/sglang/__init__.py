"""SGLang."""

from __future__ import annotations

import os

from launcher.checks.parallelism import decode_context
from launcher.checks.transfer import attention_widths
from launcher.engines.base import Capture, Engine, FlagSource
from launcher.engines.sglang import cache, dispatch, flag_values, graphs, monitoring, parallelism, transfer
from launcher.engines.sglang.assertions import ASSERTIONS
from launcher.engines.sglang.config import SglangConfig
from launcher.engines.sglang.launch import launch
from launcher.engines.sglang.retraction import retraction_pool
from launcher.plan import Text

#: What replaces a removed flag, where SGLang's own parser does not say.
_REPLACEMENTS = {
    "enable-dp-attention": "attn-dp-size: N, which also replaces dp-size: N",
    "enable-flashinfer-allreduce-fusion": "flashinfer-allreduce-fusion-backend: auto",
    "disable-cuda-graph": "disable-decode-cuda-graph and disable-prefill-cuda-graph",
}
_SETTING_NAMES = {
    "context length": "context-length",
    "memory fraction": "mem-fraction-static",
    "batch requests": "max-running-requests",
    "batch tokens": "chunked-prefill-size",
    "page size": "page-size",
    "KV dtype": "kv-cache-dtype",
    "tp": "tp-size",
    "pp": "pp-size",
    "dp": "dp-size",
    "dp attention": "enable-dp-attention",
    "ep": "ep-size",
    "ep in full": "expert-parallel-size",
    "no prefix cache": "disable-radix-cache",
    "no CUDA graphs": "disable-cuda-graph",
    "speculation": "speculative-algorithm",
    "KV transfer": "disaggregation-transfer-backend",
    "host cache": "hicache-size",
}


def _capture(role: SglangConfig, kind: str, steps: range, folder: Text) -> Capture:
    activities = ["CUDA_PROFILER"] if kind == "nsys" else ["CPU", "GPU"]
    request = {"start_step": steps.start, "num_steps": len(steps), "activities": activities}
    return Capture(env={"SGLANG_TORCH_PROFILER_DIR": folder} if kind == "torch" else {}, request=request)


ENGINE = Engine(
    name="sglang",
    config=SglangConfig,
    launch=launch,
    fatal_lines=monitoring.FATAL_LINES,
    signals=monitoring.SIGNALS,
    phases=monitoring.PHASES,
    serves_alone=True,
    has_sglang_api=True,
    follows_het_default=True,
    role_keys=("kv_events",),
    layout_rules=(
        parallelism.ranks_over_nodes,
        decode_context,
        parallelism.attention_groups,
        parallelism.dp_attention_switches,
        parallelism.experts,
        parallelism.pipeline_with_speculation,
        parallelism.prefill_chunks,
    ),
    role_rules=(
        parallelism.requests_per_rank,
        flag_values.first_gpu,
        flag_values.served_name,
        flag_values.speculation_without_algorithm,
        flag_values.launcher_flags,
        flag_values.decode_only,
        cache.cache_tiers,
        cache.hicache_sizes,
        cache.store_segment,
        cache.store_settings_ignored,
        cache.store_device_map,
        flag_values.token_budget,
        dispatch.buffers,
        dispatch.queue_depth,
        graphs.holds_load,
        transfer.nvlink_pool,
    ),
    model_rules=(parallelism.model_experts, cache.hicache_ratio),
    estimated_memory=retraction_pool,
    pair_rules=(transfer.same_settings, transfer.pipeline_stages, transfer.staging, attention_widths),
    assertions=ASSERTIONS,
    flag_source=FlagSource(
        "sglang",
        "SGLang",
        os.path.join(os.path.dirname(__file__), "flags.json"),
        official_image=r"lmsysorg[/+_-]sglang",
        replacements=_REPLACEMENTS,
        reads_none=False,
        can_be_probed=True,
    ),
    setting_names=_SETTING_NAMES,
    profilers=("nsys", "nsys-time", "torch"),
    capture=_capture,
)
