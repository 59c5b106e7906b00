"""Adds to a Plan a step for each image whose flags are not yet known for certain, which remembers them."""

from __future__ import annotations

from dataclasses import replace

from launcher.checks.flags.records import FlagRecords, Place
from launcher.compiler.build import Build
from launcher.compiler.paths import program
from launcher.compiler.setup.preambles import FLAG_PROBE, behind_workers
from launcher.plan import Plan, Process

#: How long a job that is ending waits for the answer.
_STOP_SECONDS = 20


def with_flag_probes(build: Build, plan: Plan, records: FlagRecords) -> Plan:
    if build.mode.is_later:
        return plan
    probes: dict[str, Process] = {}
    for role in build.roles.values():
        source = role.engine.flag_source
        place = records.place(role, source) if source and source.can_be_probed else None
        if not (source and place) or place.mounted_file in probes:
            continue
        known = records.get(role, source)
        if not (known and known.is_certain):
            worker = next(process for process in plan.processes if process.worker == role.worker.name)
            options = [f"--engine={source.name}", *([] if build.under_dynamo else ["--without-dynamo"])]
            probes[place.mounted_file] = _probe(f"{FLAG_PROBE}-{len(probes)}", worker, options, place)
    return replace(plan, processes=(*plan.processes, *probes.values())) if probes else plan


def _probe(name: str, worker: Process, options: list[str], place: Place) -> Process:
    """Nothing waits for it. It has the role of the steps that prove a deployment, so an update does not compare it."""
    argv = (
        *program("remember_flags", worker.container),
        *options,
        f"--file=/configs/{place.file}",
        f"--mounted-file=/configs/{place.mounted_file}",
        f"--stamp={place.stamp}",
        *(f"--mount={target}" for target in place.mounts),
    )
    return Process(
        name,
        "canary",
        worker.stage,
        worker.node,
        argv,
        f"{name}.out",
        "task",
        env=worker.env,
        shell=behind_workers(worker.shell),
        container=worker.container,
        after=worker.after,
        stop_seconds=_STOP_SECONDS,
        critical=False,
        srun=worker.srun,
    )
