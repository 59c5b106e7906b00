"""Submits a job again without the nodes that its survey blamed. The job does this itself, so no one has to wait for it.

Each attempt has its own id and output directory. `<job id>.json` links them, by `previous_attempt` and `next_attempt`.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from launcher import plan as plans
from launcher.files import write_whole
from launcher.plan import Plan
from launcher.runtime.events import Record
from launcher.runtime.rundir import RunDir

_EXCLUDE = "--exclude="
#: What Slurm told this job would be taken for the next one's wishes. How to reach Slurm must stay.
_OF_THIS_JOB = re.compile(
    r"(SLURM_(?!CONF|JWT|CLUSTERS$)|SLURMD_).*|SBATCH_(OUTPUT|JOB_NAME|WAIT|ARRAY_INX)"
    r"|(CUDA|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_MAX_TAKEN_IDS = 500


class _Refused(Exception):
    """Slurm would not do it."""


def resubmit(plan: Plan, run: RunDir, record: Record, nodes: Sequence[str]) -> None:
    """Record the next attempt, or why there is none."""
    try:
        following = _submit(excluding(plan, run.job_id, nodes), run)
    except (_Refused, OSError, ValueError) as error:
        record.add("warning", message=f"the job could not be submitted again: {error}")
        return
    message = f"submitted again as job {following.job_id}, with {_EXCLUDE}{','.join(nodes)}"
    record.add("retried", job_id=following.job_id, output_dir=str(following.path), exclude=list(nodes))
    record.add("progress", process="survey", message=message)


def excluding(plan: Plan, job_id: str, nodes: Sequence[str]) -> Plan:
    """Return the Plan of the next attempt. Nodes that were excluded before stay so."""
    components = []
    for component in plan.components:
        options = [option for option in component.options if not str(option).startswith(_EXCLUDE)]
        before = [str(option)[len(_EXCLUDE) :] for option in component.options if option not in options]
        components.append(replace(component, options=(*options, _EXCLUDE + ",".join([*before, *nodes]))))
    survey = replace(plan.survey, retries=plan.survey.retries - 1, attempts=(*plan.survey.attempts, job_id))
    return replace(plan, components=tuple(components), survey=survey)


def _script(text: str, plan: Plan) -> str:
    """Give each component of the script its Plan's last option."""
    lines = [line for line in text.split("\n") if not line.startswith(f"#SBATCH {_EXCLUDE}")]
    last = max(index for index, line in enumerate(lines) if line.startswith("#SBATCH"))
    ends = [*(index for index, line in enumerate(lines) if line == "#SBATCH hetjob"), last + 1]
    for end, component in reversed(list(zip(ends, plan.components))):
        lines.insert(end, f"#SBATCH {''.join(component.options[-1].split())}")
    return "\n".join(lines)


def _submit(plan: Plan, run: RunDir) -> RunDir:
    script = _script(run.script.read_text(encoding="utf-8", errors="surrogateescape"), plan)
    for _ in range(_MAX_TAKEN_IDS):
        # Held, since its directory is named after its id and must exist before it starts.
        job_id = _slurm("sbatch", "--hold", "--parsable", stdin=script).split()[-1].partition(";")[0]
        following = RunDir(run.path.with_name(job_id), job_id)
        made = False
        try:
            following.path.mkdir()
            made = True
            _fill(following, run, plan, script)
            _slurm("scontrol", "release", job_id)
        except (_Refused, OSError, ValueError) as error:
            with contextlib.suppress(_Refused):
                _slurm("scancel", job_id)
            if made:
                shutil.rmtree(following.path, ignore_errors=True)
            if made or not isinstance(error, FileExistsError):
                raise
        else:
            with contextlib.suppress(OSError, ValueError):
                _write_metadata(run, run, next_attempt=job_id)
            return following
    raise _Refused(f"{run.path.parent} already has a run for every id that Slurm gives")


def _fill(following: RunDir, run: RunDir, plan: Plan, script: str) -> None:
    following.logs.mkdir()
    following.job_log.touch()
    for path in (run.bundle, *run.path.glob("*.yaml")):
        shutil.copyfile(path, following.path / path.name)
    following.plan.write_text(plans.dumps(plan), encoding="utf-8")
    following.script.write_text(script, encoding="utf-8", errors="surrogateescape")
    _write_metadata(following, run, job_id=following.job_id, previous_attempt=run.job_id)


def _write_metadata(run: RunDir, source: RunDir, **changes: str) -> None:
    # Someone may be reading it.
    metadata = {**json.loads(source.metadata.read_bytes()), **changes}
    write_whole(run.metadata, (json.dumps(metadata, indent=1) + "\n").encode())


def _slurm(*command: str, stdin: str = "") -> str:
    env = {name: value for name, value in os.environ.items() if not _OF_THIS_JOB.fullmatch(name)}
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", errors="surrogateescape", timeout=120, env=env
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _Refused(error) from error
    if done.returncode or (command[0] == "sbatch" and not done.stdout.strip()):
        raise _Refused(" ".join(done.stderr.split()) or f"{command[0]} failed")
    return done.stdout
