"""Programs that prepare a node or a container: they fetch, copy and install."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

#: The version of a record's file.
FORMAT = 1


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with this process. Some file systems have no locks, so be correct without it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(open(path, "a")), fcntl.LOCK_EX)
        yield


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Return `folder`, which `make` fills if no one has. It appears whole or not at all."""
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent / f".{folder.name}.lock"):
        if folder.is_dir():
            return folder
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as parent:
            partial = Path(parent, "partial")
            partial.mkdir()
            make(partial)
            try:
                os.rename(partial, folder)
            except OSError:
                if not folder.is_dir():
                    raise
                shutil.rmtree(partial)
    return folder


def covers(mounts: Iterable[str], folders: Collection[str]) -> bool:
    """Whether a mount is on, above or inside one of the folders."""
    pairs = ((f"{os.path.normpath(mount)}/", f"{folder}/") for mount in mounts for folder in folders)
    return any(mount.startswith(folder) or folder.startswith(mount) for mount, folder in pairs)
