"""Starts topologies: as Slurm jobs, all or none, or as a run on this machine."""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import Diagnostic, Refusal, refusal
from launcher.pipeline import Topology
from launcher.plan import Plan
from launcher.runtime.max_running import ahead_of_next, dependency_on, own_dependency
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing, SlurmError, script_prefix
from launcher.runtime.submission import NoFreeId, Stopped, Submission, new_directory, submitting
from launcher.submit.job import Job, LocalJob
from launcher.submit.jobs import remember
from launcher.submit.outputs import for_a_live_job, write_outputs
from launcher.submit.preflight import local_path, obstacles
from launcher.submit.script import render_script
from launcher.submit.slurm import WATCHER, lacks_segments, refusal_of, without_segments
from launcher.submit.trial import try_all


def launchable(
    planned: Sequence[Topology], look: bool, strict: bool = False, is_queued: bool = True
) -> tuple[list[Topology], list[Diagnostic]]:
    """Return the topologies to launch, and their warnings. Raises Refusal if any has an error: then none is launched.

    Slurm must be able to run each, if it `is_queued`. With `look`, their files must exist too, unless the cluster file
    turns that off.
    """
    found = [d for topology in planned for d in obstacles(topology, look and topology.site.cluster.preflight)]
    _refuse_errors(found, strict)
    topologies = [topology for topology in planned if topology.status == "ok"]
    if not topologies:
        raise refusal("no-recipes", "there is nothing to launch", "run pdctl check on the recipe to see why")
    with launch_errors():
        found += try_all(topologies if is_queued else ())
    _refuse_errors(found, strict)
    return topologies, [d for d in found if d.severity == "warning"]


def _refuse_errors(diagnostics: Sequence[Diagnostic], strict: bool) -> None:
    fatal = [d for d in diagnostics if d.severity == "error" or (strict and d.severity == "warning")]
    if fatal:
        raise Refusal(*{(d.file, d.line, d.message): replace(d, severity="error") for d in fatal}.values())


def submit_all(
    topologies: Sequence[Topology],
    warn: Callable[[str], None],
    tags: Sequence[str] = (),
    retries: int = 0,
    before_release: Callable[[Sequence[Job]], None] | None = None,
    max_running: int = 0,
) -> list[Job]:
    """Return a Slurm job for each topology. Raises Refusal.

    After any error or signal, and if `before_release` raises, no job runs. `warn` is told which were cancelled, and
    what to type if they could not be. If its survey blames some of its nodes, a job submits itself again without them,
    up to `retries` times. With `max_running`, Slurm runs no more than that many of them at once.
    """
    if not topologies:
        return []
    if not (shutil.which("sbatch") and shutil.which("srun")):
        fix = "run this on a login node, or add --rehearse to try the topology on this machine"
        source = topologies[0].loaded.source
        raise refusal("no-slurm", "the recipe needs Slurm, and there is no sbatch on this machine", fix, source.file)
    for topology in topologies if max_running else ():
        if topology.plan and "?" in own_dependency(topology.plan):
            message = "--max-running adds a dependency, and Slurm cannot combine that with one that has a `?`"
            fix = "join the recipe's dependencies with commas, or leave out --max-running"
            raise Refusal(topology.loaded.source.error("sbatch", ("sbatch_directives", "dependency"), message, fix))
    jobs: list[Job] = []
    with submitting(warn) as submission:
        for topology in topologies:
            with launch_errors(topology):
                plan = prepared(topology, tags, retries)
                plan = replace(plan, survey=replace(plan.survey, max_running=max_running))
                ahead = ahead_of_next([job.run.job_id for job in jobs], max_running)
                options = [dependency_on(ahead, own_dependency(plan))] if ahead else []
                jobs.append(_hold(submission, topology, plan, tags, options))
        if before_release:
            before_release(jobs)
        for job in jobs:
            remember(job.run)
        with launch_errors():
            submission.release()
    return jobs


def start_here(topology: Topology, tags: Sequence[str] = ()) -> Job:
    """Return the run on this machine. Raises Refusal, and then leaves no directory behind."""
    with launch_errors(topology):
        job = _start_here(topology, prepared(topology, tags), tags)
    remember(job.run)
    return job


def is_local(topology: Topology) -> bool:
    return bool(topology.plan and topology.plan.local)


def prepared(topology: Topology, tags: Sequence[str], retries: int = 0) -> Plan:
    """Return the topology's Plan, with the folders made that it needs."""
    plan = topology.plan_to_launch()
    if plan is None or topology.status != "ok":
        raise Refusal(*topology.diagnostics)
    for directory in (plan.output_root, *plan.directories):
        os.makedirs(directory, exist_ok=True)
    carriers = [(value, name) for name, value in secrets_of(topology.loaded.source, topology.site).items()]
    plan = for_a_live_job(topology, plan, carriers, tags)
    retries = retries or (topology.retry.retries if topology.retry else 0)
    return replace(plan, survey=replace(plan.survey, retries=retries))


@contextlib.contextmanager
def launch_errors(topology: Topology | None = None) -> Iterator[None]:
    """Turn what can go wrong in a launch into a Refusal, which names the topology."""
    try:
        yield
        return
    except OSError as error:
        place = str(error.filename or (topology.site.output_root if topology else "its files"))
        is_script = place.endswith(".sbatch") or not topology
        fix = (
            "set TMPDIR to a folder that has room" if is_script else "choose another folder with -o, or set srtctl_root"
        )
        found = refusal("output", f"pdctl cannot write {place}: {error.strerror}", fix)
    except NoFreeId as error:
        found = refusal("output", str(error), "choose another folder with -o")
    except SlurmError as error:
        found = refusal_of(error)
    except Stopped as error:
        raise refusal("slurm", str(error), "run pdctl launch again") from None
    if topology:
        source = topology.loaded.source
        found = Refusal(*(replace(d, file=source.file, variant=source.variant) for d in found.diagnostics))
    raise found


def _hold(submission: Submission, topology: Topology, plan: Plan, tags: Sequence[str], options: Sequence[str]) -> Job:
    script = render_script(plan)
    env = {**os.environ, **secrets_of(topology.loaded.source, topology.site)}

    def fill(run: RunDir, mark: str) -> None:
        write_outputs(run, topology, plan, script, tags, mark)

    try:
        run, mark = submission.hold(
            script, Path(plan.output_root), fill, env, "--hold" not in plan.components[0].options, options
        )
    except SlurmError as error:
        if "\n#SBATCH --segment" in script and not error.is_unanswered and lacks_segments(str(error)):
            return _hold(submission, topology, without_segments(plan), tags, options)
        raise
    WATCHER.assume(Listing(run.job_id, "PENDING", command=f"{script_prefix(mark)}.sbatch"))
    return Job(run)


def _start_here(topology: Topology, plan: Plan, tags: Sequence[str]) -> Job:
    for number in itertools.count(1):
        run = RunDir(Path(plan.output_root, f"local-{number}"), f"local-{number}")
        with contextlib.suppress(FileExistsError), new_directory(run.path):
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
