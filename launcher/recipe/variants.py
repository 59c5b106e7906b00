"""Expands a file into its topologies: `override_*` and `zip_override_*` variants, and sweeps."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from launcher.diagnostics import Diagnostic, Refusal, choose_from, nearest
from launcher.recipe.document import Map, Mark, Seq, dotted, plain
from launcher.recipe.edits import Edit, apply_edits, dropped_by
from launcher.recipe.source import Source
from launcher.values import replace

MAX_VARIANTS = 2000
#: Each variant copies the base, so the number of variants times the number of values in the base is limited too.
MAX_EXPANDED = 2_000_000

_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


class Variant(Struct, frozen=True):
    """One topology's document, still in its file's schema. `label` selects it again."""

    label: str | None
    document: Map
    swept: bool = False


def expand(
    source: Source, selector: str | None, edits: Sequence[Edit] = ()
) -> tuple[Iterator[Variant], list[Diagnostic]]:
    """Return the variants that `selector` picks, and remarks about the file as a whole. Raises Refusal."""
    root = source.document
    diagnostics: list[Diagnostic] = []
    if "base" in root:
        overrides = _overrides(source, selector, diagnostics)
    else:
        root = root.copy()
        root.pop("lock", None)
        overrides = [Variant(None, root)]
    diagnostics += dict.fromkeys(_replaced_blocks(source, overrides, edits))
    overrides = [Variant(variant.label, apply_edits(variant.document, edits)) for variant in overrides]
    sweeps = [_sweep_of(source, variant, diagnostics) for variant in overrides]
    _limit(source, sum(math.prod(map(len, sweep.values())) for sweep in sweeps))
    if selector and "base" not in root and not sweeps[0]:
        message = f"the selector {selector} selects nothing: the file has no variants"
        diagnostics.append(source.warning("selector", (), message, f"remove :{selector} after the file's name"))
        selector = None
    pattern = selector if selector and ("sweep:" in selector or "base" not in root) else None
    each = zip(overrides, sweeps, strict=True)
    points = [(variant, point, label) for variant, sweep in each for point, label in _points(variant, sweep)]
    picked = [entry for entry in points if pattern is None or _matches(entry[2] or "", pattern)]
    if not picked:
        raise _no_match(source, str(pattern), [label or "" for _, _, label in points])
    return (_swept(*entry) for entry in picked), diagnostics


def merge(base: Map, change: Map) -> Map:
    """Lay `change` over `base`: mappings merge, anything else replaces, and null deletes."""
    merged = base.copy()
    for key, value, mark in change.entries():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Map) and isinstance(merged.get(key), Map):
            merged[key] = merge(merged[key], value)
        else:
            merged.put(key, value, mark)
    return merged


def is_variant_key(key: str) -> bool:
    return key.startswith(("override_", "zip_override_"))


def file_suffix(label: str) -> str:
    """Return what stands for a variant in a file's name: `x` for `override_x`, `x_0` for `zip_override_x[0]`."""
    return re.sub(r"[^\w.=-]+", "_", label.partition("override_")[2] or label).strip("_")[:200]


def _matches(label: str, pattern: str) -> bool:
    return label == pattern or fnmatchcase(label, pattern.replace("[", "[[]"))


def _no_match(source: Source, selector: str, labels: list[str]) -> Refusal:
    message = f"the selector {selector} matches no variant"
    return source.refused("selector", (), message, choose_from(selector, labels[:30]))


def _limit(source: Source, count: int) -> None:
    if count > MAX_VARIANTS:
        shown = f"{count:,}" if count < 10**15 else "far too many"
        message = f"the file expands to {shown} topologies, but the limit is {MAX_VARIANTS:,}"
        fix = "shorten the lists of the sweep or zip groups, or split the file"
        raise source.refused("too-many-variants", ("sweep",), message, fix)
    if count > 1 and count * _size(source.document.get("base", source.document)) > MAX_EXPANDED:
        message = f"the file's {count:,} topologies hold over {MAX_EXPANDED:,} values together, which is pdctl's limit"
        raise source.refused("too-large", ("base",), message, "split the file")


def _size(value: Any) -> int:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, items))


def _replaced_blocks(source: Source, variants: Sequence[Variant], edits: Sequence[Edit]) -> Iterator[Diagnostic]:
    """One may expect a block to be merged. Whoever empties it, or gives its `type`, is writing it anew."""
    for edit in (edit for edit in edits if isinstance(edit.value, Map) and edit.value and "type" not in edit.value):
        if lost := list(dict.fromkeys(key for variant in variants for key in dropped_by(edit, variant.document))):
            key, named = dotted(edit.path), ", ".join(lost[:6]) + (f" and {len(lost) - 6} more" if lost[6:] else "")
            message = f"--set {key} replaces the whole block, and so drops {named}"
            yield source.warning("edit", (), message, f"to keep the other keys, write --set {key}.KEY=VALUE for each")


def _overrides(source: Source, selector: str | None, diagnostics: list[Diagnostic]) -> list[Variant]:
    root = source.document
    keys = sorted(filter(is_variant_key, root))
    for key in ("base", *keys):
        if not isinstance(root[key], Map) and (root[key] is not None or key == "base"):
            fix = f"indent `key: value` lines under {key}"
            raise source.refused("bad-value", (key,), f"{key} must be a mapping", fix)
    diagnostics += _strays(source)
    base = root["base"].copy()
    if "schema" in root:
        base.put("schema", root["schema"], root.marks["schema"])
    widths = {key: width(source, key) for key in keys if key.startswith("zip_")}
    _limit(source, len(keys) - len(widths) + sum(widths.values()))
    labels = [(key, i) for key in keys for i in (range(widths[key]) if key in widths else [None])]
    names = [key if i is None else f"{key}[{i}]" for key, i in labels]
    wanted = selector.partition(":sweep:")[0] if selector else "*"
    if wanted == "base" or not (keys or selector):
        if not selector:
            diagnostics.append(source.note("selector", ("base",), "the file has no variants, so base runs", ""))
        return [Variant("base", base)]
    variants = []
    for (key, index), label in zip(labels, names, strict=True):
        if _matches(key, wanted) or _matches(label, wanted):
            change = root[key] or Map()
            suffix = key.partition("override_")[2]
            if index is not None:
                change, suffix = _column(change, index), f"{suffix}_{index}"
                if not isinstance(root[key].get("name"), Seq):
                    change.pop("name", None)
            document = merge(base, change)
            if change.get("name") is None:
                document.put("name", f"{base.get('name') or 'unnamed'}_{suffix}", Mark(root.marks[key].line))
            variants.append(Variant(label, document))
    if not variants:
        raise _no_match(source, wanted, ["base", *names])
    return variants


def _strays(source: Source) -> Iterator[Diagnostic]:
    """Report the keys beside `base` that are not variants. A block that only holds anchors is fine."""
    lines = source.text.split("\n")
    starts = sorted(mark.line or 1 for mark in source.document.marks.values())
    for key, _, mark in itertools.islice(source.document.entries(), MAX_VARIANTS):
        if key in ("base", "schema") or is_variant_key(key):
            continue
        prefix = "zip_override" if key.lower().startswith("zip") else "override"
        head = re.split("[-_]", key)[: prefix.count("_") + 1]
        message = f"{key} has no effect: in a file with base, only base, override_* and zip_override_* are read"
        if nearest("_".join(head), [prefix], 0.7):
            fix = f"rename {key} to {prefix}_{key[len('_'.join(head)) + 1 :] or 'NAME'}"
            yield source.warning("variant-has-no-effect", (key,), message, fix)
            continue
        end = next((start for start in starts if start > (mark.line or 1)), len(lines) + 1)
        if not re.search(r"(^|\s)&\S", "\n".join(lines[(mark.line or 1) - 1 : end - 1])):
            yield source.warning("variant-has-no-effect", (key,), message, f"indent {key} under base, or remove it")


def _axes(group: Map) -> Iterator[tuple[str, Seq, Mark]]:
    for key, value, mark in group.entries():
        if isinstance(value, Seq):
            yield key, value, mark
        elif isinstance(value, Map):
            yield from _axes(value)


def width(source: Source, key: str) -> int:
    axes = list(_axes(source.document[key] or Map()))
    if not axes:
        fix = f"give a key a list of values, or rename the group {key.removeprefix('zip_')}"
        raise source.refused("zip", (key,), f"{key} has no list to zip", fix)
    longest, widest, _ = max(axes, key=lambda axis: len(axis[1]))
    for name, values, mark in axes:
        if not values or len(values) not in (1, len(widest)):
            message = f"in {key}, {name} has {len(values)} values but {longest} has {len(widest)}"
            fix = f"give {name} one value or as many as {longest} (a single value that is itself a list is [[1, 2]])"
            raise source.refused("zip", mark.line or 1, message, fix)
    return len(widest)


def _column(group: Map, index: int) -> Map:
    column = Map()
    for key, value, mark in group.entries():
        if isinstance(value, Seq):
            at = index if len(value) > 1 else 0
            column.put(key, value[at], value.marks[at])
        else:
            column.put(key, _column(value, index) if isinstance(value, Map) else value, mark)
    return column


def _sweep_of(source: Source, variant: Variant, diagnostics: list[Diagnostic]) -> Map:
    sweep = variant.document.get("sweep")
    if sweep is None:
        return Map()
    here = replace(source, document=variant.document, variant=variant.label)
    if not isinstance(sweep, Map):
        fix = "write `name: [values]` lines under sweep"
        raise Refusal(here.error("sweep", ("sweep",), "sweep must be a mapping", fix))
    body = str({key: value for key, value in variant.document.items() if key != "sweep"})
    for name, values in sweep.items():
        if not isinstance(values, Seq) or not values:
            message = f"sweep.{name} must be a list of values"
            raise Refusal(here.error("sweep", ("sweep", name), message, f"write {name}: [a, b]"))
        if f"{{{name}}}" not in body:
            message = f"sweep.{name} is used nowhere, so it changes only the job's name"
            fix = f'write "{{{name}}}" in the value that should vary, or remove sweep.{name}'
            report = here.warning if len(values) > 1 else here.note
            diagnostics.append(report("variant-has-no-effect", ("sweep", name), message, fix))
    return sweep


def _points(variant: Variant, sweep: Map) -> Iterator[tuple[dict[str, tuple[Any, Mark]], str | None]]:
    if not sweep:
        yield {}, variant.label
        return
    for values in itertools.product(*(list(axis.entries()) for axis in sweep.values())):
        point = dict(zip(sweep, values, strict=True))
        label = "sweep:" + ",".join(f"{name}={plain(value)}" for name, (value, _) in point.items())
        yield point, f"{variant.label}:{label}" if variant.label else label


def _swept(variant: Variant, point: dict[str, tuple[Any, Mark]], label: str | None) -> Variant:
    document = variant.document.copy()
    document.pop("sweep", None)
    if not point:
        return Variant(label, document)
    document, _ = _fill(document, Mark(), point)
    if document.get("name") is not None:
        document["name"] = "_".join(
            [str(document["name"]), *(f"{name}{plain(value)}" for name, (value, _) in point.items())]
        )
    return Variant(label, document, swept=True)


def _fill(value: Any, mark: Mark, point: dict[str, tuple[Any, Mark]]) -> tuple[Any, Mark]:
    """Substitute a sweep point. A value that is one whole placeholder keeps its type."""
    if isinstance(value, Map):
        if len(value) == 1 and (only := next(iter(value))) in point and value[only] is None:
            return _fill(f"{{{only}}}", mark, point)  # YAML reads an unquoted `{tp}` as a mapping.
        mapping = Map()
        for key, item, at in value.entries():
            mapping.put(key, *_fill(item, at, point))
        return mapping, mark
    if isinstance(value, Seq):
        sequence = Seq()
        for item, at in value.entries():
            sequence.add(*_fill(item, at, point))
        return sequence, mark
    if not isinstance(value, str) or "{" not in value:
        return value, mark
    if value[1:-1] in point and _PLACEHOLDER.fullmatch(value):
        swept, at = point[value[1:-1]]
        return swept, mark._replace(raw=at.raw)

    def spelt(match: re.Match[str]) -> str:
        if match[1] not in point:
            return match[0]
        swept = plain(point[match[1]][0])
        return ",".join(map(str, swept)) if isinstance(swept, list) else str(swept)

    return _PLACEHOLDER.sub(spelt, value), mark
