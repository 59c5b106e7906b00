"""Which jobs a command is about: those with certain tags and states, and of a retried job its last run."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from launcher.diagnostics import choose_from, refusal
from launcher.programs.bench.result_files import find_results, find_scores
from launcher.results.lineage import Metadata, key_of, latest_runs
from launcher.results.runs import Run
from launcher.results.status import FINAL_STATES, outcome_of, tags_in

_RUNNING = ("starting", "ready", "benchmarking")
STATES = ("pending", *_RUNNING, "running", *FINAL_STATES)


@dataclass(frozen=True)
class Filter:
    """A job must have all of the tags, and one of the states."""

    tags: tuple[str, ...] = ()
    states: tuple[str, ...] = ()

    @staticmethod
    def of(tags: Iterable[str], states: Iterable[str]) -> Filter:
        """Each entry may be a list with commas. Raises Refusal."""
        chosen = Filter(_words(tags), _words(states))
        for state in chosen.states:
            if state not in STATES:
                raise refusal("bad-value", f"there is no state {state!r}", choose_from(state, STATES))
        return chosen

    def __bool__(self) -> bool:
        return bool(self.tags or self.states)

    def __str__(self) -> str:
        tags = self.tags and f"the tag{'s' * (len(self.tags) > 1)} {' and '.join(self.tags)}"
        return " and ".join(filter(None, (tags or "", f"the state {' or '.join(self.states)}" * bool(self.states))))

    def admits(self, tags: Collection[str], state: str) -> bool:
        is_in_state = not self.states or state in self.states or ("running" in self.states and state in _RUNNING)
        return is_in_state and set(self.tags) <= set(tags)

    def admits_run(self, run: Run) -> bool:
        """The state is its job's, as `status` shows it. srtctl records none."""
        is_known = self.states and (run.events or "pdctl" in run.metadata)
        state = outcome_of(run.directory, run.events, run.scheduled).state if is_known else "unknown"
        return self.admits(tags_in(run.metadata), state)


def _words(entries: Iterable[str]) -> tuple[str, ...]:
    entries = [entries] if isinstance(entries, str) else entries
    return tuple(word.strip() for entry in entries for word in entry.split(",") if word.strip())


def job_metadata(run: Run) -> Metadata:
    """A later benchmark's own metadata has another time, and may have another name."""
    return Run(run.job_path, run.job_path / "logs").metadata if run.number else run.metadata


def without_replaced(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the runs less those of jobs that were submitted again, and a sentence for each such job.

    A job that has results stays for as long as its last run has none.
    """
    metadata = {run: job_metadata(run) for run in runs}
    keys = {run: key_of(own) for run, own in metadata.items()}
    jobs = {keys[run]: own for run, own in metadata.items() if "pdctl" in own}
    latest = latest_runs(jobs)
    involved = {*latest, *latest.values()}
    measured = {keys[r] for r in runs if keys[r] in involved and (find_results(r.logs) or find_scores(r.logs))}
    dropped, sentences = set(), []
    for key in (key for key in jobs if key in latest):
        old, new = jobs[key], jobs[latest[key]]
        retried = f"Job {old.get('job_id')} ({old.get('job_name')}) was retried as job {new.get('job_id')}"
        if key in measured and latest[key] not in measured:
            sentences.append(f"{retried}, which has no result, so both are shown.")
        else:
            dropped.add(key)
            sentences.append(f"{retried}, which takes its place.")
    return [run for run in runs if keys[run] not in dropped], sentences
