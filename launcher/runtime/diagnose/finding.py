"""Decides which of the records that a log has left is the cause of its failure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum

from launcher.runtime.diagnose import Cause, RecipeLine, course
from launcher.runtime.diagnose.advice import Scene, advise
from launcher.runtime.diagnose.history import LAST_WORDS, LogHistory
from launcher.runtime.diagnose.parts import last_own_frame
from launcher.runtime.diagnose.records import Level, LogRecord
from launcher.runtime.diagnose.settings import Settings
from launcher.runtime.diagnose.signature import Signature, matches
from launcher.runtime.diagnose.signatures import SIGNATURES
from launcher.runtime.diagnose.signatures.effects import UNKNOWN
from launcher.values import Value, replace

#: Lines that are further apart than this are not about the same thing.
_NEAR = 60
#: A program whose log ends in this many tries of the same thing is stuck.
_TRIES = 3
_LONGEST_TEXT = 400
_REFUSAL = re.compile(r"\A[\w.]{0,80}(?:Value|Assertion|Validation|NotImplemented|Argument)Error\b")


class Weight(IntEnum):
    """How much a record explains, the most first."""

    SPECIFIC = 0
    #: A line that healthy runs print too, with its symptom.
    HINTED = 1
    GENERAL = 2
    #: One that no signature knows.
    EXCEPTION = 3
    #: A known cause that costs requests, and that the program has worked on after.
    OUTLIVED = 4
    CONSEQUENCE = 5
    OUTLIVED_CONSEQUENCE = 6
    #: A known cause that programs often survive, but that is the last thing this one has logged.
    WARNING = 7
    #: One that no signature knows.
    ERROR = 8
    #: The program has died, and has not said why.
    ENDING = 9


class Finding(Value):
    signature: Signature
    weight: Weight
    message: str
    #: The signature's. `cause` adds what follows from the scene and the recipe.
    fix: str
    evidence: tuple[str, ...]
    scene: Scene
    #: Whether the log shows that the program has died, and that it killed itself to do so.
    has_died: bool = False
    has_ended_itself: bool = False

    @property
    def is_cause(self) -> bool:
        """Whether it is of a known kind, and not the mere consequence of another failure."""
        return not self.signature.consequence

    @property
    def standing(self) -> tuple[Weight, int]:
        """Its rank among the findings of a job's logs. The lowest explains the others best."""
        if self.weight <= Weight.GENERAL:
            # Another process's crash explains why a peer or a server cannot be reached.
            return (Weight.EXCEPTION, 1) if self.signature.may_be_effect else (Weight.SPECIFIC, 0)
        if self.weight is Weight.EXCEPTION and not self.has_died:
            return Weight.OUTLIVED, 1
        return self.weight, 0

    def cause(self, process: str | None = None, node: str | None = None, settings: Settings | None = None) -> Cause:
        """`settings` are those of the process's recipe, if that is known."""
        scene, (fix, part, named) = self.scene, advise(self.signature, self.fix, self.scene, settings)
        message = f"{self.message.rstrip('.')}, in {part}" if part else self.message
        lines = tuple(RecipeLine(settings.file, one.line, one.key, one.value) for one in named if settings)
        cause = Cause(self.signature.kind, message, fix, process, node, self.evidence)
        return replace(cause, phase=scene.phase, raised_in=last_own_frame(scene.frames), recipe=lines)


class _Candidate(Value):
    signature: Signature
    weight: Weight
    #: The record that shows the failure, and others that bear on it.
    record: LogRecord
    others: tuple[LogRecord, ...] = ()
    #: Of two with the same weight, the lower is preferred, and then the earlier.
    doubt: tuple[int, ...] = ()


def decide(history: LogHistory) -> Finding | None:
    """Return None if the log shows no failure."""
    known = [candidate for signature in SIGNATURES for candidate in _candidates(signature, history)]
    candidates = [*known, *_unrecognised(history, known)]
    ending = history.ending
    if fatal := next((record for record in history.exceptions if record.level is Level.FATAL), None):
        # What a dying rank's peers say of it does not explain why it died.
        candidates = [c for c in candidates if not (c.signature.may_be_effect and c.record.place > fatal.place)]
    # Whatever fails after the program has died is an effect, if anything before explains the death.
    before = [c for c in candidates if c.weight <= Weight.EXCEPTION and ending and c.record.place <= ending.place]
    best = min(before or candidates, key=lambda c: (c.weight, c.doubt, c.record.place), default=None)
    return _finding(best, history) if best else None


def _candidates(signature: Signature, history: LogHistory) -> Iterator[_Candidate]:
    if signature.only_at_start and history.has_worked:
        return
    if signature.needs and not any(map(history.hints.get, signature.needs)):
        return
    current, outlived = history.current, history.outlived
    weight = Weight.GENERAL if signature.general else Weight.SPECIFIC
    hints = [r for p in (*signature.hints, *signature.patterns) for r in list(history.hints.get(p, {}).values())[:1]]
    hints = hints if signature.symptoms else []
    seen = [current[p] for p in signature.patterns if p in current]
    direct = [r for r in seen if r.level > Level.WARNING] + [current[p] for p in signature.lasting if p in current]
    if direct:
        own_weight = Weight.OUTLIVED if signature.costs_requests else weight
        own_weight = Weight.CONSEQUENCE if signature.consequence else own_weight
        yield _Candidate(signature, own_weight, _first(direct), (*hints, *direct))
    elif seen and (history.ending or _is_stuck(signature, history)):
        yield _Candidate(signature, Weight.WARNING, _first(seen), tuple(seen))
    if earlier := [outlived[p] for p in signature.lasting if p in outlived]:
        lower = Weight.OUTLIVED_CONSEQUENCE if signature.consequence else Weight.OUTLIVED
        yield _Candidate(signature, lower, _first(earlier), tuple(earlier), (weight,))
    for records, is_outlived in ((current, False), (outlived, True)):
        symptoms = [records[p] for p in signature.symptoms if p in records]
        if hints and symptoms:
            symptom, hinted = _first(symptoms), max(weight, Weight.HINTED)
            if is_outlived:
                yield _Candidate(signature, Weight.OUTLIVED, symptom, tuple(hints), (hinted,))
            else:
                # Of two hints, the one that is nearer to the failure is likelier to be its reason.
                doubt = () if signature.general else (-max(hint.place for hint in hints),)
                yield _Candidate(signature, hinted, symptom, tuple(hints), doubt)
    if last_words := [hint for hint in hints if hint in _last_errors(history) and hint.level is Level.ERROR]:
        yield _Candidate(signature, Weight.WARNING, _first(last_words))
    for record in history.exceptions:
        is_refusal = record.frames and _REFUSAL.match(record.message)
        if is_refusal and any(matches(pattern, record.frames[-1]) for pattern in signature.raised_in):
            yield _Candidate(signature, weight, record)


def _is_stuck(signature: Signature, history: LogHistory) -> bool:
    has_tried = any(history.retries[pattern] >= _TRIES for pattern in signature.patterns)
    return has_tried and history.retried_at == history.end


def _last_errors(history: LogHistory) -> Sequence[LogRecord]:
    """Return the errors that no signature knows, if the log or the program ends soon after them."""
    end, most_records = (history.ending.place, LAST_WORDS) if history.ending else (history.end, 0)
    return history.errors if end - history.errors_end < _NEAR and history.calm <= most_records else ()


def _unrecognised(history: LogHistory, known: Sequence[_Candidate]) -> Iterator[_Candidate]:
    ending, errors = history.ending, _last_errors(history)
    if history.exceptions:
        record = next((r for r in history.exceptions if r.level is Level.FATAL), history.exceptions[0])
        follows = [c.record.place for c in known if c.weight is Weight.CONSEQUENCE and record.level < Level.FATAL]
        is_late = any(place < record.place for place in (*follows, *([ending.place] if ending else [])))
        others = [r for r in (*history.exceptions, *errors[-1:]) if abs(r.place - record.place) < _NEAR]
        yield _Candidate(UNKNOWN, Weight.CONSEQUENCE if is_late else Weight.EXCEPTION, record, tuple(others))
    # A program that is killed has no last words, so what only sounds like an error is none.
    if errors and not (history.calm and ending and any(matches(p, ending.text) for p, _ in UNKNOWN.advice)):
        yield _Candidate(UNKNOWN, Weight.ERROR, errors[0], (*errors, *([ending] if ending else [])))
    if ending:
        yield _Candidate(UNKNOWN, Weight.ENDING, ending)


def _finding(best: _Candidate, history: LogHistory) -> Finding:
    signature, record = best.signature, best.record
    around = history.surroundings
    phase = around.phase_at(record)
    if signature.only_before_ready and phase in ("first_request", "serving"):
        signature = UNKNOWN
    message, fix = signature.message, signature.fix
    # Of a failure that says little, the lines before may say more.
    before = around.complaints_before(record) if signature.consequence else []
    records = [record, *sorted(best.others, key=lambda other: other.place), *before]
    if signature is UNKNOWN:
        message = _shortened(record.message or record.text)
    has_ended_itself = any(pattern in history.current for pattern in course.ENDING_ITSELF)
    # SGLang ends with SIGKILL after any failure, so a kill counts only if it is all that the log shows.
    has_own_reason = signature is UNKNOWN and (has_ended_itself or best.weight is not Weight.ENDING)
    for pattern, advice in signature.advice:
        near = [r for r in [history.current.get(pattern)] if r and abs(r.place - record.place) < _NEAR]
        lines = [record] if has_own_reason else [*records, *near]
        if shown := [r for r in lines if matches(pattern, r.text)]:
            fix = advice
            records.insert(1, shown[0])
            break
    if signature.reading:
        message, fix = signature.reading(record) or (message, fix)
    by_message = {r.message: r for r in reversed(records)}
    kept = [r for r in dict.fromkeys(records) if by_message[r.message] == r][:4]
    evidence = tuple(_shortened(r.text) for r in sorted(kept, key=lambda r: r.place))
    has_died = bool(history.ending) or record.level is Level.FATAL
    suggestions = tuple(dict.fromkeys(around.suggestions_at(record)))[:2]
    scene = Scene(
        tuple(one.message for one in (record, *before, *around.activity_before(record))),
        record.frames,
        suggestions,
        phase,
    )
    return Finding(signature, best.weight, message, fix, evidence, scene, has_died, has_ended_itself)


def _first(records: Sequence[LogRecord]) -> LogRecord:
    return min(records, key=lambda record: record.place)


def _shortened(text: str) -> str:
    """Cut between words, since half of a secret would not be recognised and hidden."""
    text = text.strip()
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT].rpartition(" ")[0] + " ..."
