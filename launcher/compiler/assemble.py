"""Compiles one Recipe into a Plan: services, then workers, the router, the readiness gate and the workload."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable

from launcher.compiler import routers, services, watchers, workloads
from launcher.compiler.api_key import with_api_key
from launcher.compiler.build import Build, Mode
from launcher.compiler.deployment import Deployment
from launcher.compiler.fabric.wiring import with_fabric
from launcher.compiler.layout import allocation
from launcher.compiler.layout.placement import Layout, place
from launcher.compiler.layout.ports import Key
from launcher.compiler.layout.replacement import on_nodes_of
from launcher.compiler.open_files import with_open_files
from launcher.compiler.rehearsal import rehearsal_of
from launcher.compiler.services.discovery import wheel_env, with_schema1_nats
from launcher.compiler.setup.containers import needs_wheelhouse, wheelhouse
from launcher.compiler.setup.host_setup import host_teardown, with_host_setup
from launcher.compiler.setup.model import fetch_model, tiny_model_files, with_staged_model
from launcher.compiler.setup.model_cache import with_fetched_model
from launcher.compiler.telemetry import with_telemetry
from launcher.compiler.trainers import Handoff, trainers
from launcher.compiler.watchers import leak_probe
from launcher.compiler.workers.builder import launch_workers, pinned_by_ranks
from launcher.compiler.workers.profile_start import start_profilers
from launcher.compiler.workloads.later import in_own_folder, with_fresh_start
from launcher.compiler.workloads.observers import metrics_file
from launcher.diagnostics import Refusal
from launcher.holes import OUTPUT_DIR, Ref, Text, cat, map_texts, parts_of, refs_in
from launcher.plan import Plan
from launcher.recipe.cluster import TINY_MODEL, Site
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.secrets import CARRIER
from launcher.steps import Step

#: Steps that are added to the Plan later.
_OURS = re.compile(r"(flag-probe|keeper|owners|pdctl-gpus|ports|sentinel|survey|survey-container|unpack|vacate)-[0-9]+")


def compile_plan(recipe: Recipe, source: Source, site: Site, mode: Mode) -> tuple[Plan, Build]:
    """Return the Plan, and how it was built, which has the diagnostics. Raises Refusal if there can be no Plan."""
    layout = place(recipe, site.cluster, source)
    if mode.earlier:
        layout = on_nodes_of(mode.earlier.plan, layout, recipe, source)
    if mode.rehearse:
        recipe = rehearsal_of(recipe, keeps_benchmark=mode.is_later)
    recipe = with_schema1_nats(recipe, site)
    plan, build = _compile(recipe, source, site, mode, layout, ())
    if build.ports.displaced:
        pinned = {(p.node, p.number + n) for p in plan.ports if p.pinned for n in range(p.count)}
        plan, build = _compile(recipe, source, site, mode, layout, pinned)
    carriers = mode.earlier.carriers if mode.earlier else [(v, k) for k, v in secrets_of(source, site).items()]
    if carriers:
        plan = map_texts(plan, lambda text: _with_holes(text, carriers))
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
        raise Refusal(source.error("local-container", ("model", "container"), message, fix))
    deployment = _deploy(build)
    front, endpoints, offered = deployment.front, deployment.endpoints, deployment.services
    gate: tuple[Step, ...] = ()
    for step in (watchers.readiness_gate, leak_probe, start_profilers):
        tasks = step(build, deployment)
        gate, deployment = (*gate, *tasks), deployment.once_done(tasks)
    handoff = Handoff(build, deployment)
    benchmark, work = workloads.compile_workload(build, deployment)
    work = [handoff.give(p) if p.role == "benchmark" and recipe.benchmark.type == "custom" else p for p in work]
    work = with_fresh_start(build, deployment, work) if mode.is_later else [*work, *trainers(handoff)]
    processes = with_host_setup(build, (*deployment.processes, *gate, *work))
    files = (
        *(tiny_model_files() if site.model(recipe.model.path) == TINY_MODEL else ()),
        *offered.files,
        *(file for endpoint in endpoints for file in endpoint.files),
        *front.files,
        handoff.file(),
    )
    wheels = [wheelhouse(site)] if needs_wheelhouse(recipe) else []
    plan = Plan(
        name=recipe.name,
        nodes=layout.nodes,
        gpus_per_node=layout.gpus_per_node,
        components=allocation.components(build, layout.gpus_per_node if any(p.tasks > 1 for p in processes) else 1),
        workers=layout.workers,
        processes=processes,
        ready_after=deployment.ready_after,
        until=tuple(process.name for process in work if process.kind == "task")
        or services.terminal(deployment.processes),
        teardown=host_teardown(build),
        url=front.url,
        model=build.served_name,
        ports=tuple(build.ports.claims),
        port_window=build.ports.window,
        files=files,
        host_memory=(*offered.pinned, *(pinned for e in endpoints for pinned in e.pinned), *pinned_by_ranks(build)),
        host_memory_limit=build.host_memory_limit,
        env=_job_env(build),
        directories=(site.configs, *wheels) if any(process.container for process in processes) else (),
        output_root=site.output_root,
        python=site.cluster.python,
        interface=site.cluster.network_interface,
        local=mode.local,
        rehearsal=mode.rehearse,
        benchmark=benchmark,
        metrics_file=metrics_file(build),
        max_failure_rate=recipe.benchmark.max_failure_rate,
        keep_seconds=mode.keep_seconds,
    )
    plan = with_staged_model(build, with_fabric(build, with_fetched_model(build, plan), deployment))
    plan = with_open_files(build, plan, deployment)
    plan = with_api_key(build, with_telemetry(build, watchers.with_watch(build, plan, deployment)))
    _check_names(build, plan)
    return in_own_folder(plan) if mode.is_later or mode.earlier else plan, build


def _deploy(build: Build) -> Deployment:
    route = routers.choose(build)
    early = services.before_workers(build)
    before_workers = (*early.processes, *fetch_model(build))
    endpoints = launch_workers(build, early, tuple(process.name for process in before_workers))
    front = route(build, endpoints, early)
    late = services.after_frontend(build, early, front.processes)
    workers = (process for endpoint in endpoints for process in endpoint.processes)
    processes = (*before_workers, *workers, *front.processes, *late.processes)
    ready_after = tuple(process.name for process in processes if process.kind == "service")
    return Deployment(early, early + late, endpoints, front, processes, ready_after)


def _check_names(build: Build, plan: Plan) -> None:
    """The supervisor knows a process by its name, and a service's is the user's."""
    counts = Counter(process.name for process in (*plan.processes, *plan.closing, *plan.teardown))
    for index, service in enumerate(build.recipe.services):
        own = re.compile(re.escape(service.name) + r"(-[0-9]+)?")
        if service.enabled and any(own.fullmatch(name) for name in counts if counts[name] > 1 or _OURS.fullmatch(name)):
            message = f"the service {service.name} has the name of another of the job's processes"
            build.diagnostics.error("service", ("services", index, "name"), message, "rename it")


def _job_env(build: Build) -> dict[str, Text]:
    # A value that depends on the node reaches workers and the benchmark alone.
    shared = {
        k: v for k, v in build.recipe.environment.items() if "{node" not in v and not v.startswith(("@fab", "@dram"))
    }
    return {**wheel_env(build), **shared, "SRTCTL_OUTPUT_DIR": OUTPUT_DIR, "SRTCTL_SOURCE_DIR": build.site.root}


def _with_holes(text: Text, carriers: Iterable[tuple[str, str]]) -> Text:
    for value, name in carriers:
        parts: list[Text] = []
        for part in parts_of(text):
            pieces = part.split(value) if isinstance(part, str) else [part]
            parts += [item for piece in pieces for item in (Ref("secret", name=name), piece)][1:]
        text = cat(*parts)
    return text
