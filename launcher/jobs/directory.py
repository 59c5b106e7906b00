"""A job's output directory as the login node sees it. It may be renamed, deleted, or out of reach for a while."""

import contextlib
import os
import resource
import time
import weakref
from pathlib import Path
from typing import Literal

from launcher.files import OUTAGE_SECONDS, look_again
from launcher.jobs.history import History
from launcher.jobs.metadata import is_same_job, read_metadata
from launcher.runtime.events import parse_events
from launcher.runtime.rundir import RunDir
from launcher.tail import Tail

Presence = Literal["here", "unreachable", "gone"]

#: How often to search the output folder for a directory that is missing.
_SEARCH_SECONDS = 5


class JobDirectory:
    """`run` is where the directory is now, or was last seen."""

    def __init__(self, run: RunDir, is_absent: bool = False) -> None:
        """With `is_absent`, the job has none: whatever is at its path belongs to another."""
        self.run, self._is_absent = run, is_absent
        self.metadata = {} if is_absent else read_metadata(run.metadata) or {}
        self.presence: Presence = "gone" if is_absent else "here"
        self.history = History()
        self._tail = Tail(run.events)
        self._descriptor: int | None = None
        self._device: int | None = None
        self._seen_at = time.monotonic()
        self._next_search = 0.0

    def keep_in_sight(self) -> None:
        """Open the directory, so that it can be found wherever it is renamed to."""
        if self._descriptor is not None:
            return
        with contextlib.suppress(OSError):
            self._device = self.run.path.stat().st_dev
            descriptor = os.open(self.run.path, os.O_RDONLY | os.O_DIRECTORY)
            # The jobs of a large sweep must not use up the descriptors.
            if descriptor > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
                os.close(descriptor)
            else:
                self._descriptor = descriptor
                weakref.finalize(self, os.close, descriptor)

    @property
    def is_lost(self) -> bool:
        """Whether it is no use to wait for the directory."""
        is_overdue = time.monotonic() - self._seen_at > OUTAGE_SECONDS
        return self.presence == "gone" or (self.presence == "unreachable" and is_overdue)

    def note_cancellation(self) -> bool:
        """Leave the file that tells a cancellation by pdctl from one by Slurm. Return whether that could be done."""
        with contextlib.suppress(OSError):
            self.run.cancel_request.touch()
            return True
        return False

    def refresh(self) -> History:
        """Find the directory, and read the events that are new."""
        if self._is_absent:
            return self.history
        try:
            try:
                self._read()
            except OSError:
                if not self._follow_rename():
                    raise
                self._read()
        except OSError as error:
            self.presence = "gone" if self._is_deleted(error) else "unreachable"
        else:
            self.presence, self._seen_at, self._next_search = "here", time.monotonic(), 0.0
            self.metadata = self.metadata or read_metadata(self.run.metadata) or {}
        return self.history

    def _read(self) -> None:
        """Raises OSError unless `history` is now complete."""
        look_again(self.run.metadata).stat()
        try:
            with open(look_again(self.run.events), "rb") as stream:
                size = os.fstat(stream.fileno()).st_size
        except FileNotFoundError:
            # The job has not started, unless the directory went away just now.
            self.run.metadata.stat()
            return
        for lines in iter(self._tail.lines, []):
            self.history.extend(parse_events(lines))
        if self._tail.offset < size:
            # A Tail keeps quiet about errors.
            with open(self.run.events, "rb") as stream:
                stream.seek(self._tail.offset)
                stream.read(1)

    def _follow_rename(self) -> bool:
        places = []
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                places.append(Path(os.readlink(f"/proc/self/fd/{self._descriptor}")))
        # A descriptor does not learn of a rename that another machine made.
        if time.monotonic() >= self._next_search:
            self._next_search = time.monotonic() + _SEARCH_SECONDS
            places += places_with(self.run.path.parent, self.run.job_id)
        for run in (RunDir(place, self.run.job_id) for place in places if place != self.run.path):
            if self.metadata and is_same_job(read_metadata(run.metadata) or {}, self.metadata):
                self.run, self._tail.path = run, run.events
                return True
        return False

    def _is_deleted(self, error: OSError) -> bool:
        """A file system that is not mounted says "no such file" too."""
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            return False
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                own = os.fstat(self._descriptor)
                if not own.st_nlink:
                    return True
                # Either its files were deleted, or something hides it.
                return os.path.exists(self.run.path) and os.path.samestat(own, self.run.path.stat())
        for place in (self.run.path, *self.run.path.parents):
            with contextlib.suppress(OSError):
                return self._device in (None, place.stat().st_dev)
        return False


def places_with(root: Path, job_id: str) -> list[Path]:
    """Return the directories in `root` that have the metadata of a job with this id, whatever their names."""
    with contextlib.suppress(OSError):
        return [place for place in sorted(root.iterdir()) if os.path.isfile(RunDir(place, job_id).metadata)]
    return []
