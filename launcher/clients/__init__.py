"""Processes of a job that pdctl brings itself. Each module's `main` is a command of `runtime.pyz`.

They use the standard library of Python 3.9, and what the serving image has only inside the function that needs it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from launcher.plan import REPORT_PREFIX


def report(event: str, message: str, **fields: Any) -> None:
    """Add a `progress`, `result` or `warning` event to the job's record, by way of this process's log.

    A `cause`, with `kind`, `fix` and perhaps a `culprit` and `evidence`, becomes the job's if this process then fails.
    """
    print(REPORT_PREFIX + json.dumps({"event": event, "message": message, **fields}), flush=True)


def is_built_in(custom_tokenizer: str | None) -> bool:
    """Whether a recipe's `custom_tokenizer` needs no class from the image: srtctl's own are DeepSeek-V4's template."""
    return not custom_tokenizer or custom_tokenizer.lower().replace("_", "").endswith(
        ("deepseekv4tokenizer", "deepseekv4")
    )


class Suspicions:
    """Tells the supervisor when a process comes under suspicion, and when it is cleared. It decides what follows."""

    def __init__(self) -> None:
        self._open: set[tuple[str, str]] = set()

    def update(self, current: Mapping[tuple[str, str], tuple[str, float]]) -> None:
        """`current` maps a process and a kind of suspicion to what is wrong, and for how many seconds."""
        for culprit, kind in self._open - set(current):
            report("cleared", "", culprit=culprit, kind=kind)
        for (culprit, kind), (message, seconds) in current.items():
            if (culprit, kind) not in self._open:
                report("suspect", message, culprit=culprit, kind=kind, seconds=seconds)
        self._open = set(current)
