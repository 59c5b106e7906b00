"""Runs one of pdctl's programs for a fetch, in a small Slurm job or on this machine, and returns what it reported."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import plural, refusal
from launcher.files import write_whole
from launcher.pipeline import Topology
from launcher.recipe.fetched import Fetched
from launcher.recipe.flags import slurm_options
from launcher.runtime.slurm import is_unanswered, run_slurm
from launcher.runtime.submission import PATIENCE_SECONDS, Deferral, signals_deferred
from launcher.secrets import hide, secrets_in_environment
from launcher.steps import BUNDLE_IN_CONTAINER, REPORT_PREFIX, Container, Mount
from launcher.submit.bundle import bundle
from launcher.submit.script import python_command

#: The fix for a job that reported nothing.
ENDED_EARLY = "correct that and fetch again; for more time or memory, add --slurm time=04:00:00 or --slurm mem=128G"

#: What a fetch takes over from the recipe's own job. sbatch reads these variables, and srun does not.
_SHARED = ("account", "partition", "qos", "constraint", "reservation", "exclude", "nodelist", "comment", "time")
_VARIABLES = ("account", "partition", "qos", "constraint", "reservation")
#: enroot compresses on every core, and mksquashfs buffers much of the image in memory.
_SIZE = {"cpus-per-task": "8", "mem": "64G"}
_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_NOT_ALLOCATED = re.compile(r"Unable to allocate resources|Job submit/allocate failed")
_POLL_SECONDS = 5


@dataclass(frozen=True)
class FetchSettings:
    """How the user wants things fetched."""

    cache: Fetched
    say: Callable[[str], None]
    #: Whether to run on this machine, with no job.
    here: bool
    arch: str | None
    #: Options of srun that beat pdctl's.
    slurm: Mapping[str, str]

    @property
    def place(self) -> str:
        return "on this machine" if self.here else "in a Slurm job"


@dataclass(frozen=True)
class ProgramOutput:
    """A program's reports, and the end of what else was printed. Secrets are hidden in both."""

    reports: list[dict[str, Any]]
    printed: str


def run_program(
    topology: Topology,
    settings: FetchSettings,
    words: Sequence[str],
    python: str,
    env: Mapping[str, str] | None = None,
    container: Container | None = None,
) -> ProgramOutput:
    """Run a subcommand of `runtime.pyz`. In a job, it is run by `python`, in `container` if there is one.

    Raises Refusal if Slurm accepts no such job, and OSError if the cache cannot be written.
    """
    program, environ = _bundle_in(settings.cache.folder), {**os.environ, **(env or {})}
    if settings.here:
        command = [sys.executable, program, *words]
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    else:
        options, command = [], [*python_command(python), program, *words]
        if container:
            options = _container_options(container, program)
            command = [python, BUNDLE_IN_CONTAINER, *words]
            # Otherwise enroot's hook looks for the GPUs that the image asks for.
            environ["NVIDIA_VISIBLE_DEVICES"] = "void"
        if preamble := topology.site.cluster.default_bash_preamble:
            # It may set a proxy. It may also hold a secret, and Slurm stores a job's command line.
            environ["PDCTL_PREAMBLE"] = preamble
            command = ["bash", "-c", 'eval "$PDCTL_PREAMBLE"; exec "$@"', "pdctl", *command]
        done = _in_job(topology, settings, [*options, *command], environ)
    secrets = (*secrets_of(topology.loaded.source, topology.site).values(), *secrets_in_environment(environ))
    reports = [{**report, "message": hide(report["message"], secrets)} for report in _reports(done.stdout)]
    return ProgramOutput(
        reports, " ".join(hide(done.stderr, secrets).split())[-600:] or f"exit status {done.returncode}"
    )


def _container_options(container: Container, program: str) -> list[str]:
    mounts = (*container.mounts, Mount(program, BUNDLE_IN_CONTAINER, "ro"))
    listed = ",".join(":".join(str(part) for part in (m.source, m.target, m.flags) if part) for m in mounts)
    fixed = ["--container-writable", "--no-container-entrypoint", "--no-container-mount-home"]
    return [f"--container-image={container.image}", f"--container-mounts={listed}", *fixed]


def _bundle_in(cache: str) -> str:
    program = bundle(with_bytecode=False)
    path = Path(cache, "v1", "programs", f"runtime-{hashlib.sha256(program).hexdigest()[:16]}.pyz")
    if not path.is_file():
        write_whole(path, program)
    return str(path)


def _reports(output: str) -> Iterator[dict[str, Any]]:
    for line in output.splitlines():
        if REPORT_PREFIX in line:
            with contextlib.suppress(ValueError):
                yield json.loads(line.partition(REPORT_PREFIX)[2])


def _in_job(
    topology: Topology, settings: FetchSettings, words: Sequence[str], environ: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    """Ask for no GPU, and for more only while Slurm refuses."""
    assert topology.plan is not None
    own = topology.plan.components[0].values
    shared = {key: value for key, value in own.items() if key in _SHARED}
    shared |= {key: value for key in _VARIABLES if (value := environ.get(f"SBATCH_{key.upper()}"))}
    refused: list[str] = []
    for what, size in _sizes(own, topology.plan.gpus_per_node, settings):
        if refused:
            settings.say(f"Slurm refused that job, so pdctl asks for {what}.")
        options = slurm_options({"nodes": "1", "ntasks": "1", "export": "ALL"}, shared, size, settings.slurm)
        done, reason = _srun([*options, *words], environ, settings.say)
        if reason is None:
            return done
        refused.append(reason)
    fix = "correct the recipe's `slurm` block, or add what the site demands, as in --slurm qos=NAME"
    raise refusal("fetch", f"Slurm refused the job that fetches: {'; '.join(dict.fromkeys(refused))}", fix)


def _sizes(own: Mapping[str, str], gpus_per_node: int, settings: FetchSettings) -> list[tuple[str, dict[str, str]]]:
    """Return the requests to try, smallest first. The last is one node as the recipe's own job asks for it."""
    if any(key in settings.slurm for key in _GPU_OPTIONS):
        return [("the GPUs that you named", _SIZE), ("Slurm's default CPUs and memory", {})]
    whole = {key: own[key] for key in ("gres", "gpus-per-node", "mem", "exclusive") if key in own}
    return [
        ("no GPU", _SIZE),
        ("Slurm's default CPUs and memory", {}),
        ("one GPU", {**_SIZE, "gres": "gpu:1"}),
        (f"a node with its {plural(gpus_per_node, 'GPU')}", whole),
    ]


def _srun(
    words: Sequence[str], environ: Mapping[str, str], say: Callable[[str], None]
) -> tuple[subprocess.CompletedProcess[str], str | None]:
    """Run a job, and say where it stands. Return how srun ended, and Slurm's reason if it refused the job."""
    name, last, too_small = f"pdctl-fetch-{os.urandom(3).hex()}", "", None
    # In a thread, srun outlives Ctrl-C. If it were killed, so would enroot be, before it had cleaned the node's disk.
    with ThreadPoolExecutor(1) as pool, signals_deferred() as deferral:
        running = pool.submit(run_slurm, "srun", f"--job-name={name}", *words, env=environ, seconds=None)
        try:
            while not (too_small or _ends_soon(running, deferral)):
                row = run_slurm("squeue", "-h", f"--name={name}", "-o", "%i|%T|%r|%N", seconds=20).stdout.strip()
                if row == last or row.count("|") != 3:
                    continue
                last, (job_id, state, reason, node) = row, row.split("|")
                # A QOS without DenyOnLimit accepts a job below its minimum, and never starts it.
                if state == "PENDING" and reason.startswith("QOSMin"):
                    too_small = reason
                elif state in ("PENDING", "RUNNING"):
                    say(f"Fetch job {job_id} " + (f"runs on {node}." if node else f"waits in the queue ({reason})."))
        finally:
            # An srun that was killed, or lost the controller, may have left its job in the queue.
            if deferral.number or not running.done() or is_unanswered(running.result()):
                _cancel(name, running, deferral)
    done = running.result()
    is_refused = done.returncode and _NOT_ALLOCATED.search(done.stderr)
    return done, too_small or (" ".join(done.stderr.replace("srun: error:", "").split()) if is_refused else None)


def _ends_soon(running: Future[subprocess.CompletedProcess[str]], deferral: Deferral) -> bool:
    """Wait until it is time to ask Slurm again. Return at once if srun ends or a signal comes."""
    deadline = time.monotonic() + _POLL_SECONDS
    while not (deferral.number or running.done()) and time.monotonic() < deadline:
        wait([running], min(_POLL_SECONDS, 0.2))
    return bool(deferral.number) or running.done()


def _cancel(name: str, running: Future[subprocess.CompletedProcess[str]], deferral: Deferral) -> None:
    """Cancel the job and wait for its srun. If Slurm does not answer, say what to type."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        done = run_slurm("scancel", f"--name={name}", seconds=20)
        if not is_unanswered(done) and wait([running], _POLL_SECONDS).done:
            return
        if deferral.is_urgent or (is_unanswered(done) and time.monotonic() > deadline):
            with contextlib.suppress(OSError):
                print(
                    f"The fetch job may still be queued. When Slurm answers, run: scancel --name={name}",
                    file=sys.stderr,
                )
            return
        time.sleep(min(_POLL_SECONDS, 1))
