"""The folder in which a search keeps its journal and its answer."""

import contextlib
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from launcher.diagnostics import refusal
from launcher.files import write_whole

JOURNAL, BEST = "journal.json", "best.yaml"


def save(path: Path, text: str) -> None:
    with writing(path):
        write_whole(path, text.encode("utf-8", "backslashreplace"))


def open_locked(folder: Path) -> tuple[IO[str], bool]:
    """Return a file that keeps others out while it is open, and whether the file system can do that.

    Raises BlockingIOError if another process has it.
    """
    with writing(folder):
        lock = open(folder / ".lock", "a")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise
    except OSError:
        return lock, False
    return lock, True


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        fix = "make room there, or choose another folder with -o"
        raise refusal("output", f"pdctl cannot write {path}: {error.strerror}", fix) from None
