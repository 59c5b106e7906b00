"""Starts vLLM: `dynamo.vllm` or `vllm serve`, in the layout that a worker's data-parallel size calls for.

A replica is one data-parallel rank. Where replicas fit on a node, each node (or each replica, with `per_gpu`) runs a
process that takes requests, if the router can use several. Otherwise the first node takes them, and the others are
headless.
"""

import json
from collections.abc import Sequence

from launcher.checks.flags.added import is_known_to_have
from launcher.checks.flags.dynamo import version_of
from launcher.diagnostics import choose_from
from launcher.engines.base import DP, RoleConfig
from launcher.engines.interface import PORT_CYCLE, Endpoint, ProcessBuilder, Server, WorkerBuilder
from launcher.engines.vllm.config import BOOTSTRAP_PORT, CONNECTORS, TRANSFER_CONFIG
from launcher.holes import Ref, Text, ip, url
from launcher.plan import File, Slot, Worker
from launcher.recipe.flags import options
from launcher.steps import Probe
from launcher.values import replace

#: Flags that give a process its place in a worker. They differ by process, so a recipe cannot set them.
_NODE_FLAGS = ("headless", "master-addr", "nnodes", "node-rank")
_DP_FLAGS = tuple(
    f"data-parallel-{x}" for x in ("size-local", "start-rank", "rank", "address", "rpc-port", "hybrid-lb")
)
_PORTS_APART = 50
_MOONCAKE_PORT = 8998
_LMCACHE_CONNECTOR = "lmcache.integration.vllm.lmcache_mp_connector"


def launch(owner: WorkerBuilder) -> Endpoint:
    role, worker = owner.role, owner.worker
    engine, dynamo = role.engine_spec, role.facts.under_dynamo
    size, replica = min(role.integer(DP), worker.gpu_count), role.ranks // role.integer(DP)
    has_sidecar, picks_ranks = owner.has_sidecar, role.facts.recipe.frontend.type == "vllm-router"
    fits = size > 1 and replica <= len(worker.slots[0].gpus)
    # Every process that holds whole replicas registers with Dynamo, or is given to vLLM's router, on its own.
    balanced = fits and (len(worker.slots) > 1 if has_sidecar or picks_ranks else dynamo)
    if size > 1 and (has_sidecar or picks_ranks):
        _refuse_other_layouts(role, "a sidecar" if has_sidecar else "vllm-router", fits or picks_ranks)
    per_replica = balanced and engine.dp_launch_mode == "per_gpu"
    group = owner.processes(_replicas(worker, replica)[:size] if per_replica else None)
    leader = group[0]
    local = min(max(len(leader.slot.gpus) // replica, 1), size) if balanced else 1
    serving = [] if dynamo and not has_sidecar else group if balanced else [leader]
    ports = {builder.rank: builder.http_port("" if builder.rank else "port") for builder in serving}
    meeting: dict[str, Text | None] = {}
    if size > 1 and (dynamo or (picks_ranks and len(group) > 1)):
        rpc = leader.port(8400 + owner.count("DP RPC", worker.leader), "DP RPC")
        meeting = {"data-parallel-address": ip(worker.leader), "data-parallel-rpc-port": rpc}
    if len(group) > 1 and not balanced and (master := leader.port_if_shared("rendezvous")):
        meeting["master-port"] = master
    # Each rank listens on the side channel's port plus its data-parallel rank.
    first_channel = 5400 + owner.count("NIXL", step=size if size > 1 else len(group)) % PORT_CYCLE
    channels: dict[int, Text] = {}
    bootstraps = _bootstrap_ports(group, balanced)
    # Beside a mask, vLLM would read `--device-ids` as places in it.
    names_gpus = "device-ids" in role or is_known_to_have(role, "device-ids")
    masks_gpus = engine.set_visible_devices or has_sidecar or not names_gpus
    # Decode shakes hands once with each `engine_id`, and would go on sending to a restarted prefill's old ports.
    is_tied = worker.role == "decode" and any(endpoint.has_fixed_id for endpoint in owner.earlier)
    processes, files, clients = [], list[File](), {}
    for builder in group:
        node = builder.slot.node
        if node not in channels:
            channels[node] = builder.port(first_channel + (0 if size > 1 else builder.rank), "NIXL", size)
        first_rank = builder.rank * local if balanced else 0
        # Each rank's publisher of KV events also adds its data-parallel rank to the port.
        events = builder.port(5200 + owner.count("KV events", step=local) % PORT_CYCLE, "KV events", first_rank + local)
        place = _place(builder, len(group), local if balanced else 0, per_replica) | meeting
        http = ports.get(builder.rank)
        if has_sidecar:
            place |= _for_sidecar(builder, http, size, balanced)
        store = builder.store_config(always=True, own_files=files)
        env = dict(store.env) | ({BOOTSTRAP_PORT: bootstraps[builder.rank]} if bootstraps else {})
        files += store.files
        if store.settings and role.uses_store:
            clients[builder.name] = store.settings
        if has_sidecar:
            # A plugin may change the engine's messages, which the Rust frontend then cannot read.
            env |= {"VLLM_PLUGINS": "", **({"VLLM_USE_RUST_FRONTEND": "1"} if len(group) > 1 else {})}
        if owner.names_addresses:
            env |= {"VLLM_HOST_IP": ip(node), "GLOO_SOCKET_IFNAME": Ref("interface", node)}
        forced = {"VLLM_NIXL_SIDE_CHANNEL_PORT": channels[node], "VLLM_NIXL_SIDE_CHANNEL_HOST": ip(node)}
        forced |= {"DYN_VLLM_KV_EVENT_PORT": events} if dynamo else {}
        # On several nodes, each would count up from VLLM_PORT, and vLLM would use one node's port on another.
        if len(worker.slots) == 1:
            forced["VLLM_PORT"] = builder.port(20000 + _PORTS_APART * builder.serial, "vLLM", _PORTS_APART)
        probes = [Probe("http", url(node, http, "/health"), 200)] if http and not dynamo else []
        argv = _command(builder, place, http, events, first_rank + local, masks_gpus)
        process = builder.process(argv, env, probes, mask_gpus=masks_gpus, forced=forced)
        process = replace(process, restarts_with="prefill") if is_tied else process
        if grpc := place.get("grpc-port"):
            flags = options({"disaggregation-mode": owner.disaggregation_mode})
            flags += ["--component", "prefill"] if worker.role == "prefill" else []
            process = builder.with_sidecar(process, "dynamo.vllm.sidecar", grpc, flags)
        processes.append(process if "VLLM_PORT" in forced else replace(process, unset=("VLLM_PORT",)))
    told = bootstraps or [channels[builder.slot.node] for builder in group if picks_ranks]
    servers = [
        Server(b.slot.node, ports[b.rank], told[b.rank] if told and worker.role == "prefill" else None)
        for b in ([] if dynamo else serving)
    ]
    return Endpoint(
        worker,
        tuple(processes),
        servers[0].port if servers else None,
        servers[0].bootstrap if servers else None,
        system=leader.system_port,
        instances=len(group) if balanced else 1,
        files=tuple(files),
        store_clients=clients,
        more_servers=tuple(servers[1:]),
        ranks_of_a_server=local if balanced else size,
        has_fixed_id=worker.role == "prefill" and role.has_fixed_id,
        connector="mooncake" if bootstraps and worker.role == "prefill" else None,
    )


def _bootstrap_ports(group: Sequence[ProcessBuilder], balanced: bool) -> list[Text]:
    """Return the port of MooncakeConnector's server for each process. A headless one registers with its leader's."""
    role = group[0].role
    kinds = {
        str(config.get("kv_role")) for config in role.connectors if config.get("kv_connector") == "MooncakeConnector"
    }
    if kinds <= {"kv_consumer"}:
        return []
    if role.count_in(BOOTSTRAP_PORT):
        return [role.env[BOOTSTRAP_PORT].value] * len(group)
    if balanced:
        return [builder.port(_MOONCAKE_PORT, "bootstrap") for builder in group]
    return [group[0].port(_MOONCAKE_PORT, "bootstrap")] * len(group)


def _refuse_other_layouts(role: RoleConfig, user: str, can_place_replicas: bool) -> None:
    if role.engine_spec.dp_launch_mode == "per_gpu":
        where = ("roles", role.name, "engine") if role.spec.engine else ("engine",)
        message = f"dp_launch_mode is per_gpu, and {user} needs one server for all of a node's replicas"
        raise role.source.refused("frontend", (*where, "dp_launch_mode"), message, "remove dp_launch_mode")
    if not can_place_replicas:
        message = f"with {user}, a worker can have only one replica that spans nodes, and {role.name} has several"
        fix = f"remove {role.key(DP)}, and make each replica a worker"
        raise role.source.refused("sidecar", role.path(DP), message, fix)


def _for_sidecar(builder: ProcessBuilder, http: Text | None, size: int, balanced: bool) -> dict[str, Text | None]:
    flags: dict[str, Text | None] = {"grpc-port": builder.grpc_port() if http else None}
    if len(builder.worker.slots) > 1 and not balanced:
        flags["distributed-executor-backend"] = "mp"
    elif size > 1 and not balanced:
        flags["data-parallel-size-local"] = str(size)
    return flags


def _replicas(worker: Worker, gpus: int) -> list[Slot]:
    return [Slot(s.node, s.gpus[at : at + gpus]) for s in worker.slots for at in range(0, len(s.gpus) - gpus + 1, gpus)]


def _place(builder: ProcessBuilder, count: int, local: int, per_replica: bool) -> dict[str, Text | None]:
    """Return the flags that place one of `count` processes, which has `local` replicas. "" gives a bare flag."""
    if per_replica:
        return {"data-parallel-rank": str(builder.rank)}
    if local:
        start = str(builder.rank * local)
        return {
            "data-parallel-size-local": str(local),
            "data-parallel-start-rank": start,
            "data-parallel-hybrid-lb": "",
        }
    if count == 1:
        return {}
    headless = "" if builder.rank else None
    return {
        "master-addr": ip(builder.worker.leader),
        "nnodes": str(count),
        "node-rank": str(builder.rank),
        "headless": headless,
    }


def _command(
    builder: ProcessBuilder,
    place: dict[str, Text | None],
    http: Text | None,
    events: Text,
    publishers: int,
    masks_gpus: bool,
) -> list[Text]:
    role, engine, model = builder.role, builder.role.engine_spec, builder.model
    defaults: dict[str, Text | None] = {"served-model-name": builder.owner.served_name}
    ours = ["model", "connector", *_NODE_FLAGS, *place]
    argv: list[Text]
    ours += _DP_FLAGS if "data-parallel-address" in place else ()
    if (has_sidecar := "grpc-port" in place) or not role.facts.under_dynamo:
        argv = [engine.vllm_serve_binary]
        if has_sidecar:
            # Only Python can start a worker of several nodes. Its requests still go through the Rust frontend.
            is_alone = len(builder.worker.slots) == 1
            argv = ["vllm-rs"] if is_alone else [builder.owner.python, "-m", "vllm.entrypoints.cli.main"]
        argv += ["serve", model]
        argv += ["--host", "127.0.0.1" if has_sidecar else builder.owner.listen, "--port", http] if http else []
        ours += ["host", "port"]
        if has_sidecar or builder.owner.disaggregation_mode:
            defaults["kv-transfer-config"] = _connector(builder)
    else:
        argv = [builder.owner.python, "-m", "dynamo.vllm", "--model", model]
        defaults |= {
            "disaggregation-mode": builder.owner.disaggregation_mode,
            "kv-transfer-config": _connector(builder),
            "request-plane": role.facts.recipe.dynamo.request_plane,
            "dump-config-to": builder.config_dump,
        }
        if version_of(role).text.startswith("0."):
            argv += _for_dynamo_0(role, defaults)
    if not masks_gpus:
        defaults["device-ids"] = ",".join(map(str, builder.slot.gpus))
    if role.spec.kv_events is not False:
        defaults["kv-events-config"] = builder.kv_events(events, publishers, enable_kv_cache_events=True)
    defaults |= builder.profiler.flags
    argv += options(defaults, unless=role)
    argv += [word for word in options(place) if word != ""]
    # The Rust program has a parser of its own.
    role.note_added(builder.worker, () if str(argv[0]).endswith("vllm-rs") else argv)
    for name in ours:
        if name != "connector" and name in role and not (place.get(name) == "" and role.get(name) is True):
            builder.overrule(role.path(name))
    # A headless process has no API servers, and refuses a count of them.
    return argv + builder.role_flags(without=[*ours, *(["api-server-count"] if place.get("headless") == "" else [])])


def _for_dynamo_0(role: RoleConfig, defaults: dict[str, Text | None]) -> list[str]:
    """Take from `defaults` what Dynamo refuses before 1.0, and return its own words for that."""
    mode = defaults.pop("disaggregation-mode")
    words = [f"--is-{mode}-worker"] if mode and f"is-{mode}-worker" not in role else []
    # It sets up NIXL by itself, and refuses `--kv-transfer-config` unless it is told not to.
    if (
        str(role.spec.args.get("connector", role.engine_spec.connector)).lower() == "nixl"
        and TRANSFER_CONFIG not in role
    ):
        del defaults[TRANSFER_CONFIG]
        return words
    return [*words, "--connector", "none"]


def _connector(builder: ProcessBuilder) -> str | None:
    """Return `--kv-transfer-config` for the role's `connector`, or else the engine's."""
    role, args = builder.role, builder.role.spec.args
    written = args.get("connector", role.engine_spec.connector)
    if isinstance(written, dict):
        return json.dumps(written)
    name = str(written).strip()
    if not written or name.lower() in ("none", "null") or role.find("kv-transfer-config"):
        return None
    if name.lower() == "lmcache-mp":
        server = {"lmcache.mp.host": "tcp://localhost", "lmcache.mp.port": builder.lmcache_port()}
        # vLLM's own copy of the connector may be older than the server.
        own = {"kv_connector_module_path": _LMCACHE_CONNECTOR, "kv_connector_extra_config": server}
        return json.dumps({**CONNECTORS["lmcache-mp"], "kv_role": "kv_both", **own})
    if name.lower() in CONNECTORS:
        return json.dumps({**CONNECTORS[name.lower()], "kv_role": "kv_both"})
    if name.startswith("{"):
        return name
    where = (*role.block, "connector") if "connector" in args else ("engine", "connector")
    fix = f"{choose_from(name, CONNECTORS)} (for any other connector, write its JSON in kv-transfer-config)"
    raise role.source.refused("connector", where, f"pdctl has no settings for the connector {name}", fix)
