"""Submits a job again without the nodes that its survey blamed. The job does this itself, so no one has to wait for it.

Each attempt has its own id and output directory. `<job id>.json` links them, by `previous_attempt` and `next_attempt`.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from launcher.files import write_whole
from launcher.plan import Plan
from launcher.plan_file import loads
from launcher.runtime.events import EventLog
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import SlurmError, dependency_on, outside_any_job, take_place
from launcher.runtime.submission import NoFreeId, Stopped, submitting
from launcher.values import replace

_EXCLUDE = "--exclude="


def resubmit(run: RunDir, record: EventLog, nodes: Sequence[str]) -> None:
    """Record the next attempt, or why there is none."""
    try:
        plan = loads(run.plan.read_text(encoding="utf-8"))
        following = _submit(excluding(plan, run.job_id, nodes), run, lambda text: record.add("warning", message=text))
    except (SlurmError, NoFreeId, Stopped, OSError, ValueError) as error:
        record.add("warning", message=f"the job could not be submitted again: {error}")
        return
    message = f"submitted again as job {following.job_id}, with {_EXCLUDE}{','.join(nodes)}"
    record.add("retried", job_id=following.job_id, output_dir=str(following.path), exclude=list(nodes))
    record.add("progress", process="survey", message=message)


def excluding(plan: Plan, job_id: str, nodes: Sequence[str]) -> Plan:
    """Return the Plan of the next attempt. Nodes that were excluded before stay so."""
    components = []
    for component in plan.job.components:
        options = [option for option in component.options if not str(option).startswith(_EXCLUDE)]
        before = [str(option)[len(_EXCLUDE) :] for option in component.options if option not in options]
        components.append(replace(component, options=(*options, _EXCLUDE + ",".join([*before, *nodes]))))
    attempts = (*plan.job.attempts, job_id)
    return plan.with_job(components=tuple(components), retries=plan.job.retries - 1, attempts=attempts)


def _script(text: str, plan: Plan) -> str:
    """Give each component of the script its Plan's last option."""
    lines = [line for line in text.split("\n") if not line.startswith(f"#SBATCH {_EXCLUDE}")]
    last = max(index for index, line in enumerate(lines) if line.startswith("#SBATCH"))
    ends = [*(index for index, line in enumerate(lines) if line == "#SBATCH hetjob"), last + 1]
    for end, component in reversed(list(zip(ends, plan.job.components))):
        lines.insert(end, f"#SBATCH {''.join(component.options[-1].split())}")
    return "\n".join(lines)


def _submit(plan: Plan, run: RunDir, warn: Callable[[str], None]) -> RunDir:
    script = _script(run.script.read_text(encoding="utf-8", errors="surrogateescape"), plan)

    def fill(following: RunDir, mark: str) -> None:
        copied = (*run.path.glob("*.yaml"), *run.path.glob(run.provenance.name))
        inputs = {path.name: path.read_bytes() for path in copied}
        inputs[following.script.name] = script.encode("utf-8", "surrogateescape")
        inputs[following.metadata.name] = _metadata(run, mark, job_id=following.job_id, previous_attempt=run.job_id)
        following.fill(plan, run.bundle.read_bytes(), inputs)

    env = outside_any_job(os.environ)
    with submitting(warn) as submission:
        # The script names this folder, wherever the job's own directory has been moved to.
        options = [dependency_on([run.job_id])] if plan.job.max_running else []
        following, _ = submission.hold(script, Path(plan.job.output_root), fill, env, options=options)
        if plan.job.max_running:
            take_place(following.job_id, run.job_id)
        submission.release()
    with contextlib.suppress(OSError, ValueError):
        write_whole(run.metadata, _metadata(run, next_attempt=following.job_id))
    return following


def _metadata(run: RunDir, mark: str | None = None, **changes: str) -> bytes:
    metadata = {**json.loads(run.metadata.read_bytes()), **changes}
    if mark:
        metadata["pdctl"] = {**metadata.get("pdctl", {}), "mark": mark}
    return (json.dumps(metadata, indent=1) + "\n").encode()
