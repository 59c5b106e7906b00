"""From logs to causes. The logs here are written for these tests, after the programs' own messages."""

import io
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.cli.explain import cause_in_folder
from launcher.jobs.history import History
from launcher.jobs.status import Scheduled, status_of
from launcher.runtime.diagnose import history, logscan
from launcher.runtime.diagnose import signature as patterns
from launcher.runtime.rundir import RunDir

HEALTHY = """\
W0101 10:00:00.1 1 topology.cpp:205] No RDMA devices found, check your device installation
I0101 10:00:00.2 1 transfer_engine_impl.cpp:268] Topology discovery complete. Found 0 HCAs.
W0101 10:00:00.2 1 topology.cpp:135] Device mlx5_7 has no active ports, skipping
[10:00:01] server_args=ServerArgs(watchdog_timeout=300, note='CUDA out of memory')
[10:00:02] [Autotuner]: Skipping tactic 3, due to failure while profiling: CUDA out of memory
W0101 10:00:03.0 1 real_client.cpp:858] Failed to bind available port, retry 1/20: Address already in use
E0101 10:00:04.0 1 master_client.cpp:370] RPC call failed: not connected
[10:00:09] The server is fired up and ready to roll!
Successful requests: 100
Total generated tokens: 102400
slurmstepd: error: *** STEP 4.2 ON node01 CANCELLED AT 2026-01-01T10:09:00 ***
"""
AFTERMATH = """\
[rank3]: RuntimeError: Connection closed by peer [192.0.2.5]:40211
srun: error: node01: task 0: Exited with exit code 1
"""
FAILURES = [
    ("wrong_gid", "W rdma_context.cpp:1] GID is NULL, please check your GID index\nE RdmaTransport: No available RNIC"),
    ("wrong_gid", "NCCL WARN Call to ibv_modify_qp failed with 101 Network is unreachable, on dev mlx5_0:1"),
    ("rdma_device_missing", "ValueError: Invalid IB devices specified for prefill: ['mlx5_9']. Available: []"),
    (
        "rdma_device_missing",
        "libibverbs: Warning: couldn't load driver\nRuntimeError: Mooncake Transfer Engine initialization failed.",
    ),
    ("rdma_port_down", "W Device mlx5_1 port 1 is not active (state: 1)\nE RdmaTransport: No available RNIC"),
    ("rdma_path_unreachable", "NCCL WARN NET/IB: Got completion from peer 192.0.2.9<4> with status=12 opcode=0"),
    ("memlock_limit", "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"),
    ("memlock_limit", "E rdma_context.cpp:1] Failed to create completion queue: Cannot allocate memory [12]"),
    ("gpudirect_unavailable", "UCX ERROR ibv_reg_mr(address=0xffd6, length=2097152) failed: Bad address"),
    ("imex_not_working", "E nvlink_transport.cpp:1] NvlinkTransport: cuMemImportFromShareableHandle failed: 800"),
    ("host_memory_exhausted", "slurmstepd: error: Detected 1 oom_kill event in StepId=9.3."),
    ("gpu_memory_exhausted", "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static."),
    ("gpu_memory_exhausted", "ValueError: No available memory for the cache blocks."),
    ("port_in_use", "torch.distributed.DistNetworkError: port: 8300, code: -98, name: EADDRINUSE"),
    ("port_in_use", "nginx: [emerg] bind() to 0.0.0.0:8000 failed (98: Address already in use)"),
    ("mooncake_master_down", "E real_client.cpp:1] Failed to connect to master 192.0.2.1:8700"),
    ("discovery_unavailable", "\x1b[31mERROR\x1b[0m Failed to connect to \x1b[1mNATS\x1b[0m: Connection refused"),
    ("container_start_failed", "slurmstepd: error: pyxis: failed to import docker image"),
    ("engine_arguments", "launch_server.py: error: argument --moe-a2a-backend: invalid choice: 'x'"),
    ("engine_arguments", "ERROR: unknown command line flag 'metrics_host'"),
    ("slurm_segment", "sbatch: unrecognized option '--segment=4'"),
    ("prefill_decode_mismatch", "RuntimeError: Page size mismatch: prefill server has page_size=16"),
    ("slot_leak", "ValueError: req_to_token_pool memory leak detected!available_size=2047, total_size=2048"),
    ("model_unavailable", "huggingface_hub.errors.GatedRepoError: 401 Client Error."),
    ("program_missing", "bash: line 9: exec: etcd: not found"),
    ("disk_full", "OSError: [Errno 122] Disk quota exceeded"),
    ("time_limit", "slurmstepd: error: *** JOB 4 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***"),
]


def kind_of(text):
    finding = logscan.scan(io.BytesIO(text.encode()))
    return finding and finding.signature.kind


@pytest.mark.parametrize(("kind", "lines"), FAILURES)
def test_the_first_failure_is_named_not_the_loudest(kind, lines):
    assert (
        kind_of(f"[10:00:00] Load weight end.\r\n{lines}\n{AFTERMATH * 50}CUDA error: an illegal memory access\n")
        == kind
    )


def test_a_healthy_log_has_no_cause_and_an_odd_failure_is_unknown():
    assert kind_of(HEALTHY) is None
    assert kind_of("KeyError: 'x'\n") == "unknown"
    assert kind_of(AFTERMATH) == "peer_lost"


@given(st.data())
def test_each_patterns_literal_is_in_whatever_it_matches(data):
    pattern = data.draw(st.sampled_from(sorted(history.PATTERNS)))
    line = data.draw(st.from_regex(re.compile(pattern, re.ASCII), alphabet=st.characters(codec="ascii")))
    assert patterns.literal_of(pattern) in patterns.shape_of(line.encode())


def test_each_pattern_has_a_literal_and_its_pieces_compile():
    assert [p for p in history.PATTERNS if len(patterns.literal_of(p)) < 2 or patterns.matches(p, "")] == []


@given(st.binary(max_size=200), st.sampled_from(FAILURES[:3]))
def test_no_bytes_before_a_failure_hide_it(noise, failure):
    assert logscan.scan(io.BytesIO(noise + b"\n" + failure[1].encode())).signature.kind == failure[0]


def test_a_long_log_is_read_in_constant_memory(tmp_path):
    with open(tmp_path / "big.out", "wb") as log:
        log.writelines([b"[10:00:00 TP0] Decode batch. #running-req: 12, token usage: 0.31\n" * 2000] * 200)
        log.writelines([b"one line with no end " * 5000] * 400)
        log.write(b"\nCUDA out of memory\n")
    tracemalloc.start()
    finding = logscan.scan_file(tmp_path / "big.out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert finding.signature.kind == "gpu_memory_exhausted"
    assert peak < 16 << 20


def test_in_a_folder_the_earliest_cause_of_any_log_wins(tmp_path):
    (tmp_path / "logs").mkdir()
    logs = {
        "n1_decode_w0.out": "[00:00:09] CUDA error: an illegal memory access was encountered\n",
        "n2_decode_w0.out": "[23:59:58] torch.OutOfMemoryError: CUDA out of memory.\n",
        "n0_prefill_w0.out": "[23:50:00] " + AFTERMATH,
        "sweep_1.log": "[23:00:00] quoting: CUDA out of memory\n",
    }
    for name, text in logs.items():
        (tmp_path / "logs" / name).write_text(text)
    cause = cause_in_folder(tmp_path)
    assert (cause.kind, cause.process, cause.node) == ("gpu_memory_exhausted", "decode-0", "n2")


STARTED = {"event": "job_started", "nodes": ["n1"]}
SIGNALLED = {"event": "verdict", "state": "cancelled", "cause": None}


@pytest.mark.parametrize(
    ("events", "slurm", "log", "state", "kind"),
    [
        ([], "FORGOTTEN", "", "cancelled", None),
        ([], "FAILED", "pdctl needs Python 3.9 or newer here", "failed", "program_missing"),
        ([], "FAILED", "pdctl: n1 has no Python 3.9 or newer that runs; tried python3.", "failed", "program_missing"),
        ([STARTED], "COMPLETED", "", "failed", "supervisor_lost"),
        ([STARTED], "FORGOTTEN", "job started", "failed", "supervisor_lost"),
        ([STARTED], "FORGOTTEN", FAILURES[-1][1], "failed", "time_limit"),
        ([STARTED, SIGNALLED], "TIMEOUT", "", "failed", "time_limit"),
        ([STARTED, SIGNALLED], "FORGOTTEN", "", "cancelled", None),
    ],
)
def test_status_after_slurm_ended_the_job(tmp_path, events, slurm, log, state, kind):
    run = RunDir(tmp_path, "1")
    run.logs.mkdir()
    run.job_log.write_text(log + "\n")
    status = status_of(run, {}, History().extend(events), Scheduled(slurm, is_over=True))
    assert (status.state, status.cause and status.cause["kind"]) == (state, kind)
