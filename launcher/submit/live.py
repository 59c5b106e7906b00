"""The login node's side of `bench` and `update`: from a running job and a change to a checked request for it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from launcher.compiler.build import Mode, RunningPlan
from launcher.diagnostics import Diagnostic, Refusal, choose_from, refusal
from launcher.pipeline import Topology, plan_one
from launcher.plan import Plan
from launcher.recipe import variants, yamlfile
from launcher.recipe.document import Map, dotted, rewritten
from launcher.recipe.edits import Edit, apply_edits
from launcher.recipe.load import Loaded, load, load_document, load_yaml, split_selector
from launcher.recipe.source import Source
from launcher.results.live import Live, live_state
from launcher.results.points import read_plan
from launcher.results.status import tags_in
from launcher.runtime.live.changes import Changes, changes, deployment_of
from launcher.runtime.live.requests import Request
from launcher.secrets import find_secrets
from launcher.submit.job import Job
from launcher.submit.launch import launchable
from launcher.submit.origin import Carriers, carriers_of, origin_of, site_of, stamps_of
from launcher.submit.outputs import for_a_live_job, with_records

T = TypeVar("T")

#: The keys that `bench` may change, since they leave the deployment as it is.
_OF_A_BENCHMARK = ("benchmark", "name", "post_eval")
#: Warnings about what to ask of Slurm, which is settled by now.
_OF_THE_QUEUE = ("idle-nodes", "segment", "time-limit")
_NEW_JOB = "start a new job with pdctl launch"


@dataclass(frozen=True)
class Prepared:
    request: Request
    warnings: list[Diagnostic]
    #: For an update: what it would do, and whether it would do anything at all.
    changes: Changes | None = None
    is_needed: bool = True


def running(job: Job, command: str) -> Live:
    """Return the state of a job that can take `command` from this user now. Raises Refusal if it cannot."""
    status, live, name = job.status(), live_state(job.events()), f"job {job.run.job_id}"
    if job.folder.presence != "here":
        raise refusal("unreadable", f"{job.run.path} cannot be read", f"run pdctl status {job.run.job_id}")
    if status.state == "pending":
        raise refusal("not-serving", f"{name} has not started", f"run pdctl wait {job.run.job_id} --ready first")
    if status.has_ended or live.is_ending:
        raise refusal("not-serving", f"{name} has ended", f"{_NEW_JOB}; with --keep TIME it stays for more work")
    if not live.can:
        raise refusal("older-job", f"{name} was started by an older pdctl, which has no {command}", _NEW_JOB)
    if command not in live.can:
        message = f"{name} ends with its benchmark, and takes no requests"
        raise refusal("not-kept", message, "launch it with --keep TIME or --serve-only")
    if os.stat(job.run.events).st_uid != os.geteuid():
        raise refusal("not-owner", f"{name} is another user's, and only its owner can use {command}", _NEW_JOB)
    return live


def plan_in_force(job: Job, live: Live, revision: int | None = None) -> Plan:
    """Return the Plan of a revision, by default the current one. Raises Refusal."""
    run = job.run.revision(revision or live.revision)
    if not (plan := read_plan(run.path)):
        raise refusal("no-plan", f"cannot read the job's plan, {run.plan}", _NEW_JOB)
    if live.has_other_ports and plan.with_other_ports:
        return replace(plan.with_other_ports, components=plan.components, survey=plan.survey)
    return replace(plan, with_other_ports=None)


def prepare_update(
    job: Job,
    file: str | None,
    edits: Sequence[Edit],
    cluster: str | None = None,
    restart: Sequence[str] = (),
    is_urgent: bool = False,
) -> Prepared:
    """Raises Refusal, and then nothing has changed."""
    live = running(job, "update")
    current = plan_in_force(job, live)
    # With no good revision, each update builds on the last, so that mistakes can be mended one at a time.
    base = _Base(job, live, live.good_revision or live.revision, cluster)
    loaded = _only(list(load(file, edits)), file) if file else base.edited(edits)
    mode = replace(base.mode, serve_only=not plan_in_force(job, live, 1).until)
    topology, plan, carriers, warnings = base.compile(loaded, mode, current)
    plan = replace(plan, origin=origin_of(topology, carriers), stamps=stamps_of(topology, plan))
    known = [label for p in deployment_of(plan) for label in (p.name, p.worker or p.name, p.role)]
    for name in restart:
        if name not in known:
            raise refusal("no-such-process", f"the job has no process or role {name}", choose_from(name, known))
    if _of_slurm(plan) != _of_slurm(current) and not (plan.local or current.allocation):
        message = "the job's time limit, partition and other sbatch options stay as they were at its launch"
        warnings.append(loaded.source.warning("no-effect", ("slurm",), message, f"to change them, {_NEW_JOB}"))
    plan = replace(plan, components=current.components, allocation=current.allocation)
    change = changes(current, live.alive(current), plan, restart)
    is_needed = bool(change.stop or change.start or live.down or plan.origin != current.origin)
    return Prepared(Request("update", live.revision, plan, tuple(restart), is_urgent), warnings, change, is_needed)


def prepare_bench(job: Job, file: str | None, edits: Sequence[Edit]) -> Prepared:
    """Raises Refusal, and then nothing has changed."""
    live = running(job, "bench")
    if live.down:
        message = f"the deployment of job {job.run.job_id} is down: {live.down.get('message')}"
        raise refusal("not-serving", message, f"mend it with pdctl update {job.run.job_id}")
    if edit := next((edit for edit in edits if edit.path[0] not in _OF_A_BENCHMARK), None):
        message = f"{dotted(edit.path)} is a setting of the deployment, and bench leaves that as it is"
        raise refusal("edit", message, f"change it with pdctl update {job.run.job_id}, and then run bench")
    base, current = _Base(job, live, live.revision, None), plan_in_force(job, live)
    loaded, notes = base.with_benchmark_of(file, edits) if file else (base.edited(edits), [])
    mode = replace(base.mode, is_later=True)
    _, plan, _, warnings = base.compile(loaded, mode, current)
    if not any(process.role in ("benchmark", "eval") for process in plan.processes):
        fix = "give one with -f RECIPE, or with --set benchmark.type=sa-bench and its other keys"
        raise Refusal(loaded.source.error("benchmark", ("benchmark",), "the recipe has no benchmark to run", fix))
    if (plan.workers, plan.url) != (current.workers, current.url):
        message = "with this benchmark, or with the cluster file as it is now, the workers would be placed otherwise"
        raise Refusal(loaded.source.error("placement", ("benchmark",), message, "run pdctl update first"))
    # What holds for the deployment was said when it was launched.
    known = {d.message for d in base.plan(base.edited(()), replace(mode, serve_only=True), current)[0].diagnostics}
    warnings = [*notes, *(warning for warning in warnings if warning.message not in known)]
    return Prepared(Request("bench", live.revision, replace(plan, components=current.components)), warnings)


class _Base:
    """The recipe of one of a job's revisions, and all else that compiling it again needs."""

    def __init__(self, job: Job, live: Live, revision: int, cluster: str | None) -> None:
        plan = plan_in_force(job, live, revision)
        assert plan.origin
        self._job, self._site = job, site_of(plan.origin, plan, cluster)
        # The lock file has the same lines, so errors can point into it.
        self._file = yamlfile.parse(plan.origin.recipe, str(job.run.revision(revision).lock_file))
        self.mode = Mode(plan.local, plan.rehearsal, other_ports=live.has_other_ports, keep_seconds=plan.keep_seconds)

    def edited(self, edits: Sequence[Edit]) -> Loaded:
        return _only(list(load_yaml(self._file, None, edits)), self._file.name)

    def with_benchmark_of(self, argument: str, edits: Sequence[Edit]) -> tuple[Loaded, list[Diagnostic]]:
        """Return the job's recipe with the benchmark of a file, which need have nothing else."""
        name, selector = split_selector(argument)
        file = yamlfile.read(name)
        source = Source(name, file.text, file.root if isinstance(file.root, Map) else Map())
        source = replace(source, secrets=find_secrets(source.document))
        theirs = _only(list(variants.expand(source, selector)[0]), argument).document
        if not theirs.get("benchmark"):
            raise Refusal(source.error("benchmark", (), "the file has no benchmark", "add a `benchmark:` block"))
        ours = rewritten(self._file.root, lambda value, mark: (value, mark._replace(line=None)))
        differing = [key for key in theirs if key not in (*_OF_A_BENCHMARK, "schema") and _differs(theirs, ours, key)]
        message = f"only the file's benchmark is used: its {', '.join(differing)} would change the running deployment"
        fix = f"to run it with those, first run pdctl update {self._job.run.job_id} -f {argument}"
        notes = [source.warning("no-effect", (differing[0],), message, fix)] if differing else []
        # A variant is given a name even if its file has none.
        is_named = any("name" in part for part in (source.document, source.document.get("base") or ()))
        for key in (key for key in _OF_A_BENCHMARK if key in theirs and (key != "name" or is_named)):
            ours.put(key, theirs[key], theirs.marks[key])
        document = apply_edits(ours, edits)
        # The deployment's own `pdctl: ignore` comments still hold.
        text = "\n".join([file.text, *(line for line in self._file.text.split("\n") if line.startswith("# pdctl:"))])
        return load_document(Source(name, text, document, secrets=find_secrets(document))), notes

    def plan(self, loaded: Loaded, mode: Mode, current: Plan) -> tuple[Topology, Carriers]:
        carriers = carriers_of(self._job.run, loaded.source, self._site, self._file.text)
        return plan_one(loaded, self._site, replace(mode, earlier=RunningPlan(current, tuple(carriers)))), carriers

    def compile(self, loaded: Loaded, mode: Mode, current: Plan) -> tuple[Topology, Plan, Carriers, list[Diagnostic]]:
        """Run every check that a launch would. Raises Refusal."""
        topology, carriers = self.plan(loaded, mode, current)
        warnings = [d for d in launchable([topology], look=True, is_queued=False)[1] if d.code not in _OF_THE_QUEUE]
        assert topology.plan
        for directory in topology.plan.directories:
            os.makedirs(directory, exist_ok=True)
        tags = tags_in(self._job.metadata)
        plan = with_records(topology, for_a_live_job(topology, topology.plan, carriers, tags), tags)
        return topology, plan, carriers, warnings


def _only(found: list[T], name: str) -> T:
    if len(found) != 1:
        message = f"it describes {len(found):,} topologies, and a job runs one"
        raise refusal("selector", message, "choose one with FILE:SELECTOR; pdctl dry-run lists them", name)
    return found[0]


def _of_slurm(plan: Plan) -> set[str]:
    """Return the sbatch options that a recipe chooses, and that do not follow from its workers."""
    derived = ("--job-name", "--nodes", "--ntasks", "--segment", "--exclude", "--cpus-per-task", "--gres", "--gpus")
    return {str(option) for option in plan.components[0].options if not str(option).startswith(derived)}


def _differs(theirs: Map, ours: Map, key: str) -> bool:
    """The job's recipe has stand-ins for its secrets, so blocks that have any are not compared."""
    return theirs[key] != ours.get(key) and not find_secrets({key: theirs[key]})
