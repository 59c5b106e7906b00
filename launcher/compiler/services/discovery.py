"""etcd and NATS, and the variables by which Dynamo's processes find them and one another."""

from __future__ import annotations

import re
from dataclasses import replace

from msgspec import structs

from launcher.compiler.build import Build, logs_dir
from launcher.compiler.services.common import Entry, instances_of, step
from launcher.plan import SCRATCH, File, Probe, Process, Text, address, cat, ip, url
from launcher.recipe.schema import Recipe, Service

#: From this release on, Dynamo's events go over ZeroMQ unless it is told otherwise.
_ZMQ_BY_DEFAULT = (1, 4)


def implied(b: Build) -> list[str]:
    """Return the services that a Dynamo deployment needs. A local run finds its workers through files."""
    if b.recipe.frontend.type != "dynamo":
        return []
    return [name for name, needed in (("etcd", not b.mode.local), ("nats", needs_nats(b))) if needed]


def needs_nats(b: Build) -> bool:
    recipe = b.recipe
    envs = [recipe.environment, recipe.frontend.env, *(role.env for role in recipe.roles.values())]
    planes = [env.get(f"DYN_{plane}_PLANE") for env in envs for plane in ("REQUEST", "EVENT")]
    return "nats" in (recipe.dynamo.request_plane, recipe.dynamo.event_plane, *planes)


def with_schema1_nats(b: Build) -> Recipe:
    """Schema-1 recipes count on NATS being there, which older releases use for events unasked. This declares it."""
    recipe = b.recipe
    if recipe.schema != 1 or recipe.frontend.type != "dynamo" or recipe.dynamo.event_plane or b.on_host:
        return recipe
    declared = any("nats" in (service.name, service.type) for service in recipe.services)
    if declared or needs_nats(b) or (dynamo_release(b) or (0, 0)) >= _ZMQ_BY_DEFAULT:
        return recipe
    return structs.replace(recipe, services=[*recipe.services, Service("nats", "nats")])


def dynamo_release(b: Build) -> tuple[int, int] | None:
    """Return the release that the job installs, or that the recipe says its image has."""
    dynamo = b.recipe.dynamo
    named = (
        (dynamo.source.wheel or dynamo.source.pypi) if dynamo.install else b.recipe.identity.frameworks.get("dynamo")
    )
    version = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", named or "")
    return (int(version[1]), int(version[2])) if version else None


def prepare_local(b: Build) -> None:
    if b.mode.local and not any(s.type == "etcd" and s.enabled for s in b.recipe.services):
        b.discovery_env |= {"DYN_DISCOVERY_BACKEND": "file", "DYN_FILE_KV": cat(SCRATCH, "/discovery")}


def wheel_env(b: Build) -> dict[str, Text]:
    """Recipes' own scripts read these to learn which nightly is staged."""
    version = None if b.on_host else b.recipe.dynamo.source.wheel
    return {"DYNAMO_VERSION": version, "DYNAMO_WHEEL_NAME": f"ai_dynamo-{version}-py3-none-any.whl"} if version else {}


def dynamo_env(b: Build, node: int, role: str) -> dict[str, Text]:
    """Return the variables of a Dynamo worker or frontend."""
    dynamo, watch = b.recipe.dynamo, b.recipe.observability
    env = {**b.discovery_env, "DYN_REQUEST_PLANE": dynamo.request_plane, "DYN_SKIP_SGLANG_LOG_FORMATTING": "1"}
    if dynamo.event_plane:
        env["DYN_EVENT_PLANE"] = dynamo.event_plane
    env |= wheel_env(b)
    if b.names_addresses:
        env["DYN_TCP_RPC_HOST"] = env["DYN_EVENT_PLANE_HOST"] = ip(node)
    if b.mode.local:
        # Dynamo 1.4 takes only an interface here, and of any other than loopback it picks a link-local address.
        env["DYN_TCP_RESPONSE_STREAM_HOST"] = "lo"
        env["DYN_SYSTEM_HOST"] = b.listen
    if not isinstance(b.model_source, str):
        env["HF_HUB_OFFLINE"] = "1"
    if watch.enabled:
        env |= {"DYN_LOGGING_SPAN_EVENTS": "true", "DYN_LOGGING_JSONL": "true", "DYN_LOG": "debug"}
    if watch.enable_otel and watch.otel_endpoint:
        env |= {
            "DYN_LOGGING_JSONL": "1",
            "OTEL_EXPORT_ENABLED": "1",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": watch.otel_endpoint,
            "OTEL_SERVICE_NAME": f"dynamo-{role}",
        }
    return env


def etcd(b: Build, entry: Entry) -> list[Process]:
    if external := entry.service.external:
        b.discovery_env["ETCD_ENDPOINTS"] = external if "://" in external else f"http://{external}"
        return []
    instance = next(instances_of(b, entry, "infra"))
    node = instance.node
    port = b.ports.take(node, 2379, instance.name, "etcd")
    # A cluster of one still listens for peers, by default on a port that a second job would want too.
    peers = cat("http://127.0.0.1:", b.ports.take(node, 2380, instance.name, "etcd peers"))
    b.discovery_env["ETCD_ENDPOINTS"] = url(node, port)
    command = [
        _program(b, entry, "etcd"),
        *("--data-dir", cat(SCRATCH, "/etcd")),
        *("--listen-client-urls", cat(f"http://{b.listen}:", port)),
        *("--advertise-client-urls", url(node, port)),
        *("--listen-peer-urls", peers),
        *("--initial-advertise-peer-urls", peers),
        *("--initial-cluster", cat("default=", peers)),
        # It has no one to lose an election to, and by default waits a second before it holds one.
        *("--heartbeat-interval", "20", "--election-timeout", "100"),
    ]
    process = step(b, entry, instance, command=command, probes=[Probe("http", url(node, port, "/health"), 200)])
    return [replace(process, log="infra.out")]


def nats(b: Build, entry: Entry) -> list[Process]:
    if external := entry.service.external:
        b.discovery_env["NATS_SERVER"] = external if "://" in external else f"nats://{external}"
        return []
    instance = next(instances_of(b, entry, "infra"))
    port = b.ports.take(instance.node, 4222, instance.name, "NATS")
    b.discovery_env["NATS_SERVER"] = cat("nats://", address(instance.node, port))
    command = [_program(b, entry, "nats-server"), "-js", "-sd", cat(SCRATCH, "/nats"), "-a", b.listen, "-p", port]
    size = str(entry.service.options.get("max_payload_mb", ""))
    if size.isdecimal() and 0 < int(size[:9]) <= 2047:
        # NATS refuses a payload above what it may hold for one connection, which is 64 MB by default.
        b.files.append(File("logs/nats.conf", f"max_payload: {size}MB\nmax_pending: {max(64, int(size))}MB\n"))
        command += ["-c", cat(logs_dir(entry.container(b)), "/nats.conf")]
    elif size:
        where = (*entry.path, "options", "max_payload_mb")
        b.error("bad-value", where, f"{b.source.spell(where)} is {size!r}", "write a whole number from 1 to 2047")
    return [step(b, entry, instance, command=command, probes=[Probe("tcp", address(instance.node, port))])]


def _program(b: Build, entry: Entry, name: str) -> str:
    """Prefer the copy in `configs/` to the one on PATH. It is built for the compute nodes, so a local run does not."""
    if name not in b.site.programs or b.mode.local:
        return name
    return f"{'/configs' if entry.container(b) else b.site.configs}/{name}"
