"""SGLang."""

import os

from launcher.checks.parallelism import decode_context
from launcher.checks.transfer import attention_widths
from launcher.engines.base import Capture, Engine, FlagSource
from launcher.engines.sglang import cache, checks, dispatch, followers, parallelism
from launcher.engines.sglang.assertions import ASSERTIONS
from launcher.engines.sglang.config import SglangConfig
from launcher.engines.sglang.launch import launch
from launcher.holes import Text
from launcher.plan import Signals

FATAL_LINES = (
    "(?:Scheduler|Manager|Controller|Router|Thread|Client) hit an exception: ",
    "Received sigquit from a child process",
)
PHASES = (
    (r"Init torch distributed begin", "connecting its ranks"),
    (r"Load weight begin", "loading weights"),
    (r"Load weight end", "weights loaded"),
    (r"KV Cache is|Memory pool end", "KV cache allocated"),
    (r"Allocating .{0,40}host memory", "allocating host memory"),
    (r"Capture [\w ]{0,30}graph begin", "capturing CUDA graphs"),
    (r"The server is fired up", "loaded"),
)
_STAGE, _UNFULFILLED = "sglang:per_stage_req_latency_seconds", "sglang:storage_prefetch_unfulfilled_tokens_total"
#: A worker's first node counts this for all of its ranks, as each request ends.
_CACHED = "sglang:cached_tokens_total"
# Its gauges keep their last values for a while once it is idle, so none of them is `held`: /v1/loads is asked instead.
SIGNALS = Signals(
    request_gauges=(r"num_(running|queue|\w+_queue)_reqs$",),
    work_counters=(r"num_(used_|total_)?tokens$",),
    heartbeats=("sglang:scheduler_idle_seconds_total",),
    turns=("sglang:scheduler_process_cpu_seconds_total",),
    client_counters=("(prompt|generation)_tokens_total$",),
    load_pages=(("/v1/loads", "loads", "num_running_reqs", "num_waiting_reqs"), ("/get_load", "", "num_reqs")),
    batch_lines=(r"#running-req: *([0-9]+)",),
    work_lines=("Prefill batch", "Decode batch"),
    pause_lines=("T /pause_generation", "T /release_memory_occ"),
    resume_lines=("T /continue_generation", "T /resume_memory_occ"),
    # Its other queues hold requests that wait for the other role.
    prefill_queues=(("sglang:num_queue_reqs",), ("sglang_queues_waiting",)),
    decode_queues=(
        ("sglang:num_decode_prealloc_queue_reqs", "sglang:num_queue_reqs"),
        ("sglang_disagg_decode_prealloc_queue_reqs", "sglang_queues_waiting"),
    ),
    running=("sglang:num_running_reqs", "sglang_num_running_reqs"),
    kv_usage=("sglang:token_usage", "sglang_token_usage"),
    # Its other counters of tokens move only when a request ends.
    prompt_tokens=("sglang:realtime_tokens_total{prefill_compute}", "sglang:prompt_tokens_total"),
    output_tokens=(
        "sglang:realtime_tokens_total{decode}",
        "sglang:generation_tokens_total",
        "sglang:inter_token_latency_seconds_count",
    ),
    transferring=("sglang:num_prefill_inflight_queue_reqs", "sglang_disagg_prefill_inflight_queue_reqs"),
    preemptions=("sglang:num_retracted_requests_total",),
    cache_hits=((_CACHED, "sglang:prompt_tokens_total"),),
    gpu_hits=(_CACHED + "{device}",),
    host_hits=(_CACHED + "{host}",),
    store_hits=(_CACHED + "{storage}",),
    store_fetches=("sglang:storage_prefetch_hit_tokens_total",),
    wasted_fetches=(_UNFULFILLED + "{cache_admission_shortfall}", _UNFULFILLED + "{host_capacity}"),
    gpu_pool=("sglang:max_total_num_tokens",),
    host_pool=("sglang:hicache_host_total_tokens",),
    request_time=("sglang:e2e_request_latency_seconds",),
    queue_time=("sglang:queue_time_seconds",),
    prefill_time=(_STAGE + "{prefill_forward}",),
    transfer_time=("sglang:kv_transfer_latency_ms", _STAGE + "{prefill_transfer_kv_cache}"),
    allocation_time=(_STAGE + "{decode_bootstrap}",),
    token_time=("sglang:inter_token_latency_seconds",),
)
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
    fatal_lines=FATAL_LINES,
    signals=SIGNALS,
    phases=PHASES,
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
        checks.first_gpu,
        checks.served_name,
        checks.speculation_without_algorithm,
        checks.launcher_flags,
        checks.decode_only,
        cache.cache_tiers,
        cache.hicache_sizes,
        cache.store_segment,
        cache.store_settings_ignored,
        cache.store_device_map,
        checks.token_budget,
        dispatch.buffers,
        dispatch.queue_depth,
        dispatch.holds_load,
        checks.nvlink_pool,
    ),
    model_rules=(parallelism.model_experts, cache.hicache_ratio, cache.idle_host_pool),
    estimated_memory=cache.estimated_memory,
    capacity=cache.capacity,
    pair_rules=(checks.same_settings, checks.pipeline_stages, checks.staging, attention_widths),
    assertions=ASSERTIONS,
    shared_flags=("page-size", "kv-cache-dtype", "disaggregation-transfer-backend"),
    followers=(followers.largest_graph, followers.draft_tokens, followers.prefill_budget, followers.dispatch_buffer),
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
