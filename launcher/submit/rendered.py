"""A job as a folder and a script, for a harness that makes the `sbatch` call itself."""

from __future__ import annotations

import json
import os
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import Refusal, refusal
from launcher.holes import parts_of
from launcher.pipeline import Topology
from launcher.plan import Plan
from launcher.runtime.rundir import RunDir
from launcher.submit.outputs import for_a_live_job, write_outputs
from launcher.submit.script import render_script

_ID = "JOB_ID"
# The id comes only with the allocation, so the job makes its own output directory. Slurm keeps its own log beside
# the script, since older releases cannot open one in a directory that is not there yet.
_START = """
set -e
run={root}/"$SLURM_JOB_ID"
mkdir -- "$run"
cp -R -- {template}/. "$run"
rm -- "$run/logs/sweep_{id}.log"
for folder in "$run" "$run/logs"; do
  sed 's/"job_id": "{id}"/"job_id": "'"$SLURM_JOB_ID"'"/' "$folder/{id}.json" >"$folder/$SLURM_JOB_ID.json"
  rm -- "$folder/{id}.json"
done
exec bash "$run/sbatch_script.sh" >>"$run/logs/sweep_$SLURM_JOB_ID.log" 2>&1
"""


def render_to(folder: str, topology: Topology, plan: Plan) -> Path:
    """Fill `folder`, which must be new or empty, and return the script to submit. Raises Refusal."""
    source, target = topology.loaded.source, Path(os.path.abspath(folder))
    if secrets_of(source, topology.site):
        message = "the recipe or cluster file spells out a secret, and pdctl writes none into a file"
        raise Refusal(source.error("secret", (), message, "remove it there, and export it before you call sbatch"))
    log = "--output=" + str(target).replace("%", "%%") + "/slurm-%j.log"
    options = tuple(log if option.startswith("--output=") else option for option in plan.components[0].options)
    header = render_script(
        replace(plan, components=(replace(plan.components[0], options=options), *plan.components[1:]))
    )
    directives = [line for line in header.splitlines() if line.startswith(("#!", "#SBATCH"))]
    run = RunDir(target / "job", _ID)
    start = _START.format(root=shlex.quote(plan.output_root), template=shlex.quote(str(run.path)), id=_ID)
    place = [part for part in parts_of(plan.url) if not isinstance(part, str)]
    summary = {
        "total_nodes": plan.nodes,
        "frontend_node_index": place[0].node if place else None,
        "client_node_index": next((p.node for p in plan.processes if p.name in plan.until), None),
        "frontend_port": int(str(plan.url).rpartition(":")[2]) if place else None,
        "served_model_name": plan.model,
        "benchmark_type": topology.loaded.recipe.benchmark.type if topology.loaded.recipe and plan.until else "manual",
    }
    script = target / "sbatch_script.sh"
    try:
        if target.exists() and any(target.iterdir()):
            # A job that is still queued may be about to read it.
            raise refusal("output", f"{folder} is not empty", "name a new folder, or remove this one")
        for directory in (plan.output_root, *plan.directories, str(run.path)):
            os.makedirs(directory, exist_ok=True)
        write_outputs(run, topology, for_a_live_job(topology, plan, (), ()), render_script(plan), ())
        (target / "render.json").write_text(json.dumps(summary, indent=1) + "\n")
        script.write_text("\n".join(directives) + "\n" + start, encoding="utf-8", errors="surrogateescape")
    except OSError as error:
        shutil.rmtree(run.path, ignore_errors=True)
        message = f"cannot write {error.filename or folder}: {error.strerror}"
        raise refusal("output", message, "choose another folder") from None
    return script
