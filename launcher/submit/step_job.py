"""A run in an allocation that the user holds. It lives as long as its supervisor's step does."""

from __future__ import annotations

import contextlib
import time

from launcher.diagnostics import refusal
from launcher.results.status import FORGOTTEN, Scheduled
from launcher.runtime.slurm import SlurmError, run_slurm
from launcher.submit.job import Job
from launcher.submit.ownership import mark_in
from launcher.submit.slurm import POLL_SECONDS

#: For each allocation: when squeue was asked, and each step's id by its name, or None if squeue failed.
_STEPS: dict[str, tuple[float, dict[str, str] | None]] = {}


def step_name(mark: str | None) -> str:
    """Return the name of a run's supervisor. Those of its other steps start with this and a hyphen."""
    return f"pdctl-{str(mark)[:8]}"


class StepJob(Job):
    def _register(self) -> None:
        self.allocation, self._name = self.run.job_id.partition("-")[0], step_name(mark_in(self.metadata))

    def scheduled(self) -> Scheduled:
        events = self.events()
        # Only the supervisor's exit is still to come, so Slurm is asked more often. Later it need not be asked at all.
        ended_for = time.time() - events[-1].get("time", 0) if events and events[-1]["event"] == "ended" else None
        steps = {} if (ended_for or 0) > 120 else self._steps(POLL_SECONDS if ended_for is None else 0.5)
        if steps is not None and self._name not in steps and ended_for is None:
            # The list may be older than the step.
            steps = self._steps(0.5)
        if steps is None:
            return Scheduled()
        if self._name not in steps:
            return Scheduled(FORGOTTEN, is_over=True)
        return Scheduled("RUNNING") if events else Scheduled("PENDING", "OtherRuns")

    def is_over(self) -> bool:
        return self.status().has_ended and (self.scheduled().is_over or self._steps(POLL_SECONDS) is None)

    def has_step(self) -> bool:
        return self._name in (self._steps(0) or ())

    def can_be_cancelled(self) -> bool:
        """A supervisor that was killed may have left steps."""
        return bool(self._own_steps()) or super().can_be_cancelled()

    def ask_to_end(self) -> bool:
        with contextlib.suppress(OSError):
            self.run.cancel_request.touch()
            return True
        return False

    def cancel(self, at_once: bool = False) -> None:
        """Asked again, or with no supervisor to ask, it has Slurm end its steps. The allocation is left alone."""
        is_stopping = any(event["event"] == "verdict" for event in self.events())
        if self.ask_to_end() and self.has_step() and not (at_once or is_stopping):
            return
        if (steps := self._own_steps()) and (done := run_slurm("scancel", "--signal=TERM", *steps)).returncode:
            message = f"the steps of {self.run.job_id} were not ended: {SlurmError(done)}"
            raise refusal("slurm", message, "run pdctl cancel again when Slurm answers")

    def _own_steps(self) -> list[str]:
        steps = self._steps(0) or {}
        return [step for name, step in steps.items() if name == self._name or name.startswith(f"{self._name}-")]

    def _steps(self, age: float) -> dict[str, str] | None:
        """Return the allocation's steps as they were at most `age` seconds ago."""
        if self.allocation not in _STEPS or time.monotonic() - _STEPS[self.allocation][0] >= age:
            done = run_slurm("squeue", "-hs", "-j", self.allocation, "-o", "%i %j", seconds=60)
            steps = {name.strip(): step for step, _, name in (line.partition(" ") for line in done.stdout.splitlines())}
            has_answered = not done.returncode or "Invalid job id" in done.stderr
            _STEPS[self.allocation] = time.monotonic(), steps if has_answered else None
        return _STEPS[self.allocation][1]
