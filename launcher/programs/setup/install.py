"""Installs Dynamo in a step's container: a release, staged wheels, or a build of one commit.

Wheels are fetched or built once, into a cache that all nodes and jobs share. They are installed once in each
container, by the first of its steps, while the others wait.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from launcher.programs.setup.checkout import commit_of, fetch
from launcher.programs.setup.once import locked, made_once

#: What srtctl installs when a recipe names no version.
DEFAULT_VERSION = "0.8.0"
#: The newest release of each engine that the default was made for.
DEFAULT_ENGINES = {"sglang": "0.5.6", "vllm": "0.12.0", "tensorrt-llm": "1.2.0"}
PACKAGES = ("ai-dynamo-runtime", "ai-dynamo")
#: Dynamo's nightly builds are published here alone.
NIGHTLY_INDEX = "https://pypi.nvidia.com"
_BINDINGS = "lib/bindings/python"


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="install")
    for name in ("version", "wheel", "git", "rev"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--patch", action="append", default=[], help="a line that replaces a crate's in Cargo.toml")
    parser.add_argument("--no-default", action="store_true", help="the workers cannot start with the default release")
    parser.add_argument("--cache", type=Path, default=Path("/configs/dynamo-wheels"))
    parser.add_argument("--staged", type=Path, default=Path("/srtctl-wheels"))
    about = "where a job keeps --rev's commit"
    parser.add_argument("--pin", type=Path, default=Path("/logs/dynamo-commit"), help=about)
    args = parser.parse_args(argv)
    # The record is kept beside the packages, so that it is shared by exactly the steps that share them.
    done = Path(sys.prefix, ".pdctl-dynamo")
    request = repr((args.version, args.wheel, args.git, args.rev, args.patch, os.environ.get("SLURM_JOB_ID")))
    try:
        with locked(done.with_suffix(".lock")):
            if not (done.is_file() and done.read_text() == request):
                (_from_source if args.git else _release)(args)
                if os.access(done.parent, os.W_OK):
                    done.write_text(request)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        # The failed command is not shown, as it may hold a repository's password. It has printed its own error.
        reason = "see above" if isinstance(error, subprocess.CalledProcessError) else error
        print(f"pdctl: Dynamo could not be installed: {reason}", file=sys.stderr)
        return 1
    return 0


def _release(args: argparse.Namespace) -> None:
    wanted, present = args.version or args.wheel, list(map(_installed, PACKAGES))
    if all(version and wanted in (None, version) for version in present):
        print(f"pdctl: the image has Dynamo {present[1]}")
        return
    if args.no_default and not wanted:
        reason = f"the image has none, and the default, {DEFAULT_VERSION}, refuses the workers' flags"
        raise ValueError(f"{reason}; name a version in the recipe's dynamo.source.pypi")
    version = wanted or DEFAULT_VERSION
    for engine, newest in () if wanted else DEFAULT_ENGINES.items():
        if is_newer(found := _installed(engine) or "", newest):
            what = f"installing Dynamo {version}, which was made for {engine} {newest}, beside {found}"
            print(f"pdctl: warning: {what}; name a newer Dynamo in the recipe's dynamo.source.pypi", flush=True)
    pins = [f"{name}=={version}" for name in PACKAGES]
    links = [f"--find-links={folder}" for folder in (args.staged, args.cache) if folder.is_dir()]
    index = [] if "PIP_EXTRA_INDEX_URL" in os.environ else [f"--extra-index-url={NIGHTLY_INDEX}"]

    def download(folder: Path) -> None:
        command = ["download", "--no-deps", "--only-binary=:all:", f"--dest={folder}", *links, *pins]
        # A node with no network would spend minutes on an index that it does not need.
        if not (links and _pip(*command, "--no-index", check=False)):
            _pip(*command, *index)

    wheels = _wheels(made_once(_entry(args, f"release-{version}"), download))
    # A nightly goes into an image that was built for it, and must leave the image's other packages alone.
    _pip("install", *(["--no-deps", "--no-index"] if args.wheel else [*links, *index]), *wheels)


def is_newer(version: str, other: str) -> bool:
    return [int(n) for n in re.findall("[0-9]+", version)[:3]] > [int(n) for n in other.split(".")]


def _from_source(args: argparse.Namespace) -> None:
    commit = args.rev
    if not re.fullmatch("[0-9a-f]{7,40}", commit):
        # A branch may move while the job starts, and all its workers must get the same code.
        pin = made_once(args.pin, lambda folder: _write(folder / "commit", commit_of(args.git, args.rev)))
        commit = (pin / "commit").read_text()
    print(f"pdctl: installing Dynamo at {commit}", flush=True)
    theirs = args.cache / commit
    runtime = [str(path) for path in theirs.glob(f"ai_dynamo_runtime-*{platform.machine()}.whl")]
    with tempfile.TemporaryDirectory() as scratch:
        if not args.patch and runtime and (theirs / ".complete").exists():
            # srtctl has built this commit, and keeps the Python half as its source.
            subprocess.run(["tar", "-xzf", str(theirs / "dynamo-src.tar.gz"), "-C", scratch], check=True)
            _pip("wheel", "--no-deps", f"--wheel-dir={scratch}", f"{scratch}/dynamo")
            wheels = [runtime[0], *_wheels(Path(scratch))]
        else:
            digest = hashlib.sha256(repr(args.patch).encode()).hexdigest()[:8]
            entry = _entry(args, f"commit-{commit}" + (f"-patch-{digest}" if args.patch else ""))
            wheels = _wheels(made_once(entry, lambda folder: _build(args, commit, Path(scratch), folder)))
        # Commits share version numbers, so pip would take the image's own for this one.
        _pip("install", "--force-reinstall", "--no-deps", "--no-index", *wheels)
        _pip("install", *wheels)


def _build(args: argparse.Namespace, commit: str, source: Path, wheels: Path) -> None:
    _get_tools()
    fetch(args.git, commit, source)
    for patch in args.patch:
        _replace_crate(source, patch)
    os.environ["RUSTFLAGS"] = os.environ.get("RUSTFLAGS", "") + " -C target-cpu=native --cfg tokio_unstable"
    _pip("wheel", "--no-deps", f"--wheel-dir={wheels}", str(source / _BINDINGS), str(source))


def _replace_crate(source: Path, patch: str) -> None:
    crate = patch.partition("=")[0].strip()
    declaration = re.compile(rf"^{re.escape(crate)}[ \t]*=.*$", re.MULTILINE)
    manifests = [path for path in source.rglob("Cargo.toml") if declaration.search(path.read_text(encoding="utf-8"))]
    if not manifests:
        raise ValueError(f"no Cargo.toml declares {crate}, which the recipe patches")
    for path in manifests:
        _write(path, declaration.sub(lambda match: patch, path.read_text(encoding="utf-8")))


def _get_tools() -> None:
    os.environ["PATH"] = os.environ.get("PATH", os.defpath) + os.pathsep + os.path.expanduser("~/.cargo/bin")
    has_clang = any(any(Path("/usr/lib").glob(pattern)) for pattern in ("llvm-*/lib/libclang.so", "*/libclang.so"))
    if not (has_clang and all(map(shutil.which, ("git", "protoc", "curl")))) and shutil.which("apt-get"):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        packages = ["git", "curl", "libclang-dev", "protobuf-compiler"]
        env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
        subprocess.run(["apt-get", "install", "-y", "-qq", *packages], check=True, env=env)
    if not shutil.which("cargo"):
        curl = ["curl", "--proto", "=https", "-fsS", "https://sh.rustup.rs"]
        fetched = subprocess.run(curl, stdout=subprocess.PIPE, check=True)
        subprocess.run(["sh", "-s", "--", "-y", "--profile=minimal"], input=fetched.stdout, check=True)


def _entry(args: argparse.Namespace, name: str) -> Path:
    """Return where the wheels for this machine and interpreter are kept: in the cache, unless that is read-only."""
    name = re.sub(r"[^\w.+-]", "_", f"{name}-{platform.machine()}-{sys.implementation.cache_tag}")
    cache: Path = args.cache
    usable = (cache / name).is_dir() or os.access(cache if cache.is_dir() else cache.parent, os.W_OK)
    return (cache if usable else Path(tempfile.mkdtemp())) / name


def _wheels(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*.whl")))


def _write(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8")


def _installed(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _pip(*args: str, check: bool = True) -> bool:
    # As variables, these are ignored by a pip that is too old to know them.
    env = {**os.environ, "PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    quiet = None if check else subprocess.DEVNULL
    return not subprocess.run([*_pip_command(), *args], check=check, env=env, stderr=quiet).returncode


def _pip_command() -> list[str]:
    if _installed("pip"):
        return [sys.executable, "-m", "pip"]
    # An environment that uv made has no pip, but the image's own can work on it.
    return [shutil.which("pip3") or "pip", "--python", sys.executable]
