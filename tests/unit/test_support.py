"""The checks that every test relies on can fail."""

import os
import subprocess
import sys

import pytest

from tests.support.command import has_crashed
from tests.support.recipes import REPO

QUOTED = "cause[unknown]: it died\n   | Traceback (most recent call last):\n"
DEMANDING = """
from launcher import cli
from launcher.runtime.diagnose import Cause

def test_emits():
    Cause("made_up", "by the test itself", "")
    cli.main(["check", "absent.yaml"])

def test_demands(must_be_emitted):
    must_be_emitted("code unreadable", by="test_it.py::test_emits")
    must_be_emitted("code unreadable", by="test_it.py::test_demands")
    must_be_emitted("kind made_up")
"""


def test_a_quoted_traceback_does_not_excuse_pdctls_own():
    assert not has_crashed(QUOTED)
    assert has_crashed(QUOTED + "Traceback (most recent call last):\n")
    assert has_crashed("  + Exception Group Traceback (most recent call last):\n    | KeyError\n")


@pytest.mark.parametrize(("options", "is_whole"), [(["-n2"], True), (["-k", "test"], False)])
def test_a_whole_run_fails_for_what_pdctl_never_emitted(tmp_path, options, is_whole):
    (tmp_path / "test_it.py").write_text(DEMANDING)
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.emitted", "--basetemp=tmp", *options]
    env = os.environ | {"PDCTL_TEST_ALL": "1", "PYTEST_ADDOPTS": "", "PYTHONPATH": str(REPO)}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=240)
    assert "2 passed" in done.stdout and done.returncode == is_whole
    assert [line for line in done.stdout.splitlines() if line.startswith("FAILED")] == is_whole * [
        "FAILED: pdctl did not emit the code unreadable in test_it.py::test_demands",
        "FAILED: pdctl did not emit the kind made_up in any test",
    ]


def test_no_installed_plug_in_hides_test_files(pytestconfig):
    hiding = {hook.function.__module__ for hook in pytestconfig.hook.pytest_ignore_collect.get_hookimpls()}
    assert all(module.startswith(("_pytest.", "_hypothesis")) for module in hiding), hiding
