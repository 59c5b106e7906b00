"""The checks of TensorRT-LLM's settings that look at more than one key."""

from collections.abc import Collection, Iterator
from functools import partial

from launcher.checks.benchmark import batch_fits_graph, must_hold
from launcher.checks.parallelism import must_divide_tp
from launcher.checks.transfer import Agreement, settings_agree
from launcher.diagnostics import Diagnostic, Severity, choose_from, plural
from launcher.engines.base import TP, Assertion, Ways, following
from launcher.engines.trtllm.config import CONTEXT_PARALLEL, HOST_CACHE, TrtllmConfig

_TRANSCEIVERS = ("DEFAULT", "UCX", "NIXL", "MOONCAKE", "MPI")
_BUFFER = "cache-transceiver-config.max_tokens_in_buffer"
_RUNTIME = "cache-transceiver-config.transceiver_runtime"
_BLOCK = "kv-cache-config.tokens_per_block"
_DEFAULT_BLOCK = 32
_LARGEST_GRAPH = "cuda-graph-config.max_batch_size"
_refuses = partial(Assertion, by="TensorRT-LLM")
_TRANSCEIVER = "cache-transceiver-config"

#: With no catalogue of its releases, most are warnings.
ASSERTIONS = (
    _refuses("enable-lm-head-tp-in-adp", "enable-attention-dp", severity="error"),
    _refuses("moe-config.backend=WIDEEP", "enable-attention-dp"),
    _refuses(f"{_TRANSCEIVER}.transceiver_runtime=PYTHON {_TRANSCEIVER}.backend!=NIXL|DEFAULT"),
    _refuses(f"{_TRANSCEIVER}.enable_pipelined_transfer", "enable-chunked-prefill"),
    _refuses(f"{_TRANSCEIVER}.enable_pipelined_transfer {_TRANSCEIVER}.kv_cache_bounce_size_mb"),
    _refuses("scheduler-config.capacity_scheduler_policy!=GUARANTEED_NO_EVICT kv-connector-config"),
)


def transceiver(role: TrtllmConfig) -> Iterator[Diagnostic]:
    if role.name == "agg" or not role.ranks_are_known:
        return
    backend = role.find("cache-transceiver-config.backend")
    if not backend:
        message = f"{role.name} has no cache_transceiver_config.backend, so its workers load but move no KV cache"
        fix = "add cache_transceiver_config: {backend: DEFAULT} to both roles"
        yield role.source.error("prefill-decode-mismatch", role.path("cache-transceiver-config"), message, fix)
    elif backend.value not in _TRANSCEIVERS:
        message = f"{backend.key} in {role.name} is {backend.value!r}, which is not a transfer backend of TensorRT-LLM"
        yield role.source.warning("unknown-choice", backend.path, message, choose_from(backend.value, _TRANSCEIVERS))


def transfer_buffer(role: TrtllmConfig) -> Iterator[Diagnostic]:
    """Only the C++ transceiver has this buffer. A model may choose the other, or its own block size."""
    size, block = role.integer(_BUFFER, 0), role.integer(_BLOCK, _DEFAULT_BLOCK)
    if role.name == "agg" or not size or role.get(_RUNTIME) == "PYTHON":
        return
    isl = role.facts.traffic.isl
    fix = f"set {role.key(_BUFFER)} to {-(-max(size, isl) // block) * block}"
    if size % block:
        message = f"{role.show(_BUFFER)} in {role.name} must be a multiple of tokens_per_block, which is {block}"
        yield role.source.warning("conflicting-flags", role.path(_BUFFER), message, fix)
    elif size < isl:
        message = f"{role.show(_BUFFER)} in {role.name} cannot hold a prompt (isl {isl}), "
        message += "so each transfer allocates GPU memory of its own, which is slow and fails with NIXL"
        yield role.source.warning("buffer-too-small", role.path(_BUFFER), message, fix)


def block_size(role: TrtllmConfig) -> Iterator[Diagnostic]:
    if role.integer(_BLOCK).bit_count() > 1:
        message = f"{role.show(_BLOCK)} in {role.name} is not a power of two, which the attention kernels need"
        yield role.source.warning("bad-flag-value", role.path(_BLOCK), message, "use 32, 64 or 128")


def graph_follows(role: TrtllmConfig, changed: Collection[str]) -> Ways:
    is_needed = "max-batch-size" in changed and role.name != "prefill" and not _largest_listed_graph(role)
    return following(role, _LARGEST_GRAPH, role.integer("max-batch-size", 0)) if is_needed else []


def graph_sizes(role: TrtllmConfig) -> Iterator[Diagnostic]:
    name = _LARGEST_GRAPH
    listed, largest = _largest_listed_graph(role), role.integer(name, 0)
    if listed and largest not in (0, listed):
        message = f"{role.show(name)} in {role.name} must be the largest of batch_sizes, which is {listed}"
        yield role.source.warning("conflicting-flags", role.path(name), message, f"remove {role.key(name)}")


def graph_holds_load(role: TrtllmConfig) -> Iterator[Diagnostic]:
    flag, graph = "cuda-graph-config.batch_sizes", _largest_listed_graph(role)
    if not graph:
        flag, graph = _LARGEST_GRAPH, role.integer(_LARGEST_GRAPH, 0)
    return batch_fits_graph(role, flag, graph, role.attention_dp, role.integer("max-batch-size", 0))


def _largest_listed_graph(role: TrtllmConfig) -> int:
    sizes = role.get("cuda-graph-config.batch_sizes")
    return max((size for size in sizes if isinstance(size, int)), default=0) if isinstance(sizes, list) else 0


def experts(role: TrtllmConfig) -> Iterator[Diagnostic]:
    if not role.ranks_are_known or role.integer(CONTEXT_PARALLEL) > 1:
        return
    ep, tp = "moe-expert-parallel-size", "moe-tensor-parallel-size"
    if role.integer(ep, 0) and role.integer(tp, 0) and role.integer(ep) * role.integer(tp) != role.tp:
        message = f"in {role.name}, {role.show(ep)} x {role.show(tp)} must equal {role.key(TP)} {role.tp}"
        fix = f"remove {role.key(tp)}, and TensorRT-LLM derives it"
        yield role.source.error("parallelism", role.path(tp), message, fix)
    else:
        yield from must_divide_tp(role, ep)
        yield from must_divide_tp(role, tp)


def token_budget(role: TrtllmConfig) -> Iterator[Diagnostic]:
    """A prompt that is not split must fit in one batch. If the recipe does not say, an image may split prompts."""
    if role.name != "decode" and not role.on("enable-chunked-prefill"):
        isl, fix = role.facts.traffic.isl, "set enable_chunked_prefill: true"
        severity: Severity = "error" if role.spec.args.get("enable_chunked_prefill") is False else "warning"
        yield from must_hold(role, "max-num-tokens", isl, f"a request (isl {isl})", fix, severity)


def decode_budget(role: TrtllmConfig) -> Iterator[Diagnostic]:
    """A full batch verifies all of its draft tokens in one step."""
    drafts = role.integer("speculative-config.max_draft_len", 0)
    drafts = drafts or role.integer("speculative-config.num_nextn_predict_layers", 0)
    need = role.integer("max-batch-size", 0) * (1 + drafts)
    if role.name == "decode" and drafts and 0 < role.tokens("max-num-tokens") < need:
        message = f"{role.show('max-num-tokens')} in decode cannot hold a full batch: "
        message += f"{role.show('max-batch-size')} with {plural(drafts, 'draft token')} each takes {need:,}"
        fix = f"raise {role.key('max-num-tokens')} to {need}, or lower {role.key('max-batch-size')}"
        yield role.source.warning("buffer-too-small", role.path("max-num-tokens"), message, fix)


def cache_budget(role: TrtllmConfig) -> Iterator[Diagnostic]:
    isl, osl, _ = role.facts.traffic
    need = role.context_needed(isl, osl)
    return must_hold(role, "kv-cache-config.max_tokens", need, f"a request (isl {isl})", severity="warning")


def host_cache_without_reuse(role: TrtllmConfig) -> Iterator[Diagnostic]:
    if role.name != "decode" and role.number(HOST_CACHE) and role.get("kv-cache-config.enable_block_reuse") is False:
        key = role.key(HOST_CACHE)
        message = f"{role.name} sets {key} with enable_block_reuse: false, so the host cache is never reused"
        fix = f"set enable_block_reuse: true, or remove {role.key(HOST_CACHE)}"
        yield role.source.warning("cache-tier-off", role.path(HOST_CACHE), message, fix)


def same_settings(prefill: TrtllmConfig, decode: TrtllmConfig) -> Iterator[Diagnostic]:
    return settings_agree(
        prefill,
        decode,
        Agreement("kv-cache-config.tokens_per_block", "block size"),
        Agreement("kv-cache-config.dtype", "KV cache dtype", default="auto"),
        Agreement("cache-transceiver-config.backend", "transfer backend"),
        Agreement(_RUNTIME, "transceiver", "warning"),
    )
