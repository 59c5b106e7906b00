"""How a Plan's steps move data between nodes, and the variables that tell them of the site's fabric.

A recipe's own value for a variable always wins. But ours can also defeat a different one: a GID index makes a library
ignore the rules by which the recipe has it choose one, and a list of devices makes it ignore a filter. So each of ours
is left out if the recipe decides the same thing in another way.
"""

import re
from collections.abc import Mapping

from msgspec import Struct

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.services.mooncake import BUFFER
from launcher.engines.base import Transport
from launcher.engines.interface import SEGMENT
from launcher.holes import Ref, Text, cat
from launcher.recipe.flags import Written, words_of
from launcher.sizes import parse_size
from launcher.steps import Step

_MOONCAKE_CHOOSES = ("MC_TE_FILTERS", "MC_MS_FILTERS", "MC_MS_AUTO_DISC", "MC_CUSTOM_TOPO_JSON")
_NCCL_CHOOSES = ("NCCL_IB_ADDR_FAMILY", "NCCL_IB_ADDR_RANGE", "NCCL_IB_ROCE_VERSION_NUM")
UCX_CHOOSES = ("UCX_IB_ROCE_LOCAL_SUBNET", "UCX_IB_ROCE_SUBNETS", "UCX_IB_ROCE_REACHABILITY_MODE", "UCX_IB_ADDR_TYPE")
#: The names in UCX_TLS of transports that use RDMA devices, such as `rc` and `dc_mlx5`.
_UCX_RDMA = r"\\?(all|ib|rc|dc|ud)(_\w+)?(:aux)?"

Variables = Mapping[str, Text]


class StoreClient(Struct, frozen=True):
    """A process that mounts a segment of the store or uses it. `env` has its settings, wherever it reads them."""

    process: Step
    env: Mapping[str, Text]
    protocol: str
    #: The least that it registers with a device.
    locked_bytes: int


def variables(build: Build, process: Step) -> dict[str, Text]:
    """Return a process's variables, with those of the recipe that it inherits from the job."""
    inherited = {name: value for name, value in build.recipe.environment.items() if not value.startswith("@")}
    return {name: value for name, value in {**inherited, **process.env}.items() if name not in process.unset}


def transport(build: Build, process: Step) -> Transport:
    """Return what a process sends or receives the KV cache over. Only prefill and decode workers do."""
    return build.roles[process.role].kv_transport if process.worker and process.role != "agg" else ""


def transfer_devices(build: Build, process: Step) -> Written | None:
    """Return the flag with which the recipe gives a worker RDMA devices for KV transfer."""
    role = build.roles[process.role] if process.worker else None
    return role.find(role.rdma_devices_flag) if role else None


def named_devices(build: Build, process: Step) -> str:
    """Return the value of that flag, unless it leaves the choice to the survey."""
    flag = transfer_devices(build, process)
    text = ",".join(words_of(flag.value)) if flag else ""
    return "" if text.startswith("@") else text


def wants_nvlink(build: Build, process: Step) -> bool:
    """Whether the ranks of a worker on several nodes are meant to reach one another over NVLink."""
    asked = variables(build, process).get("NCCL_MNNVL_ENABLE")
    return build.roles[process.role].uses_gpus and (asked == "1" or (asked != "0" and build.hardware.has_nvlink_racks))


class StoreClients:
    """The processes that are clients of the job's store. One whose settings are in a file of the user's is left out."""

    def __init__(self, build: Build, deployment: Deployment) -> None:
        self._build = build
        self._lenders = {pinned.owner for pinned in deployment.services.pinned}
        self._workers = {name: own for e in deployment.endpoints for name, own in e.store_clients.items()}

    def of(self, process: Step) -> StoreClient | None:
        if process.name in self._lenders:
            env = variables(self._build, process)
            return _client(process, env, "tcp", sum(parse_size(env.get(name, 0)) or 0 for name in (SEGMENT, BUFFER)))
        if process.name not in self._workers or "MOONCAKE_MASTER" not in (env := variables(self._build, process)):
            return None
        pins = self._build.roles[process.role].pins
        size = sum(pin.bytes for pin in pins if pin.use in ("worker segment", "worker buffer"))
        return _client(process, {**env, **self._workers[process.name]}, "rdma", size)


def _client(process: Step, env: Mapping[str, Text], default: str, size: int) -> StoreClient:
    protocol = "tcp" if "MC_FORCE_TCP" in env else str(env.get("MOONCAKE_PROTOCOL") or default)
    return StoreClient(process, env, protocol, size)


def ucx_uses_rdma(written: Variables) -> bool:
    """False if UCX_TLS leaves UCX no RDMA transport, as with `cuda_ipc,cuda_copy,tcp` for NVLink."""
    listed = str(written.get("UCX_TLS") or "all")
    names = listed.removeprefix("^").replace(" ", "").split(",")
    return "ib" not in names if listed.startswith("^") else any(re.fullmatch(_UCX_RDMA, name) for name in names)


def nccl_uses_rdma(written: Variables) -> bool:
    return written.get("NCCL_IB_DISABLE") != "1" and str(written.get("NCCL_NET", "IB")).lower() != "socket"


def mooncake_takes_devices(written: Variables) -> bool:
    """False if Mooncake is told to use another transport, or to choose devices by the recipe's own rules."""
    other_transport = "MC_FORCE_TCP" in written or written.get("MOONCAKE_PROTOCOL") == "efa"
    return not other_transport and written.keys().isdisjoint(_MOONCAKE_CHOOSES)


def for_mooncake(written: Variables, node: int, needs_devices: bool) -> dict[str, Text]:
    added: dict[str, Text] = {}
    if mooncake_takes_devices(written) and written.get("MOONCAKE_PROTOCOL") != "tcp":
        added["MOONCAKE_DEVICE"] = Ref("rdma_devices", node, optional=not needs_devices)
    # With no index of its own, Mooncake follows NCCL's.
    if written.keys().isdisjoint(("NCCL_IB_GID_INDEX", *_MOONCAKE_CHOOSES)):
        added["MC_GID_INDEX"] = _found("mooncake_gid_index", node)
    elif "NCCL_IB_GID_INDEX" not in written:
        added["MC_GID_INDEX"] = "-1"  # It then chooses for each device, and ignores the index that we give NCCL.
    return added | {"MC_IB_TC": _found("traffic_class", node), "WITH_NVIDIA_PEERMEM": _found("peermem", node)}


def for_libraries(written: Variables, node: int) -> dict[str, Text]:
    """Return a worker's variables for NCCL, Gloo and UCX."""
    added: dict[str, Text] = {}
    interface = Ref("interface", node)
    if nccl_uses_rdma(written):
        # Without the sign, NCCL takes each name for a prefix.
        added["NCCL_IB_HCA"] = cat("=", _found("rdma_device_ports", node))
        if written.keys().isdisjoint(_NCCL_CHOOSES):
            added["NCCL_IB_GID_INDEX"] = _found("library_gid_index", node)
        added["NCCL_IB_TC"] = _found("traffic_class", node)
    # Our interface is chosen for its IPv4 address.
    if written.get("NCCL_SOCKET_FAMILY") != "AF_INET6":
        added["NCCL_SOCKET_IFNAME"] = interface
    added["GLOO_SOCKET_IFNAME"] = interface
    if ucx_uses_rdma(written):
        # The list limits UCX's tcp transport too, which the image or the submitter's shell may have asked for.
        added["UCX_NET_DEVICES"] = cat(_found("rdma_device_ports", node), ",", interface)
        if written.keys().isdisjoint(UCX_CHOOSES):
            added["UCX_IB_GID_INDEX"] = _found("library_gid_index", node)
        added["UCX_IB_TRAFFIC_CLASS"] = _found("traffic_class", node)
    return added


def _found(kind: str, node: int) -> Ref:
    """A value from the node's survey. If there is none, the variable is left out."""
    return Ref(kind, node, optional=True)
