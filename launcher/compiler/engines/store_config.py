"""The JSON file from which vLLM's and TensorRT-LLM's connectors learn of the job's Mooncake store."""

from __future__ import annotations

from typing import Any

from launcher.compiler.build import logs_dir
from launcher.compiler.documents import json_text, resolved
from launcher.compiler.engines.common import Seat
from launcher.diagnostics import Refusal
from launcher.plan import File, Text, cat


def store_config_env(seat: Seat, always: bool) -> dict[str, Text]:
    """Write the file and return the variable that names it. Unless `always`, only if the recipe has settings for it."""
    b, role, node = seat.b, seat.worker.role, seat.slot.node
    masters = [(n, s) for n, s in enumerate(b.recipe.services) if s.type == "mooncake-master" and s.enabled]
    if not masters or "MOONCAKE_MASTER" not in b.store_env:
        return {}
    index, master = masters[0]
    where = ("services", index, "options")
    shared, own = master.options.get("store_config") or {}, b.role(role).mooncake_store_config
    devices = master.options.get("device_names_by_gpu") or []
    if not isinstance(shared, dict):
        path = (*where, "store_config")
        fix = "put keys beneath it, such as global_segment_size"
        raise Refusal(b.source.error("bad-value", path, f"{b.source.spell(path)} must be a mapping", fix))
    if devices and not (isinstance(devices, list) and len(devices) == b.layout.gpus_per_node):
        message = f"device_names_by_gpu must name a device for each of a node's {b.layout.gpus_per_node} GPUs"
        raise Refusal(b.source.error("bad-value", (*where, "device_names_by_gpu"), message, "write [mlx5_0, ...]"))
    if not (always or shared or own):
        return {}
    config: dict[str, Any] = resolved(b, shared, (*where, "store_config"), node)
    config |= resolved(b, own, ("roles", role, "mooncake_store_config"), node)
    if devices:
        config["device_name"] = ",".join(dict.fromkeys(str(devices[gpu]) for gpu in seat.slot.gpus))
    config["master_server_address"] = b.store_env["MOONCAKE_MASTER"]
    text = json_text(config)
    # Processes with the same settings share a file, and the first file has the name that srtctl gives it.
    for suffix in ("", f"_{role}", f"_{seat.name}"):
        file = File(f"logs/mooncake_store_config{suffix}.json", text)
        if next((other for other in b.files if other.path == file.path), file) == file:
            break
    if file not in b.files:
        b.files.append(file)
    return {"MOONCAKE_CONFIG_PATH": cat(logs_dir(seat.container), file.path.removeprefix("logs"))}
