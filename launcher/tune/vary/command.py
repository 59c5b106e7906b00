"""The terminal's side of a variation: checks and starts it, follows its driver, stops it, and reads its answer."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from launcher.diagnostics import Diagnostic, plural, refusal
from launcher.files import look_again
from launcher.jobs.job import Job
from launcher.jobs.requests import running
from launcher.measure.limits import Limits
from launcher.recipe.edits import Edit
from launcher.results.ranking import make_report
from launcher.results.rows import Table, records
from launcher.results.runs import runs_of
from launcher.results.settings import short_names
from launcher.tail import Tail, size_of
from launcher.tune.folder import open_locked, save, writing
from launcher.tune.summary import Summary
from launcher.tune.vary.check import Checks
from launcher.tune.vary.journal import (
    ALIVE,
    ALIVE_SECONDS,
    LOG,
    STOP,
    Variation,
    VaryJournal,
    last_folder,
    new_variation_folder,
    read_vary_journal,
    variations_in,
    write_vary_journal,
)
from launcher.tune.vary.search import MOST_WITHOUT_BUDGET, VarySearch, reloaded
from launcher.tune.vary.summary import refusals, settings_of, summarise
from launcher.values import Value, replace

_TICK_SECONDS = 0.2


class VaryOptions(Value):
    vary: Sequence[str]
    #: The file and the edits that give the benchmark.
    file: str | None
    edits: Sequence[Edit]
    repeats: int
    most_seconds: float | None
    most_tried: int | None


def checked(job: Job, options: VaryOptions) -> tuple[Variation, list[Diagnostic]]:
    """Return what would be measured, and the warnings about it. Raises Refusal, and then nothing has changed."""
    checks = Checks(job, options.file, options.edits)
    variation, seconds, tried = checks.variation(options.vary), options.most_seconds, options.most_tried
    variation = replace(variation, repeats=options.repeats, most_seconds=seconds, most_tried=tried)
    if (count := len(VarySearch(variation).usable)) > MOST_WITHOUT_BUDGET and not (seconds or tried):
        message = f"{count:,} combinations would each restart workers, and over {MOST_WITHOUT_BUDGET} need a budget"
        raise refusal("vary", message, "add --budget 3h or --max-tried 20, and each is picked from the results so far")
    return variation, list(checks.warnings.values())


def foreseen(variation: Variation) -> Summary:
    """Return what is said before the first step, and what a dry run shows beside that."""
    search, budget = VarySearch(variation), variation.most_seconds or variation.most_tried
    order = search.tour if len(search.usable) <= (variation.most_tried or 2 * MOST_WITHOUT_BUDGET) else []
    each = [settings_of(variation, number) for number in order]
    names, before, rows, steps = short_names(list({key: None for own in each for key in own})), variation.found, [], []
    for settings, parts in zip(each, (variation.combinations[number].parts for number in order), strict=True):
        restarts = [role for role, own in parts.items() if reloaded(before, {role: own})]
        rows.append([*(settings.get(key, "-") or "unset" for key in names), ", ".join(restarts) or "nothing"])
        steps.append({"settings": settings, "restarts": restarts})
        before = parts
    count = f"{plural(len(search.usable), 'combination')} passed the checks."
    sentences = [*refusals(variation), count + " The budget decides how many are tried." * bool(budget)]
    fields = {"status": "planned", "combinations": len(search.usable), "steps": steps}
    return Summary([Table("", [*names.values(), "restarts"], rows)] if rows else [], sentences, fields)


class Following:
    """A variation's driver, seen from a terminal."""

    def __init__(self, job: Job, folder: Path, lock: IO[str] | None) -> None:
        """With the `lock`, it starts the driver."""
        self._job, self._folder, self._tail = job, folder, Tail(folder / LOG, size_of(folder / LOG))
        self._driver = None
        if lock:
            command = [sys.executable, "-m", "launcher.tune.vary.driver", os.path.abspath(folder), job.id]
            with writing(folder), lock, open(folder / LOG, "ab") as log:
                streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                self._driver = subprocess.Popen(
                    command, cwd=folder, pass_fds=[lock.fileno()], start_new_session=True, **streams
                )

    def answer(self, tell: Callable[[str], None]) -> tuple[list[dict[str, Any]], Summary]:
        """Wait for the driver. Return the results, each with its `settings`, and the summary. Raises Refusal."""
        while self._driver.poll() is None if self._driver else is_varied(self._job):
            look_again(self._folder / LOG)
            for line in self._tail.lines():
                tell(line)
            time.sleep(_TICK_SECONDS)
        for line in self._tail.to_end():
            tell(line)
        journal = read_vary_journal(self._folder)
        if not journal.end:
            message = "the process that takes the steps was killed, and the deployment may not be as it was found"
            fix = f"run pdctl bench {self._job.id} --resume to go on, or --stop to restore it"
            raise refusal("resume", message, fix)
        return list(_results(self._job, journal)), summarise(self._job, self._folder, journal)


def start(job: Job, variation: Variation) -> Following:
    """Raises Refusal."""
    refuse_while_varied(job)
    if not (lock := _lock(job)):
        raise refusal("vary", f"another pdctl bench --vary has just begun on job {job.id}", "wait for it")
    write_vary_journal(folder := new_variation_folder(job.run), VaryJournal(variation))
    return Following(job, folder, lock)


def resume(job: Job, stops: bool = False) -> Following:
    """Follow the job's last variation, and start its driver again if that has not finished. Raises Refusal."""
    if not (folder := last_folder(job.run)):
        raise refusal("resume", f"job {job.id} has had no pdctl bench --vary", "leave out --resume")
    if stops:
        save(folder / STOP, "")
    if not (lock := _lock(job)):
        return Following(job, folder, None)
    journal = read_vary_journal(folder)
    is_complete = journal.end in ("done", "budget") and not journal.unrestored
    if is_complete or journal.end in ("overtaken", "job_ended") or (journal.end and job.status().has_ended):
        lock.close()
        return Following(job, folder, None)
    if not stops:
        (folder / STOP).unlink(missing_ok=True)
    journal.end = None
    write_vary_journal(folder, journal)
    return Following(job, folder, lock)


def is_unfinished(job: Job) -> bool:
    """Whether a variation is under way, or its driver was killed and nothing else has changed the job since."""
    if not (folder := last_folder(job.run)) or (journal := read_vary_journal(folder)).end:
        return False
    later = (id for id, event in job.history().updates.items() if event["revision"] > journal.variation.revision)
    return is_varied(job) or set(later) <= set(journal.updates)


def is_varied(job: Job) -> bool:
    if not variations_in(job.run).is_dir():
        return False
    with _lock(job) or contextlib.nullcontext() as lock:
        return not lock


def refuse_while_varied(job: Job) -> None:
    running(job, "bench")
    if is_unfinished(job):
        message = f"a pdctl bench --vary has not finished on job {job.id}, whose settings may be those of any step"
        raise refusal("vary", message, f"follow it with pdctl bench {job.id} --resume, or end it with --stop")


def _lock(job: Job) -> IO[str] | None:
    """Return the open lock on the job's variations, or None if a driver has it."""
    with writing(folder := variations_in(job.run)):
        folder.mkdir(exist_ok=True)
    try:
        lock, is_locked = open_locked(folder)
    except BlockingIOError:
        return None
    with contextlib.suppress(OSError):
        if not is_locked and time.time() - look_again(folder / ALIVE).stat().st_mtime < ALIVE_SECONDS:
            lock.close()
            return None
    return lock


def _results(job: Job, journal: VaryJournal) -> Iterator[dict[str, Any]]:
    numbers = {step.benchmark: step.combination for step in journal.steps if step.benchmark}
    for record in records(make_report([run for run in runs_of(job.run.path) if run.number in numbers], Limits())):
        yield record | {"settings": settings_of(journal.variation, numbers[record["benchmark"]])}
