"""What an earlier job, pdctl's or srtctl's, shows of a model: the sizes of its pools, and its speeds."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from launcher.compiler.build import Build, Mode
from launcher.compiler.layout import place
from launcher.diagnostics import refusal
from launcher.engines.base import RoleConfig
from launcher.engines.sglang.capacity import capacity, shape_of
from launcher.engines.sglang.config import SglangConfig
from launcher.engines.sglang.logged_pools import logged_pools
from launcher.jobs.find import find_job
from launcher.measure.cache_use import HIT_RATE
from launcher.measure.point import Point
from launcher.recipe.cluster import Site
from launcher.recipe.model_files import Model
from launcher.results.caches import with_cache_use
from launcher.results.collect import points_of
from launcher.results.runs import Run, runs_of
from launcher.runtime.rundir import RunDir
from launcher.sizing.capacity import Capacity, LoggedPools, UnknownCapacity
from launcher.sizing.fit import PrefillLoad, fitted_times
from launcher.sizing.system import Speeds

#: A worker logs its pools within so many bytes.
_LOG_HEAD = 16 << 20
#: Measured speeds may be off by this factor at another load; by more if the fit is loose or the workers differ.
_DOUBT, _LARGE_DOUBT = 1.5, 2.5


class EarlierJob:
    """Its latest revision. Raises Refusal if the folder is no job's."""

    def __init__(self, folder: Path, site: Site) -> None:
        runs = runs_of(folder)
        self.id, revision = runs[0].job_id, runs[0].history.revision
        self._logs = runs[0].logs
        loaded = (Run(RunDir(folder, "").revision(revision).path, self._logs) if revision > 1 else runs[0]).loaded
        if not (loaded and loaded.recipe):
            raise refusal("like", f"{folder} has no recipe that can be read", "give --like a job's id or directory")
        layout = place(loaded.recipe, site.cluster, loaded.source)
        self.build = Build(loaded.recipe, loaded.source, site, Mode(), layout)
        self._runs = [run for run in runs if run.revision == max(revision, 1)]

    @staticmethod
    def named(name: str, site: Site) -> "EarlierJob":
        """`name` is a job's id or its directory."""
        is_folder = Path(name, "logs").is_dir()
        return EarlierJob(Path(name).resolve() if is_folder else find_job(name, site.output_root).run.path, site)

    def refuse_other_model(self, build: Build) -> None:
        theirs, ours = ((one.recipe.model.path, one.served_name) for one in (self.build, build))
        if theirs[0] != ours[0] and theirs[1] != ours[1]:
            message = f"job {self.id} served {theirs[0]}, and this recipe serves {ours[0]}"
            raise build.source.refused("like", ("model", "path"), message, "give --like a job of the same model")

    def capacity_of(self, role: SglangConfig, model: Model | None) -> Capacity | UnknownCapacity:
        """Take it from a worker of the same shape, of the same role if there is one. Otherwise work it out."""
        others = sorted(self.build.roles.values(), key=lambda other: other.name != role.name)
        alike = [other for other in others if isinstance(other, SglangConfig) and shape_of(other) == shape_of(role)]
        why = f"has no worker with the GPUs, parallel sizes, KV type and speculation of {role.name}"
        for other in alike:
            logged, limit = self._logged(other), other.tokens("max-total-tokens")
            if not logged:
                why = f"has no log in which {other.name} tells of its pools"
            elif (
                limit
                and logged.tokens > limit - max(logged.page, 1)
                and not 0 < role.tokens("max-total-tokens") <= limit
            ):
                why = f"was held to max-total-tokens {limit}"
            else:
                # If both leave the fraction to SGLang, it is taken to choose the same again.
                is_same = other.name == role.name and not (other.memory_fraction or role.memory_fraction)
                return capacity(role, model, logged._replace(fraction=0) if is_same else logged)
        if isinstance(own := capacity(role, model), Capacity):
            note = f"The pools of {role.name} are worked out, since job {self.id} {why}"
            return own._replace(assumptions=(note, *own.assumptions))
        return own._replace(why=f"{own.why}, and job {self.id} {why}")

    def _logged(self, role: RoleConfig) -> LoggedPools | None:
        return next(filter(None, map(logged_pools, _heads(self._logs, role.name))), None)

    def speeds_of(self, role: RoleConfig) -> Speeds | None:
        """Return None if it measured no point."""
        theirs = self.build.reader
        points = [with_cache_use(run, point) for run in self._runs for point in points_of(run) if point.steers]
        points = [
            point for point in points if point.metrics.get("mean_ttft") and point.result.get("total_input_tokens")
        ]
        if not (theirs and points) or theirs.engine.is_simulated:
            return None
        times = fitted_times([_load_of(point, len(theirs.workers) * theirs.cache_count) for point in points])
        tpots = [point.metrics["median_tpot"] for point in points if "median_tpot" in point.metrics]
        rate = theirs.cache_count / times.per_token * role.gpus / theirs.gpus
        doubt = _DOUBT if times.is_firm and role.gpus == theirs.gpus else _LARGE_DOUBT
        return Speeds(rate, times.overhead, min(tpots, default=0), doubt)


def _heads(logs: Path, role: str) -> Iterator[str]:
    for path in sorted(logs.glob(f"*_{role}_w0.out")):
        with contextlib.suppress(OSError), open(path, "rb") as stream:
            yield stream.read(_LOG_HEAD).decode("utf-8", "replace")


def _load_of(point: Point, caches: int) -> PrefillLoad:
    completed = point.result.get("completed") or 1
    computed = point.result["total_input_tokens"] * (1 - point.metrics.get(HIT_RATE, 0)) / completed
    rate = completed / (point.result.get("duration") or 1) / caches
    return PrefillLoad(rate, max(computed, 1), point.metrics["mean_ttft"])
