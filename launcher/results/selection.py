"""Which jobs a command is about: those with certain tags and states, and of a retried job its last run."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.jobs.find import Filter, find_job, open_run
from launcher.jobs.job import job_of
from launcher.jobs.metadata import JOB_ID_FORM, age_of, key_of, latest_runs
from launcher.measure.point import find_results, find_scores
from launcher.results.collect import Collected, points_of, scores_of
from launcher.results.runs import Run, find_runs


def without_replaced(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the runs less those whose jobs were submitted again, and a sentence for each such job.

    A job gives way point by point: it stays for the points and scores that no later run has measured. While its last
    run has no result at all, it stays whole.
    """
    by_job: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_job[key_of(run.job_run.metadata)].append(run)
    jobs = {key: own[0].job_run.metadata for key, own in by_job.items() if "pdctl" in own[0].job_run.metadata}
    latest, dropped, sentences = latest_runs(jobs), set[Run](), list[str]()
    #: By the last run of a job: what it and the runs between have measured.
    measured: dict[str, set[Hashable]] = {}
    for key in sorted(latest, key=lambda key: age_of(jobs[key]), reverse=True):
        old, new, own, last = jobs[key], jobs[latest[key]], by_job[key], by_job[latest[key]]
        if latest[key] not in measured:
            measured[latest[key]] = _measured(last)
        outcome = "which takes its place"
        if _has_results(own) and not _has_results(last):
            outcome = "which has no result, so both are shown"
        else:
            for run in own:
                run.replaced = frozenset(measured[latest[key]])
                dropped |= set() if _measured([run]) - run.replaced else {run}
            if kept := _measured(own) - measured[latest[key]]:
                outcome = f"which lacks {len(kept):,} of its results, so those are still shown"
        measured[latest[key]] |= _measured(own)
        retried = f"Job {old.get('job_id')} ({old.get('job_name')}) was retried as job {new.get('job_id')}"
        sentences.insert(0, f"{retried}, {outcome}.")
    return [run for run in runs if run not in dropped], sentences


def _has_results(runs: Sequence[Run]) -> bool:
    return any(find_results(run.logs) or find_scores(run.logs) for run in runs)


def _measured(runs: Sequence[Run]) -> set[Hashable]:
    places = {point.place for run in runs for point in points_of(run) if point.counts}
    return places | {score.metric for run in runs for score in scores_of(run)}


def paths_of(word: str, output_root: Callable[[], str]) -> list[Path]:
    """Return a path, or the directory of the job with that id, and those of its later attempts. Raises Refusal.

    Only an id needs the cluster file.
    """
    if os.path.exists(word):
        run = open_run(Path(word))
        return [Path(word), *(job.run.path for job in (job_of(run).attempts()[1:] if run else ()))]
    job_id, _, number = word.partition("#")
    if not (JOB_ID_FORM.fullmatch(job_id) and re.fullmatch("(#[0-9]{1,9})?", word.removeprefix(job_id))):
        message = f"there is no file or folder named {word}"
        raise refusal("unreadable", message, "give a job's id or its output directory", word)
    attempts = [job.run for job in find_job(job_id, output_root(), attempt=1).attempts()]
    if not number:
        return [run.path for run in attempts]
    # The launch's own benchmark is the job's first, and has no folder of its own.
    if os.path.isdir(own := attempts[-1].benchmark(int(number)).path):
        return [own]
    if int(number) != 1:
        raise refusal("no-results", f"job {job_id} has no benchmark {number}", f"run pdctl report {job_id} to see them")
    return [attempts[-1].logs]


class Chosen(NamedTuple):
    runs: list[Run]
    #: Those that the filter left out, and a sentence for each job that was retried.
    unwanted: list[Run]
    retried: list[str]
    paths: Sequence[Path]


def choose_runs(paths: Sequence[Path], wanted: Filter, all_runs: bool = False) -> Chosen:
    """A job gives way to its retry only if the filter lets both through. Raises Refusal if it lets none."""
    found = find_runs(paths)
    unwanted = {run: None for run in found if not wanted.admits(run.tags, run.outcome.state, run.job_run.name)}
    if not (runs := [run for run in found if run not in unwanted]) and unwanted:
        message = f"no job in {', '.join(map(str, paths))} has {wanted}"
        raise refusal("no-results", message, "run pdctl status --json to see the jobs' tags and states")
    runs, retried = (runs, []) if all_runs else without_replaced(runs)
    return Chosen(runs, list(unwanted), retried, paths)


def skipped(found: Collected) -> list[Diagnostic]:
    fix = "remove it, or run that point again"
    return [
        Diagnostic("warning", "skipped-result", str(path), None, f"skipped: {reason}", fix)
        for path, reason in found.skipped
    ]


def no_results(paths: Sequence[Path]) -> Refusal:
    message = f"there are no results in {', '.join(map(str, paths))}"
    return refusal("no-results", message, "give the output directory of a job that ran a benchmark")
