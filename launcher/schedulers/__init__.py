"""The three ways to run a Plan: as a job of its own, in the user's allocation, or on this machine."""

import contextlib
import itertools
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from launcher.diagnostics import Refusal
from launcher.jobs.directory import JobDirectory
from launcher.jobs.status import ENDED, UNKNOWN, Scheduled
from launcher.plan import Plan
from launcher.runtime.rundir import RunDir
from launcher.runtime.submission import new_directory
from launcher.values import Value

#: Every squeue takes a lock in slurmctld that all users share, so sites ask that it is not run in a tight loop.
POLL_SECONDS = 5
_EPILOG_SECONDS = 120


class Launch(Value):
    """One Plan that is to run."""

    plan: Plan
    #: The variables that carry its secrets.
    secrets: Mapping[str, str]
    #: Fills its empty directory, given the Plan as it is submitted, its script if it has one, and its mark.
    write: Callable[[RunDir, Plan, str | None, str | None], None]
    #: Turns what can go wrong into a Refusal that names its recipe.
    errors: Callable[[], contextlib.AbstractContextManager[None]]
    #: In an allocation: when it cancels itself, and the nodes that it uses only if it cannot do without.
    most_seconds: float | None = None
    avoid: Collection[str] = ()
    #: Called again and again while the queue has no room for it.
    while_waiting: Callable[[], None] = lambda: None


class Scheduler(ABC):
    #: Whether its jobs wait in Slurm's queue, and whether they end with the process that started them.
    has_queue = is_attached = False
    #: What squeue printed, if it failed when it was last run.
    failure: str | None = None

    @abstractmethod
    def submit(
        self, launches: Sequence[Launch], warn: Callable[[str], None], announce: Callable[[list[JobDirectory]], None]
    ) -> list[JobDirectory]:
        """Start all or none. If `announce` raises, none goes on. `warn` is told of any that could not be stopped.

        If the queue has no room for all, this waits, and the same holds for each batch that fits.
        """

    @abstractmethod
    def describe(self, job: JobDirectory) -> Scheduled:
        """Return what it knew of the job at the last `poll`."""

    @abstractmethod
    def cancel(self, job: JobDirectory, at_once: bool) -> None:
        """Ask the job to end. A running one stops in order; asked again, it is ended. Raises Refusal."""

    def poll(self, jobs: Sequence[JobDirectory], at_once: bool = False) -> None:  # noqa: B027
        """Ask after all of the jobs together, unless that was done in the last POLL_SECONDS."""

    def has_let_go(self, job: JobDirectory) -> bool:
        """Whether a job that has ended has given back its nodes, or never had any."""
        if self.describe(job).state in (*ENDED, UNKNOWN, "PENDING"):
            return True
        # An epilog that hangs, or a controller that has gone away, must not keep us for ever.
        return time.time() - job.history.spans[-1][1] > _EPILOG_SECONDS

    def has_leftovers(self, job: JobDirectory) -> bool:
        """Whether there is something to cancel, however the job has ended."""
        return False


def numbered_directory(plan: Plan, prefix: str, write: Callable[[RunDir], None]) -> RunDir:
    """Make and fill the directory of a run that has no id of Slurm's."""
    for number in itertools.count(1):
        run = RunDir(Path(plan.job.output_root, f"{prefix}-{number}"), f"{prefix}-{number}")
        with contextlib.suppress(FileExistsError), new_directory(run.path):
            write(run)
            break
    return run


def detached(command: Sequence[str], run: RunDir, env: Mapping[str, str]) -> subprocess.Popen[bytes]:
    """Start a command that writes to the job's log. In a session of its own, it gets no Ctrl-C from the terminal."""
    with open(run.job_log, "ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, start_new_session=True
        )


def start_each(
    scheduler: Scheduler,
    launches: Sequence[Launch],
    start: Callable[[Launch], JobDirectory],
    announce: Callable[[list[JobDirectory]], None],
) -> list[JobDirectory]:
    """Start runs one by one, and after any error ask those that have started to end."""
    jobs: list[JobDirectory] = []
    try:
        for launch in launches:
            with launch.errors():
                jobs.append(start(launch))
        announce(jobs)
    except BaseException:
        for job in jobs:
            with contextlib.suppress(Refusal):
                scheduler.cancel(job, at_once=False)
        raise
    return jobs
