"""The settings of a worker that writes its outputs to the Mooncake store, for a trainer to read."""

from __future__ import annotations

import json
from typing import Any

from launcher.compiler.documents import json_text
from launcher.compiler.rl.handoff import OUTPUT_STORE
from launcher.compiler.workers.builder import ProcessBuilder
from launcher.engines.base import RoleConfig
from launcher.plan import Pinned, Text, ip
from launcher.sizes import GIB, parse_size

OUTPUT_CONFIG = f"{OUTPUT_STORE}-extra-config"
_WRITER_BUFFER = 2 * GIB


def output_store_settings(builder: ProcessBuilder) -> tuple[Text, Pinned]:
    """Return the JSON for the process's own node, and the buffer that it pins. The recipe's own settings win."""
    build, role, node, services = builder.build, builder.role, builder.slot.node, builder.owner.services
    written = _written(role)
    master = written.get("master_server_address") or (services.store and services.store.master)
    if role.name != "agg":
        message = (
            f"{role.name} sets {role.key(OUTPUT_STORE)}, "
            "but SGLang and miles refuse the output store with prefill/decode disaggregation"
        )
        fix = f"use agg workers, or remove {role.key(OUTPUT_STORE)}"
        build.diagnostics.error("output-store", role.path(OUTPUT_STORE), message, fix)
    elif not master or not (services.of("mooncake-store") or "master_server_address" in written):
        message = (
            f"{role.key(OUTPUT_STORE)} needs a Mooncake master and store services, "
            "since the workers give the output store no memory of their own"
        )
        build.diagnostics.error(
            "output-store", role.path(OUTPUT_STORE), message, "add a mooncake-master and a mooncake-store service"
        )
    settings: dict[str, Any] = {
        "master_server_address": master or "",
        "metadata_server": "P2PHANDSHAKE",
        "local_hostname": ip(node),
        "local_buffer_size": _WRITER_BUFFER,
        "protocol": services.store_protocol,
        "device_name": services.store_devices(node),
        **written,
    }
    buffer = Pinned(node, parse_size(settings["local_buffer_size"]) or 0, builder.name, "store buffer")
    return json_text(settings), buffer


def _written(role: RoleConfig) -> dict[str, Any]:
    build = role.build
    written = role.get(OUTPUT_CONFIG, default={})
    try:
        written = json.loads(written) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        message = f"{OUTPUT_CONFIG} is not a JSON object"
        build.diagnostics.error("output-store", role.path(OUTPUT_CONFIG), message, "write its value as a YAML mapping")
        return {}
    return dict(written)
