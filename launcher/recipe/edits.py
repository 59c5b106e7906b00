"""`--set PATH=VALUE` and `--unset PATH`: edits that apply to every variant of a file."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from launcher.diagnostics import Refusal, refusal
from launcher.recipe import yamlfile
from launcher.recipe.document import Map, Mark, Path, Seq, dotted, marks_along, plain, rewritten, wrap
from launcher.recipe.schema import Recipe
from launcher.recipe.validate import is_block

_STEP = r"""(?:"([^"]*)"|'([^']*)'|([^.\[\]="']+))((?:\[[0-9]{1,9}\])*)"""
#: In schema 1, the keys that take text: a variable, a program's flag, or a setting of the store.
_TEXT_IN_SCHEMA_1 = r"backend\.(\w+_environment|\w+_extra_args|\w+_config\.\w+|mooncake_kv_store\.\w+)[.\[].*"


class Edit(Struct, frozen=True):
    """One change to a recipe from the command line."""

    path: Path
    value: Any = None
    #: The value as typed; None for an edit that removes the key.
    raw: str | None = None

    def __str__(self) -> str:
        return f"--unset {dotted(self.path)}" if self.raw is None else f"--set {dotted(self.path)}={self.raw}"


def parse_edits(sets: Iterable[str] = (), unsets: Iterable[str] = (), option: str = "--set") -> tuple[Edit, ...]:
    """Return the edits in the order in which they apply: all sets, then all unsets. Raises Refusal."""
    edits = []
    for text in sets:
        path, rest = _path(text, option)
        if not rest.startswith("="):
            raise refusal("edit", f"{option} {dotted(path)} has no value", f"write {option} {dotted(path)}=VALUE")
        # The value of --vary is several, which are read one by one later.
        block = _block(path, rest[1:]) if option == "--set" and rest[1:].lstrip().startswith("{") else None
        edits.append(Edit(path, _value(rest[1:]) if block is None else block, rest[1:]))
    for text in unsets:
        path, rest = _path(text, "--unset")
        if rest:
            message = f"--unset {dotted(path)} takes no value, but more text follows the key"
            raise refusal("edit", message, f"write only --unset {dotted(path)}")
        edits.append(Edit(path))
    return tuple(edits)


def apply_edits(document: Map, edits: Iterable[Edit]) -> Map:
    for edit in edits:
        document = _edited(document, edit, 0)
    return document


def _path(text: str, option: str) -> tuple[Path, str]:
    path: list[str | int] = []
    at = 0
    while step := re.compile(_STEP).match(text, at):
        path.append(step[1] or step[2] or step[3] or "")
        path += map(int, re.findall("[0-9]+", step[4]))
        at = step.end()
        if len(path) > yamlfile.MAX_DEPTH:
            break
        if not text.startswith(".", at):
            return tuple(path), text[at:]
        at += 1
    fix = 'write keys with dots between them, [N] for a list item, and quotes around a key with a dot: a.b[0]."c.d"'
    raise refusal("edit", f"{option} {text.partition('=')[0]!r} is not the path of a key", fix)


def _block(path: Path, text: str) -> Map | None:
    """Return a value in braces as a mapping, unless the key takes text, such as JSON for an engine. Raises Refusal."""
    key = dotted(path)
    must_be = False if re.fullmatch(_TEXT_IN_SCHEMA_1, key) else is_block(Recipe, path)
    # `{name}` is a sweep's placeholder.
    if must_be is False or re.fullmatch(r"\{\w+\}", text):
        return None
    try:
        file = yamlfile.parse(text, "--set")
    except Refusal:
        problem = "is not valid YAML"
    else:
        if not isinstance(file.root, Map):
            problem = "is not one mapping"
        elif any(value is None and re.search("[:=]", name) for name, value in file.root.items()):
            problem = "has a key with no colon and space after it"
        elif file.duplicates:
            problem = f"has {file.duplicates[0].key} twice"
        else:
            block: Map = rewritten(file.root, lambda value, mark: (value, mark._replace(line=None)))
            return block
    if must_be is None:
        return None
    fix = f"write '{key}={{KEY: VALUE, KEY: VALUE}}', or set one key with {key}.KEY=VALUE"
    raise refusal("edit", f"the value given for {key} {problem}", fix)


def dropped_by(edit: Edit, document: Map) -> list[str]:
    """Return the keys of a block that an edit replaces, and does not give again."""
    old: Any = document
    if not isinstance(edit.value, Map) or len(marks_along(document, edit.path)) < len(edit.path):
        return []
    for step in edit.path:
        old = old[step]
    return [key for key in old if key not in edit.value] if isinstance(old, Map) else []


def _value(text: str) -> Any:
    """Read a value as YAML, except that a mapping stays text."""
    try:
        value = yamlfile.parse(text, "--set").root
    except Refusal:
        return text
    if isinstance(value, Map) or (value is None and text.strip().lower() not in ("null", "~")):
        return text
    if isinstance(value, str) and text.lstrip()[:1] not in "\"'":
        return text  # ` #` and line ends are part of what was typed.
    return wrap(plain(value))


def _edited(node: Any, edit: Edit, depth: int) -> Any:
    step, last, removing = edit.path[depth], depth + 1 == len(edit.path), edit.raw is None
    if edit.path[:depth] == ("benchmark",) and isinstance(node, Seq) and isinstance(step, str):
        # A key of `benchmark` is that key in each benchmark of a list.
        node = node.copy()
        node[:] = [_edited(entry, edit, depth) if isinstance(entry, Map) else entry for entry in node]
        return node
    if isinstance(step, int):
        present = isinstance(node, Seq) and step < len(node)
    else:
        node = Map() if node is None and not removing else node
        present = isinstance(node, Map) and step in node
    if not present and removing:
        return node
    if not present and not (isinstance(node, Map) and isinstance(step, str)):
        wanted = f"a list with an item {step}" if isinstance(step, int) else "a mapping"
        message = f"--set {dotted(edit.path)} cannot be applied, because {dotted(edit.path[:depth])} is not {wanted}"
        raise refusal("edit", message, f"set the whole value, with --set {dotted(edit.path[:depth])}=VALUE")
    node = node.copy()
    if last and removing:
        del node[step], node.marks[step]
    elif last:
        node[step] = edit.value
        node.marks[step] = Mark(node.marks[step].line if present else None, edit.raw)
    else:
        node[step] = _edited(node[step] if present else None, edit, depth + 1)
        if not present:
            node.marks[step] = Mark()
    return node
