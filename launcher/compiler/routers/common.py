"""What routers share: where they run, their flags, and nginx in front when there are several."""

from collections.abc import Callable, Sequence

from launcher.compiler.build import Build
from launcher.compiler.services.common import Services
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import resolve, resolve_env
from launcher.engines.interface import Endpoint
from launcher.holes import SCRATCH, Text, address, cat, host, url
from launcher.plan import File
from launcher.recipe.flags import words_of
from launcher.steps import Probe, Shell, Step, logs_dir
from launcher.values import Value, replace

_PORT_BEHIND_NGINX = 8180
_OPEN_FILES = 1 << 20
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


class Front(Value):
    """The routers' processes, and the address that clients use."""

    processes: tuple[Step, ...]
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


def front_of(build: Build, kind: str, registry: str, make: Callable[[int, str, int, Text], Step]) -> Front:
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
            message = f"frontend.args.{key} cannot be set, "
            message += "because pdctl chooses the router's address and gives it to the clients"
            build.diagnostics.error("frontend", where, message, f"remove frontend.args.{key}")
        argv += [f"--{key.lstrip('-')}", *(resolve(build, word, where, node) for word in words_of(value))]
    return argv


def router_process(build: Build, name: str, node: int, port: Text, argv: Sequence[Text], log: str) -> Step:
    frontend = build.recipe.frontend
    return Step(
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
) -> Step:
    """Return a router that is given its workers. It starts after them, or it could time out while they load."""
    workers = tuple(process.name for endpoint in endpoints for process in endpoint.processes)
    return replace(router_process(build, name, node, port, argv, log), after=workers)


def no_router(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    (endpoint,) = endpoints
    return Front((), endpoint.worker.leader, endpoint.http or "")


def nginx(build: Build, node: int, port: Text, routers: Sequence[Text]) -> tuple[Step, File]:
    """Return the process and its configuration."""
    frontend = build.recipe.frontend
    is_on_host = build.on_host and not build.source.has(("frontend", "nginx_container"))
    image = None if is_on_host else build.container(frontend.nginx_container)
    wanted = frontend.nginx_raise_ulimit
    wanted = build.site.cluster.nginx_raise_ulimit if wanted is None else wanted
    # Each stream holds two descriptors, and the usual soft limit is 1,024.
    limit = 'ulimit -Sn "$(ulimit -Hn)" || true'
    if wanted:
        too_low = f'echo "pdctl: nginx_raise_ulimit asks for {_OPEN_FILES} open files, and gets $(ulimit -Hn)"'
        limit = f"ulimit -n {_OPEN_FILES} 2>/dev/null || {{ {too_low}; {limit}; }}"
    process = Step(
        name="nginx",
        role="nginx",
        stage="proxy",
        node=node,
        argv=("nginx", "-c", cat(logs_dir(image), "/nginx.conf"), "-g", "daemon off;"),
        log=cat(host(node), "_nginx.out"),
        shell=(*site_preamble(build), Shell("limits", cat(f'{limit}\nPATH="$PATH:/usr/sbin"\nmkdir -p ', SCRATCH))),
        container=image,
        probes=(Probe("tcp", address(node, port)),),
        timeout=build.startup_seconds,
        srun=("--container-remap-root",) if image else (),
        upstreams="logs/nginx.conf",
    )
    return process, File(process.upstreams, _config(build, port, routers))


def _config(build: Build, port: Text, routers: Sequence[Text]) -> Text:
    frontend = build.recipe.frontend
    header = "$http_" + frontend.nginx_session_affinity_header.lower().replace("-", "_")
    sticky = frontend.nginx_session_affinity
    lines: list[Text] = [
        f"worker_processes {2 if build.mode.local or build.mode.rehearse else 'auto'};",
        cat("pid ", SCRATCH, "/nginx.pid;"),
        "error_log stderr warn;",
        "events { worker_connections 65535; }",
        "http {",
        "  access_log off;",
        *(cat(f"  {kind}_temp_path ", SCRATCH, f"/{kind};") for kind in _TEMPORARY),
        "  client_max_body_size 45m;",
        f"  keepalive_timeout {frontend.nginx_keepalive_timeout};",
        "  keepalive_requests 1000000;",
        # Requests with no session would all hash to one router.
        *([f'  map {header} $session {{ "" $request_id; default {header}; }}'] if sticky else []),
        "  upstream routers {",
        *(["    hash $session consistent;"] if sticky else []),
        # Without max_fails=0, nginx would stop using a router that it had tried before the router was up.
        *(cat("    server ", router, " max_fails=0;") for router in routers),
        "    keepalive 512;",
        "  }",
        "  server {",
        cat(f"    listen {build.listen}:", port, " backlog=65535;"),
        "    location / {",
        "      proxy_pass http://routers;",
        "      proxy_http_version 1.1;",
        '      proxy_set_header Connection "";',
        "      proxy_buffering off;",
        "      proxy_read_timeout 24h;",
        "      proxy_send_timeout 24h;",
        "    }",
        "  }",
        "}",
    ]
    return cat(*(cat(line, "\n") for line in lines))
