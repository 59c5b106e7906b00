"""A launched job: its status, and cancelling it. Slurm's word counts only if the job with that id is ours."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from typing import Any

import psutil

from launcher.diagnostics import refusal
from launcher.results.status import FORGOTTEN, UNKNOWN, Scheduled, Status, status_of, status_without_folder
from launcher.runtime.events import Event
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError, run_slurm
from launcher.submit.folder import JobDirectory
from launcher.submit.ownership import is_job_of, is_own_job_in
from launcher.submit.slurm import ENDED, WATCHER, QueuedJob

_EPILOG_SECONDS = 120


class Job:
    """A job in Slurm."""

    def __init__(self, run: RunDir, folder: JobDirectory | None = None) -> None:
        self.folder = folder or JobDirectory(run)
        #: For each thing that Slurm has said of this id, whether it was about our job. The directory may go away.
        self._judged: dict[Listing, bool] = {}
        self._register()

    def _register(self) -> None:
        self.queued = QueuedJob(self.run.path, self.run.job_id)

    @property
    def run(self) -> RunDir:
        return self.folder.run

    @property
    def metadata(self) -> dict[str, Any]:
        return self.folder.metadata

    def events(self) -> list[Event]:
        self.folder.refresh()
        return self.folder.events

    def scheduled(self) -> Scheduled:
        """Return what Slurm said at the last `poll`. If the id is another job's now, Slurm has forgotten ours."""
        listing = WATCHER.listings.get(self.run.job_id)
        if listing is None:
            return Scheduled()
        try:
            if listing.state == FORGOTTEN or not self._owns(listing):
                return Scheduled(FORGOTTEN, is_over=True)
        except (OSError, SlurmError):
            return Scheduled(FORGOTTEN, is_over=True) if listing.state in ENDED else Scheduled()
        return Scheduled(listing.state, listing.reason, listing.state in ENDED)

    def is_listed(self) -> bool:
        """Whether the job that Slurm listed under this id at the last `poll` is this one."""
        return self.scheduled().state not in (UNKNOWN, FORGOTTEN)

    def _owns(self, listing: Listing) -> bool:
        if listing not in self._judged:
            is_known = any(is_ours and _is_same(listing, known) for known, is_ours in self._judged.items())
            self._judged[listing] = is_known or self._judge(listing)
        return self._judged[listing]

    def _judge(self, listing: Listing) -> bool:
        events = self.events()
        if self.metadata and (listing.mark or self.folder.presence != "gone"):
            return is_job_of(listing, self.run, self.metadata, events)
        return is_own_job_in(listing, self.run.path.parent)

    def status(self) -> Status:
        """Return the status as of the last `poll`."""
        # The scheduler first: if it says that the job is over, the events read after that are all there will be.
        scheduled, events = self.scheduled(), self.events()
        if self.folder.presence == "here":
            return status_of(self.run, self.metadata, events, scheduled.state, scheduled.is_over, scheduled.reason)
        listing = WATCHER.listings.get(self.run.job_id)
        metadata = self.metadata or {"job_name": listing.name if listing else ""}
        # The verdict may be in the directory, so Slurm's word is final only when that will not come back.
        scheduled = scheduled._replace(is_over=scheduled.is_over and self.folder.is_lost)
        return status_without_folder(self.run, metadata, events, scheduled, self.folder.presence == "gone")

    def is_over(self) -> bool:
        """Whether it has ended and its nodes are given back, or it will never start."""
        state = self.scheduled().state
        if not self.status().has_ended:
            return False
        if state in (*ENDED, UNKNOWN, "PENDING"):
            return True
        # An epilog that hangs, or a controller that has gone away, must not keep us for ever.
        return time.time() - float(self.events()[-1].get("time", 0)) > _EPILOG_SECONDS

    def can_be_cancelled(self) -> bool:
        """A job that will never start has failed, and is still in the queue."""
        scheduled = self.scheduled()
        if scheduled.state == "PENDING":
            return True
        return not (scheduled.is_over or self.status().has_ended)

    def cancel(self, at_once: bool = False) -> None:
        """Ask the job to end. A running one stops in order; asked again, Slurm ends it. Raises Refusal."""
        if WATCHER.failure or self.run.job_id not in WATCHER.listings:
            WATCHER.update(at_once=not WATCHER.failure)
        scheduled = self.scheduled()
        if WATCHER.failure or scheduled.state == UNKNOWN:
            why = WATCHER.failure or f"{self.run.plan} or the job's script in Slurm cannot be read"
            message = f"job {self.run.job_id} was not cancelled, since Slurm did not confirm that it is this job: {why}"
            raise refusal("slurm", message, "run pdctl cancel again when Slurm answers")
        if scheduled.is_over:
            return
        events = [event["event"] for event in self.events()]
        if self.folder.presence == "here":
            with contextlib.suppress(OSError):
                self.run.cancel_request.touch()
        stages = [event for event in events if event in ("job_started", "verdict")]
        orderly = stages[-1:] == ["job_started"] or (not self.metadata and scheduled.state == "RUNNING")
        if at_once or not orderly or run_slurm("scancel", "--batch", "--signal=INT", self.run.job_id).returncode:
            self.queued.cancel()
            if not events or self.folder.presence == "gone":
                # Slurm takes a job out of the queue at once, so there is no need to wait for its next answer.
                WATCHER.assume(WATCHER.listings[self.run.job_id]._replace(state="CANCELLED", reason="", is_held=False))


def _is_same(later: Listing, earlier: Listing) -> bool:
    """Whether two listings of an id are of one job. A requeue changes the time, and sacct does not give the script."""
    if not later.command:
        return (later.submitted, later.name) == (earlier.submitted, earlier.name)
    is_in_time = later.is_requeued or later.submitted == earlier.submitted
    return is_in_time and (later.command, later.log) == (earlier.command, earlier.log)


class LocalJob(Job):
    """A run on this machine. `child` is its supervisor, if this process started it."""

    def __init__(self, run: RunDir, child: subprocess.Popen[bytes] | None = None) -> None:
        self._child = child
        self._process: psutil.Process | None = None
        super().__init__(run)

    def _register(self) -> None:
        """Slurm does not know it."""

    def scheduled(self) -> Scheduled:
        if self._supervisor():
            return Scheduled("RUNNING")
        return Scheduled("COMPLETED" if self._child and self._child.returncode == 0 else FORGOTTEN, is_over=True)

    def cancel(self, at_once: bool = False) -> None:
        if supervisor := self._supervisor():
            with contextlib.suppress(psutil.NoSuchProcess):
                supervisor.send_signal(signal.SIGINT)

    def _supervisor(self) -> psutil.Process | None:
        if self._child:
            return psutil.Process(self._child.pid) if self._child.poll() is None else None
        if self._process is None:
            events = self.events()
            # One that has only just started has not yet recorded its pid.
            pids = [events[0].get("pid")] if events else psutil.pids()
            self._process = next(filter(None, (_supervising(pid, self.run) for pid in pids)), None)
        with contextlib.suppress(psutil.Error):
            # psutil notices if the pid has gone to another process since.
            if self._process and self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE:
                return self._process
        return None


def _supervising(pid: object, run: RunDir) -> psutil.Process | None:
    """Return the process if it is this run's supervisor. Files are compared, since links and renames change paths."""
    if not isinstance(pid, int):
        return None
    with contextlib.suppress(psutil.Error, OSError, ValueError):
        process = psutil.Process(pid)
        words = process.cmdline()
        command, folder, job_id = words[2:5]
        if (command, job_id) != ("supervise", run.job_id):
            return None
        with contextlib.suppress(OSError):
            if os.path.samefile(f"/proc/{pid}/fd/1", run.job_log):
                return process
        return process if os.path.samefile(folder, run.path) else None
    return None
