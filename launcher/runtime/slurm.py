"""Runs Slurm's commands, on the login node and inside a job, and submits a job together with its output directory."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from launcher.runtime.rundir import RunDir
from launcher.secrets import CARRIER

#: Variables such as SQUEUE_STATES are the user's own defaults, and would filter Slurm's answers to us.
_PREFERENCES = ("SQUEUE_", "SCANCEL_", "SACCT_", "SINFO_")
#: Variables beat a script's directives. These would change the job's log or name, or make it an array.
_CONFLICTING = ("SBATCH_OUTPUT", "SBATCH_JOB_NAME", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
#: How many job ids to give up because an earlier run has their directory.
_MAX_TAKEN_IDS = 500


class SlurmError(Exception):
    """A command of Slurm failed. The text is what it printed."""

    def __init__(self, done: subprocess.CompletedProcess[str]) -> None:
        self.program = str(done.args[0])
        super().__init__(" ".join((done.stderr or done.stdout).split()) or f"{self.program} failed and printed nothing")


class NoFreeId(Exception):
    """The output folder already has a directory for every id that Slurm gave."""


def run_slurm(
    *command: str, env: Mapping[str, str] | None = None, seconds: float | None = 300
) -> subprocess.CompletedProcess[str]:
    """Run a Slurm command. One that is missing, or takes longer than `seconds`, has failed like any other."""
    given = os.environ if env is None else env
    clean = {
        name: value for name, value in given.items() if not (name.startswith(_PREFERENCES) or name in _CONFLICTING)
    }
    try:
        return subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
            env=clean,
            stdin=subprocess.DEVNULL,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def submit(
    script: str, output_root: Path, fill: Callable[[RunDir], None], env: Mapping[str, str], release: bool = True
) -> RunDir:
    """Submit a script, and have `fill` write the job's directory before the job can start.

    The directory is named after the job's id, so the job is held until it is filled. If anything fails, neither a job
    nor a directory is left. Raises SlurmError, NoFreeId, or what `fill` raises.
    """
    for _ in range(_MAX_TAKEN_IDS):
        job_id = _submit_held(script, env)
        run = RunDir(output_root / job_id, job_id)
        try:
            with new_directory(run.path):
                fill(run)
                if release and (done := run_slurm("scontrol", "release", job_id, env=env)).returncode:
                    raise SlurmError(done)
        except BaseException as error:
            run_slurm("scancel", job_id, env=env)
            # Ids repeat across clusters and reinstalls. Harnesses look in `<root>/<id>`, so we ask for another id.
            if not isinstance(error, FileExistsError):
                raise
        else:
            return run
    raise NoFreeId(f"{output_root} already has a directory for each of the {_MAX_TAKEN_IDS} ids that Slurm gave")


@contextlib.contextmanager
def new_directory(path: Path) -> Iterator[None]:
    """Make a directory, which must not exist yet, and remove it again if the block fails."""
    path.mkdir()
    try:
        yield
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


def run_sbatch(script: str, env: Mapping[str, str], *options: str) -> subprocess.CompletedProcess[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".sbatch", encoding="utf-8", errors="surrogateescape") as file:
        file.write(script)
        file.flush()
        return run_slurm("sbatch", *options, *_exporting_secrets(script, env), file.name, env=env)


def _exporting_secrets(script: str, env: Mapping[str, str]) -> list[str]:
    """A recipe's secrets reach its job in variables. Where sbatch is told to export few or none, name these too."""
    directives = re.findall(r'^#SBATCH --export="?([^"\n]*)', script, re.MULTILINE)
    exported = (env.get("SBATCH_EXPORT") or (directives[-1] if directives else "ALL")).split(",")
    carriers = [name for name in env if name.startswith(CARRIER)]
    if not carriers or "ALL" in map(str.upper, exported):
        return []
    return ["--export=" + ",".join([*(name for name in exported if name.upper() not in ("NONE", "NIL")), *carriers])]


def _submit_held(script: str, env: Mapping[str, str]) -> str:
    done = run_sbatch(script, env, "--hold")
    # A site's wrapper may print lines of its own.
    ids = re.findall(r"batch job ([0-9]+)", done.stdout) or re.findall(r"job ([0-9]+)", done.stdout)
    if done.returncode or not ids:
        raise SlurmError(done)
    return str(ids[-1])
