"""The combinations of settings that vLLM refuses as it starts. `Assertion` says how to read and add a row."""

from __future__ import annotations

from launcher.engines.base import DP, PP, Assertion
from launcher.engines.vllm.config import PREFILL_CP

_SIZES, _LARGEST = "cudagraph_capture_sizes", "max_cudagraph_capture_size"

ASSERTIONS = (
    Assertion(
        "PYTORCH_CUDA_ALLOC_CONF~expandable_segments:True @connector",
        "enable-cumem-allocator enable-sleep-mode",
        "incompatible with PYTORCH_CUDA_ALLOC_CONF=expandable_segments",
        why="PyTorch may move memory that the connector has registered",
    ),
    Assertion("enable-eplb", "enable-expert-parallel", "enable_expert_parallel must be True to use EPLB"),
    Assertion("eplb-config.num_redundant_experts", "enable-eplb", "but EPLB is not enabled"),
    Assertion("enable-elastic-ep", "enable-eplb", "Elastic EP is only supported with enable_eplb"),
    Assertion(f"enable-elastic-ep {PP}>1", quote="Elastic EP is not supported with pipeline"),
    Assertion(
        "enable-dbo",
        "all2all-backend=deepep_low_latency|deepep_high_throughput|nixl_ep VLLM_ALL2ALL_BACKEND",
        "Microbatching currently only supports",
        until="0.27.1",
        fix="set all2all-backend to deepep_low_latency or deepep_high_throughput, or remove enable-dbo",
    ),
    Assertion(f"{PREFILL_CP}>1 {DP}>1", quote="PCP does not support data parallelism"),
    Assertion("dcp-comm-backend=a2a", "decode-context-parallel-size>1", "dcp_comm_backend='a2a' requires"),
    Assertion(
        "max-num-seqs>max-num-batched-tokens",
        quote="must be greater than or equal to max_num_seqs",
        fix="raise max-num-batched-tokens to max-num-seqs or more",
    ),
    Assertion(
        "long-prefill-token-threshold>max-model-len", quote="cannot be greater than the max_model_len", since="0.27.1"
    ),
    Assertion(
        "async-scheduling speculative-config.method=ngram|medusa|suffix|mlp_speculator",
        quote="async scheduling is only supported with EAGLE",
    ),
    Assertion(
        "async-scheduling speculative-config.disable_padded_drafter_batch", quote="with disable_padded_drafter_batch"
    ),
    Assertion(f"enable-return-routed-experts {PP}>1", quote="routed-experts is incompatible with pipeline"),
    Assertion("enable-return-routed-experts @connector", quote="routed-experts is incompatible with KV connectors"),
    Assertion("mamba-block-size no-enable-prefix-caching", quote="--mamba-block-size can only be set with"),
    Assertion("attention-backend attention-config.backend", quote="attention_config.backend are mutually"),
    Assertion(f"cudagraph-capture-sizes compilation-config.{_SIZES}", quote=f"{_SIZES} are mutually"),
    Assertion(f"max-cudagraph-capture-size compilation-config.{_LARGEST}", quote=f"{_LARGEST} are mutually"),
    Assertion("enable-auto-tool-choice @frontend!=dynamo", "tool-call-parser", "--enable-auto-tool-choice requires"),
)
