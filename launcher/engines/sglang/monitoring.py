"""SGLang's metrics and log lines: how it shows that it is loading, working or broken."""

from __future__ import annotations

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
_STAGE, _CACHED = "sglang:per_stage_req_latency_seconds", "sglang:realtime_tokens_total{prefill_cache}"
# Its gauges keep their last values for a while once it is idle, so none of them is `held`: /v1/loads is asked instead.
SIGNALS = Signals(
    request_gauges=(r"num_(running|queue|\w+_queue)_reqs$",),
    work_counters=(r"num_(used_|total_)?tokens$",),
    heartbeats=("sglang:scheduler_idle_seconds_total",),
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
    cache_hits=((_CACHED, _CACHED, "sglang:realtime_tokens_total{prefill_compute}"),),
    request_time=("sglang:e2e_request_latency_seconds",),
    queue_time=("sglang:queue_time_seconds",),
    prefill_time=(_STAGE + "{prefill_forward}",),
    transfer_time=("sglang:kv_transfer_latency_ms", _STAGE + "{prefill_transfer_kv_cache}"),
    allocation_time=(_STAGE + "{decode_bootstrap}",),
    token_time=("sglang:inter_token_latency_seconds",),
)
