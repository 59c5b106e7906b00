"""Finds jobs by their ids or directories, and in Slurm's list those that have no directory."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from launcher.diagnostics import choose_from, plural, refusal
from launcher.jobs.directory import JobDirectory, places_with
from launcher.jobs.job import Job, job_of, poll
from launcher.jobs.metadata import JOB_ID_FORM, metadata_in
from launcher.jobs.status import ENDED, FINAL_STATES, Status
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError
from launcher.schedulers.ownership import is_own_job_in
from launcher.schedulers.sbatch import SBATCH
from launcher.values import Value

_RUNNING = ("starting", "ready", "benchmarking")
STATES = ("pending", *_RUNNING, "running", *FINAL_STATES)


def slurm_failure() -> str | None:
    """Return what squeue printed if it failed when it was last run, on a machine that has Slurm."""
    return SBATCH.failure if SBATCH.failure and shutil.which("squeue") else None


def find_job(name: str, output_root: str, attempt: int | None = None) -> Job:
    """Return the job with this id or output directory, or its last attempt if `--retries` gave it more. Raises Refusal.

    `attempt` asks for another, counting that job as the first.
    """
    attempts = _named(name, output_root).attempts()
    if attempt and attempt > len(attempts):
        raise refusal("no-such-job", f"job {name} has had {plural(len(attempts), 'attempt')}", "give a lower --attempt")
    return attempts[(attempt or 0) - 1]


def _named(name: str, output_root: str) -> Job:
    link = [] if os.sep in name else [_index() / name]
    for place in (Path(name), Path(output_root, name), *link):
        if run := open_run(place):
            return job_of(run)
    job_id, silence = Path(name).name, None
    if JOB_ID_FORM.fullmatch(job_id):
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
    if job_id.isdecimal() and (listing := SBATCH.own_jobs().get(job_id)):
        if job := next((job for job in jobs if job.is_listed()), None):
            return job
        with contextlib.suppress(SlurmError):
            if is_own_job_in(listing, root):
                return job_of(RunDir(root.resolve() / job_id, job_id))
    return jobs[0] if jobs else None


def all_jobs(output_root: str) -> list[Job]:
    """Return the jobs under a folder, oldest first, and then those in Slurm's queue that have no directory there."""
    runs = [run for place in Path(output_root).glob("*") if (run := open_run(place))]
    jobs = [job_of(run) for run in _oldest_first(runs)]
    listings = SBATCH.own_jobs().values()
    queued = [listing for listing in listings if listing.state not in ENDED and listing.job_id.isdecimal()]
    poll(jobs)
    known = {job.id for job in jobs if job.is_listed()}
    # The components of a heterogeneous job share a script and have consecutive ids. The first speaks for it.
    scripts = {(int(listing.job_id), listing.command) for listing in queued if listing.mark}
    for listing in sorted(queued, key=lambda listing: listing.submitted):
        is_new = listing.job_id not in known and (int(listing.job_id) - 1, listing.command) not in scripts
        if is_new and (job := _without_directory(listing, Path(output_root))):
            jobs.append(job)
    return jobs


def queued_in_its_place(job: Job, output_root: str) -> Job | None:
    """Return the output folder's job in the queue, if its id led to the directory of an earlier job."""
    listing, root = SBATCH.listings.get(job.id), Path(output_root)
    if not listing or listing.state in ENDED or job.is_listed():
        return None
    if not open_run(root / listing.job_id):
        return _displaced(listing.job_id, root)
    # A launch gives up such an id, unless it is killed first.
    return _without_directory(listing, root) if listing.is_held else None


def _without_directory(listing: Listing, root: Path) -> Job | None:
    with contextlib.suppress(SlurmError):
        if is_own_job_in(listing, root):
            return Job(JobDirectory(RunDir(root.resolve() / listing.job_id, listing.job_id), is_absent=True))
    return None


def _oldest_first(runs: Sequence[RunDir]) -> list[RunDir]:
    def age(run: RunDir) -> tuple[float, str]:
        with contextlib.suppress(OSError):
            return run.metadata.stat().st_mtime, run.job_id
        return 0.0, run.job_id

    return sorted(runs, key=age)


def open_run(place: Path) -> RunDir | None:
    return RunDir(place.resolve(), metadata["job_id"]) if (metadata := metadata_in(place)) else None


def remember(run: RunDir, name: str | None = None) -> None:
    """Let the job's id, or another name, find it from any folder. A home that cannot be written to only costs that."""
    with contextlib.suppress(OSError):
        _index().mkdir(parents=True, exist_ok=True)
        (_index() / (name or run.job_id)).unlink(missing_ok=True)
        (_index() / (name or run.job_id)).symlink_to(run.path)


def _index() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "pdctl", "jobs")


class Filter(Value):
    """A job must have all of the tags, one of the states, and a name that matches one of the patterns."""

    tags: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    @staticmethod
    def of(tags: Iterable[str], states: Iterable[str], names: Iterable[str] = ()) -> Filter:
        """Each tag or state may be a list with commas. A name may hold one. Raises Refusal."""
        chosen = Filter(_words(tags), _words(states), (names,) if isinstance(names, str) else tuple(names))
        for state in chosen.states:
            if state not in STATES:
                raise refusal("bad-value", f"there is no state {state!r}", choose_from(state, STATES))
        return chosen

    def __bool__(self) -> bool:
        return bool(self.tags or self.states or self.names)

    def __str__(self) -> str:
        tags = self.tags and f"the tag{'s' * (len(self.tags) > 1)} {' and '.join(self.tags)}"
        others = (
            f"the {what} {' or '.join(own)}" for what, own in (("state", self.states), ("name", self.names)) if own
        )
        return " and ".join(filter(None, (tags or "", *others)))

    def admits(self, tags: Collection[str], state: str, name: str) -> bool:
        is_in_state = not self.states or state in self.states or ("running" in self.states and state in _RUNNING)
        is_named = not self.names or name in self.names or any(fnmatchcase(name, pattern) for pattern in self.names)
        return is_in_state and is_named and set(self.tags) <= set(tags)

    def admits_job(self, status: Status) -> bool:
        return self.admits(status.tags, status.state, status.name)


def _words(entries: Iterable[str]) -> tuple[str, ...]:
    entries = [entries] if isinstance(entries, str) else entries
    return tuple(word.strip() for entry in entries for word in entry.split(",") if word.strip())
