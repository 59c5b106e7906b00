"""Runs what the search asks for, within the budget, and keeps the journal. `Jobs` is all that it knows of a cluster."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol

from launcher.diagnostics import Diagnostic
from launcher.tune.block import ROLE_KEYS
from launcher.tune.history import dropped
from launcher.tune.journal import Journal, JournalEntry, Refused, Result
from launcher.tune.search import next_trials
from launcher.tune.trials import SearchProblem, Trial
from launcher.values import Value, replace


class Tell(Protocol):
    def __call__(self, text: str, fields: dict[str, Any] | None = None) -> None:
        """Show progress: a line of prose, and for a step that scripts may follow, an object."""


class Jobs(Protocol):
    #: Whether only one job may run at a time.
    is_in_turn: bool
    stopping: Stopping

    def obstacle(self, trial: Trial) -> Diagnostic | None:
        """Return why a trial's job cannot start."""

    def start(self, entry: JournalEntry, excluded: Collection[str], while_waiting: Callable[[], None]) -> None:
        """Start the entry's job on other nodes than these, once the queue has room, and fill in its id and folder."""

    def adopt(self, entry: JournalEntry) -> bool:
        """Take over the job of an entry that an earlier process made. Return False if it was never launched."""

    def pause(self, entries: Sequence[JournalEntry]) -> None:
        """Let a moment pass, and bring what is known of these jobs up to date."""

    def seconds(self, entry: JournalEntry) -> float:
        """Return for how long a job has held its GPUs."""

    def result(self, entry: JournalEntry) -> Result | None:
        """Return how a job ended, once it has given back its GPUs."""

    def cancel(self, entry: JournalEntry) -> None:
        """Stop a job at once. It is called again until the job has ended."""


def remaining_problem(problem: SearchProblem, journal: Journal) -> SearchProblem:
    """Return the problem without the splits that were refused, and the GPU-hours that the search is not told of."""
    refused = {entry.split for entry in journal.refused}
    splits = {split: problem.charged(split) for split in problem.startable() if split not in refused}
    lost = sum(entry.gpu_hours for entry in journal.entries if entry.is_cut_short)
    budget = None if problem.max_gpu_hours is None else problem.max_gpu_hours - lost
    return replace(problem, splits=splits, max_gpu_hours=budget)


class Driver:
    def __init__(
        self, problem: SearchProblem, journal: Journal, jobs: Jobs, save: Callable[[], None], tell: Tell
    ) -> None:
        self._problem, self._journal, self._jobs, self._save, self._tell = problem, journal, jobs, save, tell

    def run(self) -> bool:
        """Go on until the search is done. Return whether the budget ended it early."""
        self._adopt()
        while trials := self.next_trials():
            if not self._run_all(trials):
                return True
        unlimited = replace(remaining_problem(self._problem, self._journal), max_gpu_hours=None)
        return bool(next_trials(unlimited, self._journal.history))

    def next_trials(self) -> list[Trial]:
        """Return the trials that the search wants now, all of which pass the checks."""
        while True:
            problem = remaining_problem(self._problem, self._journal)
            trials = next_trials(problem, self._journal.history)
            obstacles = ((trial.split, why) for trial in trials if (why := self._jobs.obstacle(trial)))
            if not (found := next(obstacles, None)):
                return trials
            split, why = found
            # If Slurm can never run a job, it cannot run a larger one.
            larger = [one for one in problem.startable() if problem.charged(one) >= problem.charged(split)]
            refused = larger if why.code == "sbatch" else [split]
            self._journal.refused += [Refused(one, why.code, why.message) for one in refused]
            others = f", nor can {len(refused) - 1:,} other splits that are as large" if len(refused) > 1 else ""
            fields = {"status": "discarded", "split": split.name, "kind": why.code, "message": why.message}
            self._tell(f"{split.name} cannot start{others}: {why.message}", fields)

    def _adopt(self) -> None:
        for entry in [entry for entry in self._journal.entries if not entry.result]:
            if self._jobs.adopt(entry):
                self._announce(entry, "adopted", "Going on with")
            else:
                self._journal.entries.remove(entry)
        self._save()
        self._finish([entry for entry in self._journal.entries if not entry.result], were_adopted=True)

    def _run_all(self, trials: list[Trial]) -> bool:
        """Return whether the budget allowed any of them."""
        has_run = False
        while trials:
            offered = trials[:1] if self._jobs.is_in_turn else trials
            limits: Sequence[int | None] = [None] * len(offered)
            if (budget := self._problem.max_gpu_hours) is not None:
                limits = allot(self._problem, offered, budget - self._journal.gpu_hours, self._jobs.stopping)
            self._finish([self._start(trial, seconds) for trial, seconds in zip(trials, limits, strict=False)])
            has_run |= bool(limits)
            gone = {entry.shape for entry in dropped(self._journal.history)}
            trials = [trial for trial in trials[len(limits) or 1 :] if gone.isdisjoint(trial.split.shapes)]
        return has_run

    def _start(self, trial: Trial, seconds: int | None) -> JournalEntry:
        entry = JournalEntry(trial, f"tune-{os.urandom(4).hex()}", self._problem.charged(trial.split), seconds)
        excluded = {node for old in self._journal.entries if old.result for node in old.result.blamed_nodes}
        self._journal.entries.append(entry)
        self._save()
        # The tuning's own jobs may be what fills the queue, and one that can never start must be taken out of it.
        self._jobs.start(entry, excluded, lambda: self._look_at(self._journal.entries[:-1]))
        self._save()
        self._announce(entry, "submitted", "Started")
        return entry

    def _finish(self, entries: list[JournalEntry], were_adopted: bool = False) -> None:
        while not all(entry.result for entry in entries):
            self._look_at(entries, were_adopted)

    def _look_at(self, entries: list[JournalEntry], were_adopted: bool = False) -> None:
        if running := [entry for entry in entries if not entry.result]:
            self._jobs.pause(running)
            for entry in running:
                if result := self._jobs.result(entry):
                    self._record(entry, result, were_adopted)
                elif entry.most_seconds is not None and self._jobs.seconds(entry) >= entry.most_seconds:
                    if not entry.is_cut_short:
                        entry.is_cut_short = True
                        self._save()
                        self._tell(f"Stopping job {entry.job_id}, to stay within max_gpu_hours.")
                    self._jobs.cancel(entry)

    def _record(self, entry: JournalEntry, result: Result, was_adopted: bool) -> None:
        kind = result.failure.kind if result.failure else None
        # Slurm's clock starts a little before the job's own.
        is_out_of_time = kind == "time_limit" and result.seconds + 60 >= (entry.most_seconds or float("inf"))
        is_interrupted = kind == "cancelled" and was_adopted
        before = dropped(self._journal.history)
        entry.is_cut_short = bool(kind) and (entry.is_cut_short or is_out_of_time or is_interrupted)
        entry.result = result
        self._save()
        budget, spent = self._problem.max_gpu_hours, self._journal.gpu_hours
        text = f"{entry.trial.key} (job {entry.job_id}) {describe_result(entry)}; {spent:,.2f}"
        fields = self._fields(entry, "finished") | {"state": result.state, "kind": kind, "gpu_hours": entry.gpu_hours}
        self._tell(text + (f" of {budget:,g}" if budget else "") + " GPU-hours are spent.", fields)
        for shape in (gone.shape for gone in dropped(self._journal.history) if gone not in before):
            fields = {"status": "dropped", "role": ROLE_KEYS[shape.role], "shape": shape.name}
            self._tell(f"The {fields['role']} shape {shape.name} is dropped.", fields)

    def _announce(self, entry: JournalEntry, status: str, verb: str) -> None:
        text = f"{verb} {entry.trial.key} on {entry.gpus} GPUs: job {entry.job_id}, output in {entry.output_dir}"
        self._tell(text, self._fields(entry, status))

    def _fields(self, entry: JournalEntry, status: str) -> dict[str, Any]:
        return {"status": status, "trial": entry.trial.key, "job_id": entry.job_id, "output_dir": entry.output_dir}


def describe_result(entry: JournalEntry) -> str:
    if not (result := entry.result):
        return "has not ended"
    if entry.is_cut_short:
        return "was cut short"
    if not (failure := result.failure):
        return "succeeded"
    return f"failed with {failure.kind}{' (no shape is blamed)' if failure.is_transient else ''}: {result.message}"


class Stopping(Value):
    """How a job's time can be limited."""

    #: A limit is a whole number of these.
    step_seconds: int
    #: For how long a job may still hold its GPUs after its limit.
    late_seconds: int


#: Slurm's limits are whole minutes. It looks at them every 30 s, and by default kills 30 s after it has signalled.
BY_SLURM = Stopping(60, 75)
BY_DRIVER = Stopping(5, 40)


def allot(problem: SearchProblem, trials: Sequence[Trial], gpu_hours: float, stopping: Stopping) -> list[int]:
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
