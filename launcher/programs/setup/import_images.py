"""Imports registries' images with enroot, each into a file that is named after its digest, and reports on each.

An import goes into a draft of its own, which is renamed when it is whole. So two imports at once, or one that is
killed, never leave half an image under a digest's name, even on a file system with no locks.
"""

from __future__ import annotations

import argparse
import contextlib
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

from launcher.files import look_again, replacing
from launcher.programs.setup.once import locked
from launcher.step_io import report

_DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
#: A draft that has not been written to for this long belongs to an import that was killed.
_ABANDONED_SECONDS = 24 * 3600


class ImportFailed(Exception):
    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="import_images")
    parser.add_argument("--into", type=Path, required=True)
    parser.add_argument("--arch", default=platform.machine())
    parser.add_argument("images", type=json.loads, help="a list of [name, repository, tag, the tag's digest if known]")
    args = parser.parse_args(argv)
    status = 0
    for name, repository, tag, tag_digest in args.images:
        try:
            digest, is_new = _fetch(repository, tag, tag_digest, args.into / args.arch)
            report("result", f"{name} is {digest}", name=name, arch=args.arch, digest=digest, is_new=is_new)
        except (ImportFailed, OSError) as error:
            report("cause", str(error), name=name, kind=getattr(error, "kind", "files"))
            status = 1
    return status


def _fetch(repository: str, tag: str, tag_digest: str, folder: Path) -> tuple[str, bool]:
    """Return the image's digest, and whether it had to be imported."""
    if not shutil.which("enroot"):
        raise ImportFailed("no_enroot", f"{platform.node()} has no enroot on its PATH")
    folder.mkdir(parents=True, exist_ok=True)
    for draft in folder.glob(".*.draft"):
        with contextlib.suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()
    digest = _digest_of(f"docker://{repository}:{tag}", folder.name) or tag_digest
    if not digest:
        return _import_by_content(f"docker://{repository}:{tag}", folder), True
    file = folder / f"{digest.replace(':', '-')}.sqsh"
    if look_again(file).is_file():
        return digest, False
    with locked(folder / f".{file.stem}.lock"):
        if look_again(file).is_file():
            return digest, False
        try:
            with replacing(file, f".{file.stem}.{os.urandom(4).hex()}.draft") as draft:
                # By digest, since the tag may move meanwhile. Every release of enroot takes one in the tag's place.
                _import(f"docker://{repository}:{digest}", draft)
                if look_again(file).is_file():
                    raise FileExistsError  # A job may already be reading it.
        except (ImportFailed, OSError):
            # With no locks, another import may have finished first, and removed this one's draft.
            if not look_again(file).is_file():
                raise
        for draft in folder.glob(f".{file.stem}.*.draft"):
            with contextlib.suppress(OSError):
                draft.unlink()
    return digest, True


def _digest_of(uri: str, arch: str) -> str | None:
    """Return None if enroot is older than 4.0, and has no such command."""
    done = _enroot("digest", "--arch", arch, uri)
    if done.returncode and "Usage:" in done.stdout:
        return None
    found = _DIGEST.fullmatch(done.stdout.strip())
    if done.returncode or not found:
        raise _failure(done)
    return found[0]


def _import_by_content(uri: str, folder: Path) -> str:
    """Import an image whose digest cannot be asked for, and name it after the sum of its file."""
    unnamed = folder / f".{os.urandom(4).hex()}.draft"
    try:
        _import(uri, unnamed)
        checksum = hashlib.sha256()
        with open(unnamed, "rb") as stream:
            while block := stream.read(1 << 22):
                checksum.update(block)
        file = folder / f"file-{checksum.hexdigest()}.sqsh"
        if not look_again(file).is_file():
            with replacing(file) as draft:
                unnamed.rename(draft)
    finally:
        unnamed.unlink(missing_ok=True)
    return f"file:{checksum.hexdigest()}"


def _import(uri: str, draft: Path) -> None:
    draft.unlink(missing_ok=True)  # enroot refuses to write over a file.
    done = _enroot("import", "--arch", draft.parent.name, "--output", str(draft), uri)
    if done.returncode:
        raise _failure(done)
    # enroot only warns of this, and the job would end with "Exec format error".
    if found := re.search(r"architecture doesn't match.*: (\w+) != (\w+)", done.stderr):
        raise ImportFailed("architecture", f"it is built for {found[1]}, and the nodes are {found[2]}")
    with open(draft, "rb") as stream:
        os.fsync(stream.fileno())


def _enroot(*words: str) -> subprocess.CompletedProcess[str]:
    """Slurm sends SIGTERM to enroot too, which then removes its unpacked layers. Ending first would cut that short."""
    signals: list[int] = []
    before = signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    command = ["enroot", *words]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    signal.signal(signal.SIGTERM, before)
    if signals:
        raise SystemExit(128 + signals[0])
    return done


def _failure(done: subprocess.CompletedProcess[str]) -> ImportFailed:
    # Where a registry takes passwords and no tokens, enroot ends without a word of error.
    if done.stderr.rstrip().rpartition("\n")[2].startswith("[INFO] Authenticating with user"):
        return ImportFailed("login", "its registry refused the login")
    lines = [line for line in done.stderr.splitlines() if line.strip() and not line.startswith("[INFO]")]
    said = " ".join(" ".join(lines[-4:]).split()) or f"it ended with status {done.returncode}"
    status = re.search(r"error code: (40[134])", done.stderr)
    kind = "other" if not status else "missing" if status[1] == "404" else "login"
    return ImportFailed(kind, f"enroot failed: {said}")
