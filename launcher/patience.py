"""Rides out a shared file system that fails for a while. Runs on nodes: standard library only."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from typing import TypeVar

#: How long a job waits for its file system or for slurmctld to come back.
OUTAGE_SECONDS = 360.0
#: Waiting does not mend these.
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.ENAMETOOLONG, errno.EISDIR, errno.ENOTDIR, errno.EFBIG)

T = TypeVar("T")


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
