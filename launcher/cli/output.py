"""Where a command's output goes: JSON or prose on standard output, and all else on standard error."""

import contextlib
import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from launcher.cli.columns import laid_out, without_repeats, wrapped
from launcher.diagnostics import Diagnostic

_COLOURS = {"error": 31, "warning": 33, "note": 36}
_NARROWEST = 30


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

    @property
    def width(self) -> int | None:
        """The columns to fit. A pipe has no limit, so that each row and sentence stays one line for `grep`."""
        with contextlib.suppress(ValueError, OSError):
            columns = int(os.environ.get("COLUMNS") or os.get_terminal_size(self.prose.fileno()).columns)
            return max(columns, _NARROWEST) if columns > 0 else None
        return None

    def say(self, text: str = "") -> None:
        show(text, self.prose)

    def tell(self, text: str) -> None:
        """Say one line, which may hold a user's text."""
        self.say(printable(text))

    def paragraph(self, text: str, indent: str = "") -> None:
        """Say a sentence or more, which may hold a user's text, wrapped to the width."""
        first, *rest = wrapped(printable(text), self.width and self.width - len(indent), hanging="  ")
        self.say("\n".join(indent + line for line in (first, *rest)))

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

    def table(
        self,
        headings: Sequence[str],
        rows: Iterable[Sequence[Any]],
        indent: str = "",
        optional: Sequence[str] = (),
        once: Sequence[str] = (),
    ) -> None:
        """Print aligned columns. A heading that ends in `>` aligns its column to the right.

        To fit the width, the `optional` columns are left out in that order, and then text is wrapped. The cells of
        the columns in `once` are then also left empty where they all repeat the row above.
        """
        cells = [[printable(str(cell)) for cell in row] for row in rows]
        if self.width:
            cells = without_repeats(cells, [at for at, heading in enumerate(headings) if heading in once])
        names = [printable(heading) for heading in headings]
        head, body = laid_out(names, cells, self.width and self.width - len(indent), optional)
        for line in head:
            self.say(f"\x1b[1m{indent}{line}\x1b[0m" if self.is_terminal else indent + line)
        if body:
            self.say("\n".join(indent + line for line in body))


def printable(text: str) -> str:
    """Keep a user's text from breaking a line or steering the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
