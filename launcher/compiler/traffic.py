"""How a Plan's processes move data between nodes, read from their commands and variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from launcher.compiler.build import Build
from launcher.compiler.engine_setup import Setup
from launcher.compiler.memory import rank_pins, store_is_set_by_flag, uses_store
from launcher.compiler.values import resolve
from launcher.plan import Process, Text
from launcher.sizes import parse_size

#: The hardware whose racks are NVLink domains.
NVL72 = ("gb200", "gb300")
IB_DEVICE = "--disaggregation-ib-device"
_KEYS = {
    "protocol": "MOONCAKE_PROTOCOL",
    "device_name": "MOONCAKE_DEVICE",
    "metadata_server": "MOONCAKE_TE_META_DATA_SERVER",
    "global_segment_size": "MOONCAKE_GLOBAL_SEGMENT_SIZE",
    "local_buffer_size": "MOONCAKE_LOCAL_BUFFER_SIZE",
}


@dataclass(frozen=True)
class StoreClient:
    """A process that mounts a segment of the store or uses it. `env` has its settings, wherever it reads them."""

    process: Process
    env: Mapping[str, Text]
    protocol: str
    #: The least that it registers with a device.
    locked_bytes: int


def variables(b: Build, process: Process) -> dict[str, Text]:
    """Return a process's variables, with those of the recipe that it inherits from the job."""
    inherited = {name: value for name, value in b.recipe.environment.items() if not value.startswith("@")}
    return {name: value for name, value in {**inherited, **process.env}.items() if name not in process.unset}


def option(process: Process, name: str) -> Text | None:
    """Return the last value of a flag."""
    found = None
    for word, following in zip(process.argv, (*process.argv[1:], ""), strict=True):
        if word == name:
            found = following
        elif isinstance(word, str) and word.startswith(name) and word[len(name)] == "=":
            found = word[len(name) + 1 :]
    return found


def uses_gpus(b: Build, role: str) -> bool:
    return b.engine(role).type != "mocker" and b.flags(role).get("device") != "cpu"


def transfer(b: Build, process: Process) -> str:
    """Return what a worker's KV goes over: `mooncake` (RDMA), `nvlink`, `tcp`, `ucx`, or nothing."""
    engine = b.engine(process.role).type
    if process.role == "agg" or engine == "mocker":
        return ""
    if engine != "sglang":
        return "ucx"
    backend, env = (
        b.flags(process.role).get("disaggregation-transfer-backend", default="mooncake"),
        variables(b, process),
    )
    if backend != "mooncake":
        return {"nixl": "ucx", "mooncake_tcp": "tcp"}.get(str(backend), "")
    # Mooncake tests only whether these are set.
    return "tcp" if "MC_FORCE_TCP" in env else "nvlink" if "MC_FORCE_MNNVL" in env else "mooncake"


def wants_nvlink(b: Build, process: Process) -> bool:
    """Whether the ranks of a worker on several nodes are meant to reach one another over NVLink."""
    asked = variables(b, process).get("NCCL_MNNVL_ENABLE")
    return uses_gpus(b, process.role) and (asked == "1" or (asked != "0" and b.gpu_type in NVL72))


def store_client(b: Build, process: Process) -> StoreClient | None:
    """Return None also for a client whose settings are in a file of the user's."""
    if not (process.worker or process.role == "mooncake-store"):
        return None
    env = variables(b, process)
    if not process.worker:
        if not any(held.owner == process.name for held in b.pinned):
            return None
        sizes = [
            parse_size(env.get(name, 0)) or 0 for name in (_KEYS["global_segment_size"], _KEYS["local_buffer_size"])
        ]
        return _client(process, env, "tcp", sum(sizes))
    if "MOONCAKE_MASTER" not in env:
        return None
    setup = Setup(b, process.role)
    size = sum(pin.bytes for pin in rank_pins(setup) if pin.use in ("worker segment", "worker buffer"))
    if setup.engine != "sglang":
        written = _store_config(b, process)
        used = uses_store(setup) or setup.engine == "trtllm"
        return _client(process, {**env, **written}, "rdma", size) if written and used else None
    elsewhere = "SGLANG_HICACHE_MOONCAKE_CONFIG_PATH" in env or store_is_set_by_flag(setup)
    return _client(process, env, "rdma", size) if uses_store(setup) and not elsewhere else None


def _client(process: Process, env: Mapping[str, Text], default: str, size: int) -> StoreClient:
    protocol = "tcp" if "MC_FORCE_TCP" in env else str(env.get("MOONCAKE_PROTOCOL") or default)
    return StoreClient(process, env, protocol, size)


def _store_config(b: Build, process: Process) -> dict[str, Text]:
    """Return what vLLM and TensorRT-LLM read from their file, under the names of Mooncake's variables."""
    master = next((s for s in b.recipe.services if s.type == "mooncake-master" and s.enabled), None)
    if master is None or "MOONCAKE_CONFIG_PATH" not in process.env:
        return {}
    shared, by_gpu = master.options.get("store_config"), master.options.get("device_names_by_gpu")
    config = {**(shared if isinstance(shared, dict) else {}), **b.role(process.role).mooncake_store_config}
    if by_gpu and config:
        config["device_name"] = ",".join(dict.fromkeys(str(by_gpu[gpu]) for gpu in process.gpus))
    found = {name: resolve(b, str(config[key]), (), process.node) for key, name in _KEYS.items() if config.get(key)}
    return {_KEYS["device_name"]: "", **found} if found else {}
