"""One started process: what its log says while it runs, and how it is stopped."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.plan import Watch
from launcher.runtime.diagnose import Cause
from launcher.runtime.supervise.probes import Prober
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.step_io import REPORT_PREFIX
from launcher.steps import Step
from launcher.tail import Tail, last_lines, without_colour

#: While a log grows by this much between two readings, more of it is probably on its way through srun.
_FLOOD_BYTES = 1 << 16
#: How much of a line's start is looked at for an open quote.
_PREFIX = 2000
_QUOTED = re.compile(r"""(?<![^\W_bfr])(?:'(?:[^'\\]|\\.)*(?P<single>')?|"(?:[^"\\]|\\.)*(?P<double>")?)""")
#: The CPU time that a recipe's own pattern may take for a megabyte of log.
_PATTERN_SECONDS = 2.0
_KILL_SECONDS = 10.0
#: SGLang's other nodes only log SIGTERM, and wait for the first node, which has gone by then.
_FOLLOWER_SECONDS = 2.0


def log_of(process: Step, logs: Path) -> Path:
    """The log of a later benchmark is beside `logs/`, not in it."""
    return Path(os.path.normpath(logs / str(process.log)))


@dataclass(eq=False)
class Child:
    process: Step
    node: str
    handle: subprocess.Popen[bytes]
    log: Path
    #: Where this run of the process starts in its log.
    offset: int
    prober: Prober | None = None
    #: Every host that has a task of it.
    hosts: tuple[str, ...] = ()
    started: float = field(default_factory=time.monotonic)
    #: Whether what waits for it may start, and whether its end has been dealt with.
    ready: bool = False
    gone: bool = False
    #: The cause that it reported itself.
    reported: Cause | None = None
    phase: str = ""
    #: When its log last grew fast, on the clock of `time.monotonic`.
    flooded: float = -math.inf
    #: Its reports that are for the code that started it, and not for the job's record.
    answers: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        # A line's start shows whether it quotes a request.
        self._tail = Tail(self.log, self.offset, repeats_start=bool(self.process.worker))

    @property
    def name(self) -> str:
        return self.process.name

    def retire(self) -> None:
        self.gone = True
        if self.prober:
            self.prober.cancelled.set()

    def follow(self, logs: Path) -> None:
        """Read on under another name of the `logs/` folder."""
        self.log = self._tail.path = log_of(self.process, logs)

    @property
    def is_behind(self) -> bool:
        """Whether more of its log is waiting to be read."""
        return self._tail.is_behind

    @property
    def bytes_read(self) -> int:
        return self._tail.offset

    def output(self) -> str:
        """Return all that this run of the process has logged."""
        return "\n".join(Tail(self.log, self.offset).to_end())

    def last_lines(self) -> tuple[str, ...]:
        return last_lines(self.log, 8, self.offset)

    def reports(self, has_ended: bool) -> Iterator[dict[str, Any]]:
        if not self.process.reports:
            return
        for line in self._tail.to_end() if has_ended else self._tail.lines():
            if line.startswith(REPORT_PREFIX):
                with contextlib.suppress(ValueError):
                    if isinstance(report := json.loads(line[len(REPORT_PREFIX) :]), dict):
                        yield report

    def read_engine_log(self, watch: Watch, loading: bool, closing: bool) -> str | None:
        """Bring `phase` up to date if the engine is `loading`, and return a new fatal line. Raises SlowPattern."""
        if not self.process.worker:
            return None
        text = "\n".join(self._tail.lines())
        if len(text) > _FLOOD_BYTES or self.is_behind:
            self.flooded = time.monotonic()
        if closing and not self.is_behind:
            text = "\n".join([text, *self._tail.unfinished()])
        if text and loading:
            self.phase = phase_in(text, watch) or self.phase
        return fatal_line_in(text, watch) if text else None


class SlowPattern(Exception):
    """A recipe's pattern would hold up the supervisor. The argument is the pattern."""


def phase_in(text: str, watch: Watch) -> str | None:
    phases = watch.phases
    found = [(m.end(), label.format(*m.groups())) for pattern, label in phases for m in re.finditer(pattern, text)]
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


def stop_group(group: Sequence[Child], spawner: Spawner, wakeup: Wakeup, seconds: float, patience: int) -> None:
    """Stop processes side by side. More than `patience` requests to end cut the waiting short."""
    running = [child for child in group if child.handle.poll() is None]

    # srun waits for a dead node until Slurm gives that up.
    reachable = [child for child in running if set(child.hosts).isdisjoint(spawner.binding.dead)]

    def hurried() -> bool:
        return wakeup.requests > patience

    if seconds > 0 and not hurried():
        spawner.send({child.name: child.handle for child in running}, signal.SIGTERM)
        start = time.monotonic()
        limit = min(seconds, max((child.process.stop_seconds for child in running), default=0))
        leaders = [child for child in reachable if child.process.worker in ("", child.name)]
        wait_for(leaders, wakeup, start + limit, hurried)
        wait_for(running, wakeup, min(start + limit, time.monotonic() + _FOLLOWER_SECONDS), hurried)
    # Also for those that have exited: their children may not have.
    spawner.send({child.name: child.handle for child in group if not child.gone}, signal.SIGKILL)
    wait_for(reachable, wakeup, time.monotonic() + _KILL_SECONDS)
    for child in group:
        child.handle.kill()
        child.retire()


def wait_for(children: Sequence[Child], wakeup: Wakeup, deadline: float, hurried: Callable[[], bool] = bool) -> None:
    while any(child.handle.poll() is None for child in children) and time.monotonic() < deadline and not hurried():
        wakeup.sleep(min(0.25, deadline - time.monotonic()))
