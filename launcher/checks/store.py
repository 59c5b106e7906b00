"""The Mooncake store: clients with no master, a master with no clients, and sizes that their reader refuses."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.compiler.services.mooncake import SEGMENT
from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.recipe.flags import Written
from launcher.sizes import MIB, parse_size


def store_users(build: Build) -> Iterator[Diagnostic]:
    services = [(n, service) for n, service in enumerate(build.recipe.services) if service.enabled]
    master = next((n for n, service in services if service.type == "mooncake-master"), None)
    users = [role for role in build.roles.values() if role.uses_store]
    if master is None:
        for role in users:
            if not role.names_own_master:
                name = role.store_flag
                message = (
                    f"{role.key(name)} makes {role.name} a client of a Mooncake store, "
                    "but the job has no Mooncake master"
                )
                block = "backend.mooncake_kv_store" if build.recipe.schema == 1 else "a service of type mooncake-master"
                # A script or a service of the recipe's own may be the master.
                own = build.recipe.setup_script or any(service.type == "generic" for _, service in services)
                report = build.source.warning if own else build.source.error
                yield report("store-without-master", role.path(name), message, f"add {block}, or set MOONCAKE_MASTER")
    elif not users and any(not role.engine.is_simulated for role in build.roles.values()):
        path = ("services", master)
        message = (
            f"{build.source.spell(path)} starts a Mooncake master, "
            "but no worker uses the store (KV transfer does not need it)"
        )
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
