"""How each kind of failure shows itself in a log. To teach pdctl another, add a pattern or a Signature here.

The earliest line that is a cause wins. A `consequence` (a lost peer, a failed transfer) is named only if no log has a
cause. A `hint` is a line that healthy runs print too, and counts only if its symptom is also in the log. Patterns
ignore case, apply within one line, and each needs some literal text outside of groups (see `logscan`).
"""

from __future__ import annotations

from dataclasses import dataclass

from launcher.runtime.diagnose.cause import Cause

Patterns = tuple[str, ...]


@dataclass(frozen=True)
class Signature:
    kind: str
    message: str
    fix: str
    patterns: Patterns = ()
    #: Pairs of hints and symptoms. A hint counts only if the log also has one of its symptoms.
    hints: tuple[tuple[Patterns, Patterns], ...] = ()
    consequence: bool = False


#: A line with one of these reports a problem that the program recovered from.
HARMLESS = (
    r"skipping tactic|autotuner|falling back|fall back to|retrying|retry \d+/|server_args=|ignore import error"
    r"|: obj=\w{1,40}Input\("  # A request that SGLang logs.
)

_RDMA_SETUP = (
    r"No available RNIC",
    r"Failed to install \w+ transport",
    r"Transfer ?Engine initialization failed",
    r"Failed to setup Mooncake store",
    r"Failed to (?:start|initialize) store",
    r"Failed to create client",
)
_TRANSFER = (
    r"transfer failed for request",
    r"KVTransferError",
    r"retry counter exceeded",
    r"Failed to modify QP",
    r"ibv_modify_qp failed",
    r"NIXL_ERR_",
    r"Requested address \S+ to \S+ not found",
)
_NCCL = (r"NCCL error", r"ncclSystemError", r"ncclUnhandledCudaError", r"ncclInternalError", r"ncclRemoteError")
_ENDED = (
    r"Traceback \(most recent call last\)",
    r"Exited with exit code",
    r"Received sigquit from a child",
    r"srun: error: \S+ tasks? \S+ (?:Killed|Aborted|Segmentation)",
)
_REGISTRATION = (
    r"Failed to register (?:local )?memory",
    r"ibv_reg_\w+.* failed",
    r"Failed to create (?:completion queue|QP)",
)

SIGNATURES = (
    Signature(
        "wrong_gid",
        "the RDMA GID in use does not exist on this node, or does not route to its peer",
        "unset MC_GID_INDEX and NCCL_IB_GID_INDEX, "
        "or set them to @fabric.rdma-gid-index (pdctl doctor shows the right index)",
        (
            r"Failed to modify QP to RTR",
            r"GID is NULL",
            r"No suitable GID found on",
            r"Failed to query GID",
            r"has no GID table entries",
            r"ibv_modify_qp failed.*(?:state RTR|No such device|unreachable|Invalid argument|timed out)",
            r"ibv_create_ah.* failed",
            r"invalid (?:local |peer )?GID",
        ),
        # On RoCE the LID is 0, and a link-local GID reaches only its own link.
        (((r"LID: 0, GID: \(GID_Index \d+\) (?:fe:?80|00:00:00:00:00:00:00:00:00:00:00:00)",), _TRANSFER),),
    ),
    Signature(
        "rdma_port_down",
        "an RDMA port that the job uses is down",
        "set the device list to @fabric.rdma-devices, which has only active ports, "
        "or exclude the node and have its link repaired",
        (),
        (
            (
                (r"has no active ports", r"port\b.* is not active", r" is not active \(state"),
                (*_RDMA_SETUP, r"nvlink_transport.*(?:not found|fail)"),
            ),
            (
                (
                    r"async.* event.*(?:port error|IBV_EVENT_PORT_ERR)",
                    r"context async event.*port",
                    r"mlx5_core.*Link down",
                ),
                (*_TRANSFER, *_NCCL),
            ),
        ),
    ),
    Signature(
        "rdma_device_missing",
        "the process was told to use RDMA, but cannot find the RDMA device",
        "set the device list to @fabric.rdma-devices, which has the node's own devices, "
        "and let the container see /dev/infiniband",
        (
            r"No available RNIC",
            r"No matched device found",
            r"Invalid IB devices specified",
            r"No IB devices (?:found in|configured for)",
            r"InfiniBand sysfs path not found",
        ),
        (
            (
                (
                    r"No RDMA devices found",
                    r"Found 0 HCAs",
                    r"Failed to open device",
                    r"ibv_get_device_list.* failed",
                    r"libibverbs: Warning: (?:couldn't load driver|no userspace device-specific driver)",
                    r"network device '\S+' is not available",
                    r"/dev/infiniband/\w+.*(?:not accessible|Permission denied|No such file|does not exist)",
                ),
                # Over TCP these lines are normal, and its failures have other causes.
                (
                    r"Failed to install (?:RDMA|NVLink) transport",
                    r"Transfer ?Engine initialization failed",
                    r"nvlink_transport.*(?:not found|fail)",
                    r"NvlinkTransport.*fail",
                    r"NIXL_ERR_BACKEND",
                ),
            ),
        ),
    ),
    Signature(
        "rdma_path_unreachable",
        "RDMA packets do not get from one node's device to the other's",
        "if the rails are isolated, set MC_ENABLE_DEST_DEVICE_AFFINITY=1 on every role or use one rail; "
        "otherwise check that both nodes have the same MTU",
        (
            r"transport retry counter exceeded",
            r"IBV_WC_RETRY_EXC_ERR",
            r"Got completion .*(?:status=12|with error 12)\b",
        ),
    ),
    Signature(
        "memlock_limit",
        "memory could not be registered for RDMA: the locked-memory limit is too low",
        "run `ulimit -l unlimited` in default_bash_preamble, and if that is refused, "
        "ask the site to raise slurmd's own limit",
        (
            r"Failed to register (?:local )?memory.*Cannot allocate memory",
            r"Failed to create (?:completion queue|QP).*Cannot allocate memory",
            r"ibv_\w+.* failed.*Cannot allocate memory",
            r"Please set max locked memory",
            r"mlock.* failed.*(?:Cannot allocate memory|not permitted)",
        ),
        (((r"RLIMIT_MEMLOCK is \d+",), (r"Failed to create (?:completion queue|QP)", r"Cannot allocate memory")),),
    ),
    Signature(
        "gpudirect_unavailable",
        "GPU memory could not be registered for RDMA",
        "load nvidia_peermem on the nodes, or set WITH_NVIDIA_PEERMEM=0 to use DMA-BUF",
        (
            r"Failed to register (?:local )?memory.*Bad address",
            r"ibv_reg_\w+.* failed.*Bad address",
            r"Failed to (?:retrieve|get|export) dma-?buf",
            r"cuMemGetHandleForAddressRange.*(?:fail|error)",
        ),
        (((r"nvidia.peermem.* not (?:loaded|found|available)",), (*_REGISTRATION, *_TRANSFER)),),
    ),
    Signature(
        "imex_not_working",
        "multi-node NVLink memory cannot be shared: the job has no working IMEX channel",
        "check that nvidia-imex runs on each node, and that the container gets /dev/nvidia-caps-imex-channels",
        (
            r"MNNVL .*is available but not (?:working|supported)",
            r"cuMemImportFromShareableHandle.*(?:fail|error)",
            r"cuMemExportToShareableHandle.*(?:fail|error)",
            r"cuMemCreate.*(?:fail|error).*(?:\b800\b|not.permitted)",
            r"IMEX.*(?:not (?:running|configured|found|ready)|failed|denied)",
            r"nvidia-caps-imex-channels.*(?:No such file|Permission denied)",
        ),
    ),
    Signature(
        "host_memory_exhausted",
        "the node ran out of host memory",
        'lower hicache-size (it is per rank) or the Mooncake segments, and set sbatch_directives.mem: "0"',
        (
            r"Not enough host memory",
            r"Detected \d+ oom.kill event",
            r"tasks? \S+ Out Of Memory",
            r"Out of memory: Killed process",
            r"Exceeded (?:job|step) memory limit",
            r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
            r"std::bad_alloc",
            r"\bMemoryError\b",
            r"\[Errno 12\] Cannot allocate memory",
            r"mmap failed.*Cannot allocate memory",
            r"Failed to allocate segment memory",
            r"cudaHost(?:Register|Alloc).*(?:out of memory|cudaErrorMemoryAllocation)",
        ),
    ),
    Signature(
        "gpu_memory_exhausted",
        "a GPU ran out of memory",
        "lower mem-fraction-static or the CUDA graph batch size; if the weights leave no room, "
        "give each worker more GPUs",
        (
            r"CUDA (?:error: )?out of memory",
            r"OutOfMemoryError",
            r"Cuda failure (?:2 )?'out of memory'",
            r"CUDA_ERROR_OUT_OF_MEMORY",
            r"CUDA runtime error.*out of memory",
            r"CUBLAS_STATUS_ALLOC_FAILED",
            r"Not enough memory\. Please try to increase --mem-fraction-static",
            r"weights leave no GPU memory",
            r"memory capacity is unbalanced",
            r"No available memory for the cache blocks",
            r"Free memory on device .*is less than desired",
            r"larger than the available KV cache memory",
        ),
    ),
    Signature(
        "port_in_use",
        "a port that the process needs is already in use",
        "remove fixed ports from the recipe so that pdctl chooses them, "
        "and look for a process that an earlier job left on the node",
        (r"is used by a process already", r" at \d+ is not available in \d+ seconds"),
        (
            (
                (r"Address (?:already )?in use", r"EADDRINUSE"),
                (*_ENDED, r"\[emerg\]", r"(?:error|fatal|failed|listen tcp|panicked).*Address (?:already )?in use"),
            ),
        ),
    ),
    Signature(
        "mooncake_master_down",
        "nothing answers at the Mooncake master's address",
        "declare a mooncake-master service, remove MOONCAKE_MASTER from the recipe, and read logs/mooncake_master.out",
        (r"Failed to create client after \d+ retries",),
        (
            (
                (
                    r"RPC call failed: not connected",
                    r"RPC call failed: .*(?:refused|timed? ?out)",
                    r"Failed to connect to master",
                    r"Failed to ping master",
                    r"/metadata\S* .*(?:Couldn't connect|Connection refused|Could not connect)",
                ),
                (*_RDMA_SETUP, *_ENDED, r"Failed to (?:ping|reconnect to) master", r"RPC_FAIL"),
            ),
        ),
    ),
    Signature(
        "discovery_unavailable",
        "Dynamo cannot reach etcd or NATS",
        "remove ETCD_ENDPOINTS and NATS_SERVER from the recipe, read logs/infra.out, "
        "and add a nats service if Dynamo needs it",
        (
            r"Unable to create (?:a )?(?:primary )?lease",
            r"Check etcd server status",
            r"(?:Unable|Failed) to connect to etcd",
            r"Failed to connect to NATS",
            r"Could not connect to (?:etcd|NATS)",
            r"Unable to (?:refresh|keep.?alive) lease",
            r"lease.*(?:expired or revoked|keep.?alive (?:failed|error))",
            r"etcdserver: (?:mvcc: database space exceeded|no leader)",
        ),
    ),
    Signature(
        "container_start_failed",
        "the container could not be started",
        "check the image's name and the mounts' paths, and that enroot's data directory has room on that node",
        (
            r"pyxis: couldn't start container",
            r"pyxis: (?:container start failed|child \d+ failed)",
            r"pyxis: failed to (?:import|create)",
            r"error: (?:fake-)?pyxis: ",
            r"spank_pyxis\.so: \w+\(\) failed",
            r"enroot-\w+: failed to",
            r"unrecognized option '--container-",
            r"nvidia-container-cli: .*error",
        ),
    ),
    Signature(
        "engine_arguments",
        "the program refused its arguments",
        "remove or rename the flag, "
        "or use the image that the recipe was written for (pdctl check finds most such flags)",
        (
            r"unrecognized arguments: ",
            r"error: argument -",
            r"error: ambiguous option",
            r"error: the following arguments are required",
            r"unknown command line flag",
            r"No such option:? '?--",
            r"Extra inputs are not permitted",
            r"LLM got invalid argument",
            r"Error: .*(?:are mutually exclusive|must be divisible by|is not divisible by)",
            r"Error: .*--[\w-]+.*(?:was removed|has been removed|no longer supported|requires --|is incompatible with)",
        ),
    ),
    Signature(
        "slurm_segment",
        "Slurm cannot place the job in segments of that size",
        "use a segment of at most 18 that divides the node count, or set use_segment_sbatch_directive: false",
        (
            r"Requested topology configuration is not available",
            r"unrecognized option '--segment",
            r"error: .*segment.*(?:does not fit|divisible|exceeds|larger than|greater than|not supported|invalid)",
            r"Invalid .*--segment",
        ),
    ),
    Signature(
        "prefill_decode_mismatch",
        "prefill and decode disagree on the layout of the KV cache",
        "set page-size and kv-cache-dtype to the same values on both roles",
        (r"Page size mismatch", r"KV cache dtype mismatch", r"PD layout mismatch", r"compatibility hash mismatch"),
    ),
    Signature(
        "slot_leak",
        "the engine leaks request slots",
        "use SGLang 0.5.10 or newer, copy its fix of merge_batch into your fork, or set disable-overlap-schedule: true",
        (r"req_to_token_pool memory leak detected",),
    ),
    Signature(
        "model_unavailable",
        "the model's files cannot be read",
        "check that the node can read model.path; for an hf: model, export HF_TOKEN and run pdctl fetch -f RECIPE",
        (
            r"(?:GatedRepo|RepositoryNotFound|LocalEntryNotFound|HFValidation)Error: ",
            r"Cannot find any model weights",
            r"does not appear to have a file named",
            r"Can't load the configuration of",
            r"SafetensorError: ",
            r"Error: Unrecognized model in",
        ),
    ),
    Signature(
        "program_missing",
        "the job's first node has no Python that can run pdctl's supervisor",
        "set python in the cluster file to a Python of 3.9 or newer that is built for the compute nodes",
        (r"pdctl: \S+ has no Python 3.9 or newer that runs",),
    ),
    Signature(
        "program_missing",
        "a program or library is not installed where the step runs",
        "use an image that has the program, "
        "or install it in setup_script (a rehearsal needs pdctl's local extra installed on the nodes)",
        (
            r"exec: \S+: not found",
            r"execve\(\): .*(?:No such file|Exec format error)",
            r"python[\d.]*: (?:No module named|Error while finding module)",
            r"cannot execute binary file",
            r"error while loading shared libraries",
            r"pdctl needs Python",
        ),
    ),
    Signature(
        "setup_failed",
        "a preamble, setup script or Dynamo's install failed",
        "read the lines above this one in the log",
        (r"pdctl: [\w ]+ failed$",),
    ),
    Signature(
        "gpu_fault",
        "a GPU reported a fault",
        "exclude this node with sbatch_directives.exclude and submit again; if other nodes fail in the same way, "
        "suspect the engine's kernels",
        (
            r"uncorrectable (?:ECC|NVLink) error",
            r"CUDA error: (?:an illegal|unspecified launch failure|misaligned|device-side assert)",
            r"has fallen off the bus",
            r"NVRM: Xid",
        ),
    ),
    Signature(
        "disk_full",
        "a disk is full",
        "free space or quota where the job writes, or choose another output folder with -o",
        (r"No space left on device", r"Disk quota exceeded"),
    ),
    Signature(
        "time_limit",
        "the job reached its time limit",
        "raise slurm.time_limit",
        (r"CANCELLED AT \S+ DUE TO TIME LIMIT",),
    ),
    Signature(
        "node_lost",
        "Slurm lost one of the job's nodes",
        "submit the job again, and tell the site which node it was",
        (r"CANCELLED AT \S+ DUE TO NODE FAILURE", r"error: Node failure on"),
    ),
    Signature(
        "preempted",
        "Slurm gave the job's nodes to another job",
        "submit the job again, or use a partition that does not preempt",
        (r"CANCELLED AT \S+ DUE TO PREEMPTION",),
    ),
    Signature(
        "kv_transfer_failed",
        "the KV cache did not get from prefill to decode",
        "read the other role's log from the same moment, and run pdctl doctor on these nodes",
        _TRANSFER,
        consequence=True,
    ),
    Signature(
        "stalled",
        "the engine stopped making progress",
        "look for a rank that died or hung earlier (on a first run, the engine may only be compiling kernels)",
        (r" watchdog timeout \(", r"Watchdog caught collective operation timeout"),
        consequence=True,
    ),
    Signature(
        "peer_lost",
        "another process of the same worker exited, or never connected",
        "read the logs of the worker's other nodes",
        (
            r"Error: .*Connection (?:closed|reset) by peer",
            r"NCCL WARN .*Connection closed by remote peer",
            r"Timed out after \d+ seconds waiting for clients",
            r"DistNetworkError",
        ),
        consequence=True,
    ),
    Signature(
        "invalid_benchmark",
        "the benchmark got no tokens back",
        "read the workers' logs from the time when the benchmark started",
        (r"Total generated tokens: +0\b", r"Successful requests: +0\b"),
        consequence=True,
    ),
    Signature(
        "unknown",
        "the process failed in a way that pdctl does not recognise",
        "read the log around these lines",
        (
            *_ENDED[1:],
            *_NCCL,
            r"hit an exception",
            r"panicked at",
            r"Segmentation fault",
            r"^[\w.]*Error: ",
            r"^Exception: ",
        ),
        consequence=True,
    ),
)

BY_KIND = {signature.kind: signature for signature in SIGNATURES}

_SLURM_STATES = {
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "NODE_FAIL": "node_lost",
    "BOOT_FAIL": "node_lost",
    "PREEMPTED": "preempted",
    "OUT_OF_MEMORY": "host_memory_exhausted",
}


def slurm_cause(state: str) -> Cause | None:
    """Return the cause that one of Slurm's final states stands for."""
    signature = BY_KIND.get(_SLURM_STATES.get(state, ""))
    return Cause(signature.kind, signature.message, signature.fix) if signature else None
