"""What an engine is given: the facts of a role, and the builders with which it makes a worker's steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from launcher.hardware import Hardware, hardware_of
from launcher.holes import Text, url
from launcher.plan import File, Pinned, Slot, Worker
from launcher.recipe.document import Path
from launcher.recipe.schema import Recipe
from launcher.recipe.source import Findings, Source
from launcher.steps import Container, Probe, Shell, Step

#: Ports that are numbered by process wrap around after this many, to stay in range. No node has so many processes.
PORT_CYCLE = 200
OUTPUT_STORE = "output-store-backend"
SEGMENT = "MOONCAKE_GLOBAL_SEGMENT_SIZE"


class Traffic(NamedTuple):
    """The benchmark's load. 0 is not known."""

    isl: int = 0
    osl: int = 0
    #: The most requests that are sure to be under way at once. With a limited rate, none are.
    concurrency: int = 0


class RoleFacts(Struct, frozen=True):
    """All that a RoleConfig knows: the recipe as it is written, and what follows from the site and the placement."""

    recipe: Recipe
    source: Source
    #: The job's workers of every role, and its nodes.
    workers: tuple[Worker, ...]
    nodes: int
    gpus_per_node: int
    gpu_type: str
    is_local: bool
    #: The role's image as the cluster file resolves it, and its container. None runs on the host.
    image: str
    container: Container | None
    #: A node's memory, and the values of `@dram.*`.
    host_memory: int | None
    dram: Mapping[str, int | None]
    mask_variable: str
    traffic: Traffic

    @property
    def under_dynamo(self) -> bool:
        return self.recipe.frontend.type == "dynamo"

    @property
    def hardware(self) -> Hardware:
        return hardware_of(self.gpu_type)

    @property
    def spans_nodes(self) -> bool:
        return len({slot.node for worker in self.workers for slot in worker.slots}) > 1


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
    #: Whether its peers would take it for the same process after a restart, and keep what they know of the old one.
    has_fixed_id: bool = False
    #: The KV connector that a static router must be told of, if it is not that router's default.
    connector: str | None = None

    @property
    def servers(self) -> tuple[Server, ...]:
        """What a router is given, if the worker does not register by itself."""
        return (Server(self.worker.leader, self.http or "", self.bootstrap), *self.more_servers)

    @property
    def url(self) -> Text | None:
        """Where it answers for its health, load and metrics."""
        port = self.system or self.http
        return url(self.worker.leader, port) if port else None


class StoreConfig(NamedTuple):
    #: The variable that names the file, and the file itself unless an earlier process has the same.
    env: Mapping[str, Text] = {}
    files: tuple[File, ...] = ()
    #: What the recipe sets in it, under the names of Mooncake's variables.
    settings: Mapping[str, Text] = {}


class Profiler(Struct, frozen=True):
    """Words before a worker's command, flags for its engine, its variables, and what makes the traces' folder."""

    prefix: tuple[Text, ...] = ()
    flags: Mapping[str, Text] = {}
    env: Mapping[str, Text] = {}
    shell: tuple[Shell, ...] = ()


class WorkerBuilder(Protocol):
    """One worker that is to be launched."""

    #: The engine's own RoleConfig.
    role: Any
    worker: Worker
    #: The job's workers before this one.
    earlier: Sequence[Endpoint]
    #: `prefill`, `decode`, or None for an aggregated worker.
    disaggregation_mode: str | None
    #: The interpreter that has the engine, the address to listen on, and the model's name for clients.
    python: Text
    listen: str
    served_name: str
    #: Whether it takes clients' requests itself, runs beside Dynamo's sidecar, and is told its node's address.
    serves_directly: bool
    has_sidecar: bool
    names_addresses: bool
    diagnostics: Findings

    def processes(self, slots: Sequence[Slot] | None = None) -> Sequence[ProcessBuilder]:
        """Return a builder for each of `slots`, by default the worker's nodes. The first bears the worker's name."""

    def count(self, *series: object, step: int = 1) -> int:
        """Return the next offset in a series of the job, such as a node's HTTP ports, and move on by `step`."""


class ProcessBuilder(Protocol):
    """One process of a worker: the `rank`th of the worker, and the `serial`th of the job."""

    owner: WorkerBuilder
    role: Any
    worker: Worker
    slot: Slot
    rank: int
    serial: int
    name: str
    container: Container | None
    #: Dynamo's port for health and metrics, the model as the process names it, and the file for its settings.
    system_port: Text | None
    model: Text
    config_dump: Text
    profiler: Profiler

    def overrule(self, where: Path) -> None:
        """Report that pdctl's own value replaces the one that the recipe has at `where`."""

    def port(self, wanted: int, use: str, count: int = 1) -> Text:
        """Return the first of `count` consecutive ports, from `wanted` or the next that are free."""

    def port_if_shared(self, use: str, count: int = 1) -> Text | None:
        """Return ports that are needed only where the engine's defaults may be another job's."""

    def reserve_beside(self, port: Text, offset: int, use: str, count: int = 1) -> None:
        """Claim ports that the engine works out from its HTTP port, unless it is given `port_if_shared`."""

    def http_port(self, flag: str = "port") -> Text: ...

    def bootstrap_port(self, flag: str) -> Text | None: ...

    def grpc_port(self) -> Text: ...

    def kv_events(self, port: Text, ranks: int = 1, **extra: object) -> Text:
        """Return `--kv-events-config` for so many publishers."""

    def role_flags(self, without: Iterable[str] = ()) -> list[Text]: ...

    def role_document(self) -> dict[str, Any]:
        """Return the role's `args` with their references resolved, for an engine that reads them from a file."""

    def store_config(self, always: bool, own_files: Sequence[File] = (), **defaults: Any) -> StoreConfig:
        """Return the file that tells of the job's Mooncake store. `own_files` are the worker's earlier ones."""

    def store_client(self) -> dict[str, Text]:
        """Return Mooncake's settings for reaching the job's store services, if it has any."""

    def lmcache_port(self) -> int: ...

    def process(
        self,
        argv: Sequence[Text],
        defaults: Mapping[str, Text] | None = None,
        probes: Sequence[Probe] = (),
        mask_gpus: bool = True,
        forced: Mapping[str, Text] | None = None,
    ) -> Step:
        """Return the step. The recipe's variables beat `defaults`, and `forced` beats both."""

    def with_sidecar(self, step: Step, module: str, port: Text, flags: Sequence[Text] = ()) -> Step:
        """Return the step with Dynamo's sidecar `module` beside it. `port` is the engine's gRPC port."""
