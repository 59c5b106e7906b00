"""One line that is redrawn on a terminal, beneath the lines that stay."""

import contextlib
from collections.abc import Iterator

from launcher.cli.output import CannotPrint, Output, printable, show
from launcher.jobs.watch import Listener

_CLEAR = "\r\x1b[K"


@contextlib.contextmanager
def listening(out: Output) -> Iterator[Listener]:
    """Yield what prints a job's news. On a terminal, the loading of its model is one line, which goes at the end."""
    drawn = ""

    def draw(text: str) -> None:
        nonlocal drawn
        # A line that reaches the last column would wrap, and could not be drawn over.
        text = printable(text)[: (out.width or 80) - 1]
        if text != drawn:
            drawn = text
            show(_CLEAR + text, out.prose, end="")

    def tell(text: str) -> None:
        draw("")
        out.paragraph(text)

    try:
        yield Listener(tell, draw if out.is_terminal else None)
    finally:
        with contextlib.suppress(CannotPrint):
            draw("")
