"""Logs that real SGLang wrote on a GPU."""

import io

import pytest

from launcher.cli.explain import cause_in_file
from launcher.runtime.diagnose.logscan import scan

HEALTHY = ["healthy-decode", "healthy-prefill", "transfer-fell-back-to-tcp"]


@pytest.fixture
def recorded(shared):
    return lambda name: shared / "gpu/recorded" / f"{name}.log"


@pytest.mark.parametrize(
    ("name", "kind", "message", "fix", "not_in_fix"),
    [
        ("fraction-too-high", "gpu_memory_exhausted", "ran out of memory", "lower mem-fraction-static", "raise"),
        ("fraction-too-low", "gpu_memory_exhausted", "no room", "raise mem-fraction-static well above 0.196", "lower"),
        ("gpu-occupied", "gpu_memory_exhausted", "another process holds 69 GiB", "nvidia-smi", "mem-fraction-static"),
        ("scheduler-killed", "unknown", "scheduler_0 (pid=1365) crashed with exit code -9", "from outside", "fraction"),
    ],
)
def test_the_fix_fits_the_evidence(recorded, name, kind, message, fix, not_in_fix):
    cause = cause_in_file(recorded(name))
    assert cause.kind == kind
    assert message in cause.message and fix in cause.fix and not_in_fix not in cause.fix
    assert "Traceback" not in cause.evidence[0]


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_log_shows_no_failure_at_any_moment(recorded, name):
    lines = recorded(name).read_bytes().splitlines(keepends=True)
    ends = sorted({*range(1, 30), *range(30, len(lines), 25), *range(len(lines) - 10, len(lines) + 1)})
    assert [end for end in ends if scan(io.BytesIO(b"".join(lines[:end])))] == []


@pytest.mark.parametrize("name", HEALTHY)
def test_nothing_in_a_healthy_log_hides_a_crash(recorded, name):
    serving = recorded(name).read_bytes().partition(b"SIGTERM received")[0]
    crash = recorded("fraction-too-high").read_bytes().partition(b"Scheduler")[2].partition(b"torch.OutOfMemory")[0]
    finding = scan(io.BytesIO(serving + b"Scheduler" + crash + b"KeyError: 'layer_7'\n"))
    assert (finding.signature.kind, finding.message) == ("unknown", "KeyError: 'layer_7'")
