"""Searches a line for a pattern, in time that grows only in proportion to the line.

Patterns ignore case and apply within one line. `.*` must stand outside any group. Each needs some literal text outside
of groups, since a pattern is only run on lines that have its text.
"""

from __future__ import annotations

import re
from functools import cache

_NUMERALS = b"0123456789abcdef"


def matches(pattern: str, line: str) -> bool:
    position = 0
    for piece in _pieces(pattern):
        if not (match := piece.search(line, position)):
            return False
        position = match.end()
    return True


@cache
def _pieces(pattern: str) -> list[re.Pattern[str]]:
    """Return what stands between a pattern's `.*`, with each repeat given a limit."""
    pieces = (re.sub(r"(?<!\\)\*", "{0,200}", re.sub(r"(?<!\\)\+", "{1,200}", piece)) for piece in pattern.split(".*"))
    return [re.compile(piece, re.IGNORECASE | re.ASCII) for piece in pieces]


def shape_of(text: bytes) -> bytes:
    """Return text without its numbers, so that the lines which one statement logs all look alike."""
    return text.lower().translate(None, _NUMERALS)


@cache
def literal_of(pattern: str) -> bytes:
    """Return the shape of the longest text that every match of `pattern` contains."""
    text = re.sub(r"\\.|\[[^\]]*\]", "\0", pattern)
    while "(" in text:
        text = re.sub(r"\([^()]*\)", "\0", text)
    pieces = re.split(r".[?*]|[\0.+^$?*]", text)
    return max((shape_of(piece.encode()) for piece in pieces), key=len)
