"""What a log says around its failures: how far the program had come, what it complained of, and what it suggested."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from launcher.runtime.diagnose import Phase, course
from launcher.runtime.diagnose.records import Level, LogRecord
from launcher.runtime.diagnose.signature import shape_of

#: A line with no level that sounds like an error.
COMPLAINT = re.compile(r"(?i)\b(?:error|failed|cannot|unable to|could not|denied|no such|not found|invalid)\b")
_BEGINNING = re.compile(r"(?i)\b(?:begin|start of|compiling|capturing|warm.?up)\b")
_URGING = re.compile(
    r"(?i)\b(?:set|setting|unset|disable|enable|try|use|add|pass|export|specify|increas\w{1,3}|raise|reduc\w{1,3}|lower"
    r"|decreas\w{1,3}|consider|remove)\b"
)
#: A sentence that starts so is advice, even if it names no flag.
_ORDER = re.compile(r"\A(?:Please |Try (?:to )?)?(?:[Ii]ncrease|[Dd]ecrease|[Rr]educe|[Uu]pgrade|[Dd]owngrade) [a-z]")
_SETTING = re.compile(r"(?<![\w-])--[a-z]{1,30}-?[a-z]|\b[A-Z][A-Z0-9]{1,30}_[A-Z]\w{0,80}\b")
#: These only make a program say more. The last is advised in every error of torch's allocator, and breaks RDMA.
_BOILERPLATE = re.compile(r"DEBUG|VERBOSE|TORCH_LOGS|TRACE|CUDA_LAUNCH_BLOCKING|CUDA_DSA|_LOG\b|ALLOC_CONF")
#: So many lines before and after an error belong to it.
_BEFORE, _AFTER = 3, 12
_MOST_SHAPES = 300
_LONGEST_SENTENCE = 240


class Surroundings:
    def __init__(self) -> None:
        #: Each phase that the program has entered, and the place of the record that showed it.
        self._phases: list[tuple[int, Phase]] = []
        self._has_prefilled = False
        #: For each shape of remark: its first record, and its first since the program was last seen to work.
        self._remarks: dict[bytes, tuple[LogRecord, LogRecord]] = {}
        self._worked_at = -1

    def add(self, record: LogRecord, found: Collection[str]) -> None:
        """Take the next record, with the patterns of `course` that it matches."""
        if found and record.level <= Level.UNSTATED and any(p in found for p in (*course.STARTING, *course.WORKING)):
            self._worked_at = record.place
            self._advance(record, found)
        elif _is_complaint(record) or _BEGINNING.search(record.message) or _is_suggestion(record):
            shape = shape_of(record.message.encode("utf-8", "replace"))
            first, latest = self._remarks.pop(shape, (record, record))
            self._remarks[shape] = first, latest if latest.place > self._worked_at else record
            if len(self._remarks) > _MOST_SHAPES:
                del self._remarks[next(iter(self._remarks))]

    def _advance(self, record: LogRecord, found: Collection[str]) -> None:
        now = self._phases[-1][1] if self._phases else None
        then: Phase | None = now
        is_prefill = course.PREFILLING in found
        if any(pattern in found for pattern in course.STARTING):
            then, self._has_prefilled = "loading", False
        elif any(pattern in found for pattern in course.READY):
            # SGLang says so after the requests of its own warm-up.
            then, self._has_prefilled = "first_request", False
        elif any(pattern in found for pattern in course.SERVED) or (is_prefill and self._has_prefilled):
            then = "serving"
        elif is_prefill and now != "serving":
            then, self._has_prefilled = "first_request", True
        if then and then != now:
            self._phases = [*self._phases[-_MOST_SHAPES:], (record.place, then)]

    def phase_at(self, record: LogRecord) -> Phase | None:
        """A log that shows no phase may be cut short, unless the program died in an import or in its parser."""
        phase = next((phase for place, phase in reversed(self._phases) if place < record.place), None)
        last = next((frame for frame in reversed(record.frames) if "importlib" not in frame), "")
        is_starting = (last.endswith(":<module>") and "Import" in record.message) or "ModuleNotFound" in record.message
        return phase or ("starting" if last and (is_starting or re.search(r"args\.py:|/arg_", last)) else None)

    def complaints_before(self, record: LogRecord) -> list[LogRecord]:
        """Return those just before it, or before its traceback, the nearest first."""
        start = record.began if record.frames else record.place
        near = self._between(start - _BEFORE, start - 1)
        return [other for other in reversed(near) if _is_complaint(other) and other.level < Level.EXCEPTION]

    def activity_before(self, record: LogRecord) -> list[LogRecord]:
        """Return the line that says what the program had just begun, if the error has no frames to say so."""
        near = () if record.frames else self._between(record.place - _BEFORE, record.place - 1)
        return [other for other in near if _BEGINNING.search(other.message)][-1:]

    def suggestions_at(self, record: LogRecord) -> Iterator[str]:
        """Yield the sentences that say what to set, in an error or in the lines that go on from it."""
        for one in (record, *self._between(record.place + 1, record.place + _AFTER)):
            for sentence in re.split(r"(?<=[.!]) ", one.message):
                if _suggests(sentence) and not _BOILERPLATE.search(sentence) and len(sentence) <= _LONGEST_SENTENCE:
                    yield re.sub(r"\A[\w.]{0,80}(?:Error|Exception): ", "", sentence).rstrip(".")

    def _between(self, first: int, last: int) -> list[LogRecord]:
        near = {one.place: one for pair in self._remarks.values() for one in pair if first <= one.place <= last}
        return [near[place] for place in sorted(near)]


def _suggests(sentence: str) -> bool:
    return bool(_ORDER.match(sentence) or (_URGING.search(sentence) and _SETTING.search(sentence)))


def _is_suggestion(record: LogRecord) -> bool:
    return record.level > Level.INFO and _suggests(record.message)


def _is_complaint(record: LogRecord) -> bool:
    return record.level >= Level.ERROR or (record.level > Level.INFO and bool(COMPLAINT.search(record.message)))
