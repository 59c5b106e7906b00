"""What routers share: where they run, their flags, and nginx in front when there are several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from launcher.compiler.build import Build
from launcher.compiler.routers.nginx import nginx
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import resolve, resolve_env
from launcher.compiler.workers.builder import Endpoint
from launcher.plan import File, Probe, Process, Text, address, cat, host, url
from launcher.recipe.flags import words_of

_PORT_BEHIND_NGINX = 8180


@dataclass(frozen=True)
class Front:
    """The routers' processes, and the address that clients use."""

    processes: tuple[Process, ...]
    node: int
    port: Text
    #: The address of each router, and how it lists its workers (see `launcher.programs.health.canary`).
    routers: tuple[Text, ...] = ()
    registry: str = "none"
    files: tuple[File, ...] = ()
    #: Each router that has Prometheus metrics, and their URL.
    metrics: tuple[tuple[str, Text], ...] = ()

    @property
    def url(self) -> Text:
        return url(self.node, self.port) if self.port else ""


def front_of(build: Build, kind: str, registry: str, make: Callable[[int, str, int, Text], Process]) -> Front:
    """Return one router, or several behind nginx. `make` takes a router's index, name, node and port."""
    layout, frontend = build.layout, build.recipe.frontend
    others = [node for node in layout.engine_nodes if node != layout.head]
    if not frontend.enable_multiple_frontends or len(layout.engine_nodes) < 2:
        node, name = layout.frontend, f"{kind}-0"
        port = build.public_port(node, name)
        return Front((make(0, name, node, port),), node, port, (url(node, port),), registry)
    nodes = others[: frontend.num_additional_frontends + 1]
    ports = [build.ports.take(node, _PORT_BEHIND_NGINX, f"{kind}-{n}", "router") for n, node in enumerate(nodes)]
    routers = [make(n, f"{kind}-{n}", node, port) for n, (node, port) in enumerate(zip(nodes, ports, strict=True))]
    port = build.public_port(layout.head, "nginx")
    proxy, config = nginx(build, layout.head, port, list(map(address, nodes, ports)))
    return Front((*routers, proxy), layout.head, port, tuple(map(url, nodes, ports)), registry, (config,))


def frontend_flags(build: Build, node: int, ours: tuple[str, ...]) -> list[Text]:
    """Render `frontend.args` in their order and spelling. `ours` are flags that the recipe may not set."""
    argv: list[Text] = []
    for key, value in build.recipe.frontend.args.items():
        where = ("frontend", "args", key)
        if value is None or value is False:
            continue
        if key.lstrip("-").replace("_", "-") in ours:
            message = (
                f"frontend.args.{key} cannot be set, "
                "because pdctl chooses the router's address and gives it to the clients"
            )
            build.diagnostics.error("frontend", where, message, f"remove frontend.args.{key}")
        argv += [f"--{key.lstrip('-')}", *(resolve(build, word, where, node) for word in words_of(value))]
    return argv


def router_process(build: Build, name: str, node: int, port: Text, argv: Sequence[Text], log: str) -> Process:
    frontend = build.recipe.frontend
    return Process(
        name=name,
        role="frontend",
        stage="routers",
        node=node,
        argv=(*(("numactl", "--cpunodebind=0", "--membind=0") if frontend.numa_bind else ()), *argv),
        log=cat(host(node), f"_{log}.out"),
        env=resolve_env(build, build.recipe.environment, ("environment",), node)
        | resolve_env(build, frontend.env, ("frontend", "env"), node),
        shell=site_preamble(build),
        container=build.container(frontend.container_image),
        probes=(Probe("http", url(node, port, "/health"), 200),),
        timeout=build.startup_seconds,
    )


def static_router(
    build: Build, endpoints: Sequence[Endpoint], log: str, name: str, node: int, port: Text, argv: Sequence[Text]
) -> Process:
    """Return a router that is given its workers. It starts after them, or it could time out while they load."""
    workers = tuple(process.name for endpoint in endpoints for process in endpoint.processes)
    return replace(router_process(build, name, node, port, argv, log), after=workers)
