"""The checks of TensorRT-LLM's settings that look at more than one key."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.benchmark import must_hold, request_tokens
from launcher.checks.parallelism import must_divide_tp
from launcher.checks.transfer import Agreement, settings_agree
from launcher.diagnostics import Diagnostic, choose_from
from launcher.engines.base import TP
from launcher.engines.trtllm.config import CONTEXT_PARALLEL, HOST_CACHE, TrtllmConfig

_TRANSCEIVERS = ("DEFAULT", "UCX", "NIXL", "MOONCAKE", "MPI")


def transceiver(role: TrtllmConfig) -> Iterator[Diagnostic]:
    if role.name == "agg" or not role.ranks_are_known:
        return
    backend = role.find("cache-transceiver-config.backend")
    if backend and backend.value not in _TRANSCEIVERS:
        message = f"{backend.key} in {role.name} is {backend.value!r}, which is not a transfer backend of TensorRT-LLM"
        yield role.source.warning("unknown-choice", backend.path, message, choose_from(backend.value, _TRANSCEIVERS))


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
    """A prompt that is not split must fit in one batch. It is a warning, as an image may split prompts by default."""
    if role.name != "decode" and not role.on("enable-chunked-prefill"):
        isl = request_tokens(role.build)[0]
        yield from must_hold(
            role, "max-num-tokens", isl, f"a request (isl {isl})", "set enable_chunked_prefill: true", "warning"
        )


def host_cache_without_reuse(role: TrtllmConfig) -> Iterator[Diagnostic]:
    if role.name != "decode" and role.number(HOST_CACHE) and role.get("kv-cache-config.enable_block_reuse") is False:
        message = (
            f"{role.name} sets {role.key(HOST_CACHE)} with enable_block_reuse: false, so the host cache is never reused"
        )
        fix = f"set enable_block_reuse: true, or remove {role.key(HOST_CACHE)}"
        yield role.source.warning("cache-tier-off", role.path(HOST_CACHE), message, fix)


def same_settings(prefill: TrtllmConfig, decode: TrtllmConfig) -> Iterator[Diagnostic]:
    return settings_agree(
        prefill,
        decode,
        Agreement("kv-cache-config.tokens_per_block", "block size"),
        Agreement("kv-cache-config.dtype", "KV cache dtype", default="auto"),
        Agreement("cache-transceiver-config.backend", "transfer backend"),
    )


def both_transfer(prefill: TrtllmConfig, decode: TrtllmConfig) -> Iterator[Diagnostic]:
    for role, other in ((prefill, decode), (decode, prefill)):
        if "cache-transceiver-config" in other and "cache-transceiver-config" not in role:
            message = (
                f"{other.name} has cache_transceiver_config but {role.name} does not, "
                "so the KV cache cannot be transferred"
            )
            fix = f"copy cache_transceiver_config to {role.name}"
            yield role.source.error("prefill-decode-mismatch", role.block, message, fix)
