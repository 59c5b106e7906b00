"""Files: replacing one in one step, waiting out a shared file system's errors, and finding those that pdctl ships.

This module runs on nodes: standard library only, Python 3.9.
"""

from __future__ import annotations

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

#: How long a job waits for its file system or for slurmctld to come back.
OUTAGE_SECONDS = 360.0
#: Waiting does not mend these.
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EFBIG)

T = TypeVar("T")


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
        with contextlib.suppress(OSError):
            close(draft, ~path.stat().st_mode & 0o077)


def look_again(path: Path) -> Path:
    """Return `path`, once this machine has dropped what it remembers of a file that another machine writes.

    For 30 s or more, an NFS client remembers that a file is missing, and its size and time. It asks its server again
    when the folder or the file is opened. A `stat` of either is not enough.
    """
    with contextlib.suppress(OSError, ValueError):
        if path != path.parent and not path.parent.is_dir():
            look_again(path.parent)
        os.close(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY))
        if path.is_file():
            os.close(os.open(path, os.O_RDONLY))
    return path


def close(path: Path, bits: int) -> None:
    """Take permission bits away."""
    if (mode := path.stat().st_mode) & bits:
        path.chmod(mode & 0o7777 & ~bits)


def may_pass(error: OSError) -> bool:
    """An outage shows as EIO or ESTALE, and while nothing is mounted, as a missing or read-only folder."""
    return error.errno not in _LASTING


def patiently(
    action: Callable[[], T],
    seconds: float = OUTAGE_SECONDS,
    sleep: Callable[[float], None] = time.sleep,
    is_passing: Callable[[OSError], bool] = may_pass,
) -> T:
    """Return what `action` does, trying again for `seconds` while it raises an OSError that may pass."""
    waited, pause = 0.0, 0.1
    while True:
        try:
            return action()
        except OSError as error:
            if waited >= seconds or not is_passing(error):
                raise
        sleep(pause)
        waited, pause = waited + pause, min(pause * 2, 2.0)


def shipped(folder: str) -> Path:
    """Return the `recipes` or `slurm` folder."""
    package = Path(__file__).parent
    in_wheel = package / "_shipped" / folder
    return in_wheel if in_wheel.is_dir() else package.parent / folder
