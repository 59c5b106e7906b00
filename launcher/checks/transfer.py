"""The ways of the KV cache: from prefill to decode, and into the store."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import DP, TP, RoleConfig
from launcher.engines.interface import SEGMENT
from launcher.recipe.flags import Written
from launcher.sizes import MIB, parse_size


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
    for name, what, severity, default in agreements:
        values = [role.get(name, default) for role in (prefill, decode)]
        meant = {_SAME.get(str(value), str(value)) for value in values}
        if None in values or len(meant) == 1 or "fake" in meant:
            continue
        if "auto" in meant:
            if "bfloat16" in meant:
                continue
            # A quantised checkpoint can make `auto` the other side's type.
            severity = severity if decode.facts.recipe.model.precision.lower() in ("bf16", "fp16") else "warning"
        written = decode if name in decode else prefill
        one, other = (
            f"{value}{'' if name in role else ' (its default)'}"
            for role, value in zip((prefill, decode), values, strict=True)
        )
        message = f"prefill and decode must have the same {what}, "
        message += f"but {written.key(name)} is {one} in prefill and {other} in decode"
        fix = f"give {written.key(name)} the same value in both roles"
        yield decode.source.say(severity, "prefill-decode-mismatch", written.path(name), message, fix)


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
        message = f"prefill's engine is {prefill.engine.name} and decode's is {decode.engine.name}, "
        message += "and the two lay out the KV cache differently"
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
        message = f"the {role.name} role sets {role.show('disaggregation-mode')}, "
        message += f"so no {role.name} worker would ever register"
        fix = f"remove {role.key('disaggregation-mode')}, since pdctl sets it for each role"
        yield role.source.error("wrong-role-flag", role.path("disaggregation-mode"), message, fix)
    yield from only_for(role, "is-prefill-worker", "prefill")
    yield from only_for(role, "is-decode-worker", "decode")


def only_for(role: RoleConfig, switch: str, allowed: str) -> Iterator[Diagnostic]:
    if role.name != allowed and role.on(switch):
        message = f"{role.key(switch)} is for {allowed} workers, but the {role.name} role sets it"
        fix = f"remove {role.key(switch)} from {role.name}"
        yield role.source.error("wrong-role-flag", role.path(switch), message, fix)


def store_users(build: Build) -> Iterator[Diagnostic]:
    services = [(n, service) for n, service in enumerate(build.recipe.services) if service.enabled]
    master = next((n for n, service in services if service.type == "mooncake-master"), None)
    users = [role for role in build.roles.values() if role.uses_store]
    if master is None:
        for role in users:
            if not role.names_own_master:
                name = role.store_flag
                message = f"{role.key(name)} makes {role.name} a client of a Mooncake store, "
                message += "but the job has no Mooncake master"
                block = "backend.mooncake_kv_store" if build.recipe.schema == 1 else "a service of type mooncake-master"
                # A script or a service of the recipe's own may be the master.
                own = build.recipe.setup_script or any(service.type == "generic" for _, service in services)
                report = build.source.warning if own else build.source.error
                yield report("store-without-master", role.path(name), message, f"add {block}, or set MOONCAKE_MASTER")
    elif not users and any(not role.engine.is_simulated for role in build.roles.values()):
        path = ("services", master)
        message = f"{build.source.spell(path)} starts a Mooncake master, "
        message += "but no worker uses the store (KV transfer does not need it)"
        fix = next(iter(build.roles.values())).how_to_use_store
        # A trainer, or a program of the recipe's own, may be its client.
        lends = any(service.type in ("mooncake-store", "generic") for _, service in services)
        report = build.source.note if lends and build.recipe.benchmark.type != "sa-bench" else build.source.warning
        yield report("store-unused", path, message, f"{fix}, or remove the master")


def segment_size(role: RoleConfig, size: Written | None, readable: str, units: str) -> Iterator[Diagnostic]:
    """Check a worker's segment size. `readable` matches what the engine accepts, and `units` says so in words."""
    if size is None or str(size.value).startswith("@"):
        return
    text, count = str(size.value), parse_size(size.value)
    if not re.fullmatch(readable, text.strip().lower()):
        message = f"{size.key} is {text!r}, but the engine reads only {units}"
        report = role.source.error if role.uses_store else role.source.warning
        yield report("bad-size", size.path, message, f"write {count}" if count else "write a size such as 100gb")
    elif count and count < MIB:
        message = f"{size.key} is {text}, which means {text} bytes, since it has no unit"
        yield role.source.warning("bad-size", size.path, message, f"write {text}gb")


def service_sizes(build: Build) -> Iterator[Diagnostic]:
    for index, service in enumerate(build.recipe.services):
        words = " ".join([*service.command, *service.args])
        if "mooncake_client" in words and (size := re.search(r"(?i)(\w+_size)[= ]([0-9.]+ ?[kmgt]ib)", words)):
            message = f"mooncake_client silently reads --{size[1]} {size[2]} as 0"
            path = ("services", index, "args" if size[0] in " ".join(service.args) else "command")
            yield build.source.error("bad-size", path, message, f"write {parse_size(size[2])}")
        text = service.env.get(SEGMENT, "")
        if service.enabled and text.isdecimal() and 0 < (parse_size(text) or 0) < MIB:
            message = f"{SEGMENT} is {text}, which means {text} bytes, since it has no unit"
            yield build.source.warning("bad-size", ("services", index, "env", SEGMENT), message, f"write {text}gb")
