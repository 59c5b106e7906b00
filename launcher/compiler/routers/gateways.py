"""The SGLang router, and the two that descend from it: SMG and vLLM's. Each is given every worker when it starts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.routers.common import Front, front_of, frontend_flags, static_router
from launcher.compiler.services.offers import Services
from launcher.compiler.setup.preambles import prepare
from launcher.compiler.workers.builder import Endpoint
from launcher.plan import Process, Text, address, cat, url
from launcher.recipe.flags import Flags, options

_METRICS_PORT = 29000
_RANKS = "intra-node-data-parallel-size"


def sglang_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    command = [build.python, "-m", "sglang_router.launch_router", *_workers(build, endpoints, "--pd-disaggregation")]
    return _front(build, endpoints, command, "router")


def smg(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    if not build.layout.of("agg") and not build.has_sglang_api:
        message = (
            "smg has prefill hand its KV cache over only between SGLang's workers, "
            "so here decode may compute each prompt again"
        )
        build.diagnostics.warning("frontend", ("frontend", "type"), message, "set frontend.type: dynamo")
    command = ["smg", "launch", *_workers(build, endpoints, "--pd-disaggregation")]
    return _front(build, endpoints, command, "smg", {})


def vllm_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    command = ["vllm-router", *_workers(build, endpoints, "--vllm-pd-disaggregation")]
    ranks = _ranks_of_a_server(build, endpoints)
    defaults = {
        _RANKS: str(ranks) if ranks > 1 else None,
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
    build: Build,
    endpoints: Sequence[Endpoint],
    command: Sequence[Text],
    log: str,
    defaults: Mapping[str, Text | None] | None = None,
) -> Front:
    """A router with `defaults` is always told where to serve its metrics. vLLM's would do so only on loopback."""
    flags = Flags(build.recipe.frontend.args, ("frontend", "args"))
    metrics: list[tuple[str, Text]] = []

    def make(index: int, name: str, node: int, port: Text) -> Process:
        own: dict[str, Text | None] = {"host": build.listen, "port": port}
        if chosen := flags.integer("prometheus-port", default=0):
            metrics_port: Text = build.pin(node, chosen, name, "router metrics", flags.path("prometheus-port"))
        else:
            metrics_port = build.ports.take(node, _METRICS_PORT, name, "router metrics")
        if defaults is not None or not (chosen or metrics_port == str(_METRICS_PORT)):
            own |= {"prometheus-host": build.listen, "prometheus-port": metrics_port, **(defaults or {})}
        metrics.append((name, url(node, metrics_port, "/metrics")))
        argv = [*command, *options(own, unless=flags), *frontend_flags(build, node, ("port",))]
        return static_router(build, endpoints, f"{log}_{index}", name, node, port, argv)

    front = front_of(build, "router", "sglang-router", make)
    return replace(front, metrics=tuple(metrics))
