"""Tells an output directory that was renamed or deleted from one that is out of reach for a while."""

from __future__ import annotations

import contextlib
import errno
import os
import re
from pathlib import Path

from launcher.files import OUTAGE_SECONDS, may_pass
from launcher.holes import Ref, Text, cat, map_texts, parts_of
from launcher.runtime.diagnose import Cause
from launcher.steps import Step


class HeldDirectory:
    """Holds the directory open, which keeps it within reach under any name."""

    def __init__(self, path: Path) -> None:
        self.first_path = path
        #: Its name now, by which steps reach it.
        self.path = path
        self.is_reachable, self.is_deleted = True, False
        self._held = Path(f"/proc/self/fd/{os.open(path, os.O_RDONLY | os.O_DIRECTORY)}")
        self._device = os.stat(path).st_dev

    @property
    def for_us(self) -> Path:
        """The name under which this process is likeliest to reach it."""
        return self.path if self.is_reachable else self._held

    def look(self) -> None:
        self.is_reachable, self.is_deleted = os.path.isdir(self.path / "logs"), False
        if self.is_reachable:
            return
        try:
            os.stat(self._held / "logs")
            name = Path(os.readlink(self._held))
        except OSError as error:
            self.is_deleted = error.errno == errno.ENOENT or (error.errno == errno.ESTALE and self._is_known_absent())
            return
        if os.path.isdir(name / "logs"):
            self.path, self.is_reachable = name, True

    def explains(self, error: OSError) -> bool:
        """Whether an error that a file in the directory has just given may pass."""
        path = self.path
        self.look()
        if not self.is_reachable or self.path != path:
            return True
        # With the directory in its place, these are about the file's own name.
        return may_pass(error) and error.errno not in (errno.ENOENT, errno.EEXIST)

    def renamed_in(self, process: Step) -> Step:
        """Return a process whose command, variables and mounts name the directory as it is called now."""
        if self.path == self.first_path:
            return process
        old = re.compile(re.escape(str(self.first_path)) + r"(?![\w.-])")

        def rename(part: str | Ref) -> Text:
            return old.sub(lambda match: str(self.path), part) if isinstance(part, str) else part

        return map_texts(process, lambda text: cat(*map(rename, parts_of(text))))

    def _is_known_absent(self) -> bool:
        """On NFS a deleted directory is stale, as all is in an outage. But then its parent can still be listed."""
        for path in (self.path, *self.path.parents):
            with contextlib.suppress(OSError):
                if os.stat(path.parent).st_dev == self._device:
                    return path.name not in os.listdir(path.parent)
        return False

    def cause(self) -> Cause:
        if self.is_deleted:
            fix = "launch the job again, and cancel a job before you delete its directory"
            return Cause("output_deleted", f"{self.path} was deleted, so the job's results cannot be kept", fix)
        message = f"{self.path} has been out of reach for {OUTAGE_SECONDS / 60:.0f} minutes"
        return Cause("output_unreachable", message, "have the file system checked, and launch the job again")
