"""A tuning's trials as ordinary jobs: in Slurm's queue, in the user's allocation, or on this machine."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from launcher.checks import Checker
from launcher.checks.slurm import slurm_seconds
from launcher.compiler.build import Mode
from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.pipeline import Topology, plan_one
from launcher.recipe.document import Map
from launcher.results.status import UNKNOWN, tags_in
from launcher.runtime.events import describe
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import job_times
from launcher.submit.borrowed import start_in
from launcher.submit.job import Job, LocalJob
from launcher.submit.jobs import all_jobs, job_of, poll, slurm_failure
from launcher.submit.launch import launch_errors, start_here, submit_all
from launcher.submit.slurm import POLL_SECONDS, WATCHER
from launcher.submit.step_job import StepJob
from launcher.submit.trial import try_all
from launcher.tune.candidates import Candidates
from launcher.tune.driver import BY_DRIVER, BY_SLURM, Tell
from launcher.tune.journal import JournalEntry, Result
from launcher.tune.outcomes import result_of, seconds_held
from launcher.tune.recipes import as_stored
from launcher.tune.trials import Trial

_TICK_SECONDS, _SLOWEST_POLL = 0.25, 15
#: The events that get a line. The job's own log has them all.
_SHOWN = ("job_started", "serving", "result", "warning")


@dataclass
class _Followed:
    job: Job
    events_shown: int = 0
    waits_for: str = ""
    cancelled_at: float = -math.inf


class TrialJobs:
    """With no `folder`, as in a dry run, it only checks trials, and asks Slurm nothing."""

    def __init__(self, candidates: Candidates, allocation: str | None, folder: Path | None, tell: Tell) -> None:
        self._candidates, self._allocation, self._folder, self._tell = candidates, allocation, folder, tell
        self._checker = Checker(candidates.site)
        self._followed: dict[str, _Followed] = {}
        self._polled_at = -math.inf
        self.is_in_turn = bool(allocation) or candidates.is_local
        self.stopping = BY_DRIVER if self.is_in_turn else BY_SLURM

    def obstacle(self, trial: Trial) -> Diagnostic | None:
        topology = self._plan(trial, {})
        found = list(topology.diagnostics)
        if topology.status == "ok" and self._folder and not self.is_in_turn:
            with launch_errors():
                found += try_all([topology])
        return next((d for d in found if d.severity == "error"), None)

    def start(self, entry: JournalEntry, excluded: Collection[str]) -> None:
        topology = self._plan(entry.trial, {})
        if not self.is_in_turn and (directives := _directives(topology, entry.most_seconds, excluded)):
            topology = self._plan(entry.trial, directives)
        # The job's config.yaml is to be the trial's recipe, and not the file that it was made from.
        loaded = topology.loaded
        source = replace(loaded.source, text=as_stored(loaded.source, loaded.written or Map()), variant=None)
        topology, tags = replace(topology, loaded=replace(loaded, source=source)), ("tune", entry.tag)
        if self._candidates.is_local:
            self._follow(entry, start_here(topology, tags))
        elif self._allocation:
            self._follow(entry, start_in(self._allocation, [topology], tags, entry.most_seconds, excluded)[0])
        else:
            self._follow(entry, submit_all([topology], self._tell, tags)[0])

    def adopt(self, entry: JournalEntry) -> bool:
        if entry.job_id and entry.output_dir:
            job: Job | None = job_of(RunDir(Path(entry.output_dir), entry.job_id))
        else:
            job = self._find(entry)
        if job:
            self._follow(entry, job)
            self._followed[entry.tag].events_shown = len(job.events())
            poll([job], at_once=True)
        return job is not None

    def pause(self, entries: Sequence[JournalEntry]) -> None:
        time.sleep(_TICK_SECONDS)
        followed = [self._followed[entry.tag] for entry in entries]
        statuses = [one.job.status() for one in followed]
        # The events say what a job does. Slurm is needed for its wait and its end, and if it dies.
        is_urgent = any(status.state == "pending" or status.has_ended for status in statuses)
        if is_urgent or time.monotonic() > self._polled_at + _SLOWEST_POLL:
            poll([one.job for one in followed])
            self._polled_at = time.monotonic()
        for one, status in zip(followed, statuses, strict=True):
            events = one.job.events()
            for event in events[one.events_shown :]:
                if event["event"] in _SHOWN:
                    elapsed = event.get("time", 0) - events[0].get("time", 0)
                    self._tell(f"[{status.job_id} {elapsed:5.1f}s] {describe(event)}")
            one.events_shown = len(events)
            if status.state == "pending" and status.detail not in ("", one.waits_for):
                one.waits_for = status.detail
                self._tell(f"[{status.job_id} pending] {status.detail}")

    def seconds(self, entry: JournalEntry) -> float:
        job = self._followed[entry.tag].job
        return seconds_held(job.run.path, job.events(), is_over=False)

    def result(self, entry: JournalEntry) -> Result | None:
        job = self._followed[entry.tag].job
        if not job.is_over():
            return None
        status, events = job.status(), job.events()
        # A job that will never start is still in the queue, and a supervisor that was killed may have left steps.
        if job.can_be_cancelled():
            self.cancel(entry)
        seconds = seconds_held(job.run.path, events, is_over=True)
        is_queued = not isinstance(job, LocalJob | StepJob)
        if is_queued and job.is_listed() and job.scheduled().is_over and (times := job_times(job.run.job_id)):
            seconds = max(seconds, times[1] - times[0])
        return result_of(status, events, seconds, self._candidates.block.recipe.benchmark.limits.statistic)

    def cancel(self, entry: JournalEntry) -> None:
        followed = self._followed[entry.tag]
        if time.monotonic() >= followed.cancelled_at + POLL_SECONDS:
            followed.cancelled_at = time.monotonic()
            try:
                followed.job.cancel(at_once=True)
            except Refusal as error:
                self._tell(str(error))

    def stop_local_runs(self) -> None:
        """They would end with this process anyway, but a program that calls the API may go on."""
        for job in (one.job for one in self._followed.values() if isinstance(one.job, LocalJob)):
            job.cancel()
            while not job.scheduled().is_over:
                time.sleep(_TICK_SECONDS)

    def _plan(self, trial: Trial, directives: Mapping[str, str]) -> Topology:
        found = self._candidates
        loaded = found.recipes.for_trial(trial.split, trial.benchmarks, self._name(trial), directives)
        return plan_one(loaded, found.site, Mode(found.is_local), checker=self._checker)

    def _name(self, trial: Trial) -> str:
        folder = self._folder.name if self._folder else "tune"
        return f"{self._candidates.block.recipe.name[:100]}-{folder}-{trial.key}"

    def _follow(self, entry: JournalEntry, job: Job) -> None:
        job.folder.keep_in_sight()
        entry.job_id, entry.output_dir = job.run.job_id, str(job.run.path)
        self._followed[entry.tag] = _Followed(job)

    def _find(self, entry: JournalEntry) -> Job | None:
        """Return the job with an entry's tag. One whose launch was killed half way is held, and is cancelled."""
        for job in all_jobs(self._candidates.site.output_root):
            is_tagged = entry.tag in tags_in(job.metadata)
            if is_tagged and isinstance(job, LocalJob | StepJob):
                return job
            if not (is_tagged or (not job.metadata and job.status().name == self._name(entry.trial))):
                continue
            if job.scheduled().state == UNKNOWN and not job.events():
                message = f"Slurm did not say what became of job {job.run.job_id}: {slurm_failure()}"
                raise refusal("slurm", message, "resume again when Slurm answers")
            listing = WATCHER.listings.get(job.run.job_id)
            if is_tagged and not (job.is_listed() and listing and listing.is_held):
                return job
            with contextlib.suppress(Refusal):
                job.cancel()
        return None


def _directives(topology: Topology, most_seconds: float | None, excluded: Collection[str]) -> dict[str, str]:
    """Return the options of sbatch that the budget and the blamed nodes call for, given those that the job has."""
    own = topology.plan.components[0].values if topology.plan else {}
    directives = {}
    if most_seconds is not None and most_seconds < (slurm_seconds(own.get("time", "")) or math.inf):
        hours, minutes = divmod(int(most_seconds) // 60, 60)
        # Slurm takes a limit of over a year for none, and so may we.
        directives["time"] = f"{min(hours, 365 * 24):02}:{minutes:02}:00"
    if excluded:
        directives["exclude"] = ",".join(filter(None, (own.get("exclude"), *sorted(excluded))))
    return directives
