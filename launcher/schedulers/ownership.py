"""Whether the job that Slurm knows by an id is the one that an output directory was written for.

Ids start again after a reinstall, and clusters that share a file system give the same ones. A job that `launch`
submitted carries a mark, which its directory has too. It has none if it is from `render --to`, or if the site's sbatch
submits a copy of the script. It must then write into the same output folder, and be older than the directory.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from launcher.jobs.history import History
from launcher.jobs.metadata import is_same_job, mark_in, read_metadata
from launcher.plan_file import loads
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError, is_unanswered, run_slurm
from launcher.runtime.submission import root_of_log

#: By how much the clocks of the controller, the nodes and the file server may differ.
_SKEW_SECONDS = 120


def is_job_of(job: Listing, run: RunDir, metadata: Mapping[str, Any], history: History) -> bool:
    """Raises OSError if the directory cannot be read, and SlurmError if Slurm does not answer."""
    if job.mark:
        return job.mark == mark_in(metadata)
    root, name = _planned(run) or (str(run.path.parent), metadata.get("job_name"))
    written = run.metadata.stat().st_mtime
    times = [time for span in history.spans for time in span]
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


def _is_same(found: str | None, root: Path) -> bool:
    return found is not None and os.path.realpath(found) == os.path.realpath(root)


def _is_rendered(job: Listing) -> bool:
    return os.path.basename(job.command) == RunDir(Path(), job.job_id).script.name


def _planned(run: RunDir) -> tuple[str, str | None] | None:
    """Return the output folder and the name that the job was submitted with, unless the plan is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        job = loads(run.plan.read_text(encoding="utf-8")).job
        return job.output_root, job.components[0].values.get("job-name")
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


def is_same_listing(later: Listing, earlier: Listing) -> bool:
    """Whether two listings of an id are of one job. A requeue changes the time, and sacct does not give the script."""
    if not later.command:
        return (later.submitted, later.name) == (earlier.submitted, earlier.name)
    is_in_time = later.is_requeued or later.submitted == earlier.submitted
    return is_in_time and (later.command, later.log) == (earlier.command, earlier.log)
