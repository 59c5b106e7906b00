"""The routers that are given every worker when they start: SGLang's two, SMG, vLLM's and TensorRT-LLM's."""

from collections.abc import Mapping, Sequence
from typing import Any

from launcher.compiler.build import Build
from launcher.compiler.routers.common import Front, front_of, frontend_flags, no_router, static_router
from launcher.compiler.services.common import Services
from launcher.compiler.setup.preambles import prepare
from launcher.engines.interface import Endpoint
from launcher.holes import Text, address, cat, url
from launcher.plan import File
from launcher.recipe.flags import Flags, options, words_of, yaml_text
from launcher.steps import Probe, Shell, Step, logs_dir
from launcher.values import replace

_METRICS_PORT = 29000
_RANKS = "intra-node-data-parallel-size"
#: It is in few images, so sites keep a copy beside their setup scripts.
_IN_CONFIGS = Shell("path", 'PATH="$PATH:/configs"')
_NAME = "router-0"
_Defaults = Mapping[str, Text | None]


def sglang_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    command = [build.python, "-m", "sglang_router.launch_router", *_workers(build, endpoints, "--pd-disaggregation")]
    return _front(build, endpoints, command, "router")


def smg(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    if not build.layout.of("agg") and not build.has_sglang_api:
        message = "smg has prefill hand its KV cache over only between SGLang's workers, "
        message += "so here decode may compute each prompt again"
        build.diagnostics.warning("frontend", ("frontend", "type"), message, "set frontend.type: dynamo")
    command = ["smg", "launch", *_workers(build, endpoints, "--pd-disaggregation")]
    return _front(build, endpoints, command, "smg", {})


def vllm_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    command = ["vllm-router", *_workers(build, endpoints, "--vllm-pd-disaggregation")]
    ranks = _ranks_of_a_server(build, endpoints)
    defaults = {
        _RANKS: str(ranks) if ranks > 1 else None,
        "kv-connector": next((endpoint.connector for endpoint in endpoints if endpoint.connector), None),
        "worker-startup-timeout-secs": f"{build.startup_seconds:.0f}",
    }
    front = _front(build, endpoints, command, "vllm-router", defaults)
    # vLLM's images have no router, so recipes install it in their setup script.
    processes = (
        replace(p, shell=prepare(build, p.container)[0]) if p.role == "frontend" else p for p in front.processes
    )
    return replace(front, processes=tuple(processes))


def _ranks_of_a_server(build: Build, endpoints: Sequence[Endpoint]) -> int:
    """Return the data-parallel ranks behind each address. The router takes one number for all."""
    ranks = {endpoint.worker.role: endpoint.ranks_of_a_server for endpoint in endpoints}
    flags, most = Flags(build.recipe.frontend.args, ("frontend", "args")), max(ranks.values())
    if len(set(ranks.values())) > 1:
        message = (
            f"vllm-router needs as many data-parallel ranks on a node in both roles, but prefill has {ranks['prefill']}"
            f" and decode has {ranks['decode']}"
        )
        fix = "give both roles the same number, or set frontend.type: dynamo"
        build.diagnostics.error("frontend", ("frontend", "type"), message, fix)
    elif flags.integer(_RANKS, default=most) != most:
        message = f"{flags.key(_RANKS)} is {flags.get(_RANKS)}, but each of the workers' servers has {most}"
        build.diagnostics.error("frontend", flags.path(_RANKS), message, f"remove {flags.key(_RANKS)}")
    return most


def _workers(build: Build, endpoints: Sequence[Endpoint], disaggregation: str) -> list[Text]:
    words: list[Text] = ["--worker-urls" if build.layout.of("agg") else disaggregation]
    for endpoint in endpoints:
        role = endpoint.worker.role
        scheme = "grpc://" if build.roles[role].speaks_grpc else "http://"
        for server in endpoint.servers:
            words += [] if role == "agg" else [f"--{role}"]
            words.append(cat(scheme, address(server.node, server.port)))
            words += [server.bootstrap] if server.bootstrap else []
    return words


def _front(
    build: Build, endpoints: Sequence[Endpoint], command: Sequence[Text], log: str, defaults: _Defaults | None = None
) -> Front:
    """A router with `defaults` is always told where to serve its metrics. vLLM's would do so only on loopback."""
    flags = Flags(build.recipe.frontend.args, ("frontend", "args"))
    metrics: list[tuple[str, Text]] = []

    def make(index: int, name: str, node: int, port: Text) -> Step:
        own: dict[str, Text | None] = {"host": build.listen, "port": port}
        if chosen := flags.integer("prometheus-port", default=0):
            metrics_port: Text = build.pin(node, chosen, name, "router metrics", flags.path("prometheus-port"))
        else:
            metrics_port = build.ports.take(node, _METRICS_PORT, name, "router metrics")
        told: dict[str, Text] = {"prometheus-host": build.listen, "prometheus-port": metrics_port}
        if defaults is not None or not (chosen or str(metrics_port) == str(_METRICS_PORT)):
            own |= {**told, **(defaults or {})}
        elif not chosen:
            own |= {flag: build.ports.if_shared(value) for flag, value in told.items()}
        metrics.append((name, url(node, metrics_port, "/metrics")))
        argv = [*command, *options(own, unless=flags), *frontend_flags(build, node, ("port",))]
        return static_router(build, endpoints, f"{log}_{index}", name, node, port, argv)

    front = front_of(build, "router", "sglang-router", make)
    return replace(front, metrics=tuple(metrics))


def sgl_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    """The Rust program in SGLang's repository. It asks each worker for its role and its bootstrap port."""
    frontend = build.recipe.frontend
    flags = Flags(frontend.args, ("frontend", "args"))
    if key := flags.find("api-key"):
        message = f"sgl-router has no --{key.key} flag, and leaves it to the workers to ask for a key"
        build.diagnostics.error("api-key", key.path, message, "move it to each role's args")
    for role in build.roles.values():
        if role.speaks_grpc:
            message = f"sgl-router speaks only HTTP to its workers, and the {role.name} workers speak gRPC"
            build.diagnostics.error("frontend", ("frontend", "type"), message, "set frontend.type: smg")
    image = build.container(frontend.container_image)
    model = build.model(image)
    is_folder = not str(build.model_source).startswith("hf:")
    keys = [word for role in build.roles.values() if role.api_key for word in words_of(role.api_key.value)]
    workers = [url(server.node, server.port) for endpoint in endpoints for server in endpoint.servers]

    def make(index: int, name: str, node: int, port: Text) -> Step:
        own: dict[str, Text | None] = {"host": build.listen, "port": port, "model-id": build.served_name}
        if not flags.on("no-tokenizer"):
            own["tokenizer-path"] = cat(model, "/tokenizer.json") if is_folder else model
        # Without the key it cannot read a worker's role, and takes it for one that serves no model.
        own["worker-api-key"] = keys[0] if keys else None
        argv = ["sgl-router", "--worker-urls", *workers, *options(own, unless=flags)]
        argv += frontend_flags(build, node, ("port",))
        process = static_router(build, endpoints, f"sgl-router_{index}", name, node, port, argv)
        # The paths of its health checks differ by release.
        probe = Probe("http", url(node, port, "/metrics"), 200)
        return replace(process, probes=(probe,), shell=(*process.shell, *([_IN_CONFIGS] if image else [])))

    front = front_of(build, "router", "sgl-router", make)
    return replace(front, metrics=tuple((f"router-{n}", cat(at, "/metrics")) for n, at in enumerate(front.routers)))


def trtllm_serve(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    if build.serves_directly:
        return no_router(build, endpoints, services)
    frontend, node = build.recipe.frontend, build.layout.frontend
    port = build.public_port(node, _NAME)
    config: dict[str, Any] = {"hostname": build.listen}
    for key, role, router in (
        ("context_servers", "prefill", frontend.ctx_router),
        ("generation_servers", "decode", frontend.gen_router),
    ):
        urls = [address(e.worker.leader, e.http or "") for e in endpoints if e.worker.role == role]
        config[key] = {"num_instances": len(urls), "urls": urls, **({"router": router} if router else {})}
    for key in frontend.server_config_extra.keys() & {"port", *config}:
        message = (
            f"server_config_extra.{key} cannot be set, because pdctl writes that key of the router's config itself"
        )
        fix = f"remove server_config_extra.{key}"
        build.diagnostics.error("frontend", ("frontend", "server_config_extra", key), message, fix)
    # The port must be read as a number, and a hole is written as text.
    file = File("logs/ser.yaml", cat(yaml_text(config | frontend.server_config_extra), "port: ", port, "\n"))
    image = build.container(frontend.container_image)
    argv = ["trtllm-serve", "disaggregated", "--config", cat(logs_dir(image), "/ser.yaml")]
    argv += frontend_flags(build, node, ())
    process = static_router(build, endpoints, "router_0", _NAME, node, port, argv)
    # Importing TensorRT-LLM starts MPI, which fails in a step that has none.
    return Front((replace(process, srun=("--mpi=pmix",)),), node, port, files=(file,))
