"""Fills a job's output directory, or for a harness that calls `sbatch` itself, a folder that the job copies."""

import json
import os
import shlex
import shutil
import stat
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.checks.capacity import forecaster_for, outlook_for
from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import refusal
from launcher.holes import parts_of
from launcher.measure.auto import PREDICTED_SESSIONS
from launcher.pipeline import Topology
from launcher.plan import ROLES, Plan, PredictedHits
from launcher.recipe.document import Map
from launcher.recipe.lines import settings_in
from launcher.recipe.load import Loaded
from launcher.recipe.source import ignore_comment
from launcher.recipe.variants import file_suffix
from launcher.recipe.writer import write
from launcher.runtime.provenance import as_json, with_lock
from launcher.runtime.rundir import RunDir
from launcher.schedulers.script import render_script
from launcher.secrets import hide, hide_in_file
from launcher.submit.bundle import bundle
from launcher.submit.origin import Carriers, origin_of, redacted, stamps_of, surroundings_of
from launcher.submit.provenance import record_of
from launcher.submit.readers import closed_to
from launcher.values import replace
from launcher.version import __version__

#: The version of `<job id>.json`. Its `version` key is srtctl's, which harnesses read.
METADATA_VERSION = 1
_ID = "JOB_ID"
# The id comes only with the allocation, so the job makes its own output directory. Slurm keeps its own log beside
# the script, since older releases cannot open one in a directory that is not there yet.
_START = """
set -e
run={root}/"$SLURM_JOB_ID"
mkdir -- "$run"
{chmod}cp -R -- {template}/. "$run"
rm -- "$run/logs/sweep_{id}.log"
for folder in "$run" "$run/logs"; do
  sed 's/"job_id": "{id}"/"job_id": "'"$SLURM_JOB_ID"'"/' "$folder/{id}.json" >"$folder/$SLURM_JOB_ID.json"
  rm -- "$folder/{id}.json"
done
exec bash "$run/sbatch_script.sh" >>"$run/logs/sweep_$SLURM_JOB_ID.log" 2>&1
"""


def write_outputs(
    topology: Topology, tags: Sequence[str], run: RunDir, plan: Plan, script: str | None, mark: str | None
) -> None:
    """Write everything that the job needs, and what it was made from. `run.path` exists and is empty."""
    source, cluster, tags = topology.loaded.source, topology.site.source, topology.tags_with(tags)
    resolved, record = resolved_text(topology.loaded), json.loads(plan.provenance)
    texts = {
        run.config: hide_in_file(topology.retry.config if topology.retry else source.text, source.secrets),
        run.lock_file: with_lock(resolved, record),
        run.provenance: as_json(record),
        run.metadata: json.dumps(_metadata(run.job_id, topology, plan, tags, mark), indent=1) + "\n",
    }
    if source.variant:
        texts[run.path / f"config_{file_suffix(source.variant)}.yaml"] = resolved
    if cluster:
        # Without its comments, in which a secret would not be recognised.
        texts[run.cluster_file] = hide(write(cluster.document), (*cluster.secrets, *source.secrets))
    if script:
        texts[run.script] = script
    run.fill(plan, bundle(), {path.name: text.encode("utf-8", "surrogateescape") for path, text in texts.items()})


def with_records(
    topology: Topology, plan: Plan, carriers: Carriers, tags: Sequence[str], is_request: bool = False
) -> Plan:
    """Add what the job records in the folders that it makes itself, and if it takes requests, what those need."""
    tags, benchmarks = topology.tags_with(tags), list(plan.benchmarks)
    for index, own in enumerate((topology, *topology.later)[: len(benchmarks)]):
        benchmarks[index] = replace(benchmarks[index], predicted_hits=_predicted_hits(own))
        plan = _with_predicted_sessions(plan, index, own)
        if index or is_request:
            metadata = json.dumps(_metadata("", own, plan, tags, None))
            benchmarks[index] = replace(benchmarks[index], lock_file=resolved_text(own.loaded), metadata=metadata)
    locked = json.dumps(topology.loaded.lock) if topology.loaded.lock else ""
    plan = replace(plan, benchmarks=tuple(benchmarks), provenance=json.dumps(record_of(topology)), locked=locked)
    plan = replace(plan, closed_to=plan.closed_to | closed_to(topology, plan, plan.job.output_root))
    plan = replace(plan, settings=settings_in(topology.loaded.source).to_text())
    if is_request or plan.job.keep_seconds or not plan.benchmark.until:
        return replace(plan, origin=origin_of(topology, plan, carriers), stamps=stamps_of(topology, plan))
    return plan


def _with_predicted_sessions(plan: Plan, index: int, topology: Topology) -> Plan:
    """Tell a search for sessions where to start."""
    benchmark = topology.loaded.recipe and topology.loaded.recipe.benchmark
    if not (topology.plan and benchmark and benchmark.is_auto and not benchmark.auto.first):
        return plan
    if not (outlook := outlook_for(topology.build, topology.plan, topology.model)):
        return plan
    env = {PREDICTED_SESSIONS: str(outlook.sessions)}
    steps = (replace(s, env={**s.env, **env}) if s.is_load and s.benchmark == index else s for s in plan.steps)
    return plan.with_steps(steps)


def _predicted_hits(topology: Topology) -> tuple[PredictedHits, ...]:
    plan = topology.plan
    if not (plan and (forecaster := forecaster_for(topology.build, plan, topology.model, is_quick=False))):
        return ()
    points = {level: forecaster.at(level) for level in topology.build.workload.levels if forecaster.can_play(level)}
    return tuple(PredictedHits(level, hits.total, hits.low, hits.high) for level, hits in points.items())


def resolved_text(loaded: Loaded) -> str:
    """Return a recipe as one topology, with no secret."""
    return redacted(hide(write(loaded.written or Map()), loaded.source.secrets)) + ignore_comment(loaded.source)


def _metadata(job_id: str, topology: Topology, plan: Plan, tags: Sequence[str], mark: str | None) -> dict[str, Any]:
    recipe, source = topology.build.recipe, topology.loaded.source
    resources: dict[str, Any] = {"gpu_type": recipe.resources.gpu_type, "gpus_per_node": plan.gpus_per_node}
    for role in ROLES:
        workers = [worker for worker in plan.workers if worker.role == role]
        resources[f"{role}_nodes"] = len({slot.node for worker in workers for slot in worker.slots})
        resources[f"{role}_workers"] = len(workers)
        resources[f"gpus_per_{role}"] = workers[0].gpu_count if workers else 0
    optional = {"cluster": topology.site.cluster.cluster, "tags": list(tags), "setup_script": recipe.setup_script}
    optional["allocation"] = plan.job.allocation
    own: dict[str, Any] = {"format": METADATA_VERSION, "version": __version__, "file": source.file}
    own |= {"variant": source.variant, "launched_at": round(time.time(), 3), "launch": surroundings_of(topology, plan)}
    if retry := topology.retry:
        own |= {"file": retry.file, "replaces": list(retry.replaces)}
        optional["retry_of"] = retry.job_id
    return {
        "version": "2.0",
        "orchestrator": True,
        "pdctl": own | ({"mark": mark} if mark else {}),
        "job_id": job_id,
        "job_name": plan.name,
        "generated_at": time.strftime("%Y-%m-%d %H:%M:%S"),
        "local": plan.local,
        "rehearsal": plan.rehearsal,
        "deterministic": not plan.rehearsal and any(role.is_deterministic for role in topology.build.roles.values()),
        "model": {key: hide(getattr(recipe.model, key), source.secrets) for key in ("path", "container", "precision")},
        "resources": resources,
        "backend_type": recipe.engine.type,
        "frontend_type": recipe.frontend.type,
        "benchmark": {key: getattr(recipe.benchmark, key) for key in ("type", "isl", "osl")},
        **{key: value for key, value in optional.items() if value},
    }


def render_to(folder: str, topology: Topology, plan: Plan) -> Path:
    """Fill `folder`, which must be new or empty, and return the script to submit. Raises Refusal."""
    source, target = topology.loaded.source, Path(os.path.abspath(folder))
    if secrets_of(source, topology.site):
        message = "the recipe or cluster file spells out a secret, and pdctl writes none into a file"
        raise source.refused("secret", (), message, "remove it there, and export it before you call sbatch")
    log = "--output=" + str(target).replace("%", "%%") + "/slurm-%j.log"
    first, *others = plan.job.components
    options = tuple(log if option.startswith("--output=") else option for option in first.options)
    header = render_script(plan.with_job(components=(replace(first, options=options), *others)))
    directives = [line for line in header.splitlines() if line.startswith(("#!", "#SBATCH"))]
    run = RunDir(target / "job", _ID)
    plan = with_records(topology, replace(plan, closed_to=closed_to(topology, plan, str(target))), (), ())
    kept_out = "".join(who for who, bit in (("g", stat.S_IRGRP), ("o", stat.S_IROTH)) if plan.closed_to & bit)
    places = {"root": shlex.quote(plan.job.output_root), "template": shlex.quote(str(run.path))}
    start = _START.format(**places, id=_ID, chmod=f'chmod {kept_out}-rwx -- "$run"\n' if kept_out else "")
    place = [part for part in parts_of(plan.url) if not isinstance(part, str)]
    summary = {
        "total_nodes": plan.nodes,
        "frontend_node_index": place[0].node if place else None,
        "client_node_index": next((p.node for p in plan.steps if p.name in plan.benchmark.until), None),
        "frontend_port": int(str(plan.url).rpartition(":")[2]) if place else None,
        "served_model_name": plan.model,
        "benchmark_type": topology.build.recipe.benchmark.type if plan.benchmark.until else "manual",
    }
    script = target / "sbatch_script.sh"
    try:
        if target.exists() and any(target.iterdir()):
            # A job that is still queued may be about to read it.
            raise refusal("output", f"{folder} is not empty", "name a new folder, or remove this one")
        for directory in (plan.job.output_root, *plan.directories, str(run.path)):
            os.makedirs(directory, exist_ok=True)
        write_outputs(topology, (), run, plan, render_script(plan), None)
        (target / "render.json").write_text(json.dumps(summary, indent=1) + "\n")
        script.write_text("\n".join(directives) + "\n" + start, encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        shutil.rmtree(run.path, ignore_errors=True)
        message = f"cannot write {error.filename or folder}: {error.strerror}"
        raise refusal("output", message, "choose another folder") from None
    return script
