"""A launched job: finding it again, its status, and cancelling it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil

from launcher.diagnostics import refusal
from launcher.results.status import UNKNOWN, Scheduled, Status, status_of
from launcher.runtime.events import Event, parse_events
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import run_slurm
from launcher.runtime.tail import Tail
from launcher.submit.slurm import ENDED, FORGOTTEN, WATCHER, QueuedJob

_EPILOG_SECONDS = 120


class Job:
    """A job in Slurm."""

    def __init__(self, run: RunDir) -> None:
        self.run = run
        self.metadata = _read_metadata(run.metadata) or {}
        self._events: list[Event] = []
        self._tail = Tail(run.events)
        self._register()

    def _register(self) -> None:
        self.queued = QueuedJob(self.run.path, self.run.job_id)

    def events(self) -> list[Event]:
        for lines in iter(self._tail.lines, []):
            self._events += parse_events(lines)
        return self._events

    def scheduled(self) -> Scheduled:
        """Return what Slurm said at the last `poll`."""
        info = WATCHER.get_info(self.run.job_id, "cache")
        state = info.get("State", UNKNOWN)
        return Scheduled(state, info.get("Reason", ""), state in ENDED)

    def status(self) -> Status:
        """Return the status as of the last `poll`."""
        # The scheduler first: if it says that the job is over, the events read after that are all there will be.
        state, reason, is_over = self.scheduled()
        return status_of(self.run, self.metadata, self.events(), state, is_over, reason)

    def is_over(self) -> bool:
        """Whether it has ended and its nodes are given back, or it will never start."""
        state = self.scheduled().state
        if state in ENDED or not self.status().has_ended:
            return state in ENDED
        # Long after its end, the job that Slurm knows by this id is another one.
        return state in (UNKNOWN, "PENDING") or time.time() - self.events()[-1].get("time", 0) > _EPILOG_SECONDS

    def can_be_cancelled(self) -> bool:
        """A job that will never start has failed, and is still in the queue."""
        if self.scheduled().state == "PENDING" and not self.events():
            return True
        return not (self.is_over() or self.status().has_ended)

    def cancel(self, at_once: bool = False) -> None:
        """Ask the job to end. A running one stops its processes in order; asked again, Slurm ends it."""
        with contextlib.suppress(OSError):
            self.run.cancel_request.touch()
        events = [event["event"] for event in self.events()]
        stages = [event for event in events if event in ("job_started", "verdict")]
        orderly = stages[-1:] == ["job_started"]
        if at_once or not orderly or run_slurm("scancel", "--batch", "--signal=INT", self.run.job_id).returncode:
            self.queued.cancel()
            if not events:
                # Slurm takes a job out of the queue at once, so there is no need to wait for its next answer.
                WATCHER.assume(self.run.job_id, "CANCELLED")


class LocalJob(Job):
    """A run on this machine. `child` is its supervisor, if this process started it."""

    def __init__(self, run: RunDir, child: subprocess.Popen[bytes] | None = None) -> None:
        self._child = child
        super().__init__(run)

    def _register(self) -> None:
        """Slurm does not know it."""

    def scheduled(self) -> Scheduled:
        return Scheduled("RUNNING") if self._supervisor() else Scheduled(FORGOTTEN, is_over=True)

    def cancel(self, at_once: bool = False) -> None:
        if supervisor := self._supervisor():
            with contextlib.suppress(psutil.NoSuchProcess):
                supervisor.send_signal(signal.SIGINT)

    def _supervisor(self) -> psutil.Process | None:
        if self._child:
            return psutil.Process(self._child.pid) if self._child.poll() is None else None
        for event in self.events():
            # The id may have gone to another process since.
            with contextlib.suppress(psutil.Error, KeyError):
                process = psutil.Process(event["pid"])
                return process if str(self.run.path) in process.cmdline() else None
            break
        return None


def poll(jobs: list[Job]) -> None:
    """Ask Slurm about all of the jobs at once, unless it was asked in the last five seconds."""
    if not all(isinstance(job, LocalJob) for job in jobs):
        WATCHER.update()


def find_job(name: str, output_root: str) -> Job:
    """Return the job with this id or output directory. Raises Refusal."""
    places = [Path(name), Path(output_root, name), *([] if os.sep in name else [_index() / name])]
    for place in places:
        if run := open_run(place):
            return job_of(run)
    message = f"{name} is neither a job in {output_root} nor a job's output directory"
    raise refusal("no-such-job", message, "give the job's output directory, or its parent with -o")


def all_jobs(output_root: str) -> list[Job]:
    """Return the jobs under a folder, oldest first."""
    runs = [run for place in Path(output_root).glob("*") if (run := open_run(place))]
    return [job_of(run) for run in sorted(runs, key=lambda run: (run.metadata.stat().st_mtime, run.job_id))]


def job_of(run: RunDir) -> Job:
    return LocalJob(run) if run.job_id.startswith("local-") else Job(run)


def open_run(place: Path) -> RunDir | None:
    """Return the run in a folder, which may have been renamed or copied."""
    with contextlib.suppress(OSError, ValueError):
        for path in (place / f"{place.name}.json", *sorted(place.glob("*[0-9].json"))):
            if (_read_metadata(path) or {}).get("job_id") == path.stem:
                return RunDir(place.resolve(), path.stem)
    return None


def remember(run: RunDir) -> None:
    """Let the job's id find it from any folder. A home that cannot be written to only costs that."""
    with contextlib.suppress(OSError):
        _index().mkdir(parents=True, exist_ok=True)
        (_index() / run.job_id).unlink(missing_ok=True)
        (_index() / run.job_id).symlink_to(run.path)


def _index() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "pdctl", "jobs")


def _read_metadata(path: Path) -> dict[str, Any] | None:
    try:
        metadata = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return metadata if isinstance(metadata, dict) else None
