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
        message = "SGLang, and so miles, refuses the output store with prefill/decode disaggregation"
        build.diagnostics.error("output-store", role.path(OUTPUT_STORE), message, "use agg workers, or remove the flag")
    elif not master or not (services.of("mooncake-store") or "master_server_address" in written):
        message = "engines lend the output store no memory, and the job has no master with segments"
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
        build.diagnostics.error(
            "output-store", role.path(OUTPUT_CONFIG), f"{OUTPUT_CONFIG} is no JSON object", "write it as a mapping"
        )
        return {}
    return dict(written)
