"""Finds out whether a node has died. Slurm takes `SlurmdTimeout`, by default five minutes, to say so.

Until then only the effects show: requests that fail, a worker that is silent, a benchmark that is invalid.
"""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Mapping, Sequence

from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.signatures import BY_KIND
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.steps import Step

#: What a node's death looks like from the other nodes, beside the signatures that may be effects.
_EFFECTS = (
    *("invalid_benchmark", "not_serving", "process_exited", "unknown", "startup_timeout"),
    *("unresponsive", "stalled", "worker_unregistered"),
)
#: How long to wait for the first node's answer, and then for the others'.
_SECONDS = 12


def with_lost_nodes(
    cause: Cause, pings: Sequence[Step], spawner: Spawner, env: Mapping[str, str], wakeup: Wakeup
) -> Cause:
    """Return the death of a node in place of a cause that may be its effect, if one has died."""
    may_be_effect = cause.kind in _EFFECTS or (cause.kind in BY_KIND and BY_KIND[cause.kind].may_be_effect)
    silent = ""
    # A supervisor that can start no process must still give the cause that it has.
    with contextlib.suppress(OSError):
        silent = ",".join(_silent_hosts(pings, spawner, env, wakeup)) if may_be_effect else ""
    if not silent:
        return cause
    message = f"{silent} no longer starts a step, while the job's other nodes do"
    return Cause("node_lost", message, BY_KIND["node_lost"].fix, None, silent, (f"then {cause.message}",))


def _silent_hosts(pings: Sequence[Step], spawner: Spawner, env: Mapping[str, str], wakeup: Wakeup) -> list[str]:
    """If no node answers, then the controller is away or the job is ending, and none is to blame."""
    quiet = subprocess.DEVNULL
    calls = {
        spawner.hosts[ping.node]: subprocess.Popen(
            spawner.command(ping), stdin=quiet, stdout=quiet, stderr=quiet, env=env
        )
        for ping in pings
    }
    deadline, has_answer = time.monotonic() + _SECONDS, False
    while None in (statuses := [call.poll() for call in calls.values()]):
        if 0 in statuses and not has_answer:
            deadline, has_answer = time.monotonic() + _SECONDS, True
        if wakeup.requests or time.monotonic() >= deadline:
            break
        wakeup.sleep(0.05)
    for call in calls.values():
        call.kill()
        call.wait()
    silent = [host for host, status in zip(calls, statuses) if status != 0]
    return [] if wakeup.requests or 0 not in statuses or spawner.own_host in silent else silent
