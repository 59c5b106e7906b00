"""The combinations of settings that SGLang refuses as it starts. `Assertion` says how to read and add a row."""

from launcher.engines.base import EP, PP, TP, Assertion
from launcher.engines.sglang.checks import POOL
from launcher.engines.sglang.config import DECODE_OFFLOAD, HICACHE, STORE_BACKEND, TRANSFER_BACKEND

_ALGORITHM = "speculative-algorithm"
_EAGLE = f"{_ALGORITHM}=EAGLE|EAGLE3|NEXTN|STANDALONE"
_TREE = f"speculative-eagle-topk>1 {_EAGLE}"
_RADIX = "disaggregation-decode-enable-radix-cache @role=decode"
_HOST_POOL = "disaggregation-decode-retraction-backup=host_pool"
_BUFFER_ONLY = f"hicache-host-memory-mode=buffer_only {HICACHE}"
_DCP = "decode-context-parallel-size>1"
_A2A, _RUNNER, _TBO = "moe-a2a-backend", "moe-runner-backend", "enable-two-batch-overlap"
_CUTEDSL = f"{_RUNNER}=flashinfer_cutedsl"
_WITHOUT_CUTEDSL = f"remove {_A2A} and set {_RUNNER} to flashinfer_cutlass"
_EXPANDABLE = "PYTORCH_CUDA_ALLOC_CONF~expandable_segments:True"

_DISAGGREGATION = (
    *(
        Assertion(f"{_RADIX} {_ALGORITHM}={names}", quote="radix-cache is incompatible with speculative", until=last)
        for names, last in (
            ("DSPARK", "0.5.20"),
            ("EAGLE|EAGLE3|NEXTN", "0.5.22"),
            ("DFLASH|NGRAM|STANDALONE", "0.5.23"),
        )
    ),
    Assertion(f"{_RADIX} enable-hisparse", quote="radix-cache is incompatible with --enable-hisparse"),
    Assertion(f"{_RADIX} {TRANSFER_BACKEND}=fake", quote="incompatible with --disaggregation-transfer-backend fake"),
    Assertion(f"{TRANSFER_BACKEND}=fake @role=prefill", quote="does not support 'fake' as the transfer"),
    Assertion(
        f"SGLANG_DISAGG_STAGING_BUFFER {TRANSFER_BACKEND}!=mooncake|mooncake_tcp|nixl @role!=agg",
        quote="SGLANG_DISAGG_STAGING_BUFFER requires disaggregation_transfer_backend",
    ),
    Assertion(
        f"SGLANG_DISAGG_STAGING_BUFFER {TRANSFER_BACKEND}=nixl @role!=agg",
        quote="SGLANG_DISAGG_STAGING_BUFFER requires disaggregation_transfer_backend",
        until="0.5.11",
    ),
    Assertion(f"{_HOST_POOL} @role!=decode", quote="host_pool is only supported on a PD decode"),
    Assertion(f"{_HOST_POOL} {_DCP} @role=decode", quote="host_pool does not support --dcp-size"),
    Assertion(f"{_HOST_POOL} {DECODE_OFFLOAD} @role=decode", quote="retraction-backup=host_pool are mutually"),
    Assertion("enable-pdmux @role!=agg", quote="not compatible with disaggregation mode"),
    Assertion(f"{_EXPANDABLE} MOONCAKE_PROTOCOL=efa @role!=agg", quote="enables expandable_segments, which is"),
    Assertion(f"{POOL}=True|true|NVLINK|BAREX MOONCAKE_PROTOCOL=efa", quote="incompatible with MOONCAKE_PROTOCOL=efa."),
)
_CACHES = (
    Assertion(
        "enable-hisparse @role!=decode", "disable-radix-cache", "sparse attention currently requires --disable-radix"
    ),
    Assertion(_BUFFER_ONLY, STORE_BACKEND, "buffer_only requires a storage"),
    Assertion(f"{_BUFFER_ONLY} hicache-write-policy=write_back", quote="buffer_only does not support --hicache-write"),
    Assertion(f"{STORE_BACKEND} {HICACHE} {_DCP}", quote="(L3) with --dcp-size > 1"),
    Assertion(f"enable-lmcache {HICACHE}", quote="--enable-lmcache and --enable-hierarchical-cache are"),
    Assertion("enable-lmcache disable-radix-cache", quote="--enable-lmcache requires radix cache"),
    Assertion(f"enable-lmcache {_ALGORITHM}", quote="RadixCache does not yet support speculative"),
    Assertion("enable-lmcache @dp-attention", quote="RadixCache does not yet support DP attention"),
    Assertion("enable-lmcache @role!=agg", quote="supports colocated prefill/decode scheduling only"),
    Assertion(f"enable-unified-cache-external-linker {HICACHE}", quote="linker and --enable-hierarchical-cache"),
    Assertion(
        "mamba-radix-cache-strategy=extra_buffer_lazy @role=prefill",
        "disable-radix-cache",
        "extra_buffer_lazy unsupported under PD",
        fix="set mamba-radix-cache-strategy to extra_buffer",
    ),
    Assertion(
        "enable-mamba-cache-stochastic-rounding", "mamba-ssm-dtype=float16", "SSM cache requires --mamba-ssm-dtype"
    ),
    Assertion("enable-linear-replayssm @role!=agg", quote="replayssm is not supported under PD"),
    Assertion("enable-linear-replayssm-spec @role=prefill", quote="is not supported on a PD prefill server"),
    Assertion(f"{_EXPANDABLE} enable-memory-saver", by="torch_memory_saver"),
)
_SPECULATION = (
    Assertion(f"{_ALGORITHM}=STANDALONE @dp-attention", quote="standalone speculative decoding does not support dp"),
    Assertion(f"{_ALGORITHM}=NGRAM @dp-attention", quote="ngram speculative decoding does not support dp"),
    Assertion(f"{_ALGORITHM}=DFLASH @dp-attention", quote="DFLASH speculative decoding does not support dp"),
    Assertion(f"{_ALGORITHM}=DFLASH {PP}>1", quote="DFLASH speculative decoding only supports pp_size"),
    Assertion(f"{_ALGORITHM}=DFLASH", "speculative-draft-model-path", "DFLASH speculative decoding requires setting"),
    Assertion(f"{_ALGORITHM}=DSPARK @dp-attention", "enable-dp-lm-head", "DSpark with dp attention requires --enable"),
    Assertion(
        f"speculative-num-draft-tokens {_EAGLE}",
        "speculative-num-steps speculative-adaptive",
        "speculative_eagle_topk is None and",
    ),
    Assertion(
        f"speculative-eagle-topk {_EAGLE}",
        "speculative-num-steps speculative-adaptive",
        "speculative_eagle_topk is None and",
    ),
    Assertion(f"{_TREE} @decode-attention=trtllm_mha", quote="trtllm_mha backend only supports topk = 1"),
    Assertion(
        f"{_TREE} page-size>1 attention-backend!=flashinfer|fa3|triton",
        quote="speculative_eagle_topk > 1 with page_size > 1",
    ),
    Assertion(f"{_TREE} speculative-use-rejection-sampling", quote="rejection-sampling requires --speculative-eagle"),
    Assertion(f"attention-backend=flex_attention {_ALGORITHM}", quote="not supported with Flex Attention"),
)
_EXPERTS = (
    Assertion(
        _TBO,
        f"{_A2A} enable-dp-attention attn-dp-size>1 enable-prefill-cp",
        "When enabling two batch overlap",
        fix=f"set {_A2A}, or remove {_TBO}",
    ),
    Assertion(f"{_TBO} enable-dp-attention", _A2A, "When enabling two batch overlap", until="0.5.14"),
    Assertion(f"{_TBO} {_A2A}=deepep_v2", quote="has not implemented the TBO/SBO", fix=f"remove {_TBO}"),
    Assertion(f"{_TBO} {_A2A}=megamoe", quote="megamoe has no two-batch", fix=f"remove {_TBO}"),
    Assertion(f"enable-eplb {TP}>1", f"{EP}>1 {_A2A}", "ep_size > 1"),
    Assertion(f"{_A2A}=flashinfer", "enable-dp-attention attn-dp-size>1", "MoE A2A is only supported with dp_size"),
    Assertion(f"{_A2A}=pplx deepep-mode=normal", quote="'pplx' only supports low-latency"),
    # In low-latency mode a prefill's chunks outgrow DeepEP's buffer.
    *(
        Assertion(
            f"deepep-mode=normal {_A2A}=deepep {_CUTEDSL} {role}", quote="only supports DeepEP low_latency", fix=fix
        )
        for role, fix in (("@role=decode", "set deepep-mode to low_latency"), ("@role!=decode", _WITHOUT_CUTEDSL))
    ),
    Assertion(
        f"{_A2A}!=none|deepep|flashinfer|flashinfer_nvlink_one_sided {_CUTEDSL}",
        quote="cutedsl supports moe_a2a_backend=",
        fix=_WITHOUT_CUTEDSL,
    ),
    *(
        Assertion(
            f"{EP}>1 {TP}>{EP} {_RUNNER}={name}",
            quote="expert parallel size must be 1 or the same",
            since=first,
            fix=f"set {EP} to 1, or set {EP} to {TP}",
        )
        for name, first in (("flashinfer_cutlass", ""), ("flashinfer_cutedsl", "0.5.11"))
    ),
    # These runners are only fused functions, and there is one for each pair of runner and dispatcher that works.
    Assertion(
        f"{_A2A}=deepep|mooncake|nixl|mori|pplx "
        f"{_RUNNER}=flashinfer_trtllm|flashinfer_trtllm_routed|flashinfer_mxfp4|marlin",
        by="SGLang's MoE runner",
        why="that runner has no kernel for this dispatcher",
        fix=f"remove {_A2A}",
    ),
    Assertion(f"{_RUNNER}=cutlass quantization=fp8|mxfp8 {EP}>1", quote="Cutlass MoE is only supported with ep_size"),
    Assertion(
        f"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK>1024 {_A2A}=deepep",
        quote="num_max_dispatch_tokens_per_rank <= 1024",
        why="DeepEP takes at most 1024",
        fix="set SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK to 1024 or less",
    ),
    Assertion("dwdp-size>1 @role=decode", quote="DWDP requires --disaggregation-mode"),
    Assertion(f"dwdp-size>1 {_ALGORITHM}", quote="DWDP does not support speculative"),
)
_OTHERS = (
    Assertion("disable-cuda-graph-padding enable-torch-compile", by="SGLang", severity="error"),
    Assertion("@decode-attention=fa3 @gpu=b200|b300|gb200|gb300", quote="v3 Backend requires SM>=80 and SM<=90"),
    Assertion("@decode-attention=trtllm_mla @gpu=a100|h100|h200", quote="MLA backend is only supported on Blackwell"),
    Assertion("@decode-attention=trtllm_mla kv-cache-dtype=fp8_e5m2", quote="MLA backend only supports kv-cache-dtype"),
    Assertion("enable-prefill-cp", "cp-strategy", "--cp-strategy must be set"),
    Assertion("dcp-comm-backend=a2a|fi_a2a", _DCP, "only affects the decode context-parallel"),
    Assertion(
        "enable-priority-scheduling schedule-policy!=fcfs|lof", quote="To use priority scheduling", until="0.5.23"
    ),
    Assertion("retraction-policy=priority", "enable-priority-scheduling", "--retraction-policy priority requires"),
    Assertion("export-metrics-to-file", "export-metrics-to-file-dir", "--export-metrics-to-file-dir is required"),
    Assertion(
        "enable-tokenizer-batch-encode enable-dynamic-batch-tokenizer", quote="Cannot enable both --enable-tokenizer"
    ),
)
ASSERTIONS = (*_DISAGGREGATION, *_CACHES, *_SPECULATION, *_EXPERTS, *_OTHERS)
