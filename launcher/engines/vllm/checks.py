"""The checks that only vLLM needs."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.checks.benchmark import must_hold, request_tokens
from launcher.checks.parallelism import ranks_fill_nodes
from launcher.checks.store import segment_size
from launcher.checks.transfer import KV_DTYPE, QUANTIZATION, SERVED_NAME, Agreement, settings_agree
from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP
from launcher.engines.vllm.config import TRANSFER_CONFIG, VllmConfig

#: vLLM turns these on unless it gets their `no-` form.
_ON_BY_DEFAULT = ("enable-prefix-caching", "enable-chunked-prefill")


def false_is_not_off(role: VllmConfig) -> Iterator[Diagnostic]:
    for key, value, path in role.written:
        name = key.replace("_", "-")
        if value is False and name in _ON_BY_DEFAULT and f"no-{name}" not in role:
            message = f"{key}: false in {role.name} only leaves the flag out, and vLLM has it on by default"
            yield role.source.warning("no-effect", path, message, f"write no-{name}: true")


def ranks_over_nodes(role: VllmConfig) -> Iterator[Diagnostic]:
    return ranks_fill_nodes(role, needs_every_gpu=role.integer(DP) > 1)


def token_budget(role: VllmConfig) -> Iterator[Diagnostic]:
    """A prompt that is not split must fit in one batch."""
    if role.on("no-enable-chunked-prefill"):
        isl = request_tokens(role.build)[0]
        what = role.context_flag if role.context_flag in role else f"a request (isl {isl})"
        yield from must_hold(
            role, "max-num-batched-tokens", role.context_length or isl, what, "remove no-enable-chunked-prefill"
        )


def offload_without_reuse(role: VllmConfig) -> Iterator[Diagnostic]:
    size = "kv-offloading-size"
    if role.number(size) and role.on("no-enable-prefix-caching"):
        message = (
            f"{role.name} sets {role.key(size)} with no-enable-prefix-caching, so the offloaded blocks are never reused"
        )
        fix = f"remove no-enable-prefix-caching or {role.key(size)}"
        yield role.source.warning("cache-tier-off", role.path(size), message, fix)


def store_segment(role: VllmConfig) -> Iterator[Diagnostic]:
    return segment_size(role, role.store_setting("global_segment_size"), r"[0-9.]+ *([kmg]?b)?", "bytes, KB, MB or GB")


def graph_sizes(role: VllmConfig) -> Iterator[Diagnostic]:
    sizes = role.first("cudagraph-capture-sizes", "compilation-config.cudagraph_capture_sizes")
    largest = role.first("max-cudagraph-capture-size", "compilation-config.max_cudagraph_capture_size")
    if not (sizes and largest and isinstance(sizes.value, list)) or role.on("enforce-eager"):
        return
    most = role.integer("max-num-batched-tokens", 1 << 60)
    listed = max((size for size in sizes.value if isinstance(size, int) and size <= most), default=0)
    if listed and isinstance(largest.value, int) and min(largest.value, most) != listed != largest.value:
        message = (
            f"{largest.key} is {largest.value} in {role.name}, but vLLM wants the largest of {sizes.key}, {listed}"
        )
        yield role.source.warning("conflicting-flags", largest.path, message, f"remove {largest.key}")


def has_connector(role: VllmConfig) -> Iterator[Diagnostic]:
    if role.name != "agg" and role.build.under_dynamo and not (role.has_connector or role.has_settings_file):
        message = f"{role.name} has no KV connector, so no KV cache can move from prefill to decode"
        where = role.path("connector") if "connector" in role else ("engine", "connector")
        yield role.source.warning("connector", where, message, "set connector: nixl, or write kv-transfer-config")


def same_settings(prefill: VllmConfig, decode: VllmConfig) -> Iterator[Diagnostic]:
    return settings_agree(prefill, decode, Agreement("block-size", "block size"), KV_DTYPE, SERVED_NAME, QUANTIZATION)


def same_connector(prefill: VllmConfig, decode: VllmConfig) -> Iterator[Diagnostic]:
    names = [role.connector_names for role in (prefill, decode)]
    if all(names) and not names[0] & names[1]:
        sends, takes = (" + ".join(sorted(side)) for side in names)
        message = f"kv-transfer-config names the connector {sends} in prefill and {takes} in decode"
        written = decode if decode.first(TRANSFER_CONFIG, "connector") else prefill
        where = written.path(TRANSFER_CONFIG, "connector")
        yield decode.source.error("prefill-decode-mismatch", where, message, "use the same kv_connector in both roles")


def connector_role(role: VllmConfig) -> Iterator[Diagnostic]:
    if TRANSFER_CONFIG not in role:
        return
    config = next(iter(role.connectors), {})
    written, right = config.get("kv_role"), {"prefill": "kv_producer", "decode": "kv_consumer"}.get(role.name)
    if config.get("kv_connector") and written not in (
        "kv_both",
        *([right] if right else ["kv_producer", "kv_consumer"]),
    ):
        message = (
            f"{role.key('kv-transfer-config')} gives the {role.name} workers the kv_role {written or 'none'}, "
            "which they cannot work with"
        )
        fix = f"set kv_role to {right + ' or ' if right else ''}kv_both"
        yield role.source.error("wrong-role-flag", role.path(TRANSFER_CONFIG), message, fix)
