"""Leaves the flags that a job's engine takes in `configs/`, for the checks of later launches.

It runs in the workers' image and after their setup: beside them, or for `pdctl fetch`. It judges nothing, so whatever
goes wrong here is only logged.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
from importlib import resources
from pathlib import Path
from typing import Any

from launcher.files import write_whole
from launcher.programs.setup import FORMAT, covers
from launcher.programs.setup.flag_probe import COMMANDS, MARK, WITHOUT_DYNAMO
from launcher.step_io import NOTE, report

_SECONDS = 600


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="remember_flags")
    for name in ("engine", "file", "mounted-file", "stamp"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--mount", action="append", default=[])
    parser.add_argument(WITHOUT_DYNAMO, action="store_true")
    parser.add_argument("--commands", help="a file of commands to give to the parser; the outcome is then reported")
    args = parser.parse_args(argv)
    # A worker that refuses its flags ends the job at about the moment of the answer, which is then most wanted.
    if not args.commands:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    options = [WITHOUT_DYNAMO] * args.without_dynamo + [f"{COMMANDS}{args.commands}"] * bool(args.commands)
    try:
        record = _ask([args.engine, *options])
        path = args.mounted_file if covers(args.mount, record["folders"]) else args.file
        record |= {"format": FORMAT, "releases": [record["version"]], "stamp": args.stamp}
        record["parsed"] = _earlier_verdicts(Path(path), record) | record.get("parsed", {})
        write_whole(Path(path), json.dumps(record).encode())
        event, said = "result", f"the flags of {args.engine} {record['version']} are remembered in {path}"
    except (OSError, ValueError, LookupError, subprocess.TimeoutExpired) as error:
        reason = "it took too long" if isinstance(error, subprocess.TimeoutExpired) else error
        event, said = "warning", f"the flags of {args.engine} are not remembered: {reason}"
    if args.commands:
        report(event, said)
    else:
        print(NOTE, said)
    return 0


def _earlier_verdicts(path: Path, record: dict[str, Any]) -> dict[str, str]:
    """Return what the same code has said of other recipes' commands."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        earlier = json.loads(path.read_bytes())
        if all(
            earlier.get(key) == record.get(key) for key in ("stamp", "version", "flags", "dynamo", "dynamo_version")
        ):
            return {key: verdict for key, verdict in earlier["parsed"].items() if isinstance(verdict, str)}
    return {}


def _ask(arguments: list[str]) -> dict[str, Any]:
    """The probe gets an interpreter of its own, which finds modules as a worker's does, and which may crash."""
    text = resources.files(__package__).joinpath("flag_probe.py").read_text(encoding="utf-8")
    # Memory that it took on a GPU would be missing when the worker sizes its KV cache.
    hidden = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"), "")
    command, env = [sys.executable, "-c", text, *arguments], {**os.environ, **hidden}
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
    if MARK not in done.stdout:
        raise ValueError((done.stderr.strip().splitlines() or [f"the probe exited with {done.returncode}"])[-1])
    record: dict[str, Any] = json.loads(done.stdout.rpartition(MARK)[2].partition("\n")[0])
    return record
