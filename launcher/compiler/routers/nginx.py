"""nginx, which spreads requests over several routers."""

from __future__ import annotations

from collections.abc import Sequence

from launcher.compiler.build import Build
from launcher.compiler.paths import logs_dir
from launcher.compiler.setup.preambles import site_preamble
from launcher.plan import SCRATCH, File, Probe, Process, Shell, Text, address, cat, host

_OPEN_FILES = 1 << 20


def nginx(build: Build, node: int, port: Text, routers: Sequence[Text]) -> tuple[Process, File]:
    """Return the process and its configuration."""
    frontend = build.recipe.frontend
    image = (
        None
        if build.on_host and not build.source.has(("frontend", "nginx_container"))
        else build.container(frontend.nginx_container)
    )
    wanted = (
        build.site.cluster.nginx_raise_ulimit if frontend.nginx_raise_ulimit is None else frontend.nginx_raise_ulimit
    )
    # Each stream holds two descriptors, and the usual soft limit is 1,024.
    limit = 'ulimit -Sn "$(ulimit -Hn)" || true'
    if wanted:
        too_low = f'echo "pdctl: nginx_raise_ulimit asks for {_OPEN_FILES} open files, and gets $(ulimit -Hn)"'
        limit = f"ulimit -n {_OPEN_FILES} 2>/dev/null || {{ {too_low}; {limit}; }}"
    process = Process(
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
    )
    return process, File("logs/nginx.conf", _config(build, port, routers))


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
        *(
            cat(f"  {kind}_temp_path ", SCRATCH, f"/{kind};")
            for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        ),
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
