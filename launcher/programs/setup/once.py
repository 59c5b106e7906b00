"""Doing once what several nodes or jobs may ask for at the same time."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from launcher.files import look_again


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that ends with this process. Some file systems have no locks, so be correct without it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            fcntl.flock(stack.enter_context(open(path, "a")), fcntl.LOCK_EX)
        yield


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Return `folder`, which `make` fills if no one has. It appears whole or not at all."""
    if look_again(folder).is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with locked(folder.parent / f".{folder.name}.lock"):
        if look_again(folder).is_dir():
            return folder
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as parent:
            partial = Path(parent, "partial")
            partial.mkdir()
            make(partial)
            try:
                os.rename(partial, folder)
            except OSError:
                if not look_again(folder).is_dir():
                    raise
                shutil.rmtree(partial)
    return folder
