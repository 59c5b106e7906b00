"""Fills a job's output directory."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from launcher.holes import JOB_ID, cat
from launcher.pipeline import Topology
from launcher.plan import ROLES, Plan
from launcher.recipe.document import Map
from launcher.recipe.source import ignore_comment
from launcher.recipe.variants import file_suffix
from launcher.recipe.writer import write
from launcher.runtime.provenance.record import as_json, with_lock
from launcher.runtime.rundir import RunDir
from launcher.secrets import hide
from launcher.submit.bundle import bundle
from launcher.submit.origin import Carriers, origin_of, redacted, stamps_of, surroundings_of
from launcher.submit.provenance import record_of, with_provenance
from launcher.version import __version__

#: The version of `<job id>.json`. Its `version` key is srtctl's, which harnesses read.
METADATA_VERSION = 1


def write_outputs(
    run: RunDir, topology: Topology, plan: Plan, script: str | None, tags: Sequence[str], mark: str | None = None
) -> None:
    """Write everything that the job needs, and what it was made from. `run.path` exists and is empty."""
    source, cluster, tags = topology.loaded.source, topology.site.source, topology.tags_with(tags)
    resolved, record = _resolved(topology), json.loads(plan.provenance) if plan.provenance else record_of(topology)
    texts = {
        run.config: hide(topology.retry.config if topology.retry else source.text, source.secrets),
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


def for_a_live_job(topology: Topology, plan: Plan, carriers: Carriers, tags: Sequence[str]) -> Plan:
    """Return a Plan with what it and its later benchmarks record, and if it takes requests, with what those need."""
    plan = plan if plan.provenance else with_provenance(topology, plan)
    later, tags = zip(topology.later, plan.later, strict=False), topology.tags_with(tags)
    plan = replace(plan, later=tuple(with_records(own, other, tags) for own, other in later))
    if plan.keep_seconds or not plan.until:
        plan = replace(plan, origin=origin_of(topology, carriers), stamps=stamps_of(topology, plan))
    other = plan.with_other_ports and replace(plan.with_other_ports, provenance=plan.provenance, locked=plan.locked)
    return replace(plan, with_other_ports=other and for_a_live_job(topology, other, carriers, tags))


def with_records(topology: Topology, plan: Plan, tags: Sequence[str]) -> Plan:
    """Add the lock file and metadata for a folder that the job itself will make. Only the job knows its id."""
    before, _, after = json.dumps(_metadata("\0", topology, plan, tags, None), indent=1).partition(
        '"job_id": "\\u0000"'
    )
    return replace(plan, lock_file=_resolved(topology), metadata=cat(before, '"job_id": "', JOB_ID, '"', after, "\n"))


def _resolved(topology: Topology) -> str:
    source = topology.loaded.source
    return redacted(hide(write(topology.loaded.written or Map()), source.secrets)) + ignore_comment(source)


def _metadata(job_id: str, topology: Topology, plan: Plan, tags: Sequence[str], mark: str | None) -> dict[str, Any]:
    recipe, source = topology.loaded.recipe, topology.loaded.source
    assert recipe is not None
    resources: dict[str, Any] = {"gpu_type": recipe.resources.gpu_type, "gpus_per_node": plan.gpus_per_node}
    for role in ROLES:
        workers = [worker for worker in plan.workers if worker.role == role]
        resources[f"{role}_nodes"] = len({slot.node for worker in workers for slot in worker.slots})
        resources[f"{role}_workers"] = len(workers)
        resources[f"gpus_per_{role}"] = workers[0].gpu_count if workers else 0
    optional = {"cluster": topology.site.cluster.cluster, "tags": list(tags), "setup_script": recipe.setup_script}
    optional["allocation"] = plan.allocation
    own: dict[str, Any] = {
        "format": METADATA_VERSION,
        "version": __version__,
        "file": source.file,
        "variant": source.variant,
    }
    own["launch"] = surroundings_of(topology, plan)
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
