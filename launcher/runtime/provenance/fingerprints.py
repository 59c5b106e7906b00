"""Tells one image file or model from another without reading all of it. A copy keeps its fingerprint."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import re
import struct
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

from launcher.runtime.survey.sysfs import names, read

_WHOLE_BYTES = 16 << 20
_SAMPLES, _SAMPLE_BYTES = 64, 64 << 10
_MOST_TABLE_BYTES = 64 << 20
#: Of a squashfs 4 superblock: the magic number, the time of the build, the bytes used, and where the inodes start.
_SUPERBLOCK = struct.Struct("<4s4xI28xQ16xQ")
COMMIT = "[0-9a-f]{40}"

_SNAPSHOT = re.compile(rf"/models--([^/]+)/snapshots/({COMMIT})(?:/|$)")
_MODEL_WHOLE_BYTES = 1 << 20
_MODEL_SAMPLES, _MODEL_SAMPLE_BYTES = 3, 16 << 10
_MOST_FILES = 2000


def identify_file(path: str) -> dict[str, Any]:
    """Return a file's `fingerprint` and `bytes`, and when it was `built` if it says. What is not known is None."""
    try:
        # Opening a pipe would wait for ever.
        if os.path.isfile(path):
            with open(path, "rb") as stream:
                return _identify(stream, os.fstat(stream.fileno()).st_size)
    except (OSError, ValueError):
        pass
    return dict.fromkeys(("fingerprint", "bytes", "built"))


def _identify(stream: BinaryIO, size: int) -> dict[str, Any]:
    magic, built, used, inodes = _SUPERBLOCK.unpack(stream.read(_SUPERBLOCK.size).ljust(_SUPERBLOCK.size, b"\0"))
    is_squashfs = magic == b"hsqs" and inodes < used <= size
    spans = [(0, size)] if size <= _WHOLE_BYTES else samples(size, _SAMPLES, _SAMPLE_BYTES)
    if is_squashfs and size > _WHOLE_BYTES:
        # The tables come last, and have the name, size, time and blocks of every file in the image.
        spans.append((inodes, min(used - inodes, _MOST_TABLE_BYTES)))
    return {
        "fingerprint": fingerprint(stream, size, spans),
        "bytes": size,
        "built": time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(built)) if is_squashfs and built else None,
    }


def samples(size: int, count: int, length: int) -> list[tuple[int, int]]:
    """Return the offsets and lengths of evenly spaced pieces of a file, from its first byte to its last."""
    return [((size - length) * number // (count - 1), length) for number in range(count)]


def fingerprint(stream: BinaryIO, size: int, spans: list[tuple[int, int]]) -> str:
    checksum = hashlib.sha256(f"{size}\n".encode())
    for offset, length in spans:
        stream.seek(offset)
        checksum.update(stream.read(length))
    return checksum.hexdigest()[:16]


def identify_model(model: dict[str, Any]) -> dict[str, Any]:
    """Add `repo`, `revision` and `fingerprint` to a model's record. What is not known is None.

    The record has the model's `name`: a folder, or `hf:REPO`, which is looked for under `ref` in the folder `cache`.
    """
    name, repo, revision = model["name"], None, None
    folder = name if name.startswith("/") else None
    if name.startswith("hf:"):
        repo, ref = name[3:], model.get("ref") or "main"
        home = model.get("cache") and os.path.join(model["cache"], "models--" + repo.replace("/", "--"))
        revision = model.get("held_to") or _commit(ref) or (home and _commit(read(home, "refs", ref))) or None
        folder = os.path.join(home, "snapshots", revision) if home and revision else None
    elif folder and (snapshot := _SNAPSHOT.search(os.path.realpath(folder))):
        repo, revision = snapshot[1].replace("--", "/"), snapshot[2]
    elif folder:
        revision = _downloaded(folder) or _checked_out(os.path.join(folder, ".git"))
    return {**model, "repo": repo, "revision": revision, "fingerprint": _of_files(folder) if folder else None}


def _commit(text: str) -> str | None:
    return text.strip() if re.fullmatch(COMMIT, text.strip()) else None


def _downloaded(folder: str) -> str | None:
    """`hf download --local-dir` notes each file's commit, its etag and the time. The last download counts."""
    notes, found = os.path.join(folder, ".cache", "huggingface", "download"), []
    for name in names(notes)[: 2 * _MOST_FILES]:
        with contextlib.suppress(ValueError):
            if name.endswith(".metadata"):
                commit, _, when = read(notes, name).split()
                found += [(float(when), commit)] if _commit(commit) else []
    return max(found)[1] if found else None


def _checked_out(git: str) -> str | None:
    head = read(git, "HEAD")
    if not head.startswith("ref: "):
        return _commit(head)
    packed = re.search(rf"^({COMMIT}) {re.escape(head[5:])}$", read(git, "packed-refs"), re.MULTILINE)
    return _commit(read(git, head[5:])) or (packed[1] if packed else None)


def _of_files(folder: str) -> str | None:
    """Small files count whole. Of the weights, the size and a few pieces do."""
    lines = []
    try:
        for path in itertools.islice(_files(folder), _MOST_FILES):
            with open(path, "rb") as stream:
                size = os.fstat(stream.fileno()).st_size
                is_small = size <= _MODEL_WHOLE_BYTES
                spans = [(0, size)] if is_small else samples(size, _MODEL_SAMPLES, _MODEL_SAMPLE_BYTES)
                lines.append(f"{os.path.relpath(path, folder)} {fingerprint(stream, size, spans)}")
    except (OSError, ValueError):
        return None
    return hashlib.sha256(os.fsencode("\n".join(lines))).hexdigest()[:16] if lines else None


def _files(folder: str) -> Iterator[str]:
    """Engines load from the top of the folder. Below it, people keep caches and other checkpoints."""
    if os.path.isfile(folder):
        yield folder
    for name in sorted(names(folder)):
        if not (name.startswith(".") or name.endswith(".md")) and os.path.isfile(path := os.path.join(folder, name)):
            yield path
