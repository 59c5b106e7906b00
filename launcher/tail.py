"""Reads a log as it grows, in bounded memory."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_CHUNK = 1 << 20
_LONGEST_LINE = 1 << 16
_LINE_START = 400
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[A-Za-z]")


class Tail:
    def __init__(self, path: Path, offset: int = 0, repeats_start: bool = False) -> None:
        """A very long line comes in pieces. With `repeats_start`, each begins as the line does."""
        self.path = path
        self.offset = offset
        #: Whether the last call of `lines` left some of the log unread.
        self.is_behind = False
        self._repeats_start = repeats_start
        self._rest = b""

    def lines(self) -> list[str]:
        """Return whole lines that were not returned before, up to a megabyte of them."""
        self.is_behind = False
        try:
            if os.stat(self.path).st_size <= self.offset:
                return []
            with open(self.path, "rb") as stream:
                stream.seek(self.offset)
                data = stream.read(_CHUNK)
        except OSError:
            return []
        self.offset += len(data)
        self.is_behind = len(data) == _CHUNK
        # A progress bar redraws itself with carriage returns.
        *whole, self._rest = (self._rest + data).replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if len(self._rest) > _LONGEST_LINE:
            whole.append(self._rest)
            self._rest = self._rest[:_LINE_START] + b" ... " if self._repeats_start else b""
        return [line.decode("utf-8", "replace") for line in whole]

    def unfinished(self) -> list[str]:
        """Return the line that has no newline yet, if there is one. The last line of a log may never get it."""
        return [self._rest.decode("utf-8", "replace")] if self._rest else []

    def to_end(self) -> Iterator[str]:
        """Yield all that is left of a log that has stopped growing."""
        yield from self.lines()
        while self.is_behind:
            yield from self.lines()
        last, self._rest = self.unfinished(), b""
        yield from last


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def publish(logs: Iterable[Path]) -> None:
    """Let other machines read what was logged here. NFS holds back writes to an open file until it gets a `stat`."""
    for log in logs:
        size_of(log)


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line)


def last_lines(path: Path, count: int, start: int = 0) -> tuple[str, ...]:
    lines = Tail(path, max(start, size_of(path) - _LONGEST_LINE)).to_end()
    return tuple(without_colour(line)[:400] for line in lines if line.strip())[-count:]
