"""vLLM."""

import json
import os

from launcher.checks.parallelism import decode_context
from launcher.checks.transfer import attention_widths
from launcher.engines.base import Capture, Engine, FlagSource
from launcher.engines.vllm import checks
from launcher.engines.vllm.checks import ASSERTIONS
from launcher.engines.vllm.config import VllmConfig
from launcher.engines.vllm.launch import launch
from launcher.holes import Text, cat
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
    client_counters=("(prompt|generation)_tokens_total$",),
    prefill_queues=(("vllm:num_requests_waiting",),),
    decode_queues=(("vllm:num_requests_waiting",),),
    running=("vllm:num_requests_running",),
    kv_usage=("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    prompt_tokens=("vllm:prompt_tokens_total",),
    output_tokens=("vllm:generation_tokens_total", "vllm:inter_token_latency_seconds_count"),
    preemptions=("vllm:num_preemptions_total",),
    cache_hits=(("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),),
    gpu_hits=("vllm:prefix_cache_hits_total",),
    # It does not say what its connector has behind it. See `VllmConfig.signals`.
    host_hits=("vllm:external_prefix_cache_hits_total",),
    request_time=("vllm:e2e_request_latency_seconds",),
    queue_time=("vllm:request_queue_time_seconds",),
    prefill_time=("vllm:request_prefill_time_seconds",),
    transfer_time=("vllm:nixl_xfer_time_seconds",),
    token_time=("vllm:inter_token_latency_seconds", "vllm:time_per_output_token_seconds"),
)
_SETTING_NAMES = {
    "context length": "max-model-len",
    "memory fraction": "gpu-memory-utilization",
    "batch requests": "max-num-seqs",
    "batch tokens": "max-num-batched-tokens",
    "page size": "block-size",
    "KV dtype": "kv-cache-dtype",
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "dp attention": "data-parallel-size",
    "ep": "enable-expert-parallel",
    "ep in full": "enable-expert-parallel",
    "no prefix cache": "no-enable-prefix-caching",
    "no CUDA graphs": "enforce-eager",
    "speculation": "speculative-config",
    "KV transfer": "kv-transfer-config",
    "host cache": "kv-offloading-size",
}


def _capture(role: VllmConfig, kind: str, steps: range, folder: Text) -> Capture:
    if any(name.startswith("profiler-config") for name in role.passed):
        message = f"profiling.type makes pdctl set profiler-config, but the {role.name} role sets that flag too"
        fix = f"remove profiler-config from {role.name}, or remove profiling"
        raise role.source.refused("profiling", ("profiling", "type"), message, fix)
    profiler = "cuda" if kind == "nsys" else "torch"
    text = json.dumps({"profiler": profiler, "delay_iterations": steps.start, "max_iterations": len(steps)})
    place = cat(', "torch_profiler_dir": "', folder, '"') if kind == "torch" else ""
    return Capture(flags={"profiler-config": cat(text[:-1], place, "}")}, request={})


ENGINE = Engine(
    name="vllm",
    config=VllmConfig,
    launch=launch,
    fatal_lines=FATAL_LINES,
    signals=SIGNALS,
    phases=PHASES,
    serves_alone=True,
    engine_keys=(
        "connector",
        "dp_launch_mode",
        "set_visible_devices",
        "allow_prefill_decode_colocation",
        "allow_prefill_decode_colocation_across_nodes",
        "vllm_serve_binary",
    ),
    role_keys=("kv_events", "mooncake_store_config"),
    layout_rules=(checks.ranks_over_nodes, decode_context),
    role_rules=(
        checks.false_is_not_off,
        checks.connector_role,
        checks.offload_without_reuse,
        checks.store_segment,
        checks.token_budget,
        checks.graph_sizes,
        checks.has_connector,
        checks.default_dynamo,
    ),
    pair_rules=(checks.same_settings, checks.same_connector, checks.handshake, attention_widths),
    assertions=ASSERTIONS,
    shared_flags=("block-size", "kv-cache-dtype"),
    followers=(checks.graph_follows,),
    flag_source=FlagSource(
        "vllm",
        "vLLM",
        os.path.join(os.path.dirname(__file__), "flags.json"),
        official_image=r"vllm[/+_-]vllm-openai",
        own_keys=("connector",),
        can_be_probed=True,
    ),
    setting_names=_SETTING_NAMES,
    profilers=("nsys", "nsys-time", "torch"),
    capture=_capture,
    evaluation_defaults={"gsm8k": {"max_tokens": 256, "temperature": 0, "api": "completion"}},
)
