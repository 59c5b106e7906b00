"""Follows a program through its records, and keeps those that may explain its failure. What it keeps is bounded."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from launcher.runtime.diagnose import course
from launcher.runtime.diagnose.records import Level, LogRecord
from launcher.runtime.diagnose.signatures import SIGNATURES
from launcher.runtime.diagnose.surroundings import COMPLAINT, Surroundings
from launcher.values import replace

_FAILURES = frozenset(p for s in SIGNATURES for p in (*s.patterns, *s.lasting))
_LASTING = frozenset(p for s in SIGNATURES for p in s.lasting)
_HINTS = frozenset(p for s in SIGNATURES if s.symptoms for p in (*s.hints, *s.patterns, *s.needs))
_CLEARING = frozenset(p for s in SIGNATURES for p in s.cleared_by)
#: What a stop cannot have brought about.
_BEYOND_A_STOP = frozenset(
    p for s in SIGNATURES if not (s.consequence or s.may_be_effect or s.general) for p in (*s.patterns, *s.lasting)
)
SIGNATURE_PATTERNS = frozenset(
    (*_FAILURES, *_HINTS, *_CLEARING, *(p for s in SIGNATURES for p in (*s.symptoms, *dict(s.advice))))
)
PATTERNS = SIGNATURE_PATTERNS.union(
    *(course.STARTING, course.WORKING, course.STOPPING, course.CLOSING, course.ENDED),
    *(course.QUOTING, course.HARMLESS, course.RECOVERING),
)

#: A line with one of these is no sign that a program is well, though its level is INFO.
_WINDING_DOWN = re.compile(r"(?i)shut|exit|stop|terminat|closing|cleanup|dropp")

#: A program that dies of an error logs at most this many ordinary records on its way out.
LAST_WORDS = 5
_MOST_THREADS = 16
_MOST_ERRORS = 4


class LogHistory:
    def __init__(self) -> None:
        #: For each pattern, its first record since the program was last seen to work. A fatal one stays.
        self.current: dict[str, LogRecord] = {}
        #: For each lasting pattern, its first record that the program worked on after.
        self.outlived: dict[str, LogRecord] = {}
        #: For each pattern that counts with a symptom, its first record from each thread.
        self.hints: dict[str, dict[str, LogRecord]] = {}
        #: The first exceptions that no signature knows, and that the program has not survived.
        self.exceptions: list[LogRecord] = []
        #: The start of the latest run of errors that no signature knows, and the place of its end.
        self.errors: list[LogRecord] = []
        self.errors_end = 0
        #: How many ordinary records have followed that run.
        self.calm = 0
        #: The first record that says that the program has died, and the place of the last record.
        self.ending: LogRecord | None = None
        self.end = 0
        #: For each pattern, how often the program has tried again after it; and the place of its last try.
        self.retries: Counter[str] = Counter()
        self.retried_at = 0
        self.has_worked = self._is_stopping = self._is_closing = False
        self.surroundings = Surroundings()

    def add(self, record: LogRecord, found: Collection[str]) -> None:
        """Take the next record, with those of PATTERNS that it matches."""

        def has(patterns: Iterable[str]) -> bool:
            return bool(found) and any(pattern in found for pattern in patterns)

        self.end = record.place
        if has(course.STARTING):
            self._is_stopping = self._is_closing = False
            self.surroundings.add(record, found)
        if has(course.QUOTING):
            return
        if has(course.STOPPING):
            self._is_stopping = True
            self.calm += 1
        if has(course.HARMLESS) and record.level < Level.FATAL:
            return
        if has(course.RECOVERING) and record.level < Level.EXCEPTION:
            record = replace(record, level=min(record.level, Level.WARNING))
        if self._is_stopping:
            self._note(record, _BEYOND_A_STOP.intersection(found))
            return
        self.surroundings.add(record, found)
        if has(course.WORKING) and record.level <= Level.UNSTATED:
            self._survive()
        for pattern in _CLEARING.intersection(found):
            self._clear(pattern, record.thread)
        if has(course.RETRYING):
            self.retries.update(found)
            self.retried_at = record.place
        self._is_closing |= has(course.CLOSING)
        self._note(record, found)
        if _FAILURES.intersection(found) and record.level > Level.INFO:
            return
        if has(course.ENDED) and not (record.level is Level.FATAL and not record.frames):
            self.ending = self.ending or record
        else:
            self._note_unrecognised(record)

    def _note(self, record: LogRecord, found: Iterable[str]) -> None:
        for pattern in found:
            if record.level > Level.INFO:
                kept = self.current.setdefault(pattern, record)
                # A warning must not hide the error that follows it, nor an error the exception that ends the program.
                if kept.level <= Level.WARNING < record.level or kept.level < Level.FATAL == record.level:
                    self.current[pattern] = record
            if pattern in _HINTS and len(threads := self.hints.setdefault(pattern, {})) < _MOST_THREADS:
                threads.setdefault(record.thread, record)

    def _note_unrecognised(self, record: LogRecord) -> None:
        if record.level >= Level.EXCEPTION:
            is_first_fatal = record.level is Level.FATAL and all(e.level < Level.FATAL for e in self.exceptions)
            if len(self.exceptions) < _MOST_ERRORS or is_first_fatal:
                self.exceptions.append(record)
        elif self.ending:
            return
        elif record.level is Level.ERROR and not self._is_closing:
            self.errors = [record] if self.calm else [*self.errors, record][:_MOST_ERRORS]
            self.errors_end, self.calm = record.place, 0
        elif record.level is Level.ERROR or (record.level is Level.UNSTATED and COMPLAINT.search(record.message)):
            # Healthy programs log these too, so one counts only if the program dies, and has logged no better.
            if not self.errors or (self.calm and record.place > self.errors_end + LAST_WORDS):
                self.errors, self.errors_end, self.calm = [record], record.place, 1
        elif record.level is Level.INFO and self.errors and not self._is_closing:
            self.calm += not _WINDING_DOWN.search(record.message)

    def _survive(self) -> None:
        # Other ranks may work on for a moment after one has died.
        if self.ending:
            return
        self.has_worked = True
        for pattern in _LASTING.intersection(self.current):
            self.outlived.setdefault(pattern, self.current[pattern])
        self.current = {pattern: record for pattern, record in self.current.items() if record.level is Level.FATAL}
        self.exceptions = [record for record in self.exceptions if record.level is Level.FATAL]
        self.errors = []
        self.retries.clear()

    def _clear(self, clearing: str, thread: str) -> None:
        for signature in SIGNATURES:
            if clearing in signature.cleared_by:
                for pattern in (*signature.patterns, *signature.lasting, *signature.hints):
                    self.hints.get(pattern, {}).pop(thread, None)
                    for records in (self.current, self.outlived):
                        if pattern in records and records[pattern].thread == thread:
                            del records[pattern]
