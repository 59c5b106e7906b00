"""`# pdctl: ignore[code, ...]` in a recipe: after a value it covers that line, and on a line of its own the file."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

from launcher.diagnostics import Diagnostic
from launcher.recipe.source import Source

_DIRECTIVE = re.compile(r"(?:^|\s)#\s*pdctl:\s*ignore\b(?:\[([^\]]*)\])?")
_WHOLE_FILE = 0


def unsilenced(source: Source, diagnostics: Iterable[Diagnostic], errors_too: bool = True) -> list[Diagnostic]:
    """Return the diagnostics that the recipe does not silence. An error that leaves no Plan must stay."""
    if "pdctl:" not in source.text:
        return list(diagnostics)
    silenced, malformed = _directives(source.text)
    kept = [
        d
        for d in diagnostics
        if d.file != source.file
        or (d.severity == "error" and not errors_too)
        or not {(d.line, d.code), (_WHOLE_FILE, d.code)} & silenced
    ]
    message, fix = (
        "this `pdctl: ignore` comment names no code, so it silences nothing",
        "name a code, as in # pdctl: ignore[idle-gpus]",
    )
    return kept + [source.warning("bad-ignore", line, message, fix) for line in malformed]


def ignore_comment(source: Source) -> str:
    """Return a line that silences what `source` does. Comments are not written back, and this kind has an effect."""
    codes = sorted({code for _, code in _directives(source.text)[0]})
    return f"# pdctl: ignore[{', '.join(codes)}]\n" if codes else ""


@lru_cache(maxsize=8)
def _directives(text: str) -> tuple[frozenset[tuple[int | None, str]], tuple[int, ...]]:
    silenced: set[tuple[int | None, str]] = set()
    malformed = []
    for number, line in enumerate(text.split("\n"), 1):
        if found := _DIRECTIVE.search(line):
            codes = re.findall(r"[\w-]+", found[1] or "")
            silenced |= {(_WHOLE_FILE if line.lstrip().startswith("#") else number, code) for code in codes}
            malformed += [] if codes else [number]
    return frozenset(silenced), tuple(malformed)
