"""Errors, warnings and notes about pdctl's input, and the exception that carries them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from launcher.values import Value

Severity = Literal["error", "warning", "note"]


class Diagnostic(Value):
    """An error cannot work. A warning is probably a mistake. A note says what could not be checked."""

    severity: Severity
    code: str
    file: str | None
    line: int | None
    message: str
    fix: str
    variant: str | None = None
    #: The text of that line, with secrets hidden.
    excerpt: str = ""
    #: A warning that `launch` treats as an error, since the job would not do what the recipe demands.
    stops_launch: bool = False

    def to_json(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("severity", "code", "file", "line", "variant", "message", "fix")}

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        lines = [f"{place + ': ' if place else ''}{self.severity}[{self.code}]: {self.message}"]
        if self.excerpt:
            lines.append(f"{self.line:>5} | {self.excerpt}")
        if self.fix:
            lines.append(f"   fix: {self.fix}")
        return "\n".join(lines)


class Refusal(Exception):
    """Input that pdctl cannot act on. The command line prints the diagnostics and exits with 1."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__("\n".join(map(str, diagnostics)))
        self.diagnostics = diagnostics


def refusal(code: str, message: str, fix: str, file: object = None, line: int | None = None) -> Refusal:
    return Refusal(Diagnostic("error", code, None if file is None else str(file), line, message, fix))


def errors_in(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    return [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]


def refuse_errors(diagnostics: Iterable[Diagnostic]) -> None:
    """Raises Refusal if any is an error. The variants of a file share most of theirs, so each is given once."""
    first: dict[object, Diagnostic] = {}
    if errors := [d for d in errors_in(diagnostics) if first.setdefault((d.file, d.line, d.message), d) is d]:
        raise Refusal(*dict.fromkeys(errors))


@contextlib.contextmanager
def writing(place: object, fix: str) -> Iterator[None]:
    """Turn an OSError into a Refusal, which names the error's own file or else `place`."""
    try:
        yield
    except OSError as error:
        raise refusal("output", f"pdctl cannot write {error.filename or place}: {error.strerror}", fix) from None


def nearest(word: object, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the choice that `word` most looks like."""
    if not (by_form := {choice.lower().replace("-", "_"): choice for choice in choices}):
        return None
    import difflib

    close = difflib.get_close_matches(str(word)[:200].lower().replace("-", "_"), by_form, 1, cutoff)
    return by_form[close[0]] if close else None


def choose_from(word: object, choices: Iterable[str]) -> str:
    """Return the fix for a word that is not among the choices."""
    choices = list(choices)
    close = nearest(word, choices)
    return f"did you mean {close}?" if close else f"use one of: {', '.join(choices)}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
