"""How one kind of failure shows itself in a log. Its patterns are sorted by what the program does after the line."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from launcher.runtime.diagnose.records import Record

Patterns = tuple[str, ...]


@dataclass(frozen=True)
class Signature:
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
    reading: Callable[[Record], tuple[str, str] | None] | None = None
    #: Several faults end in these lines, so a signature that is not general is preferred.
    general: bool = False
    #: The exit of a peer, or the end of the job, causes these lines too.
    may_be_effect: bool = False
    #: These lines do not count once the program has been seen to work.
    only_at_start: bool = False
    #: These lines always follow another failure, so they are named only if that one is not found.
    consequence: bool = False
