"""vLLM's metrics and log lines: how it shows that it is loading, working or broken."""

from __future__ import annotations

from launcher.plan import Signals

FATAL_LINES = ("EngineCore failed to start", "EngineCore encountered a fatal error", "WorkerProc failed to start")
PHASES = (
    (r"distributed_init_method=", "connecting its ranks"),
    (r"Starting to load model", "loading weights"),
    (r"Model loading took", "weights loaded"),
    (r"GPU KV cache size", "KV cache allocated"),
    (r"torch\.compile takes", "tuning kernels"),
)
SIGNALS = Signals(
    held=("vllm:num_requests_running", "vllm:num_requests_waiting"),
    request_gauges=(r"num_requests_(running|waiting)$",),
    prefill_queues=(("vllm:num_requests_waiting",),),
    decode_queues=(("vllm:num_requests_waiting",),),
    running=("vllm:num_requests_running",),
    kv_usage=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    prompt_tokens=("vllm:prompt_tokens_total",),
    output_tokens=("vllm:generation_tokens_total", "vllm:inter_token_latency_seconds_count"),
    preemptions=("vllm:num_preemptions_total",),
    cache_hits=(("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),),
    request_time=("vllm:e2e_request_latency_seconds",),
    queue_time=("vllm:request_queue_time_seconds",),
    prefill_time=("vllm:request_prefill_time_seconds",),
    transfer_time=("vllm:nixl_xfer_time_seconds",),
    token_time=("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
)
