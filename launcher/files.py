"""Replaces a file in one step, so that no reader sees half of it and a full disk leaves the old one.

This module runs on nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(
    path: Path, draft_name: str | None = None, mode: int = 0o666, makes_folder: bool = True
) -> Iterator[Path]:
    """Yield an empty file beside `path`, which replaces `path` if the block ends without an error.

    Give a `draft_name` for a large file with one writer: a later attempt then reuses what a killed one left behind.
    """
    if makes_folder:
        path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(draft_name or f".pdctl-{os.urandom(4).hex()}")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(mode, exist_ok=False)
        yield draft
        os.replace(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_whole(path: Path, data: bytes, makes_folder: bool = True) -> None:
    with replacing(path, makes_folder=makes_folder) as draft:
        draft.write_bytes(data)
