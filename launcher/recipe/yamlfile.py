"""Reads YAML into a document with positions, within fixed limits.

It builds on the parser's events, not on `safe_load`, which reads `4:00:00` as 14400, silently drops duplicate
keys, and recurses without bound. Scalars are typed as in YAML 1.1, which srtctl reads, except that times, dates
and numbers with a leading zero mean what they look like.
"""

import codecs
import re
from typing import Any

import yaml
from msgspec import Struct

from launcher.diagnostics import Refusal, refusal
from launcher.recipe.document import Map, Mark, Seq
from launcher.values import Value

MAX_BYTES = 1 << 20
MAX_DEPTH = 40
#: Values in a file, counting each alias as what it stands for.
MAX_VALUES = 100_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS: dict[str, Any] = {
    spelling: value
    for words, value in (("true yes on", True), ("false no off", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None, ".inf": float("inf"), "+.inf": float("inf"), "-.inf": float("-inf")}
_NUMBER = re.compile(
    r"(?P<int>[-+]?[0-9][0-9_]{0,99})|(?P<hex>[-+]?0x[0-9a-fA-F]{1,99})"
    r"|(?P<float>(?:[-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+][0-9]+)?)"
)
_CORE_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "map", "seq", "merge")}
_TOO_DEEP = (f"values are nested more than {MAX_DEPTH} levels deep", "use fewer levels of mappings and lists")
_TEXT_TAGS = {"tag:yaml.org,2002:str", "!"}


class Duplicate(Value):
    key: str
    first_line: int | None
    line: int
    differs: bool


class YamlFile(Struct, frozen=True):
    name: str
    text: str
    root: Any
    duplicates: tuple[Duplicate, ...] = ()


def read(name: str) -> YamlFile:
    """Read the file `name`, or standard input for `-`. Raises Refusal."""
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as stream:
            data = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"the file cannot be read: {reason}"
        raise refusal("unreadable", message, "check the path and its permissions", name) from None
    if len(data) > MAX_BYTES:
        message = f"the file is larger than pdctl's limit of {MAX_BYTES >> 20} MiB"
        raise refusal("too-large", message, "split the recipe into several files", name, 1)
    return parse(decode(data), name)


def decode(data: bytes) -> str:
    """Return a file's text, as editors on any system save it, with plain line ends."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", "replace")
    else:
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse(text: str, name: str) -> YamlFile:
    builder = _Builder(name)
    loader = None
    try:
        loader = _LOADER(text)
        while (event := loader.get_event()) is not None:
            builder.take(event)
    except (yaml.YAMLError, UnicodeError) as error:
        raise _syntax_error(error, text, name) from None
    finally:
        if loader:
            loader.dispose()
    return YamlFile(name, text, builder.root, tuple(builder.duplicates))


def scalar(text: str) -> Any:
    """Return the value of an unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] in "0123456789-+." and (number := _NUMBER.fullmatch(text)):
        digits = text.replace("_", "")
        return float(digits) if number["float"] else int(digits, 16 if number["hex"] else 10)
    return text


class _Open(Struct):
    """A mapping or list whose end has not been read."""

    value: Map | Seq
    anchor: str | None
    line: int
    values_before: int
    depth: int = 0
    key: str | None = None
    key_line: int = 0
    merges: list[Map] = []


class _Builder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.root: Any = None
        self.duplicates: list[Duplicate] = []
        self.stack: list[_Open] = []
        self.anchors: dict[str, tuple[Any, str | None, int, int]] = {}  # value, spelling, size, depth
        self.values = 0

    def take(self, event: Any) -> None:
        kind = type(event)
        line = event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            typed = event.implicit[0] if event.tag is None else self.typed(event.tag, line)
            value = scalar(event.value) if typed else event.value
            self.values += 1
            if event.anchor:
                self.anchors[event.anchor] = (value, event.value, 1, 0)
            self.place(value, event.value, line, 0)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if event.tag:
                self.typed(event.tag, line)
            opened = Map() if kind is yaml.MappingStartEvent else Seq()
            self.stack.append(_Open(opened, event.anchor, line, self.values))
            self.values += 1
            self.check_depth(0, line)
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self.stack.pop()
            value = _merged(done.value, done.merges) if isinstance(done.value, Map) and done.merges else done.value
            if done.anchor:
                self.anchors[done.anchor] = (value, None, self.values - done.values_before, done.depth + 1)
            self.place(value, None, done.line, done.depth + 1)
        elif kind is yaml.AliasEvent:
            if event.anchor not in self.anchors:
                fix = f"define &{event.anchor} earlier and outside this block, or quote the text"
                message = f"the alias *{event.anchor} refers to an anchor that is not defined"
                raise refusal("yaml", message, fix, self.name, line)
            value, raw, size, depth = self.anchors[event.anchor]
            self.values += size
            self.check_depth(depth, line)
            self.place(value, raw, line, depth)
        if self.values > MAX_VALUES:
            message = f"the file holds over {MAX_VALUES:,} values once its aliases are expanded"
            raise refusal("too-large", message, "split the recipe into several files", self.name, line)

    def typed(self, tag: str, line: int) -> bool:
        if tag not in _CORE_TAGS and tag not in _TEXT_TAGS:
            fix = "remove the tag, or quote the value if ! is part of it"
            raise refusal("yaml", f"the tag {tag} is not supported", fix, self.name, line)
        return tag in _CORE_TAGS

    def check_depth(self, below: int, line: int) -> None:
        if len(self.stack) + below > MAX_DEPTH:
            raise refusal("too-deep", *_TOO_DEEP, self.name, line)

    def place(self, value: Any, raw: str | None, line: int, depth: int) -> None:
        if not self.stack:
            if self.root is not None and value is not None:
                fix = "keep one document in a file: remove the `---`, or move the rest to another file"
                raise refusal("yaml", "a second YAML document starts here", fix, self.name, line)
            self.root = self.root if value is None else value
            return
        parent = self.stack[-1]
        if depth > parent.depth:
            parent.depth = depth
        if isinstance(parent.value, Seq):
            parent.value.add(value, Mark(line, raw))
        elif parent.key is None:
            if raw is None:
                fix = 'quote the value if its braces are text, as in "{{name}}"'
                raise refusal("yaml", "a key must be a word, not a mapping or list", fix, self.name, line)
            parent.key, parent.key_line = raw, line
        else:
            key, parent.key = parent.key, None
            if key == "<<":
                parent.merges += self.mappings(value, parent.key_line)
                return
            if key in parent.value:
                first = parent.value.marks[key].line
                self.duplicates.append(Duplicate(key, first, parent.key_line, parent.value[key] != value))
            parent.value.put(key, value, Mark(parent.key_line, raw))

    def mappings(self, value: Any, line: int) -> list[Map]:
        sources = value if isinstance(value, Seq) else [value]
        if not all(isinstance(source, Map) for source in sources):
            fix = "write `<<: *name`, where &name marks a mapping"
            raise refusal("yaml", "the value of `<<` is not a mapping, so it cannot be merged", fix, self.name, line)
        return list(sources)


def _merged(own: Map, sources: list[Map]) -> Map:
    """Apply `<<`: a mapping's own keys win, then the earlier source."""
    merged = Map()
    for source in (*reversed(sources), own):
        merged.update(source)
        merged.marks.update(source.marks)
    return merged


def _syntax_error(error: Exception, text: str, name: str) -> Refusal:
    lines = text.split("\n")
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        control = re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]", text)
        at = text.count("\n", 0, control.start()) + 1 if control else 1
        message = f"the control character {control[0]!a} is not allowed in YAML" if control else "the file is not text"
        return refusal("yaml", message, "remove any control characters, and save the file as UTF-8 text", name, at)
    problem, context = error.problem or "", error.context or ""
    at = min(error.problem_mark.line + 1, len(lines))
    begun = error.context_mark.line + 1 if error.context_mark else at
    if "\t" in lines[at - 1][: len(lines[at - 1]) - len(lines[at - 1].lstrip())]:
        return refusal("yaml", "this line is indented with a tab", "indent with spaces", name, at)
    # Text pasted from a page or a chat. The parser may stumble only on the line after.
    for number in (at, begun, max(at - 1, 1)):
        if space := re.match("[^#\"']*?([\xa0\u2000-\u200b\u202f\u3000])", lines[min(number, len(lines)) - 1]):
            message = f"this line has the character {space[1]!a}, which only looks like a space"
            return refusal("yaml", message, "replace that character with an ordinary space", name, number)
    if lines[at - 1].startswith("```"):
        message = "this line is a Markdown code fence, not YAML"
        return refusal("yaml", message, "remove the ``` lines around the recipe", name, at)
    if "nesting depth" in problem:
        return refusal("too-deep", *_TOO_DEEP, name, at)
    if "quoted scalar" in context and "escape" not in problem:
        return refusal("yaml", "the quote that opens here is never closed", "add the closing quote", name, begun)
    if "simple key" in context:
        return refusal("yaml", "this line has no `:` after its key", "write `key: value`, with a space", name, begun)
    fix = "check the indentation of this line and the one above"
    if "flow" in context:
        fix = f"check the brackets and commas from line {begun}, or quote the value if they are text"
    elif "cannot start any token" in problem:
        fix = "quote a value that starts with @, ` or %"
    elif "mapping values" in problem:
        fix = "quote a value that contains `: `, or " + fix
    elif "escape" in problem:
        fix = "use single quotes around text that contains a backslash"
    return refusal("yaml", f"the file is not valid YAML: {problem} {context}".strip(), fix, name, at)
