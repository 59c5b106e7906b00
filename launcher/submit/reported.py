"""What `pdctl report` and the API's `report` share: finding jobs, asking Slurm about them, and diagnostics."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.results.collect import Collected, collect
from launcher.results.limits import Limits
from launcher.results.ranking import Report, make_report
from launcher.results.runs import Run, find_runs
from launcher.results.selection import Filter, without_replaced

if TYPE_CHECKING:
    from launcher.results.gate import Gate
    from launcher.results.gate.checks import Tolerance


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


class Chosen(NamedTuple):
    runs: list[Run]
    #: Those that the filter left out, and a sentence for each job that was retried.
    unwanted: list[Run]
    retried: list[str]


def choose_runs(paths: Sequence[Path], wanted: Filter, all_runs: bool = False) -> Chosen:
    """A job gives way to its retry only if the filter lets both through. Raises Refusal if it lets none."""
    found = find_runs(paths)
    ask_scheduler(found)
    unwanted = {run: None for run in found if not wanted.admits_run(run)}
    if not (runs := [run for run in found if run not in unwanted]) and unwanted:
        message = f"no job in {', '.join(map(str, paths))} has {wanted}"
        raise refusal("no-results", message, "run pdctl status --json to see the jobs' tags and states")
    runs, retried = (runs, []) if all_runs else without_replaced(runs)
    return Chosen(runs, list(unwanted), retried)


def gated(
    chosen: Chosen, baseline: Sequence[Path], tolerance: Tolerance | None, limits: Limits, together: bool = False
) -> tuple[Report, Gate, list[Diagnostic]]:
    """Return the current jobs' report, the gate, and warnings of skipped files. Raises Refusal."""
    from launcher.results.gate import hold_against
    from launcher.results.gate.checks import Rules
    from launcher.results.gate.matching import apart

    runs, earlier = apart(chosen.runs, choose_runs(baseline, Filter()).runs)
    # A job that the user has filtered out is not missing.
    of_baseline = {run.logs for run in earlier}
    left_out = {run.name for run in chosen.unwanted if run.logs not in of_baseline} - {run.name for run in runs}
    before = collect([run for run in earlier if run.name not in left_out])
    if not (before.points or before.scores or left_out):
        raise no_results(baseline)
    report = make_report(runs, limits, together)
    return report, hold_against(before, report.found, Rules(tolerance, limits)), _skipped(before) + skipped(report)


def skipped(report: Report) -> list[Diagnostic]:
    return _skipped(report.found)


def _skipped(found: Collected) -> list[Diagnostic]:
    fix = "remove it, or run that point again"
    return [
        Diagnostic("warning", "skipped-result", str(path), None, f"skipped: {reason}", fix)
        for path, reason in found.skipped
    ]


def no_results(paths: Sequence[Path]) -> Refusal:
    message = f"there are no results in {', '.join(map(str, paths))}"
    return refusal("no-results", message, "give the output directory of a job that ran a benchmark")
