"""Takes a log's lines apart, and joins them into records. A traceback or a panic becomes one, with its exception.

A line may have passed through several programs, and each adds a prefix: srun's label, a rank, a time, a level, a place
in the source. So prefixes are taken off one after another, in whatever order they come.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from launcher.step_io import NOTE, REPORT_PREFIX
from launcher.values import Value, replace

_HEADER = "Traceback (most recent call last)"
_FRAME = re.compile(r'File "(?P<file>[^"]{1,300})", line \d{1,7}(?:, in (?P<function>[\w<>]{1,80}))?')
#: Within a traceback any class will do. Elsewhere, its name must show that it is an exception.
_CLASS = re.compile(r"\A(?:\w{1,60}\.){0,10}(?:[A-Z]\w{0,80}(?:: |:?$)|(?<=\.)\w{1,80}(?:: |$))")
_EXCEPTION = re.compile(r"\A(?:\w{1,60}\.){0,10}(?:\w{0,80}(?:Error|Exception): |\w{1,80}Error$)")
#: pdctl's own notes, reports and warnings may quote an error that the program has dealt with.
_OWN_REMARK = re.compile(rf'{NOTE}|{REPORT_PREFIX}\{{"event": "(?!cause)|[0-9-]{{10}} [0-9:]{{8}} warning: ')
#: Code catches these to try something else. If that fails too, the second failure is the one that matters.
_LOOKUP = re.compile(r"\A[\w.]{0,80}(?:(?:Key|Index|Attribute|Import|NotFound)Error|Empty|StopIteration)\b")
_PANIC = re.compile(r"\Athread '[^']{0,80}'(?: \(\d{1,12}\))? panicked at ")
_ABORT = re.compile(
    r"\A(?:what\(\): |Fatal Python error: (?!Aborted)|Caught signal \d|!{3,9} Segfault|Signal: "
    r"|Assertion failed: \S{1,300}:\d{1,6}, condition|\S{1,100}: \S{1,300}:\d{1,6}: .{1,400}Assertion .{1,400} failed)"
)
#: What an engine says of an exception that ends it. torch puts `[rank0]:` before one that nothing caught.
_ANNOUNCED = re.compile(
    r"hit an exception|(?:Core|Proc) failed to start|encountered a fatal error|Executor worker returned error"
    r"|Failed to initialize executor|\[rank\d{1,5}\]: Traceback"
)
#: What Python and uvicorn say before the traceback of an exception that they go on after.
_IGNORED = ("Exception ignored ", "--- Logging error ---")
_OF_ONE_REQUEST = "Exception in ASGI application"
#: A traceback is given up this many lines after its last frame, and so is the wait for a chained one.
_PATIENCE = 40
_MOST_FRAMES = 200
_MOST_HELD = 200


class Level(IntEnum):
    INFO = 0
    WARNING = 1
    #: The line does not say. SGLang's lines never do.
    UNSTATED = 2
    ERROR = 3
    #: It unwound a thread, as a Python exception or a Rust panic does. The program may have caught it.
    EXCEPTION = 4
    #: The program cannot go on after it.
    FATAL = 5


class Line(NamedTuple):
    level: Level
    message: str
    text: str
    #: The thread that wrote it, where the form says so.
    thread: str = ""


_LEVELS = {
    name: level
    for level, names in {
        Level.INFO: "i d v inf info information notice dbg debug trc trace diag",
        Level.WARNING: "w wrn warn warning",
        Level.ERROR: "e err error crit critical alert",
        Level.FATAL: "f ftl fatal emerg panic",
    }.items()
    for name in names.split()
}
_PREFIXES = (
    # glog, and torch's variant in brackets: E0302 10:00:30.369410 57711 rdma_context.cpp:450]
    r"\[?(?P<glog>[IWEF])(?:\d{3,8} [\d:.]{8,20})?(?: {1,8}(?P<thread>\d{1,20}))? [\w./-]{1,120}:\d{1,6}\]",
    # [rank0]:, [2026-03-02 10:00:01 TP0], NATS's [ERR], TensorRT-LLM's [E], nginx's [emerg]
    r"\[(?P<bracket>[^\[\]]{0,100})\]:?",
    # vLLM and Ray: (EngineCore_DP0 pid=7)
    r"\([\w :.-]{0,60}pid=[^()]{1,60}\)",
    # A date, a time or both.
    r"\d{1,4}[-/:]\d\d[-/:T\d.,+Z]{0,32}:?(?= |$)",
    # Python's logging, Rust's tracing and UCX
    r"(?:- [\w.]{1,80} - |UCX {1,4})?"
    r"(?P<word>TRACE|DEBUG|DIAG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)(?::[\w.]{1,80}:|:|(?= ))",
    # Slurm's commands, compilers and argparse: srun: error:
    r"(?:[\w./+-]{1,80}(?: \w{1,20})?: )?(?P<lower>[Ww]arning|error|fatal|panic)(?: error)?:",
    # A place in the source, and Rust's module path.
    r"[\w./+-]{1,200}\.(?:c|cc|cpp|cu|h|py|rs):\d{1,6}:?(?= )",
    r"[a-z_]\w{0,60}(?:(?:::|\.)[a-z_]\w{0,60}){1,12}:(?= )",
    # srun's label, and what separates fields.
    r"\d{1,6}:(?= |$)|[-|](?= )",
)
_PREFIX = re.compile(r"\A {0,40}(?:" + "|".join(_PREFIXES) + ")")
_MOST_PREFIXES = 12
_PYTHON_WARNING = re.compile(r"\A\w{0,60}Warning: ")
_SHELL_ERROR = re.compile(r"\A[\w./-]{1,200}: (?:line \d{1,6}: |[^:]{1,200}: command not found)")


def read_line(text: str) -> Line:
    level, thread, rest = Level.UNSTATED, "", text
    for _ in range(_MOST_PREFIXES):
        if not (prefix := _PREFIX.match(rest)):
            break
        name = prefix["glog"] or prefix["bracket"] or prefix["word"] or prefix["lower"] or ""
        # The last level is that of the program whose message it is.
        level = _LEVELS.get(name.strip().lower(), level)
        thread, rest = prefix["thread"] or thread, rest[prefix.end() :]
    message = rest.strip()
    if _PYTHON_WARNING.match(message):
        level = Level.WARNING
    elif level is Level.UNSTATED and _SHELL_ERROR.match(message):
        level = Level.ERROR
    return Line(level, message, text, thread)


def read_json_line(text: str) -> list[Line] | None:
    """Return the lines of a record in JSON, as Dynamo and etcd write them, or None if `text` is not one."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(record, dict):
        return None
    level = _LEVELS.get(str(record.get("level")).lower(), Level.INFO)
    fields = {**record, **record["fields"]} if isinstance(record.get("fields"), dict) else record
    # Its other fields may hold a request's text.
    message = ": ".join(str(fields[key]) for key in ("message", "msg", "error") if fields.get(key))
    return [Line(level, part.strip(), part) for part in message.splitlines()]


class LogRecord(Value):
    #: The number of its line.
    place: int
    level: Level
    message: str
    text: str
    thread: str = ""
    #: Of a traceback, each as `file:function`. The last one raised the exception.
    frames: tuple[str, ...] = ()
    #: The number of its traceback's first line.
    began: int = 0


def read_records(lines: Iterable[tuple[int, str]]) -> Iterator[LogRecord]:
    """Yield the records of numbered lines, in their order."""
    reader = _Reader()
    # An exception, and what has followed it, until it is known whether the program handled it.
    held: list[LogRecord] = []
    for place, text in lines:
        if _OWN_REMARK.match(text):
            continue
        parts = read_json_line(text) if text.startswith("{") else None
        for line in [read_line(text)] if parts is None else parts:
            if held and line.message.startswith("During handling of the above") and _LOOKUP.match(held[0].message):
                held[0] = replace(held[0], level=Level.WARNING)
            if not (record := reader.read(place, line)):
                continue
            if held and (
                record.level >= Level.EXCEPTION or len(held) > _MOST_HELD or place > held[0].place + _PATIENCE
            ):
                yield from held
                held = []
            if held or record.level >= Level.EXCEPTION:
                held.append(record)
            else:
                yield record
    yield from held
    yield from reader.unfinished()


class _Reader:
    """Ranks that share a log mix their tracebacks, so an exception is known by its form as well as by its place."""

    def __init__(self) -> None:
        #: The start of a traceback or panic that has not come to its message yet.
        self._open: LogRecord | None = None
        self._frames: list[str] = []
        #: The place of the traceback's latest line, and what stands before each of its lines.
        self._latest, self._margin = 0, ""
        #: The line of source that its latest frame shows.
        self._source = ""
        #: The level that the lines before it have given to the coming exception, and their place.
        self._foretold: tuple[Level, int] | None = None

    def read(self, place: int, line: Line) -> LogRecord | None:
        record = LogRecord(place, *line)
        if not line.message:
            return None
        if self._open and _PANIC.match(self._open.message):
            start, self._open = self._open, None
            return replace(start, message=f"{start.message} {line.message}", text=f"{start.text} {line.message}")
        self._foretell(record)
        if line.message.rstrip(":").endswith(_HEADER):
            self._open, self._frames, self._latest = record, [], place
            margin = line.text[: line.text.index(_HEADER)]
            self._margin = "" if _ANNOUNCED.search(line.message) else margin
            return None
        if 'File "' in line.text and (frame := _FRAME.search(line.text)):
            self._frames = [*self._frames[-_MOST_FRAMES:], f"{frame['file']}:{frame['function'] or ''}"]
            self._latest, self._margin = place, line.text[: max(frame.start() - 2, 0)]
            self._source = ""
            self._foretold = self._foretold and (self._foretold[0], place)
            return None
        in_traceback = bool(self._open or self._frames) and place <= self._latest + _PATIENCE
        body = self._behind_margin(line.text) if in_traceback else None
        if body is not None and body.startswith("    "):
            # The source of a frame, which may spell out any message.
            self._source = body.strip() if place == self._latest + 1 else self._source
            return None
        if body is not None and _CLASS.match(body) and (line.level is Level.UNSTATED or self._margin):
            return self._exception(replace(record, message=body.strip()), in_traceback)
        if _EXCEPTION.match(line.message):
            return self._exception(record, in_traceback)
        if _PANIC.match(line.message):
            panic = replace(record, level=Level.EXCEPTION)
            # Since Rust 1.73, the message is on the next line.
            self._open = panic if line.message.endswith(":") else None
            return None if self._open else panic
        if _ABORT.match(line.message):
            return replace(record, level=Level.FATAL)
        if line.level is Level.UNSTATED and _ANNOUNCED.search(line.message):
            return replace(record, level=Level.ERROR)
        return record

    def unfinished(self) -> Iterator[LogRecord]:
        """Yield the start of a traceback that the log breaks off in."""
        if self._open:
            message = f"the log ends within a traceback, at {self._frames[-1]}" if self._frames else self._open.message
            level = self._level_of(self._open, self._latest)
            yield replace(self._open, message=message, level=min(level, Level.ERROR))

    def _behind_margin(self, text: str) -> str | None:
        """Return the rest of a line that has the traceback's prefix, though its time or rank may differ."""
        start = text[: len(self._margin)]
        same = len(start) == len(self._margin) and all(a == b or a.isdigit() for a, b in zip(start, self._margin))
        return text[len(start) :] if same else None

    def _foretell(self, record: LogRecord) -> None:
        if record.message.startswith(_IGNORED):
            self._foretold = (Level.INFO, record.place)
        elif record.message.startswith(_OF_ONE_REQUEST):
            self._foretold = (Level.ERROR, record.place)
        elif record.level >= Level.UNSTATED and _ANNOUNCED.search(record.text):
            self._foretold = (Level.FATAL, record.place)

    def _level_of(self, record: LogRecord, place: int) -> Level:
        if self._foretold and place <= self._foretold[1] + _PATIENCE:
            return self._foretold[0]
        # A traceback that is logged as a warning was caught.
        return Level.WARNING if record.level <= Level.WARNING else max(record.level, Level.EXCEPTION)

    def _exception(self, record: LogRecord, in_traceback: bool) -> LogRecord:
        level = self._level_of(record, record.place)
        frames = tuple(self._frames) if in_traceback else ()
        if frames and record.message == "AssertionError" and self._source.startswith("assert"):
            # With no words of its own, the condition is all that it says.
            said = f": {self._source}"
            record = replace(record, message=record.message + said, text=record.text + said)
        began, self._open, self._frames = (self._open or record).place, None, []
        # What was said of a fatal exception holds for those that are chained to it, and for the other ranks'.
        self._foretold = (level, record.place) if level is Level.FATAL else None
        return replace(record, level=level, frames=frames, began=began)
