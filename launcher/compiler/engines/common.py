"""What the processes of every engine share: ports by srtctl's numbering, variables, container and log name."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from launcher.compiler.build import Build, logs_dir
from launcher.compiler.containers import container
from launcher.compiler.flags import slurm_options
from launcher.compiler.preambles import prepare
from launcher.compiler.profiling import Profiler, profiler
from launcher.compiler.services.discovery import dynamo_env
from launcher.compiler.services.mooncake import client_env
from launcher.compiler.values import resolve, resolve_env
from launcher.plan import Container, Probe, Process, Slot, Text, Worker, cat, host, ip
from launcher.recipe.document import Path

_QUIET_LOG = "info,dynamo_runtime::pipeline::network::ingress::push_handler=warn"
# Ports that count processes start again after this many, to stay in their ranges; a node never has as many.
PORT_CYCLE = 200


@dataclass(frozen=True)
class Seat:
    """One process of a worker: the `rank`th of the worker, and the `serial`th of the job."""

    b: Build
    worker: Worker
    slot: Slot
    rank: int
    serial: int
    name: str
    container: Container | None
    system_port: Text | None
    #: Variables that are the same for all of the worker's processes.
    shared: Mapping[str, Text]

    @property
    def model(self) -> Text:
        return (None if self.container else self.b.staged_model) or self.b.model(self.container)

    @cached_property
    def profiler(self) -> Profiler:
        return profiler(self.b, self.worker, self.rank, self.stem, self.container)

    def overrule(self, where: Path) -> None:
        """Say that what the recipe has at `where` gives way to a value of ours."""
        if not self.b.next("overruled", where):
            message = f"{self.b.source.spell(where)} is not passed on: pdctl sets it for each process"
            self.b.said.append(self.b.source.note("overruled", where, message, "remove it"))

    def port(self, wanted: int, use: str, count: int = 1) -> Text:
        return self.b.ports.take(self.slot.node, wanted, self.name, use, count)

    def chosen_port(self, flag: str, wanted: int, use: str) -> Text:
        """Return the port that the recipe sets with `flag`, or else a free one. A local run always gets a free one."""
        flags = self.b.flags(self.worker.role)
        number = flags.integer(flag, default=0)
        if 0 < number < 65536 and not self.b.ports.floating:
            return self.b.pin(self.slot.node, number, self.name, use, flags.path(flag))
        return self.port(wanted, use)

    def http_port(self, flag: str = "port") -> Text:
        if self.b.serves_directly:
            return self.b.public_port(self.slot.node, self.name)
        return self.chosen_port(flag, 6100 + 32 * self.b.next("http", self.slot.node), "HTTP")

    def bootstrap_port(self, flag: str) -> Text | None:
        if self.worker.role != "prefill":
            return None
        return self.chosen_port(flag, 7200 + self.b.next("bootstrap", self.slot.node), "bootstrap")

    def role_flags(self, without: Iterable[str] = ()) -> list[Text]:
        flags = self.b.flags(self.worker.role)
        return flags.render(lambda text, where: resolve(self.b, text, where, self.slot.node), without)

    def kv_events(self, port: Text, **extra: object) -> Text:
        """Return `--kv-events-config`. The publisher binds only if its host is a wildcard."""
        written = self.b.role(self.worker.role).kv_events
        config = {"publisher": "zmq", "topic": "kv-events", **extra, **(written if isinstance(written, dict) else {})}
        config.pop("endpoint", None)
        return cat(json.dumps(config)[:-1], ', "endpoint": "tcp://*:', port, '"}')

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
        ranks: int = 1,
    ) -> Process:
        """Return the step, of `ranks` tasks. The recipe's variables beat `defaults`, and `forced` beats both."""
        b, node, role = self.b, self.slot.node, self.b.role(self.worker.role)
        env: dict[str, Text] = {"HEAD_NODE_IP": ip(b.layout.head)}
        if self.system_port:
            env |= dynamo_env(b, node, self.worker.role)
            env |= {"DYN_SYSTEM_PORT": self.system_port}
            env.setdefault("DYN_LOG", _QUIET_LOG)
        env |= {**self.shared, **self.profiler.env, **(defaults or {})}
        written = resolve_env(b, role.env, ("roles", self.worker.role, "env"), node)
        env |= client_env(b, node, written | resolve_env(b, b.recipe.environment, ("environment",), node))
        for name, value in (forced or {}).items():
            if name in role.env or name in b.recipe.environment:
                self.overrule(("roles", self.worker.role, "env", name) if name in role.env else ("environment", name))
            env[name] = value
        if mask_gpus and len(self.slot.gpus) < b.layout.gpus_per_node:
            env[b.site.cluster.visible_devices_env] = ",".join(map(str, self.slot.gpus))
        shell, srun = prepare(b, self.container, ranks)
        return Process(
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
            after=b.before_workers,
            probes=tuple(probes),
            timeout=b.startup_seconds if probes else 0,
            critical=role.critical,
            worker=self.worker.name,
            srun=(*srun, *slurm_options(b.recipe.srun_options, role.srun_options)),
        )


def seats(b: Build, worker: Worker, slots: Sequence[Slot] | None = None) -> list[Seat]:
    """Return a seat for each of `slots`, by default the worker's nodes. The first bears the worker's name."""
    found = []
    shared = _kvbm_env(b, worker)
    for rank, slot in enumerate(slots or worker.slots):
        serial = b.next("worker process") % PORT_CYCLE
        name = f"{worker.name}.{rank}" if rank else worker.name
        system = b.ports.take(slot.node, 7500 + serial, name, "Dynamo") if under_dynamo(b) else None
        image = container(b, b.role(worker.role).container)
        found.append(Seat(b, worker, slot, rank, serial, name, image, system, shared))
    return found


def _kvbm_env(b: Build, worker: Worker) -> dict[str, Text]:
    """Give the worker's block manager ports of its own: by default, those of one node would all take the same."""
    role, engine = b.role(worker.role), b.engine(worker.role)
    connector = role.args.get("connector", engine.connector) if engine.type == "vllm" else None
    if "kvbm" not in (str(connector).lower(), (role.env | b.recipe.environment).get("DYN_CONNECTOR", "").lower()):
        return {}
    first = 5600 + 2 * (b.next("worker process", step=0) % PORT_CYCLE)
    return {
        "DYN_KVBM_LEADER_ZMQ_HOST": ip(worker.leader) if len(worker.slots) > 1 else "127.0.0.1",
        "DYN_KVBM_LEADER_ZMQ_PUB_PORT": b.ports.take(worker.leader, first, worker.name, "KVBM"),
        "DYN_KVBM_LEADER_ZMQ_ACK_PORT": b.ports.take(worker.leader, first + 1, worker.name, "KVBM"),
    }


def under_dynamo(b: Build) -> bool:
    return b.recipe.frontend.type == "dynamo"


def disaggregation_mode(worker: Worker) -> str | None:
    return None if worker.role == "agg" else worker.role
