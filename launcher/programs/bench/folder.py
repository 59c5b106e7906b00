"""The job's `logs/` and a client's standard output, both on a shared file system that may fail for a while.

The folder is opened once and used through its descriptor, so results follow it if it is renamed, and nothing is ever
created at a path that it has left. Errors are waited out. Other tools cannot do either, so they write to the node's own
disk, and their files are copied here afterwards.
"""

from __future__ import annotations

import contextlib
import errno
import io
import json
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, BinaryIO, TypeVar

from launcher.files import OUTAGE_SECONDS, look_again, patiently
from launcher.programs import ProgramError
from launcher.programs.bench.keys import without_key

T = TypeVar("T")

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY
_NOT_OPEN = -1
_BLOCK_BYTES = 1 << 20
_MOST_BYTES = 16 << 20


class ResultsFolder:
    """Names are relative to the folder. Each method raises Unusable once it has failed for `seconds`."""

    def __init__(self, path: Path, seconds: float = OUTAGE_SECONDS) -> None:
        self.path, self._seconds = path, seconds
        self._descriptor, self._inode = _NOT_OPEN, 0
        self._try("", lambda: None)

    def names(self, inside: str = ".") -> list[str]:
        """Return what a folder holds, which is nothing if it does not exist."""

        def listing() -> list[str]:
            # Only a listing of the parent tells a missing folder from an outage.
            if inside != "." and inside not in self._list("."):
                return []
            return self._list(inside)

        return self._try(inside, listing)

    def write(self, name: str, data: bytes) -> None:
        """Replace a file in one step."""
        self._try(name, lambda: self._replace(name, [data]))

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, (json.dumps(value, indent=1) + "\n").encode())

    def copy(self, source: Path, name: str) -> None:
        def replace() -> None:
            with open(source, "rb") as stream:
                # A block ends with a line, so that the key is never split between two.
                self._replace(name, iter(lambda: stream.read(_BLOCK_BYTES) + stream.readline(), b""))

        self._try(name, replace)

    def remove(self, name: str) -> None:
        def unlink() -> None:
            if os.path.basename(name) in self._list(os.path.dirname(name) or "."):
                os.unlink(name, dir_fd=self._descriptor)

        self._try(name, unlink)

    def read_from(self, name: str, offset: int, is_patient: bool = True) -> bytes:
        """Return a file from `offset` on. A negative one counts from its end."""

        def read() -> bytes:
            look_again(self.path / name)
            with self._open(name, "rb") as stream:
                stream.seek(offset if offset >= 0 else max(os.fstat(stream.fileno()).st_size + offset, 0))
                return stream.read()

        return self._try(name, read, is_patient)

    def write_at(self, name: str, offset: int | None, data: bytes | bytearray) -> int:
        """Write at `offset`, or at the file's end, and return where the data ends. A repeat at an offset is safe."""

        def write() -> int:
            self._make_parents(name)
            with open(os.open(name, os.O_WRONLY | os.O_CREAT, 0o666, dir_fd=self._descriptor), "wb") as stream:
                start = stream.seek(0, os.SEEK_END) if offset is None else stream.seek(offset)
                return start + stream.write(data)

        return self._try(name, write)

    @contextlib.contextmanager
    def staged(self, name: str) -> Iterator[Path]:
        """Yield an empty folder on this node. Whatever is in it when the block ends, for any reason, goes to `name`."""
        with tempfile.TemporaryDirectory(prefix="pdctl-files-") as place:
            try:
                yield Path(place)
            finally:
                for path in sorted(Path(place).rglob("*")):
                    if path.is_file():
                        self.copy(path, f"{name}/{path.relative_to(place)}")

    def _try(self, name: str, action: Callable[[], T], is_patient: bool = True) -> T:
        def attempt() -> T:
            if self._descriptor == _NOT_OPEN:
                self._reopen()
            try:
                return action()
            except OSError as error:
                with contextlib.suppress(OSError):
                    if error.errno == errno.ENOENT and not os.fstat(self._descriptor).st_nlink:
                        fix = "leave a job's output folder in place until the job has ended"
                        message = f"{self.path} was deleted, so the results have nowhere to go"
                        raise ProgramError(message, fix) from error
                # A descriptor does not survive a remount.
                with contextlib.suppress(OSError):
                    self._reopen()
                raise

        try:
            return patiently(attempt, self._seconds if is_patient else 0)
        except OSError as error:
            message = f"{self.path / name} cannot be used: {error.strerror or error}"
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                fix = "free some space, or choose another folder with -o"
                raise ProgramError(message, fix, (), "disk_full") from error
            raise ProgramError(message, "check the output folder's file system, or choose another with -o") from error

    def _reopen(self) -> None:
        """Open the path, unless it now leads to some other folder."""
        unwanted = os.open(self.path, _DIRECTORY)
        try:
            inode = os.fstat(unwanted).st_ino
            if self._descriptor == _NOT_OPEN or inode == self._inode:
                self._descriptor, self._inode, unwanted = unwanted, inode, self._descriptor
        finally:
            if unwanted != _NOT_OPEN:
                os.close(unwanted)

    def _open(self, name: str, mode: str) -> BinaryIO:
        def opener(path: str, flags: int) -> int:
            return os.open(path, flags, 0o666, dir_fd=self._descriptor)

        return open(name, mode, opener=opener)  # type: ignore[return-value]

    def _list(self, name: str) -> list[str]:
        descriptor = os.open(name, _DIRECTORY, dir_fd=self._descriptor)
        try:
            return sorted(os.listdir(descriptor))
        finally:
            os.close(descriptor)

    def _make_parents(self, name: str) -> None:
        for parent in list(PurePath(name).parents)[-2::-1]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(parent, dir_fd=self._descriptor)

    def _replace(self, name: str, blocks: Iterable[bytes]) -> None:
        self._make_parents(name)
        draft = str(PurePath(name).with_name(f".pdctl-{os.urandom(4).hex()}"))
        try:
            with self._open(draft, "xb") as stream:
                stream.writelines(map(without_key, blocks))
            os.replace(draft, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft, dir_fd=self._descriptor)


class Appended:
    """A file of samples in the job's `logs/`. What cannot be written now waits in `unwritten`, and nothing raises."""

    def __init__(self, logs: Path, name: str) -> None:
        self._logs, self._name = logs, name
        self._folder: ResultsFolder | None = None
        self.size: int | None = None
        self.unwritten = bytearray()

    def flush(self) -> None:
        with contextlib.suppress(ProgramError):
            self._folder = self._folder or ResultsFolder(self._logs, seconds=0)
            if self.size is None:
                self.size = self._folder.write_at(self._name, None, b"")
            if self.unwritten:
                self.size = self._folder.write_at(self._name, self.size, self.unwritten)
                self.unwritten.clear()


class Backlog(io.RawIOBase):
    """Appends to a descriptor. What cannot be written now is kept, and goes out before the next write."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._unwritten = bytearray()
        self._lock = threading.RLock()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        with self._lock:
            self._unwritten += without_key(bytes(data))
            with contextlib.suppress(OSError):
                self.catch_up()
            # The newest lines are kept, since the cause of a failure is among them.
            del self._unwritten[:-_MOST_BYTES]
        return len(data)

    def catch_up(self) -> None:
        """Write what is kept. Raises OSError."""
        # A pipe whose reader has gone does not come back, so that is not worth another try.
        with self._lock, contextlib.suppress(BrokenPipeError):
            while self._unwritten:
                del self._unwritten[: os.write(self._descriptor, self._unwritten)]


@contextlib.contextmanager
def patient_output(seconds: float = OUTAGE_SECONDS) -> Iterator[None]:
    """Let nothing that the block prints raise. Afterwards, wait up to `seconds` for the log to take the rest."""
    backlog = Backlog(sys.stdout.fileno())
    text = io.TextIOWrapper(backlog, "utf-8", "replace", line_buffering=True)  # type: ignore[type-var]
    try:
        with contextlib.redirect_stdout(text):
            yield
    finally:
        text.flush()
        with contextlib.suppress(OSError):
            patiently(backlog.catch_up, seconds)
