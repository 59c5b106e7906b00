"""A job's stored copies of its recipe say REDACTED in place of each secret, and that must never be used as one."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from launcher.diagnostics import Diagnostic
from launcher.recipe import yamlfile
from launcher.recipe.document import Path
from launcher.recipe.edits import Edit, apply_edits
from launcher.recipe.source import Source
from launcher.secrets import HIDDEN, find_secrets, spellings
from launcher.values import replace

#: It has the form of a secret wherever one can stand.
_STAND_IN = "Stand0In1For2A3Secret4"


def redacted_values(source: Source) -> list[tuple[Path, str]]:
    """Return each value that lacks a secret, and its path.

    A file may use the word for its own ends. But where one secret was taken out, every copy of it was too.
    """
    if HIDDEN not in source.text:
        return []
    found = [(path, text) for path, text in _texts(source.document, ()) if HIDDEN in text]
    if not found:
        return []
    is_stored_copy = holds_secret_at(yamlfile.parse(source.text, source.file).root, HIDDEN)
    return [(path, text) for path, text in found if is_stored_copy or text.strip() == HIDDEN]


def holds_secret_at(document: Any, pattern: str) -> bool:
    """Whether something that matches `pattern` stands where a secret would."""
    return any(_STAND_IN in secret for secret in find_secrets(_with_stand_ins(document, pattern)))


def variable_at(path: Path, text: str) -> str | None:
    """Return the name of the variable whose whole value is missing at `path`, if it is a variable."""
    return str(path[-1]) if text.strip() == HIDDEN and path[-2:-1] in (("env",), ("environment",)) else None


def restored(source: Source, environ: Mapping[str, str]) -> tuple[Source, list[Diagnostic]]:
    """Give each variable that says REDACTED the value that the user has exported under its name."""
    values = {
        path: value
        for path, text in redacted_values(source)
        if (value := environ.get(variable_at(path, text) or "")) and HIDDEN not in value
    }
    if not values:
        return source, []
    document = apply_edits(source.document, [Edit(path, value, value) for path, value in values.items()])
    source = replace(source, document=document, secrets=spellings(values.values(), source.secrets))
    notes = []
    for path in values:
        message = f"{source.spell(path)} is {HIDDEN}, so its value is taken from ${path[-1]}"
        notes.append(source.note("redacted", path, message, f"to use another value, export {path[-1]} again"))
    return source, notes


def _texts(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, (dict, list)):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*path, step))


def _with_stand_ins(value: Any, pattern: str) -> Any:
    if isinstance(value, dict):
        return {key: _with_stand_ins(item, pattern) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_stand_ins(item, pattern) for item in value]
    return re.sub(pattern, _STAND_IN, value) if isinstance(value, str) else value
