"""Fills a job's output directory."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from typing import Any

from launcher.pipeline import Topology
from launcher.plan import ROLES, Plan
from launcher.recipe.document import Map
from launcher.recipe.variants import file_suffix
from launcher.recipe.writer import write
from launcher.runtime.rundir import RunDir
from launcher.secrets import hide
from launcher.submit.bundle import bundle
from launcher.version import __version__

#: The version of `<job id>.json`. Its `version` key is srtctl's, which harnesses read.
METADATA_VERSION = 1


def write_outputs(
    run: RunDir, topology: Topology, plan: Plan, script: str | None, tags: Sequence[str], mark: str | None = None
) -> None:
    """Write everything that the job needs, and what it was made from. `run.path` exists and is empty."""
    source = topology.loaded.source
    resolved = write(topology.loaded.written or Map())
    texts = {
        run.config: hide(source.text, source.secrets),
        run.path / "recipe.lock.yaml": hide(resolved, source.secrets),
        run.metadata: json.dumps(_metadata(run, topology, plan, tags, mark), indent=1) + "\n",
    }
    if source.variant:
        texts[run.path / f"config_{file_suffix(source.variant)}.yaml"] = hide(resolved, source.secrets)
    if script:
        texts[run.script] = script
    run.fill(plan, bundle(), {path.name: text.encode("utf-8", "surrogateescape") for path, text in texts.items()})


def _metadata(run: RunDir, topology: Topology, plan: Plan, tags: Sequence[str], mark: str | None) -> dict[str, Any]:
    recipe, source = topology.loaded.recipe, topology.loaded.source
    assert recipe is not None
    resources: dict[str, Any] = {"gpu_type": recipe.resources.gpu_type, "gpus_per_node": plan.gpus_per_node}
    for role in ROLES:
        workers = [worker for worker in plan.workers if worker.role == role]
        resources[f"{role}_nodes"] = len({slot.node for worker in workers for slot in worker.slots})
        resources[f"{role}_workers"] = len(workers)
        resources[f"gpus_per_{role}"] = workers[0].gpu_count if workers else 0
    optional = {"cluster": topology.site.cluster.cluster, "tags": list(tags), "setup_script": recipe.setup_script}
    own = {"format": METADATA_VERSION, "version": __version__, "file": source.file, "variant": source.variant}
    return {
        "version": "2.0",
        "orchestrator": True,
        "pdctl": own | ({"mark": mark} if mark else {}),
        "job_id": run.job_id,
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
