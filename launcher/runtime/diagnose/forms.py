"""Takes one line of a log apart into its level and its message, whichever program wrote it.

A line may have passed through several programs, and each adds a prefix: srun's label, a rank, a time, a level, a place
in the source. So prefixes are taken off one after another, in whatever order they come.
"""

from __future__ import annotations

import json
import re
from enum import IntEnum
from typing import NamedTuple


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


def read_json(text: str) -> list[Line] | None:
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
