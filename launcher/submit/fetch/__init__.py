"""`pdctl fetch`: imports images, downloads models, prepares clients and asks images before a job holds any GPU.

The login node works out what is missing, a small job fetches it and reports back, and the login node then writes a
record of it (see `launcher.recipe.fetched`). A fetch that is killed therefore leaves no record.
"""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Literal

import msgspec

from launcher.compiler.assemble import secrets_of
from launcher.compiler.setup.containers import file_or_name
from launcher.diagnostics import Diagnostic, plural, refusal
from launcher.files import write_whole
from launcher.pipeline import Topology
from launcher.recipe.fetched import Fetched, FetchedImage, FetchedModel
from launcher.runtime.bind import script
from launcher.schedulers.run_once import SITE_OPTIONS, run_once
from launcher.schedulers.script import python_command
from launcher.secrets import hide, secrets_in_environment
from launcher.step_io import REPORT_PREFIX
from launcher.steps import BUNDLE_IN_CONTAINER, Container, Mount, Step
from launcher.submit.bundle import bundle
from launcher.values import Value, replace

#: The fix for a job that reported nothing.
ENDED_EARLY = "correct that and fetch again; for more time or memory, add --slurm time=04:00:00 or --slurm mem=128G"

#: With one of these options, the job's node may be of another architecture than the recipe's nodes.
OTHER_NODES = ("partition", "constraint", "nodelist", "clusters")

#: sbatch reads these variables, and srun does not.
_VARIABLES = ("account", "partition", "qos", "constraint", "reservation")
#: enroot compresses on every core, and mksquashfs buffers much of the image in memory.
_SIZE = {"cpus-per-task": "8", "mem": "64G"}
_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")


class FetchOutcome(Value):
    kind: Literal["image", "model", "client", "answer"]
    name: str
    status: Literal["fetched", "cached", "skipped", "failed"]
    path: str | None = None
    #: An image's `arch` and `digest`, or a model's `revision` and `commit`.
    details: dict[str, str] = field(default_factory=dict)
    #: Why it was skipped, or failed.
    diagnostic: Diagnostic | None = None


def keep(cache: Fetched, record: FetchedImage | FetchedModel) -> None:
    """Write a record, in the place of any earlier one of the same name. Raises OSError."""
    key = [record.nodes] if isinstance(record, FetchedImage) else [record.revision, record.hub]
    stem = hashlib.sha256(json.dumps([record.name, *key]).encode()).hexdigest()[:32]
    write_whole(Path(cache.records, f"{stem}.json"), msgspec.json.encode(record) + b"\n")


class FetchSettings(Value):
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


class ProgramOutput(Value):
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
    setup: Step | None = None,
) -> ProgramOutput:
    """Run a subcommand of `runtime.pyz`. In a job, it is run by `python`, in `container` if there is one.

    There it comes after the variables and the shell steps of `setup`.

    Raises Refusal if Slurm accepts no such job, and OSError if the cache cannot be written.
    """
    program, environ = _bundle_in(settings.cache.folder), {**os.environ, **(env or {})}
    if settings.here:
        command = [sys.executable, program, *words]
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    else:
        command = [*python_command(python), program, *words]
        if container:
            container = replace(container, mounts=(*container.mounts, Mount(program, BUNDLE_IN_CONTAINER, "ro")))
            command = [python, BUNDLE_IN_CONTAINER, *words]
            command = ["bash", "-c", script(replace(setup, argv=tuple(command)))] if setup else command
            # Otherwise enroot's hook looks for the GPUs that the image asks for.
            environ["NVIDIA_VISIBLE_DEVICES"] = "void"
        done = _in_job(topology, settings, command, container, environ)
    secrets = (*secrets_of(topology.loaded.source, topology.site).values(), *secrets_in_environment(environ))
    reports = [{**report, "message": hide(report["message"], secrets)} for report in _reports(done.stdout)]
    for report in reports:
        report["evidence"] = [hide(line, secrets) for line in report.get("evidence", ())]
    said = " ".join(hide(done.stderr, secrets).split())[-600:]
    return ProgramOutput(reports, said or f"exit status {done.returncode}")


def outside_of_jobs(container: Container, topology: Topology, cache: Fetched, *more: Mount) -> Container:
    """Return a step's container for a job that fetches. It keeps its mounts, one of which may hold its Python."""
    assert topology.plan is not None
    for folder in topology.plan.directories:
        os.makedirs(folder, exist_ok=True)
    # A mount with a hole in it belongs to one job's output directory.
    mounts = [mount for mount in container.mounts if isinstance(mount.source, str) and isinstance(mount.target, str)]
    image = file_or_name(container.image, topology.build.recipe, replace(topology.site, fetched=cache))
    return Container(image, (*mounts, *more))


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
    topology: Topology,
    settings: FetchSettings,
    argv: Sequence[str],
    container: Container | None,
    environ: Mapping[str, str],
) -> subprocess.CompletedProcess[str]:
    """Ask for no GPU, and for more only while Slurm refuses."""
    assert topology.plan is not None
    own = topology.plan.job.components[0].values
    shared = {key: value for key, value in own.items() if key in (*SITE_OPTIONS, "time")}
    shared |= {key: value for key in _VARIABLES if (value := environ.get(f"SBATCH_{key.upper()}"))}
    refused: list[str] = []
    for what, size in _sizes(own, topology.plan.gpus_per_node, settings):
        if refused:
            settings.say(f"Slurm refused that job, so pdctl asks for {what}.")
        options = {"nodes": "1", **shared, **size, **settings.slurm}
        done, reason = run_once(topology.site, "fetch", options, argv, container, settings.say, environ)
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
