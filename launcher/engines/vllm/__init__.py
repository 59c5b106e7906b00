"""vLLM."""

from __future__ import annotations

import json
import os

from launcher.checks.parallelism import decode_context
from launcher.checks.transfer import attention_widths
from launcher.diagnostics import Refusal
from launcher.engines.base import Capture, Engine, FlagSource
from launcher.engines.vllm import checks, monitoring, nixl
from launcher.engines.vllm.assertions import ASSERTIONS
from launcher.engines.vllm.config import VllmConfig
from launcher.engines.vllm.launch import launch
from launcher.plan import Text, cat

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
        raise Refusal(role.source.error("profiling", ("profiling", "type"), message, fix))
    profiler = "cuda" if kind == "nsys" else "torch"
    text = json.dumps({"profiler": profiler, "delay_iterations": steps.start, "max_iterations": len(steps)})
    place = cat(', "torch_profiler_dir": "', folder, '"') if kind == "torch" else ""
    return Capture(flags={"profiler-config": cat(text[:-1], place, "}")}, request={})


ENGINE = Engine(
    name="vllm",
    config=VllmConfig,
    launch=launch,
    fatal_lines=monitoring.FATAL_LINES,
    signals=monitoring.SIGNALS,
    phases=monitoring.PHASES,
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
    ),
    pair_rules=(checks.same_settings, checks.same_connector, nixl.handshake, attention_widths),
    assertions=ASSERTIONS,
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
