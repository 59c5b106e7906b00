"""Installs Dynamo in a step's container: a release, staged wheels, or a build of one commit."""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

#: What srtctl installs when a recipe names no version.
DEFAULT_VERSION = "0.8.0"
_PACKAGES = ("ai-dynamo-runtime", "ai-dynamo")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="install")
    for name in ("version", "wheel", "git", "rev"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--patch", action="append", default=[])
    parser.add_argument("--cache", type=Path, default=Path("/configs/dynamo-wheels"))
    args = parser.parse_args(argv)
    wanted = args.version or args.wheel
    try:
        if args.git:
            _pip("install", "--force-reinstall", "--no-deps", *(wheels := _built(args)))
            _pip("install", *wheels)
        elif _installed() and wanted in (None, _installed()):
            print(f"pdctl: the image has Dynamo {_installed()}")
        else:
            staged = ["--find-links", str(args.cache)] if args.cache.is_dir() else []
            _pip("install", *staged, *(f"{name}=={wanted or DEFAULT_VERSION}" for name in _PACKAGES))
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"pdctl: Dynamo could not be installed: {error}", file=sys.stderr)
        return 1
    return 0


def _installed() -> str | None:
    try:
        return importlib.metadata.version("ai-dynamo")
    except importlib.metadata.PackageNotFoundError:
        return None


def _pip(*args: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "pip", *args], check=True, env={**os.environ, "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    )


def _built(args: argparse.Namespace) -> list[str]:
    """Return the wheels of a commit, which the first step to ask builds for all."""
    revision = args.rev + (os.environ.get("SLURM_JOB_ID", "") if args.rev == "HEAD" else "")
    key = hashlib.sha256(repr((args.git, revision, args.patch, os.uname().machine, sys.version_info[:2])).encode())
    folder = args.cache / f"built-{key.hexdigest()[:16]}"
    args.cache.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        if not folder.is_dir():
            with tempfile.TemporaryDirectory() as source:
                for command in (
                    ["init", "-q"],
                    ["fetch", "--depth=1", "--", args.git, args.rev],
                    ["checkout", "FETCH_HEAD"],
                ):
                    subprocess.run(["git", "-C", source, *command], check=True)
                partial = f"{folder}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                _pip("wheel", "--no-deps", "--wheel-dir", partial, f"{source}/lib/bindings/python", source)
                os.rename(partial, folder)
    return sorted(map(str, folder.glob("*.whl")))
