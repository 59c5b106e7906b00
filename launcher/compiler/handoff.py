"""What a trainer is told of a deployment: `endpoints.json`, variables, and slime's and miles's own flags."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.documents import json_text
from launcher.compiler.routers.common import Front
from launcher.plan import File, Process, Ref, Text, address, ip, join, url
from launcher.recipe.document import Path

ENDPOINTS_VERSION = 1
FRAMEWORKS = ("slime", "miles")
OUTPUT_STORE = "output-store-backend"
#: The frontends behind which workers have SGLang's own API.
NATIVE = ("sglang", "sglang-router")


@dataclass(frozen=True)
class Obstacle:
    """Why a trainer cannot attach, and the key that decides it."""

    where: Path
    message: str
    fix: str


@dataclass(frozen=True)
class Handoff:
    b: Build
    front: Front
    endpoints: Sequence[Endpoint]
    stores: Sequence[Process]

    @property
    def protocol(self) -> Text:
        return self.stores[0].env.get("MOONCAKE_PROTOCOL", "tcp") if self.stores else "tcp"

    def devices(self, node: int, optional: bool = False) -> Text:
        """Return the RDMA devices by which a process on `node` reaches the store."""
        if self.protocol != "rdma":
            return ""
        written = self.stores[0].env.get("MOONCAKE_DEVICE")
        return written if written and isinstance(written, str) else Ref("rdma_devices", node, optional=optional)

    def variables(self, node: int, optional: bool = False) -> dict[str, Text]:
        env: dict[str, Text] = {}
        if self.endpoints:
            env |= {"PDCTL_ROUTER_URL": self.front.url, "PDCTL_MODEL": self.b.served_name}
        if engines := self._engines():
            env["PDCTL_ENGINE_ADDRS"] = join(" ", engines)
        if master := self.b.store_env.get("MOONCAKE_MASTER"):
            env |= {"PDCTL_STORE_MASTER": master, "PDCTL_STORE_METADATA": self._metadata}
            env |= {"PDCTL_STORE_PROTOCOL": self.protocol, "PDCTL_STORE_DEVICES": self.devices(node, optional)}
        return env

    def flags(self, framework: str, node: int, optional: bool = False) -> list[Text]:
        """Each trainer starts a router of its own, and registers the engines with it."""
        workers = [endpoint.worker for endpoint in self.endpoints]
        words: list[Text] = ["--rollout-external-engine-addrs", *self._engines()] if workers else []
        if framework == "miles" and workers:
            words += ["--rollout-num-gpus", str(sum(worker.gpu_count for worker in workers))]
            words += ["--rollout-num-gpus-per-engine", str(workers[0].gpu_count)]
            words += ["--rollout-external-router-pd"] if workers[0].role == "prefill" else []
        elif framework == "miles" and (master := self.b.store_env.get("MOONCAKE_MASTER")):
            words += ["--use-output-store", "--output-store-mooncake-master", master]
            words += ["--output-store-protocol", self.protocol]
            words += ["--output-store-device-name", self.devices(node, optional)] if self.protocol == "rdma" else []
        return words

    def obstacles(self, framework: str) -> Iterator[Obstacle]:
        b, workers = self.b, self.b.layout.workers
        roles = list(dict.fromkeys(worker.role for worker in workers))
        if workers and b.recipe.frontend.type not in NATIVE:
            message = f"{framework} drives SGLang's own API, which workers behind {b.recipe.frontend.type} do not have"
            yield Obstacle(("frontend", "type"), message, "use the sglang engine and frontend.type: sglang-router")
        for role in roles:
            if b.flags(role).find("grpc-mode"):
                yield Obstacle(b.flags(role).path("grpc-mode"), f"{framework} speaks HTTP to its engines", "remove it")
        if framework == "slime" and "prefill" in roles:
            method = b.flags("prefill").get("load-balance-method", default="auto")
            if method not in ("auto", "follow_bootstrap_room"):
                message = f"slime asserts that prefill's load-balance-method is follow_bootstrap_room, not {method}"
                yield Obstacle(b.flags("prefill").path("load-balance-method"), message, "remove the flag")
        if framework != "miles":
            return
        if len(sizes := sorted({worker.gpu_count for worker in workers})) > 1:
            message = f"miles takes one size for all engines, and these have {' and '.join(map(str, sizes))} GPUs"
            yield Obstacle(("roles", "decode", "gpus"), message, "give prefill and decode workers the same number")
        if workers and b.has_output_store:
            message = "miles refuses the output store with engines that it did not launch itself"
            where = next((b.flags(r).path(OUTPUT_STORE) for r in roles if b.flags(r).find(OUTPUT_STORE)), ("services",))
            yield Obstacle(where, message, "remove the roles and let miles launch its engines, or do without the store")
        if not workers and self._metadata != "P2PHANDSHAKE":
            message = "miles finds a store's segments by handshake, and these are registered with a metadata server"
            yield Obstacle(("services",), message, "give the mooncake-master options: {output_store: true}")

    def file(self) -> File:
        """`pdctl endpoints` prints from this. Its devices are those of the first store's node."""
        b, front = self.b, self.front
        node = self.stores[0].node if self.stores else b.layout.head
        document: dict[str, Any] = {
            "version": ENDPOINTS_VERSION,
            "model": b.served_name if self.endpoints else None,
            "router": {"type": b.recipe.frontend.type, "url": front.url, "host": ip(front.node), "port": front.port},
            "workers": [_worker(endpoint) for endpoint in self.endpoints],
            "store": {
                "master": b.store_env.get("MOONCAKE_MASTER"),
                "metadata_server": self._metadata,
                "protocol": self.protocol,
                "devices": self.devices(node, True),
                "capacity_bytes": sum(pinned.bytes for pinned in b.pinned if pinned.use == "store segment"),
            },
            "variables": self.variables(node, True),
            "trainers": {
                name: {
                    "flags": self.flags(name, node, True),
                    "refusals": [{"message": o.message, "fix": o.fix} for o in self.obstacles(name)],
                }
                for name in FRAMEWORKS
            },
        }
        document |= {key: None for key, has in (("router", self.endpoints), ("store", b.store_env)) if not has}
        return File("endpoints.json", json_text(document))

    def give(self, process: Process) -> Process:
        """Return a recipe's own command with the deployment's variables. An RDMA device is not required of its node."""
        return replace(process, env={**self.variables(process.node, True), **process.env})

    @property
    def _metadata(self) -> Text:
        return self.b.store_env.get("MOONCAKE_TE_META_DATA_SERVER", "P2PHANDSHAKE")

    def _engines(self) -> list[Text]:
        return [address(e.worker.leader, e.http) for e in self.endpoints if e.http and not e.system]


def _worker(endpoint: Endpoint) -> dict[str, Any]:
    worker, port = endpoint.worker, endpoint.system or endpoint.http
    return {
        "name": worker.name,
        "role": worker.role,
        "gpus": worker.gpu_count,
        "api": "dynamo" if endpoint.system else "native",
        "url": url(worker.leader, port) if port else None,
        "bootstrap_port": endpoint.bootstrap,
    }
