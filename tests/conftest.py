"""Fixtures, and the choice of tests that this machine can run. With PDCTL_TEST_ALL=1, leaving any out is an error."""

import compileall
import contextlib
import gc
import importlib.util
import os
import platform
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings

from tests.support import sglang
from tests.support.command import Pdctl, Run, printed, started_from
from tests.support.lab import SCRIPT, Lab

pytest_plugins = ["tests.support.emitted"]
# Planning thousands of recipes makes many objects and few cycles.
gc.set_threshold(50_000, 20, 20)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=100, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The tests start pdctl hundreds of times, and should not compile it each time. Nothing else may write bytecode: a
# folder that changes beneath a stand-in container's overlay vanishes for it.
for folder in ("launcher", "tests/lab"):
    compileall.compile_dir(Path(__file__).parents[1] / folder, quiet=1)
os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).parent / "lab" / "site")
# Otherwise Dynamo's workers wait five seconds before they exit.
os.environ["DYN_GRACEFUL_SHUTDOWN_GRACE_PERIOD_SECS"] = "0"
# Each import of numpy would start threads that spin for a tenth of a second.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# No test asks a real registry about an image.
os.environ["PDCTL_OFFLINE"] = "1"
# readline exports the width of a terminal behind Python's back, and pdctl would wrap its lines to that.
os.environ.pop("COLUMNS", None)
os.unsetenv("COLUMNS")

SHARED = Path(os.environ.get("PDCTL_TEST_SHARED", "/nonexistent"))
_LAB_PROGRAMS = ("slurmctld", "slurmd", "munged", "ip", "cc", "etcd", "nats-server", "nginx")
_GUEST_PROGRAMS = (
    "slurmd",
    "qemu-system-x86_64",
    "busybox",
    "cpio",
    "dropbear",
    "ssh",
    "ibv_devinfo",
    "nft",
    "apt-get",
)


def _left_out():
    path = os.environ["PATH"] + ":/usr/sbin:/sbin"
    absent = [name for name in _LAB_PROGRAMS if not shutil.which(name, path=path)]
    no_guests = [name for name in _GUEST_PROGRAMS if not shutil.which(name, path=path)]
    if platform.machine() != "x86_64" or not os.path.exists("/dev/net/tun"):
        no_guests.append("an x86-64 machine with /dev/net/tun")
    reasons = {
        "stack": not importlib.util.find_spec("dynamo") and "they need pdctl's `local` extra",
        "lab": "they need root" if os.geteuid() else absent and f"they need {', '.join(absent)}",
        "guests": "they need root" if os.geteuid() else no_guests and f"they need {', '.join(no_guests)}",
        "sglang": not ("PDCTL_TEST_ENV" in os.environ and sglang.PYTHON.exists())
        and "run scripts/sglang-env DIR and set PDCTL_TEST_ENV=DIR",
        "browser": not shutil.which("chromium") and "they need chromium",
        "cases": not (SHARED / "cases").is_dir() and "set PDCTL_TEST_SHARED to the folder that has cases/",
    }
    return {mark: reason for mark, reason in reasons.items() if reason}


def pytest_configure(config):
    if os.environ.get("PDCTL_TEST_ALL") and _left_out():
        raise pytest.UsageError(f"PDCTL_TEST_ALL is set, and these tests cannot run: {_left_out()}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        for fixture, mark in (("lab", "lab"), ("shared", "cases")):
            if fixture in item.fixturenames:
                item.add_marker(mark)
    marks = list(_left_out())
    dropped = [item for item in items if any(map(item.get_closest_marker, marks))]
    config.hook.pytest_deselected(items=dropped)
    items[:] = [item for item in items if item not in dropped]


def pytest_terminal_summary(terminalreporter):
    for mark, reason in _left_out().items():
        terminalreporter.write_line(f"Left out the {mark} tests: {reason}.", yellow=True)


@pytest.fixture
def pdctl(tmp_path):
    """The command on this machine. A local run that a failed test leaves is stopped."""
    yield Pdctl(tmp_path)
    _note_events(tmp_path)
    named = [process for path in tmp_path.glob("outputs/local-*") for process in Run(path).processes()]
    _kill(*named, *started_from(tmp_path))


def _note_events(folder):
    printed.extend(path.read_text(errors="replace") for path in folder.glob("outputs/*/events.jsonl") if path.is_file())


def _kill(*processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture(scope="session")
def lab():
    # Munge's socket needs a short path. A node that is slow to answer must not be taken for lost.
    with Lab(tempfile.mkdtemp(prefix="pdctl-lab-"), conf="SlurmdTimeout=300") as running:
        yield running


@pytest.fixture
def login(lab, tmp_path):
    """The command on the lab's login node."""
    yield Pdctl(tmp_path, [str(SCRIPT), "run"], dict(lab.env))
    _note_events(tmp_path)
    lab.clear()
    _kill(*started_from(tmp_path))


@pytest.fixture
def fake_clock(tmp_path, monkeypatch):
    """Give the test's jobs a clock that `tests.support.clock.advance` moves."""
    monkeypatch.setenv("PDCTL_TEST_CLOCK", str(tmp_path / ".clock"))


@pytest.fixture(scope="session")
def shared():
    """The folder of public recipes and scored cases, which is not part of the project."""
    return SHARED


@pytest.fixture
def score(shared, pdctl):
    """Score pdctl on a set of cases, and return the closing line. Any miss fails the test."""

    def run(kind, cases):
        done = pdctl.shell(shared / "score", kind, shared / "cases" / cases, timeout=600)
        assert done.status == 0, done.out[-6000:] + done.err[-2000:]
        return done.out.splitlines()[-1]

    return run
