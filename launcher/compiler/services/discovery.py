"""etcd and NATS, and the variables by which Dynamo's processes find them and one another."""

import re
from collections.abc import Sequence
from math import ceil

from msgspec import structs

from launcher.compiler.build import Build
from launcher.compiler.services.common import ServiceEntry, Services, instances_of, step
from launcher.holes import RUN_ID, SCRATCH, Ref, Text, address, cat, ip, url
from launcher.plan import File
from launcher.recipe.cluster import Site
from launcher.recipe.schema import Recipe, Service, dynamo_release
from launcher.secrets import JOB_PASSWORD
from launcher.sizes import MIB
from launcher.steps import Probe, logs_dir
from launcher.values import replace

#: From this release on, Dynamo's events go over ZeroMQ unless it is told otherwise.
_ZMQ_BY_DEFAULT = (1, 4)
_DISCOVERY_VARIABLES = ("ETCD_ENDPOINTS", "NATS_SERVER", "DYN_FILE_KV")
OWN_NAMESPACE = cat("pdctl_", RUN_ID)
#: NATS always has room for a prompt of so many tokens. The recipe may not name a context length, and a later benchmark
#: with longer prompts should not have to restart it.
_LONG_PROMPT = 1 << 20
#: A request is its token ids, which JSON spells with up to six digits and a comma, and may hold its text as well.
_USUAL_BYTES_A_TOKEN, _MOST_BYTES_A_TOKEN = 4, 16
_MOST_MEGABYTES = 2047
_PASSWORD = Ref("secret", name=JOB_PASSWORD)
#: Dynamo logs in once, and by default etcd forgets a login after five quiet minutes. A password that is random needs no
#: slow hash, which every process would wait for.
_LOGIN_SETTINGS = {"ETCD_AUTH_TOKEN_TTL": str(365 * 24 * 3600), "ETCD_BCRYPT_COST": "4"}


def implied(build: Build) -> list[str]:
    """Return the services that a Dynamo deployment needs. A local run finds its workers through files."""
    if build.recipe.frontend.type != "dynamo":
        return []
    return [name for name, needed in (("etcd", not build.mode.local), ("nats", needs_nats(build.recipe))) if needed]


def needs_nats(recipe: Recipe) -> bool:
    return "nats" in (*_planes(recipe, "REQUEST"), *_planes(recipe, "EVENT"))


def _planes(recipe: Recipe, kind: str) -> list[str | None]:
    """Return all that the recipe says of what carries Dynamo's requests, or its events."""
    envs = [recipe.environment, recipe.frontend.env, *(role.env for role in recipe.roles.values())]
    stated = recipe.dynamo.request_plane if kind == "REQUEST" else recipe.dynamo.event_plane
    return [stated, *(env.get(f"DYN_{kind}_PLANE") for env in envs)]


def with_schema1_nats(recipe: Recipe, site: Site) -> Recipe:
    """Add the NATS service that schema 1 implies. Older releases of Dynamo send their events over it by default."""
    on_host = site.image(recipe.model.container) is None
    if recipe.schema != 1 or recipe.frontend.type != "dynamo" or recipe.dynamo.event_plane or on_host:
        return recipe
    declared = any("nats" in (service.name, service.type) for service in recipe.services)
    if declared or needs_nats(recipe) or (dynamo_release(recipe) or (0, 0)) >= _ZMQ_BY_DEFAULT:
        return recipe
    return structs.replace(recipe, services=[*recipe.services, Service("nats", "nats")])


def shares_discovery(build: Build) -> bool:
    """Whether other jobs may use the same etcd, NATS or folder. A job with its own keeps Dynamo's usual namespace."""
    recipe = build.recipe
    envs = [recipe.environment, recipe.frontend.env, *(role.env for role in recipe.roles.values())]
    is_external = any(s.enabled and s.external and {s.type, s.name} & {"etcd", "nats"} for s in recipe.services)
    return is_external or any(name in env for env in envs for name in _DISCOVERY_VARIABLES)


def namespace(build: Build) -> Text | None:
    """Return the namespace that the frontend looks in, if the job's discovery may hold others."""
    if not (build.under_dynamo and shares_discovery(build)):
        return None
    frontend = build.recipe.frontend
    places = [
        (("frontend", "args", "namespace"), frontend.args.get("namespace")),
        (("frontend", "env", "DYN_NAMESPACE"), frontend.env.get("DYN_NAMESPACE")),
        (("environment", "DYN_NAMESPACE"), build.recipe.environment.get("DYN_NAMESPACE")),
    ]
    for where, name in places:
        if name:
            message = (
                f"{build.source.spell(where)} is {name}, and the job's discovery is not its own, so jobs that run at"
                " the same time with that namespace use one another's workers"
            )
            fix = f"remove {where[-1]} everywhere, and each job gets a namespace of its own"
            build.diagnostics.once("warning", "shared-namespace", where, message, fix)
            return str(name)
    return OWN_NAMESPACE


def local_env(build: Build) -> dict[str, Text]:
    """Return the variables by which a local run finds its workers through files, unless it declares etcd."""
    if not build.mode.local or any(service.type == "etcd" and service.enabled for service in build.recipe.services):
        return {}
    return {"DYN_DISCOVERY_BACKEND": "file", "DYN_FILE_KV": cat(SCRATCH, "/discovery")}


def wheel_env(build: Build) -> dict[str, Text]:
    """Recipes' own scripts read these to learn which nightly is staged."""
    version = None if build.on_host else build.recipe.dynamo.source.wheel
    return {"DYNAMO_VERSION": version, "DYNAMO_WHEEL_NAME": f"ai_dynamo-{version}-py3-none-any.whl"} if version else {}


def dynamo_env(build: Build, services: Services, node: int, role: str) -> dict[str, Text]:
    """Return the variables of a Dynamo worker or frontend."""
    dynamo, watch = build.recipe.dynamo, build.recipe.observability
    env = {**services.discovery_env, "DYN_REQUEST_PLANE": dynamo.request_plane, "DYN_SKIP_SGLANG_LOG_FORMATTING": "1"}
    if dynamo.event_plane:
        env["DYN_EVENT_PLANE"] = dynamo.event_plane
    env |= wheel_env(build)
    if shares_discovery(build):
        env["DYN_NAMESPACE"] = OWN_NAMESPACE
    if build.names_addresses:
        env["DYN_TCP_RPC_HOST"] = env["DYN_EVENT_PLANE_HOST"] = ip(node)
    if build.mode.local:
        # Dynamo 1.4 takes only an interface here, and of any other than loopback it picks a link-local address.
        env["DYN_TCP_RESPONSE_STREAM_HOST"] = "lo"
        env["DYN_SYSTEM_HOST"] = build.listen
    if not isinstance(build.model_source, str):
        env["HF_HUB_OFFLINE"] = "1"
    if watch.enabled == "minimal":
        env["DYN_LOG"] = "warn"
    if watch.is_full:
        env |= {"DYN_LOGGING_SPAN_EVENTS": "true", "DYN_LOGGING_JSONL": "true", "DYN_LOG": "debug"}
    if watch.enable_otel and watch.otel_endpoint:
        env |= {
            "DYN_LOGGING_JSONL": "1",
            "OTEL_EXPORT_ENABLED": "1",
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": watch.otel_endpoint,
            "OTEL_SERVICE_NAME": f"dynamo-{role}",
        }
    return env


def etcd(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    if external := entry.service.external:
        return Services(discovery_env={"ETCD_ENDPOINTS": external if "://" in external else f"http://{external}"})
    instance = next(instances_of(build, entry, earlier, "infra"))
    node = instance.node
    port = build.ports.take(node, 2379, instance.name, "etcd")
    # A cluster of one still listens for peers, by default on a port that a second job would want too.
    peers = cat("http://127.0.0.1:", build.ports.take(node, 2380, instance.name, "etcd peers"))
    command = [
        _program(build, entry, "etcd"),
        *("--data-dir", cat(SCRATCH, "/etcd")),
        *("--listen-client-urls", cat(f"http://{build.listen}:", port)),
        *("--advertise-client-urls", url(node, port)),
        *("--listen-peer-urls", peers),
        *("--initial-advertise-peer-urls", peers),
        *("--initial-cluster", cat("default=", peers)),
        # A single member always wins the leader election, but by default waits a second before holding it.
        *("--heartbeat-interval", "20", "--election-timeout", "100"),
    ]
    process = step(build, entry, instance, command=command, probes=[Probe("http", url(node, port, "/health"), 200)])
    login: dict[str, Text] = {}
    if _asks_for_password(build, entry, ("ETCD_AUTH", "NIXL_ETCD", "etcd://"), r"-+\S*(auth|bcrypt|config)"):
        login = {"ETCD_AUTH_USERNAME": "root", "ETCD_AUTH_PASSWORD": _PASSWORD}
        # etcd logs every variable that starts with ETCD_.
        probes, env = (*process.probes, Probe("login", url(node, port))), {**_LOGIN_SETTINGS, **process.env}
        process = replace(process, probes=probes, env=env, unset=tuple(login))
        login["ETCDCTL_USER"] = cat("root:", _PASSWORD)
    found_by = {"ETCD_ENDPOINTS": url(node, port)}
    return Services((replace(process, log="infra.out"),), discovery_env=found_by, credentials=login)


def _asks_for_password(build: Build, entry: ServiceEntry, in_recipe: Sequence[str], in_args: str) -> bool:
    """Not if the recipe sets up logins itself, or has other clients than Dynamo's, which cannot log in."""
    service, recipe = entry.service, build.recipe
    of_roles = [(role.env, role.mooncake_store_config) for role in recipe.roles.values()]
    of_services = [(other.env, other.args) for other in recipe.services]
    text = repr([recipe.environment, recipe.frontend.env, recipe.benchmark.env, of_roles, of_services])
    has_own_flags = service.command or any(re.match(in_args, word) for word in service.args)
    is_arranged = has_own_flags or any(sign in text for sign in in_recipe)
    return build.under_dynamo and not is_arranged and str(service.options.get("auth")).lower() != "false"


def nats(build: Build, entry: ServiceEntry, earlier: Services) -> Services:
    if external := entry.service.external:
        return Services(discovery_env={"NATS_SERVER": external if "://" in external else f"nats://{external}"})
    instance = next(instances_of(build, entry, earlier, "infra"))
    port = build.ports.take(instance.node, 4222, instance.name, "NATS")
    command = [_program(build, entry, "nats-server"), "-js", "-sd", cat(SCRATCH, "/nats")]
    command += ["-a", build.listen, "-p", port]
    settings, login = "", dict[str, Text]()
    if size := _payload_megabytes(build, entry):
        # NATS refuses a payload above what it may hold for one connection, which is 64 MB by default.
        settings += f"max_payload: {size}MB\nmax_pending: {max(64, size)}MB\n"
    if _asks_for_password(build, entry, ["NATS_AUTH"], r"-+(c|config|user|pass|auth)\b"):
        login = {"NATS_AUTH_USERNAME": "pdctl", "NATS_AUTH_PASSWORD": _PASSWORD}
        settings += "authorization { user: $NATS_AUTH_USERNAME, password: $NATS_AUTH_PASSWORD }\n"
    if settings:
        command += ["-c", cat(logs_dir(entry.container(build)), "/nats.conf")]
    process = step(build, entry, instance, command=command, probes=[Probe("tcp", address(instance.node, port))])
    files, found_by = [File("logs/nats.conf", settings)] * bool(settings), cat("nats://", address(instance.node, port))
    return Services((process,), tuple(files), discovery_env={"NATS_SERVER": found_by}, credentials=login)


def _payload_megabytes(build: Build, entry: ServiceEntry) -> int | None:
    """Return the recipe's limit on a message, or else one that fits the longest prompt, if prompts pass through."""
    size, where = str(entry.service.options.get("max_payload_mb", "")), (*entry.path, "options", "max_payload_mb")
    carries_prompts, isl = "nats" in _planes(build.recipe, "REQUEST"), build.recipe.benchmark.isl or 0
    if not size:
        longest = max(_LONG_PROMPT, isl, *(role.context_length for role in build.roles.values()))
        return min(ceil(longest * _MOST_BYTES_A_TOKEN / MIB), _MOST_MEGABYTES) if carries_prompts else None
    if not (size.isdecimal() and len(size) < 10 and 0 < int(size) <= _MOST_MEGABYTES):
        message = f"{build.source.spell(where)} is {size!r}, which NATS does not accept"
        build.diagnostics.error("bad-value", where, message, f"write a whole number from 1 to {_MOST_MEGABYTES}")
        return None
    if carries_prompts and isl * _USUAL_BYTES_A_TOKEN > int(size) * MIB:
        message = f"{build.source.spell(where)} is {size}, so NATS will drop requests with a prompt of {isl:,} tokens"
        build.diagnostics.warning("nats-payload", where, message, "remove it, and pdctl sets a limit that fits")
    return int(size)


def _program(build: Build, entry: ServiceEntry, name: str) -> str:
    """Prefer the copy in `configs/` to the one on PATH. It is built for the compute nodes, so a local run does not."""
    if name not in build.site.programs or build.mode.local:
        return name
    return f"{'/configs' if entry.container(build) else build.site.configs}/{name}"
