"""Recognises the cause of a failure from the lines of a log."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from launcher.values import Value


class Cause(Value):
    kind: str
    message: str
    fix: str
    process: str | None = None
    node: str | None = None
    evidence: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "evidence": list(self.evidence)}


class Failure(Exception):
    """Ends the job as failed, unless the job is kept."""

    def __init__(self, cause: Cause, seen: str | None = None) -> None:
        super().__init__(cause.message)
        self.cause = cause
        #: The process that was seen to fail. The cause may lie in another.
        self.seen = seen or cause.process
