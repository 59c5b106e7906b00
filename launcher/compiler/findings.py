"""Collects the diagnostics that arise while one Plan is compiled."""

from __future__ import annotations

from launcher.diagnostics import Diagnostic, Severity
from launcher.recipe.document import Path
from launcher.recipe.source import Source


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
