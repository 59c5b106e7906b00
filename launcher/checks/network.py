"""Addresses, ports and RDMA devices that would cut a worker off from its other nodes or from the other role."""

import re
from collections.abc import Iterator

from launcher.checks.transfer import variables_agree
from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.engines.base import RoleConfig
from launcher.plan import Plan
from launcher.recipe.document import Path
from launcher.recipe.flags import Written, as_mapping
from launcher.recipe.source import Source
from launcher.steps import Step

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
    if role.facts.is_local:
        return
    for name in _INTERFACES if role.nodes > 1 else ():
        if (found := role.env.get(name)) and found.value.lstrip("=") == "lo":
            message = f"{name} names the loopback interface, over which the {role.nodes} nodes of a {role.name} worker "
            message += "cannot reach each other"
            yield role.source.warning("bad-variable", found.path, message, f'set {name} to "@fabric.socket-ifname"')
    for name in _ADDRESSES if role.facts.spans_nodes else ():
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
    elif others <= _LOCAL_TRANSPORTS and role.facts.spans_nodes and not role.facts.is_local:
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


def transfer_devices(role: RoleConfig) -> Iterator[Diagnostic]:
    setting = role.find(role.rdma_devices_flag)
    if setting is None or isinstance(setting.value, list) or str(setting.value).endswith(".json"):
        return
    # A worker sees its own GPUs, numbered from 0.
    is_map = as_mapping(setting.value)
    yield from device_map(role.source, setting, role.local_ranks, "GPU") if is_map else _names(role.source, setting)


def store_devices(role: RoleConfig) -> Iterator[Diagnostic]:
    setting = role.env.get("MOONCAKE_DEVICE")
    if setting and not role.maps_store_devices:
        yield from _names(role.source, setting)


def service_devices(build: Build) -> Iterator[Diagnostic]:
    for index, service in enumerate(build.recipe.services):
        if service.enabled and (value := service.env.get("MOONCAKE_DEVICE")):
            where = ("services", index, "env", "MOONCAKE_DEVICE")
            yield from _names(build.source, Written("MOONCAKE_DEVICE", value, where))


def ucx_devices(role: RoleConfig) -> Iterator[Diagnostic]:
    setting = role.env.get("UCX_NET_DEVICES")
    names = setting.value.split(",") if setting else []
    if setting and any(re.fullmatch(r"mlx5_\w+", name) for name in names):
        message = f"UCX_NET_DEVICES is {setting.value!r}, but UCX does not find an RDMA device without its :port"
        fix = "write " + ",".join(f"{name}:1" if re.fullmatch(r"mlx5_\w+", name) else name for name in names)
        yield role.source.warning("bad-device-list", setting.path, message, fix)


def device_map(source: Source, setting: Written, count: int, by: str) -> Iterator[Diagnostic]:
    keyed = as_mapping(setting.value)
    if absent := [str(rank) for rank in range(count) if str(rank) not in keyed]:
        message = f"{setting.key} is keyed by {by}, but has no entry for {', '.join(absent[:8])}"
        fix = "add the missing entries, or write one list of all the devices, as in mlx5_0,mlx5_1"
        yield source.error("bad-device-list", setting.path, message, fix)
    for value in keyed.values():
        yield from _names(source, setting._replace(value=value))


def _names(source: Source, setting: Written) -> Iterator[Diagnostic]:
    """Each program wants its own format, and most fail silently when given another."""
    text = str(setting.value).strip()
    if text in ("", "auto-discovery", "@fabric.rdma-devices") or (
        text.startswith("{") and setting.key != "MOONCAKE_DEVICE"
    ):
        return
    if text.endswith(".json") or not re.fullmatch(r"[\w.-]+( *, *[\w.-]+)*,?", text):
        names = ",".join(re.findall(r"[A-Za-z][\w.-]*", text))
        plain = "@fabric.rdma-devices" if text.startswith(("@", "/", "{")) or text.endswith(".json") else names
        message = f"{setting.key} is {text[:80]!r}, but must be device names separated by commas, with no :port"
        yield source.error("bad-device-list", setting.path, message, f'write "{plain}"')


def fixed_ports(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    roles = build.roles
    if not any(role.first(*role.address_flags) or role.env.keys() & _variables(role) for role in roles.values()):
        return
    claims = ((claim, claim.number + n) for claim in plan.fixed_ports for n in range(claim.count))
    holders = {(0 if plan.local else claim.node, number): claim.owner for claim, number in claims}
    reported = set()
    for process in plan.steps:
        for number, path in _fixed(build, process) if process.role in roles and process.worker else ():
            holder = holders.setdefault((0 if plan.local else process.node, number), process.name)
            if holder != process.name and path not in reported:
                reported.add(path)
                place = f"port {number} on node {process.node}"
                message = f"{process.name} and {holder} both need {place}, set by {build.source.spell(path)}"
                fix = f"remove {path[-1]}, since pdctl gives each process its own port"
                yield build.source.error("port-clash", path, message, fix)


def port_numbers(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    for role in build.roles.values():
        for name in role.port_flags:
            number = role.integer(name, default=1024)
            if not 1024 <= number <= 65535:
                key = role.key(name)
                message = f"{key} in {role.name} is {number}, but a job can listen only on ports 1024 to 65535"
                fix = f"remove {role.key(name)} to let pdctl choose a port"
                yield build.source.error("bad-flag-value", role.path(name), message, fix)


def _fixed(build: Build, process: Step) -> Iterator[tuple[int, Path]]:
    """Yield the recipe's own ports that really reach the process."""
    role = build.roles[process.role]
    for name, value, path in filter(None, map(role.env.get, _variables(role))):
        if re.fullmatch(r"[1-9][0-9]{0,4}", value) and process.env.get(name) == value:
            yield int(value), path
    for name, pattern in role.address_flags.items() if process.name == process.worker else ():
        found = re.search(pattern, str(role.get(name)))
        if found and any(found[0] in word for word in process.argv if isinstance(word, str)):
            yield int(found[1]), role.path(name)


def _variables(role: RoleConfig) -> tuple[str, ...]:
    return ("DYN_SYSTEM_PORT", *role.port_variables)
