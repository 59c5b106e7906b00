"""Services that srtctl knows by type, and that are generic ones with their defaults filled in."""

from __future__ import annotations

from dataclasses import replace

from msgspec import Struct, structs

from launcher.compiler.build import Build
from launcher.compiler.services import generic
from launcher.compiler.services.common import ServiceEntry, Services
from launcher.diagnostics import Refusal
from launcher.holes import address, cat
from launcher.recipe.flags import Flags, flags_in
from launcher.recipe.schema import HttpProbe, LogProbe, Readiness


class Kind(Struct, frozen=True):
    phase: str
    place: str
    #: The command and the port that it takes by default. With no command, the recipe must give one.
    command: tuple[str, ...] = ()
    port: int = 0
    #: Whether the workers need it. A service that they do not need only monitors, and needs its own image.
    needed: bool = False


KINDS = {
    "gms": Kind("before_workers", "workers", needed=True),
    "dcgm-exporter": Kind("after_frontend", "compute", ("dcgm-exporter", "--address", ":{port}"), 9401),
    "node-exporter": Kind("after_frontend", "compute", ("node_exporter", "--web.listen-address=:{port}"), 9101),
    "process-exporter": Kind("after_frontend", "all"),
    "otel-collector": Kind("after_frontend", "head"),
}
_RAY_PORT = 6379
#: Recipes dial these, which are srtctl's. LMCache's own lie among the ports that workers and routers get.
_LMCACHE_PORT, _LMCACHE_HTTP_PORT = 8750, 8751


def instances(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    service, kind = entry.service, KINDS[entry.service.type]
    if not service.command and not (kind.command and (kind.needed or service.container)):
        message = f"pdctl has no {'image' if kind.command else 'command'} for the {service.type} service {service.name}"
        fix = f"give {service.name} a {'container' if kind.command else 'command'}, or set enabled: false"
        if kind.needed:
            raise Refusal(build.source.error("service", entry.path, message, fix))
        build.diagnostics.warning("not-implemented", entry.path, message + ", so the job runs without it", fix)
        return Services()
    port = _port(build, entry, kind.port)
    command = service.command or [word.replace("{port}", str(port)) for word in kind.command]
    readiness = service.readiness or (
        None if service.command else Readiness(port=port, timeout_seconds=build.startup_seconds)
    )
    critical = kind.needed if service.critical is None else service.critical
    service = structs.replace(service, command=command, readiness=readiness, critical=critical)
    return generic.instances(build, replace(entry, service=service), earlier, kind.place)


def lmcache(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    """LMCache's server, which each worker finds on its own node. Its port is open before its memory is pinned."""
    service, port = entry.service, _lmcache_port(build, entry)
    http = _port_in_args(entry, "http-port") or _LMCACHE_HTTP_PORT
    command = ["lmcache", "server", "--host", build.listen, "--port", str(port)]
    command += ["--http-host", build.listen, "--http-port", str(http)]
    ready = Readiness(http=HttpProbe(http, "/healthcheck"), timeout_seconds=build.startup_seconds)
    service = structs.replace(
        service,
        command=service.command or command,
        readiness=service.readiness or (None if service.command else ready),
        critical=service.critical is not False,
    )
    entry, is_ours = replace(entry, service=service), not entry.service.command
    made = generic.instances(build, entry, earlier, "workers")
    for process in made.processes if is_ours and entry.probed_port != port else ():
        if process.role == "service":
            build.pin(process.node, port, process.name, "LMCache", entry.path)
    return made


def lmcache_port(build: Build) -> int:
    """Return the port on which workers find the job's LMCache server."""
    for index, service in enumerate(build.recipe.services):
        if service.enabled and service.type == "lmcache-server":
            return _lmcache_port(build, ServiceEntry(service, ("services", index)))
    return _LMCACHE_PORT


def _lmcache_port(build: Build, entry: ServiceEntry) -> int:
    return _port_in_args(entry, "port") or _port(build, entry, _LMCACHE_PORT)


def _port_in_args(entry: ServiceEntry, name: str) -> int:
    flags = flags_in([*entry.service.command, *entry.service.args], entry.path)
    number = Flags({}, entry.path, flags).integer(name, default=0)
    return number if 0 < number < 65536 else 0


def ray(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    """A Ray cluster: its head on the first of the service's nodes, and the others join once that is up."""
    service, port = entry.service, _port(build, entry, _RAY_PORT)
    start = ["ray", "start", "--block", "--node-ip-address={node_ip}"]
    start += [f"--num-gpus={service.options['num_gpus']}"] if "num_gpus" in service.options else []
    leads = ["--head", f"--port={port}", f"--dashboard-port={service.options.get('dashboard_port', 8265)}"]
    service = structs.replace(
        service,
        command=service.command or start,
        readiness=service.readiness
        or Readiness(log=LogProbe("Ray runtime started"), timeout_seconds=build.startup_seconds),
        critical=service.critical is not False,
    )
    made = generic.instances(build, replace(entry, service=service), earlier, "workers")
    if entry.service.command:
        return made
    head, *members = (process for process in made.processes if process.role == "service")
    build.pin(head.node, port, head.name, "Ray", entry.path)
    joins = cat("--address=", address(head.node, str(port)))
    processes = (
        *(process for process in made.processes if process.role != "service"),
        replace(head, argv=(*head.argv, *leads)),
        *(replace(member, argv=(*member.argv, joins), after=(head.name,)) for member in members),
    )
    return Services(processes)


def _port(build: Build, entry: ServiceEntry, default: int) -> int:
    written = str(entry.service.options.get("port", default))
    if not (written.isdecimal() and len(written) < 6 and int(written) < 65536):
        where = (*entry.path, "options", "port")
        message = f"options.port is {written!r}, which is not a port number"
        raise Refusal(build.source.error("bad-value", where, message, "write a number up to 65535"))
    return int(written)
