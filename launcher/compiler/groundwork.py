"""The tasks that come before any server: `host_setup` on the bare nodes, and getting the model to the workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build, client
from launcher.compiler.containers import container
from launcher.compiler.preambles import site_preamble
from launcher.compiler.values import resolve_env
from launcher.plan import Plan, Process, Shell, cat, host
from launcher.recipe.schema import HostSetup

_CACHES = ("HF_HUB_CACHE", "HF_HOME")


def with_host_setup(b: Build, processes: Sequence[Process]) -> tuple[Process, ...]:
    """Return `processes` behind a task on each node that runs the recipe's commands, outside any container."""
    setup, nodes = _host_setup(b)
    tasks = [
        replace(_on_hosts(setup, setup.commands, f"host-setup-{node}", [node]), log=cat(host(node), "_host_setup.out"))
        for node in (nodes if setup.commands else ())
    ]
    names = tuple(task.name for task in tasks)
    return (*tasks, *(process if process.after else replace(process, after=names) for process in processes))


def host_teardown(b: Build) -> tuple[Process, ...]:
    setup, nodes = _host_setup(b)
    # A step cannot span the components of a heterogeneous job.
    split = b.layout.components[0]
    groups = [[node for node in nodes if (node < split) == first] for first in (True, False)]
    steps = [_on_hosts(setup, setup.teardown, f"host-teardown-{n}", group) for n, group in enumerate(groups) if group]
    # One node's failure must not keep the others from undoing their changes.
    return tuple(replace(step, stage="teardown", srun=("--kill-on-bad-exit=0",)) for step in steps if setup.teardown)


def _host_setup(b: Build) -> tuple[HostSetup, Sequence[int]]:
    default = None if b.mode.local else b.site.cluster.default_host_setup
    setup = (None if b.mode.rehearse else b.recipe.host_setup or default) or HostSetup()
    nodes = range(b.layout.nodes) if setup.nodes == "all" else b.layout.engine_nodes
    return setup, nodes[:1] if b.mode.local else nodes


def _on_hosts(setup: HostSetup, commands: Sequence[str], name: str, nodes: Sequence[int]) -> Process:
    return Process(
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


def fetch_model(b: Build) -> list[Process]:
    """Return the tasks that stage or download the model. Workers wait for them."""
    tasks = _stage(b) if b.staged_model else _download(b)
    b.before_workers += tuple(task.name for task in tasks)
    return tasks


def with_staged_model(b: Build, plan: Plan) -> Plan:
    """Make each worker's `/model` its node's copy. This comes last: the survey runs before there is one to mount."""

    def staged(process: Process) -> Process:
        if not (process.worker and process.container and b.staged_model):
            return process
        mounts = [replace(m, source=b.staged_model) if m.target == "/model" else m for m in process.container.mounts]
        return replace(process, container=replace(process.container, mounts=tuple(mounts)))

    return replace(plan, processes=tuple(map(staged, plan.processes)))


def _stage(b: Build) -> list[Process]:
    argv = (*client("stage"), b.model_source, b.staged_model or "")
    nodes = b.layout.nodes_of("prefill", "decode", "agg")
    return [
        Process(
            f"stage-{node}", "model", "model", node, argv, cat(host(node), "_stage_model.out"), "task", reports=True
        )
        for node in (nodes[:1] if b.mode.local else nodes)
    ]


def _download(b: Build) -> list[Process]:
    """Without a cache that the recipe names, each container has its own, and there is nothing to share."""
    tasks: dict[str, Process] = {}
    for name in dict.fromkeys(w.role for w in b.layout.workers) if str(b.model_source).startswith("hf:") else ():
        role, node = b.role(name), b.layout.of(name)[0].leader
        written = role.env | b.recipe.environment
        cache = next((written[key] for key in _CACHES if written.get(key)), None)
        offline = written.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
        if not cache or cache in tasks or offline or "{node" in cache or b.engine(name).type == "mocker":
            continue
        image = container(b, role.container)
        revision = b.flags(name).get("revision")
        argv = [*client("download", image, b.python), cat("--model=", b.model(image))]
        env = resolve_env(b, role.env, ("roles", name, "env"), node)
        tasks[cache] = Process(
            name=f"download-{len(tasks)}",
            role="model",
            stage="model",
            node=node,
            argv=(*argv, *([f"--revision={revision}"] if revision else [])),
            log="model_download.out",
            kind="task",
            env=env | resolve_env(b, b.recipe.environment, ("environment",), node),
            shell=site_preamble(b),
            container=image,
            # The workers can still fetch it themselves.
            critical=False,
            reports=True,
        )
    return list(tasks.values())
