"""Pairs what the current jobs measured with what the baseline did: by name, by kind of run, and by workload."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from launcher.results.collect import Collected, Point, Score
from launcher.results.lineage import age_of
from launcher.results.provenance import provenance_changes, settings_of
from launcher.results.runs import Run
from launcher.results.selection import job_metadata
from launcher.runtime.provenance.record import part

#: Runs that differ in one of these marks measure different things.
_KINDS_OF_RUN = ("rehearsal", "mocker", "deterministic")


class Subject(NamedTuple):
    name: str
    marks: tuple[str, ...]
    #: For a score, the name of its evaluation.
    workload: str


@dataclass
class Side:
    """What one side has for a subject, oldest job first."""

    points: list[Point] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)

    @property
    def runs(self) -> list[Run]:
        return list(dict.fromkeys([*(point.run for point in self.points), *(score.run for score in self.scores)]))


class Pair(NamedTuple):
    subject: Subject
    baseline: Side
    current: Side


def apart(current: Sequence[Run], baseline: Sequence[Run]) -> tuple[list[Run], list[Run]]:
    """If one side's folder lies in the other's, its jobs count only for the inner one."""
    ours, theirs = ({(run.logs, run.only) for run in runs} for runs in (current, baseline))
    if ours - theirs:
        return [run for run in current if (run.logs, run.only) not in theirs], list(baseline)
    return list(current), [run for run in baseline if (run.logs, run.only) not in ours] or list(baseline)


def pairs(baseline: Collected, current: Collected) -> Iterator[Pair]:
    """If the baseline's jobs share a name, they are told apart by their variant, their workers and their benchmark."""
    sides = [_by_subject(found) for found in (baseline, current)]
    for subject in {**sides[0], **sides[1]}:
        before, now = (side.get(subject, {}) for side in sides)
        if len(before) == 1 and now:
            yield from (Pair(subject, next(iter(before.values())), side) for side in now.values())
        else:
            yield from (Pair(subject, before.get(key, Side()), now.get(key, Side())) for key in {**before, **now})


def _by_subject(found: Collected) -> dict[Subject, dict[Hashable, Side]]:
    entries: list[Point | Score] = [*found.points, *found.scores]
    jobs = {run: job_metadata(run) for run in {entry.run for entry in entries}}
    sides: dict[Subject, dict[Hashable, Side]] = defaultdict(lambda: defaultdict(Side))
    for entry in sorted(entries, key=lambda entry: age_of(jobs[entry.run])):
        run = entry.run
        marks, workload = (entry.marks, entry.workload) if isinstance(entry, Point) else (run.marks, entry.metric)
        subject = Subject(run.name, tuple(mark for mark in marks if mark in _KINDS_OF_RUN), workload)
        side = sides[subject][str(part(jobs[run], "pdctl").get("variant")), run.topology, run.number]
        side.points.append(entry) if isinstance(entry, Point) else side.scores.append(entry)
    return sides


def of_last_job(points: Sequence[Point]) -> list[Point]:
    """Earlier jobs in the same folder must not hide that the last one is worse."""
    return [point for point in points if point.run.path == points[-1].run.path]


def of_like_jobs(points: Sequence[Point]) -> list[Point]:
    """Return the points of the last job, and of those that ran in the same way. They are repeats of one another."""
    *earlier, last = dict.fromkeys(point.run for point in points)
    settings = settings_of(last) if earlier else {}
    alike = {run for run in earlier if settings_of(run) == settings and not provenance_changes(run, last)}
    return [point for point in points if point.run is last or point.run in alike]
