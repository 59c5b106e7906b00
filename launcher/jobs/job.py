"""A launched job: its directory, and the scheduler that runs it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.diagnostics import refusal
from launcher.jobs.directory import JobDirectory
from launcher.jobs.history import History
from launcher.jobs.status import FORGOTTEN, UNKNOWN, Scheduled, Status, status_of, status_without_folder
from launcher.plan import Plan
from launcher.plan_file import read_plan
from launcher.runtime.rundir import RunDir
from launcher.schedulers import Scheduler
from launcher.schedulers.allocation import in_allocation
from launcher.schedulers.sbatch import SBATCH


class Job:
    def __init__(self, folder: JobDirectory) -> None:
        self.folder = folder
        metadata = folder.metadata
        self.scheduler = scheduler_for(metadata.get("local") is True, str(metadata.get("allocation") or ""))

    @property
    def run(self) -> RunDir:
        return self.folder.run

    @property
    def id(self) -> str:
        return self.run.job_id

    @property
    def metadata(self) -> dict[str, Any]:
        return self.folder.metadata

    def history(self) -> History:
        return self.folder.refresh()

    def scheduled(self) -> Scheduled:
        return self.scheduler.describe(self.folder)

    def is_listed(self) -> bool:
        """Whether the job that Slurm listed under this id at the last `poll` is this one."""
        return self.scheduled().state not in (UNKNOWN, FORGOTTEN)

    def status(self) -> Status:
        """Return the status as of the last `poll`."""
        # The scheduler first: if it says that the job is over, the events read after that are all there will be.
        scheduled, history = self.scheduled(), self.history()
        if self.folder.presence == "here":
            return status_of(self.run, self.metadata, history, scheduled)
        metadata = self.metadata or {"job_name": scheduled.name}
        # The verdict may be in the directory, so Slurm's word is final only when that will not come back.
        scheduled = scheduled._replace(is_over=scheduled.is_over and self.folder.is_lost)
        return status_without_folder(self.run, metadata, history, scheduled, self.folder.presence == "gone")

    def is_over(self) -> bool:
        """Whether it has ended and its nodes are given back, or it will never start."""
        return self.status().has_ended and self.scheduler.has_let_go(self.folder)

    def can_be_cancelled(self) -> bool:
        return self.scheduler.has_leftovers(self.folder) or not (self.scheduled().is_over or self.status().has_ended)

    def cancel(self, at_once: bool = False) -> None:
        """Raises Refusal."""
        self.scheduler.cancel(self.folder, at_once)

    def attempts(self) -> list[Job]:
        """Return it, and each attempt that `--retries` has submitted since. The last stands for them all."""
        chain = [self]
        while retried := (last := chain[-1]).history().retried:
            # The output folder may have been renamed since.
            beside = JobDirectory(RunDir(last.run.path.with_name(retried[0]), retried[0]))
            is_beside = beside.metadata.get("previous_attempt") == last.id
            chain.append(Job(beside if is_beside else JobDirectory(RunDir(Path(retried[1]), retried[0]))))
        return chain

    def plan(self, revision: int | None = None) -> Plan:
        """Return the Plan of a revision, by default the current one, with the ports that it has. Raises Refusal."""
        history = self.history()
        run = self.run.revision(revision or history.revision)
        if not (plan := read_plan(run.path, history.has_other_ports)):
            raise refusal("no-plan", f"cannot read the job's plan, {run.plan}", f"run pdctl launch -f {self.run.path}")
        return plan


def scheduler_for(is_local: bool, allocation: str) -> Scheduler:
    if is_local:
        from launcher.schedulers.local import LOCAL

        return LOCAL
    return in_allocation(allocation) if allocation else SBATCH


def job_of(run: RunDir) -> Job:
    return Job(JobDirectory(run))


def poll(jobs: Sequence[Job], at_once: bool = False) -> None:
    """Ask each scheduler about all of its jobs at once."""
    for scheduler in {job.scheduler for job in jobs}:
        scheduler.poll([job.folder for job in jobs if job.scheduler is scheduler], at_once)
