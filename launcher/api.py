"""The Python API: load, check, plan and launch, as the command does.

    import launcher

    for job in launcher.launch(launcher.plan_recipe("recipe.yaml", rehearse=True)):
        print(job.result().output_dir)

A `recipe` is what `-f` takes: a file, `FILE:SELECTOR` or a folder. `edits` are as `--set` takes them, and `cluster` is
the cluster file, by default the one that the command would find. Bad input raises Refusal, which has `diagnostics`.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from launcher.compiler.build import Mode
from launcher.diagnostics import Diagnostic, Refusal
from launcher.pipeline import Topology, plan_all
from launcher.recipe import load as loading
from launcher.recipe.cluster import load_site
from launcher.recipe.edits import parse_edits
from launcher.recipe.schema import Recipe
from launcher.results.status import Status
from launcher.runtime.events import describe_cause
from launcher.submit import jobs
from launcher.submit import launch as launching

__all__ = ["Job", "Refusal", "check", "launch", "load", "plan_recipe"]

PathLike = str | os.PathLike[str]


def load(recipe: PathLike, *, edits: Sequence[str] = ()) -> list[Recipe]:
    """Return each variant as a Recipe in the shape of schema 2. Raises Refusal if any cannot be read."""
    loaded = list(loading.load(os.fspath(recipe), parse_edits(edits)))
    if errors := [d for entry in loaded for d in entry.diagnostics if d.severity == "error"]:
        raise Refusal(*dict.fromkeys(errors))
    return [entry.recipe for entry in loaded if entry.recipe]


def check(recipe: PathLike, *, cluster: PathLike | None = None, edits: Sequence[str] = ()) -> list[Diagnostic]:
    """Return the diagnostics of every variant. Errors in the recipe are among them, and are not raised."""
    planned = plan_all([os.fspath(recipe)], load_site(_text(cluster)), edits=parse_edits(edits), guess_local=False)
    return list(dict.fromkeys(diagnostic for topology in planned for diagnostic in topology.diagnostics))


def plan_recipe(
    recipe: PathLike,
    *,
    cluster: PathLike | None = None,
    output: PathLike | None = None,
    edits: Sequence[str] = (),
    local: bool = False,
    rehearse: bool = False,
    serve_only: bool = False,
) -> list[Topology]:
    """Return the topologies that `dry-run` shows, each with its `status`, `plan` and `diagnostics`."""
    site = load_site(_text(cluster), _text(output))
    return list(plan_all([os.fspath(recipe)], site, Mode(local, rehearse, serve_only), parse_edits(edits)))


def launch(topologies: Iterable[Topology], *, tags: Sequence[str] = (), preflight: bool = True) -> list[Job]:
    """Start a job for each topology that is not skipped, and return at once. Local runs end with this process.

    If any topology has an error, this raises Refusal and starts nothing. If Slurm refuses a later job, the Refusal's
    message has the ids of the earlier ones, which go on.
    """
    started: list[Job] = []
    for topology in launching.launchable(list(topologies), preflight)[0]:
        try:
            started.append(Job(launching.launch(topology, tags)))
        except Refusal as error:
            if started:
                error.args = (f"{error}\nalready submitted: {' '.join(job.job_id for job in started)}",)
            raise
    return started


class Job(submitit.Job[Status]):
    """A submitit job: `done`, `wait`, `cancel`, `state`, and `result`, which is its final Status. It can be awaited.

    `result` raises submitit's FailedJobError, with the cause, unless the job succeeded.
    """

    def __init__(self, job: jobs.Job) -> None:
        self._job = job
        super().__init__(job.run.path, job.run.job_id)

    def status(self) -> Status:
        """Return what `pdctl status` shows."""
        self._poll()
        return self._job.status()

    @property
    def state(self) -> str:
        return self.get_info()["State"]

    def get_info(self, mode: str = "force") -> dict[str, str]:
        names = {"pending": "PENDING", "succeeded": "COMPLETED", "failed": "FAILED", "cancelled": "CANCELLED"}
        return {"JobID": self.job_id, "State": names.get(self.status().state, "RUNNING")}

    def done(self, force_check: bool = False) -> bool:
        self._poll()
        return self._job.is_over()

    def cancel(self, check: bool = True) -> None:
        self._poll()
        if self._job.can_be_cancelled():
            self._job.cancel()

    def exception(self) -> FailedJobError | None:
        self.wait()
        status = self._job.status()
        if status.state == "succeeded":
            return None
        return FailedJobError("\n".join([f"job {self.job_id} {status.state}", *describe_cause(status.cause)]))

    def results(self) -> list[Status]:
        if error := self.exception():
            raise error
        return [self._job.status()]

    def stdout(self) -> str:
        """Return the job's own log."""
        return self._job.run.job_log.read_text(encoding="utf-8", errors="replace")

    def __await__(self) -> Generator[Any, None, Status]:
        return self.awaitable().result().__await__()

    def _register_in_watcher(self) -> None:
        """The job that this wraps has done so."""

    def _poll(self) -> None:
        jobs.poll([self._job])


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)
