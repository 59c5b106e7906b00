"""The programs that pdctl itself runs in a job. Each is a subcommand of `runtime.pyz` (see `launcher.submit.bundle`).

They use the standard library of Python 3.9, and what the serving image has only inside the function that needs it.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from launcher.steps import REPORT_PREFIX


def report(event: str, message: str, **fields: Any) -> None:
    """Add a `progress`, `result` or `warning` event to the job's record, by way of this process's log.

    A `cause`, with `kind`, `fix` and perhaps a `culprit` and `evidence`, becomes the job's if this process then fails.
    """
    # While the log cannot be written, the line stays in the buffer.
    with contextlib.suppress(OSError):
        print(REPORT_PREFIX + json.dumps({"event": event, "message": message, **fields}), flush=True)


class ProgramError(Exception):
    """A benchmark cannot be run, or left nothing to trust."""

    def __init__(self, message: str, fix: str, evidence: Sequence[str] = (), kind: str = "benchmark_setup") -> None:
        super().__init__(message)
        self.fields = {"kind": kind, "fix": fix, "evidence": list(evidence)}
