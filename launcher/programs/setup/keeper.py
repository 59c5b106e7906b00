"""Runs on each node from before a job's first container to after its last, and removes them all at the end.

Slurm starts no step in a job that it is ending, so the step that removes the containers has to be running already. It
ends at SIGTERM, which is how Slurm ends a job, or when its input closes, which is how the supervisor does.

It first prints one line, about the folder where enroot unpacks images on this node (see
`launcher.runtime.containers.keepers.Storage`).
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from typing import IO, Any

from launcher.programs.health.sentinel import Census

#: Slurm kills this step 30 s after it has signalled it, by default, and a large image takes most of that to delete.
_GRACE_SECONDS = 10
_ATTEMPTS = 3
_PREFIX = re.compile(r"([0-9]{1,20})_pdctl_[0-9a-f]+")
#: pyxis does not pass these from a job to enroot, so neither may we.
_SITE_ONLY = re.compile(r"ENROOT_(LIBRARY|SYSCONF|RUNTIME|CACHE|DATA|TEMP)_PATH|LD_LIBRARY_PATH|LD_PRELOAD")


def main(argv: list[str]) -> int:
    status = _keep(argv)
    # While a node of this step is dead, srun does not end, and so cannot say that the others have.
    _say(f"{os.environ.get('SLURMD_NODENAME')}: done")
    return status


def _keep(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="keeper")
    parser.add_argument("--prefix", required=True, help="the start of the names of the job's containers")
    parser.add_argument("--mark", required=True)
    parser.add_argument("--named-only", action="store_true", help="the Slurm job has steps that are not pdctl's")
    args = parser.parse_args(argv)
    told_to_end, wake = os.pipe()
    signal.signal(signal.SIGTERM, lambda number, frame: os.write(wake, b"."))
    node, prefix = os.environ.get("SLURMD_NODENAME") or socket.gethostname(), args.prefix
    with contextlib.ExitStack() as held:
        storage = {"node": node, "owner": node, **_look(node, prefix, held)}
        _say(json.dumps(storage))
        select.select([0, told_to_end], [], [])
        if storage["owner"] != node or "has_enroot" not in storage:
            return 0
        # A signal from Slurm reaches `enroot remove` too, which inherits this.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _wait_for_steps(Census(args.mark))
        # pyxis removes a step's unnamed container itself, unless the step is killed while it does.
        unnamed = rf"{os.environ['SLURM_JOB_ID']}\.[0-9]+"
        if left := _remove(rf"{prefix}_[0-9]+" + ("" if args.named_only else f"|{unnamed}")):
            _say(f"{node}: could not remove {' '.join(left)}")
            return 1
        if "path" in storage:
            Path(storage["path"], f".{prefix}").unlink(missing_ok=True)
    return 0


def _look(node: str, prefix: str, held: contextlib.ExitStack) -> dict[str, Any]:
    if _enroot("list").returncode:
        return {}
    # No command of enroot prints its data path, but its complaint about a missing container has it.
    absent = f"{prefix}_absent"
    found = re.search(rf"(/.*)/{absent}", _enroot("remove", absent).stderr)
    if not found:
        return {"has_enroot": True}
    folder = Path(found[1])
    _remove_abandoned(folder, node)
    try:
        owner = claim(folder / f".{prefix}", node, held)
    except OSError:
        owner = node
    kind = subprocess.run(["stat", "-f", "-c", "%T", str(folder)], capture_output=True, text=True).stdout.strip()
    space = shutil.disk_usage(folder)
    # A file system that keeps no count gives a size of 0.
    free = space.free if space.total else None
    return {"has_enroot": True, "owner": owner, "path": str(folder), "free_bytes": free, "file_system": kind}


def claim(path: Path, node: str, held: contextlib.ExitStack) -> str:
    """Return the first node to claim `path`. That node keeps the file locked for as long as it lives."""
    draft = path.with_name(f"{path.name}.{node}")
    try:
        file = held.enter_context(draft.open("w", encoding="utf-8"))
        _try_lock(file)
        file.write(node)
        file.flush()
        os.link(draft, path)
    except FileExistsError:
        return path.read_text(encoding="utf-8")
    finally:
        draft.unlink(missing_ok=True)
    return node


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _remove_abandoned(folder: Path, node: str) -> None:
    """Remove the containers of earlier jobs whose keeper on this node was killed, or lost its power."""
    for path in folder.glob(".*_pdctl_*"):
        earlier = _PREFIX.fullmatch(path.name[1:])
        with contextlib.suppress(OSError, subprocess.TimeoutExpired), open(path, "r+", encoding="utf-8") as file:
            is_abandoned = earlier and file.read() == node and _try_lock(file) and not _still_runs(earlier[1])
            if is_abandoned and not _remove(rf"{path.name[1:]}_[0-9]+"):
                path.unlink()


def _still_runs(job_id: str) -> bool:
    """Whether a job has outlived its keeper. A requeued job finds its own id, and that attempt is over."""
    if job_id == os.environ.get("SLURM_JOB_ID"):
        return False
    command = ["squeue", "-h", "-t", "RUNNING,SUSPENDED", "-j", job_id]
    return bool(subprocess.run(command, capture_output=True, timeout=30).stdout.strip())


def _wait_for_steps(census: Census) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline and any(not task.step.startswith("sentinel") for task in census.take_all()):
        time.sleep(0.1)


def _remove(pattern: str) -> list[str]:
    """Remove the containers that pyxis was given these names for, and return those that are left."""

    def listed() -> list[str]:
        # With container_scope=job, pyxis puts the job's id before the name.
        return [name for name in _enroot("list").stdout.split() if re.fullmatch(rf"pyxis_([0-9]+_)?({pattern})", name)]

    # A step that is still dying can add files while they are deleted.
    for _ in range(_ATTEMPTS):
        for name in listed():
            if complaint := _enroot("remove", "-f", name).stderr.strip():
                _say(complaint[-1000:])
        if not listed() and not _enroot("list").returncode:
            return []
    return listed() or ["the containers, as `enroot list` fails"]


def _enroot(*args: str) -> subprocess.CompletedProcess[str]:
    env = {name: value for name, value in os.environ.items() if not _SITE_ONLY.fullmatch(name)}
    env["PATH"] = env.get("PATH", "") + ":/usr/local/bin:/usr/bin:/bin"
    command = ["enroot", *args]
    try:
        return subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _say(line: str) -> None:
    # srun may be gone, and the work must go on without it.
    with contextlib.suppress(OSError):
        os.write(1, f"{line}\n".encode())
