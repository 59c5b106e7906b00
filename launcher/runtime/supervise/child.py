"""One started process, and what its log says while it runs: reports, its phase, a fatal line."""

from __future__ import annotations

import contextlib
import json
import re
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from launcher.plan import REPORT_PREFIX, Process, Watch
from launcher.runtime.diagnose.cause import Cause
from launcher.runtime.supervise.probes import Prober
from launcher.runtime.tail import Tail, without_colour


@dataclass
class Child:
    process: Process
    node: str
    handle: subprocess.Popen[bytes]
    log: Path
    #: Where this run of the process starts in its log.
    offset: int
    prober: Prober | None = None
    started: float = field(default_factory=time.monotonic)
    #: Whether what waits for it may start, and whether its end has been dealt with.
    ready: bool = False
    gone: bool = False
    #: The cause that it reported itself.
    reported: Cause | None = None
    phase: str = ""

    def __post_init__(self) -> None:
        self._tail = Tail(self.log, self.offset)

    @property
    def name(self) -> str:
        return self.process.name

    def retire(self) -> None:
        self.gone = True
        if self.prober:
            self.prober.cancelled.set()

    def output(self) -> str:
        """Return all that this run of the process has logged."""
        return "\n".join(line for lines in iter(Tail(self.log, self.offset).lines, []) for line in lines)

    def reports(self) -> Iterator[dict[str, Any]]:
        for lines in iter(self._tail.lines, []) if self.process.reports else ():
            for line in lines:
                if line.startswith(REPORT_PREFIX):
                    with contextlib.suppress(ValueError):
                        if isinstance(report := json.loads(line[len(REPORT_PREFIX) :]), dict):
                            yield report

    def read_engine_log(self, watch: Watch, loading: bool) -> str | None:
        """Bring `phase` up to date if the engine is `loading`, and return a new fatal line if there is one."""
        text = "\n".join(self._tail.lines()) if self.process.worker else ""
        if not text:
            return None
        if loading:
            found = [
                (m.end(), label.format(*m.groups()))
                for pattern, label in watch.phases
                for m in re.finditer(pattern, text)
            ]
            self.phase = max(found)[1] if found else self.phase
        for pattern in watch.fatal:
            if match := re.search(pattern, text, re.MULTILINE):
                return without_colour(text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0])[:400]
        return None
