"""Starts one topology: as a Slurm job, or as a run on this machine."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.pipeline import Topology
from launcher.plan import Plan
from launcher.runtime import slurm
from launcher.runtime.rundir import RunDir
from launcher.submit.jobs import Job, LocalJob, remember
from launcher.submit.outputs import write_outputs
from launcher.submit.preflight import local_path, obstacles
from launcher.submit.script import render_script
from launcher.submit.slurm import WATCHER, lacks_segments, refusal_of, without_segments
from launcher.submit.trial import try_all


def launchable(
    planned: Sequence[Topology], look: bool, strict: bool = False
) -> tuple[list[Topology], list[Diagnostic]]:
    """Return the topologies to launch, and their warnings. Raises Refusal if any has an error: then none is launched.

    Slurm must be able to run each. With `look`, their files must exist too, unless the cluster file turns that off.
    """
    found = [d for topology in planned for d in obstacles(topology, look and topology.site.cluster.preflight)]
    _refuse_errors(found, strict)
    topologies = [topology for topology in planned if topology.status == "ok"]
    if not topologies:
        raise refusal("no-recipes", "there is nothing to launch", "run pdctl check on the recipe to see why")
    found += try_all(topologies)
    _refuse_errors(found, strict)
    return topologies, [d for d in found if d.severity == "warning"]


def _refuse_errors(diagnostics: Sequence[Diagnostic], strict: bool) -> None:
    fatal = [d for d in diagnostics if d.severity == "error" or (strict and d.severity == "warning")]
    if fatal:
        raise Refusal(*{(d.file, d.line, d.message): replace(d, severity="error") for d in fatal}.values())


def launch(topology: Topology, tags: Sequence[str] = (), retries: int = 0) -> Job:
    """Return the started job. Raises Refusal, and then leaves neither a job nor a directory behind.

    If its survey blames some of its nodes, a Slurm job submits itself again without them, up to `retries` times.
    """
    plan = topology.plan_to_launch()
    if plan is None or topology.status != "ok":
        raise Refusal(*topology.diagnostics)
    plan = replace(plan, survey=replace(plan.survey, retries=retries))
    try:
        for directory in (plan.output_root, *plan.directories):
            os.makedirs(directory, exist_ok=True)
        job = (_start_here if plan.local else _submit)(topology, plan, tags)
    except OSError as error:
        message = f"pdctl cannot write {error.filename or plan.output_root}: {error.strerror}"
        raise refusal("output", message, "choose another folder with -o, or set srtctl_root") from None
    except Refusal as error:
        source = topology.loaded.source
        raise Refusal(*(replace(d, file=source.file, variant=source.variant) for d in error.diagnostics)) from None
    remember(job.run)
    return job


def _submit(topology: Topology, plan: Plan, tags: Sequence[str]) -> Job:
    if not (shutil.which("sbatch") and shutil.which("srun")):
        fix = "run this on a login node, or add --rehearse to try the topology on this machine"
        raise refusal("no-slurm", "the recipe needs Slurm, and there is no sbatch on this machine", fix)
    script = render_script(plan)
    env = {**os.environ, **secrets_of(topology.loaded.source, topology.site)}
    fill = partial(write_outputs, topology=topology, plan=plan, script=script, tags=tags)
    try:
        run = slurm.submit(script, Path(plan.output_root), fill, env, "--hold" not in plan.components[0].options)
    except slurm.NoFreeId as error:
        raise refusal("output", str(error), "choose another folder with -o") from None
    except slurm.SlurmError as error:
        if "\n#SBATCH --segment" in script and lacks_segments(str(error)):
            return _submit(topology, without_segments(plan), tags)
        raise refusal_of(error) from None
    WATCHER.assume(run.job_id, "PENDING")
    return Job(run)


def _start_here(topology: Topology, plan: Plan, tags: Sequence[str]) -> Job:
    for number in itertools.count(1):
        run = RunDir(Path(plan.output_root, f"local-{number}"), f"local-{number}")
        with contextlib.suppress(FileExistsError), slurm.new_directory(run.path):
            write_outputs(run, topology, plan, None, tags)
            break
    env = {**os.environ, "PATH": local_path(), **secrets_of(topology.loaded.source, topology.site)}
    with open(run.job_log, "ab") as log:
        # In a session of its own, Ctrl-C reaches it once, through us, and its processes stop in order.
        supervisor = subprocess.Popen(
            [sys.executable, run.bundle, "supervise", run.path, run.job_id, f"--parent={os.getpid()}"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
    return LocalJob(run, supervisor)
