"""A tuning's trials as ordinary jobs: in Slurm's queue, in the user's allocation, or on this machine."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.checks import Checker
from launcher.checks.slurm import slurm_seconds
from launcher.compiler.build import Mode
from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.jobs.find import all_jobs, slurm_failure
from launcher.jobs.history import History
from launcher.jobs.job import Job, job_of, poll
from launcher.jobs.metadata import tags_in
from launcher.jobs.status import UNKNOWN, Status
from launcher.jobs.watch import Followed, watch
from launcher.measure.curves import measurement_of
from launcher.measure.marks import in_order
from launcher.measure.point import Point
from launcher.pipeline import Topology, plan_one
from launcher.plan_file import read_plan
from launcher.recipe.document import Map
from launcher.results import provenance
from launcher.results.collect import points_of
from launcher.results.runs import runs_of
from launcher.runtime.provenance import changes, model_fact, model_identity
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import job_times
from launcher.schedulers import POLL_SECONDS
from launcher.schedulers.admission import try_all
from launcher.submit.launch import launch_errors, start
from launcher.submit.provenance import record_of
from launcher.tune.block import ROLE_KEYS
from launcher.tune.candidates import Candidates
from launcher.tune.driver import BY_DRIVER, BY_SLURM, Tell
from launcher.tune.journal import Journal, JournalEntry, Result
from launcher.tune.recipes import as_stored
from launcher.tune.trials import Trial, TrialFailure
from launcher.values import replace

_TICK_SECONDS = 0.25
#: The events that get a line. The job's own log has them all.
_SHOWN = ("job_started", "serving", "result", "warning")
#: Kinds of failure that lie with a node or the cluster, and say nothing of a shape.
NOT_THE_SHAPES = frozenset(
    (
        *("node_lost", "preempted", "suspended", "supervisor_lost", "slurm_unreachable", "survey_failed"),
        *("gpu_fault", "gpu_busy", "gpu_missing", "imex_not_working", "nvlink_domain", "port_in_use"),
        *("rdma_port_down", "rdma_path_unreachable", "interface_missing", "no_address", "discovery_unavailable"),
        *("disk_full", "container_no_space", "start_failed", "output_unreachable", "output_deleted", "cancelled"),
        *("disturbed", "tcp_fallback"),
    )
)
#: Kinds that show in one role, although the other may be at fault.
_OF_THE_PAIR = ("kv_transfer_failed", "prefill_decode_mismatch")


class TrialJobs:
    """With no `folder`, as in a dry run, it only checks trials, and asks Slurm nothing."""

    def __init__(self, candidates: Candidates, journal: Journal, folder: Path | None, tell: Tell) -> None:
        self._candidates, self._journal, self._folder, self._tell = candidates, journal, folder, tell
        self._allocation = journal.allocation
        self._checker = Checker(candidates.site)
        self._followed: dict[str, Followed] = {}
        self._watch = watch(self._followed.values(), _TICK_SECONDS)
        self._cancelled_at: dict[str, float] = {}
        self.is_in_turn = bool(self._allocation) or candidates.is_local
        self.stopping = BY_DRIVER if self.is_in_turn else BY_SLURM

    def obstacle(self, trial: Trial) -> Diagnostic | None:
        topology = self._plan(trial, {})
        found = list(topology.diagnostics)
        if topology.status == "ok" and self._folder and not self.is_in_turn:
            with launch_errors():
                found += try_all([topology])
        return next((d for d in found if d.severity == "error"), None)

    def start(self, entry: JournalEntry, excluded: Collection[str], while_waiting: Callable[[], None]) -> None:
        refuse_other_model(self._candidates, self._journal)
        topology = self._plan(entry.trial, {})
        if not self.is_in_turn and (directives := _directives(topology, entry.most_seconds, excluded)):
            topology = self._plan(entry.trial, directives)
        # The job's config.yaml is to be the trial's recipe, and not the file that it was made from.
        loaded = topology.loaded
        source = replace(loaded.source, text=as_stored(loaded.source, loaded.written or Map()), variant=None)
        topology, tags = replace(topology, loaded=replace(loaded, source=source)), ("tune", entry.tag)
        within: dict[str, Any] = {"allocation": self._allocation or "", "most_seconds": entry.most_seconds}
        self._follow(
            entry, start([topology], self._tell, tags, avoid=excluded, while_waiting=while_waiting, **within)[0]
        )

    def adopt(self, entry: JournalEntry) -> bool:
        if entry.job_id and entry.output_dir:
            job: Job | None = job_of(RunDir(Path(entry.output_dir), entry.job_id))
        else:
            job = self._find(entry)
        if job:
            poll([job], at_once=True)
            self._follow(entry, job, is_past_known=True)
        return job is not None

    def pause(self, entries: Sequence[JournalEntry]) -> None:
        next(self._watch)
        for line in (line for entry in entries for line in self._followed[entry.tag].lines(_SHOWN)):
            self._tell(line)

    def seconds(self, entry: JournalEntry) -> float:
        job = self._followed[entry.tag].job
        return seconds_held(job.run.path, job.history(), is_over=False)

    def result(self, entry: JournalEntry) -> Result | None:
        job = self._followed[entry.tag].job
        if not job.is_over():
            return None
        status, history = job.status(), job.history()
        # A job that will never start is still in the queue, and a supervisor that was killed may have left steps.
        if job.can_be_cancelled():
            self.cancel(entry)
        seconds = seconds_held(job.run.path, history, is_over=True)
        if job.scheduler.has_queue and job.is_listed() and job.scheduled().is_over and (times := job_times(job.id)):
            seconds = max(seconds, times[1] - times[0])
        return result_of(status, history, seconds, self._candidates.block.recipe.benchmark.limits.statistic)

    def cancel(self, entry: JournalEntry) -> None:
        if time.monotonic() >= self._cancelled_at.get(entry.tag, -math.inf) + POLL_SECONDS:
            self._cancelled_at[entry.tag] = time.monotonic()
            try:
                self._followed[entry.tag].job.cancel(at_once=True)
            except Refusal as error:
                self._tell(str(error))

    def stop_local_runs(self) -> None:
        """They would end with this process anyway, but a program that calls the API may go on."""
        for job in (one.job for one in self._followed.values() if one.job.scheduler.is_attached):
            job.cancel()
            while not job.scheduled().is_over:
                next(self._watch)

    def _plan(self, trial: Trial, directives: Mapping[str, str]) -> Topology:
        found = self._candidates
        loaded = found.recipes.for_trial(trial.split, trial.benchmarks, self._name(trial), directives)
        return plan_one(loaded, found.site, Mode(found.is_local), checker=self._checker)

    def _name(self, trial: Trial) -> str:
        folder = self._folder.name if self._folder else "tune"
        return f"{self._candidates.block.recipe.name[:100]}-{folder}-{trial.key}"

    def _follow(self, entry: JournalEntry, job: Job, is_past_known: bool = False) -> None:
        entry.job_id, entry.output_dir = job.id, str(job.run.path)
        self._followed[entry.tag] = Followed(job, is_past_known)

    def _find(self, entry: JournalEntry) -> Job | None:
        """Return the job with an entry's tag. One whose launch was killed half way is held, and is cancelled."""
        for job in all_jobs(self._candidates.site.output_root):
            is_tagged = entry.tag in tags_in(job.metadata)
            if is_tagged and not job.scheduler.has_queue:
                return job
            if not (is_tagged or (not job.metadata and job.status().name == self._name(entry.trial))):
                continue
            if job.scheduled().state == UNKNOWN and not job.history().events:
                message = f"Slurm did not say what became of job {job.id}: {slurm_failure()}"
                raise refusal("slurm", message, "resume again when Slurm answers")
            if is_tagged and not job.scheduled().is_held:
                return job
            with contextlib.suppress(Refusal):
                job.cancel()
        return None


def _directives(topology: Topology, most_seconds: float | None, excluded: Collection[str]) -> dict[str, str]:
    """Return the options of sbatch that the budget and the blamed nodes call for, given those that the job has."""
    own = topology.plan.job.components[0].values if topology.plan else {}
    directives = {}
    if most_seconds is not None and most_seconds < (slurm_seconds(own.get("time", "")) or math.inf):
        hours, minutes = divmod(int(most_seconds) // 60, 60)
        # Slurm takes a limit of over a year for none, and so may we.
        directives["time"] = f"{min(hours, 365 * 24):02}:{minutes:02}:00"
    if excluded:
        directives["exclude"] = ",".join(filter(None, (own.get("exclude"), *sorted(excluded))))
    return directives


def refuse_other_model(candidates: Candidates, journal: Journal) -> None:
    """Raises Refusal if the recipe no longer leads to the model and the image that the earlier trials ran."""
    now = {key: value for key, value in record_of(candidates.smallest).items() if key in ("models", "images")}
    # An earlier release's journal does not say, and its jobs do.
    folders = [Path(entry.output_dir) for entry in journal.entries if entry.output_dir and not journal.ran_on]
    recorded = ({"models": provenance.record_of(runs_of(folder)[0]).get("models")} for folder in folders)
    journal.ran_on = journal.ran_on or next((record for record in recorded if record["models"]), now)
    names = [("model", *(model_fact(record, "name") for record in (journal.ran_on, now)))]
    is_unknown = not (model_identity(journal.ran_on) and model_identity(now))
    for label, old, new in (*changes(journal.ran_on, now), *(names if is_unknown else ())):
        if old != new:
            message = f"the {label} has changed from {old} to {new}, so what this tuning has measured does not hold"
            raise candidates.block.source.refused("resume", ("model",), message, "restore it, or start a new tuning")


def result_of(status: Status, history: History, seconds: float, statistic: str) -> Result:
    path = Path(status.output_dir)
    groups = [sorted(points_of(run), key=lambda point: point.result.get("started_at", 0)) for run in runs_of(path)]
    usable = _usable(groups)
    readings = tuple(tuple(measurement_of(point, statistic) for point in group) for group in usable)
    tokens = tuple(tuple(point.result["total_token_throughput"] for point in group) for group in usable)
    marks = in_order(*(point.kinds for group in usable for point in group))
    if status.state == "succeeded":
        if any(readings):
            return Result(status.state, seconds, readings, tokens, marks=marks)
        cause = {"kind": "no_result" if path.exists() else "output_deleted", "message": f"{path} has no result"}
        if spoilt := next((point.spoilt_by for group in groups for point in group if point.spoilt_by), None):
            cause = {"kind": "disturbed", "message": f"none of its points can be ranked, because {spoilt}"}
    else:
        cause = status.cause or {"kind": "cancelled", "message": "it was cancelled"}
    kind = str(cause.get("kind"))
    blamed = list(history.blamed)
    if kind in ("gpu_fault", "node_lost") and cause.get("node"):
        blamed += str(cause["node"]).split(",")
    plan = read_plan(path)
    # In the user's allocation the time limit is the allocation's, however short the trial.
    if blamed or kind in NOT_THE_SHAPES or (kind == "time_limit" and plan and plan.job.allocation):
        failure, readings, tokens = TrialFailure(kind, is_transient=True), (), ()
    else:
        culprit = next((p.role for p in (plan.steps if plan else ()) if p.name == cause.get("process")), None)
        role = next((role for role, key in ROLE_KEYS.items() if key == culprit), None)
        # Running out of time says nothing of the load.
        concurrency, benchmark = (None, 0) if kind == "time_limit" else _failed_point(groups, history)
        failure = TrialFailure(
            kind, None if kind in _OF_THE_PAIR else role, concurrency=concurrency, benchmark=benchmark
        )
    return Result(status.state, seconds, readings, tokens, failure, str(cause.get("message")), tuple(blamed), marks)


def seconds_held(path: Path, history: History, is_over: bool) -> float:
    """Return for how long a job has run by its own record. The wait after a requeue is left out."""
    if not history.spans:
        return 0
    *earlier, (start, end) = history.spans
    if not is_over and not (history.verdict and history.verdict.state == "requeued"):
        end = time.time()
    elif not history.has_ended:
        # It was killed, perhaps long after its last event.
        with contextlib.suppress(OSError):
            end = max([end, *(log.stat().st_mtime for log in (path / "logs").iterdir())])
    return sum(max(0.0, last - first) for first, last in (*earlier, (start, end)))


def _usable(groups: Sequence[Sequence[Point]]) -> list[list[Point]]:
    """Return each benchmark's undisturbed points, up to the job's first invalid one. That may have harmed a worker."""
    usable: list[list[Point]] = []
    for group in groups:
        usable.append([])
        for point in group:
            if point.reason and not point.steers:
                return usable
            if point.steers and "request_throughput" in point.result:
                usable[-1].append(point)
    return usable


def _failed_point(groups: Sequence[Sequence[Point]], history: History) -> tuple[int | None, int]:
    """Return the concurrency at which a job failed, if it failed at one, and the index of that benchmark."""
    points = [(point, index) for index, group in enumerate(groups) for point in group]
    for point, index in points:
        if point.reason and not point.steers:
            return point.concurrency, index
    # A worker that dies ends the job before the point has a result.
    if points and points[-1][0].incidents:
        return points[-1][0].concurrency, points[-1][1]
    if len(history.points_begun) > len(points):
        return history.points_begun[-1], max(len(history.benchmarks) - 1, 0)
    return None, 0
