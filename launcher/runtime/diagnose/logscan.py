"""Finds the cause of a failure in a log, reading it once and in constant memory.

Running every pattern over every line would take minutes for a gigabyte. So each chunk is first reduced to its
distinct lines without their numbers, and a pattern runs only if its literal text is among them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from launcher.runtime.diagnose.cause import Cause
from launcher.runtime.diagnose.signatures import HARMLESS, SIGNATURES, Signature
from launcher.runtime.tail import size_of, without_colour

_CHUNK = 1 << 20
_LONGEST_LINE = 4096
_NUMERALS = b"0123456789abcdef"
_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}[A-Za-z]")
_HARMLESS = re.compile(HARMLESS.encode(), re.IGNORECASE)


@dataclass(frozen=True)
class Finding:
    signature: Signature
    evidence: tuple[str, ...]

    @property
    def is_cause(self) -> bool:
        return not self.signature.consequence

    def cause(self, process: str | None = None, node: str | None = None) -> Cause:
        signature = self.signature
        return Cause(signature.kind, signature.message, signature.fix, process, node, self.evidence)


def scan_file(path: Path, start: int = 0, last_bytes: int | None = None) -> Finding | None:
    """Scan a log from `start`, or only its end. Raises OSError."""
    with open(path, "rb") as stream:
        if start := max(start, size_of(path) - last_bytes if last_bytes else 0):
            stream.seek(start)
        return scan(stream)


def scan(stream: BinaryIO) -> Finding | None:
    """Return the earliest cause in a log. With no cause, return the consequence that SIGNATURES lists first."""
    seen = _first_lines(stream)
    candidates = []
    for rank, signature in enumerate(SIGNATURES):
        shown = [[seen[pattern]] for pattern in signature.patterns if pattern in seen]
        for hints, symptoms in signature.hints:
            if followed := [seen[pattern] for pattern in symptoms if pattern in seen]:
                shown += [[seen[pattern], min(followed)] for pattern in hints if pattern in seen]
        if shown:
            lines = sorted({line for group in shown for line in group})
            order = (rank, 0, 0) if signature.consequence else (0, min(group[0][0] for group in shown), rank)
            candidates.append((order, Finding(signature, tuple(text for _, text in lines[:4]))))
    return min(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def _first_lines(stream: BinaryIO) -> dict[str, tuple[int, str]]:
    """Return the place and text of the first line that each pattern matches."""
    seen: dict[str, tuple[int, str]] = {}
    offset = 0
    for chunk in _chunks(stream):
        digest = b"\n".join(set(_reduced(chunk).split(b"\n")))
        for pattern, literal in _literals().items():
            if pattern not in seen and literal in digest and (found := _search(pattern, literal, chunk)):
                seen[pattern] = (offset + found[0], without_colour(found[1].decode("utf-8", "replace")).strip()[:400])
        offset += len(chunk)
    return seen


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    while chunk := stream.read(_CHUNK):
        chunk = (chunk + stream.readline(_LONGEST_LINE)).replace(b"\r", b"\n")
        yield _COLOUR.sub(b"", chunk) if b"\x1b" in chunk else chunk


def _search(pattern: str, literal: bytes, chunk: bytes) -> tuple[int, bytes] | None:
    offset = 0
    for line, reduced in zip(chunk.split(b"\n"), _reduced(chunk).split(b"\n")):
        if literal in reduced and matches(pattern, line[:_LONGEST_LINE]) and not _HARMLESS.search(line[:_LONGEST_LINE]):
            return offset, line[:_LONGEST_LINE]
        offset += len(line) + 1
    return None


def matches(pattern: str, line: bytes) -> bool:
    """Search for a signature's pattern, in time that grows only in proportion to the line."""
    position = 0
    for piece in _pieces(pattern):
        if not (match := piece.search(line, position)):
            return False
        position = match.end()
    return True


@cache
def _pieces(pattern: str) -> list[re.Pattern[bytes]]:
    """Return what stands between a pattern's `.*`, which must be outside any group, with each repeat given a limit."""
    pieces = (re.sub(r"(?<!\\)\*", "{0,200}", re.sub(r"(?<!\\)\+", "{1,200}", piece)) for piece in pattern.split(".*"))
    return [re.compile(piece.encode(), re.IGNORECASE) for piece in pieces]


def _reduced(text: bytes) -> bytes:
    return text.lower().translate(None, _NUMERALS)


@cache
def _literals() -> dict[str, bytes]:
    groups = [s.patterns for s in SIGNATURES] + [group for s in SIGNATURES for pair in s.hints for group in pair]
    return {pattern: literal_of(pattern) for group in groups for pattern in group}


def literal_of(pattern: str) -> bytes:
    """Return the longest text that every match of `pattern` contains, reduced as chunks are."""
    text = re.sub(r"\\.|\[[^\]]*\]", "\0", pattern)
    while "(" in text:
        text = re.sub(r"\([^()]*\)", "\0", text)
    pieces = re.split(r".[?*]|[\0.+^$?*]", text)
    return max((_reduced(piece.encode()) for piece in pieces), key=len)
