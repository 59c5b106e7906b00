"""Nothing is ignored in silence: names each key that loads and that this job does not act on.

There are two sorts. Some are keys of srtctl that pdctl accepts and does not implement. The others belong to an engine,
frontend, service or profiler that this recipe does not use. The keys of `benchmark` are checked in `benchmark.py`.
"""

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from msgspec import Struct, structs

from launcher.compiler.build import Build
from launcher.compiler.telemetry import other_keys
from launcher.compiler.workers import sidecar
from launcher.diagnostics import Diagnostic, choose_from
from launcher.engines.base import find_engine
from launcher.plan import Plan
from launcher.recipe.document import Path
from launcher.recipe.schema import EngineBlock, Service
from launcher.recipe.source import Source
from launcher.recipe.yamlfile import scalar
from launcher.values import replace

#: Keys that pdctl does not implement, and without which a job would measure something else. Each stops a launch, and
#: has what the job would lack. `*` stands for any key or item. An empty or disabled one is not reported.
MEASURED_KEYS = {
    "chaos": "no fault would be injected",
    "engine.failover": "no standby engine would share the GPUs or take over",
    "roles.*.engine.failover": "no standby engine would share the GPUs or take over",
}
#: The other keys that pdctl does not implement. They observe, or say where things are kept.
RECIPE_KEYS = (
    "reporting.*",
    "host_memory_check",
    "reuse_container",
    "output.log_dir",
    "observability.tachometer",
    "observability.build_dashboard",
    "observability.nsys",
    "services.*.metrics",
    "benchmark.export_node_metrics",
    "benchmark.sweep",
)
CLUSTER_KEYS = (
    "reporting.*",
    "telemetry",
    "cloud",
    "default_gpu_exporter",
    "default_reuse_container",
    "release_nodes_before_postprocess",
    "docker_args",
    "docker_gpus",
)
#: Keys that can be ignored without changing any result, each with the reason. They get a note, not a warning.
_HARMLESS = {
    "engine.gpu_type": "pdctl takes the type of GPU from resources.gpu_type",
    "services.*.readiness.interval_seconds": "pdctl probes at least every two seconds",
    "profiling.benchmark_duration_secs": "pdctl does not limit how long a benchmark runs",
}

#: Keys of the `engine` block that every engine takes. An engine lists any others that it reads in `engine_keys`.
_OF_EVERY_ENGINE = ("type", "gpu_type", "failover", "served_model_name")
_FRONTEND_KEYS = {
    "dynamo": "worker_selection router_policy_config",
    "trtllm_serve": "ctx_router gen_router server_config_extra",
}
_NSYS_KEYS = "extra_nsys_args nsys_trace trace_fork_before_exec nsys_library_paths"
_PROFILER_KEYS = {
    "torch": "prefill decode aggregated",
    "nsys": f"prefill decode aggregated capture_range_end {_NSYS_KEYS}",
    "nsys-time": f"delay_secs duration_secs {_NSYS_KEYS}",
}
#: The options of each type of service. Any other type has only `port`.
_OPTIONS = {
    "generic": (),
    "etcd": ("auth",),
    "nats": ("max_payload_mb", "auth"),
    "mooncake-master": ("store_config", "device_names_by_gpu", "output_store"),
    "trainer": ("framework",),
    "mooncake-store": (),
}
_SINGLE = ("etcd", "nats", "mooncake-master")
#: The workers use these, so an option that pdctl would leave out may change what is measured.
_SERVE_WORKERS = ("lmcache-server", "gms", "ray")


def recipe_keys(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    source, recipe = build.source, build.recipe
    yield from _not_implemented(source, RECIPE_KEYS)
    for key, lack in MEASURED_KEYS.items():
        for path, _ in _in_use(source, key):
            yield _stop(source, [path], f"pdctl does not implement {source.spell(path)}, so {lack}")
    yield from _of_sidecars(build, plan)
    if not _is(recipe.telemetry.get("enabled"), False):
        yield from _not_implemented(source, tuple(f"telemetry.{key}" for key in other_keys(recipe.telemetry)))
    for key, reason in _HARMLESS.items():
        for path, value in _find(source.document, key.split("."), ()):
            if value:
                yield source.note("not-implemented", path, f"{source.spell(path)} is ignored: {reason}", "")
    if recipe.tune:
        message = "only pdctl tune reads the tune block, so this job has the roles as they are written"
        yield source.note("tune", ("tune",), message, f"to try its shapes, run pdctl tune -f {source.file}")
    if not recipe.enable_config_dump:
        message = "enable_config_dump: false is ignored: as under srtctl, Dynamo's workers always write their settings"
        yield source.note("not-implemented", ("enable_config_dump",), message, "remove enable_config_dump")
    for path, reason in (*_of_engines(build), *_of_frontend(build), *_of_profiler(build)):
        yield _no_effect(source, path, reason)
    for index, service in enumerate(recipe.services):
        if service.enabled:
            yield from _of_service(build, service, ("services", index))
    if recipe.frontend.type != "dynamo" and (keys := _changed(recipe.dynamo, ("install",))):
        message = f"dynamo.{keys[0]} has no effect: the frontend is {recipe.frontend.type}, so Dynamo does not run"
        yield source.note("no-effect", ("dynamo", keys[0]), message, f"remove dynamo.{keys[0]}")
    elif not recipe.dynamo.install and {"source", "top_of_tree"}.intersection(_changed(recipe.dynamo)):
        message = (
            "dynamo.source and top_of_tree have no effect: dynamo.install is false, so the job runs the Dynamo that "
            "the image already has"
        )
        yield source.note("no-effect", ("dynamo", "install"), message, "remove them, or set dynamo.install: true")


def cluster_keys(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    if source := build.site.source:
        yield from _not_implemented(source, CLUSTER_KEYS)
        if build.site.cluster.launcher != "slurm":
            message = f"launcher: {build.site.cluster.launcher} is not supported"
            yield source.warning("not-implemented", ("launcher",), message, "remove it; --local runs without Slurm")


def _stop(source: Source, paths: list[Path], message: str) -> Diagnostic:
    fix = "to measure without it, launch with " + " ".join(f"--unset {source.spell(path)}" for path in paths)
    return replace(source.warning("not-implemented", paths[0], message, fix), stops_launch=True)


def _of_sidecars(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    source, dynamo = build.source, build.recipe.dynamo
    roles: list[Path] = [("roles", name, "sidecar") for name, role in build.roles.items() if role.spec.sidecar]
    settings = [key for key in _changed(dynamo) if key.startswith("sidecar_")]
    if not build.under_dynamo:
        yield from (_no_effect(source, path, "a sidecar joins an engine to Dynamo") for path in roles)
    elif not sidecar.is_wanted(build):
        reason = "dynamo.sidecar is not true"
        yield from (_no_effect(source, ("dynamo", key), reason) for key in settings if not build.mode.rehearse)
    elif not any(step.name == sidecar.STEP for process in plan.steps for step in process.shell):
        engine = next(iter(build.roles.values())).engine.name
        message = f"pdctl has no sidecar for {engine}, so the job would run Dynamo's own worker in its place"
        paths: list[Path] = [*([("dynamo", "sidecar")] if dynamo.sidecar else []), *roles]
        yield from [] if build.mode.rehearse else [_stop(source, paths, message)]
    elif dynamo.sidecar_context_length:
        yield _no_effect(source, ("dynamo", "sidecar_context_length"), "only TensorRT-LLM's sidecar reads it")


def _of_engines(build: Build) -> Iterator[tuple[Path, str]]:
    recipe = build.recipe
    own = {name: spec.engine for name, spec in recipe.roles.items() if spec.engine and name in build.roles}
    blocks: list[tuple[Path, EngineBlock]] = [(("roles", name, "engine"), engine) for name, engine in own.items()]
    for path, block in [*blocks, (("engine",), recipe.engine)]:
        engine = find_engine(block.type)
        changed = _changed(block, (*_OF_EVERY_ENGINE, *(engine.engine_keys if engine else ())))
        yield from (((*path, key), f"the engine is {block.type}") for key in changed if hasattr(EngineBlock, key))
    stored = any(service.type == "mooncake-master" and service.enabled for service in recipe.services)
    for name, role in build.roles.items():
        if role.spec.extra_args and not role.takes_extra_args:
            yield ("roles", name, "extra_args"), "they are flags of trtllm-serve, which this role does not run"
        if role.spec.kv_events and "kv_events" not in role.engine.role_keys:
            yield ("roles", name, "kv_events"), f"the engine is {role.engine.name}"
        if role.spec.mooncake_store_config and not (stored and "mooncake_store_config" in role.engine.role_keys):
            needs = "it needs vLLM or TensorRT-LLM, and a mooncake-master service"
            yield ("roles", name, "mooncake_store_config"), needs
    if recipe.model.stage_dir and not build.staged_model:
        yield ("model", "stage_dir"), "the model is not a directory"


def _of_frontend(build: Build) -> Iterator[tuple[Path, str]]:
    frontend, watch = build.recipe.frontend, build.recipe.observability
    for key in _of_others(frontend, _FRONTEND_KEYS, frontend.type):
        yield ("frontend", key), f"the frontend is {frontend.type}"
    if build.serves_directly or frontend.type == "none":
        own = ("args", "env", "container_image", "numa_bind", *_FRONTEND_KEYS.get(frontend.type, "").split())
        yield from ((("frontend", key), "the job has no router") for key in _changed(frontend) if key in own)
    single = build.serves_directly or frontend.type in ("trtllm_serve", "none")
    if (
        single
        and frontend.enable_multiple_frontends
        and build.source.has(path := ("frontend", "enable_multiple_frontends"))
    ):
        yield path, f"the {frontend.type} frontend always runs as one process"
    if watch.enable_otel != bool(watch.otel_endpoint):
        key = "enable_otel" if watch.enable_otel else "otel_endpoint"
        yield ("observability", key), "traces need both enable_otel and otel_endpoint"


def _of_profiler(build: Build) -> Iterator[tuple[Path, str]]:
    settings = build.recipe.profiling
    # Recipes switch profiling off with `type: none` and keep its settings, so those are not reported.
    for key in _of_others(settings, _PROFILER_KEYS, settings.type) if settings.type != "none" else ():
        yield ("profiling", key), f"the profiler is {settings.type}"


def _of_service(build: Build, service: Service, where: Path) -> Iterator[Diagnostic]:
    source, kind = build.source, service.type
    known = _OPTIONS.get(kind, ("port", "dashboard_port", "num_gpus") if kind == "ray" else ("port",))
    for key in service.options:
        path = (*where, "options", key)
        if key not in known:
            say = source.error if kind in _OPTIONS else source.warning
            fix = choose_from(key, known) if known else f"remove {source.spell(path)}"
            unknown = say("unknown-key", path, f"pdctl knows no option {key} of a {kind} service", fix)
            yield replace(unknown, stops_launch=kind in _SERVE_WORKERS)
        elif key in ("store_config", "device_names_by_gpu") and not any(
            "mooncake_store_config" in role.engine.role_keys for role in build.roles.values()
        ):
            yield _no_effect(source, path, "only vLLM and TensorRT-LLM read it, and SGLang reads MOONCAKE_* from env")
    unread = ["source", "build_command", "build_timeout_seconds"] if kind in (*_SINGLE, "mooncake-store") else []
    unread += ["count"] if kind in _SINGLE else ["external"]
    unread += ["start"] if kind == "trainer" else []
    for key in _changed(service):
        if key in unread:
            yield _no_effect(source, (*where, key), f"the service's type is {kind}")
    if service.terminal and build.recipe.benchmark.type != "manual":
        yield _no_effect(source, (*where, "terminal"), "the job ends with its benchmark")


def _no_effect(source: Source, path: Path, reason: str) -> Diagnostic:
    name = source.spell(path)
    return source.warning("no-effect", path, f"{name} has no effect: {reason}", f"remove {name}")


def _of_others(block: Struct, owners: dict[str, str], kind: str) -> list[str]:
    """Return the keys that are set in `block` and that `owners` lists only for kinds other than `kind`."""
    own = owners.get(kind, "").split()
    return [key for key in _changed(block, own) if any(key in keys.split() for keys in owners.values())]


def _changed(block: Struct, apart_from: Collection[str] = ()) -> list[str]:
    """Return the optional keys that are not at their default."""
    defaults = _defaults(type(block)).items()
    return [key for key, default in defaults if getattr(block, key) != default and key not in apart_from]


@cache
def _defaults(kind: type[Struct]) -> dict[str, Any]:
    optional = [field for field in structs.fields(kind) if not field.required]
    return {f.name: f.default_factory() if callable(f.default_factory) else f.default for f in optional}


def _not_implemented(source: Source, keys: tuple[str, ...]) -> Iterator[Diagnostic]:
    for key in keys:
        for path, value in _in_use(source, key):
            name = source.spell(path)
            if demand := next(_required(value, path), None):
                message = f"{name} is marked required, and pdctl does not implement it"
                fix = f"launch with --set {source.spell(demand)}=false"
                yield replace(source.warning("not-implemented", demand, message, fix), stops_launch=True)
            else:
                message = f"pdctl does not implement {name}; the job runs without it"
                yield source.warning("not-implemented", path, message, f"remove {name}")


def _in_use(source: Source, key: str) -> Iterator[tuple[Path, Any]]:
    for path, value in _find(source.document, key.split("."), ()):
        if value and not _is(value.get("enabled") if isinstance(value, dict) else value, False):
            yield path, value


def _required(value: Any, path: Path) -> Iterator[Path]:
    if isinstance(value, dict) and not _is(value.get("enabled"), False):
        if _is(value.get("required"), True):
            yield (*path, "required")
        for key, item in value.items():
            yield from _required(item, (*path, key))


def _is(value: Any, switch: bool) -> bool:
    return bool((scalar(value) if isinstance(value, str) else value) == switch)


def _find(value: Any, steps: list[str], path: Path) -> Iterator[tuple[Path, Any]]:
    if not steps:
        yield path, value
    elif steps[0] == "*" and isinstance(value, (dict, list)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find(item, steps[1:], (*path, key))
    elif isinstance(value, dict) and steps[0] in value:
        yield from _find(value[steps[0]], steps[1:], (*path, steps[0]))
