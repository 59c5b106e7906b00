"""The login node's side of `bench` and `update`: from a running job and a change to a checked request for it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence

from launcher.checks import Checker
from launcher.compiler.build import Mode, RunningPlan
from launcher.diagnostics import Diagnostic, choose_from, refusal
from launcher.holes import T
from launcher.jobs.history import History
from launcher.jobs.job import Job
from launcher.jobs.metadata import tags_in
from launcher.jobs.requests import NEW_JOB, running
from launcher.pipeline import Topology, plan_one
from launcher.plan import Plan
from launcher.recipe import variants, yamlfile
from launcher.recipe.document import Map, dotted, rewritten
from launcher.recipe.edits import Edit, apply_edits
from launcher.recipe.load import Loaded, load, load_document, load_yaml, split_selector
from launcher.recipe.source import Source
from launcher.results.provenance import record_in
from launcher.runtime.diagnose import Failure
from launcher.runtime.live.changes import Changes, deployment_of, of_one_model
from launcher.runtime.live.requests import Request
from launcher.runtime.provenance import model_change
from launcher.secrets import find_secrets
from launcher.submit.launch import launchable
from launcher.submit.origin import Carriers, carriers_of, site_of
from launcher.submit.outputs import with_records
from launcher.values import Value, replace

#: The keys that `bench` may change, since they leave the deployment as it is.
OF_A_BENCHMARK = ("benchmark", "name", "post_eval")
#: These are for the next benchmark, or for its record.
_RECORDED = (*OF_A_BENCHMARK, "identity", "setup_script")
#: Warnings about what to ask of Slurm, which is settled by now.
OF_THE_QUEUE = ("idle-nodes", "segment", "time-limit")


class Prepared(Value):
    request: Request
    warnings: list[Diagnostic]
    #: For an update: what it would do, and whether it would do anything at all.
    changes: Changes | None = None
    is_needed: bool = True


def prepare_update(
    job: Job,
    file: str | None,
    edits: Sequence[Edit],
    cluster: str | None = None,
    restart: Sequence[str] = (),
    is_urgent: bool = False,
    base: int | None = None,
) -> Prepared:
    """Raises Refusal, and then nothing has changed. With a `base` revision, an edit may have no effect."""
    live = running(job, "update")
    current = job.plan()
    # With no good revision, each update builds on the last, so that mistakes can be mended one at a time.
    revision = Revision(job, live, base or live.good_revision or live.revision, cluster)
    loaded = revision.edited(edits, file)
    mode = replace(revision.mode, serve_only=not job.plan(1).benchmark.until)
    plan, warnings = revision.compile(loaded, mode, current)
    _refuse_idle_edits(revision, file, () if base else edits, mode, current)
    known = [label for p in deployment_of(plan) for label in (p.name, p.worker or p.name, p.role)]
    for name in restart:
        if name not in known:
            raise refusal("no-such-process", f"the job has no process or role {name}", choose_from(name, known))
    if _of_slurm(plan) != _of_slurm(current) and not (plan.local or current.job.allocation):
        message = "the job's time limit, partition and other sbatch options stay as they were at its launch"
        warnings.append(loaded.source.warning("no-effect", ("slurm",), message, f"to change them, {NEW_JOB}"))
    plan = replace(plan, job=replace(current.job, retries=0))
    running_record = record_in(job.run.revision(live.revision))
    of_model = model_change(running_record, json.loads(plan.provenance))
    try:
        change = of_one_model(current, live.alive(current), plan, restart, of_model, live.lost_nodes)
    except Failure as failure:
        raise loaded.source.refused(
            "model-changed", ("model", "path"), failure.cause.message, failure.cause.fix
        ) from None
    is_needed = bool(change.stop or change.start or live.down or plan.origin != current.origin)
    return Prepared(Request("update", live.revision, plan, tuple(restart), is_urgent), warnings, change, is_needed)


def _refuse_idle_edits(base: Revision, file: str | None, edits: Sequence[Edit], mode: Mode, current: Plan) -> None:
    """Raises Refusal for an edit that changes the recipe, and nothing that the job runs, measures or records."""

    def effect(chosen: Sequence[Edit]) -> tuple[object, object]:
        topology = base.plan(base.edited(chosen, file), mode, current)[0]
        plan = topology.plan and replace(topology.plan, job=current.job)
        return topology.loaded.recipe, plan

    # Standard input cannot be read twice.
    for edit in (edit for edit in edits if edit.path[0] not in _RECORDED and file != "-"):
        # Edits of one block may have the same effect, each by itself.
        (recipe, plan), (other, without) = effect(edits), effect([e for e in edits if e.path[:2] != edit.path[:2]])
        if recipe != other and plan == without and edit.path[:2] != ("model", "precision"):
            message = f"{dotted(edit.path)} changes nothing in a job that is running"
            raise refusal("no-effect", message, f"leave it out, or {NEW_JOB}")


def serving(job: Job, command: str) -> History:
    """Return the history of a job that takes `command`, and whose deployment is up. Raises Refusal."""
    live = running(job, command)
    if live.down:
        message = f"the deployment of job {job.id} is down: {live.down.get('message')}"
        raise refusal("not-serving", message, f"mend it with pdctl update {job.id}")
    return live


def prepare_bench(job: Job, file: str | None, edits: Sequence[Edit]) -> Prepared:
    """Raises Refusal, and then nothing has changed."""
    live = serving(job, "bench")
    if edit := next((edit for edit in edits if edit.path[0] not in OF_A_BENCHMARK), None):
        message = f"{dotted(edit.path)} is a setting of the deployment, and bench leaves that as it is"
        raise refusal("edit", message, f"change it with pdctl update {job.id}, and then run bench")
    base, current = Revision(job, live, live.revision, None), job.plan()
    loaded, notes = base.with_benchmark_of(file, edits) if file else (base.edited(edits), [])
    mode = replace(base.mode, is_later=True)
    plan, warnings = base.compile(loaded, mode, current)
    if not any(step.is_load for step in plan.steps):
        fix = "give one with -f RECIPE, or with --set benchmark.type=sa-bench and its other keys"
        raise loaded.source.refused("benchmark", ("benchmark",), "the recipe has no benchmark to run", fix)
    if (plan.workers, plan.url) != (current.workers, current.url):
        message = "with this benchmark, or with the cluster file as it is now, the workers would be placed otherwise"
        raise loaded.source.refused("placement", ("benchmark",), message, "run pdctl update first")
    # What holds for the deployment was said when it was launched.
    known = {d.message for d in base.plan(base.edited(()), replace(mode, serve_only=True), current)[0].diagnostics}
    warnings = [*notes, *(warning for warning in warnings if warning.message not in known)]
    return Prepared(Request("bench", live.revision, replace(plan, job=current.job)), warnings)


class Revision:
    """The recipe of one of a job's revisions, and all else that compiling it again needs."""

    def __init__(self, job: Job, live: History, revision: int, cluster: str | None) -> None:
        plan = job.plan(revision)
        assert plan.origin
        self._lost = live.lost_nodes
        self._job, self.site = job, site_of(plan.origin, plan, cluster)
        # The lock file has the same lines, so errors can point into it.
        self._file = yamlfile.parse(plan.origin.recipe, str(job.run.revision(revision).lock_file))
        kept = plan.job.keep_seconds
        self.mode = Mode(plan.local, plan.rehearsal, other_ports=live.has_other_ports, keep_seconds=kept)

    @property
    def recipe(self) -> Map:
        """As it is written, with stand-ins for its secrets."""
        root: Map = self._file.root
        return root

    def edited(self, edits: Sequence[Edit], file: str | None = None) -> Loaded:
        """Return its recipe, or the one in `file`, with the edits."""
        return _only(list(load(file, edits) if file else load_yaml(self._file, None, edits)), file or self._file.name)

    def with_benchmark_of(self, argument: str, edits: Sequence[Edit]) -> tuple[Loaded, list[Diagnostic]]:
        """Return the job's recipe with the benchmark of a file, which need have nothing else."""
        name, selector = split_selector(argument)
        file = yamlfile.read(name)
        source = Source(name, file.text, file.root if isinstance(file.root, Map) else Map())
        source = replace(source, secrets=find_secrets(source.document))
        theirs = _only(list(variants.expand(source, selector)[0]), argument, ", or compare them with --vary").document
        if not theirs.get("benchmark"):
            raise source.refused("benchmark", (), "the file has no benchmark", "add a `benchmark:` block")
        ours = rewritten(self._file.root, lambda value, mark: (value, mark._replace(line=None)))
        differing = [key for key in theirs if key not in (*OF_A_BENCHMARK, "schema") and _differs(theirs, ours, key)]
        message = f"only the file's benchmark is used: its {', '.join(differing)} would change the running deployment"
        fix = f"to run it with those, first run pdctl update {self._job.id} -f {argument}"
        notes = [source.warning("no-effect", (differing[0],), message, fix)] if differing else []
        # A variant is given a name even if its file has none.
        is_named = any("name" in part for part in (source.document, source.document.get("base") or ()))
        for key in (key for key in OF_A_BENCHMARK if key in theirs and (key != "name" or is_named)):
            ours.put(key, theirs[key], theirs.marks[key])
        document = apply_edits(ours, edits)
        # The deployment's own `pdctl: ignore` comments still hold.
        text = "\n".join([file.text, *(line for line in self._file.text.split("\n") if line.startswith("# pdctl:"))])
        return load_document(Source(name, text, document, secrets=find_secrets(document))), notes

    def plan(
        self, loaded: Loaded, mode: Mode, current: Plan, checker: Checker | None = None
    ) -> tuple[Topology, Carriers]:
        carriers = carriers_of(self._job.run, loaded.source, self.site, self._file.text)
        earlier = RunningPlan(current, tuple(carriers), self._lost)
        return plan_one(loaded, self.site, replace(mode, earlier=earlier), checker=checker), carriers

    def compile(self, loaded: Loaded, mode: Mode, current: Plan) -> tuple[Plan, list[Diagnostic]]:
        """Run every check that a launch would. Raises Refusal."""
        topology, carriers = self.plan(loaded, mode, current)
        warnings = [d for d in launchable([topology], look=True, is_queued=False)[1] if d.code not in OF_THE_QUEUE]
        assert topology.plan
        for directory in topology.plan.directories:
            os.makedirs(directory, exist_ok=True)
        return with_records(topology, topology.plan, carriers, tags_in(self._job.metadata), is_request=True), warnings


def _only(found: list[T], name: str, other_fix: str = "") -> T:
    if len(found) != 1:
        message = f"it describes {len(found):,} topologies, and a job runs one"
        raise refusal("selector", message, f"choose one with FILE:SELECTOR{other_fix}; pdctl dry-run lists them", name)
    return found[0]


def _of_slurm(plan: Plan) -> set[str]:
    """Return the sbatch options that a recipe chooses, and that do not follow from its workers."""
    derived = ("--job-name", "--nodes", "--ntasks", "--segment", "--exclude", "--cpus-per-task", "--gres", "--gpus")
    return {str(option) for option in plan.job.components[0].options if not str(option).startswith(derived)}


def _differs(theirs: Map, ours: Map, key: str) -> bool:
    """The job's recipe has stand-ins for its secrets, so blocks that have any are not compared."""
    return theirs[key] != ours.get(key) and not find_secrets({key: theirs[key]})
