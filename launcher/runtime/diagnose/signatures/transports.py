"""How a job's processes reach one another: the transports, the Mooncake master, etcd, NATS, and their ports."""

from launcher.runtime.diagnose.signature import Signature
from launcher.runtime.diagnose.signatures.effects import NCCL_FAILED, TRANSFER_FAILED

_NVSHMEM_FAILED = (
    r"nvshmem (?:initialization|common init|transport init|detect topo|setup connections|handles setup) failed",
    r"Unable to initialize any transports",
    r"building transport map failed",
    r"nvshmem_bootstrap failed",
    r"nvshmem\w*_(?:and_init|common_init|init_attr|init_thread)\b.*(?:failed|aborting)",
    r"nvshmem.*non-zero status: ",
    r"(?:ibgda|ibrc|ibdevx)\.cpp:\d+: (?:non-zero status|NULL value)",
    r"Peer GPU \d+ is not accessible",
    r"NVSHMEM requires the same number of PEs",
    r"Assertion (?:error|failed).*(?:nvshmem_rank ==|nvshmem_team_split|ibgda_get_state)",
)
_MASTER = (
    "mooncake_master_down",
    "nothing answers at the Mooncake master's address",
    "remove MOONCAKE_MASTER from the recipe; read logs/mooncake_master.out, "
    "and if there is none, declare a service of the type `mooncake-master`",
)


SIGNATURES = (
    Signature(
        "dispatch_buffer_too_small",
        "a rank has more tokens in one step than the experts' dispatch buffer holds",
        "raise SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK (at most 1024) to a rank's CUDA graph batch size times "
        "its draft tokens, or lower cuda-graph-max-bs and max-running-requests",
        (
            r"<= ?num_max_(?:dispatch_)?tokens_per_rank",
            r"(?:exceeds?|larger than|greater than) .*max_(?:dispatch_|num_)?tokens_per_rank",
            r"(?:Error|Exception|raise|increase)\b.*_NUM_MAX_DISPATCH_TOKENS_PER_RANK",
            r"dispatch input exceeds the per-rank buffer",
            r"Assertion.*nvshmem_qp_depth",
            r"Assertion.*(?:total_bytes|num_bytes|sizeof\(int\)) <= num_(?:rdma|nvl)_bytes",
        ),
        advice=(
            (r"nvshmem_qp_depth", "set NVSHMEM_QP_DEPTH to at least twice (the dispatch tokens for each rank + 1)"),
            (
                r"SGLANG_(?!DEEPEP_NUM)\w+_NUM_MAX_DISPATCH_TOKENS_PER_RANK",
                "raise the variable that the evidence names, or lower the CUDA graph batch size (cuda-graph-max-bs) "
                "and chunked-prefill-size",
            ),
        ),
    ),
    Signature(
        "nvshmem_init_failed",
        "NVSHMEM, which DeepEP uses, found no way to reach the other GPUs",
        "DeepEP needs IBGDA between nodes: have the site enable it in the driver or install GDRCopy, and load "
        "nvidia_peermem; on RoCE, set NVSHMEM_IB_GID_INDEX to @fabric.rdma-gid-index",
        patterns=_NVSHMEM_FAILED,
        # NVSHMEM goes on to its next transport, and within one node needs none of them.
        hints=(r"init failed for (?:remote )?transport", r"neither nv_peer_mem, or nvidia_peermem detected"),
        symptoms=(*_NVSHMEM_FAILED, r"DeepEP.* timeout"),
        advice=(
            (r"neither nv_peer_mem", "load nvidia_peermem on the nodes: NVSHMEM skips RDMA without it"),
            (r"ibv_modify_qp failed", "set NVSHMEM_IB_GID_INDEX to @fabric.rdma-gid-index; and check NVSHMEM_HCA_LIST"),
            (r"bootstrap\S* .*failed", "set NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME to @fabric.socket-ifname"),
            (r"same number of PEs", "give the worker the same number of GPUs on each of its nodes"),
        ),
    ),
    Signature(
        "stalled",
        "DeepEP waited in vain for another rank",
        "look for a rank that died, or was still compiling kernels; if there is none, "
        "check the RDMA path between the worker's nodes with pdctl doctor",
        (r"DeepEP .*timeout(?:,| \(| for| check|$)", r"DeepEP error: .*timeout"),
        general=True,
        may_be_effect=True,
    ),
    Signature(
        "ucx_no_transport",
        "UCX has no transport that reaches its peer, or that can use the GPU's memory",
        "unset UCX_TLS and UCX_NET_DEVICES; check that UCX has what it needs: rc needs RDMA devices, tcp needs an "
        "interface, and GPU memory needs cuda_copy",
        patterns=(
            r"UCX +ERROR +no [\w /-]+ transport to ",
            r"no active messages transport to",
            r"no usable transports/devices",
            r"UCX +ERROR +No transports selected to",
            r"UCX +ERROR +The (?:TLs list is|device lists are) empty",
            r"UCX.*Destination is unreachable",
            r"VRAM memory is detected as host by UCX",
            r"no available backends for mem type",
        ),
        hints=(r"transports? '\S+' (?:is|are) not available", r"UCX CUDA support was not found"),
        symptoms=(*TRANSFER_FAILED, r"NIXL_ERR_BACKEND"),
    ),
    Signature(
        "wrong_address",
        "a process gave its peers an address or an interface that they cannot reach",
        "set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to @fabric.socket-ifname; "
        "and check that all nodes reach the cluster file's network_interface",
        (
            r"connectFullMesh failed",
            r"gloo.*Unable to find (?:address|interface) for",
            r"gloo.*(?:connect|remote=).*(?:\b127\.0\.[01]\.1\b|No route to host|Network is unreachable)",
            r"gloo.*(?:ss1\.ss_family|Connect timeout|Connection refused)",
            r"NCCL WARN .*no socket interface found",
            r"NCCL WARN .*socket\w*Connect.*(?:No route to host|Network is unreachable|timed out|127\.0\.0\.1)",
        ),
        symptoms=NCCL_FAILED,
        may_be_effect=True,
    ),
    Signature(
        "wrong_address",
        "a process uses an address or a name that does not work from its node",
        "remove host names and addresses from the recipe so that pdctl chooses them, "
        "and check network_interface in the cluster file",
        (
            r"failed to get IP address of peer",
            r"not valid LAN address found",
            r"SocketHandShakePlugin: connect\(\).*(?:No route to host|Network is unreachable|127\.0\.0\.1)",
            r"UCX +ERROR +connect\(.*(?:No route to host|Network is unreachable)",
            r"Error: Can not get local ip",
            r"Error: Cannot resolve host",
            r"Unable to determine a routable host IP",
            r"(?:ZMQError|bind).*Cannot assign requested address",
        ),
        advice=(
            (
                r"UCX +ERROR +connect\(",
                "UCX has chosen an interface that does not reach its peer: name the right ones in UCX_NET_DEVICES",
            ),
        ),
        symptoms=TRANSFER_FAILED,
    ),
    Signature(
        "wrong_address",
        "decode asked for prefill's KV cache at an address where another engine answered",
        "leave VLLM_NIXL_SIDE_CHANNEL_HOST and VLLM_NIXL_SIDE_CHANNEL_PORT to pdctl: "
        "each worker needs an address that other nodes reach, and a port of its own",
        lasting=(r"Remote NIXL agent engine ID mismatch",),
    ),
    Signature(
        "mpi_start_failed",
        "MPI could not start: the step has no PMI that the image's MPI can use",
        "set srun_options.mpi to a plugin that `srun --mpi=list` shows and that suits the image, usually pmix; "
        "if the two PMIx versions differ, set PMIX_MCA_gds=hash",
        (
            r"An error occurred in MPI_Init",
            r"Fatal error in P?MPI_Init",
            r"MPI_INIT (?:has )?failed",
            r"(?:ompi_mpi_init|ompi_rte_init|orte_init|orte_ess_init|opal_init|PMIx?2?_Init)\b.* failed",
            r"OPAL ERROR: .*(?:pmi|ext\dx)",
            r"PMIX ERROR: .*(?:gds_|pmix_client|ptl_|psec)",
            r"not built with SLURM's PMI",
            r"appears to have been direct launched",
            r"Invalid MPI type",
            r"(?:Cannot create|Couldn't find|cannot find) .*mpi/pmi",
            r"can ?not load PMIx library",
            r"mpi/pmix\w*: .*init.* failed",
            r"MPI_ERR_SPAWN",
            r"not enough slots available in the system",
        ),
    ),
    Signature(
        "port_in_use",
        "a port that the process needs is already in use",
        "remove fixed ports from the recipe so that pdctl chooses them, "
        "and look for a process that an earlier job left on the node",
        (
            r"is used by a process already",
            r" at \d+ is not available in \d+ seconds",
            r"Address (?:already )?in use",
            r"port \d+ (?:is )?already in use",
            r"EADDRINUSE",
            r"Could not bind port \d+",
            r"No valid port found for local",
        ),
    ),
    Signature(
        *_MASTER,
        patterns=(
            r"RPC call failed: not connected",
            r"RPC call failed: .*(?:refused|timed? ?out)",
            r"master_client\.cpp:\d+\] Client not available",
            r"Failed to connect to master",
            r"Failed to ping master",
            r"No master is available in HA backend",
            r"/metadata\S* .*(?:Couldn't connect|Connection refused|Could not connect)",
        ),
        lasting=(r"Failed to ping master for \d+ times", r"Reconnect failed to "),
        cleared_by=(r"Reconnected to master",),
        may_be_effect=True,
    ),
    # The store's client tries again whatever went wrong, and the master is only the likeliest reason.
    Signature(*_MASTER, patterns=(r"Failed to create client after \d+ retries",), general=True, may_be_effect=True),
    Signature(
        "nats_payload_limit",
        "a request is larger than NATS allows a message to be",
        "raise options.max_payload_mb of the nats service; or set dynamo.request_plane: tcp",
        lasting=(
            r"max(?:imum)?[ _]payload[ _](?:size )?(?:exceeded|violation)",
            r"payload exceeds server max_payload",
            r"Payload size limit of \d+ exceeded",
            r"nats.*payload (?:is )?too large",
        ),
    ),
    Signature(
        "discovery_unavailable",
        "Dynamo cannot reach etcd or NATS",
        "remove ETCD_ENDPOINTS and NATS_SERVER from the recipe; read logs/infra.out, "
        "and add a nats service if Dynamo needs it",
        (
            r"Unable to create (?:a )?(?:primary )?lease",
            r"Check etcd server status",
            r"(?:Unable|Failed) to (?:re)?connect to etcd",
            r"Failed to connect to NATS",
            r"Could not connect to (?:etcd|NATS)",
            r"Cannot create NATS service without",
            r"Unable to (?:refresh|keep.?alive|maintain) lease",
            r"lease.*(?:expired or revoked|keep.?alive (?:failed|error))",
            r"etcdserver: (?:mvcc: database space exceeded|no leader)",
        ),
        cleared_by=(r"connection established after retry",),
        advice=(
            (
                r"expired or revoked",
                "etcd or this process did not answer for a lease's 10 s: read logs/infra.out, "
                "and give etcd a node that is not busy loading weights",
            ),
        ),
        may_be_effect=True,
    ),
)
