"""Whether the job that Slurm knows by an id is the one that an output directory was written for.

Ids start again after a reinstall, and clusters that share a file system give the same ones. A job that `launch`
submitted carries a mark, which its directory has too. Jobs of earlier releases and those from `render --to` have none.
Such a job must write into the same output folder, and Slurm must have taken it before the directory was written.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from launcher.runtime.events import Event
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError, is_unanswered, run_slurm
from launcher.runtime.submission import root_of_log
from launcher.submit.folder import is_same_job, read_metadata

#: By how much the clocks of the controller, the nodes and the file server may differ.
_SKEW_SECONDS = 120


def is_job_of(job: Listing, run: RunDir, metadata: Mapping[str, Any], events: Sequence[Event]) -> bool:
    """Raises OSError if the directory cannot be read, and SlurmError if Slurm does not answer."""
    if job.mark:
        return job.mark == mark_in(metadata)
    root, name = _planned(run) or (str(run.path.parent), metadata.get("job_name"))
    written = run.metadata.stat().st_mtime
    times = [event["time"] for event in events if isinstance(event.get("time"), int | float)]
    if not job.command:
        # This is from sacct, which knows less. It may tell of a requeue, which the events have seen.
        return job.name == name and job.submitted <= (times[-1] if times else written) + _SKEW_SECONDS
    if not (job.is_requeued or job.submitted <= min([written, *times]) + _SKEW_SECONDS):
        return False
    # The directory may have been moved away, and a later job with its id have taken its place.
    successor = read_metadata(RunDir(Path(root, run.job_id), run.job_id).metadata)
    if successor and not is_same_job(successor, metadata):
        return False
    return _is_same(root_of_log(job), Path(root)) or _is_same(_root_in_script(job), Path(root))


def is_own_job_in(job: Listing, root: Path) -> bool:
    """Whether it is this user's, and a job of pdctl for this output folder. Raises SlurmError."""
    if job.user != os.getuid():
        return False
    found = root_of_log(job)
    # srtctl names its logs as pdctl does, so only the script can tell the jobs apart.
    if (_is_same(found, root) and not job.mark) or (not found and (job.mark or _is_rendered(job))):
        found = _root_in_script(job)
    return _is_same(found, root)


def mark_in(metadata: Mapping[str, Any]) -> str | None:
    own = metadata.get("pdctl")
    return own.get("mark") if isinstance(own, dict) else None


def _is_same(found: str | None, root: Path) -> bool:
    return found is not None and os.path.realpath(found) == os.path.realpath(root)


def _is_rendered(job: Listing) -> bool:
    return os.path.basename(job.command) == RunDir(Path(), job.job_id).script.name


def _planned(run: RunDir) -> tuple[str, str] | None:
    """Return the output folder and the name that the job was submitted with, unless the plan is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        plan = json.loads(run.plan.read_bytes())["plan"]
        options = (str(option).partition("=") for option in plan["components"][0]["options"])
        return str(plan["output_root"]), {key: value for key, _, value in options}["--job-name"]
    return None


@cache
def _root_in_script(job: Listing) -> str | None:
    """Return the output folder that the job's script names, if pdctl wrote the script."""
    done = run_slurm("scontrol", "write", "batch_script", job.job_id, "-")
    if is_unanswered(done):
        raise SlurmError(done)
    script = done.stdout
    # Slurm shows a script only to its owner.
    if not script and _is_rendered(job) and os.path.isfile(job.command):
        with contextlib.suppress(OSError):
            script = Path(job.command).read_text(errors="replace")
    found = re.search(r'^run=(.+)/"\$SLURM_JOB_ID"$', script, re.MULTILINE)
    if found and re.search(r'"\$run/(runtime\.pyz|sbatch_script\.sh)"', script):
        with contextlib.suppress(ValueError):
            return "".join(shlex.split(found[1]))
    return None
