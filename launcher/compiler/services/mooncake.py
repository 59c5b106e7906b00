"""The Mooncake master, the processes that lend it segments, and the variables of its clients."""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from launcher.compiler.build import Build
from launcher.compiler.services.common import ServiceEntry, Services, Store, instances_of, step, written_probes
from launcher.engines.interface import SEGMENT
from launcher.holes import Text, address, cat, ip, url
from launcher.plan import Pinned
from launcher.recipe.schema import Service
from launcher.sizes import GIB, parse_size
from launcher.steps import Probe, Step, own_step, program
from launcher.values import replace

BUFFER = "MOONCAKE_LOCAL_BUFFER_SIZE"
#: What the store service takes when it is not told.
STORE_DEFAULTS = {SEGMENT: 3200 << 20, BUFFER: GIB}

#: The memory of a store whose settings pdctl does not write, and so does not hold the master's count to.
OWN_SEGMENT = "store's own segment"

_MASTER_PORTS = {"port": 8700, "http_metadata_server_port": 8701, "metrics_port": 8702}
_FIRST_STORE_PORT = 8800


def client_env(build: Build, store: Store | None, node: int, written: Mapping[str, Text]) -> dict[str, Text]:
    """Return `written` with what a client of the job's master needs. Only the master's address cannot be changed."""
    env: dict[str, Text] = {"MOONCAKE_LOCAL_HOSTNAME": ip(node)} if store else {}
    if build.names_addresses and "MC_USE_IPV6" not in written:
        env["MC_TCP_BIND_ADDRESS"] = ip(node)
    return {**env, **written, **(store.env if store else {})}


def master(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    service = entry.service
    if service.external:
        return Services(_reach(build, service), store=Store(service.external))
    instance = next(instances_of(build, entry, earlier, "infra"))
    node = instance.node
    ports: list[Text] = []
    for flag, default in _MASTER_PORTS.items():
        chosen = _option(service.args, flag) or (_option(service.args, "rpc_port") if flag == "port" else None)
        if chosen and chosen.isdecimal():
            ports.append(build.pin(node, int(chosen[:9]), instance.name, flag, (*entry.path, "args")))
        else:
            ports.append(build.ports.take(node, default, instance.name, flag))
    rpc, metadata, metrics = ports
    # An output store's clients find segments by handshake, so the stores must register theirs in the same way.
    metadata_server = "P2PHANDSHAKE" if build.has_output_store else url(node, metadata, "/metadata")
    metrics_url = url(node, metrics, "/metrics")
    placeholders = {"master_port": rpc, "metadata_port": metadata, "master_metrics_url": metrics_url}
    # An unknown flag is fatal, so on a cluster these are all flags that old releases have too.
    command = [
        "mooncake_master",
        cat("--port=", rpc),
        "--enable_http_metadata_server=true",
        cat("--http_metadata_server_port=", metadata),
        "--eviction_high_watermark_ratio=0.9",
        "--default_kv_lease_ttl=10000",
        "--rpc_thread_num=16",
        "--enable_metric_reporting=true",
        cat("--metrics_port=", metrics),
    ]
    if build.mode.local:
        command += [f"--{flag}={build.listen}" for flag in ("rpc_address", "http_metadata_server_host", "metrics_host")]
    probes = [Probe("tcp", address(node, port)) for port in ports]
    process = step(build, entry, instance, command=command, probes=probes)
    offered = Store(address(node, rpc), metadata_server, metrics_url, placeholders)
    return Services((replace(process, log="mooncake_master.out"),), store=offered)


def _reach(build: Build, master: Service) -> tuple[Step, ...]:
    """Return the task that proves, before any weights load, that an external master is there."""
    is_plain = re.fullmatch(r"[\w.-]+:[0-9]{1,5}", master.external or "")
    argv = (*program("reach"), master.external or "")
    task = own_step(master.name, "task", build.layout.infra, argv, role="reach", stage=master.type)
    return (task,) if is_plain and not build.mode.rehearse else ()


def store(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    service = entry.service
    owner = next((s for s in build.recipe.services if s.type == "mooncake-master" and s.enabled), None)
    if owner is None or not earlier.store:
        message = f"{service.name} is a Mooncake store, but no Mooncake master starts before it"
        fix = "add {name: master, type: mooncake-master} to services"
        raise build.source.refused("service", entry.path, message, fix)
    written = _option(service.args, "port")
    wanted = int(written[:9]) if written and written.isdecimal() else entry.probed_port
    # pdctl passes --port itself, unless the recipe has its own command, which may take the port in another way.
    entry = replace(entry, service=_without_port(entry)) if not service.command else entry
    processes, pinned = [], []
    for instance in instances_of(build, entry, earlier, "head"):
        node = instance.node
        if wanted and (service.command or service.count <= 1):
            where = (*entry.path, "args" if written else "readiness")
            port = build.pin(node, wanted, instance.name, "store", where, may_move=not service.command)
        else:
            port = build.ports.take(node, wanted or _FIRST_STORE_PORT, instance.name, "store")
        own = () if service.command else (Probe("tcp", address(node, port)),)
        probes = written_probes(build, entry, node, port) or own
        command = [build.python, "-m", "mooncake.mooncake_store_service", "--port", port]
        process = step(build, entry, instance, command=command, probes=probes, image=owner.container)
        env = client_env(build, earlier.store, node, process.env)
        if not _has_own_settings(entry):
            for name, default in STORE_DEFAULTS.items():
                size = _size(build, entry, name, env.get(name, str(default)))
                # Mooncake's three readers disagree on units; all of them read bytes.
                env[name] = str(size)
                pinned.append(Pinned(node, size, instance.name, "store segment" if name == SEGMENT else "store buffer"))
        else:
            pinned += _pinned_by_own_settings(process)
        after = tuple(step.name for step in earlier.processes if step.name == owner.name)
        processes.append(replace(process, env=env, after=after, timeout=process.timeout or build.startup_seconds))
    return Services(tuple(processes), pinned=tuple(pinned))


def _pinned_by_own_settings(process: Step) -> Iterator[Pinned]:
    """A store with a command of its own is sized by `--global_segment_size`, or by `-D` in front of that name."""
    text = " ".join(map(str, process.argv))
    for name, use in ((SEGMENT, OWN_SEGMENT), (BUFFER, "store buffer")):
        flag = name.removeprefix("MOONCAKE_").lower().replace("_", "[-_]")
        written = re.findall(rf"{flag}[= ]+[\"']?([0-9.]+ ?(?:[KMGTkmgt]i?[Bb]?\b)?)", text) or [
            process.env.get(name, "")
        ]
        size = parse_size(str(written[-1]).strip())
        if size or (size is None and name == SEGMENT):
            yield Pinned(process.node, size or 0, process.name, use, is_unknown=size is None)


def await_capacity(services: Services) -> Services:
    """Make the stores ready only once the master counts their segments. An open port does not prove that."""
    if not (services.store_capacity and services.store_metrics_url):
        return services
    mounted = Probe("metric", services.store_metrics_url, services.store_capacity, "master_total_capacity_bytes")
    probed = (replace(p, probes=(*p.probes, mounted)) if p.role == "mooncake-store" else p for p in services.processes)
    return replace(services, processes=tuple(probed))


def _has_own_settings(entry: ServiceEntry) -> bool:
    """A store with a file or command of its own does not read the variables."""
    service = entry.service
    by_flag = any(word.startswith(("--config", "--define", "-D")) for word in service.args)
    return by_flag or bool(service.command) or "MOONCAKE_CONFIG_PATH" in service.env


def _size(build: Build, entry: ServiceEntry, name: str, written: Text) -> int:
    size = parse_size(written)
    if size is None:
        message = f"{name} is {str(written)!r}, which is not a size"
        build.diagnostics.error("bad-size", (*entry.path, "env", name), message, "write a size such as 100gb")
    return size or 0


def _option(args: Sequence[str], name: str) -> str | None:
    """Return the last value of `--name=value` or `--name value`."""
    found = None
    for word, following in zip(args, [*args[1:], None], strict=False):
        key, equals, value = word.partition("=")
        if key.lstrip("-").replace("-", "_") == name and key.startswith("-"):
            found = value if equals else following
    return found


def _without_port(entry: ServiceEntry) -> Service:
    args = entry.service.args
    kept = [w for before, w in zip([None, *args], args, strict=False) if "--port" not in (before, w.partition("=")[0])]
    return structs.replace(entry.service, args=kept)
