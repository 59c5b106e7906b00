"""Prefill against decode. A mismatch shows only at the first real request, after both have loaded the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import DP, TP, RoleConfig


class Agreement(NamedTuple):
    """A setting that prefill and decode must have in common."""

    name: str
    what: str
    severity: Severity = "error"
    #: What a role that leaves it out has. None if it may derive the other's value from the model.
    default: str | None = None


SERVED_NAME = Agreement("served-model-name", "served model name", "warning")
QUANTIZATION = Agreement("quantization", "quantization", "warning")
KV_DTYPE = Agreement("kv-cache-dtype", "KV cache dtype", default="auto")
_SAME = {"fp8": "fp8_e4m3", "bf16": "bfloat16", "DEFAULT": "NIXL"}


def settings_agree(prefill: RoleConfig, decode: RoleConfig, *agreements: Agreement) -> Iterator[Diagnostic]:
    """For engines' own rules."""
    build = decode.build
    for name, what, severity, default in agreements:
        values = [role.get(name, default) for role in (prefill, decode)]
        meant = {_SAME.get(str(value), str(value)) for value in values}
        if None in values or len(meant) == 1 or "fake" in meant:
            continue
        if "auto" in meant:
            if "bfloat16" in meant:
                continue
            # A quantised checkpoint can make `auto` the other side's type.
            severity = severity if build.recipe.model.precision.lower() in ("bf16", "fp16") else "warning"
        written = decode if name in decode else prefill
        one, other = (
            f"{value}{'' if name in role else ' (its default)'}"
            for role, value in zip((prefill, decode), values, strict=True)
        )
        message = (
            f"prefill and decode must have one {what}: {written.key(name)} is {one} in prefill and {other} in decode"
        )
        fix = f"give {written.key(name)} the same value in both"
        yield build.source.say(severity, "prefill-decode-mismatch", written.path(name), message, fix)


def roles_agree(build: Build) -> Iterator[Diagnostic]:
    """Prefill and decode must have one engine, and pass its rules for a pair."""
    if "decode" not in build.roles:
        return
    prefill, decode = build.roles["prefill"], build.roles["decode"]
    if prefill.engine != decode.engine:
        message = (
            f"prefill's engine is {prefill.engine.name} and decode's is {decode.engine.name}, "
            "and their KV caches differ"
        )
        path = ("roles", "decode" if build.roles["decode"].spec.engine else "prefill", "engine")
        yield build.source.warning(
            "prefill-decode-mismatch", path, message, "use one engine, unless the router bridges them"
        )
    else:
        for rule in decode.engine.pair_rules:
            yield from rule(prefill, decode)


def attention_widths(prefill: RoleConfig, decode: RoleConfig) -> Iterator[Diagnostic]:
    """For an engine that transfers the KV cache from rank to rank."""
    sends, takes = prefill.attention_ranks, decode.attention_ranks
    if prefill.ranks_are_known and decode.ranks_are_known and max(sends, takes) % min(sends, takes):
        message = f"attention runs on {sends} ranks in prefill and {takes} in decode, which KV transfer cannot pair"
        fix = f"choose {decode.key(TP)} and {decode.key(DP)} so that one is a multiple of the other"
        yield decode.source.warning("prefill-decode-mismatch", decode.path(TP), message, fix)


def mode(role: RoleConfig) -> Iterator[Diagnostic]:
    allowed = ("null", "agg", "aggregated", "prefill_and_decode") if role.name == "agg" else (role.name,)
    if "disaggregation-mode" in role and role.get("disaggregation-mode") not in allowed:
        message = (
            f"the {role.name} role sets {role.show('disaggregation-mode')}, "
            f"so no {role.name} worker would ever register"
        )
        yield role.source.error(
            "wrong-role-flag", role.path("disaggregation-mode"), message, "remove it; pdctl sets it"
        )
    yield from only_for(role, "is-prefill-worker", "prefill")
    yield from only_for(role, "is-decode-worker", "decode")


def only_for(role: RoleConfig, switch: str, allowed: str) -> Iterator[Diagnostic]:
    if role.name != allowed and role.on(switch):
        message = f"{role.key(switch)} is for {allowed} workers, and the {role.name} role sets it"
        yield role.source.error("wrong-role-flag", role.path(switch), message, f"remove it from {role.name}")
