"""Turns a document into the structs of a schema, and reports every mismatch at once with its line.

msgspec stops at the first error and knows no lines, so this walks the types that it describes instead.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from msgspec import Struct, inspect

from launcher.diagnostics import Diagnostic, Refusal, choose_from, nearest
from launcher.plugins import ENGINES, WORKLOADS, Plugins
from launcher.recipe.document import NOWHERE, Map, Mark, Path, Seq, dotted
from launcher.recipe.schema import SHORTHANDS, BenchmarkBlock, EngineBlock
from launcher.recipe.source import Source
from launcher.recipe.yamlfile import scalar

S = TypeVar("S", bound=Struct)

#: Nobody reads more errors than this, and each one costs a search for the nearest key.
MAX_ERRORS = 50
_BAD = object()
#: The blocks to which the plug-in that their `type` names may add keys.
_OPEN_TO_PLUGINS: dict[type, Plugins] = {EngineBlock: ENGINES, BenchmarkBlock: WORKLOADS}


def validate(cls: type[S], source: Source, more_keys: Mapping[Path, Sequence[str]] | None = None) -> S:
    """Return the source's document as a `cls`. `more_keys` are also suggested for a misspelt key. Raises Refusal."""
    walk = _Walk(source, _info(cls), more_keys or {})
    result = walk.convert(source.document, walk.root, (), NOWHERE)
    if walk.errors:
        raise Refusal(*walk.errors)
    assert isinstance(result, cls)
    return result


@cache
def _info(cls: type) -> inspect.Type:
    return inspect.type_info(cls)


_FIELDS: dict[type, dict[str, inspect.Field]] = {}


def _fields(kind: inspect.StructType) -> dict[str, inspect.Field]:
    if kind.cls not in _FIELDS:
        _FIELDS[kind.cls] = {field.name: field for field in kind.fields}
    return _FIELDS[kind.cls]


def _with_own_keys(kind: inspect.StructType, own: type | None) -> inspect.StructType:
    extended = _info(own) if own else kind
    assert isinstance(extended, inspect.StructType)
    return extended


class _Walk:
    def __init__(self, source: Source, root: inspect.Type, more_keys: Mapping[Path, Sequence[str]]) -> None:
        self.source = source
        self.root = root
        self.more_keys = more_keys
        self.errors: list[Diagnostic] = []

    def fail(self, code: str, path: Path, message: str, fix: str) -> object:
        self.errors.append(self.source.error(code, path, message, fix))
        if len(self.errors) >= MAX_ERRORS:
            raise Refusal(*self.errors)
        return _BAD

    def convert(self, value: Any, kind: inspect.Type, path: Path, mark: Mark) -> Any:
        for option in _options(kind):
            if isinstance(option, inspect.StructType):
                if isinstance(value, str) and option.cls in SHORTHANDS:
                    short = Map()
                    short.put(SHORTHANDS[option.cls], value, mark)
                    value = short
                if isinstance(value, Map):
                    return self.struct(value, option, path)
            elif isinstance(option, inspect.DictType):
                if isinstance(value, Map):
                    return self.mapping(value, option, path)
            elif isinstance(option, inspect.ListType):
                if isinstance(value, Seq):
                    entries = enumerate(value.entries())
                    return [self.convert(item, option.item_type, (*path, i), at) for i, (item, at) in entries]
            elif (result := _SCALARS[type(option)](value, option, mark)) is not _BAD:
                return result
        return self.mismatch(value, kind, path)

    def struct(self, value: Map, kind: inspect.StructType, path: Path) -> Any:
        if kind.cls in _OPEN_TO_PLUGINS and isinstance(name := value.get("type"), str):
            kind = _with_own_keys(kind, _OPEN_TO_PLUGINS[kind.cls].own_keys(name.lower()))
        fields = _fields(kind)
        given = {}
        for key, item, mark in value.entries():
            if key not in fields:
                self.unknown(key, list(fields), path)
            elif item is not None or any(isinstance(o, inspect.NoneType) for o in _options(fields[key].type)):
                given[key] = self.convert(item, fields[key].type, (*path, key), mark)
        for key, field in fields.items():
            if field.required and key not in given:
                given[key] = _BAD
                # A misspelt key has been reported already.
                if not any(nearest(other, [key]) for other in value if other not in fields):
                    name = self.source.spell((*path, key))
                    inner = [f.name for f in getattr(field.type, "fields", ()) if f.required]
                    fix = f"add {name}" + (f", with {' and '.join(inner)}" if inner else "")
                    self.fail("missing-key", path, f"{name} is missing", fix)
        return kind.cls(**given)

    def mapping(self, value: Map, kind: inspect.DictType, path: Path) -> Any:
        keys, values = _options(kind.key_type)[0], kind.value_type
        if isinstance(values, inspect.AnyType):
            return value
        result = {}
        for key, item, mark in value.entries():
            if isinstance(keys, inspect.LiteralType) and key not in keys.values:
                self.unknown(key, [str(choice) for choice in keys.values], path)
            elif isinstance(keys, inspect.StrType) and _text(key, keys, NOWHERE) is _BAD:
                message = f"{key!r} in {self.source.spell(path)} is not {_describe(kind.key_type)}"
                self.fail("bad-key", (*path, key), message, "use letters, digits and _, and write `name: value`")
            elif item is not None:
                result[key] = self.convert(item, values, (*path, key), mark)
            elif isinstance(values, inspect.StrType):
                result[key] = ""
        return result

    def unknown(self, key: str, valid: list[str], path: Path) -> None:
        valid = [*valid, *self.more_keys.get(path, ())]
        fix = choose_from(key, valid)
        homes = [home for home in _homes(self.root, key, ()) if home != path]
        if homes and not nearest(key, valid, 0.85):
            fix = (
                f"{key} belongs {f'under {dotted(homes[0])}' if homes[0] else 'at the top level'}; "
                "check its indentation"
            )
        self.fail("unknown-key", (*path, key), f"{self.source.spell((*path, key))} is an unknown key", fix)

    def mismatch(self, value: Any, kind: inspect.Type, path: Path) -> object:
        shown = {Map: "a mapping", Seq: "a list", type(None): "empty"}.get(type(value)) or repr(value)[:80]
        wanted = _describe(kind)
        fix = f"write {wanted}"
        choices = [str(v) for o in _options(kind) if isinstance(o, inspect.LiteralType) for v in o.values]
        if isinstance(value, str) and nearest(value, choices):
            fix = choose_from(value, choices)
        elif isinstance(value, (Map, Seq)) and wanted == "text":
            fix = "put the value in quotes"
        return self.fail("bad-value", path, f"{self.source.spell(path)} must be {wanted}, but is {shown}", fix)


def _options(kind: inspect.Type) -> tuple[inspect.Type, ...]:
    if isinstance(kind, inspect.Metadata):
        return _options(kind.type)
    if isinstance(kind, inspect.UnionType):
        return tuple(inner for option in kind.types for inner in _options(option))
    return (kind,)


def _homes(kind: inspect.Type, key: str, path: Path) -> Iterator[Path]:
    """Yield the blocks that have `key`, outermost first."""
    for option in _options(kind):
        if isinstance(option, inspect.StructType):
            if key in _fields(option):
                yield path
            for field in option.fields:
                yield from _homes(field.type, key, (*path, field.name))
        elif isinstance(option, inspect.DictType):
            yield from _homes(option.value_type, key, (*path, "<role>"))


def _describe(kind: inspect.Type) -> str:
    if isinstance(kind, inspect.Metadata):
        return str((kind.extra_json_schema or {}).get("description") or _describe(kind.type))
    if isinstance(kind, inspect.UnionType):
        return " or ".join(_describe(option) for option in kind.types if not isinstance(option, inspect.NoneType))
    if isinstance(kind, inspect.LiteralType):
        return " or ".join(map(str, kind.values))
    if isinstance(kind, (inspect.IntType, inspect.FloatType)):
        bounds = (("from", kind.ge), ("above", kind.gt), ("up to", kind.le))
        limits = "".join(f" {word} {bound:,}" for word, bound in bounds if bound is not None and bound < 10**9)
        return ("a whole number" if isinstance(kind, inspect.IntType) else "a number") + limits
    names = {inspect.StrType: "text", inspect.BoolType: "true or false", inspect.ListType: "a list"}
    return names.get(type(kind), "a mapping")


def _text(value: Any, kind: inspect.StrType, mark: Mark) -> Any:
    if value is None or isinstance(value, (dict, list)):
        return _BAD
    text = value if isinstance(value, str) else mark.raw or str(value)
    fits = (kind.min_length or 0) <= len(text) <= (kind.max_length or len(text)) and "\0" not in text
    return text if fits and (kind.pattern is None or re.fullmatch(kind.pattern, text)) else _BAD


def _number(value: Any, kind: inspect.IntType | inspect.FloatType, mark: Mark) -> Any:
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return _BAD
    try:
        number: float = float(value)
    except (ValueError, OverflowError):
        return _BAD
    if isinstance(kind, inspect.IntType):
        if not number.is_integer():
            return _BAD
        number = int(number)
    low, high = (-float("inf") if kind.ge is None else kind.ge), (float("inf") if kind.le is None else kind.le)
    return number if low <= number <= high and (kind.gt is None or number > kind.gt) else _BAD


def _boolean(value: Any, kind: inspect.BoolType, mark: Mark) -> Any:
    value = scalar(value) if isinstance(value, str) else value
    return bool(value) if isinstance(value, int) and value in (0, 1) else _BAD


def _literal(value: Any, kind: inspect.LiteralType, mark: Mark) -> Any:
    return value.lower() if isinstance(value, str) and value.lower() in kind.values else _BAD


_SCALARS: dict[type, Callable[[Any, Any, Mark], Any]] = {
    inspect.StrType: _text,
    inspect.IntType: _number,
    inspect.FloatType: _number,
    inspect.BoolType: _boolean,
    inspect.LiteralType: _literal,
    inspect.NoneType: lambda value, kind, mark: None if value is None else _BAD,
    inspect.AnyType: lambda value, kind, mark: value,
}
