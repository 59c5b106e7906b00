"""Shares the GPU-hours that remain among jobs, so that they stay within them even if each runs until it is stopped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from launcher.tune.trials import Problem, Trial


@dataclass(frozen=True)
class Stopping:
    """How a job's time can be limited."""

    #: A limit is a whole number of these.
    step_seconds: int
    #: For how long a job may still hold its GPUs after its limit.
    late_seconds: int


#: Slurm's limits are whole minutes. It looks at them every 30 s, and by default kills 30 s after it has signalled.
BY_SLURM = Stopping(60, 75)
BY_DRIVER = Stopping(5, 40)


def allot(problem: Problem, trials: Sequence[Trial], gpu_hours: float, stopping: Stopping) -> list[int]:
    """Return the seconds that each of the first trials may run, side by side. The rest must wait, or cost too much.

    Each gets time in proportion to what it is expected to need.
    """
    for count in range(len(trials), 0, -1):
        gpus = [problem.charged(trial.split) for trial in trials[:count]]
        expected = [max(trial.gpu_hours, 1e-9) for trial in trials[:count]]
        share = (gpu_hours * 3600 - sum(gpus) * stopping.late_seconds) / sum(expected)
        steps = [int(share * own / held // stopping.step_seconds) for own, held in zip(expected, gpus, strict=True)]
        # A job that starts with less time than it is expected to need is better off alone.
        if min(steps) > 0 and (count == 1 or share >= 3600):
            return [step * stopping.step_seconds for step in steps]
    return []
