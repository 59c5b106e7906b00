"""Finds jobs by their ids or directories, and in Slurm's list those that have no directory."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from launcher.diagnostics import refusal
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError
from launcher.submit.folder import NoDirectory, places_with, read_metadata
from launcher.submit.job import Job, LocalJob
from launcher.submit.ownership import is_own_job_in
from launcher.submit.slurm import ENDED, WATCHER
from launcher.submit.step_job import StepJob


def poll(jobs: Sequence[Job], at_once: bool = False) -> None:
    """Ask Slurm about all of the jobs at once, unless it was asked in the last five seconds."""
    if not all(isinstance(job, LocalJob | StepJob) for job in jobs):
        WATCHER.update(at_once)


def slurm_failure() -> str | None:
    """Return what squeue printed if it failed when it was last run, on a machine that has Slurm."""
    return WATCHER.failure if WATCHER.failure and shutil.which("squeue") else None


def job_of(run: RunDir) -> Job:
    if run.job_id.startswith("local-"):
        return LocalJob(run)
    return StepJob(run) if "-" in run.job_id else Job(run)


def find_job(name: str, output_root: str) -> Job:
    """Return the job with this id or output directory. Raises Refusal."""
    link = [] if os.sep in name else [_index() / name]
    for place in (Path(name), Path(output_root, name), *link):
        if run := open_run(place):
            return job_of(run)
    job_id, silence = Path(name).name, None
    if re.fullmatch(r"(local-|[0-9]+-)?[0-9]+", job_id):
        roots = [Path(output_root), *(Path(os.path.realpath(path)).parent for path in link if os.path.islink(path))]
        for root in roots if link else [Path(name).parent]:
            if job := _displaced(job_id, root):
                return job
        silence = slurm_failure()
    message = f"{name} is neither a job in {output_root} nor a job's output directory"
    fix = "give the job's output directory, or its parent with -o"
    if silence:
        fix += "; if that was deleted, try again when squeue answers"
    raise refusal("no-such-job", message, fix)


def _displaced(job_id: str, root: Path) -> Job | None:
    """Return the job whose directory in `root` was renamed, was deleted, or was never written."""
    renamed = _oldest_first([RunDir(place.resolve(), job_id) for place in places_with(root, job_id)])
    jobs = [job_of(run) for run in reversed(renamed)]
    if job_id.isdecimal() and (listing := _own_jobs().get(job_id)):
        if job := next((job for job in jobs if job.is_listed()), None):
            return job
        with contextlib.suppress(SlurmError):
            if is_own_job_in(listing, root):
                return Job(RunDir(root.resolve() / job_id, job_id))
    return jobs[0] if jobs else None


def all_jobs(output_root: str) -> list[Job]:
    """Return the jobs under a folder, oldest first, and then those in Slurm's queue that have no directory there."""
    runs = [run for place in Path(output_root).glob("*") if (run := open_run(place))]
    jobs = [job_of(run) for run in _oldest_first(runs)]
    queued = [listing for listing in _own_jobs().values() if listing.state not in ENDED and listing.job_id.isdecimal()]
    poll(jobs)
    known = {job.run.job_id for job in jobs if job.is_listed()}
    # The components of a heterogeneous job share a script and have consecutive ids. The first speaks for it.
    scripts = {(int(listing.job_id), listing.command) for listing in queued if listing.mark}
    for listing in sorted(queued, key=lambda listing: listing.submitted):
        is_new = listing.job_id not in known and (int(listing.job_id) - 1, listing.command) not in scripts
        if is_new and (job := _without_directory(listing, Path(output_root))):
            jobs.append(job)
    return jobs


def queued_in_its_place(job: Job, output_root: str) -> Job | None:
    """Return the output folder's job in the queue, if its id led to the directory of an earlier job."""
    listing, root = WATCHER.listings.get(job.run.job_id), Path(output_root)
    if not listing or listing.state in ENDED or job.is_listed():
        return None
    if not open_run(root / listing.job_id):
        return _displaced(listing.job_id, root)
    # A launch gives up such an id, unless it is killed first.
    return _without_directory(listing, root) if listing.is_held else None


def _without_directory(listing: Listing, root: Path) -> Job | None:
    with contextlib.suppress(SlurmError):
        if is_own_job_in(listing, root):
            run = RunDir(root.resolve() / listing.job_id, listing.job_id)
            return Job(run, NoDirectory(run))
    return None


def _own_jobs() -> dict[str, Listing]:
    return WATCHER.own_jobs() if shutil.which("squeue") else {}


def _oldest_first(runs: Sequence[RunDir]) -> list[RunDir]:
    def age(run: RunDir) -> tuple[float, str]:
        with contextlib.suppress(OSError):
            return run.metadata.stat().st_mtime, run.job_id
        return 0.0, run.job_id

    return sorted(runs, key=age)


def open_run(place: Path) -> RunDir | None:
    """Return the run in a folder, which may have been renamed or copied."""
    with contextlib.suppress(OSError, ValueError):
        for path in (place / f"{place.name}.json", *sorted(place.glob("*[0-9].json"))):
            if (read_metadata(path) or {}).get("job_id") == path.stem:
                return RunDir(place.resolve(), path.stem)
    return None


def remember(run: RunDir, name: str | None = None) -> None:
    """Let the job's id, or another name, find it from any folder. A home that cannot be written to only costs that."""
    with contextlib.suppress(OSError):
        _index().mkdir(parents=True, exist_ok=True)
        (_index() / (name or run.job_id)).unlink(missing_ok=True)
        (_index() / (name or run.job_id)).symlink_to(run.path)


def _index() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "pdctl", "jobs")
