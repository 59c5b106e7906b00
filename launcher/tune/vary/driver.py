"""Takes the steps of a variation, and leaves the deployment as it found it. It is a process of its own.

    python -m launcher.tune.vary.driver FOLDER JOB

It inherits the lock on the job's variations. SIGTERM, which some sites send at a logout, is taken as `bench --stop`.
"""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from launcher.diagnostics import Refusal
from launcher.jobs.history import History
from launcher.jobs.job import Job, job_of, poll
from launcher.jobs.requests import GivenUp, ask, running
from launcher.jobs.watch import watch_one
from launcher.measure.limits import Limits
from launcher.plan import ROLES
from launcher.recipe.edits import Edit
from launcher.results.collect import points_of, to_be_judged
from launcher.results.runs import Run
from launcher.runtime.live.requests import Request
from launcher.runtime.rundir import RunDir
from launcher.submit.live import OF_A_BENCHMARK, prepare_bench, prepare_update
from launcher.tune.vary.combinations import edit_of
from launcher.tune.vary.journal import (
    ALIVE,
    ALIVE_SECONDS,
    STOP,
    End,
    Figures,
    VaryJournal,
    VaryStep,
    read_vary_journal,
    write_vary_journal,
)
from launcher.tune.vary.search import VarySearch
from launcher.tune.vary.summary import label_of, write_best

_PURPOSES = {"try": "", "repeat": " again", "drift": " again, to show any drift"}
_TICK_SECONDS = 0.2


class _Ended(Exception):
    def __init__(self, end: End) -> None:
        self.end = end


class VaryDriver:
    def __init__(self, job: Job, folder: Path, journal: VaryJournal) -> None:
        self._job, self._folder, self._journal, self._variation = job, folder, journal, journal.variation
        self._is_signalled, self._starts = False, len(job.history().spans)

    def run(self) -> None:
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "_is_signalled", True))
        journal, search = self._journal, VarySearch(self._variation)
        end: End = "error"
        try:
            self._adopt()
            while step := search.next_step(journal.steps):
                self._take(step)
            end = "done" if search.is_whole(journal.steps) else "budget"
        except GivenUp:
            end = "stopped"
        except _Ended as ended:
            end = ended.end
        finally:
            self._restore()
            journal.steps[:] = [step for step in journal.steps if step.is_done]
            journal.end = end
            self._save()
            write_best(self._job, self._folder, journal)

    def _is_stopped(self) -> bool:
        return self._is_signalled or (self._folder / STOP).exists()

    def _is_at_work(self, history: History) -> bool:
        """Whether the job is busy with one of these steps. The launch's own benchmark is not to be cut short."""
        ours = {*self._journal.updates, *(step.request for step in self._journal.steps)} - {None}
        under_way = [*history.updates, *(one.request for one in history.benchmarks)]
        return any(request in ours and request not in history.answers for request in under_way)

    def _adopt(self) -> None:
        """Wait for what a driver that was killed had asked of the job, and keep its benchmark."""
        for one in watch_one(self._job, _TICK_SECONDS):
            history = one.job.folder.history
            queued = {event["request"] for event in history.attempt if event["event"] == "request_queued"}
            is_waiting = queued - history.answers.keys() or any(self._job.run.control.glob("*.request"))
            if history.verdict or one.job.folder.is_lost or not is_waiting:
                break
            if self._is_stopped() and self._is_at_work(history):
                raise GivenUp
        step, answers = self._journal.steps[-1] if self._journal.steps else None, self._job.history().answers
        if step and not step.is_done and answers.get(step.request or "", {}).get("state") == "succeeded":
            self._collect(step, None)
        self._journal.steps[:] = [step for step in self._journal.steps if step.is_done]

    def _take(self, step: VaryStep) -> None:
        if self._is_stopped():
            raise GivenUp
        self._journal.steps.append(step)
        label = label_of(self._variation, step.combination)
        _say(f"Step {len(self._journal.steps)}: {label}{_PURPOSES[step.purpose]}")
        edits = [one.edit for one in self._variation.combinations[step.combination].edits]
        # What disturbed a run may be what an earlier crash left in the other workers.
        for restart in ((), [role for role in ROLES if any(w.role == role for w in self._job.plan().workers)]):
            try:
                step.failure = self._deploy(step, [e for e in edits if e.path[0] not in OF_A_BENCHMARK], restart)
                if step.failure or self._measure(step, [e for e in edits if e.path[0] in OF_A_BENCHMARK]):
                    break
            except Refusal as error:
                self._look()
                step.failure = error.diagnostics[0].message
                break
        step.is_done = True
        self._save()
        if step.failure:
            _say(f"{label} failed: {step.failure}")

    def _deploy(self, step: VaryStep, edits: Sequence[Edit], restart: Sequence[str]) -> str | None:
        """Return why the deployment did not come up, if it did not."""
        self._look()
        prepared, began = (
            prepare_update(self._job, None, edits, restart=restart, base=self._variation.revision),
            time.time(),
        )
        if not prepared.is_needed:
            return None
        cause = self._update(prepared.request, may_stop=True)
        step.start_seconds += (time.time() - began) * bool(prepared.changes and prepared.changes.start)
        return cause

    def _update(self, request: Request, may_stop: bool) -> str | None:
        self._journal.updates.append(request.id)
        self._save()
        cause = ask(self._job, request, _say, self._is_stopped if may_stop else None)
        return str(cause["message"]) if cause else None

    def _measure(self, step: VaryStep, edits: list[Edit]) -> bool:
        """Return False if its points were disturbed."""
        edits = [*(one.edit for one in self._variation.common), *edits]
        prepared = prepare_bench(self._job, None, edits)
        benchmark = prepared.request.plan and prepared.request.plan.benchmark
        if step.concurrency and benchmark and benchmark.folder and len(benchmark.concurrencies) != 1:
            with contextlib.suppress(Refusal):
                one_point = edit_of(("benchmark", "concurrencies"), [step.concurrency]), Edit(("benchmark", "auto"))
                prepared = prepare_bench(self._job, None, [*edits, *one_point])
        step.request = prepared.request.id
        self._save()
        cause = ask(self._job, prepared.request, _say, self._is_stopped)
        if cause and cause["kind"] == "stopped":
            self._look()
            raise GivenUp
        return self._collect(step, str(cause["message"]) if cause else None)

    def _collect(self, step: VaryStep, failure: str | None) -> bool:
        history = self._job.history()
        own = next((one for one in history.benchmarks if one.request == step.request), None)
        folder = self._job.run.path / own.folder if own else None
        points = to_be_judged(points_of(Run(folder, folder / "logs"))) if folder else []
        step.benchmark, step.points = own.number if own else None, ()
        step.run_seconds += history.answers[step.request or ""]["time"] - own.start if own else 0
        for point in (point for point in points if point.counts and "tput_per_gpu" in point.metrics):
            limits = Limits().or_own(point.result) or Limits()
            # A latency that was not measured meets no limit.
            figures = point.metrics["tput_per_gpu"], min(limits.strain(point.metrics), 1e9)
            ttft = point.metrics.get(limits.metric("ttft") if limits.seconds or not point.is_agentic else "p90_ttft")
            traffic = f"{point.key.name} {point.key.traffic}"
            step.points += (Figures(point.concurrency or 0, *figures, ttft, point.speed, traffic),)
        spoilt = next((point.spoilt_by for point in points if point.spoilt_by), None)
        why = f"its points are not ranked, because {spoilt}" if spoilt else "its benchmark left no point to rank"
        step.failure, step.is_done = failure or (None if step.points else why), bool(step.points)
        return bool(failure or step.points or not spoilt)

    def _look(self) -> History:
        """Raises _Ended if the job has ended or was requeued, or another update has changed it."""
        poll([self._job], at_once=True)
        try:
            history = running(self._job, "update")
        except Refusal:
            raise _Ended("job_ended") from None
        if len(history.spans) > self._starts:
            raise _Ended("job_ended")
        updates = history.updates.items()
        if any(
            event["revision"] > self._variation.revision and id not in self._journal.updates for id, event in updates
        ):
            raise _Ended("overtaken")
        return history

    def _restore(self) -> None:
        journal = self._journal
        # A worker may die of what the last step left behind, so it is tried twice.
        for _ in range(2):
            try:
                history = self._look()
                is_busy = self._is_at_work(history)
                prepared = prepare_update(self._job, None, (), is_urgent=is_busy, base=self._variation.revision)
                journal.unrestored = None
                if prepared.is_needed or is_busy:
                    _say("Restoring the deployment")
                    journal.unrestored = self._update(prepared.request, may_stop=False)
            except _Ended as ended:
                journal.unrestored = (
                    "the job has ended" if ended.end == "job_ended" else "another update has changed it"
                )
            except Refusal as error:
                journal.unrestored = error.diagnostics[0].message
            if not journal.unrestored:
                return

    def _save(self) -> None:
        write_vary_journal(self._folder, self._journal)
        # A job that is kept only briefly must not end while the next step is compiled.
        with contextlib.suppress(OSError):
            self._job.run.in_use.touch()


def _say(text: str) -> None:
    print(text, flush=True)


def _show_life(file: Path) -> None:
    while True:
        with contextlib.suppress(OSError):
            file.touch()
        time.sleep(ALIVE_SECONDS / 6)


def main(folder: Path, job_id: str) -> int:
    threading.Thread(target=_show_life, args=(folder.parent / ALIVE,), daemon=True).start()
    try:
        poll([job := job_of(RunDir(folder.parent.parent, job_id))])
        VaryDriver(job, folder, read_vary_journal(folder)).run()
    except Refusal as error:
        _say(str(error))
        return 1
    finally:
        (folder.parent / ALIVE).unlink(missing_ok=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
