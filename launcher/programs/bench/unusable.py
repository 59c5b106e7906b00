"""The error with which a client ends when it knows the cause."""

from __future__ import annotations

from collections.abc import Sequence


class Unusable(Exception):
    """A benchmark cannot be run, or left nothing to trust."""

    def __init__(self, message: str, fix: str, evidence: Sequence[str] = (), kind: str = "benchmark_setup") -> None:
        super().__init__(message)
        self.fields = {"kind": kind, "fix": fix, "evidence": list(evidence)}
