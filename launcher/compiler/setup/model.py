"""The tasks that get the model to the workers: a copy on each node's own disk, or a download."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.paths import program
from launcher.compiler.setup.model_cache import CACHE_VARIABLES, hub_models
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import resolve_env
from launcher.plan import Plan, Process, cat, host


def fetch_model(build: Build) -> list[Process]:
    """Return the tasks that stage or download the model. Workers wait for them."""
    return _stage(build, build.staged_model) if build.staged_model else _download(build)


def with_staged_model(build: Build, plan: Plan) -> Plan:
    """Make each worker's `/model` its node's copy. The survey runs before the copy exists, so plan that first."""

    def staged(process: Process) -> Process:
        if not (process.worker and process.container and build.staged_model):
            return process
        mounts = [
            replace(m, source=build.staged_model) if m.target == "/model" else m for m in process.container.mounts
        ]
        return replace(process, container=replace(process.container, mounts=tuple(mounts)))

    return replace(plan, processes=tuple(map(staged, plan.processes)))


def _stage(build: Build, staged: str) -> list[Process]:
    if f"{staged}/".startswith(f"{build.model_source}/") or any(letter in staged for letter in ",:"):
        fix = "name a folder outside the model, on the nodes' own disks, with no comma or colon in its path"
        build.diagnostics.error("bad-value", ("model", "stage_dir"), f"the model cannot be staged as {staged}", fix)
    argv = (*program("stage"), build.model_source, staged)
    nodes = build.layout.nodes_of("prefill", "decode", "agg")
    return [
        Process(
            f"stage-{node}", "model", "model", node, argv, cat(host(node), "_stage_model.out"), "task", reports=True
        )
        for node in (nodes[:1] if build.mode.local else nodes)
    ]


def _download(build: Build) -> list[Process]:
    """Return a download for each cache that the recipe names, unless `pdctl fetch` has filled it."""
    tasks: dict[str, Process] = {}
    for name, model in hub_models(build).items():
        role, node = build.roles[name].spec, build.layout.of(name)[0].leader
        written = role.env | build.recipe.environment
        cache = next((written[key] for key in CACHE_VARIABLES if written.get(key)), None)
        if not cache or cache in tasks or model.offline or model.fetched or "{node" in cache:
            continue
        image = build.container(role.container)
        revision = build.roles[name].get("revision")
        argv = [*program("download", image, build.python), cat("--model=", build.model(image))]
        env = resolve_env(build, role.env, ("roles", name, "env"), node)
        tasks[cache] = Process(
            name=f"download-{len(tasks)}",
            role="model",
            stage="model",
            node=node,
            argv=(*argv, *([f"--revision={revision}"] if revision else [])),
            log="model_download.out",
            kind="task",
            env=env | resolve_env(build, build.recipe.environment, ("environment",), node),
            shell=site_preamble(build),
            container=image,
            # The workers can still fetch it themselves.
            critical=False,
            reports=True,
        )
    return list(tasks.values())
