"""Ties a loaded document to its file, so that any later stage can point at a line."""

import re
from collections.abc import Iterable
from functools import lru_cache

from launcher.diagnostics import Diagnostic, Refusal, Severity
from launcher.recipe.document import Map, Path, dotted, marks_along
from launcher.secrets import hide
from launcher.values import Value

_DIRECTIVE = re.compile(r"(?:^|\s)#\s*pdctl:\s*ignore\b(?:\[([^\]]*)\])?")
_WHOLE_FILE = 0


class Source(Value):
    """One topology's document in the shape of schema 2. Paths are schema 2's, whatever the file is written in."""

    file: str
    text: str
    document: Map
    variant: str | None = None
    secrets: tuple[str, ...] = ()

    def has(self, path: Path) -> bool:
        return len(marks_along(self.document, path)) == len(path)

    def line(self, path: Path) -> int:
        """Return the line of `path`, or of the nearest thing around it that the file has."""
        return next((mark.line for mark in reversed(marks_along(self.document, path)) if mark.line), 1)

    def spell(self, path: Path) -> str:
        """Return the name of `path` as the user wrote it, such as `resources.prefill_nodes` in schema 1."""
        marks = marks_along(self.document, path)
        for depth in range(len(marks), 0, -1):
            if spelt := marks[depth - 1].spelt:
                return dotted((spelt, *path[depth:]))
        return dotted(path)

    def say(self, severity: Severity, code: str, where: Path | int, message: str, fix: str) -> Diagnostic:
        """Return a diagnostic about a path, or about a line."""
        line = where if isinstance(where, int) else self.line(where)
        lines = _shown(self.text, self.secrets).split("\n", line)
        excerpt = lines[line - 1].rstrip()[:160] if where != () and line <= len(lines) else ""
        message, fix = hide(message, self.secrets), hide(fix, self.secrets)
        return Diagnostic(severity, code, self.file, line, message, fix, self.variant, excerpt)

    def error(self, code: str, where: Path | int, message: str, fix: str) -> Diagnostic:
        return self.say("error", code, where, message, fix)

    def refused(self, code: str, where: Path | int, message: str, fix: str) -> Refusal:
        return Refusal(self.error(code, where, message, fix))

    def warning(self, code: str, where: Path | int, message: str, fix: str) -> Diagnostic:
        return self.say("warning", code, where, message, fix)

    def note(self, code: str, where: Path | int, message: str, fix: str) -> Diagnostic:
        return self.say("note", code, where, message, fix)


@lru_cache(maxsize=2)
def _shown(text: str, secrets: tuple[str, ...]) -> str:
    """A secret may span lines, so it is hidden in the whole text."""
    return hide(text, secrets, keep_lines=True)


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
    message = "this `pdctl: ignore` comment names no code, so it silences nothing"
    fix = "name a code, as in # pdctl: ignore[idle-gpus]"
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


class Findings:
    """The compiler only adds to it, and never decides anything by it."""

    def __init__(self, source: Source) -> None:
        self.found: list[Diagnostic] = []
        self._source = source
        self._places: set[tuple[str, Path]] = set()

    def add(self, diagnostic: Diagnostic) -> None:
        self.found.append(diagnostic)

    def error(self, code: str, where: Path, message: str, fix: str) -> None:
        self.add(self._source.error(code, where, message, fix))

    def warning(self, code: str, where: Path, message: str, fix: str) -> None:
        self.add(self._source.warning(code, where, message, fix))

    def once(self, severity: Severity, code: str, where: Path, message: str, fix: str) -> None:
        """Report a key of the recipe for the first process that it affects, and not for the others."""
        if (code, where) not in self._places:
            self._places.add((code, where))
            self.add(self._source.say(severity, code, where, message, fix))
