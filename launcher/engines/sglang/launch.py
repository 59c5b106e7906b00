"""Starts SGLang: one process on each node of a worker, run by `dynamo.sglang` or by its own server."""

import json
from typing import Any

from launcher.checks.flags.catalogue import release_of
from launcher.engines.base import RoleConfig
from launcher.engines.interface import OUTPUT_STORE, Endpoint, ProcessBuilder, WorkerBuilder
from launcher.engines.sglang.config import BOOTSTRAP, METRICS, SglangConfig
from launcher.holes import Ref, Text, address, cat, ip, url
from launcher.plan import Pinned
from launcher.recipe.flags import json_text, options
from launcher.recipe.source import Findings
from launcher.sizes import GIB, parse_size
from launcher.steps import Probe
from launcher.values import replace

#: Flags whose value in a recipe is replaced by the launcher's.
OURS = ("model-path", "model", "served-model-name", "nccl-port", "port")
# With DP attention SGLang also listens on ports up to 13 above the rendezvous.
_RENDEZVOUS_PORTS = 14
_LOADS, _DELTAS = "load-publish-endpoint", "incremental-streaming-output"
OUTPUT_CONFIG = f"{OUTPUT_STORE}-extra-config"
_WRITER_BUFFER = 2 * GIB
#: No prefill worker is back sooner.
_SHORTEST_RESTART_SECONDS = 20
_ADMIN_KEY = "admin-api-key"


def launch(owner: WorkerBuilder) -> Endpoint:
    role, worker, group = owner.role, owner.worker, owner.processes()
    assert isinstance(role, SglangConfig)
    leader = group[0]
    http = leader.http_port()
    bootstrap = leader.bootstrap_port(BOOTSTRAP)
    rendezvous = _rendezvous(leader, http)
    has_sidecar, several = owner.has_sidecar, len(group) > 1
    dynamo = role.facts.under_dynamo and not has_sidecar
    for name in ("model-path", "model", "nccl-port", *(["port"] if owner.serves_directly else [])):
        if name in role and str(role.get(name)).rstrip("/") not in (leader.model, str(http)):
            leader.overrule(role.path(name))
    _check_profilers_key(role, owner.diagnostics)
    ours = (*OURS, *([BOOTSTRAP] if bootstrap else []), *([OUTPUT_CONFIG] if role.writes_output_store else []))
    picks_load_port = role.spec.kv_events is not False and str(role.get(_LOADS)).lower() == "auto"
    ours += (*([_LOADS] if picks_load_port else []), *(["grpc-port"] if has_sidecar else []))
    publishers = min(role.event_publishers, 1024)
    processes, pinned = [], []
    for builder in group:
        node = builder.slot.node
        fixed = {
            "model-path": builder.model,
            "served-model-name": owner.served_name,
            "port": "0" if builder.rank else http,
            "nccl-port": builder.port(17500 + builder.serial, "NCCL"),
            BOOTSTRAP: bootstrap,
        }
        wants_events = role.spec.kv_events is not False
        # The data-parallel ranks publish on consecutive ports.
        events = builder.port(5200 + builder.serial, "KV events", publishers) if wants_events else None
        if picks_load_port:
            # SGLang would take the ports after those of its KV events, which may be the next worker's.
            fixed[_LOADS] = cat("tcp://*:", builder.port(6000 + builder.serial, "load reports", publishers))
        grpc = builder.grpc_port() if has_sidecar and _needs_sidecar(role, builder) else None
        fixed["grpc-port"] = grpc
        defaults = {
            "host": owner.listen,
            "disaggregation-mode": owner.disaggregation_mode,
            "dist-init-addr": rendezvous,
            "nnodes": str(len(group)) if several else None,
            "node-rank": str(builder.rank) if several else None,
            "dump-config-to": builder.config_dump if dynamo else None,
            "kv-events-config": builder.kv_events(events, publishers) if events else None,
            "request-plane": role.facts.recipe.dynamo.request_plane if dynamo else None,
        }
        argv = [owner.python, "-m", "dynamo.sglang" if dynamo else "sglang.launch_server"]
        argv += options(fixed) + options(defaults, unless=role)
        # The sidecar passes on each chunk of a stream as new tokens.
        argv += [f"--{_DELTAS}"] if has_sidecar and _DELTAS not in role else []
        argv += [f"--{METRICS}"] * role.gets_metrics
        role.note_added(worker, [*argv, *[f"--{OUTPUT_CONFIG}"] * role.writes_output_store])
        argv += builder.role_flags(without=ours)
        if role.writes_output_store:
            settings, buffer = output_store_settings(builder)
            argv += [f"--{OUTPUT_CONFIG}", settings]
            pinned.append(buffer)
        addresses: dict[str, Text] = {"SGLANG_HOST_IP": ip(node), "GLOO_SOCKET_IFNAME": Ref("interface", node)}
        env: dict[str, Text] = addresses if owner.names_addresses else {}
        if "HOST_IP" in role.env or "SGLANG_LOCAL_IP_NIC" in role.env:
            env.pop("SGLANG_HOST_IP", None)  # It would override them.
        up = Probe("tcp", address(node, http)) if role.speaks_grpc else Probe("http", url(node, http, "/health"), 200)
        # In an image that runs SGLang from its source, it would try to build its gRPC server with cargo.
        env |= {"SGLANG_RUST_BUILD_MODE": "never"} if has_sidecar else {}
        process = builder.process(argv, env, [] if role.facts.under_dynamo or builder.rank else [up])
        process = replace(process, restarts_with="prefill") if _remembers_prefill(role) else process
        flags: list[Text] = ["--bootstrap-host", ip(node)] if bootstrap and not builder.rank else []
        processes.append(builder.with_sidecar(process, "dynamo.sglang.sidecar", grpc, flags) if grpc else process)
    reads_variables = role.uses_store and not role.store_settings_file_or_flag
    clients: dict[str, dict[str, Text]] = {builder.name: {} for builder in group if reads_variables}
    pages = ("/metrics", "/v1/loads?format=prometheus") if has_sidecar else ()
    return Endpoint(
        worker,
        tuple(processes),
        http,
        bootstrap,
        leader.system_port,
        pinned=tuple(pinned),
        store_clients=clients,
        engine_metrics=tuple(url(worker.leader, http, page) for page in pages),
    )


def _check_profilers_key(role: SglangConfig, diagnostics: Findings) -> None:
    """From 1.0 on, its own server starts a profiler only for the administrator's key, and pdctl sends `api-key`."""
    if role.facts.recipe.profiling.type not in ("nsys", "torch") or role.facts.under_dynamo or role.has_settings_file:
        return
    assert role.engine.flag_source
    release = release_of(role, role.engine.flag_source, None)
    is_recent = not release.catalogue.versions(release.bits)[0].startswith("0.")
    if (is_recent or _ADMIN_KEY in role) and not (role.api_key and role.get(_ADMIN_KEY) == role.api_key.value):
        message = f"{release.title} starts a profiler only for a request that has its {_ADMIN_KEY}, "
        message += "and pdctl sends the api-key"
        fix = f"set {_ADMIN_KEY} and api-key to the same key in every role's args"
        diagnostics.once("error", "api-key", ("profiling", "type"), message, fix)


def _remembers_prefill(role: SglangConfig) -> bool:
    """Decode keeps a prefill worker's ports until its heartbeats have failed, and would send to the dead ones."""
    failures, seconds = (
        role.count_in(f"SGLANG_DISAGGREGATION_HEARTBEAT_{name}") for name in ("MAX_FAILURE", "INTERVAL")
    )
    return role.name == "decode" and (failures or 2) * (seconds or 5) > _SHORTEST_RESTART_SECONDS


def _needs_sidecar(role: SglangConfig, builder: ProcessBuilder) -> bool:
    """The first node's serves. Another node has one only to pass on KV events, if an attention group begins there."""
    if not builder.rank:
        return True
    first = builder.rank * role.local_ranks
    starts = range(0, role.tp, role.attention_ranks)
    return role.spec.kv_events is not False and any(first <= start < first + role.local_ranks for start in starts)


def _rendezvous(leader: ProcessBuilder, http: Text) -> Text | None:
    if len(leader.worker.slots) > 1:
        return address(leader.slot.node, leader.port(8300, "rendezvous", _RENDEZVOUS_PORTS))
    if leader.role.attention_dp == 1:
        return None
    # With no address given, SGLang derives these from its HTTP port.
    leader.reserve_beside(http, 13, "DP handshake")
    leader.reserve_beside(http, 233, "DP attention", 7)
    port = leader.port_if_shared("rendezvous", _RENDEZVOUS_PORTS)
    return port and address(leader.slot.node, port)


def output_store_settings(builder: ProcessBuilder) -> tuple[Text, Pinned]:
    """Return the JSON for the process's own node, and the buffer that it pins. The recipe's own settings win."""
    role, node, store = builder.role, builder.slot.node, builder.store_client()
    written = _written(role, builder.owner.diagnostics)
    if role.name != "agg":
        message = f"{role.name} sets {role.key(OUTPUT_STORE)}, "
        message += "but SGLang and miles refuse the output store with prefill/decode disaggregation"
        fix = f"use agg workers, or remove {role.key(OUTPUT_STORE)}"
        builder.owner.diagnostics.error("output-store", role.path(OUTPUT_STORE), message, fix)
    elif not (store or written.get("master_server_address")):
        message = f"{role.key(OUTPUT_STORE)} needs a Mooncake master and store services, "
        message += "since the workers give the output store no memory of their own"
        fix = "add a mooncake-master and a mooncake-store service"
        builder.owner.diagnostics.error("output-store", role.path(OUTPUT_STORE), message, fix)
    settings: dict[str, Any] = {
        "master_server_address": "",
        "metadata_server": "P2PHANDSHAKE",
        "local_hostname": ip(node),
        "local_buffer_size": _WRITER_BUFFER,
        "protocol": "tcp",
        "device_name": "",
        **store,
        **written,
    }
    buffer = Pinned(node, parse_size(settings["local_buffer_size"]) or 0, builder.name, "store buffer")
    return json_text(settings), buffer


def _written(role: RoleConfig, diagnostics: Findings) -> dict[str, Any]:
    written = role.get(OUTPUT_CONFIG, default={})
    try:
        written = json.loads(written) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        message = f"{OUTPUT_CONFIG} is not a JSON object"
        diagnostics.error("output-store", role.path(OUTPUT_CONFIG), message, "write its value as a YAML mapping")
        return {}
    return dict(written)
