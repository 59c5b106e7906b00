"""Finds the cause of a failure in a log, reading it once and in constant memory.

Lines become records (`forms`, `records`), the records that the program survived are dropped (`history`), and one of
the rest is chosen (`finding`). Doing that for every line would take minutes for a gigabyte. But a long log repeats
itself, so of the lines in a chunk that differ only in their numbers, just the first and the last are read.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from launcher.runtime.diagnose.finding import Finding, decide
from launcher.runtime.diagnose.history import PATTERNS, SIGNATURE_PATTERNS, LogHistory
from launcher.runtime.diagnose.records import read_records
from launcher.runtime.diagnose.signature import literal_of, matches, shape_of
from launcher.tail import size_of

_CHUNK = 1 << 20
_LONGEST_LINE = 4096
#: Lines of a shape are all read if a chunk has no more of them than this.
_FEW = 16
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}[A-Za-z]")


def scan_file(path: Path, start: int = 0, last_bytes: int | None = None) -> Finding | None:
    """Scan a log from `start`, or only its end. Raises OSError."""
    with open(path, "rb") as stream:
        if start := max(start, size_of(path) - last_bytes if last_bytes else 0):
            stream.seek(start)
        return scan(stream)


def scan(stream: BinaryIO) -> Finding | None:
    """Return None if the log shows no failure."""
    history, sieve = LogHistory(), _Sieve()
    for record in read_records(sieve.lines(stream)):
        history.add(record, sieve.patterns_in(record.text))
    return decide(history)


class _Sieve:
    """Spares the lines that repeat others, and the patterns whose literal text the log has not had so far."""

    def __init__(self) -> None:
        self._absent: dict[bytes, list[str]] = {}
        for pattern in sorted(PATTERNS):
            self._absent.setdefault(literal_of(pattern), []).append(pattern)
        self._present: dict[bytes, list[str]] = {}
        #: The literal texts of patterns that end in a given number. Lines of one shape differ for them.
        self._numbered = {literal_of(p) for p in SIGNATURE_PATTERNS if re.search(r"\d\)?\\b$", p)}

    def lines(self, stream: BinaryIO) -> Iterator[tuple[int, str]]:
        count = 0
        for chunk in _chunks(stream):
            shapes = shape_of(chunk).split(b"\n")
            counts = Counter(shapes)
            digest = b"\n".join(counts)
            for literal in [literal for literal in self._absent if literal in digest]:
                self._present[literal] = self._absent.pop(literal)
            lines = chunk.split(b"\n")
            for index in self._worth_reading(shapes, counts):
                yield count + index, lines[index][:_LONGEST_LINE].decode("utf-8", "replace").rstrip()
            count += len(lines) - 1

    def patterns_in(self, text: str) -> set[str]:
        shape = shape_of(text.encode("utf-8", "replace"))
        return {p for literal, group in self._present.items() if literal in shape for p in group if matches(p, text)}

    def _worth_reading(self, shapes: list[bytes], counts: Counter[bytes]) -> list[int]:
        many = {s for s, count in counts.items() if count > _FEW and not any(text in s for text in self._numbered)}
        last = dict(zip(shapes, range(len(shapes))))
        first = dict(zip(reversed(shapes), reversed(range(len(shapes)))))
        ends = {end[shape] for shape in many for end in (first, last)}
        return sorted(ends.union(index for index, shape in enumerate(shapes) if shape not in many))


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield whole lines. Of a very long line only the start is read, which shows whether it quotes a request."""
    while chunk := stream.read(_CHUNK):
        rest = b"" if chunk.endswith(b"\n") else stream.readline(_LONGEST_LINE)
        chunk += rest
        while rest and not rest.endswith(b"\n"):
            rest = stream.readline(_CHUNK)
            # A progress bar redraws itself with carriage returns, and may never write a newline.
            if b"\r" in rest:
                chunk += rest[rest.index(b"\r") :]
                break
        chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in chunk else chunk
        yield _COLOUR.sub(b"", chunk) if b"\x1b" in chunk else chunk
