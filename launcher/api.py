"""The Python API: load, check, plan, launch, report and tune, as the command does.

    import launcher

    for job in launcher.launch(launcher.plan_recipe("recipe.yaml", rehearse=True)):
        print(job.result().output_dir)

A `recipe` is what `-f` takes: a file, `FILE:SELECTOR`, a folder or a job's directory. `edits` are as `--set` takes
them, and `cluster` is the cluster file, by default the one that the command would find. Bad input raises Refusal, which
has `diagnostics`.
"""

from __future__ import annotations

import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from launcher.advice.like import EarlierJob
from launcher.advice.size import SizeQuestion, size_all
from launcher.compiler.build import Mode
from launcher.diagnostics import Diagnostic, Refusal, choose_from, refusal, refuse_errors
from launcher.jobs.addresses import addresses_of
from launcher.jobs.find import Filter, find_job
from launcher.jobs.job import Job as LaunchedJob
from launcher.jobs.job import poll
from launcher.jobs.overview import JobSummary
from launcher.jobs.status import Status
from launcher.jobs.watch import watch_one
from launcher.measure.limits import STATISTICS, Limits, parse_time
from launcher.pipeline import Topology, plan_all
from launcher.recipe import load as loading
from launcher.recipe.cluster import load_site
from launcher.recipe.edits import parse_edits
from launcher.recipe.schema import Recipe
from launcher.results import rows
from launcher.results.gate import gated
from launcher.results.gate.checks import Tolerance
from launcher.results.ranking import make_report
from launcher.results.selection import choose_runs, no_results, paths_of, skipped
from launcher.runtime.events import describe_cause
from launcher.submit import launch as launching
from launcher.submit.resubmit import jobs_to_retry, planned_again
from launcher.tune.candidates import with_shapes_checked

PathLike = str | os.PathLike[str]

_LOG = logging.getLogger("launcher")
_READY_SECONDS = 0.2


def load(recipe: PathLike, *, edits: Sequence[str] = ()) -> list[Recipe]:
    """Return each variant as a Recipe in the shape of schema 2. Raises Refusal if any cannot be read."""
    loaded = list(loading.load(os.fspath(recipe), parse_edits(edits)))
    refuse_errors(d for entry in loaded for d in entry.diagnostics)
    return [entry.recipe for entry in loaded if entry.recipe]


def check(recipe: PathLike, *, cluster: PathLike | None = None, edits: Sequence[str] = ()) -> list[Diagnostic]:
    """Return the diagnostics of every variant. Errors in the recipe are among them, and are not raised."""
    planned = plan_all([os.fspath(recipe)], load_site(_text(cluster)), edits=parse_edits(edits), guess_local=False)
    return list(dict.fromkeys(d for topology in map(with_shapes_checked, planned) for d in topology.diagnostics))


def plan_recipe(
    recipe: PathLike,
    *,
    cluster: PathLike | None = None,
    output: PathLike | None = None,
    edits: Sequence[str] = (),
    local: bool = False,
    rehearse: bool = False,
    serve_only: bool = False,
    keep_seconds: float = 0,
) -> list[Topology]:
    """Return the topologies that `dry-run` shows, each with its `status`, `plan` and `diagnostics`."""
    mode = Mode(local, rehearse, serve_only, keep_seconds=keep_seconds)
    site = load_site(_text(cluster), _text(output))
    return list(plan_all([os.fspath(recipe)], site, mode, parse_edits(edits)))


def size(
    recipe: PathLike,
    *,
    cluster: PathLike | None = None,
    edits: Sequence[str] = (),
    like: PathLike | None = None,
    prefill_rate: float | None = None,
    trace: PathLike | None = None,
    concurrencies: Sequence[int] = (),
) -> list[dict[str, Any]]:
    """Return what `pdctl size --json` prints. Errors in the recipe are under `diagnostics`, and are not raised."""
    if prefill_rate is not None and not (isinstance(prefill_rate, int | float) and 1 <= prefill_rate < math.inf):
        raise refusal("bad-value", f"prefill_rate is {prefill_rate!r}", "give tokens a second, such as 40000")
    if not all(type(level) is int and level > 0 for level in concurrencies):
        raise refusal("bad-value", f"concurrencies is {concurrencies!r}", "give whole numbers, such as [8, 16]")
    site = load_site(_text(cluster))
    job = EarlierJob.named(os.fspath(like), site) if like else None
    question = SizeQuestion(job, prefill_rate, os.path.abspath(trace) if trace else None, concurrencies)
    answers = size_all([os.fspath(recipe)], site, parse_edits(edits), question)
    return [record for answer in answers for record in answer.records()]


def plan_retries(
    *jobs: PathLike,
    states: Sequence[str] = (),
    tags: Sequence[str] = (),
    names: Sequence[str] = (),
    cluster: PathLike | None = None,
    output: PathLike | None = None,
    edits: Sequence[str] = (),
) -> list[Topology]:
    """Return the topologies that `pdctl retry` would submit, for `launch`. With no `jobs`, `states` is ["failed"].

    The logger `launcher` is told of each job that is passed over.
    """
    wanted, name = Filter.of(tags, states or (() if jobs else ["failed"]), names), _text(cluster)
    chosen = jobs_to_retry(list(map(str, jobs)), load_site(name, _text(output)).output_root, wanted, _LOG.info)
    return [planned_again(job, parse_edits(edits), name, _LOG.info) for job in chosen]


def launch(
    topologies: Iterable[Topology],
    *,
    tags: Sequence[str] = (),
    preflight: bool = True,
    jobid: int | None = None,
    max_running: int | None = None,
) -> list[Job]:
    """Start a job for each topology that is not skipped, and return at once. Local runs end with this process.

    After an error in any topology, or if Slurm refuses any job, this raises Refusal and no job runs. A signal that
    comes meanwhile takes effect when the jobs are cancelled. The logger `launcher` is told of any that could not be.
    With `jobid` they run in that allocation of yours, which stays held. Slurm runs at most `max_running` at once.
    """
    if max_running is not None and not (type(max_running) is int and max_running > 0 and jobid is None):
        raise refusal("bad-value", f"max_running is {max_running!r}", "give a whole number above 0, and no jobid")
    chosen, warnings = launching.launchable(list(topologies), preflight, is_queued=jobid is None)
    for warning in dict.fromkeys(str(d) for d in warnings if d.code in ("drift", "identity")):
        _LOG.warning("%s", warning)
    here = launching.start(list(filter(launching.is_local, chosen)), _LOG.warning, tags, allocation=str(jobid or ""))
    try:
        others = [topology for topology in chosen if not launching.is_local(topology)]
        queued = launching.start(others, _LOG.warning, tags, allocation=str(jobid or ""), max_running=max_running or 0)
    except BaseException:
        for job in here:
            job.cancel()
        raise
    return [Job((here if launching.is_local(topology) else queued).pop(0)) for topology in chosen]


def attach(job: PathLike | int, *, cluster: PathLike | None = None) -> Job:
    """Return a job that was launched earlier, by its id or its output directory."""
    return Job(find_job(str(job), load_site(_text(cluster)).output_root))


def report(
    *paths: PathLike,
    max_ttft: str | None = None,
    max_tpot: str | None = None,
    max_e2el: str | None = None,
    min_intvty: float | None = None,
    min_e2e_intvty: float | None = None,
    statistic: str | None = None,
    together: bool = False,
    cluster: PathLike | None = None,
    tags: Sequence[str] = (),
    states: Sequence[str] = (),
    names: Sequence[str] = (),
    all_runs: bool = False,
) -> list[dict[str, Any]]:
    """Return the results that `pdctl report --json` prints. A time has its unit, as in `2s` or `25ms`.

    The logger `launcher` is told of each file that is skipped, of each retry, and of each warning about a best point.
    """
    limits, places = (
        _limits(max_ttft, max_tpot, max_e2el, min_intvty, min_e2e_intvty, statistic),
        _places(paths, cluster),
    )
    runs, _, retried, _ = choose_runs(places, Filter.of(tags, states, names), all_runs)
    made = make_report(runs, limits, together)
    warnings = (warning for group in made.groups for warning in group.warnings)
    for warning in (*retried, *skipped(made.found), *warnings):
        _LOG.warning("%s", warning)
    if not (made.groups or made.found.scores):
        raise no_results(places)
    return list(rows.records(made))


def gate(
    *paths: PathLike,
    baseline: PathLike,
    fail_if_worse: str | None = None,
    max_ttft: str | None = None,
    max_tpot: str | None = None,
    max_e2el: str | None = None,
    min_intvty: float | None = None,
    min_e2e_intvty: float | None = None,
    statistic: str | None = None,
    cluster: PathLike | None = None,
    tags: Sequence[str] = (),
    states: Sequence[str] = (),
    names: Sequence[str] = (),
) -> dict[str, Any]:
    """Return the last object of `pdctl report --baseline --json`, with the others under `settings` and `checks`.

    `fail_if_worse` is as in "3%". A gate that fails raises nothing: `passed` is False.
    """
    try:
        tolerance = None if fail_if_worse is None else Tolerance.parse(str(fail_if_worse))
    except ValueError as error:
        raise refusal("bad-value", f"fail_if_worse cannot be read: {error}", 'write "3%"') from None
    limits = _limits(max_ttft, max_tpot, max_e2el, min_intvty, min_e2e_intvty, statistic)
    chosen = choose_runs(_places(paths, cluster), Filter.of(tags, states, names))
    _, judged, warnings = gated(chosen, _places([baseline], cluster), tolerance, limits)
    for warning in (*chosen.retried, *warnings):
        _LOG.warning("%s", warning)
    *found, verdict = judged.records()
    return verdict | {f"{kind}s": [one for one in found if one["kind"] == kind] for kind in ("setting", "check")}


def _limits(
    max_ttft: str | None,
    max_tpot: str | None,
    max_e2el: str | None,
    min_intvty: float | None,
    min_e2e_intvty: float | None,
    statistic: str | None,
) -> Limits:
    if statistic not in (None, *STATISTICS):
        raise refusal("bad-value", f"there is no statistic {statistic!r}", choose_from(statistic, STATISTICS))
    for name, least in {"min_intvty": min_intvty, "min_e2e_intvty": min_e2e_intvty}.items():
        if least is not None and not (isinstance(least, int | float) and 0 < least < math.inf):
            raise refusal("bad-value", f"{name} is {least!r}", "give a number above 0, such as 50")
    times = _time("max_ttft", max_ttft), _time("max_tpot", max_tpot), _time("max_e2el", max_e2el)
    return Limits(*times, statistic).with_interactivity(min_intvty, min_e2e_intvty)


def _places(paths: Sequence[PathLike], cluster: PathLike | None) -> list[Path]:
    def output_root() -> str:
        return load_site(_text(cluster)).output_root

    return [place for path in paths for place in paths_of(str(path), output_root)] or [Path(output_root())]


def tune_recipe(
    recipe: PathLike | None = None,
    *,
    resume: PathLike | None = None,
    cluster: PathLike | None = None,
    output: PathLike | None = None,
    edits: Sequence[str] = (),
    local: bool = False,
    jobid: str | int | None = None,
    preflight: bool = True,
    dry_run: bool = False,
    progress: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Run `pdctl tune` to its end, and return the last object that `--json` prints. Its `status` may be `unmet`.

    `progress` is given each of the earlier objects. The logger `launcher` is told of warnings and of each step.
    """
    from launcher.tune import command

    def tell(text: str, fields: dict[str, Any] | None = None) -> None:
        _LOG.info("%s", text)
        if progress and fields:
            progress(fields)

    if jobid is not None and not (str(jobid).isascii() and str(jobid).isdecimal()):
        raise refusal("bad-value", f"jobid is {jobid!r}, which is not the id of a Slurm job", "give a number")
    places = _text(recipe), _text(resume), _text(cluster), _text(output)
    request = command.TuneOptions(*places, parse_edits(edits), local, None if jobid is None else str(jobid), preflight)
    if dry_run:
        return command.preview(request, _LOG.warning).fields
    return command.tune(request, tell, _LOG.warning).fields


def _time(name: str, text: str | None) -> float | None:
    # Results give times in seconds and the command takes milliseconds, so a bare number could be either.
    if text is None or (str(text).endswith("s") and parse_time(str(text))):
        return parse_time(text or "")
    raise refusal("bad-value", f"{name} is {text!r}, which is not a time with its unit", 'write "2s" or "25ms"')


class Job(submitit.Job[Status]):
    """A submitit job: `done`, `wait`, `cancel`, `state`, and `result`, which is its final Status. It can be awaited.

    `result` raises submitit's FailedJobError, with the cause, unless the job succeeded. After `--retries`, all but
    `job_id` is of the last attempt.
    """

    def __init__(self, job: LaunchedJob) -> None:
        self._job = job
        job.folder.keep_in_sight()
        super().__init__(job.run.path, job.id)

    def status(self) -> Status:
        """Return what `pdctl status` shows."""
        self._poll()
        return self._job.status()

    def wait_ready(self, timeout: float = math.inf) -> Status:
        """Return once the deployment serves with all that can come back, as `pdctl wait --ready` does.

        The Status says whether it is `whole`. Raises FailedJobError if the job has ended or its deployment is down, and
        TimeoutError after `timeout` seconds.
        """
        deadline = time.monotonic() + timeout
        self._poll()
        for one in watch_one(self._job, _READY_SECONDS):
            self._job, status = one.job, one.status
            if one.is_up_or_down or one.is_over or one.job.folder.is_lost:
                break
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {status.job_id} is not ready: {status.detail}")
        if status.cause or not one.is_up_or_down:
            raise FailedJobError("\n".join([f"job {status.job_id} does not serve", *describe_cause(status.cause)]))
        return status

    def endpoints(self) -> dict[str, Any]:
        """Return what `pdctl endpoints --json` prints, with `variables` and the `trainers`' flags. Raises Refusal."""
        self._poll()
        return addresses_of(self._job)

    @property
    def state(self) -> str:
        return self.get_info()["State"]

    def get_info(self, mode: str = "force") -> dict[str, str]:
        names = {"pending": "PENDING", "succeeded": "COMPLETED", "failed": "FAILED", "cancelled": "CANCELLED"}
        return {"JobID": self.job_id, "State": names.get(self.status().state, "RUNNING")}

    def done(self, force_check: bool = False) -> bool:
        self._poll()
        return self._job.is_over() and not self._job.history().retried

    def cancel(self, check: bool = True) -> None:
        self._poll()
        if self._job.can_be_cancelled():
            try:
                self._job.cancel()
            except Refusal as error:
                if check:
                    raise
                _LOG.warning("%s", error)

    def exception(self) -> FailedJobError | None:
        self.wait()
        status = self._job.status()
        if status.state == "succeeded":
            return None
        cause = JobSummary(self._job, status).cause
        return FailedJobError("\n".join([f"job {status.job_id} {status.state}", *describe_cause(cause)]))

    def results(self) -> list[Status]:
        if error := self.exception():
            raise error
        return [self._job.status()]

    def stdout(self) -> str:
        """Return the job's own log."""
        self._job.folder.refresh()
        return self._job.run.job_log.read_text(encoding="utf-8", errors="replace")

    def __await__(self) -> Generator[Any, None, Status]:
        return self.awaitable().result().__await__()

    def _poll(self) -> None:
        self._job = self._job.attempts()[-1]
        self._job.folder.keep_in_sight()
        poll([self._job])


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)
