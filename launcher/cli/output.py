"""Where a command's output goes: JSON or prose on standard output, and all else on standard error."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from launcher.diagnostics import Diagnostic

_COLOURS = {"error": 31, "warning": 33, "note": 36}


class CannotPrint(Exception):
    """Standard output or standard error cannot be written. It is no OSError, so that no file is blamed for it."""

    def __init__(self, stream: TextIO, error: OSError) -> None:
        super().__init__(f"standard {'error' if stream is sys.stderr else 'output'}: {error.strerror}")
        self.is_closed_pipe = isinstance(error, BrokenPipeError)


def show(text: str, stream: TextIO, end: str = "\n") -> None:
    """Print now. Raises CannotPrint."""
    try:
        print(text, file=stream, end=end, flush=True)
    except OSError as error:
        raise CannotPrint(stream, error) from None


def warn(text: str) -> None:
    """Print to standard error, if anyone is still there."""
    with contextlib.suppress(CannotPrint):
        show(text, sys.stderr)


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._printed: set[tuple[object, ...]] = set()

    @property
    def prose(self) -> TextIO:
        return sys.stderr if self.as_json else sys.stdout

    @property
    def is_terminal(self) -> bool:
        return self.prose.isatty() and os.environ.get("TERM") != "dumb"

    def say(self, text: str = "") -> None:
        show(text, self.prose)

    def tell(self, text: str) -> None:
        """Say one line, which may hold a user's text."""
        self.say(printable(text))

    def object(self, value: dict[str, Any]) -> None:
        if self.as_json:
            show(json.dumps(value), sys.stdout)

    def either(self, value: dict[str, Any], text: str) -> None:
        """Print the object with --json, and otherwise the text."""
        show(json.dumps(value) if self.as_json else text, sys.stdout)

    def new(self, diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
        """Return those not seen before: the variants of a file share most of theirs."""
        fresh = []
        for diagnostic in diagnostics:
            key = (diagnostic.file, diagnostic.line, diagnostic.severity, diagnostic.message)
            if key not in self._printed:
                self._printed.add(key)
                fresh.append(diagnostic)
        return fresh

    def diagnostics(self, diagnostics: Iterable[Diagnostic], stream: TextIO | None = None) -> None:
        stream = stream or sys.stderr
        for diagnostic in self.new(diagnostics):
            text = str(diagnostic) + (f"\n   in: {diagnostic.variant}" if diagnostic.variant else "")
            text = "\n".join(map(printable, text.split("\n")))
            if stream.isatty() and "NO_COLOR" not in os.environ:
                tag = f"{diagnostic.severity}[{diagnostic.code}]"
                text = text.replace(tag, f"\x1b[1;{_COLOURS[diagnostic.severity]}m{tag}\x1b[0m", 1)
            show(text, stream)

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[Any]], indent: str = "") -> None:
        """Print aligned columns. A heading that ends in `>` aligns its column to the right."""
        cells = [
            [printable(h.removesuffix(">")) for h in headings],
            *([printable(str(c)) for c in row] for row in rows),
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for number, row in enumerate(cells):
            columns = zip(row, widths, headings, strict=True)
            padded = (c.rjust(w) if h.endswith(">") else c.ljust(w) for c, w, h in columns)
            line = indent + "  ".join(padded).rstrip()
            self.say(f"\x1b[1m{line}\x1b[0m" if not number and self.is_terminal else line)


def printable(text: str) -> str:
    """Keep a user's text from breaking a line or steering the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
