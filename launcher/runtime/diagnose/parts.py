"""The engines' source trees: which part of an engine a frame belongs to, and the flags that turn that part on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from launcher.runtime.diagnose.settings import RecipeSetting, Settings
from launcher.runtime.diagnose.signature import matches
from launcher.values import Value

_PACKAGE = re.compile(r"/(sglang|vllm|tensorrt_llm|dynamo)/(?!python/)")
#: What a flag's name has besides the name of its feature.
_AFFIXES = re.compile(r"\Aenable-|-(?:backend|config|path|size|policy|class|cls)\Z")


class Part(Value):
    title: str
    #: Its frames match this, as `file:function`, and so do the messages that name it.
    pattern: str
    #: It runs only if one of these flags is set. The first is the usual one.
    switches: str = ""
    #: It always runs, and these flags choose how.
    choices: str = ""
    #: Something else to try.
    other: str = ""

    def is_off(self, settings: Settings | None) -> bool:
        return bool(self.switches and settings and settings.are_whole and not settings.named(self.switches.split()))

    def remedies(self, settings: Settings | None) -> Iterator[str]:
        if switches := self.switches.split():
            named = dict.fromkeys(one.name for one in settings.named(switches)) if settings else ()
            yield f"run without {' and '.join(named or switches[:1])}"
        if choices := self.choices.split():
            named = dict.fromkeys(one.name for one in settings.named(choices)) if settings else ()
            yield f"try another {' or '.join(dict.fromkeys((*named, *choices[:2])))}"
        if self.other:
            yield self.other


def _word(text: str) -> str:
    return rf"(?<![a-z])(?:{text})(?![a-z])"


_HICACHE = "enable-hierarchical-cache"
_DECODE_OFFLOAD = "disaggregation-decode-enable-offload-kvcache"
_DECODE_RADIX = "disaggregation-decode-enable-radix-cache"
_MOE = "moe-runner-backend moe-a2a-backend deepep-mode"
#: Of two that have a frame, the earlier is the narrower.
_SGLANG = (
    Part("decode's offload to host memory", r"kvcache_offload", _DECODE_OFFLOAD),
    Part("the cache's split by layers", r"layer.split", "enable-dsa-cache-layer-split"),
    Part("HiSparse", r"hisparse", "enable-hisparse"),
    Part("LMCache", r"lmcache", "enable-lmcache"),
    Part(
        "HiCache's store",
        r"mem_cache/storage/|mooncake.store|hicache_storage|storage_(?:backend|prefetch)",
        f"hicache-storage-backend {_DECODE_OFFLOAD}",
        other="if the store was only out of reach, read logs/mooncake_master.out and launch again",
    ),
    Part(
        "HiCache",
        r"hicache|hiradix|hi_mamba|cache_controller|pool_host|l2_transfer",
        f"{_HICACHE} {_DECODE_OFFLOAD}",
        "hicache-io-backend hicache-mem-layout hicache-write-policy",
    ),
    Part("decode's context parallelism", _word("dcp"), "dcp-size decode-context-parallel-size"),
    Part(
        "prefill's context parallelism",
        r"layers/cp/|" + _word("(?:nsa|dsa|attn|prefill)_cp|cp_utils"),
        "enable-prefill-cp enable-*prefill-context-parallel attn-cp-size attention-context-parallel-size",
    ),
    Part(
        "speculative decoding",
        r"speculative|_(?:nextn|mtp)\.py|" + _word("eagle3?|dflash|dspark|draft"),
        "speculative-algorithm speculative-algo",
    ),
    Part("LoRA", _word("lora"), "enable-lora lora-paths"),
    Part("the overlap of two batches", r"two_batch_overlap|" + _word("tbo"), "enable-two-batch-overlap"),
    Part("the overlap within a batch", r"single_batch_overlap|" + _word("sbo"), "enable-single-batch-overlap"),
    Part("the balancing of experts", r"/eplb/", "enable-eplb init-expert-location ep-num-redundant-experts"),
    Part("pipeline parallelism", r"scheduler_pp_mixin", "pp-size pipeline-parallel-size"),
    Part("the memory saver", r"memory_saver", "enable-memory-saver"),
    Part(
        "deterministic inference",
        r"batch_invariant|deterministic.(?:inference|attention|sampling)",
        "enable-deterministic-inference rl-on-policy-target",
    ),
    Part("the offload of weights", r"/offloader\.py", "cpu-offload-gb offload-*"),
    Part("the publisher of KV events", r"kv_events", "kv-events-config kv-events"),
    Part(
        "the retraction of requests",
        r"retract|(?:offload|load)_kv_cache|(?:get|load)_cpu_copy",
        other="lower max-running-requests, or raise num-reserved-decode-tokens, so that the KV cache does not fill",
    ),
    Part(
        "the cache of Mamba states",
        r"mamba.(?:radix|pool|cache|slot|checkpoint)",
        choices="max-mamba-cache-size mamba-scheduler-strategy mamba-radix-cache-strategy mamba-full-memory-ratio",
        other="lower max-running-requests",
    ),
    Part("linear attention", r"attention/(?:linear|mamba|fla)/|linear_attn", choices="linear-attn-backend"),
    Part(
        "the dispatch to experts",
        r"token_dispatcher/(?!standard)|deep_?ep(?!_to_)",
        choices=_MOE,
    ),
    Part("the experts' kernels", r"layers/moe/|moe_?runner|/fused_moe|_moe\.py:(?!forward)", choices=_MOE),
    Part(
        "DeepGEMM's compiling ahead",
        r"deep_gemm_wrapper/compile_utils\.py:(?:_compile|_maybe_compile|execute)|DeepGEMM (?:JIT |warm)",
        other="set SGLANG_JIT_DEEPGEMM_PRECOMPILE=0",
    ),
    Part("DeepGEMM", r"deep_?gemm", other="set SGLANG_ENABLE_JIT_DEEPGEMM=0"),
    Part("FlashInfer's tuning of kernels", r"flashinfer_autotune", other="set disable-flashinfer-autotune: true"),
    Part(
        "the fused all-reduce",
        r"flashinfer_comm_fusion",
        other="set enforce-disable-flashinfer-allreduce-fusion: true",
    ),
    Part("symmetric memory", r"pynccl_allocator|symm_mem", "enable-symm-mem enable-torch-symm-mem"),
    Part("the custom all-reduce", r"custom_all_reduce", other="set disable-custom-all-reduce: true"),
    Part(
        "sparse attention",
        r"attention/[dn]sa[/_]",
        choices="dsa-prefill-backend dsa-decode-backend nsa-*-backend kv-cache-dtype",
    ),
    Part(
        "the attention backend",
        r"layers/attention/|attention_backend",
        choices="attention-backend kv-cache-dtype *-attention-backend page-size",
    ),
    Part("DP attention", r"dp_attention|dp_attn|mlp_sync", "enable-dp-attention attn-dp-size"),
    Part("quantization", r"layers/quantization/(?!unquant)", choices="quantization fp8-gemm-backend fp4-gemm-backend"),
    Part("torch.compile", r"/torch/_(?:inductor|dynamo)/|torch_compile", "enable-torch-compile"),
    Part(
        "prefill's CUDA graphs",
        r"piecewise|prefill_cuda_graph",
        other="set disable-prefill-cuda-graph: true (in older releases disable-piecewise-cuda-graph)",
    ),
    Part("the CUDA graphs", r"(?:cuda|cpu)_graph_runner|captur\w+ cuda graph", other="set disable-cuda-graph: true"),
    Part(
        "the transfer of KV", r"disaggregation/\w+/(?:conn|staging\w*)\.py", choices="disaggregation-transfer-backend"
    ),
    Part("the radix cache", r"radix_cache\.py|/unified_cache/", other="set disable-radix-cache: true"),
    Part("the pools for sliding windows", r"/swa_\w+\.py", other="set disable-hybrid-swa-memory: true"),
    Part("the overlap of scheduling", r"overlap_utils|overlap_thread", other="set disable-overlap-schedule: true"),
    Part("the server's own warm-up", r"server_warmup|disaggregation warmup", other="set skip-server-warmup: true"),
    Part("structured output", r"/constrained/", choices="grammar-backend"),
    Part("the parser of tool calls", r"/function_call/", choices="tool-call-parser"),
    Part("sampling", r"layers/sampler\.py", choices="sampling-backend"),
    Part("the loading of weights", r"model_loader/\w*(?:utils|loader)\.py", choices="load-format quantization"),
)
_VLLM = (
    Part("speculative decoding", r"spec_decode|_(?:mtp|eagle3?)\.py", "speculative-config* spec-*"),
    Part("the offload of KV", r"kv_offload|offloading", choices="kv-transfer-config kv-offloading-*"),
    Part("the KV connector", r"kv_transfer/|kv_connector", choices="kv-transfer-config connector engine.connector"),
    Part("decode's context parallelism", _word("dcp"), "decode-context-parallel-size dcp"),
    Part("LoRA", _word("lora"), "enable-lora"),
    Part("the overlap of two batches", r"ubatch", "enable-dbo ubatch-size"),
    Part("the balancing of experts", _word("eplb"), "enable-eplb"),
    Part("sleep mode", r"cumem|sleep_mode", "enable-sleep-mode enable-cumem-allocator"),
    Part("the publisher of KV events", r"kv_events", "kv-events-config kv-events"),
    Part("the dispatch to experts", r"all2all|prepare_finalize|/deep_ep/", choices="all2all-backend"),
    Part("the experts' kernels", r"fused_moe", choices="moe-backend all2all-backend enable-expert-parallel"),
    Part("DeepGEMM", r"deep_gemm", other="set VLLM_USE_DEEP_GEMM=0"),
    Part("the custom all-reduce", r"custom_all_reduce", other="set disable-custom-all-reduce: true"),
    Part(
        "the fusion of kernels",
        r"/compilation/.*fusion",
        other="turn that fusion off, in compilation-config's pass_config",
    ),
    Part("Mamba's layers", r"mamba", choices="mamba-cache-mode mamba-backend"),
    Part(
        "the attention backend", r"attention/", choices="attention-backend kv-cache-dtype attention-config* block-size"
    ),
    Part("quantization", r"layers/quantization/", choices="quantization linear-backend"),
    Part(
        "compilation and CUDA graphs",
        r"/compilation/|cudagraph|/torch/_(?:inductor|dynamo)/",
        choices="compilation-config",
        other="set enforce-eager: true",
    ),
    Part("asynchronous scheduling", r"async_scheduler", other="set no-async-scheduling: true"),
    Part("structured output", r"structured_output", choices="structured-outputs-config"),
    Part("the parser of tool calls", r"tool_parsers", choices="tool-call-parser dyn-tool-call-parser"),
    Part("the loading of weights", r"model_loader/", choices="load-format quantization"),
)
_TRTLLM = (
    Part("speculative decoding", r"/speculative/", "speculative-config"),
    Part("the transfer of KV", r"transceiver|/disaggregation/", choices="cache-transceiver-config"),
    Part("the experts' kernels", r"fused_moe", choices="moe-config"),
    Part("the attention backend", r"attention_backend/", choices="attn-backend kv-cache-config"),
    Part("the KV cache", r"resource_manager|kv_cache_manager", choices="kv-cache-config"),
    Part("the CUDA graphs", r"cuda_graph_runner", choices="cuda-graph-config"),
    Part("the tuning of kernels", r"autotuner", other="set enable_autotuner: false"),
)
#: By the name of each engine's package. With no frame and no recipe, the first is taken.
PARTS = {"sglang": _SGLANG, "vllm": _VLLM, "tensorrt_llm": _TRTLLM}
_TITLES = dict(zip(PARTS, ("SGLang", "vLLM", "TensorRT-LLM")))


def package_of(frame: str) -> str:
    """Return the engine, or `dynamo`, whose code a frame is in. Dynamo has a folder named after each engine."""
    found = _PACKAGE.findall(frame)
    return "dynamo" if re.search(r"/dynamo/(?:sglang|vllm|trtllm|common)/", frame) else found[-1] if found else ""


def engine_in(frames: Sequence[str]) -> str:
    return next((package for package in map(package_of, reversed(frames)) if package in PARTS), "")


def last_own_frame(frames: Sequence[str]) -> str | None:
    """Return the last one in an engine's or Dynamo's code, or else the very last."""
    last = next(filter(package_of, reversed(frames)), frames[-1] if frames else None)
    return last and within_package(last).lstrip("/")


def title_of(engine: str) -> str:
    return _TITLES.get(engine, "the engine")


def within_package(frame: str) -> str:
    """Leave out where the package is installed, since a folder's name may look like a part's."""
    package = package_of(frame)
    if package:
        return frame[frame.rindex(f"/{package}/") :]
    return "/" + frame.rpartition("-packages/")[2] if "-packages/" in frame else "/" + frame.rpartition("/")[2]


def parts_at(frames: Sequence[str], said: Sequence[str], settings: Settings | None) -> list[Part]:
    """Return the parts that a failure is in, the likeliest first. Those that the recipe leaves off are not.

    `said` is the error, and then the lines beside it.
    """
    if frames and not engine_in(frames):
        return []
    known = _parts_of(frames, settings)
    flags = [_part_named_by(one) for one in settings.own if one.is_of_a_program] if settings else []

    def named_in(text: str) -> list[Part]:
        return [part for part in known if matches(part.pattern, text)]

    found = named_in(said[0])
    for frame in map(within_package, reversed(frames)):
        name = frame.rpartition("/")[2]
        found += named_in(frame) or [part for part in flags if part and matches(part.pattern, name)]
    return list(dict.fromkeys([*found, *(part for text in said[1:] for part in named_in(text))]))


def switched_on(frames: Sequence[str], settings: Settings) -> list[RecipeSetting]:
    """Return a flag for each optional part that the recipe turns on."""
    flags = (settings.named(part.switches.split()) for part in _parts_of(frames, settings))
    return list(dict.fromkeys(one for own in flags for one in own[:1] if one.value != "1"))


def _parts_of(frames: Sequence[str], settings: Settings | None) -> list[Part]:
    stated = settings.named(["engine", "engine.type"]) if settings else []
    table = PARTS.get(engine_in(frames) or (stated[0].value if stated else next(iter(PARTS))), ())
    return [part for part in table if not part.is_off(settings)]


def _part_named_by(flag: RecipeSetting) -> Part | None:
    """Engines name a feature's files and functions after its flag, so a part need not be in the tables."""
    stem = _AFFIXES.sub("", flag.name)
    if flag.name.startswith(("disable-", "no-")) or not re.fullmatch(r"[a-z0-9]+(?:-[a-z0-9]+)+|[a-z]{7,}", stem):
        return None
    # One word is the name of many things, unless a file's name starts with it.
    pattern = _word(stem.replace("-", "_")) if "-" in stem else rf"\A{stem}[_.]"
    title = f"the code for {flag.name}"
    return Part(title, pattern, flag.name) if flag.value == "true" else Part(title, pattern, choices=flag.name)
