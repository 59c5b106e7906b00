"""vLLM: `dynamo.vllm` or `vllm serve`, in the layout that a worker's data-parallel size calls for.

A replica is one data-parallel rank. Where replicas fit on a node, each node (or each replica, with `per_gpu`) runs a
process that takes requests. Otherwise the first node takes them, and the others are headless.
"""

from __future__ import annotations

import json
from dataclasses import replace
from math import prod

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines.common import PORT_CYCLE, Seat, disaggregation_mode, seats, under_dynamo
from launcher.compiler.engines.store_config import store_config_env
from launcher.compiler.flags import Flags, options
from launcher.diagnostics import Refusal, choose_from
from launcher.plan import Probe, Ref, Slot, Text, Worker, ip, url

DP = "data-parallel-size"
#: Their product is the number of GPUs in a replica.
REPLICA = ("tensor-parallel-size", "pipeline-parallel-size", "prefill-context-parallel-size")

CONNECTORS: dict[str, dict[str, str]] = {
    "nixl": {"kv_connector": "NixlConnector"},
    "lmcache": {"kv_connector": "LMCacheConnectorV1"},
    "lmcache-mp": {"kv_connector": "LMCacheMPConnector"},
    "kvbm": {"kv_connector": "DynamoConnector", "kv_connector_module_path": "kvbm.vllm_integration.connector"},
}
#: Flags that say where a process stands in its worker, which one block of a recipe cannot say for all of them.
_NODE_FLAGS = ("headless", "master-addr", "nnodes", "node-rank")
_DP_FLAGS = tuple(
    f"data-parallel-{x}" for x in ("size-local", "start-rank", "rank", "address", "rpc-port", "hybrid-lb")
)
_PORTS_APART = 50


def replica_gpus(flags: Flags) -> int:
    return prod(flags.integer(name) for name in REPLICA)


def launch(b: Build, worker: Worker) -> Endpoint:
    flags, engine, dynamo = b.flags(worker.role), b.engine(worker.role), under_dynamo(b)
    size, replica = min(flags.integer(DP), worker.gpu_count), replica_gpus(flags)
    # Under Dynamo, every process that holds whole replicas registers on its own.
    balanced = dynamo and size > 1 and replica <= len(worker.slots[0].gpus)
    per_replica = balanced and engine.dp_launch_mode == "per_gpu"
    group = seats(b, worker, _replicas(worker, replica)[:size] if per_replica else None)
    leader = group[0]
    local = min(max(len(leader.slot.gpus) // replica, 1), size) if balanced else 1
    http = None if dynamo else leader.http_port()
    meeting: dict[str, Text | None] = {}
    if size > 1 and dynamo:
        rpc = leader.port(8400 + b.next("DP RPC", worker.leader), "DP RPC")
        meeting = {"data-parallel-address": ip(worker.leader), "data-parallel-rpc-port": rpc}
    if len(group) > 1 and b.ports.floating and not balanced:
        meeting["master-port"] = leader.port(0, "rendezvous")
    # Each rank listens on the side channel's port plus its data-parallel rank.
    first_channel = 5400 + b.next("NIXL", step=size if size > 1 else len(group)) % PORT_CYCLE
    channels: dict[int, Text] = {}
    processes = []
    for seat in group:
        node = seat.slot.node
        if node not in channels:
            channels[node] = seat.port(first_channel + (0 if size > 1 else seat.rank), "NIXL", size)
        first_rank = seat.rank * local if balanced else 0
        # So does its publisher of KV events.
        events = seat.port(5200 + b.next("KV events", step=local) % PORT_CYCLE, "KV events", first_rank + local)
        place = _place(seat, len(group), local if balanced else 0, per_replica) | meeting
        env = store_config_env(seat, always=True)
        if b.names_addresses:
            env |= {"VLLM_HOST_IP": ip(node), "GLOO_SOCKET_IFNAME": Ref("interface", node)}
        forced = {"VLLM_NIXL_SIDE_CHANNEL_PORT": channels[node], "VLLM_NIXL_SIDE_CHANNEL_HOST": ip(node)}
        forced |= {"DYN_VLLM_KV_EVENT_PORT": events} if dynamo else {}
        # A worker's nodes would all count up from this port, and vLLM takes one node's number for another's.
        if len(worker.slots) == 1:
            forced["VLLM_PORT"] = seat.port(20000 + _PORTS_APART * seat.serial, "vLLM", _PORTS_APART)
        probes = [Probe("http", url(node, http, "/health"), 200)] if http and not seat.rank else []
        argv = _command(seat, place, http, events)
        process = seat.process(argv, env, probes, mask_gpus=engine.set_visible_devices, forced=forced)
        processes.append(process if "VLLM_PORT" in forced else replace(process, unset=("VLLM_PORT",)))
    return Endpoint(worker, tuple(processes), http, system=leader.system_port, instances=len(group) if balanced else 1)


def _replicas(worker: Worker, gpus: int) -> list[Slot]:
    return [Slot(s.node, s.gpus[at : at + gpus]) for s in worker.slots for at in range(0, len(s.gpus) - gpus + 1, gpus)]


def _place(seat: Seat, count: int, local: int, per_replica: bool) -> dict[str, Text | None]:
    """Return the flags that tell one of `count` processes, with `local` replicas, its place. Empty is a switch."""
    if per_replica:
        return {"data-parallel-rank": str(seat.rank)}
    if local:
        start = str(seat.rank * local)
        return {
            "data-parallel-size-local": str(local),
            "data-parallel-start-rank": start,
            "data-parallel-hybrid-lb": "",
        }
    if count == 1:
        return {}
    headless = "" if seat.rank else None
    return {
        "master-addr": ip(seat.worker.leader),
        "nnodes": str(count),
        "node-rank": str(seat.rank),
        "headless": headless,
    }


def _command(seat: Seat, place: dict[str, Text | None], http: Text | None, events: Text) -> list[Text]:
    b, role = seat.b, seat.worker.role
    flags, engine, model = b.flags(role), b.engine(role), seat.model
    defaults: dict[str, Text | None] = {"served-model-name": b.served_name}
    ours = ["model", "connector", *_NODE_FLAGS, *place]
    argv: list[Text]
    if http:
        argv = [engine.vllm_serve_binary, "serve", model]
        argv += [] if seat.rank else ["--host", b.listen, "--port", http]
        ours += ["host", "port"]
    else:
        argv = [b.python, "-m", "dynamo.vllm", "--model", model]
        ours += _DP_FLAGS if "data-parallel-address" in place else ()
        defaults |= {
            "disaggregation-mode": disaggregation_mode(seat.worker),
            "kv-transfer-config": _connector(b, role),
            "request-plane": b.recipe.dynamo.request_plane,
            "dump-config-to": seat.config_dump,
        }
    if not engine.set_visible_devices:
        defaults["device-ids"] = ",".join(map(str, seat.slot.gpus))
    if b.role(role).kv_events is not False:
        defaults["kv-events-config"] = seat.kv_events(events, enable_kv_cache_events=True)
    defaults |= seat.profiler.flags
    argv += options(defaults, unless=flags)
    argv += [word for word in options(place) if word != ""]
    for name in ours:
        if name != "connector" and name in flags.keys and not (place.get(name) == "" and flags.get(name) is True):
            seat.overrule(flags.path(name))
    # A headless process has no API servers, and refuses a count of them.
    return argv + seat.role_flags(without=[*ours, *(["api-server-count"] if place.get("headless") == "" else [])])


def _connector(b: Build, role: str) -> str | None:
    """Return `--kv-transfer-config` for the role's `connector`, or else the engine's."""
    args = b.role(role).args
    written = args["connector"] if "connector" in args else b.engine(role).connector
    if isinstance(written, dict):
        return json.dumps(written)
    name = str(written).strip()
    if not written or name.lower() in ("none", "null") or b.flags(role).find("kv-transfer-config"):
        return None
    if name.lower() in CONNECTORS:
        return json.dumps({**CONNECTORS[name.lower()], "kv_role": "kv_both"})
    if name.startswith("{"):
        return name
    where = ("roles", role, "args", "connector") if "connector" in args else ("engine", "connector")
    fix = f"{choose_from(name, CONNECTORS)}; for another, write its JSON as kv-transfer-config"
    raise Refusal(b.source.error("connector", where, f"pdctl has no settings for the connector {name}", fix))
