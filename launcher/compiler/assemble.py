"""Compiles one Recipe into a Plan: services, then workers, the router, the readiness gate and the workload."""

import os
import re
from collections import Counter
from collections.abc import Collection

from msgspec import structs

from launcher.compiler import routers, services
from launcher.compiler.api_key import with_api_key
from launcher.compiler.benchmark import compile_benchmark
from launcher.compiler.build import Build, Mode
from launcher.compiler.deployment import Deployment
from launcher.compiler.fabric import with_fabric
from launcher.compiler.job_steps import OWN_NAMES
from launcher.compiler.layout import Layout, allocation, place
from launcher.compiler.layout.ports import Key
from launcher.compiler.recovery import recovery_of, with_recovery
from launcher.compiler.rehearsal import rehearsal_of
from launcher.compiler.routers.affinity import routing_of
from launcher.compiler.secret_holes import with_secret_holes
from launcher.compiler.services.discovery import wheel_env, with_schema1_nats
from launcher.compiler.setup.containers import needs_wheelhouse, wheelhouse
from launcher.compiler.setup.model import fetch_model, tiny_model_files, with_fetched_model, with_staged_model
from launcher.compiler.setup.preambles import host_teardown, with_host_setup
from launcher.compiler.telemetry import with_telemetry
from launcher.compiler.trainers import Handoff
from launcher.compiler.watchers import leak_probe, metrics_sampler, readiness_gate, with_watch
from launcher.compiler.workers import launch_workers, pinned_by_ranks
from launcher.compiler.workers.profiling import start_profilers
from launcher.holes import OUTPUT_DIR, Text, refs_in
from launcher.plan import JobSettings, Plan
from launcher.recipe.cluster import TINY_MODEL, Site
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.secrets import CARRIER
from launcher.steps import Shell, Step
from launcher.values import replace

#: More than any concurrency needs, so that a later benchmark restarts nothing. A hard limit may be a billion, and
#: some programs try to close every descriptor below theirs.
_PLENTY = 1 << 20
#: Each request holds sockets, and Slurm hands a job the login node's soft limit of 1,024 open files.
RAISE = Shell(
    "open files",
    f'[ "$(ulimit -Sn)" -ge {_PLENTY} ] 2>/dev/null || ulimit -Sn {_PLENTY} 2>/dev/null'
    ' || ulimit -Sn "$(ulimit -Hn)" || true',
)


def compile_plan(recipe: Recipe, source: Source, site: Site, mode: Mode) -> tuple[Plan, Build]:
    """Return the Plan, and how it was built, which has the diagnostics. Raises Refusal if there can be no Plan."""
    if mode.local and recipe.resources.spare_nodes:
        recipe = structs.replace(recipe, resources=structs.replace(recipe.resources, spare_nodes=0))
    layout = place(recipe, site.cluster, source)
    if mode.earlier:
        from launcher.compiler.layout.running import on_nodes_of

        layout = on_nodes_of(mode.earlier.plan, mode.earlier.lost, layout, recipe, source)
    if mode.rehearse:
        recipe = rehearsal_of(recipe, keeps_benchmark=mode.is_later)
    recipe = with_schema1_nats(recipe, site)
    plan, build = _compile(recipe, source, site, mode, layout, ())
    if build.ports.displaced:
        pinned = {(p.node, p.number + n) for p in plan.ports if p.pinned for n in range(p.count)}
        plan, build = _compile(recipe, source, site, mode, layout, pinned)
    carriers = mode.earlier.carriers if mode.earlier else [(v, k) for k, v in secrets_of(source, site).items()]
    if carriers:
        plan = with_secret_holes(plan, carriers)
        for file in plan.files:
            if any(ref.kind == "secret" for ref in refs_in([file.text])):
                message = f"{file.path} would have to hold a secret of the recipe, and pdctl writes none into a file"
                build.diagnostics.error("secret", (), message, "give it to the program in a variable")
    return plan, build


def secrets_of(source: Source, site: Site) -> dict[str, str]:
    """Return the variables that carry a recipe's secrets into its job, which stores none of them."""
    values = sorted({*source.secrets, *site.secrets}, key=lambda s: (-len(s), s))
    return {f"{CARRIER}{number}": value for number, value in enumerate(values)}


def _compile(
    recipe: Recipe, source: Source, site: Site, mode: Mode, layout: Layout, reserved: Collection[Key]
) -> tuple[Plan, Build]:
    build = Build(recipe, source, site, mode, layout, reserved)
    if mode.local and not build.on_host:
        message = "a local run has no containers, and the recipe needs one"
        fix = "add --rehearse, or set model.container: none to use what this machine has installed"
        raise source.refused("local-container", ("model", "container"), message, fix)
    deployment = _deploy(build)
    front, endpoints, offered = deployment.front, deployment.endpoints, deployment.services
    gate: tuple[Step, ...] = ()
    for step in (readiness_gate, leak_probe, start_profilers):
        tasks = step(build, deployment)
        gate, deployment = (*gate, *tasks), deployment.once_done(tasks)
    workload, benchmark, work = compile_benchmark(build, deployment)
    processes = with_host_setup(build, (*deployment.processes, *gate, *metrics_sampler(build, deployment), *work))
    recovery = recovery_of(build, deployment, only_serves=not benchmark.until)
    tasks_per_node = layout.gpus_per_node if any(p.tasks > 1 for p in processes) else 1
    components = allocation.components(build, tasks_per_node, outlives_nodes=recovery is not None)
    tiny = tiny_model_files() if site.model(recipe.model.path) == TINY_MODEL else ()
    of_workers = (file for endpoint in endpoints for file in endpoint.files)
    # Only a secret could make a mistake of this file.
    is_idle = mode.only_checks and not (source.secrets or site.secrets)
    handoff = () if is_idle else (Handoff(build, deployment).file(),)
    files = (*tiny, *offered.files, *of_workers, *front.files, *handoff)
    wheels = [wheelhouse(site)] if needs_wheelhouse(recipe) else []
    clients = [site.fetched.client_folder(workload.client_folder)] if workload.client_folder else []
    plan = Plan(
        *(recipe.name, layout.nodes, layout.gpus_per_node),
        job=JobSettings(components, site.output_root, site.cluster.python, mode.keep_seconds),
        workers=layout.workers,
        steps=processes,
        ready_after=deployment.ready_after,
        benchmarks=(benchmark,),
        local=mode.local,
        rehearsal=mode.rehearse,
        marks=_marks(build),
        url=front.url,
        model=build.served_name,
        ports=tuple(build.ports.claims),
        ports_float=build.ports.floating,
        moved_ports=tuple(build.ports.moved.claims if build.ports.moved else ()),
        files=files,
        host_memory=(*offered.pinned, *(pinned for e in endpoints for pinned in e.pinned), *pinned_by_ranks(build)),
        host_memory_limit=build.host_memory_limit,
        env={**offered.credentials, **_job_env(build)},
        directories=(site.configs, *wheels, *clients) if any(process.container for process in processes) else (),
        interface=site.cluster.network_interface,
        recovery=recovery,
        routing=routing_of(build),
        metrics_file=os.path.normpath(recipe.observability.scrape_output),
    )
    plan = with_staged_model(build, with_fabric(build, with_fetched_model(build, plan), deployment))
    raised = (
        replace(p, shell=(RAISE, *p.shell)) if p.worker or p.is_load or p.role == "frontend" else p for p in plan.steps
    )
    plan = with_watch(build, plan.with_steps(raised, *host_teardown(build)), deployment, workload)
    plan = with_recovery(build, plan, deployment, workload)
    _check_names(build, plan)
    return with_api_key(build, with_telemetry(build, plan, workload)), build


def _deploy(build: Build) -> Deployment:
    route = routers.choose(build)
    early = services.before_workers(build)
    before_workers = (*early.processes, *fetch_model(build))
    endpoints = launch_workers(build, early, tuple(process.name for process in before_workers))
    front = route(build, endpoints, early)
    late = services.after_frontend(build, early, front.processes)
    workers = (process for endpoint in endpoints for process in endpoint.processes)
    processes = (*before_workers, *workers, *front.processes, *late.processes)
    ready_after = tuple(process.name for process in processes if not process.is_task)
    return Deployment(early, early + late, endpoints, front, processes, ready_after)


def _marks(build: Build) -> tuple[str, ...]:
    if build.mode.rehearse:
        return ("rehearsal",)
    roles = build.roles.values()
    holds = {"mocker": build.recipe.engine.type == "mocker", "deterministic": any(r.is_deterministic for r in roles)}
    return tuple(mark for mark in holds if holds[mark])


def _check_names(build: Build, plan: Plan) -> None:
    """The supervisor knows a process by its name, and a service's is the user's."""
    counts = Counter(step.name for step in plan.steps if step.when != "parting")
    for index, service in enumerate(build.recipe.services):
        own = re.compile(re.escape(service.name) + r"(-[0-9]+)?")
        if service.enabled and any(
            own.fullmatch(name) for name in counts if counts[name] > 1 or re.fullmatch(OWN_NAMES, name)
        ):
            message = f"the service {service.name} has the name of another of the job's processes"
            build.diagnostics.error("service", ("services", index, "name"), message, "rename it")


def _job_env(build: Build) -> dict[str, Text]:
    # A value that depends on the node reaches workers and the benchmark alone.
    written = build.recipe.environment.items()
    shared = {k: v for k, v in written if "{node" not in v and not v.startswith(("@fab", "@dram"))}
    return {**wheel_env(build), **shared, "SRTCTL_OUTPUT_DIR": OUTPUT_DIR, "SRTCTL_SOURCE_DIR": build.site.root}
