"""Checks that prefill and decode agree. A mismatch would show only at the first request, after the model has loaded."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import DP, TP, RoleConfig


class Agreement(NamedTuple):
    """A setting that prefill and decode must have in common."""

    name: str
    what: str
    severity: Severity = "error"
    #: The value of a role that does not set it. None if the engine derives it from the model, so that it may match.
    default: str | None = None


SERVED_NAME = Agreement("served-model-name", "served model name", "warning")
QUANTIZATION = Agreement("quantization", "quantization", "warning")
KV_DTYPE = Agreement("kv-cache-dtype", "KV cache dtype", default="auto")
_SAME = {"fp8": "fp8_e4m3", "bf16": "bfloat16", "DEFAULT": "NIXL"}


def settings_agree(prefill: RoleConfig, decode: RoleConfig, *agreements: Agreement) -> Iterator[Diagnostic]:
    """Report each setting that differs between the roles. An engine's own rules say which settings to compare."""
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
            f"prefill and decode must have the same {what}, "
            f"but {written.key(name)} is {one} in prefill and {other} in decode"
        )
        fix = f"give {written.key(name)} the same value in both roles"
        yield build.source.say(severity, "prefill-decode-mismatch", written.path(name), message, fix)


def variables_agree(
    prefill: RoleConfig, decode: RoleConfig, name: str, effect: str, meaning: Callable[[str | None], object] = str
) -> Iterator[Diagnostic]:
    """Report a variable that differs between the roles. `meaning` is given its value, or None if it is not set."""
    found = [role.env.get(name) for role in (prefill, decode)]
    values = [written and written.value for written in found]
    if meaning(values[0]) != meaning(values[1]) and (written := found[1] or found[0]):
        one, other = ("not set" if value is None else repr(value) for value in values)
        message = f"{name} is {one} in prefill and {other} in decode, so {effect}"
        fix = f"set {name} once, in the top-level environment, or remove it"
        yield decode.source.warning("prefill-decode-mismatch", written.path, message, fix)


def roles_agree(build: Build) -> Iterator[Diagnostic]:
    """Prefill and decode must have one engine, and pass its rules for a pair."""
    if "decode" not in build.roles:
        return
    prefill, decode = build.roles["prefill"], build.roles["decode"]
    if prefill.engine != decode.engine:
        message = (
            f"prefill's engine is {prefill.engine.name} and decode's is {decode.engine.name}, "
            "and the two lay out the KV cache differently"
        )
        path = ("roles", "decode" if build.roles["decode"].spec.engine else "prefill", "engine")
        fix = "use the same engine for both roles, unless the router can bridge the two"
        yield build.source.warning("prefill-decode-mismatch", path, message, fix)
    else:
        for rule in decode.engine.pair_rules:
            yield from rule(prefill, decode)


def attention_widths(prefill: RoleConfig, decode: RoleConfig) -> Iterator[Diagnostic]:
    """For an engine that transfers the KV cache from rank to rank."""
    sends, takes = prefill.attention_ranks, decode.attention_ranks
    if prefill.ranks_are_known and decode.ranks_are_known and max(sends, takes) % min(sends, takes):
        message = f"attention runs on {sends} ranks in prefill and {takes} in decode, which KV transfer cannot pair"
        fix = (
            f"choose {decode.key(TP)} and {decode.key(DP)} so that one role's number of attention ranks is a multiple "
            "of the other's"
        )
        yield decode.source.warning("prefill-decode-mismatch", decode.path(TP), message, fix)


def mode(role: RoleConfig) -> Iterator[Diagnostic]:
    allowed = ("null", "agg", "aggregated", "prefill_and_decode") if role.name == "agg" else (role.name,)
    if "disaggregation-mode" in role and role.get("disaggregation-mode") not in allowed:
        message = (
            f"the {role.name} role sets {role.show('disaggregation-mode')}, "
            f"so no {role.name} worker would ever register"
        )
        fix = f"remove {role.key('disaggregation-mode')}, since pdctl sets it for each role"
        yield role.source.error("wrong-role-flag", role.path("disaggregation-mode"), message, fix)
    yield from only_for(role, "is-prefill-worker", "prefill")
    yield from only_for(role, "is-decode-worker", "decode")


def only_for(role: RoleConfig, switch: str, allowed: str) -> Iterator[Diagnostic]:
    if role.name != allowed and role.on(switch):
        message = f"{role.key(switch)} is for {allowed} workers, but the {role.name} role sets it"
        fix = f"remove {role.key(switch)} from {role.name}"
        yield role.source.error("wrong-role-flag", role.path(switch), message, fix)
