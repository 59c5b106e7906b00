"""Compiles and checks every combination before any is tried, and works out what a step between two would restart."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from launcher.advice.settings import edits_of
from launcher.checks import Checker
from launcher.diagnostics import Diagnostic, Refusal, errors_in, refusal
from launcher.engines.base import RoleConfig, Ways
from launcher.jobs.job import Job
from launcher.pipeline import Topology
from launcher.plan import Plan
from launcher.recipe.document import Path, dotted
from launcher.recipe.edits import Edit
from launcher.runtime.live.changes import deployment_of, fingerprint
from launcher.secrets import find_secrets
from launcher.submit.live import OF_A_BENCHMARK, OF_THE_QUEUE, Revision, serving
from launcher.submit.origin import stand_ins_in
from launcher.submit.preflight import obstacles
from launcher.tune.vary.combinations import combinations_of, edit_of
from launcher.tune.vary.journal import Combination, StoredEdit, Variation
from launcher.values import replace

#: A flag that follows another may be followed in turn.
_ROUNDS = 3
_NOT_A_FLAG = ("unknown-flag", "removed-flag")


class Checks:
    def __init__(self, job: Job, file: str | None, edits: Sequence[Edit]) -> None:
        """`file` and `edits` give the benchmark. Raises Refusal."""
        live = serving(job, "update")
        if edit := next((edit for edit in edits if edit.path[0] not in OF_A_BENCHMARK), None):
            message = f"{dotted(edit.path)} is a setting of the deployment, and --set takes those of the benchmark"
            raise refusal("edit", message, f"give it with --vary, or change it with pdctl update {job.id}")
        self._revision, self._current = live.revision, job.plan()
        self._base, self._common = Revision(job, live, live.revision, None), tuple(edits)
        self._mode, self._checker = replace(self._base.mode, is_later=True), Checker(self._base.site)
        self.warnings: dict[str, Diagnostic] = {}
        if file:
            loaded, notes = self._base.with_benchmark_of(file, edits)
            assert loaded.written is not None
            self._common = (edit_of(("benchmark",), loaded.written["benchmark"]),)
            self.warnings = {note.message: note for note in notes}
        self._found = self._planned(())
        if errors := errors_in(self._found.diagnostics):
            raise Refusal(*errors)

    def variation(self, arguments: Sequence[str]) -> Variation:
        """Raises Refusal unless at least two combinations can run."""
        self._refuse_benchmark()
        wanted = combinations_of(arguments, self._base.recipe)
        for edit in {str(edit): edit for edits in (self._common, *wanted) for edit in edits}.values():
            if not all(map(stand_ins_in, find_secrets({str(edit.path[-1]): edit.value}))):
                message = f"{dotted(edit.path)} holds a secret, and pdctl writes none into a file"
                raise refusal("new-secret", message, "put it into the job's recipe, and leave it out here")
        checked = [self._checked(edits) for edits in wanted]
        combinations = tuple(combination for combination, _ in checked)
        if sum(not combination.refused for combination in combinations) < 2:
            raise Refusal(*{error.message: error for _, error in checked if error}.values())
        keys = tuple(dotted(edit.path) for edit in wanted[0])
        _refuse_idle_keys(keys, combinations)
        assert self._found.plan
        common = tuple(map(StoredEdit.of, self._common))
        return Variation(self._revision, keys, combinations, common, _parts_of(self._found.plan))

    def _refuse_benchmark(self) -> None:
        found, source = self._found, self._found.loaded.source
        if found.later:
            message = "the recipe has a list of benchmarks, and the settings are ranked by one"
            raise source.refused("benchmark", ("benchmark",), message, "give one with -f FILE")
        if not (found.plan and any(step.is_load for step in found.plan.steps) and found.build.workload.measures_speed):
            message = "the recipe has no benchmark that measures speed, by which to rank the settings"
            fix = "give one with -f RECIPE, or with --set benchmark.type=sa-bench and its other keys"
            raise source.refused("benchmark", ("benchmark",), message, fix)

    def _planned(self, edits: Sequence[Edit]) -> Topology:
        loaded = self._base.edited((*self._common, *edits))
        return self._base.plan(loaded, self._mode, self._current, self._checker)[0]

    def _checked(self, varied: tuple[Edit, ...]) -> tuple[Combination, Diagnostic | None]:
        values, followers = tuple(edit.raw for edit in varied), tuple[Edit, ...]()
        try:
            topology = self._planned(varied)
            for _ in range(_ROUNDS):
                if not (more := self._following(topology, (*varied, *followers))):
                    break
                topology = self._planned((*varied, *(followers := (*followers, *more))))
            said = obstacles(topology, self._base.site.cluster.preflight)
        except Refusal as error:
            said = list(error.diagnostics)
        edits = tuple(map(StoredEdit.of, (*varied, *followers)))
        if errors := errors_in(said):
            return Combination(values, edits, refused=errors[0].message), errors[0]
        known = {d.message for d in self._found.diagnostics}
        for warning in (d for d in said if d.severity == "warning" and d.code not in OF_THE_QUEUE):
            self.warnings |= {} if warning.message in known else {warning.message: warning}
        assert topology.plan
        return Combination(values, edits, _parts_of(topology.plan)), None

    def _following(self, topology: Topology, edits: Sequence[Edit]) -> tuple[Edit, ...]:
        """Return the edits that must go with these. None is of a key that these set themselves."""
        spell, changed = topology.loaded.source.spell, {dotted(edit.path) for edit in edits}
        for ways in _followers(list(topology.build.roles.values()) if topology.plan else (), spell, changed):
            for settings in ways:
                more = edits_of(
                    topology, {path: value for path, value in settings.items() if spell(path) not in changed}
                )
                # Releases spell some flags differently.
                said = self._planned((*edits, *more)).diagnostics if more and ways[1:] else ()
                if more and not any(d.code in _NOT_A_FLAG and str(more[0].path[-1]) in d.message for d in said):
                    return more
        return ()


def _followers(roles: Sequence[RoleConfig], spell: Callable[[Path], str], changed: set[str]) -> Iterator[Ways]:
    for role in roles:
        names = {role.usual_name(flag.key) for flag in role.written if spell(flag.path) in changed}
        for other in (other for other in roles if other is not role and other.engine == role.engine):
            for name in names.intersection(role.engine.shared_flags):
                yield [{(*other.block, other.key(name)): role.get(name)}] * (other.get(name) != role.get(name))
        for follower in role.engine.followers if names else ():
            yield follower(role, names)


def _parts_of(plan: Plan) -> dict[str, tuple[int, str]]:
    """Return each role's GPUs, and a digest that differs if its processes would restart."""
    steps = {step.name: step for step in deployment_of(plan)}

    @cache
    def digest(name: str) -> str:
        step = steps[name]
        leaders = [*step.after, *(other.name for other in steps.values() if other.role == step.restarts_with)]
        text = repr((fingerprint(plan, step), [digest(other) for other in leaders if other in steps]))
        return hashlib.sha256(text.encode()).hexdigest()

    parts = {}
    for role in dict.fromkeys(step.role for step in steps.values()):
        own = "".join(digest(step.name) for step in steps.values() if step.role == role)
        gpus = sum(worker.gpu_count for worker in plan.workers if worker.role == role)
        parts[role] = gpus, hashlib.sha256(own.encode()).hexdigest()[:10]
    return parts


def _refuse_idle_keys(keys: Sequence[str], combinations: Sequence[Combination]) -> None:
    """Raises Refusal for a key whose values all give the same deployment, since noise would then pick its best."""
    for index, key in enumerate(keys):
        groups: dict[object, list[object]] = {}
        for one in (one for one in combinations if not one.refused):
            groups.setdefault((*one.values[:index], *one.values[index + 1 :]), []).append(one.parts)
        compared = [parts for parts in groups.values() if parts[1:]]
        if compared and not key.startswith("benchmark") and all(own == parts[0] for parts in compared for own in parts):
            raise refusal("no-effect", f"{key} changes nothing in a job that is running", "leave it out")
