"""Variables that cut a worker off from its other nodes or from the other role."""

from __future__ import annotations

import re
from collections.abc import Iterator

from launcher.checks.transfer import variables_agree
from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig

#: The interfaces over which the ranks of one worker meet.
_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "TP_SOCKET_IFNAME", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME")
#: The addresses that a worker gives its peers.
_ADDRESSES = ("SGLANG_HOST_IP", "VLLM_HOST_IP", "MC_TCP_BIND_ADDRESS", "DYN_TCP_RPC_HOST")
#: UCX's transports that stay inside a node.
_LOCAL_TRANSPORTS = frozenset(("self", "sm", "shm", "mm", "posix", "sysv", "cma", "knem", "xpmem"))
_GPU_TRANSPORT = re.compile("cuda|gdr|rocm|ze")
#: Mooncake tests only whether these are set. Each with what goes wrong if one role has it alone.
_MOONCAKE_SWITCHES = {
    "MC_FORCE_MNNVL": "the two ends of a transfer use different transports",
    "MC_FORCE_TCP": "the two ends of a transfer use different transports",
    "MC_INTRANODE_NVLINK": "the two ends of a transfer use different transports",
    "MC_USE_IPV6": "the two ends of a transfer listen on different kinds of address",
    "MC_ENABLE_DEST_DEVICE_AFFINITY": "the other role's transfers may cross rails",
}


def loopback(role: RoleConfig) -> Iterator[Diagnostic]:
    if role.build.mode.local:
        return
    for name in _INTERFACES if role.nodes > 1 else ():
        if (found := role.env.get(name)) and found.value.lstrip("=") == "lo":
            message = (
                f"{name} names the loopback interface, over which the {role.nodes} nodes of a {role.name} worker "
                "cannot reach each other"
            )
            yield role.source.warning("bad-variable", found.path, message, f'set {name} to "@fabric.socket-ifname"')
    for name in _ADDRESSES if spans_nodes(role.build) else ():
        if (found := role.env.get(name)) and re.fullmatch(r"localhost|127\.[0-9.]+|::1", found.value):
            message = f"{name} is {found.value}, at which no other node can reach a {role.name} worker"
            yield role.source.warning("bad-variable", found.path, message, f'remove {name}, or set it to "{{node_ip}}"')


def gloo_interface(role: RoleConfig) -> Iterator[Diagnostic]:
    found = role.env.get("GLOO_SOCKET_IFNAME")
    if found and found.value.startswith(("^", "=")):
        message = f"GLOO_SOCKET_IFNAME is {found.value!r}, which is NCCL's form: Gloo takes only whole names"
        fix = 'name the interface, or write "@fabric.socket-ifname"'
        yield role.source.warning("bad-variable", found.path, message, fix)


def nccl_over_nvlink(role: RoleConfig) -> Iterator[Diagnostic]:
    cumem = role.env.get("NCCL_CUMEM_ENABLE")
    if cumem and cumem.value == "0" and role.count_in("NCCL_MNNVL_ENABLE") and role.nodes > 1:
        message = (
            f"with NCCL_CUMEM_ENABLE at 0, NCCL ignores NCCL_MNNVL_ENABLE, and {role.name}'s nodes do not use NVLink"
        )
        yield role.source.warning("no-effect", cumem.path, message, 'set NCCL_CUMEM_ENABLE to "1"')


def ucx_transports(role: RoleConfig) -> Iterator[Diagnostic]:
    found = role.env.get("UCX_TLS")
    is_used = role.name != "agg" and role.kv_transport == "ucx" and role.transfer_backend in ("nixl", "ucx")
    if not (found and is_used and role.uses_gpus) or found.value.startswith(("^", "@")) or "all" in found.value:
        return
    names = {name.strip() for name in found.value.split(",")}
    others = {name for name in names if not _GPU_TRANSPORT.match(name)}
    if others == names and "kv_buffer_device" not in str(role.spec.args):
        message = f"UCX_TLS is {found.value!r} in {role.name}, and none of those can read the KV cache on a GPU"
        yield role.source.warning("bad-variable", found.path, message, "add cuda_copy and cuda_ipc to UCX_TLS")
    elif others <= _LOCAL_TRANSPORTS and spans_nodes(role.build) and not role.build.mode.local:
        message = f"UCX_TLS is {found.value!r} in {role.name}, and none of those can connect to another node"
        yield role.source.warning("bad-variable", found.path, message, "add rc or tcp to UCX_TLS")


def roles_agree(build: Build) -> Iterator[Diagnostic]:
    if not {"prefill", "decode"} <= build.roles.keys():
        return
    prefill, decode = build.roles["prefill"], build.roles["decode"]
    if all(role.transfer_backend == "mooncake" for role in (prefill, decode)):
        for name, effect in _MOONCAKE_SWITCHES.items():
            yield from variables_agree(prefill, decode, name, effect, meaning=lambda value: value is not None)
        effect = "Mooncake refuses a peer with another number of queue pairs"
        yield from variables_agree(prefill, decode, "MC_NUM_QP_PER_EP", effect, meaning=lambda value: value or "2")
    if build.under_dynamo:
        yield from variables_agree(prefill, decode, "DYN_NAMESPACE", "the frontend cannot pair their workers")


def spans_nodes(build: Build) -> bool:
    return len({slot.node for worker in build.layout.workers for slot in worker.slots}) > 1
