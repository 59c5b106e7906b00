"""What services of every type share: where instances run, their placeholders, their probes and their step."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field

from msgspec import Struct

from launcher.compiler.build import Build
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import node_values, resolve, resolve_env
from launcher.diagnostics import choose_from
from launcher.holes import Ref, Text, address, cat, fill, host, ip, join, parts_of, url
from launcher.plan import ROLES, File, Pinned, Slot, Worker
from launcher.recipe.document import Path
from launcher.recipe.flags import slurm_options
from launcher.recipe.schema import Readiness, Service
from launcher.steps import Container, Probe, Shell, Step, logs_dir
from launcher.values import Value


class Store(Struct, frozen=True):
    """A Mooncake master. Of an external one, only the address is known."""

    master: Text
    metadata_server: Text | None = None
    metrics_url: Text | None = None
    #: The `{placeholders}` by which other services can name its ports.
    placeholders: Mapping[str, Text] = {}

    @property
    def env(self) -> dict[str, Text]:
        """The variables by which its clients find it."""
        metadata = {"MOONCAKE_TE_META_DATA_SERVER": self.metadata_server} if self.metadata_server else {}
        return {"MOONCAKE_MASTER": self.master, **metadata}


class Services(Value):
    """One service, or several added together."""

    processes: tuple[Step, ...] = ()
    files: tuple[File, ...] = ()
    pinned: tuple[Pinned, ...] = ()
    #: The variables by which Dynamo's processes find one another.
    discovery_env: Mapping[str, Text] = field(default_factory=dict)
    store: Store | None = None
    #: The variables with which any of the job's steps logs in to them.
    credentials: Mapping[str, Text] = field(default_factory=dict)

    def __add__(self, other: Services) -> Services:
        lists = self.processes + other.processes, self.files + other.files, self.pinned + other.pinned
        found_by, credentials = {**self.discovery_env, **other.discovery_env}, {**self.credentials, **other.credentials}
        return Services(*lists, found_by, other.store or self.store, credentials)

    def of(self, *roles: str) -> list[Step]:
        return [process for process in self.processes if process.role in roles]

    @property
    def store_metrics_url(self) -> Text | None:
        return self.store.metrics_url if self.store else None

    @property
    def store_capacity(self) -> int:
        """The bytes that the store services lend."""
        return sum(pinned.bytes for pinned in self.pinned if pinned.use == "store segment")

    @property
    def store_protocol(self) -> Text:
        lenders = self.of("mooncake-store")
        return lenders[0].env.get("MOONCAKE_PROTOCOL", "tcp") if lenders else "tcp"

    def store_devices(self, node: int, optional: bool = False) -> Text:
        """Return the RDMA devices by which a process on `node` reaches the store services."""
        if self.store_protocol != "rdma":
            return ""
        written = self.of("mooncake-store")[0].env.get("MOONCAKE_DEVICE")
        return written if written and isinstance(written, str) else Ref("rdma_devices", node, optional=optional)


class ServiceEntry(Value):
    """A service, and its path in the recipe. The path is empty for a service that pdctl adds itself."""

    service: Service
    path: Path

    @property
    def readiness(self) -> Readiness:
        return self.service.readiness or Readiness()

    @property
    def probed_port(self) -> int | None:
        probe = self.readiness.tcp or self.readiness.http
        return probe.port if probe else self.readiness.port

    def container(self, build: Build, default: str | None = None) -> Container | None:
        return build.container(self.service.container or default)


class Instance(Value):
    """One process of a service. `copy` counts the instances on its node."""

    name: str
    node: int
    copy: int
    log: Text
    values: Mapping[str, Text]
    gpus: tuple[int, ...] = ()


def instances_of(build: Build, entry: ServiceEntry, earlier: Services, default_place: str) -> Iterator[Instance]:
    service = entry.service
    spots = _spots(build, entry, service.placement.node or default_place)
    nodes = [slot.node for slot, _ in spots]
    shared: dict[str, Text] = {
        "role": service.placement.node or default_place,
        "head_node": host(build.layout.head),
        "head_ip": ip(build.layout.head),
        "infra_node": host(build.layout.infra),
        "infra_ip": ip(build.layout.infra),
        "gpus_per_node": str(build.layout.gpus_per_node),
        "pool_node": host(nodes[0]),
        "pool_ip": ip(nodes[0]),
        "pool_nodes": join(",", map(host, nodes)),
        "pool_ips": join(",", map(ip, nodes)),
        "pool_node_count": str(len(nodes)),
        **(earlier.store.placeholders if earlier.store else {}),
    }
    alone = len(spots) * service.count == 1
    for index, (slot, worker, copy) in enumerate((*spot, copy) for spot in spots for copy in range(service.count)):
        values = {**shared, **node_values(build, slot.node), "index": str(index)}
        suffix = f"_{worker.name}" if worker else ""
        if worker:
            values |= {
                "worker_role": worker.role,
                "worker_index": str(worker.index),
                "worker_node_rank": str(worker.slots.index(slot)),
                "worker_gpus": ",".join(map(str, slot.gpus)),
                "worker_gpu_count": str(len(slot.gpus)),
            }
        suffix += f"_{copy}" if service.count > 1 else ""
        log = cat(f"service_{service.name}", "" if alone else cat("_", host(slot.node), suffix), ".out")
        yield Instance(service.name if alone else f"{service.name}-{index}", slot.node, copy, log, values, slot.gpus)


def written_probes(build: Build, entry: ServiceEntry, node: int, port: Text | None) -> tuple[Probe, ...]:
    """Return the recipe's own probes, aimed at `port`."""
    ready = entry.readiness
    probes = []
    if ready.http and port:
        probes.append(Probe("http", url(node, port, "/" + ready.http.path.lstrip("/")), ready.http.status))
    elif entry.probed_port and port:
        probes.append(Probe("tcp", address(node, port)))
    if ready.log:
        try:
            re.compile(ready.log.pattern)
        except (re.error, OverflowError, RecursionError) as error:
            where = (*entry.path, "readiness", "log", "pattern")
            message = f"readiness.log.pattern {ready.log.pattern!r} is not a regular expression: {error}"
            fix = "put a backslash before each ( [ or * that is meant as text"
            build.diagnostics.error("service", where, message, fix)
        probes.append(Probe("log", ready.log.pattern))
    if ready.file:
        probes.append(Probe("file", _on_the_host(build, entry, fill(ready.file.path, node_values(build, node)))))
    return tuple(probes)


def _on_the_host(build: Build, entry: ServiceEntry, path: Text) -> Text:
    """Return a service's file as the supervisor sees it. A relative path is in the job's `logs/`."""
    first, *rest = parts_of(path)
    if not str(first).startswith("/"):
        return cat(logs_dir(None), "/", path)
    image = entry.container(build)
    if image is None:
        return path
    if mounted := image.on_host(str(first)):
        return cat(mounted, *rest)
    message = f"the readiness file {path} is inside the container, where pdctl cannot see it"
    fix = "have the service write the file under /logs, and set readiness.file.path to match"
    build.diagnostics.error("service", (*entry.path, "readiness", "file"), message, fix)
    return path


def step(
    build: Build,
    entry: ServiceEntry,
    instance: Instance,
    *,
    command: Sequence[Text],
    env: Mapping[str, Text] | None = None,
    probes: Sequence[Probe] = (),
    image: str | None = None,
) -> Step:
    """Return an instance's step. The recipe's `command` replaces `command`, its `args` follow, and its `env` wins."""
    service, node, values = entry.service, instance.node, instance.values
    words = {
        key: [resolve(build, word, (*entry.path, key, n), node, values) for n, word in enumerate(getattr(service, key))]
        for key in ("command", "args")
    }
    cpus = {"cpus-per-task": str(service.cpus_per_task or "false"), "cpu-bind": service.cpu_bind or "false"}
    built_in = service.type in ("etcd", "nats", "mooncake-master", "mooncake-store")
    is_plain = service.type == "generic" and not service.terminal
    # The first step on a node may have to import its image, which can take far longer than the service does.
    seconds = service.readiness.timeout_seconds if service.readiness else build.startup_seconds
    preamble = [Shell("preamble", fill(service.preamble, values))] if service.preamble else []
    return Step(
        name=instance.name,
        role=service.type if built_in else "service",
        stage=service.type,
        node=node,
        argv=(*(words["command"] or command), *words["args"]),
        log=instance.log,
        kind="task" if service.terminal else "service",
        env={**(env or {}), **resolve_env(build, service.env, (*entry.path, "env"), node, values)},
        shell=(*site_preamble(build), *preamble),
        container=entry.container(build, image),
        probes=tuple(probes),
        timeout=seconds if probes and not service.terminal else 0,
        critical=(built_in or service.terminal or is_plain) if service.critical is None else service.critical,
        may_finish=is_plain and service.critical is None,
        srun=slurm_options(cpus, service.srun_options),
    )


def _spots(build: Build, entry: ServiceEntry, place: str) -> list[tuple[Slot, Worker | None]]:
    layout, service = build.layout, entry.service
    where = (*entry.path, "placement")
    roles = (place,) if place in ROLES else ROLES
    pool = service.name if service.nodes else service.placement.pool
    spots: list[tuple[Slot, Worker | None]]
    if pool and pool not in layout.pools:
        fix = choose_from(pool, layout.pools) if layout.pools else f"add `nodes: 1` or more to the service {pool}"
        message = f"placement.pool is {pool}, but no service of that name has nodes of its own"
        raise build.source.refused("service", (*where, "pool"), message, fix)
    if service.placement.per == "worker" and not pool:
        spots = [(slot, worker) for worker in layout.of(*roles) for slot in worker.slots]
    else:
        pooled = [node for nodes in layout.pools.values() for node in nodes]
        places: dict[str, Sequence[int]] = {
            "head": [layout.head],
            "infra": [layout.infra],
            "dedicated": [layout.infra],
            "compute": [*layout.engine_nodes, *pooled],
            "all": [node for node in range(layout.nodes) if node not in layout.spares],
        }
        nodes = layout.pools[pool] if pool else places[place] if place in places else layout.nodes_of(*roles)
        spots = [(Slot(node, ()), None) for node in nodes]
    if not spots:
        message = f"{service.name} is placed on the {place} nodes, but the job has none"
        fix = "set placement.node to head, or to a role that has workers"
        raise build.source.refused("service", where, message, fix)
    return spots
