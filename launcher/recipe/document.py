"""A YAML document as plain dicts and lists that remember where each entry was written."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Path = tuple[str | int, ...]


class Mark(NamedTuple):
    """Where an entry was written, and a scalar's own spelling (`1.10`, `True`), which its value has lost."""

    line: int | None = None
    raw: str | None = None
    #: The key's full name in the file, if schema 1 calls it something else.
    spelt: str | None = None


NOWHERE = Mark()


class Map(dict[str, Any]):
    __slots__ = ("marks",)

    def __init__(self) -> None:
        self.marks: dict[str, Mark] = {}

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{_flow(key)}: {_flow(value)}" for key, value in self.items()) + "}"

    def put(self, key: str, value: Any, mark: Mark = NOWHERE) -> None:
        self[key] = value
        self.marks[key] = mark

    def copy(self) -> Map:
        twin = Map()
        twin.update(self)
        twin.marks = self.marks.copy()
        return twin

    def entries(self) -> Iterator[tuple[str, Any, Mark]]:
        return ((key, value, self.marks[key]) for key, value in self.items())

    def branch(self, key: str, mark: Mark = NOWHERE) -> Map:
        """Return the mapping at `key` as a copy that is safe to change; anchors share the original."""
        value = self.get(key)
        child = value.copy() if isinstance(value, Map) else Map()
        self.put(key, child, self.marks[key] if key in self else mark)
        return child


class Seq(list[Any]):
    __slots__ = ("marks",)

    def __init__(self) -> None:
        self.marks: list[Mark] = []

    def __repr__(self) -> str:
        return "[" + ", ".join(map(_flow, self)) + "]"

    def add(self, value: Any, mark: Mark = NOWHERE) -> None:
        self.append(value)
        self.marks.append(mark)

    def copy(self) -> Seq:
        twin = Seq()
        twin.extend(self)
        twin.marks = self.marks.copy()
        return twin

    def entries(self) -> Iterator[tuple[Any, Mark]]:
        return zip(self, self.marks, strict=True)


def _flow(value: Any) -> str:
    """Return a value as YAML on one line, so that a message quotes a block or a list as a recipe spells it."""
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null|yes|no|on|off)$)[A-Za-z_/][\w./-]*", value):
        return value
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool | None) else repr(wrap(value))


def wrap(value: Any, mark: Mark = NOWHERE) -> Any:
    """Turn plain data into a document, giving every entry the position `mark`."""
    if isinstance(value, dict) and not isinstance(value, Map):
        mapping = Map()
        for key, item in value.items():
            mapping.put(key, wrap(item, mark), mark)
        return mapping
    if isinstance(value, list) and not isinstance(value, Seq):
        sequence = Seq()
        for item in value:
            sequence.add(wrap(item, mark), mark)
        return sequence
    return value


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def rewritten(document: Any, change: Callable[[Any, Mark], tuple[Any, Mark]]) -> Any:
    """Return a copy in which `change` has been given each entry and its mark, the innermost first."""
    if isinstance(document, Map):
        mapping = Map()
        for key, value, mark in document.entries():
            mapping.put(key, *change(rewritten(value, change), mark))
        return mapping
    if isinstance(document, Seq):
        sequence = Seq()
        for value, mark in document.entries():
            sequence.add(*change(rewritten(value, change), mark))
        return sequence
    return document


def marks_along(document: Any, path: Path) -> list[Mark]:
    """Return the mark of each step of `path`, as far as the document has it."""
    marks = []
    for step in path:
        if isinstance(step, int):
            present = isinstance(document, Seq) and step < len(document)
        else:
            present = isinstance(document, Map) and step in document
        if not present:
            break
        marks.append(document.marks[step])
        document = document[step]
    return marks


def dotted(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
