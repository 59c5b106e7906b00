"""Reads a log as it grows, in bounded memory."""

from __future__ import annotations

import os
import re
from pathlib import Path

_CHUNK = 1 << 20
_LONGEST_LINE = 1 << 16
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Tail:
    def __init__(self, path: Path, offset: int = 0) -> None:
        self.path = path
        self.offset = offset
        self._rest = b""

    def lines(self) -> list[str]:
        """Return whole lines that were not returned before, up to a megabyte of them."""
        try:
            if os.stat(self.path).st_size <= self.offset:
                return []
            with open(self.path, "rb") as stream:
                stream.seek(self.offset)
                data = stream.read(_CHUNK)
        except OSError:
            return []
        self.offset += len(data)
        # A progress bar redraws itself with carriage returns.
        *whole, self._rest = (self._rest + data).replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if len(self._rest) > _LONGEST_LINE:
            whole.append(self._rest)
            self._rest = b""
        return [line.decode("utf-8", "replace") for line in whole]


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def without_colour(line: str) -> str:
    return _COLOUR.sub("", line)


def last_lines(path: Path, count: int) -> tuple[str, ...]:
    lines = Tail(path, max(0, size_of(path) - _LONGEST_LINE)).lines()
    return tuple(without_colour(line)[:400] for line in lines if line.strip())[-count:]
