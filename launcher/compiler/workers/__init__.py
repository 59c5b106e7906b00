"""Has each worker's engine make its steps, and gives those srtctl's ports, their variables, container and log."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from launcher.compiler.build import Build
from launcher.compiler.services.common import Services, Store
from launcher.compiler.services.discovery import dynamo_env
from launcher.compiler.services.generic import lmcache_port
from launcher.compiler.services.mooncake import client_env
from launcher.compiler.setup.preambles import prepare
from launcher.compiler.values import resolve, resolve_env, resolved
from launcher.compiler.workers import sidecar
from launcher.compiler.workers.profiling import profiler
from launcher.engines.base import RoleConfig
from launcher.engines.interface import PORT_CYCLE, Endpoint, ProcessBuilder, StoreConfig, WorkerBuilder
from launcher.holes import Ref, Text, cat, host, ip
from launcher.plan import File, Pinned, Slot, Worker
from launcher.recipe.document import Path
from launcher.recipe.flags import json_text, slurm_options
from launcher.recipe.schema import Free
from launcher.steps import Probe, Step, logs_dir

_FIRST_GRPC_PORT = 50051
_QUIET_LOG = "info,dynamo_runtime::pipeline::network::ingress::push_handler=warn"
#: The file's keys, and the variables that mean the same to Mooncake.
_VARIABLES = {
    "protocol": "MOONCAKE_PROTOCOL",
    "device_name": "MOONCAKE_DEVICE",
    "metadata_server": "MOONCAKE_TE_META_DATA_SERVER",
    "global_segment_size": "MOONCAKE_GLOBAL_SEGMENT_SIZE",
    "local_buffer_size": "MOONCAKE_LOCAL_BUFFER_SIZE",
}


class _Worker(WorkerBuilder):
    def __init__(
        self,
        build: Build,
        role: RoleConfig,
        worker: Worker,
        services: Services,
        after: tuple[str, ...],
        earlier: Sequence[Endpoint],
    ) -> None:
        self._build, self._after = build, after
        self.role, self.worker, self.services, self.earlier = role, worker, services, earlier
        self.disaggregation_mode = None if role.name == "agg" else role.name
        self.python, self.listen, self.served_name = build.python, build.listen, build.served_name
        self.serves_directly, self.names_addresses = build.serves_directly, build.names_addresses
        self.has_sidecar, self.diagnostics = sidecar.is_wanted(build), build.diagnostics

    def processes(self, slots: Sequence[Slot] | None = None) -> list[ProcessBuilder]:
        shared, slots = self._kvbm_env(), slots or self.worker.slots
        return [_Process(self._build, self, slot, rank, shared, self._after) for rank, slot in enumerate(slots)]

    def count(self, *series: object, step: int = 1) -> int:
        return self._build.ports.count(*series, step=step)

    def _kvbm_env(self) -> dict[str, Text]:
        """Give the worker's block manager ports of its own. By default, all on one node would take the same."""
        if not self.role.uses_kvbm:
            return {}
        ports, worker = self._build.ports, self.worker
        first = 5600 + 2 * (ports.count("worker process", step=0) % PORT_CYCLE)
        return {
            "DYN_KVBM_LEADER_ZMQ_HOST": ip(worker.leader) if len(worker.slots) > 1 else "127.0.0.1",
            "DYN_KVBM_LEADER_ZMQ_PUB_PORT": ports.take(worker.leader, first, worker.name, "KVBM"),
            "DYN_KVBM_LEADER_ZMQ_ACK_PORT": ports.take(worker.leader, first + 1, worker.name, "KVBM"),
        }


class _Process(ProcessBuilder):
    def __init__(
        self, build: Build, owner: _Worker, slot: Slot, rank: int, shared: Mapping[str, Text], after: tuple[str, ...]
    ) -> None:
        """`shared` are the variables that all of the worker's processes have alike."""
        self._build, self._shared, self._after, self._services = build, shared, after, owner.services
        self.owner, self.role, self.worker, self.slot, self.rank = owner, owner.role, owner.worker, slot, rank
        self.serial = build.ports.count("worker process") % PORT_CYCLE
        self.name = f"{self.worker.name}.{rank}" if rank else self.worker.name
        self.system_port = self.port(7500 + self.serial, "Dynamo") if build.under_dynamo else None
        self.container = self.role.facts.container
        self.model = (None if self.container else build.staged_model) or build.model(self.container)
        # Only a worker with several processes on a node needs more than srtctl's name to tell their logs apart.
        gpu = "" if slot in self.worker.slots else f"_gpu{slot.gpus[0]}"
        self._stem = cat(host(slot.node), f"_{self.worker.role}_w{self.worker.index}{gpu}")
        self.config_dump = cat(logs_dir(self.container), "/", self._stem, "_config.json")
        self.profiler = profiler(build, self.role, self.worker, rank, self._stem)

    def overrule(self, where: Path) -> None:
        message = f"{self._build.source.spell(where)} is ignored, because pdctl sets it for each process"
        self._build.diagnostics.once("note", "overruled", where, message, f"remove {where[-1]}")

    def port(self, wanted: int, use: str, count: int = 1) -> Text:
        return self._build.ports.take(self.slot.node, wanted, self.name, use, count)

    def port_if_shared(self, use: str, count: int = 1) -> Text | None:
        return self._build.ports.take_if_shared(self.slot.node, self.name, use, count)

    def reserve_beside(self, port: Text, offset: int, use: str, count: int = 1) -> None:
        if str(port).isdecimal():
            number = int(str(port)) + offset
            self._build.pin(self.slot.node, number, self.name, use, self.role.path("port"), count, True)

    def _chosen_port(self, flag: str, wanted: int, use: str) -> Text:
        """Return the port that the recipe sets with `flag`, or else a free one."""
        if 0 < (number := self.role.integer(flag, default=0)) < 65536:
            return self._build.pin(self.slot.node, number, self.name, use, self.role.path(flag), may_move=True)
        return self.port(wanted, use)

    def http_port(self, flag: str = "port") -> Text:
        if self._build.serves_directly:
            return self._build.public_port(self.slot.node, self.name)
        return self._chosen_port(flag, 6100 + 32 * self.owner.count("http", self.slot.node), "HTTP")

    def bootstrap_port(self, flag: str) -> Text | None:
        if self.worker.role != "prefill":
            return None
        return self._chosen_port(flag, 7200 + self.owner.count("bootstrap", self.slot.node), "bootstrap")

    def grpc_port(self) -> Text:
        first = self._build.recipe.dynamo.sidecar_port or _FIRST_GRPC_PORT
        return self.port(min(first, 65535 - PORT_CYCLE) + self.serial, "gRPC")

    def kv_events(self, port: Text, ranks: int = 1, **extra: object) -> Text:
        """Each publisher binds only if its host is a wildcard."""
        written = self.role.spec.kv_events
        config = {"publisher": "zmq", "topic": "kv-events", **extra, **(written if isinstance(written, dict) else {})}
        config.pop("endpoint", None)
        ports = {"endpoint": port}
        if config.get("replay_endpoint") == "auto":
            del config["replay_endpoint"]
            ports["replay_endpoint"] = self.port(5800 + self.serial, "KV replay", ranks)
        own = (cat(f', "{key}": "tcp://*:', number, '"') for key, number in ports.items())
        return cat(json.dumps(config)[:-1], *own, "}")

    def role_flags(self, without: Iterable[str] = ()) -> list[Text]:
        return list(self.role.render(lambda text, where: resolve(self._build, text, where, self.slot.node), without))

    def role_document(self) -> dict[str, Any]:
        return dict(resolved(self._build, self.role.spec.args, self.role.block, self.slot.node))

    def store_config(self, always: bool, own_files: Sequence[File] = (), **defaults: Any) -> StoreConfig:
        return store_config(self._build, self, self._services.store, always, own_files, defaults)

    def store_client(self) -> dict[str, Text]:
        services = self._services
        if not (services.store and services.of("mooncake-store")):
            return {}
        over = {"protocol": services.store_protocol, "device_name": services.store_devices(self.slot.node)}
        return {"master_server_address": services.store.master, **over}

    def lmcache_port(self) -> int:
        return lmcache_port(self._build)

    def with_sidecar(self, step: Step, module: str, port: Text, flags: Sequence[Text] = ()) -> Step:
        return sidecar.beside(self._build, step, module, port, flags)

    def process(
        self,
        argv: Sequence[Text],
        defaults: Mapping[str, Text] | None = None,
        probes: Sequence[Probe] = (),
        mask_gpus: bool = True,
        forced: Mapping[str, Text] | None = None,
    ) -> Step:
        build, node, role = self._build, self.slot.node, self.role.spec
        services = self._services
        env: dict[str, Text] = {"HEAD_NODE_IP": ip(build.layout.head)}
        if self.system_port:
            env |= dynamo_env(build, services, node, self.worker.role)
            env |= {"DYN_SYSTEM_PORT": self.system_port}
            env.setdefault("DYN_LOG", _QUIET_LOG)
        env |= {**self._shared, **self.profiler.env, **(defaults or {})}
        written = resolve_env(build, role.env, ("roles", self.worker.role, "env"), node)
        everywhere = resolve_env(build, build.recipe.environment, ("environment",), node)
        env |= client_env(build, services.store, node, written | everywhere)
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
            log=cat(self._stem, ".out"),
            env=env,
            shell=(*shell, *self.profiler.shell),
            gpus=self.slot.gpus,
            container=self.container,
            after=self._after,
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
            endpoints.append(role.engine.launch(_Worker(build, role, worker, services, after, endpoints)))
    return endpoints


def pinned_by_ranks(build: Build) -> list[Pinned]:
    return [
        Pinned(slot.node, size * role.local_ranks, worker.name, use, is_unknown=not size)
        for role in build.roles.values()
        for size, use in (*((pin.bytes, pin.use) for pin in role.pins), *((0, use) for use in role.unsized_memory))
        for worker in role.workers
        for slot in worker.slots
    ]


def store_config(
    build: Build, builder: ProcessBuilder, store: Store | None, always: bool, own_files: Sequence[File], defaults: Free
) -> StoreConfig:
    """Return a process's config file. Unless `always`, there is one only if the recipe has settings for it.

    `own_files` are the files of the worker's earlier processes, and the recipe's settings beat `defaults`.
    """
    role, node = builder.role.name, builder.slot.node
    masters = [(n, s) for n, s in enumerate(build.recipe.services) if s.type == "mooncake-master" and s.enabled]
    if not masters or store is None:
        return StoreConfig()
    index, master = masters[0]
    where = ("services", index, "options")
    shared, own = master.options.get("store_config") or {}, build.roles[role].spec.mooncake_store_config
    devices = master.options.get("device_names_by_gpu") or []
    if not isinstance(shared, dict):
        path = (*where, "store_config")
        fix = "indent keys under store_config, such as global_segment_size"
        raise build.source.refused("bad-value", path, f"{build.source.spell(path)} must be a mapping", fix)
    if devices and not (isinstance(devices, list) and len(devices) == build.layout.gpus_per_node):
        message = f"device_names_by_gpu must name a device for each of a node's {build.layout.gpus_per_node} GPUs"
        fix = "write a list with one device for each GPU, as in [mlx5_0, mlx5_1, ...]"
        raise build.source.refused("bad-value", (*where, "device_names_by_gpu"), message, fix)
    if not (always or shared or own):
        return StoreConfig()
    config: dict[str, Any] = {**defaults, **resolved(build, shared, (*where, "store_config"), node)}
    config |= resolved(build, own, ("roles", role, "mooncake_store_config"), node)
    if devices:
        config["device_name"] = ",".join(dict.fromkeys(str(devices[gpu]) for gpu in builder.slot.gpus))
    config["master_server_address"] = store.master
    text = json_text(config)
    # Processes with the same settings share a file, and the first file has the name that srtctl gives it.
    earlier = [*(file for endpoint in builder.owner.earlier for file in endpoint.files), *own_files]
    for suffix in ("", f"_{role}", f"_{builder.name}"):
        file = File(f"logs/mooncake_store_config{suffix}.json", text)
        if next((other for other in earlier if other.path == file.path), file) == file:
            break
    env = {"MOONCAKE_CONFIG_PATH": cat(logs_dir(builder.container), file.path.removeprefix("logs"))}
    stated = {name: config[key] for key, name in _VARIABLES.items() if config.get(key) and (shared or own)}
    settings = {name: value if isinstance(value, Ref) else str(value) for name, value in stated.items()}
    return StoreConfig(env, () if file in earlier else (file,), {"MOONCAKE_DEVICE": "", **settings} if settings else {})
