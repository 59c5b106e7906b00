"""The programs that pdctl itself runs in a job. Each is a subcommand of `runtime.pyz` (see `launcher.submit.bundle`).

They use the standard library of Python 3.9, and what the serving image has only inside the function that needs it.
"""

from collections.abc import Sequence


class ProgramError(Exception):
    """A program cannot go on, and knows the cause."""

    def __init__(
        self, message: str, fix: str, evidence: Sequence[str] = (), kind: str = "benchmark_setup", **more: str
    ) -> None:
        super().__init__(message)
        self.fields = {"kind": kind, "fix": fix, "evidence": list(evidence), **more}
