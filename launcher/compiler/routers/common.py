"""What routers share: where they run, their flags, and nginx in front when there are several."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from launcher.compiler.build import Build
from launcher.compiler.flags import as_text
from launcher.compiler.routers.nginx import nginx
from launcher.compiler.values import resolve
from launcher.plan import Process, Text, address, url

PUBLIC_PORT = 8000
_PORT_BEHIND_NGINX = 8180


@dataclass(frozen=True)
class Front:
    """The routers' processes, and the address that clients use."""

    processes: tuple[Process, ...]
    node: int
    port: Text
    #: The address of each router, and how it lists its workers (see `launcher.clients.canary`).
    routers: tuple[Text, ...] = ()
    registry: str = "none"

    @property
    def url(self) -> Text:
        return url(self.node, self.port) if self.port else ""


def public_port(b: Build, node: int, owner: str) -> Text:
    if b.ports.floating:
        return b.ports.take(node, PUBLIC_PORT, owner, "public")
    return b.pin(node, PUBLIC_PORT, owner, "public", ("frontend",))


def front_of(b: Build, kind: str, registry: str, make: Callable[[int, str, int, Text], Process]) -> Front:
    """Return one router, or several behind nginx. `make` takes a router's index, name, node and port."""
    layout, frontend = b.layout, b.recipe.frontend
    others = [node for node in layout.engine_nodes if node != layout.head]
    if not frontend.enable_multiple_frontends or len(layout.engine_nodes) < 2:
        node, name = layout.frontend, f"{kind}-0"
        port = public_port(b, node, name)
        return Front((make(0, name, node, port),), node, port, (url(node, port),), registry)
    nodes = others[: frontend.num_additional_frontends + 1]
    ports = [b.ports.take(node, _PORT_BEHIND_NGINX, f"{kind}-{n}", "router") for n, node in enumerate(nodes)]
    routers = [make(n, f"{kind}-{n}", node, port) for n, (node, port) in enumerate(zip(nodes, ports, strict=True))]
    port = public_port(b, layout.head, "nginx")
    proxy = nginx(b, layout.head, port, list(map(address, nodes, ports)))
    return Front((*routers, proxy), layout.head, port, tuple(map(url, nodes, ports)), registry)


def frontend_flags(b: Build, node: int, ours: tuple[str, ...]) -> list[Text]:
    """Render `frontend.args` in their order and spelling. `ours` are flags that the recipe may not set."""
    argv: list[Text] = []
    for key, value in b.recipe.frontend.args.items():
        where = ("frontend", "args", key)
        if value is None or value is False:
            continue
        if key.lstrip("-").replace("_", "-") in ours:
            b.error("frontend", where, f"{key} would move the router away from where its clients look", "remove it")
        items = [] if value is True else value if isinstance(value, list) else [value]
        argv += [f"--{key.lstrip('-')}", *(resolve(b, as_text(item), where, node) for item in items)]
    return argv
