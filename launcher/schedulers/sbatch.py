"""A job of its own, by sbatch. Slurm's word counts only if the job with that id is ours."""

import math
import os
import shutil
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.diagnostics import plural, refusal
from launcher.jobs.directory import JobDirectory
from launcher.jobs.status import ENDED, FORGOTTEN, UNKNOWN, Scheduled
from launcher.plan import Plan
from launcher.runtime.slurm import (
    PLAIN_TIMES,
    Listing,
    SlurmError,
    ahead_of_next,
    dependency_on,
    list_jobs,
    number,
    own_dependency,
    own_jobs,
    run_slurm,
    script_prefix,
)
from launcher.runtime.submission import Submission, submitting
from launcher.schedulers import POLL_SECONDS, Launch, Scheduler
from launcher.schedulers.admission import lacks_segments, without_segments
from launcher.schedulers.ownership import is_job_of, is_own_job_in, is_same_listing
from launcher.schedulers.script import render_script
from launcher.schedulers.submit_limit import RoomInQueue, submit_limit_in


class Sbatch(Scheduler):
    """It asks `squeue` first, since many clusters have no `sacct`."""

    has_queue = True

    def __init__(self) -> None:
        #: The last that was heard of each id, whoever's job it is. A controller that does not answer changes nothing.
        self.listings: dict[str, Listing] = {}
        self._wanted: set[str] = set()
        self._asked_at = -math.inf
        self._own: dict[str, Listing] | None = None
        #: For each thing that Slurm has said of a job's id, whether it was about that job. Its directory may go away.
        self._judged = weakref.WeakKeyDictionary[JobDirectory, dict[Listing, bool]]()

    def submit(
        self, launches: Sequence[Launch], warn: Callable[[str], None], announce: Callable[[list[JobDirectory]], None]
    ) -> list[JobDirectory]:
        """Held jobs count towards a limit on submitted jobs, so at such a limit those that fit are let go."""
        jobs: list[JobDirectory] = []
        room = RoomInQueue(warn)
        try:
            while True:
                with submitting(warn) as submission:
                    held, limit = self._hold_what_fits(submission, launches[len(jobs) :], jobs)
                    if held:
                        announce(held)
                        submission.release()
                        jobs, room = [*jobs, *held], RoomInQueue(warn)
                if not limit:
                    return jobs
                room.wait(limit, f"{len(jobs):,} of {len(launches):,} are submitted. " * bool(jobs))
                launches[len(jobs)].while_waiting()
        except BaseException:
            if 0 < len(jobs) < len(launches):
                ids, left = " ".join(job.run.job_id for job in jobs), plural(len(launches) - len(jobs), "job")
                warn(f"The launch ended with {left} not submitted. These were, and go on: {ids}.")
            raise

    def _hold_what_fits(
        self, submission: Submission, launches: Sequence[Launch], earlier: Sequence[JobDirectory]
    ) -> tuple[list[JobDirectory], str | None]:
        """Return the jobs, and the limit that kept the next from being submitted."""
        held: list[JobDirectory] = []
        for launch in launches:
            ahead = ahead_of_next([job.run.job_id for job in (*earlier, *held)], launch.plan.job.max_running)
            options = [dependency_on(ahead, own_dependency(launch.plan))] if ahead else []
            with launch.errors():
                try:
                    held.append(self._hold(submission, launch, launch.plan, options))
                except SlurmError as error:
                    if limit := submit_limit_in(str(error)):
                        return held, limit
                    raise
        return held, None

    def _hold(self, submission: Submission, launch: Launch, plan: Plan, options: Sequence[str]) -> JobDirectory:
        script, env = render_script(plan), {**os.environ, **launch.secrets}
        root, release = Path(plan.job.output_root), "--hold" not in plan.job.components[0].options
        try:
            run, mark = submission.hold(
                script, root, lambda run, mark: launch.write(run, plan, script, mark), env, release, options
            )
        except SlurmError as error:
            if "\n#SBATCH --segment" in script and not error.is_unanswered and lacks_segments(str(error)):
                return self._hold(submission, launch, without_segments(plan), options)
            raise
        self.listings[run.job_id] = Listing(run.job_id, "PENDING", command=f"{script_prefix(mark)}.sbatch")
        self._wanted.add(run.job_id)
        return JobDirectory(run)

    def poll(self, jobs: Sequence[JobDirectory], at_once: bool = False) -> None:
        """Every job that was ever asked after is asked after again, until it has ended."""
        self._wanted.update(job.run.job_id for job in jobs)
        asked = sorted(self._wanted - {job_id for job_id, listing in self.listings.items() if listing.state in ENDED})
        if not asked or (time.monotonic() < self._asked_at + POLL_SECONDS and not at_once):
            return
        found = self._list(f"--jobs={','.join(asked)}")
        self._asked_at, self._own = time.monotonic(), None
        if found is not None:
            found |= _accounted(gone) if (gone := [job_id for job_id in asked if job_id not in found]) else {}
            self.listings |= {job_id: found.get(job_id) or Listing(job_id, FORGOTTEN) for job_id in asked}

    def own_jobs(self) -> dict[str, Listing]:
        """Return all of this user's jobs, or none if Slurm does not answer. It is asked once between polls."""
        if self._own is None and shutil.which("squeue"):
            self._own = self._list(own_jobs()) or {}
            self.listings |= self._own
            self._asked_at = time.monotonic() if self.failure else self._asked_at
        return self._own or {}

    def _list(self, selection: str) -> dict[str, Listing] | None:
        self.failure = None
        try:
            return list_jobs(selection)
        except SlurmError as error:
            self.failure = str(error)
        return None

    def describe(self, job: JobDirectory) -> Scheduled:
        """If the id is another job's now, Slurm has forgotten ours."""
        if not (listing := self.listings.get(job.run.job_id)):
            return Scheduled()
        try:
            if listing.state == FORGOTTEN or not self._owns(job, listing):
                return Scheduled(FORGOTTEN, is_over=True)
        except (OSError, SlurmError):
            return Scheduled(FORGOTTEN, is_over=True) if listing.state in ENDED else Scheduled()
        return Scheduled(listing.state, listing.reason, listing.state in ENDED, listing.name, listing.is_held)

    def _owns(self, job: JobDirectory, listing: Listing) -> bool:
        judged = self._judged.setdefault(job, {})
        if listing not in judged:
            history = job.refresh()
            if any(is_ours and is_same_listing(listing, known) for known, is_ours in judged.items()):
                judged[listing] = True
            elif job.metadata and (listing.mark or job.presence != "gone"):
                judged[listing] = is_job_of(listing, job.run, job.metadata, history)
            else:
                judged[listing] = is_own_job_in(listing, job.run.path.parent)
        return judged[listing]

    def has_leftovers(self, job: JobDirectory) -> bool:
        """A job that will never start has failed, and is still in the queue."""
        return self.describe(job).state == "PENDING"

    def cancel(self, job: JobDirectory, at_once: bool) -> None:
        job_id, again = job.run.job_id, "run pdctl cancel again when Slurm answers"
        if self.failure or job_id not in self.listings:
            self.poll([job], at_once=not self.failure)
        scheduled, history = self.describe(job), job.refresh()
        if self.failure or scheduled.state == UNKNOWN:
            why = self.failure or f"{job.run.plan} or the job's script in Slurm cannot be read"
            message = f"job {job_id} was not cancelled, since Slurm did not confirm that it is this job: {why}"
            raise refusal("slurm", message, again)
        if scheduled.is_over:
            return
        if job.presence == "here":
            job.note_cancellation()
        orderly = (history.events and not history.verdict) or (not job.metadata and scheduled.state == "RUNNING")
        if at_once or not orderly or run_slurm("scancel", "--batch", "--signal=INT", job_id).returncode:
            if (done := run_slurm("scancel", job_id)).returncode:
                raise refusal("slurm", f"scancel failed: {done.stderr.strip()}", again)
            if not history.events or job.presence == "gone":
                # Slurm takes a job out of the queue at once, so there is no need to wait for its next answer.
                self.listings[job_id] = self.listings[job_id]._replace(state="CANCELLED", reason="", is_held=False)


def _accounted(ids: list[str]) -> dict[str, Listing]:
    """Return the latest job with each id. Of the components `12+0` and `12+1`, the first speaks for the job."""
    columns = "JobID,State,Reason,Submit,JobName"
    done = run_slurm("sacct", "-nPX", "-j", ",".join(ids), "-o", columns, env={**os.environ, **PLAIN_TIMES})
    rows = [line.split("|", 4) for line in done.stdout.splitlines() if line.count("|") >= 4]
    listings = (
        Listing(job_id.removesuffix("+0"), state.partition(" ")[0], reason, submitted=number(submitted), name=name)
        for job_id, state, reason, submitted, name in rows
    )
    return {listing.job_id: listing for listing in listings if listing.job_id in ids}


#: One for the process, so that all of its jobs share each call of squeue.
SBATCH = Sbatch()
