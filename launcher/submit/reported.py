"""What `pdctl report` and the API's `report` share: finding jobs, asking Slurm about them, and diagnostics."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.results.decide import Report
from launcher.results.runs import Run


def path_of(word: str, output_root: Callable[[], str]) -> Path:
    """Return a path, or the directory of the job with that id. Only an id needs the cluster file. Raises Refusal."""
    if os.path.exists(word):
        return Path(word)
    if not re.fullmatch(r"(local-|[0-9]+-)?[0-9]+(#[0-9]{1,9})?", word):
        raise refusal(
            "unreadable", f"there is no file or folder named {word}", "give a job's id or its output directory", word
        )
    from launcher.submit.jobs import find_job

    job_id, _, number = word.partition("#")
    run = find_job(job_id, output_root()).run
    # The launch's own benchmark is the job's first, and has no folder of its own.
    if number and os.path.isdir(own := run.benchmark(int(number)).path):
        return own
    if number and int(number) != 1:
        raise refusal("no-results", f"job {job_id} has no benchmark {number}", f"run pdctl report {job_id} to see them")
    return run.logs if number else run.path


def ask_scheduler(runs: Sequence[Run]) -> None:
    """A job whose supervisor was killed has no verdict of its own. Only Slurm knows that it has ended."""
    if not (unsettled := [run for run in runs if run.needs_scheduler]):
        return
    from launcher.submit.jobs import job_of, poll

    jobs = [job_of(run.directory) for run in unsettled]
    poll(jobs)
    for run, job in zip(unsettled, jobs, strict=True):
        run.scheduled = job.scheduled()


def skipped(report: Report) -> list[Diagnostic]:
    fix = "remove it, or run that point again"
    return [
        Diagnostic("warning", "skipped-result", str(path), None, f"skipped: {reason}", fix)
        for path, reason in report.found.skipped
    ]


def no_results(paths: Sequence[Path]) -> Refusal:
    message = f"there are no results in {', '.join(map(str, paths))}"
    return refusal("no-results", message, "give the output directory of a job that ran a benchmark")
