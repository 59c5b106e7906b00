"""Reading each program's form of log, and choosing the record that is the cause."""

import io
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.cli.explain import cause_in_folder
from launcher.runtime.diagnose.logscan import scan
from launcher.runtime.diagnose.records import Level, read_line

READY = "[10:00:09] The server is fired up and ready to roll!"
BATCH = "[10:00:10 TP0] Decode batch, #running-req: 12, token usage: 0.04"
SIGQUIT = "[10:05:01] Received sigquit from a child process. It usually means the child failed."
KILLED = "srun: error: node01: task 0: Killed"
EXITED = "srun: error: node01: task 0: Exited with exit code 1"
CANCELLED = "slurmstepd: error: *** STEP 4.2 ON node01 CANCELLED AT 2026-01-01T10:09:00 ***"
OOM = "torch.OutOfMemoryError: CUDA out of memory."


def found(*lines):
    return scan(io.BytesIO("\n".join(lines).encode() + b"\n"))


def kind_of(*lines):
    finding = found(*lines)
    return finding and finding.signature.kind


def traceback(exception, start="", file="/opt/a.py", function="step"):
    return f'{start}Traceback (most recent call last):\n  File "{file}", line 1, in {function}\n    go()\n{exception}'


def crash(exception, **frame):
    return traceback(exception, "[10:05:00 TP0] Scheduler hit an exception: ", **frame)


def glog(level, message, thread=7):
    return f"{level}0302 10:00:30.369410 {thread} rdma_context.cpp:450] {message}"


@pytest.mark.parametrize(
    ("prefix", "level"),
    [
        ("E0302 10:00:30.369410 57711 rdma_context.cpp:450] ", Level.ERROR),
        ("F20260302 10:00:30.369410 140021 master.cpp:9] ", Level.FATAL),
        ("[rank3]:[W302 10:00:30.369410123 ProcessGroupNCCL.cpp:1496] ", Level.WARNING),
        ("[2026-03-02 10:00:01 DP3 TP3] ", Level.UNSTATED),
        (" 12: [2026-03-02 10:00:01] INFO:     ", Level.INFO),
        ("2026-03-02T10:00:00.100000Z ERROR dynamo_llm::discovery::watcher: ", Level.ERROR),
        ("2026-03-02T10:00:00.100000Z  WARN engine.get_llm_engine: ", Level.WARNING),
        ("2026-05-11 07:46:02,902 - root - ERROR - ", Level.ERROR),
        ("ERROR:root:", Level.ERROR),
        ("(EngineCore_DP0 pid=7) ERROR 01-02 03:04:05 [core.py:708] ", Level.ERROR),
        ("[03/02/2026-10:00:16] [TRT-LLM] [RANK 0] [E] ", Level.ERROR),
        ("[7] 2026/03/02 10:09:12.000100 [FTL] ", Level.FATAL),
        ("[1700000002.833812] [node04:8490 :0]          select.c:549  UCX  ERROR   ", Level.ERROR),
        ("srun.real: fatal: ", Level.FATAL),
        ("[2026-03-02T10:47:26.273] error: ", Level.ERROR),
    ],
)
def test_a_line_is_read_into_its_level_and_message(prefix, level):
    assert read_line(prefix + "it broke")[:2] == (level, "it broke")


def pythons_own(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr.splitlines()


@pytest.fixture(scope="module")
def odd_traceback():
    """Its class is not named as exceptions are, and its source spells out a known message."""
    lines = pythons_own("class Refusal(Exception): ...\nraise Refusal('no room')")
    return [*lines[:-1], '    raise RuntimeError("CUDA out of memory")', lines[-1]]


PREFIXES = [
    "[rank{n}]: ",
    "{n}: ",
    "[2026-03-02 10:00:0{n} TP0] ",
    "(Worker_TP0 pid=77) ERROR 01-02 03:04:0{n} [multiproc_executor.py:7] ",
    "\x1b[1;36m(APIServer pid=7)\x1b[0;0m ",
    "<a launcher of my own, step {n}> ",
]


@given(st.lists(st.sampled_from(PREFIXES), max_size=3), st.sampled_from(["", "\r"]))
def test_the_headline_is_the_exceptions_own_line_behind_any_prefix(odd_traceback, prefixes, end):
    lines = ["".join(prefixes).format(n=n) + line + end for n, line in enumerate(odd_traceback)]
    finding = found(READY, *lines, SIGQUIT, KILLED)
    assert (finding.signature.kind, finding.message) == ("unknown", "Refusal: no room")
    assert "from outside" not in finding.fix


@pytest.mark.parametrize(
    ("program", "headline"),
    [
        ("try: 1 / 0\nexcept Exception as e: raise RuntimeError('a wrapper') from e", "ZeroDivisionError: division by"),
        ("try: 1 / 0\nexcept Exception: None.close()", "ZeroDivisionError: division by"),
        ("try: import an_option\nexcept ImportError: 1 / 0", "ZeroDivisionError: division by"),
        ("assert False", "AssertionError"),
        ("import os, faulthandler; faulthandler.enable(); faulthandler._sigsegv()", "Fatal Python error: Segmentation"),
    ],
)
def test_what_python_really_prints(program, headline):
    finding = found(*pythons_own(f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{program}"))
    assert finding.signature.kind == "unknown" and finding.message.startswith(headline)


@pytest.mark.parametrize(
    ("log", "headline"),
    [
        (
            "thread 'main' panicked at src/a.rs:1:5:\nno route\nnote: run with",
            "thread 'main' panicked at src/a.rs:1:5: no route",
        ),
        ("terminate called after throwing an instance of 'X'\n  what():  bad cast", "what():  bad cast"),
        (glog("F", "Check failed: size > 0") + "\n" + BATCH, "Check failed: size > 0"),
        ("2026-03-02T10:00:00Z ERROR a::b: first\n2026-03-02T10:00:01Z ERROR a::b: second", "first"),
        (f"2026-03-02T10:00:00Z ERROR a::b: first\n2026-03-02T10:00:01Z  INFO a::b: done\n{EXITED}", "first"),
        ("[7] 2026/03/02 10:09:12.000100 [FTL] Can't start JetStream", "Can't start JetStream"),
        (json.dumps({"level": "ERROR", "message": crash("KeyError: 7")}), "KeyError: 7"),
        (f"{traceback('TypeError: survived')}\n{BATCH}\n{crash('KeyError: 7')}\n{BATCH}", "KeyError: 7"),
        (f"{crash('KeyError: 7')}\n{crash('RuntimeError: Connection closed by peer')}", "KeyError: 7"),
        (f"{crash('RuntimeError: Connection closed by peer')}\n{crash('KeyError: 7')}", "KeyError: 7"),
        (f"{crash('KeyError: 7')}\n{glog('E', 'transport retry counter exceeded')}", "KeyError: 7"),
        (f"{crash('KeyError: 7')}\n{SIGQUIT}\nOSError: Address already in use\n{CANCELLED}", "KeyError: 7"),
        (f"{glog('W', 'x: Read-only file system')}\n{crash('KeyError: 7')}\n{SIGQUIT}", "KeyError: 7"),
        (
            f"{traceback('KeyError: 7')}\n{traceback('RuntimeError: initialization failed. See root cause')}",
            "KeyError: 7",
        ),
        (crash("").rstrip(), "the log ends within a traceback, at /opt/a.py:step"),
        (f"mkdir: cannot create '/a': Permission denied\n{EXITED}", "mkdir: cannot create '/a': Permission denied"),
        (f"[10:00:00] Could not find a tuned config\n{KILLED}", "node01: task 0: Killed"),
        (f"Rank 0 scheduler is dead.\nExit code: -9\n{traceback('EOFError')}", "Rank 0 scheduler is dead."),
        (f"{READY}\n{EXITED}", "node01: task 0: Exited with exit code 1"),
    ],
)
def test_a_failure_that_is_not_recognised_has_its_first_real_error_as_headline(log, headline):
    finding = found(log)
    assert (finding.signature.kind, finding.message) == ("unknown", headline)


SKIPPED_SLOTS = [glog("E", f"Failed to query GID {n} on mlx5_0/: No data available [61]") for n in range(4, 256)]
OPENED = glog("I", "RDMA device: mlx5_0, LID: 0, GID: (GID_Index 3) 00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:0b")
NO_DEVICE = [glog("E", "Failed to open device mlx5_0 on port 1"), glog("E", "RdmaTransport: No available RNIC")]
SURVIVED = {
    "GID slots": [*SKIPPED_SLOTS, OPENED],
    "a spare port": [glog("W", "Device mlx5_7 has no active ports, skipping"), glog("I", "Found 4 HCAs")],
    "a device with no GID": [glog("W", "No suitable GID found on mlx5_1/1"), NO_DEVICE[0], OPENED],
    "a slice that is sent again": [
        glog("E", "Worker: Process failed for slice: transport retry counter exceeded"),
        BATCH,
    ],
    "the master's absence": [glog("E", "Failed to ping master for 3 times"), BATCH, glog("I", "Reconnected to master")],
    "a bad request": [traceback("ValueError: the prompt is too long"), BATCH],
    "a client that hung up": ["ERROR:    Exception in ASGI application", traceback("OSError: gone"), "INFO:  GET /"],
    "an optional module": [traceback("ModuleNotFoundError: No module named 'a'"), READY],
    "a warning's traceback": ["WARNING [a.py:1] " + line for line in traceback("ImportError: no a").splitlines()],
    "a destructor": ["Exception ignored in: <function A.__del__>", traceback("TypeError: x")],
    "an error among other lines": ["2026-03-02T10:00:00Z ERROR a::b: odd", "2026-03-02T10:00:01Z  INFO a::b: fine"],
    "a transport that is not needed": ["a/transport.cpp:nvshmemi_transport_init:282: init failed for transport: IBGDA"],
    "an unused UCX device": ["[1.8] [n:8 :0] ucp_context.c:1 UCX  WARN  network device 'mlx5_9:1' is not available"],
    "Dynamo's own shutdown": [
        "2026-03-02T10:00:00Z  INFO dynamo_runtime::runtime: Runtime shutdown initiated",
        "2026-03-02T10:00:01Z ERROR dynamo_runtime::storage::kv: watch failed adding existing key: channel closed",
    ],
    "a line that only sounds bad": ["[10:00:00] Failed to import a: ImportError: no a. Skipping its kernels."],
    "a prompt": [f"[10:00:00] Receive: obj=GenerateReqInput(text={crash(OOM) + SIGQUIT + CANCELLED!r})"],
    "a prompt in JSON": [json.dumps({"event": "request.received", "obj": {"text": crash(OOM)}})],
}


@pytest.mark.parametrize("lines", SURVIVED.values(), ids=SURVIVED)
def test_what_the_program_survived_is_no_cause_and_hides_none(lines):
    assert kind_of(*lines) is None
    assert kind_of(*lines, crash(OOM), SIGQUIT) == "gpu_memory_exhausted"
    assert found(*lines, crash("KeyError: 7"), SIGQUIT).message == "KeyError: 7"
    assert kind_of(
        *lines, glog("E", "RPC call failed: not connected"), "RuntimeError: Failed to setup Mooncake store"
    ) == ("mooncake_master_down")


@pytest.mark.parametrize("stop", [CANCELLED, "[10:09:00] SIGTERM received. Draining requests"])
def test_what_follows_a_stop_is_no_failure_until_the_next_start(stop):
    after = [
        BATCH,
        crash("RuntimeError: Connection closed by peer"),
        "Exception: Unable to create lease",
        SIGQUIT,
        KILLED,
    ]
    assert kind_of(READY, stop, *after, "error: pyxis: child 7 terminated with signal 9") is None
    assert kind_of(READY, stop, "slurmstepd: error: Detected 1 oom_kill event") == "host_memory_exhausted"
    assert kind_of(READY, stop, *after, "[10:10:00] server_args={}", crash("KeyError: 7")) == "unknown"


def test_a_container_that_has_worked_did_not_fail_to_start():
    lines = ["child 7 failed with error code: 1", "printing enroot log file:", "    [ERROR] No such file or directory"]
    lines = [f"slurmstepd: error: pyxis: {line}" for line in lines]
    assert (kind_of(*lines), kind_of(READY, *lines)) == ("container_start_failed", None)


@pytest.mark.parametrize(
    ("kind", "before"),
    [
        ("rdma_device_missing", []),
        ("rdma_device_missing", [*SKIPPED_SLOTS, glog("I", "Find best gid index: 3")]),
        ("rdma_port_down", [glog("W", "Device mlx5_0 port not active")]),
        ("rdma_port_down", [glog("W", "Device mlx5_1 port not active", thread=8), OPENED]),
        ("wrong_gid", [glog("W", "Device mlx5_7 has no active ports, skipping"), glog("W", "GID is NULL")]),
        ("wrong_gid", [glog("E", "Failed to query GID 9 on mlx5_0/1: Invalid argument")]),
        ("gpudirect_unavailable", [glog("E", "DMA BUF supported required for GPU RDMA without nvidia-peermem")]),
        ("memlock_limit", [glog("E", "Failed to create completion queue: Cannot allocate memory [12]")]),
    ],
)
def test_a_specific_cause_beats_a_general_one(kind, before):
    after = [
        glog("E", "Failed to create client after 20 retries"),
        crash("RuntimeError: Failed to setup Mooncake store"),
    ]
    assert kind_of(*before, *NO_DEVICE, *after, SIGQUIT) == kind


def test_a_cause_that_costs_requests_counts_until_a_crash_explains_more():
    lost = ["2026-03-02T10:06:00Z  WARN a::b: failed to accept: Too many open files (os error 24)", BATCH]
    assert (kind_of(*lost), kind_of(*lost, crash(OOM))) == ("open_files_limit", "gpu_memory_exhausted")


def test_a_log_that_ends_in_tries_of_the_same_thing_shows_a_failure():
    tries = ["2026-03-02T10:00:00Z  WARN a::etcd: etcd not reachable yet; retrying error=Unable to create lease."] * 3
    assert kind_of(*tries) == "discovery_unavailable"
    assert kind_of(tries[0]) is kind_of(*tries, "2026-03-02T10:00:09Z  INFO a::etcd: connected") is None


def test_the_abort_after_a_stall_is_not_its_cause():
    stall = "[rank0]:[E302 10:00:30.3 ProcessGroupNCCL.cpp:6] Watchdog caught collective operation timeout"
    assert kind_of(stall, "Fatal Python error: Aborted", EXITED) == "stalled"


def test_lines_that_differ_only_in_a_number_are_told_apart():
    assert kind_of(*(f"Successful requests: {abs(n)}" for n in range(-40, 40))) == "invalid_benchmark"


def test_the_end_of_a_very_long_prompt_is_no_failure():
    assert kind_of(f"Receive: obj=GenerateReqInput(text='{'word ' * 220_000} {OOM}')", BATCH[:12]) is None


def test_a_flood_of_different_errors_is_read_in_constant_memory():
    def peak(count):
        names = (str(n).translate(str.maketrans("0123456789", "ghijklmnop")) for n in range(count))
        log = io.BytesIO("\n".join(crash(f"KeyError: {name} {'x' * 3000}") for name in names).encode())
        tracemalloc.start()
        assert scan(log).message.startswith("KeyError: g ")
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1400) < peak(700) + (1 << 20)


def test_in_a_folder_a_crash_is_blamed_before_what_its_peers_saw(tmp_path):
    (tmp_path / "n1_decode_w0.out").write_text(crash("RuntimeError: Gloo connectFullMesh failed with"))
    (tmp_path / "n2_decode_w0.out").write_text(crash("KeyError: 7"))
    (tmp_path / "benchmark.out").write_text(traceback("ConnectionError: refused"))
    cause = cause_in_folder(tmp_path)
    assert (cause.message, cause.node) == ("KeyError: 7", "n2")
