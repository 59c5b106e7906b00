"""Text with typed holes for what only a job can know, so that a user's braces and dollar signs are never interpreted.

This module travels to compute nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, Union

from launcher.values import Value, replace

T = TypeVar("T")
_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}")


class Ref(Value):
    """A value that is filled in inside the job.

    Of a node: `ip`, `host`, `interface`, and whatever else its survey binds. Of the job: the constants below, `port`
    (`name` is an offset into the job's window of free ports) and `secret` (`name` is the variable that carries it).

    A variable or flag whose `optional` hole stays empty is left out.
    """

    kind: str
    node: int | None = None
    name: str = ""
    optional: bool = False
    #: A movable port's number, which it has unless the job's ports have moved.
    usual: str = ""

    def __str__(self) -> str:
        if self.node is not None:
            return f"<node{self.node}.{self.kind}>"
        if self.kind == "logs":
            return "<output_dir>/logs"
        return self.usual or (f"<{self.kind}.{self.name}>" if self.name else f"<{self.kind}>")


class Joined(Value):
    """Text with holes in it. Build one with `cat`."""

    parts: tuple[str | Ref, ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))


Text = Union[str, Ref, Joined]


JOB_ID, OUTPUT_DIR = Ref("job_id"), Ref("output_dir")
#: The job's id, made unique across clusters; and the word by which its processes are told from all others.
RUN_ID, MARK = Ref("run_id"), Ref("mark")
#: A directory on each node's own disk.
SCRATCH = Ref("scratch")
#: The supervisor's interpreter and process id.
PYTHON, SUPERVISOR_PID, SUPERVISOR_HOST = Ref("python"), Ref("supervisor_pid"), Ref("supervisor_host")
#: In a step of a benchmark that has a folder of its own, its `logs/` and its number. Elsewhere the job's, and 0.
LOGS, BENCHMARK_NUMBER = Ref("logs"), Ref("benchmark_number")
#: The job's own `logs/` in any step.
JOB_LOGS = Joined((OUTPUT_DIR, "/logs"))
#: A word that ends in this is left out, with its flag, unless the job's ports have moved.
IF_MOVED = Ref("if_moved", optional=True)


def parts_of(text: Text) -> tuple[str | Ref, ...]:
    return text.parts if isinstance(text, Joined) else (text,)


def cat(*texts: Text) -> Text:
    """Concatenate. The result is a plain string unless it has a hole."""
    parts: list[str | Ref] = []
    pending = ""
    for text in texts:
        if isinstance(text, str):
            pending += text
            continue
        for part in parts_of(text):
            if isinstance(part, str):
                pending += part
            else:
                parts += (pending, part) if pending else (part,)
                pending = ""
    if pending or not parts:
        parts.append(pending)
    return Joined(tuple(parts)) if len(parts) > 1 else parts[0]


def join(separator: str, texts: Iterable[Text]) -> Text:
    return cat(*[piece for text in texts for piece in (separator, text)][1:])


@cache
def ip(node: int) -> Ref:
    return Ref("ip", node)


@cache
def host(node: int) -> Ref:
    return Ref("host", node)


def address(node: int, port: Text) -> Text:
    return cat(ip(node), ":", port)


def url(node: int, port: Text, path: str = "") -> Text:
    return cat("http://", ip(node), ":", port, path)


def map_texts(value: T, change: Callable[[Text], Text]) -> T:
    """Return a copy of a Plan, or of any part of one, with `change` applied to every string and Text."""
    result: Any = value
    if isinstance(value, (str, Ref, Joined)):
        result = change(value)
    elif isinstance(value, tuple):
        result = tuple(map_texts(item, change) for item in value)
    elif isinstance(value, dict):
        result = {key: map_texts(item, change) for key, item in value.items()}
    elif is_dataclass(value) and not isinstance(value, type):
        result = replace(value, **{f.name: map_texts(getattr(value, f.name), change) for f in fields(value)})
    return result  # type: ignore[no-any-return]


def refs_in(texts: Iterable[Text]) -> Iterator[Ref]:
    return (part for text in texts if not isinstance(text, str) for part in parts_of(text) if isinstance(part, Ref))


def fill(text: str, values: Mapping[str, Text]) -> Text:
    """Replace each `{name}` that `values` has. All other braces stay as written."""
    if "{" not in text:
        return text
    pieces = _PLACEHOLDER.split(text)
    return cat(*(values.get(piece, f"{{{piece}}}") if n % 2 else piece for n, piece in enumerate(pieces)))


def map_holes(value: T, change: Callable[[Ref], Text]) -> T:
    """Return a copy of a Plan, or of any part of one, with `change` applied to every hole."""

    def each(text: Text) -> Text:
        return text if isinstance(text, str) else cat(*(p if isinstance(p, str) else change(p) for p in parts_of(text)))

    return map_texts(value, each)
