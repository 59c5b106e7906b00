"""Turns a document into the structs of a schema, and reports every mismatch at once with its line.

msgspec stops at the first error and knows no lines, so this walks the annotations instead, of the keys that are given.

"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from msgspec import Meta, Struct, structs

from launcher.diagnostics import Diagnostic, Refusal, choose_from, nearest
from launcher.plugins import ENGINES, WORKLOADS, Plugins
from launcher.recipe.document import NOWHERE, Map, Mark, Path, Seq, dotted
from launcher.recipe.schema import SHORTHANDS, BenchmarkBlock, EngineBlock
from launcher.recipe.source import Source
from launcher.recipe.yamlfile import scalar
from launcher.values import Value

S = TypeVar("S", bound=Struct)

#: Nobody reads more errors than this, and each one costs a search for the nearest key.
MAX_ERRORS = 50
_FRAGMENT = (
    ". InferenceX's recipes leave it out, since its harness fills it in: "
    "for one of those, add --set model.path=PATH --set model.container=IMAGE"
)
_BAD = object()
#: The blocks to which the plug-in that their `type` names may add keys.
_OPEN_TO_PLUGINS: dict[type, Plugins] = {EngineBlock: ENGINES, BenchmarkBlock: WORKLOADS}


def validate(cls: type[S], source: Source, more_keys: Mapping[Path, Sequence[str]] | None = None) -> S:
    """Return the source's document as a `cls`. `more_keys` are also suggested for a misspelt key. Raises Refusal."""
    walk = _Walk(source, _kinds(cls), more_keys or {})
    result: S = walk.convert(source.document, walk.root, (), NOWHERE)
    if walk.errors:
        raise Refusal(*walk.errors)
    return result


class _Kind(Value):
    """One of the types that an annotation allows."""

    #: `Struct`, `dict`, `list`, or a key of `_SCALARS`.
    shape: Any
    meta: Meta
    #: A struct's class, a literal's words, or the kinds of a mapping's keys and values or of a list's items.
    inner: Any


_Kinds = tuple[_Kind, ...]


def _kinds(annotation: Any, meta: Meta = Meta()) -> _Kinds:  # noqa: B008
    shape, args = get_origin(annotation) or annotation, get_args(annotation)
    if shape is Annotated:
        return _kinds(args[0], next((note for note in args if isinstance(note, Meta)), meta))
    if shape in (Union, UnionType):
        return tuple(kind for option in args for kind in _kinds(option, meta))
    if shape in (dict, list):
        return (_Kind(shape, meta, tuple(map(_kinds, args or (Any, Any)))),)
    return (_Kind(shape, meta, sorted(args)) if shape in _SCALARS else _Kind(Struct, meta, shape),)


@cache
def _fields(cls: type[Struct]) -> dict[str, structs.FieldInfo]:
    return {field.name: field for field in structs.fields(cls)}


@cache
def _kinds_of(cls: type[Struct], key: str) -> _Kinds:
    return _kinds(_fields(cls)[key].type)


@cache
def _required(cls: type[Struct]) -> list[str]:
    return [key for key, field in _fields(cls).items() if field.required]


def is_block(cls: type[Struct], path: Path) -> bool | None:
    """Whether the key at `path` takes a mapping. Return None if the schema leaves that open, or has no such key."""
    kinds = _kinds(cls)
    for step in path:
        within: list[_Kind] = []
        for kind in kinds:
            if kind.shape is Struct and step in _fields(kind.inner):
                within += _kinds_of(kind.inner, str(step))
            elif kind.shape is Struct and isinstance(step, int):
                within.append(kind)  # `benchmark` may be a list.
            elif kind.shape is dict and kind.inner[1][0].shape is Any:
                return False  # A program's own flags, which take JSON as text.
            elif kind.shape in (dict, list):
                within += kind.inner[-1]
        kinds = tuple(within)
    if any(kind.shape in (Struct, dict) for kind in kinds):
        return True
    return None if all(kind.shape is Any for kind in kinds) else False


class _Walk:
    def __init__(self, source: Source, root: _Kinds, more_keys: Mapping[Path, Sequence[str]]) -> None:
        self.source = source
        self.root = root
        self.more_keys = more_keys
        self.errors: list[Diagnostic] = []

    def refuse(self, code: str, path: Path, message: str, fix: str) -> object:
        self.errors.append(self.source.error(code, path, message, fix))
        if len(self.errors) >= MAX_ERRORS:
            raise Refusal(*self.errors)
        return _BAD

    def convert(self, value: Any, kinds: _Kinds, path: Path, mark: Mark) -> Any:
        for kind in kinds:
            if kind.shape is Struct:
                if isinstance(value, str) and kind.inner in SHORTHANDS:
                    short = Map()
                    short.put(SHORTHANDS[kind.inner], value, mark)
                    value = short
                if isinstance(value, Map):
                    return self.struct(value, kind.inner, path)
            elif kind.shape is dict:
                if isinstance(value, Map):
                    return self.mapping(value, kind.inner[0][0], kind.inner[1], path)
            elif kind.shape is list:
                if isinstance(value, Seq):
                    entries = enumerate(value.entries())
                    return [self.convert(item, kind.inner[0], (*path, i), at) for i, (item, at) in entries]
            elif (result := _SCALARS[kind.shape](value, kind, mark)) is not _BAD:
                return result
        return self.mismatch(value, kinds, path)

    def struct(self, value: Map, cls: type[Struct], path: Path) -> Any:
        if cls in _OPEN_TO_PLUGINS and isinstance(name := value.get("type"), str):
            cls = _OPEN_TO_PLUGINS[cls].own_keys(name.lower()) or cls
        fields = _fields(cls)
        given = {}
        for key, item, mark in value.entries():
            if key not in fields:
                self.unknown(key, list(fields), path)
            elif item is not None or any(kind.shape is NoneType for kind in _kinds_of(cls, key)):
                given[key] = self.convert(item, _kinds_of(cls, key), (*path, key), mark)
        for key in _required(cls):
            if key not in given:
                given[key] = _BAD
                # A misspelt key has been reported already.
                if not any(nearest(other, [key]) for other in value if other not in fields):
                    name, kind = self.source.spell((*path, key)), _kinds_of(cls, key)[0]
                    inner = _required(kind.inner) if kind.shape is Struct else ()
                    fix = f"add {name}" + (f", with {' and '.join(inner)}" if inner else "")
                    fix += _FRAGMENT if (*path, key) == ("model",) else ""
                    self.refuse("missing-key", path, f"{name} is missing", fix)
        return cls(**given)

    def mapping(self, value: Map, keys: _Kind, values: _Kinds, path: Path) -> Any:
        if values[0].shape is Any:
            return value
        result = {}
        for key, item, mark in value.entries():
            if keys.shape is Literal and key not in keys.inner:
                self.unknown(key, keys.inner, path)
            elif keys.shape is str and _text(key, keys, NOWHERE) is _BAD:
                message = f"{key!r} in {self.source.spell(path)} is not {_describe(keys)}"
                self.refuse("bad-key", (*path, key), message, "use letters, digits and _, and write `name: value`")
            elif item is not None:
                result[key] = self.convert(item, values, (*path, key), mark)
            elif [kind.shape for kind in values] == [str]:
                result[key] = ""
        return result

    def unknown(self, key: str, valid: list[str], path: Path) -> None:
        valid = [*valid, *self.more_keys.get(path, ())]
        fix = choose_from(key, valid)
        homes = [home for home in _homes(self.root, key, ()) if home != path]
        if homes and not nearest(key, valid, 0.85):
            place = f"under {dotted(homes[0])}" if homes[0] else "at the top level"
            fix = f"{key} belongs {place}; check its indentation"
        self.refuse("unknown-key", (*path, key), f"{self.source.spell((*path, key))} is an unknown key", fix)

    def mismatch(self, value: Any, kinds: _Kinds, path: Path) -> object:
        shown = {Map: "a mapping", Seq: "a list", type(None): "empty"}.get(type(value)) or repr(value)[:80]
        wanted = " or ".join(_describe(kind) for kind in kinds if kind.shape is not NoneType)
        fix = f"write {wanted}"
        choices = [str(word) for kind in kinds if kind.shape is Literal for word in kind.inner]
        if isinstance(value, str) and nearest(value, choices):
            fix = choose_from(value, choices)
        elif isinstance(value, (Map, Seq)) and wanted == "text":
            fix = "put the value in quotes"
        return self.refuse("bad-value", path, f"{self.source.spell(path)} must be {wanted}, but is {shown}", fix)


def _homes(kinds: _Kinds, key: str, path: Path) -> Iterator[Path]:
    """Yield the blocks that have `key`, outermost first."""
    for kind in kinds:
        if kind.shape is Struct:
            if key in _fields(kind.inner):
                yield path
            for name in _fields(kind.inner):
                yield from _homes(_kinds_of(kind.inner, name), key, (*path, name))
        elif kind.shape is dict:
            yield from _homes(kind.inner[1], key, (*path, "<role>"))


def _describe(kind: _Kind) -> str:
    if kind.meta.description or kind.shape is Literal:
        return kind.meta.description or " or ".join(map(str, kind.inner))
    if kind.shape in (int, float):
        bounds = (("from", kind.meta.ge), ("above", kind.meta.gt), ("up to", kind.meta.le), ("below", kind.meta.lt))
        limits = "".join(f" {word} {bound:,}" for word, bound in bounds if bound is not None and bound < 10**9)
        return ("a whole number" if kind.shape is int else "a number") + limits
    return {str: "text", bool: "true or false", list: "a list"}.get(kind.shape, "a mapping")


def _text(value: Any, kind: _Kind, mark: Mark) -> Any:
    if value is None or isinstance(value, (dict, list)):
        return _BAD
    text, meta = value if isinstance(value, str) else mark.raw or str(value), kind.meta
    fits = (meta.min_length or 0) <= len(text) <= (meta.max_length or len(text)) and "\0" not in text
    return text if fits and (meta.pattern is None or re.fullmatch(meta.pattern, text)) else _BAD


def _number(value: Any, kind: _Kind, mark: Mark) -> Any:
    if isinstance(value, bool) or not isinstance(value, (int, float, str)):
        return _BAD
    try:
        number, meta = float(value), kind.meta
    except (ValueError, OverflowError):
        return _BAD
    low, high = (-float("inf") if meta.ge is None else meta.ge), (float("inf") if meta.le is None else meta.le)
    fits = low <= number <= high and (meta.gt is None or number > meta.gt) and (meta.lt is None or number < meta.lt)
    return kind.shape(number) if fits and (kind.shape is float or number.is_integer()) else _BAD


def _boolean(value: Any, kind: _Kind, mark: Mark) -> Any:
    value = scalar(value) if isinstance(value, str) else value
    return bool(value) if isinstance(value, int) and value in (0, 1) else _BAD


_SCALARS: dict[Any, Callable[[Any, _Kind, Mark], Any]] = {
    str: _text,
    int: _number,
    float: _number,
    bool: _boolean,
    Literal: lambda value, kind, _: value.lower() if isinstance(value, str) and value.lower() in kind.inner else _BAD,
    NoneType: lambda value, kind, _: None if value is None else _BAD,
    Any: lambda value, kind, _: value,
}
