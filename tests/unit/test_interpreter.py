"""A node runs the first Python that works there, whatever comes first on the submitter's PATH."""

import os
import subprocess
import sys

from launcher.schedulers.script import python_command

WHICH = ("-c", "import os; print(os.environ['CHOSEN'])")


def install(folder, text):
    folder.mkdir()
    (folder / "python3").write_bytes(text)
    (folder / "python3").chmod(0o755)
    return str(folder)


def run(wanted, *path):
    env = {"PATH": ":".join([*path, os.defpath])}
    return subprocess.run([*python_command(wanted), *WHICH], env=env, capture_output=True, text=True)


def test_one_for_another_processor_and_an_old_one_are_passed_over(tmp_path):
    # An ELF header that no kernel accepts, and a Python that calls itself 3.6.
    foreign = install(tmp_path / "conda", b"\x7fELF\x02\x01\x01" + bytes(11) + b"\xff\xff" + bytes(44))
    pretend = "import sys; sys.version_info = (3, 6); exec(sys.argv[2])"
    old = install(tmp_path / "old", f'#!/bin/sh\nCHOSEN=old exec {sys.executable} -c "{pretend}" "$@"\n'.encode())
    good = install(tmp_path / "new enough", f'#!/bin/sh\nCHOSEN=good exec {sys.executable} "$@"\n'.encode())

    assert run("python3", foreign, old, good).stdout == "good\n"
    assert run(f"{good}/python3", foreign).stdout == "good\n"
    refused = run(f"{foreign}/python3", good)
    assert refused.returncode == 1
    assert f"no Python 3.9 or newer that runs; tried {foreign}/python3" in refused.stderr
