"""How one kind of failure shows itself in a log. Its patterns are sorted by what the program does after the line.

Patterns ignore case and apply within one line, in time that grows only in proportion to it. `.*` must stand outside any
group. Each needs some literal text outside of groups, since a pattern is only run on lines that have its text.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from launcher.runtime.diagnose.records import LogRecord
from launcher.values import Value

Patterns = tuple[str, ...]
_NUMERALS = b"0123456789abcdef"


class Signature(Value):
    kind: str
    message: str
    fix: str
    #: The program usually ends after these. One counts unless the program is seen to work afterwards.
    patterns: Patterns = ()
    #: The program runs on after these, but requests are lost. They count at any level.
    lasting: Patterns = ()
    #: Healthy runs print these too. They count only together with a symptom, and so does a pattern that was survived.
    hints: Patterns = ()
    symptoms: Patterns = ()
    #: The signature counts only if the log has one of these too.
    needs: Patterns = ()
    #: These show that the thread which logged a hint has found another way.
    cleared_by: Patterns = ()
    #: A refusal that is raised in one of these files is of this kind, whatever its words.
    raised_in: Patterns = ()
    #: Pairs of a pattern and a fix. The first whose pattern is in or near the evidence replaces `fix`.
    advice: tuple[tuple[str, str], ...] = ()
    #: Returns a message and a fix that follow from a record's figures or frames, if any do.
    reading: Callable[[LogRecord], tuple[str, str] | None] | None = None
    #: Several faults end in these lines, so a signature that is not general is preferred.
    general: bool = False
    #: The exit of a peer, or the end of the job, causes these lines too.
    may_be_effect: bool = False
    #: These lines do not count once the program has been seen to work.
    only_at_start: bool = False
    #: These lines do not count once the program has been up for requests. Its exception is then an unknown one.
    only_before_ready: bool = False
    #: Only single requests fail of this, so it explains no crash.
    costs_requests: bool = False
    #: Whether it helps to turn off the part of the engine that the frames, or the lines before, point to.
    depends_on_part: bool = False
    #: Whether the fix lies in the workers' settings, whichever process shows these lines.
    concerns_workers: bool = False
    #: These lines always follow another failure, so they are named only if that one is not found.
    consequence: bool = False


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
