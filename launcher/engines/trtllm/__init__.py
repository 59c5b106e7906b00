"""TensorRT-LLM."""

from launcher.engines.base import Capture, Engine
from launcher.engines.trtllm import checks, config
from launcher.engines.trtllm.checks import ASSERTIONS
from launcher.engines.trtllm.config import TrtllmConfig
from launcher.engines.trtllm.launch import launch
from launcher.holes import Text
from launcher.plan import Signals

FATAL_LINES = ("Executor worker returned error", "MPI_ABORT was invoked", "Failed to initialize executor")
PHASES = ((r"Model init total", "weights loaded"),)
SIGNALS = Signals(
    request_gauges=(r"num_requests_(running|waiting)$",), client_counters=("(prompt|generation)_tokens_total$",)
)
_SETTING_NAMES = {
    "context length": "max_seq_len",
    "memory fraction": "kv_cache_config.free_gpu_memory_fraction",
    "batch requests": "max_batch_size",
    "batch tokens": "max_num_tokens",
    "page size": "kv_cache_config.tokens_per_block",
    "KV dtype": "kv_cache_config.dtype",
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "dp": "enable_attention_dp",
    "dp attention": "enable_attention_dp",
    "ep": "moe_expert_parallel_size",
    "ep in full": "moe_expert_parallel_size",
    "no prefix cache": "kv_cache_config.enable_block_reuse",
    "no CUDA graphs": "cuda_graph_config",
    "speculation": "speculative_config",
    "KV transfer": "cache_transceiver_config.backend",
    "host cache": "kv_cache_config.host_cache_size",
}


def _capture(role: TrtllmConfig, kind: str, steps: range, folder: Text) -> Capture:
    return Capture(env={"TLLM_PROFILE_START_STOP": f"{steps.start}-{steps.stop}", "TLLM_LLMAPI_ENABLE_NVTX": "1"})


ENGINE = Engine(
    name="trtllm",
    config=TrtllmConfig,
    launch=launch,
    fatal_lines=FATAL_LINES,
    signals=SIGNALS,
    phases=PHASES,
    is_mpi=True,
    engine_keys=(
        "publish_metrics",
        "publish_events_and_metrics",
        "sequential_node_start",
        "numa_cpu_bind",
        "numa_memory_bind",
    ),
    role_keys=("mooncake_store_config",),
    layout_rules=(checks.experts,),
    role_rules=(
        config.keys,
        checks.transceiver,
        checks.transfer_buffer,
        checks.block_size,
        checks.graph_sizes,
        checks.graph_holds_load,
        checks.host_cache_without_reuse,
        checks.token_budget,
        checks.decode_budget,
        checks.cache_budget,
    ),
    pair_rules=(checks.same_settings,),
    assertions=ASSERTIONS,
    followers=(checks.graph_follows,),
    setting_names=_SETTING_NAMES,
    profilers=("nsys", "nsys-time"),
    capture=_capture,
    published_name="trt",
)
