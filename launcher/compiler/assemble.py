"""Compiles one Recipe into a Plan: services, then workers, the router, the readiness gate and the workload."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection

from launcher.compiler import allocation, engines, groundwork, profiling, rl, routers, services, watch, workloads
from launcher.compiler.build import TINY_MODEL, Build, Mode, shares_nodes
from launcher.compiler.containers import needs_wheelhouse, wheelhouse
from launcher.compiler.fabric import with_fabric
from launcher.compiler.handoff import Handoff
from launcher.compiler.memory import host_memory_limit, with_engine_memory
from launcher.compiler.placement import Layout, place
from launcher.compiler.ports import Key, Ports
from launcher.compiler.rehearsal import rehearsal_of
from launcher.compiler.services.discovery import wheel_env, with_schema1_nats
from launcher.compiler.tiny_model import tiny_model_files
from launcher.diagnostics import Refusal
from launcher.plan import OUTPUT_DIR, Plan, Ref, Text, cat, map_texts, parts_of, refs_in
from launcher.recipe.cluster import Site
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Source
from launcher.secrets import CARRIER

#: Steps that the supervisor adds itself.
_OURS = re.compile(r"(sentinel|survey|survey-container)-[0-9]+")


def compile_plan(recipe: Recipe, source: Source, site: Site, mode: Mode) -> tuple[Plan, Build]:
    """Return the Plan, and how it was built, which has the diagnostics. Raises Refusal if there can be no Plan."""
    layout = place(recipe, site.cluster, source)
    if mode.rehearse:
        recipe = rehearsal_of(recipe)
    plan, b = _compile(recipe, source, site, mode, layout, ())
    if b.ports.displaced:
        pinned = {(p.node, p.number + n) for p in plan.ports if p.pinned for n in range(p.count)}
        plan, b = _compile(recipe, source, site, mode, layout, pinned)
    if secrets := secrets_of(source, site):
        plan = map_texts(plan, lambda text: _with_holes(text, secrets))
        for file in plan.files:
            if any(ref.kind == "secret" for ref in refs_in([file.text])):
                message = f"{file.path} would have to hold a secret of the recipe, and pdctl writes none into a file"
                b.error("secret", (), message, "give it to the program in a variable")
    return plan, b


def secrets_of(source: Source, site: Site) -> dict[str, str]:
    """Return the variables that carry a recipe's secrets into its job, which stores none of them."""
    values = sorted({*source.secrets, *(site.source.secrets if site.source else ())}, key=lambda s: (-len(s), s))
    return {f"{CARRIER}{number}": value for number, value in enumerate(values)}


def _compile(
    recipe: Recipe, source: Source, site: Site, mode: Mode, layout: Layout, reserved: Collection[Key]
) -> tuple[Plan, Build]:
    b = Build(recipe, source, site, mode, layout, Ports(mode.local, shares_nodes(recipe), reserved))
    if mode.local and not b.on_host:
        message = "a local run has no containers, and the recipe needs one"
        fix = "add --rehearse, or set model.container: none to use what this machine has installed"
        raise Refusal(source.error("local-container", ("model", "container"), message, fix))
    if site.cluster.model_paths.get(recipe.model.path, recipe.model.path) == TINY_MODEL:
        b.files += tiny_model_files()
    router = routers.choose(b)
    b.recipe = with_schema1_nats(b)
    early = services.before_workers(b)
    model = groundwork.fetch_model(b)
    endpoints = engines.launch_workers(b)
    front = router(b, endpoints)
    late = services.after_frontend(b, early, front.processes)
    serving = (*early, *model, *(p for endpoint in endpoints for p in endpoint.processes), *front.processes, *late)
    gate = watch.readiness_gate(b, front, endpoints)
    ready_after = tuple(process.name for process in (*(p for p in serving if p.kind == "service"), *gate))
    handoff = Handoff(b, front, endpoints, [process for process in early if process.role == "mooncake-store"])
    b.files.append(handoff.file())
    serving = tuple(rl.with_output_store(handoff, process) for process in serving)
    gate += rl.leak_probe(handoff, ready_after)
    ready_after += tuple(process.name for process in gate[1:])
    armed = profiling.starter(b, endpoints, ready_after)
    ready_after += tuple(process.name for process in armed)
    work = workloads.compile_workload(b, workloads.Deployment(front, endpoints, serving, ready_after))
    work = [handoff.give(p) if p.role == "benchmark" and recipe.benchmark.type == "custom" else p for p in work]
    work += rl.trainers(handoff, ready_after)
    processes = groundwork.with_host_setup(b, (*serving, *gate, *armed, *work))
    plan = Plan(
        name=recipe.name,
        nodes=layout.nodes,
        gpus_per_node=layout.gpus_per_node,
        components=allocation.components(b, layout.gpus_per_node if any(p.tasks > 1 for p in processes) else 1),
        workers=layout.workers,
        processes=processes,
        ready_after=ready_after,
        until=tuple(process.name for process in work if process.kind == "task") or services.terminal(serving),
        teardown=tuple(groundwork.host_teardown(b)),
        url=front.url,
        model=b.served_name,
        ports=tuple(b.ports.claims),
        port_window=b.ports.window,
        files=tuple(b.files),
        host_memory=tuple(b.pinned),
        host_memory_limit=host_memory_limit(b),
        env=_job_env(b),
        directories=(site.configs, *([wheelhouse(site)] if needs_wheelhouse(b) else [])) if b.containers else (),
        output_root=site.output_root,
        python=site.cluster.python,
        interface=site.cluster.network_interface,
        local=mode.local,
        rehearsal=mode.rehearse,
    )
    plan = groundwork.with_staged_model(b, with_fabric(b, with_engine_memory(b, plan)))
    plan = watch.with_watch(b, plan, front, endpoints)
    _check_names(b, plan)
    return plan, b


def _check_names(b: Build, plan: Plan) -> None:
    """The supervisor knows a process by its name, and a service's is the user's."""
    counts = Counter(process.name for process in (*plan.processes, *plan.teardown))
    for index, service in enumerate(b.recipe.services):
        own = re.compile(re.escape(service.name) + r"(-[0-9]+)?")
        if service.enabled and any(own.fullmatch(name) for name in counts if counts[name] > 1 or _OURS.fullmatch(name)):
            message = f"the service {service.name} has the name of another of the job's processes"
            b.error("service", ("services", index, "name"), message, "rename it")


def _job_env(b: Build) -> dict[str, Text]:
    # A value that depends on the node reaches workers and the benchmark alone.
    shared = {k: v for k, v in b.recipe.environment.items() if "{node" not in v and not v.startswith(("@fab", "@dram"))}
    return {**wheel_env(b), **shared, "SRTCTL_OUTPUT_DIR": OUTPUT_DIR, "SRTCTL_SOURCE_DIR": b.site.root}


def _with_holes(text: Text, secrets: dict[str, str]) -> Text:
    for name, value in secrets.items():
        parts: list[Text] = []
        for part in parts_of(text):
            pieces = part.split(value) if isinstance(part, str) else [part]
            parts += [item for piece in pieces for item in (Ref("secret", name=name), piece)][1:]
        text = cat(*parts)
    return text
