"""Prefill against decode. A mismatch shows only at the first real request, after both have loaded the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import DP, TP, Setup
from launcher.compiler.memory import connectors
from launcher.diagnostics import Diagnostic, Severity


class Agreement(NamedTuple):
    name: str
    what: str
    severity: Severity = "error"
    #: What a role that leaves it out has. None if it may derive the other's value from the model.
    default: str | None = None


_NAME = Agreement("served-model-name", "served model name", "warning")
_QUANTIZATION = Agreement("quantization", "quantization", "warning")
_DTYPE = Agreement("kv-cache-dtype", "KV cache dtype", default="auto")
_AGREEMENTS = {
    "sglang": (
        Agreement("page-size", "page size"),
        _DTYPE,
        Agreement("disaggregation-transfer-backend", "transfer backend", default="mooncake"),
        Agreement("model-path", "model", "warning"),
        _NAME,
        _QUANTIZATION,
    ),
    "vllm": (Agreement("block-size", "block size"), _DTYPE, _NAME, _QUANTIZATION),
    "trtllm": (
        Agreement("kv-cache-config.tokens_per_block", "block size"),
        Agreement("kv-cache-config.dtype", "KV cache dtype", default="auto"),
        Agreement("cache-transceiver-config.backend", "transfer backend"),
    ),
}
_SAME = {"fp8": "fp8_e4m3", "bf16": "bfloat16", "DEFAULT": "NIXL"}
_NAMED_CONNECTORS = {"nixl": "NixlConnector", "lmcache": "LMCacheConnectorV1", "kvbm": "DynamoConnector"}


def settings_agree(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    if "decode" not in roles or roles["prefill"].engine != roles["decode"].engine:
        return
    prefill, decode = roles["prefill"], roles["decode"]
    for name, what, severity, default in _AGREEMENTS.get(decode.engine, ()):
        values = [s.get(name, default) for s in (prefill, decode)]
        meant = {_SAME.get(str(value), str(value)) for value in values}
        if None in values or len(meant) == 1 or "fake" in meant:
            continue
        if "auto" in meant:
            if "bfloat16" in meant:
                continue
            # A quantised checkpoint can make `auto` the other side's type.
            severity = severity if b.recipe.model.precision.lower() in ("bf16", "fp16") else "warning"
        written = decode if name in decode else prefill
        one, other = (
            f"{value}{'' if name in s else ' (its default)'}"
            for s, value in zip((prefill, decode), values, strict=True)
        )
        message = (
            f"prefill and decode must have one {what}: {written.key(name)} is {one} in prefill and {other} in decode"
        )
        fix = f"give {written.key(name)} the same value in both"
        yield b.source.say(severity, "prefill-decode-mismatch", written.path(name), message, fix)


def engines_agree(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    if "decode" not in roles:
        return
    prefill, decode = roles["prefill"], roles["decode"]
    if prefill.engine != decode.engine:
        message = f"prefill's engine is {prefill.engine} and decode's is {decode.engine}, and their KV caches differ"
        path = ("roles", "decode" if b.role("decode").engine else "prefill", "engine")
        yield b.source.warning(
            "prefill-decode-mismatch", path, message, "use one engine, unless the router bridges them"
        )
    elif decode.engine == "trtllm":
        for s, other in ((prefill, decode), (decode, prefill)):
            if "cache-transceiver-config" in other and "cache-transceiver-config" not in s:
                message = f"{other.role} has cache_transceiver_config and {s.role} has none, so no KV cache can move"
                yield b.source.error("prefill-decode-mismatch", s.block, message, f"copy the block to {s.role}")
    elif decode.engine == "vllm":
        names = [_connector_names(s) for s in (prefill, decode)]
        if all(names) and not names[0] & names[1]:
            sends, takes = (" + ".join(sorted(side)) for side in names)
            message = f"kv-transfer-config names the connector {sends} in prefill and {takes} in decode"
            written = decode if "kv-transfer-config" in decode or "connector" in decode else prefill
            where = written.path("kv-transfer-config", "connector")
            yield b.source.error("prefill-decode-mismatch", where, message, "use one kv_connector in both")


def attention_widths(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    if "decode" not in roles or any(s.engine == "trtllm" or not s.ranks_are_known for s in roles.values()):
        return
    prefill, decode = (max(s.tp // s.attention_dp, 1) for s in (roles["prefill"], roles["decode"]))
    if max(prefill, decode) % min(prefill, decode):
        s = roles["decode"]
        message = f"attention runs on {prefill} ranks in prefill and {decode} in decode, which KV transfer cannot pair"
        fix = f"choose {s.key(TP)} and {s.key(DP)} so that one is a multiple of the other"
        yield b.source.warning("prefill-decode-mismatch", s.path(TP), message, fix)


def mode(s: Setup) -> Iterator[Diagnostic]:
    allowed = ("null", "agg", "aggregated", "prefill_and_decode") if s.role == "agg" else (s.role,)
    if "disaggregation-mode" in s and s.get("disaggregation-mode") not in allowed:
        message = f"the {s.role} role sets {s.show('disaggregation-mode')}, so no {s.role} worker would ever register"
        yield s.source.error("wrong-role-flag", s.path("disaggregation-mode"), message, "remove it; pdctl sets it")
    only = {
        "is-prefill-worker": "prefill",
        "is-decode-worker": "decode",
        "disaggregation-decode-enable-offload-kvcache": "decode",
    }
    for name, role in only.items():
        if s.role != role and name in s and s.on(name):
            message = f"{s.key(name)} is for {role} workers, and the {s.role} role sets it"
            yield s.source.error("wrong-role-flag", s.path(name), message, f"remove it from {s.role}")


def connector_role(s: Setup) -> Iterator[Diagnostic]:
    if s.engine != "vllm" or "kv-transfer-config" not in s:
        return
    config = next(iter(connectors(s)), {})
    written, right = config.get("kv_role"), {"prefill": "kv_producer", "decode": "kv_consumer"}.get(s.role)
    if config.get("kv_connector") and written not in (
        "kv_both",
        *([right] if right else ["kv_producer", "kv_consumer"]),
    ):
        message = f"{s.key('kv-transfer-config')} gives the {s.role} workers the kv_role {written or 'none'}"
        fix = f"set kv_role to {right + ' or ' if right else ''}kv_both"
        yield s.source.error("wrong-role-flag", s.path("kv-transfer-config"), message, fix)


def _connector_names(s: Setup) -> set[str]:
    names = {str(config.get("kv_connector")) for config in connectors(s)} - {"MultiConnector"}
    if names or "kv-transfer-config" in s:
        return names
    named = _NAMED_CONNECTORS.get(str(s.get("connector") or s.b.engine(s.role).connector).lower())
    return {named} if named else set()
