"""The JSON file from which vLLM's and TensorRT-LLM's connectors learn of the job's Mooncake store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from launcher.compiler.values import json_text, resolved
from launcher.compiler.workers.builder import ProcessBuilder
from launcher.diagnostics import Refusal
from launcher.holes import Ref, Text, cat
from launcher.plan import File
from launcher.steps import logs_dir

#: The file's keys, and the variables that mean the same to Mooncake.
_VARIABLES = {
    "protocol": "MOONCAKE_PROTOCOL",
    "device_name": "MOONCAKE_DEVICE",
    "metadata_server": "MOONCAKE_TE_META_DATA_SERVER",
    "global_segment_size": "MOONCAKE_GLOBAL_SEGMENT_SIZE",
    "local_buffer_size": "MOONCAKE_LOCAL_BUFFER_SIZE",
}


class StoreConfig(NamedTuple):
    #: The variable that names the file, and the file itself unless an earlier process has the same.
    env: Mapping[str, Text] = {}
    files: tuple[File, ...] = ()
    #: What the recipe sets in it, under the names of Mooncake's variables.
    settings: Mapping[str, Text] = {}


def store_config(
    builder: ProcessBuilder, always: bool, own_files: Sequence[File] = (), defaults: Mapping[str, Any] | None = None
) -> StoreConfig:
    """Return a process's config file. Unless `always`, there is one only if the recipe has settings for it.

    `own_files` are the files of the worker's earlier processes, and the recipe's settings beat `defaults`.
    """
    build, role, node, store = builder.build, builder.role.name, builder.slot.node, builder.owner.services.store
    masters = [(n, s) for n, s in enumerate(build.recipe.services) if s.type == "mooncake-master" and s.enabled]
    if not masters or store is None:
        return StoreConfig()
    index, master = masters[0]
    where = ("services", index, "options")
    shared, own = master.options.get("store_config") or {}, build.roles[role].spec.mooncake_store_config
    devices = master.options.get("device_names_by_gpu") or []
    if not isinstance(shared, dict):
        path = (*where, "store_config")
        fix = "indent keys under store_config, such as global_segment_size"
        raise Refusal(build.source.error("bad-value", path, f"{build.source.spell(path)} must be a mapping", fix))
    if devices and not (isinstance(devices, list) and len(devices) == build.layout.gpus_per_node):
        message = f"device_names_by_gpu must name a device for each of a node's {build.layout.gpus_per_node} GPUs"
        fix = "write a list with one device for each GPU, as in [mlx5_0, mlx5_1, ...]"
        raise Refusal(build.source.error("bad-value", (*where, "device_names_by_gpu"), message, fix))
    if not (always or shared or own):
        return StoreConfig()
    config: dict[str, Any] = {**(defaults or {}), **resolved(build, shared, (*where, "store_config"), node)}
    config |= resolved(build, own, ("roles", role, "mooncake_store_config"), node)
    if devices:
        config["device_name"] = ",".join(dict.fromkeys(str(devices[gpu]) for gpu in builder.slot.gpus))
    config["master_server_address"] = store.master
    text = json_text(config)
    # Processes with the same settings share a file, and the first file has the name that srtctl gives it.
    earlier = [*(file for endpoint in builder.owner.earlier for file in endpoint.files), *own_files]
    for suffix in ("", f"_{role}", f"_{builder.name}"):
        file = File(f"logs/mooncake_store_config{suffix}.json", text)
        if next((other for other in earlier if other.path == file.path), file) == file:
            break
    env = {"MOONCAKE_CONFIG_PATH": cat(logs_dir(builder.container), file.path.removeprefix("logs"))}
    stated = {name: config[key] for key, name in _VARIABLES.items() if config.get(key) and (shared or own)}
    settings = {name: value if isinstance(value, Ref) else str(value) for name, value in stated.items()}
    return StoreConfig(env, () if file in earlier else (file,), {"MOONCAKE_DEVICE": "", **settings} if settings else {})
