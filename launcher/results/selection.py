"""Which jobs a command is about: those with certain tags and states, and of a retried job its last run."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.jobs.find import Filter, find_job, open_run
from launcher.jobs.job import job_of
from launcher.jobs.metadata import JOB_ID_FORM, key_of, latest_runs, tags_in
from launcher.measure.point import find_results, find_scores
from launcher.results.collect import Collected
from launcher.results.runs import Run, find_runs


def without_replaced(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    """Return the runs less those of jobs that were submitted again, and a sentence for each such job.

    A job that has results stays for as long as its last run has none.
    """
    metadata = {run: run.job_run.metadata for run in runs}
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


def choose_runs(paths: Sequence[Path], wanted: Filter, all_runs: bool = False) -> Chosen:
    """A job gives way to its retry only if the filter lets both through. Raises Refusal if it lets none."""
    found = find_runs(paths)
    unwanted = {run: None for run in found if not wanted.admits(tags_in(run.metadata), run.outcome.state)}
    if not (runs := [run for run in found if run not in unwanted]) and unwanted:
        message = f"no job in {', '.join(map(str, paths))} has {wanted}"
        raise refusal("no-results", message, "run pdctl status --json to see the jobs' tags and states")
    runs, retried = (runs, []) if all_runs else without_replaced(runs)
    return Chosen(runs, list(unwanted), retried)


def skipped(found: Collected) -> list[Diagnostic]:
    fix = "remove it, or run that point again"
    return [
        Diagnostic("warning", "skipped-result", str(path), None, f"skipped: {reason}", fix)
        for path, reason in found.skipped
    ]


def no_results(paths: Sequence[Path]) -> Refusal:
    message = f"there are no results in {', '.join(map(str, paths))}"
    return refusal("no-results", message, "give the output directory of a job that ran a benchmark")
