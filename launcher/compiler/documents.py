"""Writes the JSON and YAML files that a job's programs read, from values that may hold holes and references."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from launcher.compiler.build import Build
from launcher.compiler.values import resolve
from launcher.plan import Joined, Ref, Text, cat
from launcher.recipe.document import Path

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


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


def json_text(value: Any) -> Text:
    return _serialised(value, lambda plain: json.dumps(plain, indent=2) + "\n")


def yaml_text(value: Any) -> Text:
    return _serialised(value, lambda plain: yaml.dump(plain, Dumper=_DUMPER, sort_keys=False, width=10**6))


def _serialised(value: Any, dump: Callable[[Any], str]) -> Text:
    """Serialise `value` with a unique marker for each hole, then put the holes back. Their text needs no escaping."""
    shown, marker = repr(value), "HOLE"
    while marker in shown:
        marker += "X"
    holes: list[Text] = []

    def plain(item: Any) -> Any:
        if isinstance(item, (Ref, Joined)):
            holes.append(item)
            return f"{marker}{len(holes) - 1}{marker}"
        if isinstance(item, dict):
            # The loader reads every key as text, and TensorRT-LLM has tables keyed by batch size.
            return {int(k) if re.fullmatch(r"0|[1-9][0-9]{0,17}", str(k)) else k: plain(v) for k, v in item.items()}
        return [plain(inner) for inner in item] if isinstance(item, list) else item

    pieces = re.split(f'"?{marker}([0-9]+){marker}"?', dump(plain(value)))
    return cat(*(cat('"', holes[int(piece)], '"') if n % 2 else piece for n, piece in enumerate(pieces)))
