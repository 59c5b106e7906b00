"""Turns a whole schema-1 file, with its variants and sweeps, into a schema-2 document.

Each variant is translated in full, and then written as its difference from the translated base. Moving keys one by
one would not work: one key of schema 1 can decide a whole list, or whether a role exists.
"""

from collections.abc import Callable
from typing import Any

from launcher.recipe import schema1, variants
from launcher.recipe.document import Map, Mark, Seq
from launcher.recipe.source import Source
from launcher.recipe.writer import fingerprint
from launcher.values import replace

#: Takes a variant's label and its translation, and adds the settings that schema 1 implied and schema 2 must state.
Amend = Callable[[str | None, Map], None]


def migrated(source: Source, amend: Amend) -> Map:
    root = source.document

    def translated(document: Map, label: str | None, keep: frozenset[str] = frozenset()) -> Map:
        new = schema1.translate(replace(source, document=document), keep)[0].document
        amend(label, new)
        return _tidy(new)

    result = Map()
    result.put("schema", 2)
    if "base" not in root:
        body = root.copy()
        body.pop("lock", None)
        for entry in translated(body, None).entries():
            result.put(*entry)
        return result

    base, groups = root["base"], {}
    for key in filter(variants.is_variant_key, root):
        group = root[key] or Map()
        if key.startswith("zip_"):
            changes = {f"{key}[{n}]": _column(group, n) for n in range(variants.width(source, key))}
        else:
            changes = {key: group}
        groups[key] = [translated(variants.merge(base, change), label) for label, change in changes.items()]
    used = frozenset(role for documents in groups.values() for one in documents for role in one.get("roles", ()))
    new_base = translated(base, "base", used)
    roles = new_base.get("roles", Map())
    if {name for name, role in roles.items() if "workers" in role} in ({"agg"}, {"prefill", "decode"}):
        # The base can run by itself. Its other roles are used only by variants, so they get no workers here.
        for role in (role for role in roles.values() if "workers" not in role):
            role.put("workers", 0)
    starts = sorted(mark.line or 0 for mark in root.marks.values())
    for key, value, mark in root.entries():
        if key in groups:
            lines = range(mark.line or 0, next((start for start in starts if start > (mark.line or 0)), 1 << 30))
            changes_of = [_difference(new_base, document, lines) for document in groups[key]]
            value = _zipped(changes_of, groups[key], _lists(value)) if key.startswith("zip_") else changes_of[0]
        if key != "schema":
            result.put(key, new_base if key == "base" else value, mark)
    return result


def _tidy(document: Map) -> Map:
    """Drop what the translation left empty, and put the engine and its roles where `backend` stood."""
    tidy = Map()
    late = ("engine", "roles", "services")
    at = document.marks["engine"].line if document["engine"] or "roles" in document else None
    keys = [key for key in document if key not in ("schema", *late)]
    cut = next((n for n, key in enumerate(keys) if at and at > 1 and (document.marks[key].line or 0) > at), len(keys))
    for key in (*keys[:cut], *late, *keys[cut:]):
        if key in document and document[key] != {}:
            tidy.put(key, document[key], document.marks[key])
    return tidy


def _column(group: Map, index: int) -> Map:
    """Return one variant of a zip group. Each value gets its key's line, by which `_zipped` finds its list."""
    column = Map()
    for key, value, mark in group.entries():
        if isinstance(value, Seq):
            at = index if len(value) > 1 else 0
            column.put(key, value[at], mark._replace(raw=value.marks[at].raw))
        else:
            column.put(key, _column(value, index) if isinstance(value, Map) else value, mark)
    return column


def _lists(group: Map) -> dict[int | None, int]:
    """Return the length of the list on each line of a zip group that has one."""
    found: dict[int | None, int] = {}
    for _, value, mark in group.entries():
        found |= {mark.line: len(value)} if isinstance(value, Seq) else _lists(value) if isinstance(value, Map) else {}
    return found


def _difference(base: Map, target: Map, lines: range) -> Map:
    """Return the override that turns `base` into `target`. Keys on `lines` are kept even if they change nothing."""
    change = Map()
    for key, value, mark in target.entries():
        if isinstance(value, Map) and isinstance(base.get(key), Map):
            if inner := _difference(base[key], value, lines):
                change.put(key, inner, mark if (mark.line or 0) in lines else Mark())
            continue
        same = key in base and fingerprint(base[key], base.marks[key]) == fingerprint(value, mark)
        if not same or ((mark.line or 0) in lines and value is not None):
            change.put(key, value, mark)
    for key in base:
        if key not in target:
            change.put(key, None)
    return change


def _zipped(changes: list[Map], targets: list[Any], lists: dict[int | None, int]) -> Map:
    group = Map()
    for key in dict.fromkeys(key for change in changes for key in change):
        mark = next(change.marks[key] for change in changes if key in change)
        if all(isinstance(target.get(key), Map) and target[key] for target in targets):
            inner = [change.get(key, Map()) for change in changes]
            group.put(key, _zipped(inner, [target[key] for target in targets], lists), mark)
            continue
        values = Seq()
        for change, target in zip(changes, targets, strict=True):
            owner = change if key in change else target
            unchanged_block = key not in change and isinstance(target.get(key), Map)
            values.add(Map() if unchanged_block else owner.get(key), owner.marks.get(key, Mark()))
        prints = fingerprint(values)
        if lists.get(mark.line, 1) == 1 and prints.count(prints[0]) == len(prints):
            if mark.line not in lists and not isinstance(values[0], (Map, Seq)):
                group.put(key, values[0], mark)
                continue
            del values[1:], values.marks[1:]
        group.put(key, values, mark)
    return group
