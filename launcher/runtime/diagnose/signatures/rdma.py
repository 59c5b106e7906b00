"""RDMA devices, as Mooncake, UCX, NCCL and libibverbs report on them.

Mooncake skips a device that it cannot use, says why, and fails only if none is left. It tries a failed slice again on
another rail, and serves with memory that it could not register. So its lines count only with what follows them.
"""

from __future__ import annotations

from launcher.runtime.diagnose.records import LogRecord
from launcher.runtime.diagnose.signature import Signature
from launcher.runtime.diagnose.signatures.effects import NCCL_FAILED, TRANSFER_FAILED

_NO_DEVICE_LEFT = (
    r"No available RNIC",
    r"cannot initialize RDMA resources",
    r"Failed to install (?:RDMA|NVLink) transport",
    r"Transfer ?Engine initialization failed",
)
#: With no RDMA device, Mooncake turns to NVLink by itself, and fails on the first transfer.
_NVLINK_FAILED = (r"nvlink_transport.*(?:not found|fail)", r"NvlinkTransport.*fail")
_DEVICE_OPENED = r"RDMA device: \S+ LID"
_NO_ANSWER = (r"transport retry count(?:er)? exceeded", r"IBV_WC_RETRY_EXC_ERR")
#: The kernel looks up the peer's hardware address here, and gets no answer.
_PEER_NOT_FOUND = r"Failed to modify QP to RTR.*timed out"
_NOT_REGISTERED = (
    r"Failed to register (?:local )?memory",
    r"ibv_reg_\w+.* failed",
    r"memory registration failed",
    r"register_local_memory_failed",
    r"registration failed for the specified or all potential backends",
)

_GID = (
    "wrong_gid",
    "the RDMA GID in use does not exist on this node, or does not route to its peer",
    "unset MC_GID_INDEX, NCCL_IB_GID_INDEX and UCX_IB_GID_INDEX, or give them @fabric.rdma-gid-index; "
    "pdctl doctor --links shows the right index, and whether it routes",
)
_PATH = (
    "rdma_path_unreachable",
    "RDMA packets do not get from one node's device to the other's",
    "if the rails are isolated, set MC_ENABLE_DEST_DEVICE_AFFINITY=1 on every role or use one rail; "
    "otherwise run pdctl doctor --links on both nodes, which tells a filtered port from an MTU",
)
_PORT_DOWN = (
    "rdma_port_down",
    "an RDMA port that the job uses is down",
    "set the device list to @fabric.rdma-devices, which has only active ports, "
    "or exclude the node and have its link repaired",
)


def read_queue_pairs(record: LogRecord) -> tuple[str, str] | None:
    """The driver gives the same error when a card has run out of them."""
    if "create QP" not in record.text:
        return None
    fix = "set MC_ENABLE_DEST_DEVICE_AFFINITY=1 on every role, so that fewer are made; "
    fix += "or if `ulimit -l` is not unlimited on the nodes, ask the site to raise slurmd's own limit"
    return "no RDMA queue pair could be made: the card has none left, or the locked-memory limit is too low", fix


SIGNATURES = (
    Signature(
        *_GID,
        patterns=(
            r"Failed to modify QP to RTR(?!.{0,300}timed out)",
            r"error modifying QP to RTR",
            r"ibv_modify_qp failed.*(?:state RTR|No such device|unreachable|Invalid argument|timed out|No data)",
            r"ibv_create_ah.* failed",
            r"ibv_query_gid\(.* failed",
            r"failed to find a gid which matches",
            r"invalid (?:local |peer )?GID",
        ),
        # On RoCE the LID is 0, and a link-local GID reaches only its own link.
        hints=(r"LID: 0, GID: \(GID_Index \d+\) (?:fe:?80|00:00:00:00:00:00:00:00:00:00:00:00)",),
        symptoms=(*TRANSFER_FAILED, *_NO_ANSWER),
    ),
    Signature(*_GID, patterns=(_PEER_NOT_FOUND,), symptoms=TRANSFER_FAILED, general=True),
    Signature(
        *_GID,
        patterns=(r"GID is NULL", r"No suitable GID found on"),
        # Older releases log the first of these for every empty slot, and then find a good one.
        hints=(r"Failed to query GID", r"has no GID table entries"),
        symptoms=(*_NO_DEVICE_LEFT, r"Failed to setup Mooncake store"),
        cleared_by=(_DEVICE_OPENED, r"Find best gid index"),
    ),
    Signature(
        *_PORT_DOWN,
        hints=(r"has no active ports", r"port\b.* not active", r" is not active \(state"),
        symptoms=(*_NO_DEVICE_LEFT, *_NVLINK_FAILED, r"Failed to setup Mooncake store"),
        cleared_by=(_DEVICE_OPENED, r"Found [1-9]\d* HCAs"),
    ),
    Signature(
        *_PORT_DOWN,
        hints=(r"async.* event.*(?:port error|IBV_EVENT_PORT_ERR)", r"mlx5_core.*Link down"),
        symptoms=(*TRANSFER_FAILED, *NCCL_FAILED, *_NO_ANSWER),
    ),
    Signature(
        "memlock_limit",
        "memory could not be registered for RDMA: the locked-memory limit is too low",
        "run `ulimit -l unlimited` in default_bash_preamble, and if that is refused, "
        "ask the site to raise slurmd's own limit",
        patterns=(
            r"Failed to register (?:local )?memory.*Cannot allocate memory",
            r"Failed to create (?:completion queue|QP).*Cannot allocate memory",
            r"ibv_\w+.* failed.*Cannot allocate memory",
            r"Please set max locked memory",
            r"mlock.* failed.*(?:Cannot allocate memory|not permitted)",
        ),
        hints=(r"RLIMIT_MEMLOCK is \d+",),
        reading=read_queue_pairs,
        symptoms=(*TRANSFER_FAILED, *_NOT_REGISTERED, *_NO_DEVICE_LEFT, r"Failed to create (?:completion queue|QP)"),
    ),
    Signature(
        "gpudirect_unavailable",
        "GPU memory could not be registered for RDMA",
        "load nvidia_peermem on the nodes; or set WITH_NVIDIA_PEERMEM=0 to use DMA-BUF",
        patterns=(
            r"Failed to register (?:local )?memory.*Bad address",
            r"ibv_reg_\w+.* failed.*Bad address",
            r"Failed to (?:retrieve|get|export) dma[-_]?buf",
            r"cuMemGetHandleForAddressRange.*(?:fail|error)",
            r"DMA BUF supported required for GPU RDMA",
            r"Couldn't enable GPUDirect RDMA",
        ),
        hints=(r"nvidia.peermem.* not (?:loaded|found|available)",),
        symptoms=(*TRANSFER_FAILED, *_NOT_REGISTERED, *_NO_DEVICE_LEFT),
        advice=(
            (r"DMA BUF supported required", "this GPU or driver has no DMA-BUF, so load nvidia_peermem on the nodes"),
            (
                r"(?:retrieve|get|export) dma[-_]?buf",
                "DMA-BUF does not work here: load nvidia_peermem on the nodes and set WITH_NVIDIA_PEERMEM=1, "
                "and keep expandable_segments out of PYTORCH_CUDA_ALLOC_CONF",
            ),
        ),
    ),
    Signature(
        "rdma_device_missing",
        "the process was told to use RDMA, but cannot find the RDMA device",
        "set the device list to @fabric.rdma-devices, which has the node's own devices, "
        "and let the container see /dev/infiniband",
        patterns=(
            r"No available RNIC",
            r"No matched device found",
            r"Invalid IB devices specified",
            r"No IB devices (?:found in|configured for)",
            r"InfiniBand sysfs path not found",
        ),
        # Over TCP these lines are normal, and its failures have other causes.
        hints=(
            r"No RDMA devices found",
            r"Found 0 HCAs",
            r"Failed to open device",
            r"ibv_(?:get_device_list|open_device).* failed",
            r"libibverbs: Warning: (?:couldn't load driver|no userspace device-specific driver)",
            r"network devices? '\S+' (?:is|are) not available",
            r"/dev/infiniband/\w+.*(?:not accessible|Permission denied|No such file|does not exist|not a character)",
        ),
        symptoms=(*_NO_DEVICE_LEFT, *_NVLINK_FAILED, r"NIXL_ERR_BACKEND"),
        cleared_by=(_DEVICE_OPENED,),
        general=True,
    ),
    Signature(
        _PATH[0],
        "the peer refuses RDMA packets of this size, as it does when the two nodes' MTUs differ",
        "give the fabric's interfaces one MTU; or set MC_MTU=1024 for every role and store",
        patterns=(r"Process failed for slice.*remote invalid request error",),
        symptoms=TRANSFER_FAILED,
    ),
    # The GID is no suspect if Mooncake chose it, and it is not one of the two link-local ones that come first.
    Signature(
        *_PATH, patterns=(_PEER_NOT_FOUND,), symptoms=TRANSFER_FAILED, needs=(r"Find best gid index: (?![01]\b)\d",)
    ),
    Signature(
        *_PATH,
        patterns=(
            *_NO_ANSWER,
            r"Got completion .*(?:status=12|with error 12)\b",
            r"ibv_poll_cq failed, status: 12\b",
        ),
        symptoms=TRANSFER_FAILED,
        general=True,
        may_be_effect=True,
    ),
)
