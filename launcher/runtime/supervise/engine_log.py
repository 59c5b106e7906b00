"""What new lines of a worker's log say: the phase of its load, and whether it will ever serve again."""

from __future__ import annotations

import contextlib
import json
import re
import signal
from collections.abc import Iterator

from launcher.plan import Watch
from launcher.runtime.tail import without_colour

#: How much of a line's start is looked at for an open quote.
_PREFIX = 2000
_QUOTED = re.compile(r"""(?<![^\W_bfr])(?:'(?:[^'\\]|\\.)*(?P<single>')?|"(?:[^"\\]|\\.)*(?P<double>")?)""")
#: The CPU time that a recipe's own pattern may take for a megabyte of log.
_PATTERN_SECONDS = 2.0


class SlowPattern(Exception):
    """A recipe's pattern would hold up the supervisor. The argument is the pattern."""


def phase_in(text: str, watch: Watch) -> str | None:
    found = [
        (m.end(), label.format(*m.groups())) for pattern, label in watch.phases for m in re.finditer(pattern, text)
    ]
    return max(found)[1] if found else None


def fatal_line_in(text: str, watch: Watch) -> str | None:
    """Return the first fatal line. Raises SlowPattern."""
    for pattern in watch.fatal:
        is_own, regex, position = pattern in watch.recipes_own, re.compile(pattern, re.MULTILINE), 0
        with _time_limit(pattern) if is_own else contextlib.nullcontext():
            while position <= len(text) and (match := regex.search(text, position)):
                start, end = text.rfind("\n", 0, match.start()) + 1, text.find("\n", match.start())
                line = text[start:end] if end >= 0 else text[start:]
                if is_own or _is_engines_own(line, regex):
                    return without_colour(line[:_PREFIX])[:400]
                position = start + len(line) + 1
    return None


def _is_engines_own(line: str, regex: re.Pattern[str]) -> bool:
    """An engine that logs its requests quotes their text, and a prompt may hold anything, even a traceback."""
    if line.startswith("{"):
        # Dynamo can log in JSON, and then the engine's own words are the message.
        with contextlib.suppress(ValueError, RecursionError):
            line = str(json.loads(line).get("message", ""))
    match = regex.search(line)
    if not match:
        return False
    before = line[: min(match.start(), _PREFIX)]
    has_quotes = [bool(quoted["single"] or quoted["double"]) for quoted in _QUOTED.finditer(before)]
    return all(has_quotes) if match.start() <= _PREFIX else not has_quotes


@contextlib.contextmanager
def _time_limit(pattern: str) -> Iterator[None]:
    def give_up(number: int, frame: object) -> None:
        raise SlowPattern(pattern)

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATTERN_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
