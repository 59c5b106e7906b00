"""The recipe's `host_setup`: commands that run on the bare nodes before any server, and after the job."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.holes import cat, host
from launcher.recipe.schema import HostSetup
from launcher.steps import Shell, Step


def with_host_setup(build: Build, processes: Sequence[Step]) -> tuple[Step, ...]:
    """Make `processes` wait for a task on each node that runs the recipe's commands outside any container."""
    setup, nodes = _host_setup(build)
    tasks = [
        replace(_on_hosts(setup, setup.commands, f"host-setup-{node}", [node]), log=cat(host(node), "_host_setup.out"))
        for node in (nodes if setup.commands else ())
    ]
    names = tuple(task.name for task in tasks)
    return (*tasks, *(process if process.after else replace(process, after=names) for process in processes))


def host_teardown(build: Build) -> tuple[Step, ...]:
    setup, nodes = _host_setup(build)
    # A step cannot span the components of a heterogeneous job.
    split = build.layout.components[0]
    groups = [[node for node in nodes if (node < split) == first] for first in (True, False)]
    steps = [_on_hosts(setup, setup.teardown, f"host-teardown-{n}", group) for n, group in enumerate(groups) if group]
    # One node's failure must not keep the others from undoing their changes.
    return tuple(replace(step, stage="teardown", srun=("--kill-on-bad-exit=0",)) for step in steps if setup.teardown)


def _host_setup(build: Build) -> tuple[HostSetup, Sequence[int]]:
    default = None if build.mode.local else build.site.cluster.default_host_setup
    setup = (None if build.mode.rehearse else build.recipe.host_setup or default) or HostSetup()
    nodes = range(build.layout.nodes) if setup.nodes == "all" else build.layout.engine_nodes
    return setup, nodes[:1] if build.mode.local else nodes


def _on_hosts(setup: HostSetup, commands: Sequence[str], name: str, nodes: Sequence[int]) -> Step:
    return Step(
        name=name,
        role="host-setup",
        stage="host setup",
        node=nodes[0],
        more_nodes=tuple(nodes[1:]),
        tasks=len(nodes),
        shell=tuple(Shell(f"host command {number}", text) for number, text in enumerate(commands, 1)),
        argv=("true",),
        log="host_teardown.out",
        kind="task",
        timeout=setup.timeout_seconds,
        critical=not setup.ignore_failure,
    )
