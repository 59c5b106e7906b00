"""Compares the topologies of one file, to find variants that change nothing, or that repeat another."""

from collections.abc import Iterator, Sequence
from typing import Any

from launcher.diagnostics import Diagnostic, Refusal
from launcher.recipe import yamlfile
from launcher.recipe.document import Map, dotted
from launcher.recipe.load import Loaded
from launcher.recipe.source import Source

_CODE = "variant-has-no-effect"


def repeats(group: Sequence[Loaded]) -> Iterator[tuple[int, Diagnostic]]:
    """Yield each diagnostic with the index of the topology that it is about."""
    labels = [loaded.source.variant or "" for loaded in group]
    for index, label in enumerate(labels) if len(set(labels)) < len(labels) else ():
        if label in labels[:index]:
            message = f"the sweep has the point {label.partition('sweep:')[2]} twice, so one job runs twice"
            fix = "remove the repeated value from the sweep's list"
            yield (index, group[index].source.warning(_CODE, _line_of_sweep(group[index]), message, fix))
            break
    overrides = [(n, loaded) for n, loaded in enumerate(group) if "override_" in labels[n] and not loaded.swept]
    root = _root(group[0].source) if overrides else None
    if root is None:
        return
    seen: dict[str, str] = {}
    for index, loaded in overrides:
        label, key = labels[index], labels[index].partition("[")[0]
        change, line = root.get(key), root.marks[key].line or 1
        settings = [name for name in change or () if name != "name"]
        first = seen.setdefault(_identity(loaded.written), label)
        if first != label:
            message = f"{label} is the same job as {first}, except for its name"
            yield index, loaded.source.warning(_CODE, line, message, f"change a value in {label}, or remove it")
        elif settings and key == label and not _changes(root["base"], change):
            message = f"{label} changes nothing: base has the same {', '.join(settings)}"
            fix = f"change a value in {label}, or leave it empty to run base"
            yield (index, loaded.source.warning(_CODE, line, message, fix))
        for path, at in _idle_deletions(root["base"], change, ()) if key == label else ():
            message = f"{label} deletes {path} with null, but base has no such key"
            yield index, loaded.source.warning(_CODE, at, message, "spell the key as base does, or remove this line")


def _root(source: Source) -> Map | None:
    try:
        root = yamlfile.parse(source.text, source.file).root
    except Refusal:
        return None
    return root if isinstance(root, Map) and isinstance(root.get("base"), Map) else None


def _line_of_sweep(loaded: Loaded) -> int:
    lines = loaded.source.text.split("\n")
    return next((number for number, line in enumerate(lines, 1) if line.lstrip().startswith("sweep:")), 1)


def _identity(document: Any, top: bool = True) -> str:
    if not isinstance(document, dict):
        return repr(document)
    return repr([(key, _identity(document[key], False)) for key in sorted(document) if not (top and key == "name")])


def _changes(base: Any, change: Any, top: bool = True) -> bool:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return bool(base != change)
    return any(_changes(base.get(key), value, False) for key, value in change.items() if not (top and key == "name"))


def _idle_deletions(base: Any, change: Any, path: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    if isinstance(base, Map) and isinstance(change, Map):
        for key, value, mark in change.entries():
            if value is None and key not in base:
                yield dotted((*path, key)), mark.line or 1
            yield from _idle_deletions(base.get(key), value, (*path, key))
