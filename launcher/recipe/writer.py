"""Writes a document as YAML, with the spelling, anchors and comments of the file that it was made from.

Each entry knows its line in that file. One that still has the value written there is copied as text. Any other is
written anew. A comment that was not copied with an entry is put above the next entry that still exists.
"""

import json
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

import yaml

from launcher.diagnostics import Refusal
from launcher.recipe import yamlfile
from launcher.recipe.document import Map, Mark, Seq

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
#: Text that every YAML reader takes for text without quotes, unless it is a word such as `no`.
_BARE = re.compile(r"[A-Za-z_/][\w./+=-]*(?::[\w./+=-]+)*", re.ASCII)
_PARAGRAPH = re.compile(r"\S.*\n.*\S\n?", re.DOTALL)
_WORDS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


def write(document: Map, origin: yamlfile.YamlFile | None = None, every_comment: bool = False) -> str:
    """Return the YAML. The comments of removed entries are kept only with `every_comment`."""
    if origin:
        text = _Writer(origin, copying=True).text(document, every_comment)
        try:
            if fingerprint(yamlfile.parse(text, origin.name).root) == fingerprint(document):
                return text
        except Refusal:
            pass  # An alias or a block of text did not survive its move.
    return _Writer(origin or yamlfile.YamlFile("", "", None), copying=False).text(document, every_comment)


def fingerprint(value: Any, mark: Mark | None = None) -> Any:
    """Return a key for comparing values. Numbers and switches are equal only if they are spelt the same."""
    if isinstance(value, Map):
        return {key: fingerprint(item, at) for key, item, at in value.entries()}
    if isinstance(value, Seq):
        return [fingerprint(item, at) for item, at in value.entries()]
    return value if value is None or isinstance(value, str) else (_scalar(value, mark or Mark()),)


def _scalar(value: Any, mark: Mark) -> str:
    if isinstance(value, str):
        if _BARE.fullmatch(value) and value.lower() not in _WORDS:
            return value
        if value.isprintable() and ('"' in value or "\\" in value):
            return "'" + value.replace("'", "''") + "'"
        return '"' + "".join(map(_escaped, value)) + '"'
    if mark.raw and value is not None and repr(yamlfile.scalar(mark.raw)) == repr(value):
        return mark.raw
    return yaml.safe_dump(value).partition("\n")[0]


def _escaped(letter: str) -> str:
    if letter.isprintable() or letter in "\n\t":
        return json.dumps(letter, ensure_ascii=False)[1:-1]
    return f"\\U{ord(letter):08x}"


def _flow(value: Any, mark: Mark) -> str:
    if isinstance(value, Map):
        return "{" + ", ".join(f"{_scalar(k, Mark())}: {_flow(v, at)}" for k, v, at in value.entries()) + "}"
    if isinstance(value, Seq):
        return "[" + ", ".join(_flow(item, at) for item, at in value.entries()) + "]"
    return _scalar(value, mark)


@dataclass
class _Span:
    """The text of one entry of a block mapping. Lines count from 1."""

    key: str
    column: int
    key_end: int
    last: int = 0
    movable: bool = True
    defines: set[str] = field(default_factory=set)
    needs: set[str] = field(default_factory=set)


@dataclass
class _Piece:
    """Lines of the output, and the line of the origin whose comments belong with them."""

    lines: list[str]
    indent: int
    line: int | None
    copied: bool = False


class _Writer:
    def __init__(self, origin: yamlfile.YamlFile, copying: bool) -> None:
        self.lines = ["", *origin.text.split("\n")]
        self.spans: dict[int, _Span] = {}
        #: The columns of each line that scalars cover, in which a `#` is no comment.
        self.covered: dict[int, list[tuple[int, int]]] = {}
        self.values: dict[tuple[int | None, str], tuple[Any, Mark]] = {}
        self.pieces: list[_Piece] = []
        self.taken: set[int] = set()
        self.anchors: set[str] = set()
        self._scan(origin.text)
        if copying:
            self._index(origin.root)

    def text(self, document: Map, every_comment: bool) -> str:
        self._mapping(document, 0)
        homes: dict[int, _Piece] = {}
        if self.pieces and self.spans:
            homes[min(self.spans)] = self.pieces[0]  # What opens the file stays at its top.
        for piece in self.pieces:
            if piece.line:
                homes.setdefault(piece.line, piece)
        order, starts = sorted(homes), sorted(self.spans)
        above: dict[int, list[str]] = {}
        for number, line in enumerate(self.lines):
            comment = self._comment(number) if number and number not in self.taken else None
            if comment is None:
                continue
            trailing = line.strip() != comment
            home = homes[order[at]] if (at := bisect_left(order, number)) < len(order) else None
            owner = starts[at] if (at := bisect_left(starts, number)) < len(starts) else None
            if trailing and home and home.line == number and not home.copied:
                home.lines[0] += f"  {comment}"
            elif every_comment or owner in homes:
                above.setdefault(id(home), []).append(comment and " " * (home.indent if home else 0) + comment)
        output: list[str] = []
        for placed in [*self.pieces, None]:
            for line in above.get(id(placed), ()):
                output += [line] if line or (output and output[-1] and not output[-1].endswith(":")) else []
            output += placed.lines if placed else []
        return "\n".join(output).rstrip("\n") + "\n"

    def _comment(self, number: int) -> str | None:
        """Return a line's comment; an empty one for a blank line."""
        line, covered = self.lines[number], self.covered.get(number, [])
        for match in re.finditer(r"(?<!\S)#", line):
            if not any(start <= match.start() < end for start, end in covered):
                return line[match.start() :].rstrip()
        return None if line.strip() or covered else ""

    def _mapping(self, mapping: Map, indent: int) -> None:
        for key, value, mark in mapping.entries():
            span = self.spans.get(mark.line or 0)
            own = span and (span.key == key or (mark.spelt or "").endswith(f".{span.key}") or mark.spelt == span.key)
            line = mark.line if own else None
            head = " " * indent + (key if key.isascii() and key.isdecimal() else _scalar(key, Mark()))
            if span and line and self._copy(head, span, line, fingerprint(value, mark), indent):
                continue
            if isinstance(value, Map) and value:
                self.pieces.append(_Piece([head + ":"], indent, line))
                self._mapping(value, indent + 2)
            elif isinstance(value, Seq) and value and all(isinstance(item, Map) and item for item in value):
                self.pieces.append(_Piece([head + ":"], indent, line))
                for item in value:
                    first = len(self.pieces)
                    self._mapping(item, indent + 4)
                    lines = self.pieces[first].lines
                    lines[0] = " " * indent + "  - " + lines[0].lstrip()
            elif isinstance(value, str) and _PARAGRAPH.fullmatch(value) and value.replace("\n", "").isprintable():
                body = [row and " " * (indent + 2) + row for row in value.removesuffix("\n").split("\n")]
                self.pieces.append(_Piece([head + (": |" if value.endswith("\n") else ": |-"), *body], indent, line))
            else:
                self.pieces.append(_Piece([f"{head}: {_flow(value, mark)}"], indent, line))

    def _copy(self, head: str, span: _Span, first: int, wanted: Any, indent: int) -> bool:
        written = self.values.get((first, span.key))
        if not written or first in self.taken or span.needs - self.anchors or span.defines & self.anchors:
            return False
        if not span.movable or fingerprint(*written) != wanted:
            return False
        last = span.last
        # Comments that follow the block and are indented further belong to it.
        while last + 1 < len(self.lines) and re.match(rf" {{{span.column + 1},}}#", self.lines[last + 1]):
            last += 1
        shift = indent - span.column
        body = [
            line and (" " * shift + line if shift >= 0 else re.sub(rf"^ {{0,{-shift}}}", "", line))
            for line in self.lines[first + 1 : last + 1]
        ]
        self.pieces.append(_Piece([head + self.lines[first][span.key_end :], *body], indent, first, copied=True))
        self.taken.update(range(first, last + 1))
        self.anchors |= span.defines
        return True

    def _index(self, value: Any) -> None:
        if isinstance(value, Map):
            for key, item, mark in value.entries():
                if (mark.line, key) not in self.values:
                    self.values[mark.line, key] = (item, mark)
                    self._index(item)
        elif isinstance(value, Seq):
            for item in value:
                self._index(item)

    def _scan(self, text: str) -> None:
        #: For each collection that is open: its first event, how many nodes it has, and the entry being read.
        stack: list[list[Any]] = []
        for event in yaml.parse(text, _LOADER):
            if not isinstance(event, (yaml.NodeEvent, yaml.CollectionEndEvent)):
                continue
            start: Any = event.start_mark
            end: Any = event.end_mark
            last = end.line + bool(end.column)
            if isinstance(event, yaml.CollectionEndEvent):
                # A block ends where the next thing starts.
                last = last if stack.pop()[0].flow_style else 0
            elif stack:
                parent = stack[-1]
                if isinstance(parent[0], yaml.MappingStartEvent) and not parent[0].flow_style and parent[1] % 2 == 0:
                    parent[2] = _Span(getattr(event, "value", ""), start.column, end.column)
                    self.spans[start.line + 1] = parent[2]
                parent[1] += 1
            if isinstance(event, yaml.ScalarEvent):
                for number in range(start.line + 1, last + 1):
                    left = start.column if number == start.line + 1 else 0
                    columns = left, end.column if number > end.line else 1 << 30
                    self.covered.setdefault(number, []).append(columns)
            anchor = getattr(event, "anchor", None)
            for span in (frame[2] for frame in stack if frame[2]):
                span.last = max(span.last, last)
                # A block scalar at the end of a file with no final newline would gain one if it were moved.
                span.movable &= not (getattr(event, "style", "") in ("|", ">") and end.column)
                if anchor and isinstance(event, yaml.AliasEvent):
                    span.needs |= {anchor} - span.defines
                elif anchor:
                    span.defines.add(anchor)
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append([event, 0, None])
