"""Resolves what a recipe's values may refer to: `{placeholders}`, `@fabric.*` and `@dram.*`."""

import re
from collections.abc import Mapping
from typing import Any

from launcher.compiler.build import Build
from launcher.diagnostics import choose_from
from launcher.holes import Ref, Text, fill, host, ip
from launcher.recipe.document import Path

#: Each reference, and the kind of hole that it becomes.
FABRIC = {
    "@fabric.rdma-devices": "rdma_devices",
    "@fabric.rdma-device-ports": "rdma_device_ports",
    "@fabric.rdma-gid-index": "gid_index",
    "@fabric.rdma-tc": "traffic_class",
    "@fabric.socket-ifname": "interface",
}

_DRAM_IN_JSON = re.compile(r'"(@dram\.[\w-]+)"')


def node_values(build: Build, node: int) -> dict[str, Text]:
    first = build.layout.engine_nodes[0] if node in build.layout.engine_nodes else 0
    return {"node": host(node), "node_ip": ip(node), "node_id": str(node - first)}


def resolve(build: Build, text: str, where: Path, node: int, values: Mapping[str, Text] | None = None) -> Text:
    """Return a value of the recipe as a process on `node` gets it."""
    if "\0" in text:
        message = f"{build.source.spell(where)} contains a NUL character"
        build.diagnostics.error("bad-value", where, message, "remove the \\0 from the value")
    if "@" in text:
        if text in FABRIC:
            # InfiniBand has no GID index, and a site need not have a traffic class.
            return Ref(FABRIC[text], node, optional=FABRIC[text] in ("gid_index", "traffic_class"))
        if text.startswith(("@fabric.", "@dram.")):
            return _dram(build, text, where)
        text = _DRAM_IN_JSON.sub(lambda match: _dram(build, match[1], where), text)
    return fill(text, values) if values else text


def resolve_env(
    build: Build, env: Mapping[str, str], where: Path, node: int, values: Mapping[str, Text] | None = None
) -> dict[str, Text]:
    values = node_values(build, node) if values is None else values
    return {name: resolve(build, value, (*where, name), node, values) for name, value in env.items()}


def _dram(build: Build, reference: str, where: Path) -> str:
    known = build.dram_references
    if reference not in known:
        message = f"{reference} is not a reference that pdctl knows"
        build.diagnostics.error("bad-reference", where, message, choose_from(reference, [*FABRIC, *known]))
    elif known[reference] is None:
        message = f"{reference} depends on the size of the node's memory, which is not known for this hardware"
        build.diagnostics.error("bad-reference", where, message, "set host_memory in the cluster file")
    return str(known.get(reference) or 0)


def resolved(build: Build, value: Any, where: Path, node: int) -> Any:
    """Return a block of the recipe with its references resolved. `@dram` gives a number."""
    if isinstance(value, dict):
        return {key: resolved(build, item, (*where, key), node) for key, item in value.items()}
    if isinstance(value, list):
        return [resolved(build, item, where, node) for item in value]
    if not isinstance(value, str):
        return value
    text = resolve(build, value, where, node)
    return int(str(text)) if value.startswith("@dram.") else text
