"""RL trainers: their tasks, and what they are told in `endpoints.json`, in variables and in their own flags."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.services import generic
from launcher.compiler.services.common import ServiceEntry
from launcher.diagnostics import choose_from
from launcher.engines.interface import OUTPUT_STORE, Endpoint
from launcher.holes import Text, address, ip, join
from launcher.plan import File
from launcher.recipe.document import Path
from launcher.recipe.flags import json_text
from launcher.steps import CLIENTS, Step
from launcher.values import replace

ENDPOINTS_VERSION = 1
FRAMEWORKS = ("slime", "miles")
#: Flags of a trainer's own command that cannot go with what pdctl hands it, and why.
_BESIDE_ENGINES = dict.fromkeys(("--sglang-config", "--prefill-num-servers"), "engines that it did not launch")
_BESIDE_STORE = dict.fromkeys(
    ("--save-debug-rollout-data", "--load-debug-rollout-data"),
    "the output store, whose references are not valid after the run",
)


class Obstacle(Struct, frozen=True):
    """Why a trainer cannot attach, and the key that decides it."""

    where: Path
    message: str
    fix: str


class Handoff(Struct, frozen=True):
    build: Build
    deployment: Deployment

    @property
    def endpoints(self) -> Sequence[Endpoint]:
        return self.deployment.endpoints

    @property
    def master(self) -> Text | None:
        store = self.deployment.services.store
        return store.master if store else None

    @property
    def protocol(self) -> Text:
        return self.deployment.early.store_protocol

    def variables(self, node: int, optional: bool = False) -> dict[str, Text]:
        env: dict[str, Text] = {}
        if self.endpoints:
            env |= {"PDCTL_ROUTER_URL": self.deployment.front.url, "PDCTL_MODEL": self.build.served_name}
        if engines := self._engines():
            env["PDCTL_ENGINE_ADDRS"] = join(" ", engines)
        if master := self.master:
            env |= {"PDCTL_STORE_MASTER": master, "PDCTL_STORE_METADATA": self._metadata}
            devices = self.deployment.early.store_devices(node, optional)
            env |= {"PDCTL_STORE_PROTOCOL": self.protocol, "PDCTL_STORE_DEVICES": devices}
        return env

    def flags(self, framework: str, node: int, optional: bool = False) -> list[Text]:
        """Each trainer starts a router of its own, and registers the engines with it."""
        workers = [endpoint.worker for endpoint in self.endpoints]
        words: list[Text] = ["--rollout-external-engine-addrs", *self._engines()] if workers else []
        if framework == "miles" and workers:
            words += ["--rollout-num-gpus", str(sum(worker.gpu_count for worker in workers))]
            words += ["--rollout-num-gpus-per-engine", str(workers[0].gpu_count)]
            words += ["--rollout-external-router-pd"] if workers[0].role == "prefill" else []
        elif framework == "miles" and (master := self.master):
            words += ["--use-output-store", "--output-store-mooncake-master", master]
            words += ["--output-store-protocol", self.protocol]
            devices = self.deployment.early.store_devices(node, optional)
            words += ["--output-store-device-name", devices] if self.protocol == "rdma" else []
        return words

    def obstacles(self, framework: str) -> Iterator[Obstacle]:
        build, workers = self.build, self.build.layout.workers
        roles = build.roles
        if workers and not build.has_sglang_api:
            router = build.recipe.frontend.type
            message = f"{framework} drives SGLang's own API, which workers behind {router} do not have"
            yield Obstacle(("frontend", "type"), message, "use the sglang engine and frontend.type: sglang-router")
        for role in roles:
            if build.roles[role].find("grpc-mode"):
                message = f"{framework} speaks HTTP to its engines, and grpc-mode makes {role} serve gRPC instead"
                yield Obstacle(roles[role].path("grpc-mode"), message, f"remove {roles[role].key('grpc-mode')}")
        if framework == "slime" and "prefill" in roles:
            method = build.roles["prefill"].get("load-balance-method", default="auto")
            if method not in ("auto", "follow_bootstrap_room"):
                message = f"slime asserts that prefill's load-balance-method is follow_bootstrap_room, not {method}"
                fix = f"remove {roles['prefill'].key('load-balance-method')}"
                yield Obstacle(build.roles["prefill"].path("load-balance-method"), message, fix)
        if framework != "miles":
            return
        if len(sizes := sorted({worker.gpu_count for worker in workers})) > 1:
            message = f"miles takes one size for all engines, and these have {' and '.join(map(str, sizes))} GPUs"
            yield Obstacle(("roles", "decode", "gpus"), message, "give prefill and decode the same `gpus`")
        if workers and build.has_output_store:
            message = "miles refuses the output store with engines that it did not launch itself"
            where = next((r.path(OUTPUT_STORE) for r in roles.values() if r.find(OUTPUT_STORE)), ("services",))
            yield Obstacle(where, message, "remove the roles and let miles launch its engines, or do without the store")
        if not workers and self._metadata != "P2PHANDSHAKE":
            message = "miles finds a store's segments by handshake, and these are registered with a metadata server"
            yield Obstacle(("services",), message, "give the mooncake-master options: {output_store: true}")

    def file(self) -> File:
        """`pdctl endpoints` prints from this. Its devices are those of the first store's node."""
        build, front = self.build, self.deployment.front
        stores = self.deployment.early.of("mooncake-store")
        node = stores[0].node if stores else build.layout.head
        router = {"type": build.recipe.frontend.type, "url": front.url, "host": ip(front.node), "port": front.port}
        store: dict[str, Any] = {"master": self.master, "metadata_server": self._metadata, "protocol": self.protocol}
        store["devices"] = self.deployment.early.store_devices(node, True)
        store["capacity_bytes"] = self.deployment.services.store_capacity
        refusals = {name: [{"message": o.message, "fix": o.fix} for o in self.obstacles(name)] for name in FRAMEWORKS}
        document = {
            "version": ENDPOINTS_VERSION,
            "model": build.served_name if self.endpoints else None,
            "router": router if self.endpoints else None,
            "workers": [_worker(endpoint) for endpoint in self.endpoints],
            "store": store if self.master else None,
            "variables": self.variables(node, True),
            "trainers": {n: {"flags": self.flags(n, node, True), "refusals": refusals[n]} for n in FRAMEWORKS},
        }
        return File("endpoints.json", json_text(document))

    def give(self, process: Step) -> Step:
        """Return a recipe's own command with the deployment's variables. An RDMA device is not required of its node."""
        return replace(process, env={**self.variables(process.node, True), **process.env})

    @property
    def _metadata(self) -> Text:
        store = self.deployment.services.store
        return (store and store.metadata_server) or "P2PHANDSHAKE"

    def _engines(self) -> list[Text]:
        return [address(e.worker.leader, e.http) for e in self.endpoints if e.http and not e.system]


def _worker(endpoint: Endpoint) -> dict[str, Any]:
    worker, api = endpoint.worker, "dynamo" if endpoint.system else "native"
    who = {"name": worker.name, "role": worker.role, "gpus": worker.gpu_count}
    return {**who, "api": api, "url": endpoint.url, "bootstrap_port": endpoint.bootstrap}


def trainers(handoff: Handoff) -> list[Step]:
    """Return the tasks of each service of the type `trainer`. They start when the deployment is ready."""
    build, ready_after, processes = handoff.build, handoff.deployment.ready_after, []
    for index, service in enumerate(build.recipe.services):
        if service.type != "trainer" or not service.enabled or build.mode.rehearse or build.mode.serve_only:
            continue
        entry, framework = ServiceEntry(service, ("services", index)), str(service.options.get("framework") or "")
        if framework in FRAMEWORKS:
            _check_trainer(handoff, entry, framework)
        elif framework:
            where = (*entry.path, "options", "framework")
            message = f"options.framework is {framework}, which is not a trainer that pdctl knows"
            build.diagnostics.error("trainer", where, message, choose_from(framework, FRAMEWORKS))
        for process in generic.instances(build, entry, handoff.deployment.services).processes:
            if process.role == "build":
                processes.append(process)
                continue
            given = handoff.variables(process.node) | {"PDCTL_NODE_IP": ip(process.node)}
            given |= {"PDCTL_TRAINER_FLAGS": join(" ", handoff.flags(framework, process.node))} if framework else {}
            task = replace(process, role="trainer", stage=CLIENTS, kind="task", owner="benchmark")
            task = replace(task, env={**given, **task.env}, after=(*ready_after, *task.after))
            processes.append(replace(task, timeout=0, critical=service.critical is not False))
    return processes


def _check_trainer(handoff: Handoff, entry: ServiceEntry, framework: str) -> None:
    build, service = handoff.build, entry.service
    for obstacle in handoff.obstacles(framework):
        build.diagnostics.error("trainer", obstacle.where, obstacle.message, obstacle.fix)
    workers, where = build.layout.workers, (*entry.path, "command")
    if framework == "miles" and workers and not (service.nodes or service.placement.pool):
        message = "miles's launch script kills every process named like sglang on its node, the job's engines included"
        build.diagnostics.error("trainer", entry.path, message, f"give {service.name} nodes of its own, as in nodes: 1")
    words = set(re.split(r"[\s=]+", " ".join((*service.command, *service.args))))
    refused = (_BESIDE_ENGINES if workers else {}) | (_BESIDE_STORE if build.has_output_store else {})
    for flag in sorted(words.intersection(refused)):
        message = f"{framework} refuses {flag} together with {refused[flag]}"
        build.diagnostics.error("trainer", where, message, f"remove {flag}")
    for role in dict.fromkeys(worker.role for worker in workers):
        if framework == "slime" and "--offload-rollout" in words and not build.roles[role].find("enable-memory-saver"):
            message = (
                f"slime's --offload-rollout requires enable-memory-saver on every engine, but {role} does not set it"
            )
            fix = "set enable-memory-saver: true on each role"
            build.diagnostics.error("trainer", build.roles[role].block, message, fix)
