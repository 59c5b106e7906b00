"""How a Plan's processes move data between nodes."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import Struct

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.services.mooncake import BUFFER, SEGMENT
from launcher.engines.base import Transport
from launcher.plan import Process, Text
from launcher.recipe.flags import Written, words_of
from launcher.sizes import parse_size


class StoreClient(Struct, frozen=True):
    """A process that mounts a segment of the store or uses it. `env` has its settings, wherever it reads them."""

    process: Process
    env: Mapping[str, Text]
    protocol: str
    #: The least that it registers with a device.
    locked_bytes: int


def variables(build: Build, process: Process) -> dict[str, Text]:
    """Return a process's variables, with those of the recipe that it inherits from the job."""
    inherited = {name: value for name, value in build.recipe.environment.items() if not value.startswith("@")}
    return {name: value for name, value in {**inherited, **process.env}.items() if name not in process.unset}


def transport(build: Build, process: Process) -> Transport:
    """Return what a process sends or receives the KV cache over. Only prefill and decode workers do."""
    return build.roles[process.role].kv_transport if process.worker and process.role != "agg" else ""


def transfer_devices(build: Build, process: Process) -> Written | None:
    """Return the flag with which the recipe gives a worker RDMA devices for KV transfer."""
    role = build.roles[process.role] if process.worker else None
    return role.find(role.rdma_devices_flag) if role else None


def named_devices(build: Build, process: Process) -> str:
    """Return the value of that flag, unless it leaves the choice to the survey."""
    flag = transfer_devices(build, process)
    text = ",".join(words_of(flag.value)) if flag else ""
    return "" if text.startswith("@") else text


def wants_nvlink(build: Build, process: Process) -> bool:
    """Whether the ranks of a worker on several nodes are meant to reach one another over NVLink."""
    asked = variables(build, process).get("NCCL_MNNVL_ENABLE")
    return build.roles[process.role].uses_gpus and (asked == "1" or (asked != "0" and build.hardware.has_nvlink_racks))


class StoreClients:
    """The processes that are clients of the job's store. One whose settings are in a file of the user's is left out."""

    def __init__(self, build: Build, deployment: Deployment) -> None:
        self._build = build
        self._lenders = {pinned.owner for pinned in deployment.services.pinned}
        self._workers = {name: own for e in deployment.endpoints for name, own in e.store_clients.items()}

    def of(self, process: Process) -> StoreClient | None:
        if process.name in self._lenders:
            env = variables(self._build, process)
            return _client(process, env, "tcp", sum(parse_size(env.get(name, 0)) or 0 for name in (SEGMENT, BUFFER)))
        if process.name not in self._workers or "MOONCAKE_MASTER" not in (env := variables(self._build, process)):
            return None
        pins = self._build.roles[process.role].pins
        size = sum(pin.bytes for pin in pins if pin.use in ("worker segment", "worker buffer"))
        return _client(process, {**env, **self._workers[process.name]}, "rdma", size)


def _client(process: Process, env: Mapping[str, Text], default: str, size: int) -> StoreClient:
    protocol = "tcp" if "MC_FORCE_TCP" in env else str(env.get("MOONCAKE_PROTOCOL") or default)
    return StoreClient(process, env, protocol, size)
