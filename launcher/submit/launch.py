"""Starts topologies, all or none: checks them, chooses their scheduler, and gives that their Plans and files."""

import contextlib
import itertools
import math
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from launcher.compiler.assemble import secrets_of
from launcher.diagnostics import Diagnostic, Refusal, plural, refusal, refuse_errors
from launcher.jobs.directory import JobDirectory
from launcher.jobs.find import remember
from launcher.jobs.job import Job, scheduler_for
from launcher.pipeline import Topology
from launcher.runtime.slurm import SlurmError, own_dependency
from launcher.runtime.submission import NoFreeId, Stopped
from launcher.schedulers import Launch, Scheduler
from launcher.schedulers.admission import refusal_of, try_all
from launcher.schedulers.allocation import hosts_of
from launcher.submit.outputs import with_records, write_outputs
from launcher.submit.preflight import obstacles
from launcher.values import replace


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
    refuse_errors(replace(d, severity="error") if strict and d.severity == "warning" else d for d in diagnostics)


def start(
    topologies: Sequence[Topology],
    warn: Callable[[str], None],
    tags: Sequence[str] = (),
    *,
    allocation: str = "",
    retries: int = 0,
    max_running: int = 0,
    announce: Callable[[Job], None] = lambda job: None,
    **of_each_launch: Any,
) -> list[Job]:
    """Return a job for each topology. They must all be local runs, or none. Raises Refusal, and then no job runs.

    `announce` is given the first before it is too late to take them back. If its survey blames some of its nodes, a job
    submits itself again without them, up to `retries` times. Slurm runs no more than `max_running` of them at once.
    At a limit on submitted jobs this waits for room, and those that were submitted before the wait go on in any case.
    """
    if not topologies:
        return []
    scheduler = scheduler_for(is_local(topologies[0]), allocation)
    _refuse_misfits(topologies, scheduler, allocation, max_running)

    def launch_of(topology: Topology) -> Launch:
        secrets = secrets_of(topology.loaded.source, topology.site)
        plan = topology.plan_to_launch()
        if plan is None or topology.status != "ok":
            raise Refusal(*topology.diagnostics)
        with launch_errors(topology):
            for directory in (plan.job.output_root, *plan.directories):
                os.makedirs(directory, exist_ok=True)
            plan = with_records(topology, plan, [(value, name) for name, value in secrets.items()], tags)
        inherited, write = topology.retry.retries if topology.retry else 0, partial(write_outputs, topology, tags)
        plan = plan.with_job(retries=retries or inherited, max_running=max_running)
        return Launch(plan, secrets, write, partial(launch_errors, topology), **of_each_launch)

    noted: list[JobDirectory] = []

    def note(folders: list[JobDirectory]) -> None:
        if not noted:
            announce(Job(folders[0]))
        noted.extend(folders)
        for folder, name in itertools.product(folders, {None, allocation or None}):
            remember(folder.run, name)

    with launch_errors():
        return list(map(Job, scheduler.submit(list(map(launch_of, topologies)), warn, note)))


def _refuse_misfits(topologies: Sequence[Topology], scheduler: Scheduler, allocation: str, max_running: int) -> None:
    if scheduler.has_queue and not (shutil.which("sbatch") and shutil.which("srun")):
        fix = "run this on a login node, or add --rehearse to try the topology on this machine"
        file = topologies[0].loaded.source.file
        raise refusal("no-slurm", "the recipe needs Slurm, and there is no sbatch on this machine", fix, file)
    held = len(hosts_of(allocation)) if allocation else math.inf
    for plan, source in ((topology.plan, topology.loaded.source) for topology in topologies):
        if plan and plan.local and allocation:
            raise refusal("allocation", "a local run cannot use an allocation", "plan it without `local`")
        if plan and plan.nodes > held:
            message = f"the recipe needs {plural(plan.nodes, 'node')}, and allocation {allocation} has {held}"
            fix = "hold a larger allocation, or leave out --jobid to queue a job of its own"
            raise source.refused("more-nodes", ("roles",), message, fix)
        if plan and max_running and "?" in own_dependency(plan):
            message = "--max-running adds a dependency, and Slurm cannot combine that with one that has a `?`"
            fix = "join the recipe's dependencies with commas, or leave out --max-running"
            raise source.refused("sbatch", ("sbatch_directives", "dependency"), message, fix)


def is_local(topology: Topology) -> bool:
    return bool(topology.plan and topology.plan.local)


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
