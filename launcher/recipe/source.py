"""Ties a loaded document to its file, so that any later stage can point at a line."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from launcher.diagnostics import Diagnostic, Severity
from launcher.recipe.document import Map, Path, dotted, marks_along
from launcher.secrets import hide


@dataclass(frozen=True)
class Source:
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

    def warning(self, code: str, where: Path | int, message: str, fix: str) -> Diagnostic:
        return self.say("warning", code, where, message, fix)

    def note(self, code: str, where: Path | int, message: str, fix: str) -> Diagnostic:
        return self.say("note", code, where, message, fix)


@lru_cache(maxsize=2)
def _shown(text: str, secrets: tuple[str, ...]) -> str:
    """A secret may span lines, so it is hidden in the whole text."""
    return hide(text, secrets, keep_lines=True)
