"""What an engine's `launch` works with: ports by srtctl's numbering, variables, the container and the log's name."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec import Struct

from launcher.compiler.build import Build
from launcher.compiler.services.common import Services
from launcher.compiler.services.discovery import dynamo_env
from launcher.compiler.services.mooncake import client_env
from launcher.compiler.setup.preambles import prepare
from launcher.compiler.values import resolve, resolve_env
from launcher.compiler.workers.profiling import Profiler, profiler
from launcher.engines.base import RoleConfig
from launcher.holes import Text, cat, host, ip, url
from launcher.plan import File, Pinned, Slot, Worker
from launcher.recipe.document import Path
from launcher.recipe.flags import slurm_options
from launcher.steps import Container, Probe, Step, logs_dir

_QUIET_LOG = "info,dynamo_runtime::pipeline::network::ingress::push_handler=warn"
#: Ports that are numbered by process wrap around after this many, to stay in range. No node has so many processes.
PORT_CYCLE = 200


class Server(Struct, frozen=True):
    """A process of a worker that takes requests itself."""

    node: int
    port: Text
    bootstrap: Text | None = None


class Endpoint(Struct, frozen=True):
    """A compiled worker: its processes, and how routers and clients reach it. Its ports are on its first node."""

    worker: Worker
    processes: tuple[Step, ...]
    http: Text | None = None
    bootstrap: Text | None = None
    #: Dynamo's port for health and metrics.
    system: Text | None = None
    #: How many times it registers with the router.
    instances: int = 1
    files: tuple[File, ...] = ()
    #: Host memory that it holds beside what its RoleConfig gives for each rank.
    pinned: tuple[Pinned, ...] = ()
    #: For each process that is a client of the store with known settings: the settings that it reads from a file.
    store_clients: Mapping[str, Mapping[str, Text]] = {}
    #: The servers on its other nodes, and the data-parallel ranks behind each server, for a router that picks ranks.
    more_servers: tuple[Server, ...] = ()
    ranks_of_a_server: int = 1
    #: The engine's own pages of metrics, if `url` is a sidecar's.
    engine_metrics: tuple[Text, ...] = ()

    @property
    def servers(self) -> tuple[Server, ...]:
        """What a router is given, if the worker does not register by itself."""
        return (Server(self.worker.leader, self.http or "", self.bootstrap), *self.more_servers)

    @property
    def url(self) -> Text | None:
        """Where it answers for its health, load and metrics."""
        port = self.system or self.http
        return url(self.worker.leader, port) if port else None


class WorkerBuilder(Struct, frozen=True):
    """One worker that is to be launched."""

    build: Build
    role: RoleConfig
    worker: Worker
    #: The services that start before the workers, and the names of all processes that it must wait for.
    services: Services
    after: tuple[str, ...]
    #: The job's workers before this one.
    earlier: Sequence[Endpoint]

    @property
    def disaggregation_mode(self) -> str | None:
        return None if self.role.name == "agg" else self.role.name

    def processes(self, slots: Sequence[Slot] | None = None) -> list[ProcessBuilder]:
        """Return a builder for each of `slots`, by default the worker's nodes. The first bears the worker's name."""
        build, worker, shared = self.build, self.worker, self._kvbm_env()
        builders = []
        for rank, slot in enumerate(slots or worker.slots):
            serial = build.ports.count("worker process") % PORT_CYCLE
            name = f"{worker.name}.{rank}" if rank else worker.name
            system = build.ports.take(slot.node, 7500 + serial, name, "Dynamo") if build.under_dynamo else None
            container = build.container(self.role.spec.container)
            builders.append(ProcessBuilder(self, slot, rank, serial, name, container, system, shared))
        return builders

    def _kvbm_env(self) -> dict[str, Text]:
        """Give the worker's block manager ports of its own. By default, all on one node would take the same."""
        if not self.role.uses_kvbm:
            return {}
        ports, worker = self.build.ports, self.worker
        first = 5600 + 2 * (ports.count("worker process", step=0) % PORT_CYCLE)
        return {
            "DYN_KVBM_LEADER_ZMQ_HOST": ip(worker.leader) if len(worker.slots) > 1 else "127.0.0.1",
            "DYN_KVBM_LEADER_ZMQ_PUB_PORT": ports.take(worker.leader, first, worker.name, "KVBM"),
            "DYN_KVBM_LEADER_ZMQ_ACK_PORT": ports.take(worker.leader, first + 1, worker.name, "KVBM"),
        }


@dataclass(frozen=True)
class ProcessBuilder:
    """One process of a worker: the `rank`th of the worker, and the `serial`th of the job."""

    owner: WorkerBuilder
    slot: Slot
    rank: int
    serial: int
    name: str
    container: Container | None
    system_port: Text | None
    #: Variables that are the same for all of the worker's processes.
    shared: Mapping[str, Text]

    @property
    def build(self) -> Build:
        return self.owner.build

    @property
    def role(self) -> RoleConfig:
        return self.owner.role

    @property
    def worker(self) -> Worker:
        return self.owner.worker

    @property
    def model(self) -> Text:
        return (None if self.container else self.build.staged_model) or self.build.model(self.container)

    @cached_property
    def profiler(self) -> Profiler:
        return profiler(self.role, self.worker, self.rank, self.stem, self.container)

    def overrule(self, where: Path) -> None:
        """Report that pdctl's own value replaces the one that the recipe has at `where`."""
        message = f"{self.build.source.spell(where)} is ignored, because pdctl sets it for each process"
        self.build.diagnostics.once("note", "overruled", where, message, f"remove {where[-1]}")

    def port(self, wanted: int, use: str, count: int = 1) -> Text:
        return self.build.ports.take(self.slot.node, wanted, self.name, use, count)

    def chosen_port(self, flag: str, wanted: int, use: str) -> Text:
        """Return the port that the recipe sets with `flag`, or else a free one. A local run always gets a free one."""
        number = self.role.integer(flag, default=0)
        if 0 < number < 65536 and not self.build.ports.floating:
            return self.build.pin(self.slot.node, number, self.name, use, self.role.path(flag))
        return self.port(wanted, use)

    def http_port(self, flag: str = "port") -> Text:
        if self.build.serves_directly:
            return self.build.public_port(self.slot.node, self.name)
        return self.chosen_port(flag, 6100 + 32 * self.build.ports.count("http", self.slot.node), "HTTP")

    def bootstrap_port(self, flag: str) -> Text | None:
        if self.worker.role != "prefill":
            return None
        return self.chosen_port(flag, 7200 + self.build.ports.count("bootstrap", self.slot.node), "bootstrap")

    def role_flags(self, without: Iterable[str] = ()) -> list[Text]:
        return self.role.render(lambda text, where: resolve(self.build, text, where, self.slot.node), without)

    def kv_events(self, port: Text, ranks: int = 1, **extra: object) -> Text:
        """Return `--kv-events-config` for so many publishers. Each binds only if its host is a wildcard."""
        written = self.role.spec.kv_events
        config = {"publisher": "zmq", "topic": "kv-events", **extra, **(written if isinstance(written, dict) else {})}
        config.pop("endpoint", None)
        ports = {"endpoint": port}
        if config.get("replay_endpoint") == "auto":
            del config["replay_endpoint"]
            ports["replay_endpoint"] = self.port(5800 + self.serial, "KV replay", ranks)
        own = (cat(f', "{key}": "tcp://*:', number, '"') for key, number in ports.items())
        return cat(json.dumps(config)[:-1], *own, "}")

    @property
    def stem(self) -> Text:
        # Only a worker with several processes on a node needs more than srtctl's name to tell their logs apart.
        gpu = "" if self.slot in self.worker.slots else f"_gpu{self.slot.gpus[0]}"
        return cat(host(self.slot.node), f"_{self.worker.role}_w{self.worker.index}{gpu}")

    @property
    def config_dump(self) -> Text:
        return cat(logs_dir(self.container), "/", self.stem, "_config.json")

    def process(
        self,
        argv: Sequence[Text],
        defaults: Mapping[str, Text] | None = None,
        probes: Sequence[Probe] = (),
        mask_gpus: bool = True,
        forced: Mapping[str, Text] | None = None,
    ) -> Step:
        """Return the step. The recipe's variables beat `defaults`, and `forced` beats both."""
        build, node, role = self.build, self.slot.node, self.role.spec
        services = self.owner.services
        env: dict[str, Text] = {"HEAD_NODE_IP": ip(build.layout.head)}
        if self.system_port:
            env |= dynamo_env(build, services, node, self.worker.role)
            env |= {"DYN_SYSTEM_PORT": self.system_port}
            env.setdefault("DYN_LOG", _QUIET_LOG)
        env |= {**self.shared, **self.profiler.env, **(defaults or {})}
        written = resolve_env(build, role.env, ("roles", self.worker.role, "env"), node)
        env |= client_env(
            build, services.store, node, written | resolve_env(build, build.recipe.environment, ("environment",), node)
        )
        for name, value in (forced or {}).items():
            if name in role.env or name in build.recipe.environment:
                self.overrule(("roles", self.worker.role, "env", name) if name in role.env else ("environment", name))
            env[name] = value
        if mask_gpus and len(self.slot.gpus) < build.layout.gpus_per_node:
            env[build.site.cluster.visible_devices_env] = ",".join(map(str, self.slot.gpus))
        shell, srun = prepare(build, self.container)
        return Step(
            name=self.name,
            role=self.worker.role,
            stage="workers",
            node=node,
            argv=(*self.profiler.prefix, *argv),
            log=cat(self.stem, ".out"),
            env=env,
            shell=(*shell, *self.profiler.shell),
            gpus=self.slot.gpus,
            container=self.container,
            after=self.owner.after,
            probes=tuple(probes),
            timeout=build.startup_seconds if probes else 0,
            critical=role.critical,
            worker=self.worker.name,
            srun=(*srun, *slurm_options(build.recipe.srun_options, role.srun_options)),
        )


def launch_workers(build: Build, services: Services, after: tuple[str, ...]) -> list[Endpoint]:
    endpoints: list[Endpoint] = []
    for role in build.roles.values():
        for worker in role.workers:
            endpoints.append(role.engine.launch(WorkerBuilder(build, role, worker, services, after, endpoints)))
    return endpoints


def pinned_by_ranks(build: Build) -> list[Pinned]:
    return [
        Pinned(slot.node, pin.bytes * role.local_ranks, worker.name, pin.use)
        for role in build.roles.values()
        for pin in role.pins
        for worker in role.workers
        for slot in worker.slots
    ]
