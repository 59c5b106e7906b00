"""Stops a job's processes: SIGTERM, time to finish, then SIGKILL."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

from launcher.runtime.supervise.child import Child
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.wakeup import Wakeup

_KILL_SECONDS = 10.0
#: SGLang's other nodes only log SIGTERM, and wait for the first node, which has gone by then.
_FOLLOWER_SECONDS = 2.0


def stop_group(group: Sequence[Child], spawner: Spawner, wakeup: Wakeup, seconds: float, patience: int) -> None:
    """Stop processes side by side. More than `patience` requests to end cut the waiting short."""
    running = [child for child in group if child.handle.poll() is None]

    def hurried() -> bool:
        return wakeup.requests > patience

    if seconds > 0 and not hurried():
        spawner.terminate({child.name: child.handle for child in running})
        start = time.monotonic()
        limit = min(seconds, max((child.process.stop_seconds for child in running), default=0))
        leaders = [child for child in running if child.process.worker in ("", child.name)]
        wait_for(leaders, wakeup, start + limit, hurried)
        wait_for(running, wakeup, min(start + limit, time.monotonic() + _FOLLOWER_SECONDS), hurried)
    # Also for those that have exited: their children may not have.
    spawner.kill({child.name: child.handle for child in group if not child.gone})
    wait_for(running, wakeup, time.monotonic() + _KILL_SECONDS)
    for child in group:
        child.handle.kill()
        child.retire()


def wait_for(children: Sequence[Child], wakeup: Wakeup, deadline: float, hurried: Callable[[], bool] = bool) -> None:
    while any(child.handle.poll() is None for child in children) and time.monotonic() < deadline and not hurried():
        wakeup.sleep(min(0.25, deadline - time.monotonic()))
