"""What `pdctl clean` may delete from a job's directory, and which jobs it must leave alone.

It deletes only files that it can name. Anything else in the directory may be a result, or the user's.
"""

import contextlib
import fcntl
import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from launcher.jobs.choice import is_own
from launcher.jobs.job import Job
from launcher.jobs.metadata import key_of, replaced_by, tags_in
from launcher.jobs.status import FORGOTTEN, UNKNOWN, Status
from launcher.plan import ROLES
from launcher.plan_file import read_plan
from launcher.results.runs import benchmark_folders
from launcher.tune.folder import JOURNAL
from launcher.values import Value

#: Each kind of file, and what it is.
KINDS = {
    "runtime": "runtime.pyz, pdctl's code for the nodes",
    "prompts": "inputs.json, aiperf's copy of its prompts",
    "logs": "logs of workers and frontends",
}
_SERVERS = (*ROLES, "frontend", "router", "nginx")
_TROUBLES = ("worker_lost", "node_lost", "deployment_failed")
#: Where each of pdctl's programs that run aiperf keeps its files, under `logs/`.
_AIPERF_FOLDERS = {"aiperf": "artifacts/*", "agentx": "agentic/*/aiperf_artifacts"}


class SpareFile(Value):
    kind: str
    #: Within the job's directory.
    path: Path
    size: int


class Cleaning(Value):
    """One job, and either why it is left alone or what it no longer needs."""

    job: Job
    #: A phrase that can follow "it", such as "has not ended".
    obstacle: str | None = None
    files: tuple[SpareFile, ...] = ()


def plan_cleaning(jobs: Sequence[Job], around: Sequence[Job], root: str, older_than: float) -> list[Cleaning]:
    """`around` is all jobs in `root`, of which `jobs` are to be cleaned. This writes nothing."""
    is_retried = {key for job in around if job.can_be_cancelled() for key in replaced_by(job.metadata)}
    journals = list(_journals_in_use(Path(root)))
    cleanings = []
    for job in jobs:
        status = job.status()
        obstacle = _obstacle(job, status, root)
        if not obstacle and key_of(job.metadata) in is_retried:
            obstacle = "has a retry that has not ended"
        elif not obstacle and any(f'"tag": "{tag}"' in text for tag in tags_in(job.metadata) for text in journals):
            obstacle = "is part of a tuning that is running"
        elif not obstacle and older_than and time.time() - _last_active(job, status) < older_than:
            obstacle = "is not old enough"
        cleanings.append(Cleaning(job, obstacle, () if obstacle else tuple(_spare_files(job, status))))
    return cleanings


def _obstacle(job: Job, status: Status, root: str) -> str | None:
    if not status.has_ended or job.can_be_cancelled():
        is_unknown = job.scheduled().state == UNKNOWN
        return "is in an unknown state, since Slurm does not answer" if is_unknown else "has not ended"
    if job.folder.presence != "here" or "pdctl" not in job.metadata:
        return "has no directory that pdctl wrote"
    if not is_own(job, root):
        return "is another user's, or is only linked into the folder"
    scheduled, history = job.scheduled(), job.folder.history
    # Slurm may have requeued it, whatever its own record says.
    if scheduled.state == UNKNOWN and shutil.which("squeue"):
        return "is in an unknown state, since Slurm does not answer"
    if scheduled.state != UNKNOWN and not scheduled.is_over:
        return "has not ended"
    # It may be running on another cluster or machine that shares this folder.
    was_withdrawn = not history.events and os.path.exists(job.run.cancel_request)
    is_recorded = history.has_ended and history.verdict and history.verdict.state != "requeued"
    if scheduled.state in (UNKNOWN, FORGOTTEN) and not (was_withdrawn or is_recorded):
        return "did not record its end, and may be running elsewhere"
    return None


def _last_active(job: Job, status: Status) -> float:
    """One that never started, or was killed, has only its files to say when it ended."""
    times = [status.launched_at or 0]
    for path in () if status.ended_at else (job.run.job_log, job.run.events, job.run.cancel_request):
        with contextlib.suppress(OSError):
            times.append(path.stat().st_mtime)
    return status.ended_at or max(times)


def _journals_in_use(root: Path) -> Iterator[str]:
    """Yield the journal of each tuning whose lock is held, or cannot be tested."""
    for lock in root.glob("*/.lock"):
        try:
            with open(lock, "rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError:
            with contextlib.suppress(OSError):
                yield lock.with_name(JOURNAL).read_text(encoding="utf-8", errors="replace")


def _spare_files(job: Job, status: Status) -> Iterator[SpareFile]:
    found = {job.run.bundle: "runtime"} | dict.fromkeys(_prompts(job), "prompts")
    for path, kind in (found | dict.fromkeys(_server_logs(job, status), "logs")).items():
        with (
            contextlib.suppress(OSError, ValueError),
            _folder_of(job, within := path.relative_to(job.run.path)) as folder,
        ):
            yield SpareFile(kind, within, _size_if_deletable(path.name, folder))


def _prompts(job: Job) -> Iterator[Path]:
    """A recipe's own command may write a file of this name too, so the plan must show that pdctl ran aiperf."""
    for folder in (job.run.path, *benchmark_folders(job.run.path)):
        for program, place in _AIPERF_FOLDERS.items():
            if (found := sorted(folder.glob(f"logs/{place}/inputs.json"))) and (plan := read_plan(folder)):
                is_ours = any(step.is_load and step.argv[2:3] == (program,) for step in plan.steps)
                yield from found if is_ours else ()


def _server_logs(job: Job, status: Status) -> Iterator[Path]:
    """Logs stay where they may explain a fault. `size --like` reads that of each role's first worker."""
    history = job.folder.history
    if status.cause or status.warnings or not history.has_ended:
        return
    if any(event["event"] in _TROUBLES or event.get("cause") for event in history.events):
        return
    started = (event for event in history.events if event["event"] == "started" and event.get("role") in _SERVERS)
    for name in dict.fromkeys(str(event.get("log")) for event in started):
        if os.sep not in name and name.endswith(".out") and not name.endswith("_w0.out"):
            yield job.run.logs / name


def delete(job: Job, file: SpareFile) -> None:
    """Raises OSError."""
    with _folder_of(job, file.path) as folder:
        _size_if_deletable(file.path.name, folder)
        os.unlink(file.path.name, dir_fd=folder)


@contextlib.contextmanager
def _folder_of(job: Job, within: Path) -> Iterator[int]:
    """Open the folder of a job's file, through no symbolic link. Raises OSError."""
    with contextlib.ExitStack() as opened:
        folder = None
        for name in (str(job.run.path), *within.parent.parts):
            folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        assert folder is not None
        yield folder


def _size_if_deletable(name: str, folder: int) -> int:
    """Raises OSError for a link. Deleting a file that has another name would free nothing."""
    info = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISREG(info.st_mode) or info.st_nlink > 1 or info.st_uid != os.geteuid():
        raise OSError(0, "it is a link, or another user's")
    return info.st_size
