"""SGLang: one process on each node of a worker, run by `dynamo.sglang` or by its own server."""

from __future__ import annotations

from launcher.compiler.build import Build, Endpoint
from launcher.compiler.engines.common import Seat, disaggregation_mode, seats, under_dynamo
from launcher.compiler.flags import Flags, options
from launcher.plan import Probe, Ref, Text, Worker, address, ip, url

TP = ("tp-size", "tensor-parallel-size", "tp")
DP = ("dp-size", "data-parallel-size", "dp", "attn-dp-size")

BOOTSTRAP = "disaggregation-bootstrap-port"
#: Flags whose value in a recipe is replaced by the launcher's.
OURS = ("model-path", "model", "served-model-name", "nccl-port", "port")
# With DP attention SGLang also listens on ports up to 13 above the rendezvous.
_RENDEZVOUS_PORTS = 14


def has_dp_attention(flags: Flags) -> bool:
    return flags.integer(*DP) > 1 and bool(flags.find("enable-dp-attention", "attn-dp-size"))


def speaks_grpc(flags: Flags) -> bool:
    return bool(flags.find("grpc-mode", "smg-grpc-mode"))


def launch(b: Build, worker: Worker) -> Endpoint:
    flags, group = b.flags(worker.role), seats(b, worker)
    leader = group[0]
    http = leader.http_port()
    bootstrap = leader.bootstrap_port(BOOTSTRAP)
    rendezvous = _rendezvous(leader, flags, http)
    dynamo, several = under_dynamo(b), len(group) > 1
    for name in ("model-path", "model", "nccl-port", *(["port"] if b.serves_directly else [])):
        if name in flags.keys and str(flags.get(name)).rstrip("/") not in (leader.model, http):
            leader.overrule(flags.path(name))
    processes = []
    for seat in group:
        node = seat.slot.node
        fixed = {
            "model-path": seat.model,
            "served-model-name": b.served_name,
            "port": "0" if seat.rank else http,
            "nccl-port": seat.port(17500 + seat.serial, "NCCL"),
            BOOTSTRAP: bootstrap,
        }
        wants_events = b.role(worker.role).kv_events is not False
        # Each data-parallel rank publishes on the port after the last one's.
        events = seat.port(5200 + seat.serial, "KV events", min(flags.integer(*DP), 1024)) if wants_events else None
        defaults = {
            "host": b.listen,
            "disaggregation-mode": disaggregation_mode(worker),
            "dist-init-addr": rendezvous,
            "nnodes": str(len(group)) if several else None,
            "node-rank": str(seat.rank) if several else None,
            "dump-config-to": seat.config_dump if dynamo else None,
            "kv-events-config": seat.kv_events(events) if events else None,
            "request-plane": b.recipe.dynamo.request_plane if dynamo else None,
        }
        argv = [b.python, "-m", "dynamo.sglang" if dynamo else "sglang.launch_server"]
        argv += options(fixed) + options(defaults, unless=flags)
        argv += seat.role_flags(without=(*OURS, BOOTSTRAP) if bootstrap else OURS)
        env = {"SGLANG_HOST_IP": ip(node), "GLOO_SOCKET_IFNAME": Ref("interface", node)} if b.names_addresses else {}
        up = Probe("tcp", address(node, http)) if speaks_grpc(flags) else Probe("http", url(node, http, "/health"), 200)
        processes.append(seat.process(argv, env, [] if dynamo or seat.rank else [up]))
    return Endpoint(worker, tuple(processes), http, bootstrap, leader.system_port)


def _rendezvous(leader: Seat, flags: Flags, http: Text) -> Text | None:
    node, dp_attention = leader.slot.node, has_dp_attention(flags)
    if len(leader.worker.slots) > 1 or (dp_attention and not isinstance(http, str)):
        return address(node, leader.port(8300, "rendezvous", _RENDEZVOUS_PORTS))
    if dp_attention and isinstance(http, str):
        # With no address given, SGLang derives these from its HTTP port.
        leader.b.pin(node, int(http) + 13, leader.name, "DP handshake", flags.path("port"))
        leader.b.pin(node, int(http) + 233, leader.name, "DP attention", flags.path("port"), 7)
    return None
