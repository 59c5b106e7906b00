"""Tells one image file from another without reading all of it. A copy keeps its fingerprint, and a rebuild does not."""

from __future__ import annotations

import hashlib
import os
import struct
import time
from typing import Any, BinaryIO

_WHOLE_BYTES = 16 << 20
_SAMPLES, _SAMPLE_BYTES = 64, 64 << 10
_MOST_TABLE_BYTES = 64 << 20
#: Of a squashfs 4 superblock: the magic number, the time of the build, the bytes used, and where the inodes start.
_SUPERBLOCK = struct.Struct("<4s4xI28xQ16xQ")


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
