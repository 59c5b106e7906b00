"""Resolves what a recipe's values may refer to: `{placeholders}`, `@fabric.*` and `@dram.*`."""

from __future__ import annotations

import re
from collections.abc import Mapping

from launcher.compiler.build import Build
from launcher.compiler.memory import dram_references
from launcher.diagnostics import choose_from
from launcher.plan import Ref, Text, cat, host, ip
from launcher.recipe.document import Path

#: Each reference, and the kind of hole that it becomes.
FABRIC = {
    "@fabric.rdma-devices": "rdma_devices",
    "@fabric.rdma-device-ports": "rdma_device_ports",
    "@fabric.rdma-gid-index": "gid_index",
    "@fabric.rdma-tc": "traffic_class",
    "@fabric.socket-ifname": "interface",
}

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")
_DRAM_IN_JSON = re.compile(r'"(@dram\.[\w-]+)"')


def fill(text: str, values: Mapping[str, Text]) -> Text:
    """Replace each `{name}` that `values` has. All other braces stay as written."""
    if "{" not in text:
        return text
    pieces = _PLACEHOLDER.split(text)
    return cat(*(values.get(piece, f"{{{piece}}}") if n % 2 else piece for n, piece in enumerate(pieces)))


def node_values(b: Build, node: int) -> dict[str, Text]:
    first = b.layout.engine_nodes[0] if node in b.layout.engine_nodes else 0
    return {"node": host(node), "node_ip": ip(node), "node_id": str(node - first)}


def resolve(b: Build, text: str, where: Path, node: int, values: Mapping[str, Text] | None = None) -> Text:
    """Return a value of the recipe as a process on `node` gets it."""
    if "\0" in text:
        b.error("bad-value", where, f"{b.source.spell(where)} contains a NUL character", "remove it")
    if "@" in text:
        if text in FABRIC:
            # InfiniBand has no GID index, and a site need not have a traffic class.
            return Ref(FABRIC[text], node, optional=FABRIC[text] in ("gid_index", "traffic_class"))
        if text.startswith(("@fabric.", "@dram.")):
            return _dram(b, text, where)
        text = _DRAM_IN_JSON.sub(lambda match: _dram(b, match[1], where), text)
    return fill(text, values) if values else text


def resolve_env(
    b: Build, env: Mapping[str, str], where: Path, node: int, values: Mapping[str, Text] | None = None
) -> dict[str, Text]:
    values = node_values(b, node) if values is None else values
    return {name: resolve(b, value, (*where, name), node, values) for name, value in env.items()}


def _dram(b: Build, reference: str, where: Path) -> str:
    known = dram_references(b)
    if reference not in known:
        b.error("bad-reference", where, f"{reference} is no reference", choose_from(reference, [*FABRIC, *known]))
    elif known[reference] is None:
        message = f"{reference} needs the node's memory, which is not known for this hardware"
        b.error("bad-reference", where, message, "set host_memory in the cluster file")
    return str(known.get(reference) or 0)
