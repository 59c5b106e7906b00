"""`runtime.pyz` runs from its bytecode where it can, and from its sources anywhere else."""

import io
import subprocess
import sys
import zipfile

import pytest

from launcher.submit.bundle import SUBCOMMANDS, bundle
from tests.support.recipes import REPO

IMPORT_ALL = """
import importlib, sys
sys.path.insert(0, sys.argv[1])
print(*{importlib.import_module("launcher." + name).__file__.rpartition(".")[2] for name in sys.argv[2:]})
"""


def as_another_python_sees_it(data):
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as ours, zipfile.ZipFile(changed, "w") as theirs:
        for name in ours.namelist():
            theirs.writestr(name, b"\0\0" + ours.read(name)[2:] if name.endswith(".pyc") else ours.read(name))
    return changed.getvalue()


@pytest.mark.parametrize(("change", "suffix"), [(bytes, "pyc"), (as_another_python_sees_it, "py")])
def test_every_program_loads(tmp_path, change, suffix):
    (tmp_path / "runtime.pyz").write_bytes(change(bundle()))
    command = [sys.executable, "-I", "-S", "-c", IMPORT_ALL, tmp_path / "runtime.pyz", *SUBCOMMANDS.values()]

    assert subprocess.check_output(command, text=True).split() == [suffix]


def test_a_traceback_shows_the_lines_of_the_bundle_and_not_those_of_the_installation(tmp_path):
    (tmp_path / "runtime.pyz").write_bytes(bundle())
    script = "import sys, traceback; sys.path.insert(0, 'runtime.pyz'); from launcher import plan_file\n"
    script += "try: plan_file.loads('[]')\nexcept ValueError: traceback.print_exc(file=sys.stdout)"

    printed = subprocess.check_output([sys.executable, "-I", "-S", "-c", script], cwd=tmp_path, text=True)

    assert 'File "runtime.pyz/launcher/plan_file.py"' in printed
    assert 'raise ValueError("not a pdctl plan")' in printed
    assert str(REPO / "launcher").encode() not in bundle()
