"""Most of the time of `dry-run` goes to imports, so it must not pull in what only jobs and reports need."""

import subprocess
import sys

from tests.support.recipes import REPO

SCRIPT = "import sys; from launcher.cli import main; main(['dry-run', '-f', sys.argv[1]]); print(*sys.modules)"
SLOW = {"asyncio", "hashlib", "http", "jinja2", "logging", "plotly", "psutil", "rich", "ssl", "submitit"}


def test_a_dry_run_imports_nothing_slow(tmp_path):
    command = [sys.executable, "-c", SCRIPT, REPO / "recipes/gb300/qwen3.5-store.yaml"]
    modules = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()[-1].split()
    assert "launcher.compiler.assemble" in modules
    assert SLOW.intersection(modules) == set()
