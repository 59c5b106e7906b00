"""The cache tiers and the Mooncake store: whether they are really on, and sizes that their reader refuses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup
from launcher.compiler.memory import (
    SEGMENT,
    STORE_CONFIG,
    has_host_cache,
    store_is_set_by_flag,
    uses_store,
    variable,
    vllm_store_setting,
)
from launcher.diagnostics import Diagnostic
from launcher.sizes import MIB, parse_size

HICACHE = "enable-hierarchical-cache"
_BACKEND = "hicache-storage-backend"
_HICACHE_SETTINGS = (_BACKEND, "hicache-size", "hicache-ratio", "hicache-write-policy", "hicache-io-backend")
_CONFIG_FILES = ("SGLANG_HICACHE_MOONCAKE_CONFIG_PATH", "MOONCAKE_CONFIG_PATH")


def cache_tiers(s: Setup) -> Iterator[Diagnostic]:
    if s.engine != "sglang":
        return
    if s.on(HICACHE) and s.on("disable-radix-cache"):
        message = f"{s.role} sets {s.key(HICACHE)} with {s.key('disable-radix-cache')}, and HiCache is a radix cache"
        fix = f"remove {s.key('disable-radix-cache')}, or turn HiCache off"
        yield s.source.error("cache-tier-off", s.path("disable-radix-cache"), message, fix)
    elif s.on(HICACHE) and s.role == "decode" and not s.on("disaggregation-decode-enable-radix-cache"):
        message = f"decode turns its radix cache off, and SGLang then refuses {s.key(HICACHE)}"
        fix = "keep HiCache on prefill only, or add disaggregation-decode-enable-radix-cache: true"
        yield s.source.error("cache-tier-off", s.path(HICACHE), message, fix)
    idle = [name for name in _HICACHE_SETTINGS if name in s]
    if idle and not has_host_cache(s) and not uses_store(s):
        message = f"{s.role} sets {', '.join(map(s.key, idle))} without {HICACHE}, so there is no host cache or store"
        yield s.source.warning("cache-tier-off", s.path(*idle), message, f"add {HICACHE}: true, or remove them")
    offload = "disaggregation-decode-enable-offload-kvcache"
    if s.role == "decode" and s.on(offload) and _BACKEND not in s:
        message = f"{s.key(offload)} needs a store to offload to, and decode has no {_BACKEND}"
        yield s.source.error("cache-tier-off", s.path(offload), message, f"add {_BACKEND}: mooncake")


def host_cache_without_reuse(s: Setup) -> Iterator[Diagnostic]:
    size = "kv-offloading-size"
    if s.engine == "vllm" and s.number(size) and s.on("no-enable-prefix-caching"):
        message = f"{s.role} sets {s.key(size)} with no-enable-prefix-caching, so the offloaded blocks are never reused"
        yield s.source.warning("cache-tier-off", s.path(size), message, "turn prefix caching on, or remove it")
    size, reuse = "kv-cache-config.host_cache_size", "kv-cache-config.enable_block_reuse"
    if s.engine == "trtllm" and s.role != "decode" and s.number(size) and s.get(reuse) is False:
        message = f"{s.role} sets {s.key(size)} with enable_block_reuse: false, so the host cache is never reused"
        yield s.source.warning("cache-tier-off", s.path(size), message, "set enable_block_reuse: true, or remove it")


def store_users(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    services = [(n, service) for n, service in enumerate(b.recipe.services) if service.enabled]
    master = next((n for n, service in services if service.type == "mooncake-master"), None)
    users = [s for s in roles.values() if uses_store(s)]
    if master is None:
        for s in users:
            if not (
                store_is_set_by_flag(s)
                or any(n in s.env for n in ("MOONCAKE_MASTER", "MOONCAKE_CLIENT", *_CONFIG_FILES))
            ):
                name = _BACKEND if s.engine == "sglang" else "kv-transfer-config"
                message = f"{s.key(name)} makes {s.role} a client of a Mooncake store, and the job has no master"
                block = "backend.mooncake_kv_store" if b.recipe.schema == 1 else "a service of type mooncake-master"
                # A script or a service of the recipe's own may be the master.
                own = b.recipe.setup_script or any(service.type == "generic" for _, service in services)
                say = b.source.warning if own else b.source.error
                yield say("store-without-master", s.path(name), message, f"add {block}, or set MOONCAKE_MASTER")
    elif not users and any(s.engine != "mocker" for s in roles.values()):
        path = ("services", master)
        message = f"{b.source.spell(path)} starts a Mooncake master, and no worker uses the store: KV transfer does not"
        fix = f"add {HICACHE}: true and {_BACKEND}: mooncake to prefill, without disable-radix-cache"
        if any(s.engine == "vllm" for s in roles.values()):
            fix = "add MooncakeStoreConnector to kv-transfer-config"
        # A trainer, or a program of the recipe's own, may be its client.
        lends = any(service.type in ("mooncake-store", "generic") for _, service in services)
        say = b.source.note if lends and b.recipe.benchmark.type != "sa-bench" else b.source.warning
        yield say("store-unused", path, message, f"{fix}; or remove the master")


def segment_size(s: Setup) -> Iterator[Diagnostic]:
    if s.engine == "vllm":
        size = vllm_store_setting(s, "global_segment_size")
    else:
        size = s.find(f"{STORE_CONFIG}.global_segment_size") if store_is_set_by_flag(s) else variable(s, SEGMENT)
    if size is None or s.engine not in ("sglang", "vllm") or str(size.value).startswith("@"):
        return
    text, count = str(size.value), parse_size(size.value)
    readable = r"[0-9]+ *(gb)?" if s.engine == "sglang" else r"[0-9.]+ *([kmg]?b)?"
    if not re.fullmatch(readable, text.strip().lower()):
        units = "bytes, or a whole number and gb" if s.engine == "sglang" else "bytes, KB, MB or GB"
        message = f"{size.key} is {text!r}, and the engine reads only {units}"
        say = s.source.error if uses_store(s) else s.source.warning
        yield say("bad-size", size.path, message, f"write {count}" if count else "write it as 100gb")
    elif count and count < MIB:
        message = f"{size.key} is {text}, and a number with no unit is bytes"
        yield s.source.warning("bad-size", size.path, message, f"write {text}gb")


def store_settings_ignored(s: Setup) -> Iterator[Diagnostic]:
    """SGLang takes the store's settings from one place and merges nothing."""
    if s.engine != "sglang" or not uses_store(s):
        return
    if store_is_set_by_flag(s) or _CONFIG_FILES[0] in s.env:
        winner = s.key(STORE_CONFIG) if store_is_set_by_flag(s) else _CONFIG_FILES[0]
        for name in [name for name in (SEGMENT, "MOONCAKE_DEVICE", "MOONCAKE_PROTOCOL") if name in s.env]:
            message = f"{name} is not read: {winner} holds the store's settings for {s.role}, and they are not merged"
            yield s.source.warning("no-effect", s.env[name].path, message, f"move it into {winner}")
    elif size := s.find(f"{STORE_CONFIG}.global_segment_size"):
        message = f"{size.key} is read only if that config also names the master"
        yield s.source.warning("no-effect", size.path, message, f"set {SEGMENT} in the role's environment")


def hicache_sizes(s: Setup) -> Iterator[Diagnostic]:
    ratio = s.number("hicache-ratio")
    if s.engine != "sglang" or ratio is None or not has_host_cache(s):
        return
    if s.integer("hicache-size", 0):
        message = f"{s.key('hicache-ratio')} does nothing in {s.role}: {s.key('hicache-size')} overrides it"
        yield s.source.warning("no-effect", s.path("hicache-ratio"), message, "keep one")


def service_sizes(b: Build, roles: Mapping[str, Setup]) -> Iterator[Diagnostic]:
    for index, service in enumerate(b.recipe.services):
        words = " ".join([*service.command, *service.args])
        if "mooncake_client" in words and (size := re.search(r"(?i)(\w+_size)[= ]([0-9.]+ ?[kmgt]ib)", words)):
            message = f"mooncake_client reads --{size[1]} {size[2]} as 0, without a word"
            path = ("services", index, "args" if size[0] in " ".join(service.args) else "command")
            yield b.source.error("bad-size", path, message, f"write {parse_size(size[2])}")
        text = service.env.get(SEGMENT, "")
        if service.enabled and text.isdecimal() and 0 < (parse_size(text) or 0) < MIB:
            message = f"{SEGMENT} is {text}, and a number with no unit is bytes"
            yield b.source.warning("bad-size", ("services", index, "env", SEGMENT), message, f"write {text}gb")
