"""Which jobs a gate judges, and which of the baseline's each is held against."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from launcher.measure.marks import KINDS
from launcher.results.collect import Collected, RunPoint, Score, with_whole_keys
from launcher.results.provenance import provenance_changes
from launcher.results.runs import Run
from launcher.results.selection import Chosen
from launcher.results.settings import settings_of
from launcher.runtime.provenance import part


class Subject(NamedTuple):
    name: str
    marks: tuple[str, ...]
    #: For a score, the name of its evaluation.
    workload: str
    traffic: str = ""


@dataclass
class Side:
    """What one side has for a subject, oldest job first."""

    points: list[RunPoint] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys([*(point.run for point in self.points), *(score.run for score in self.scores)]))


class Pair(NamedTuple):
    subject: Subject
    baseline: Side
    current: Side


def apart(current: Chosen, baseline: Chosen) -> tuple[list[Run], list[Run]]:
    """A job that both sides' paths hold is current only if a current path names it more closely."""

    def closeness(run: Run, side: Chosen) -> int:
        own = run.only or run.logs
        return max((len(path.parts) for path in map(Path.resolve, side.paths) if own.is_relative_to(path)), default=0)

    both = {(run.logs, run.only) for run in current.runs} & {(run.logs, run.only) for run in baseline.runs}
    ours = {(run.logs, run.only) for run in current.runs if closeness(run, current) > closeness(run, baseline)}
    return (
        [run for run in current.runs if (run.logs, run.only) not in both - ours],
        [run for run in baseline.runs if (run.logs, run.only) not in both & ours],
    )


def of_last_launches(runs: Sequence[Run]) -> list[Run]:
    """Leave out each job that was launched again, whether or not the later one has measured anything."""

    def launched(job: Run) -> Hashable:
        planned = job.plan.benchmark if job.plan else None
        benchmark = (planned.type, planned.folder) if planned else str(job.metadata.get("benchmark"))
        return job.name, _variant_of(job), job.topology, "rehearsal" in job.marks, benchmark

    last = {launched(run.job_run): run.job_path for run in sorted(runs, key=lambda run: run.launched_at)}
    # Results with no record of their job cannot be put in order.
    return [run for run in runs if not run.job_run.metadata or last[launched(run.job_run)] == run.job_path]


def _variant_of(job: Run) -> str:
    return str(part(job.metadata, "pdctl").get("variant"))


def pairs(baseline: Collected, current: Collected) -> Iterator[Pair]:
    """If the baseline's jobs share a name, they are told apart by their variant, their workers and their revision."""
    points, count = with_whole_keys([*baseline.points, *current.points]), len(baseline.points)
    sides = _by_subject([*points[:count], *baseline.scores]), _by_subject([*points[count:], *current.scores])
    for subject in {**sides[0], **sides[1]}:
        before, now = (side.get(subject, {}) for side in sides)
        if len(before) == 1 and now:
            yield from (Pair(subject, next(iter(before.values())), side) for side in now.values())
        else:
            yield from (Pair(subject, before.get(key, Side()), now.get(key, Side())) for key in {**before, **now})


def _by_subject(entries: Sequence[RunPoint | Score]) -> dict[Subject, dict[Hashable, Side]]:
    sides: dict[Subject, dict[Hashable, Side]] = defaultdict(lambda: defaultdict(Side))
    for entry in sorted(entries, key=lambda entry: entry.run.launched_at):
        run = entry.run
        which = _variant_of(run.job_run), run.topology, run.revision
        if isinstance(entry, RunPoint):
            sides[Subject(run.name, entry.kinds, entry.workload, entry.key.traffic)][which].points.append(entry)
        else:
            # The way that the KV cache takes changes no answer.
            kinds = tuple(mark for mark in run.marks if mark in KINDS and mark != "tcp_fallback")
            sides[Subject(run.name, kinds, entry.metric)][which].scores.append(entry)
    return sides


def of_last_job(points: Sequence[RunPoint]) -> list[RunPoint]:
    return [point for point in points if point.run.job_path == points[-1].run.job_path]


def of_like_jobs(points: Sequence[RunPoint]) -> list[RunPoint]:
    """Return the points of the last job, and of those that ran in the same way. They are repeats of one another."""
    last = points[-1].run
    earlier = dict.fromkeys(point.run for point in points if point.run.job_path != last.job_path)
    settings = settings_of(last) if earlier else {}
    alike = {run for run in earlier if settings_of(run) == settings and not provenance_changes(run, last)}
    return [point for point in points if point.run not in earlier or point.run in alike]
