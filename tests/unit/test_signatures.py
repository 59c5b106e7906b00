"""The programs' own messages, with their blanks filled in: the kind of each, and a word that its fix must have."""

import io
import re

import pytest

from launcher.runtime.diagnose.logscan import scan
from launcher.runtime.diagnose.signatures import BY_KIND
from tests.support.recipes import REPO

UCX = "[1700000002.83] [node04:8490 :0]   select.c:549  UCX  ERROR "
RUST = "2026-03-02T10:02:00.000000Z ERROR dynamo_llm::discovery::watcher: "
PYXIS = "slurmstepd: error: pyxis: "
LOST = "\n[10:00:09] Decode batch, #running-req: 1\n[10:00:10] Prefill transfer failed for request rank=0"
NO_PEER = "E a.cpp:1] [Handshake] Failed to modify QP to RTR, check mtu: Connection timed out [110]"
OOM = "torch.OutOfMemoryError: CUDA out of memory. GPU 0 has a total capacity of 80.00 GiB of which 9.00 MiB is free. "


def raised(exception, file="/a.py", function="f"):
    return f'Traceback (most recent call last):\n  File "{file}", line 1, in {function}\n{exception}'


MESSAGES = [
    # Mooncake
    ("wrong_gid", "GID_INDEX", "E a.cpp:1] [Handshake] Failed to modify QP to RTR, check mtu: Invalid argument" + LOST),
    ("wrong_gid", "GID_INDEX", NO_PEER),
    ("wrong_gid", "GID_INDEX", "I a.cpp:1] Find best gid index: 1 on mlx5_0/1\n" + NO_PEER + LOST),
    ("wrong_gid", "GID_INDEX", "I a.cpp:1] Using user-specified GID index: 2 on mlx5_0/1\n" + NO_PEER + LOST),
    ("rdma_path_unreachable", "rails", "I a.cpp:1] Find best gid index: 5 on mlx5_0/1\n" + NO_PEER + LOST),
    ("gpudirect_unavailable", "WITH_NVIDIA_PEERMEM=0", "E a.cpp:1] Failed to register memory 0x7: Bad address" + LOST),
    ("gpudirect_unavailable", "WITH_NVIDIA_PEERMEM=1", "E a.cpp:1] Failed to retrieve dmabuf for 0x7 cuda error=1"),
    ("rdma_port_down", "link", "W a.cpp:1] Worker: Received context async event port error for context mlx5_0" + LOST),
    ("wrong_address", "network_interface", "E a.cpp:1] SocketHandShakePlugin: failed to get IP address of peer server"),
    ("host_memory_exhausted", "huge pages", "E a.cpp:1] mmap failed (hugepage=yes), errno=12 (Cannot allocate memory)"),
    ("program_missing", "image", "E a.cpp:1] Unsupported transport nvlink, please rebuild Mooncake"),
    # vLLM
    (
        "wrong_address",
        "SIDE_CHANNEL",
        raised("RuntimeError: Remote NIXL agent engine ID mismatch. Expected a,received b."),
    ),
    (
        "prefill_decode_mismatch",
        "speculative",
        raised("AssertionError: Number of KV layers must match between prefill and decode"),
    ),
    ("prefill_decode_mismatch", "same", raised("RuntimeError: Engine e1 does not hold the KV layers ['a'].")),
    ("prefill_decode_mismatch", "same", raised("NotImplementedError: DCP requires matching P/D logical block sizes")),
    (
        "prefill_decode_mismatch",
        "tp",
        raised("AssertionError: Remote tensor parallel size 6 is not divisible by local tensor parallel size 4."),
    ),
    # SGLang
    ("gpu_memory_exhausted", "more GPUs", raised(OOM, function="load_model")),
    ("gpu_memory_exhausted", "cuda-graph-max-bs", raised(OOM, function="capture")),
    (
        "gpu_memory_exhausted",
        "lower mem-f",
        OOM + "Process 7 has 79.00 GiB memory in use. Of the allocated memory 60.00 GiB",
    ),
    (
        "gpu_memory_exhausted",
        "nvidia-smi",
        OOM + "Process 7 has 49.00 GiB memory in use. Process 8 has 30.00 GiB. Of the allocated memory 29.00 GiB",
    ),
    (
        "gpu_memory_exhausted",
        "nvidia-smi",
        "RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied",
    ),
    (
        "gpu_memory_exhausted",
        "raise mem-f",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
    ),
    (
        "gpu_memory_exhausted",
        "max-running-requests",
        "RuntimeError: Decode out of memory. Try to lower your batch size.",
    ),
    (
        "prefill_decode_mismatch",
        "same attention TP",
        "RuntimeError: PD disagg: heterogeneous TP not supported for MiniMax",
    ),
    (
        "prefill_decode_mismatch",
        "same attention TP",
        "[10:00:00] [7] slice size (512) exceeds target token slot size (256)",
    ),
    (
        "prefill_decode_mismatch",
        "pp-size",
        "AssertionError: Decode pp size (2) should be equal to prefill pp size (4) or 1",
    ),
    ("prefill_decode_mismatch", "same model", "ValueError: DSA tail slot-size mismatch: src=4, dst=8"),
    ("slot_leak", "0.5.10", "ValueError: req_to_token_pool memory leak detected!available_size=1"),
    ("slot_leak", "STRICT_MEM_CHECK", "ValueError: pool memory leak detected! [full] total=9"),
    ("engine_arguments", "settings", raised("AssertionError: in any words", "/sglang/srt/arg_groups/moe_hook.py")),
    ("unknown", "read the log", raised("TypeError: a bug, not a refusal", "/sglang/srt/arg_groups/moe_hook.py")),
    ("image_mismatch", "newer image", "ValueError: Model architectures ['A'] are not supported for now."),
    ("kv_transfer_failed", "BOOTSTRAP_TIMEOUT", "[10:00:00] Request 7 timed out after 300.0s in KVPoll.Bootstrapping"),
    ("prefill_decode_mismatch", "same attention TP", "ValueError: does not support TP-mismatched (prefill_tp_size=4)"),
    ("unknown", "read the log", "ValueError: DSA tail src segment 4 exceeds ring size 2"),
    # NCCL and the SGLang router
    (
        "nvls_unavailable",
        "NCCL_NVLS_ENABLE=0",
        "n1:7:7 [0] transport/nvls.cc:244 NCCL WARN Cuda failure 2 'out of memory'",
    ),
    ("router_no_workers", "circuit", RUST + "No available decode workers (all circuits open or unhealthy)"),
    # Dynamo
    ("nats_payload_limit", "max_payload_mb", RUST + "NATS request payload exceeds server max_payload; rejecting"),
    ("open_files_limit", "ulimit -n", RUST + "The process reached its file-descriptor limit."),
    ("model_unavailable", "frontend.env", RUST + "failed to download tokenizer files: 429"),
    ("read_only_container", "writable", RUST + 'Error adding model from discovery error="Read-only file system"'),
    (
        "discovery_unavailable",
        "not busy",
        RUST + "Unable to maintain lease - expired or revoked. Check etcd server status",
    ),
    ("port_in_use", "ports", "Exception: port 8000 already in use. Use --http-port to specify a different port."),
    # NIXL and UCX
    ("ucx_no_transport", "UCX_TLS", UCX + "no usable transports/devices (asked rc on network:mlx5_0:1)"),
    ("ucx_no_transport", "UCX_TLS", UCX + "no remote registered memory access transport to a: tcp/lo - no put"),
    ("rdma_path_unreachable", "MTU", UCX + "Transport retry count exceeded on mlx5_0:1/RoCE (synd 0x15)"),
    (
        "host_memory_exhausted",
        "/dev/shm",
        UCX + "Not enough memory to write total of 9 bytes. Please check that /dev/shm",
    ),
    ("program_missing", "image", "E nixl_agent.cpp:1] createBackend: unsupported backend 'UCX'"),
    # DeepEP and NVSHMEM
    (
        "dispatch_buffer_too_small",
        "DEEPEP_NUM_MAX",
        "RuntimeError: Assertion exception (a:1): num_tokens <= num_max_tokens_per_rank",
    ),
    (
        "dispatch_buffer_too_small",
        "NVSHMEM_QP_DEPTH",
        raised("    assert self.nvshmem_qp_depth >= (num_max_dispatch_tokens_per_rank + 1) * 2\nAssertionError"),
    ),
    (
        "dispatch_buffer_too_small",
        "names",
        "ValueError: too few. Increase SGLANG_FLASHINFER_NUM_MAX_DISPATCH_TOKENS_PER_RANK",
    ),
    (
        "stalled",
        "rank that died",
        "DeepEP timeout check failed: rank = 0\nRuntimeError: CUDA error: unspecified launch failure",
    ),
    (
        "nvshmem_init_failed",
        "NVSHMEM_IB_GID_INDEX to",
        "/a/ibrc/ibrc.cpp:418: non-zero status: 110 ibv_modify_qp failed",
    ),
    (
        "nvshmem_init_failed",
        "skips RDMA",
        "ibgda.cpp:4559: neither nv_peer_mem, or nvidia_peermem detected. Skipping transport.\n"
        "init.cu:1: non-zero status: 7 building transport map failed",
    ),
    ("gpu_memory_exhausted", "lower", "/nvshmem/src/host/mem/mem_heap.cpp:1: non-zero status: 2 cuMemCreate failed"),
    # pyxis, enroot and Slurm
    ("container_start_failed", "ENROOT_DATA_PATH", f"{PYXIS}    Write failed because No space left on device"),
    ("container_start_failed", "credentials", f"{PYXIS}    [ERROR] URL https://r.example/v2 returned error code: 401"),
    ("container_start_failed", "mount's source", f"{PYXIS}--container-mounts: source path does not exist: /a"),
    (
        "slurm_step_refused",
        "sbatch_directives",
        "srun: error: Unable to create step for job 7: More processors requested",
    ),
    ("mpi_start_failed", "--mpi=list", "srun: error: Invalid MPI type 'pmix', --mpi=list for acceptable types"),
    # Any program
    ("program_missing", "image", "/bin/bash: line 1: trtllm-llmapi-launch: command not found"),
    ("program_missing", "rebuild", "ImportError: /a/common_ops.so: undefined symbol: _ZN3c10"),
    (
        "program_missing",
        "image",
        "bash: line 1: vllm: command not found\nsrun: error: n1: task 0: Exited with exit code 127",
    ),
    ("shared_cache_race", "own cache", "OSError: [Errno 116] Stale file handle"),
    (
        "shared_cache_race",
        "own cache",
        "FileNotFoundError: [Errno 2] No such file or directory: '/h/.triton/cache/A/k.json'",
    ),
    (
        "wrong_address",
        "GLOO_SOCKET_IFNAME",
        "RuntimeError: [enforce fail at gloo/tcp/device.cc:8] Unable to find address for: ib9",
    ),
    (
        "image_mismatch",
        "this GPU",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
    ),
    ("gpu_fault", "engine's bug", "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"),
]


@pytest.mark.parametrize(("kind", "fix", "log"), MESSAGES, ids=[f"{kind}: {fix}" for kind, fix, _ in MESSAGES])
def test_a_message_gets_its_kind_and_a_fix_that_fits(kind, fix, log):
    finding = scan(io.BytesIO(log.encode()))
    assert finding.signature.kind == kind
    assert fix in finding.fix


def test_a_peer_that_was_reached_on_another_rail_is_no_failure():
    log = f"I a.cpp:1] Find best gid index: 3 on mlx5_0/1\n{NO_PEER}\n[10:00:09] Decode batch, #running-req: 1\n"
    assert scan(io.BytesIO(log.encode())) is None


def test_the_manual_lists_each_kind():
    section = (REPO / "docs/reference/causes.md").read_text().split("\n## Read from logs\n")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \| \S.* \| \S", section, re.MULTILINE)) == set(BY_KIND)
