"""Finds the failure that caused the others.

The first process seen to fail is often not the cause: a worker exits when a frozen etcd lets its lease lapse, and a
rank dies when its peer runs out of memory. So the supervisor keeps Suspects, processes that its watchers have found
frozen, silent or stalled, and looks at them and at the other logs before it settles on a cause.
"""

from __future__ import annotations

import contextlib
import io
import math
import os
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from launcher.plan import Watch
from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.finding import Finding, Weight
from launcher.runtime.diagnose.logscan import scan, scan_file
from launcher.runtime.diagnose.settings import Settings
from launcher.runtime.diagnose.signatures import BY_KIND
from launcher.runtime.supervise.child import Child
from launcher.values import Value, replace

#: What a process can be suspected of, the most direct evidence first, and the fix for each.
SUSPICIONS = {
    "rdma_port_down": "have the node's links repaired, or exclude it; if the port is up, restart the workers",
    "frozen": "find what stopped it: a debugger, a profiler or a signal",
    "unresponsive": "look at its log and its node; if it was only busy, raise health_check.stall_seconds",
    "stalled": "look at its log; if a request can take this long without a token, raise health_check.stall_seconds",
    "worker_unregistered": "read its log, and etcd's in infra.out",
}
#: A process that has not answered for less than this may only be busy.
_SILENT_SECONDS = 5
#: A link that flaps is back within this time.
_PORT_SECONDS = 30
#: A process that a suspension has cut off from its peers takes this long at most to notice and exit.
_AFTER_SUSPENSION_SECONDS = 30
#: A cause is near the end of a log, and the job's nodes wait while it is looked for.
_LOG_BYTES = 4 << 20
#: The roles besides the workers that a request passes through.
_ON_THE_WAY = ("frontend", "nats")


class Suspect(Value):
    culprit: str
    kind: str
    message: str
    #: When the suspicion began, and when the process did, on the clock of `time.monotonic`.
    since: float
    started: float
    #: The node that it concerns, if the process has several.
    node: str = ""
    #: The watcher that reported it, and that alone can clear it.
    reporter: str = ""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.since

    def cause(self, child: Child) -> Cause:
        message = f"{self.message} for {self.seconds:.0f} s"
        return Cause(self.kind, message, SUSPICIONS[self.kind], child.name, self.node or child.node)


class Suspension(Value):
    """The last time that the whole job was stopped."""

    ended: float
    seconds: float

    def explains(self, failed: Child) -> bool:
        """Whether a service has exited just after it."""
        has_exited = not failed.process.is_task and failed.handle.returncode is not None
        return has_exited and time.monotonic() - self.ended < _AFTER_SUSPENSION_SECONDS

    def cause(self, seen: Cause) -> Cause:
        message = f"the job was suspended for {self.seconds:.0f} s, and then {seen.message}"
        fix = "Dynamo's workers exit when their leases in etcd lapse, which takes 10 s; launch the job again, in a"
        fix += " partition or QOS that does not suspend jobs"
        return Cause("suspended", message, fix, seen.process, seen.node, seen.evidence)


def likeliest(suspects: Iterable[Suspect]) -> Suspect | None:
    """Return the suspect that best explains the others. Of two silent ones, the later may wait for the earlier."""
    credible = [s for s in suspects if s.kind != "unresponsive" or s.seconds >= _SILENT_SECONDS]
    return min(credible, key=lambda s: (list(SUSPICIONS).index(s.kind), s.started), default=None)


def root_cause(
    seen: Cause,
    failed: Child,
    children: Mapping[str, Child],
    suspects: Iterable[Suspect],
    output: Path,
    settings: str = "",
) -> Cause:
    """Return the cause behind `seen`, which is how `failed` was seen to fail. `settings` are the Plan's."""
    if is_full(output):
        return replace(disk_full(output), evidence=(seen.message,))
    if seen.kind in SUSPICIONS:
        return seen
    if cut_off := likeliest(s for s in suspects if s.kind == "rdma_port_down"):
        return replace(cut_off.cause(children[cut_off.culprit]), evidence=(f"then {seen.message}",))
    suspect = likeliest(s for s in suspects if s.kind in ("frozen", "unresponsive") and s.culprit != failed.name)
    # SIGKILL comes from outside, or from the process's own clean-up, which its log explains.
    killed = failed.handle.returncode in (-9, 137)
    if suspect and suspect.kind == "frozen" and not killed:
        return replace(suspect.cause(children[suspect.culprit]), evidence=(f"then {seen.message}",))
    own = _finding(failed)
    if failed.reported and failed.reported.kind not in ("invalid_benchmark", "not_serving"):
        return failed.reported
    if own and own.is_cause and own.weight <= Weight.GENERAL and not own.signature.may_be_effect:
        return _explained(own, failed, seen, failed, settings)
    if suspect and not killed and not (own and own.weight is Weight.EXCEPTION and own.has_ended_itself):
        return replace(suspect.cause(children[suspect.culprit]), evidence=(f"then {seen.message}",))
    found = [(own, failed)] if own and _adds_to(own, seen, failed) else []
    # A worker that exited with no error in its log was killed from outside, so other logs are not searched.
    if own or not failed.process.worker or seen.kind != "process_exited":
        found += _in_other_logs(failed, children)
    if answer := failed.reported and _in_answers(failed.reported):
        found.append((answer, failed))
    if found:
        finding, child = min(found, key=lambda entry: entry[0].standing)
        if finding.is_cause or child is not failed or not failed.reported:
            return _explained(finding, child, seen, failed, settings)
    return failed.reported or seen


def _adds_to(own: Finding, seen: Cause, failed: Child) -> bool:
    """Whether a process's log says more than the way in which it was seen to fail."""
    if own.signature.kind != "unknown":
        return True
    if own.weight is Weight.ENDING:
        # srun's line only repeats the exit status. SGLang's names the process that it lost.
        return own.has_ended_itself
    return own.has_died or failed.handle.returncode not in (None, 0, -9, 137)


def _in_other_logs(failed: Child, children: Mapping[str, Child]) -> Iterator[tuple[Finding, Child]]:
    """Yield the causes and crashes of the processes that serve requests, those of the same worker first."""
    others = [c for c in children.values() if c is not failed and (c.process.worker or c.process.role in _ON_THE_WAY)]
    for other in sorted(others, key=lambda c: c.process.worker != failed.process.worker):
        if (found := _finding(other)) and (found.is_cause or (found.weight is Weight.EXCEPTION and found.has_died)):
            yield found, other
            if found.standing[0] is Weight.SPECIFIC:
                return


def _in_answers(reported: Cause) -> Finding | None:
    """A client's evidence quotes what the server said to the requests that failed."""
    finding = scan(io.BytesIO("\n".join(reported.evidence).encode("utf-8", "replace")))
    return finding if finding and finding.signature.costs_requests else None


def is_full(directory: Path) -> bool:
    try:
        space = os.statvfs(directory)
    except OSError:
        return False
    return space.f_blocks > 0 and (space.f_bfree if os.geteuid() == 0 else space.f_bavail) == 0


def disk_full(directory: Path) -> Cause:
    return Cause("disk_full", f"the disk that holds {directory} is full", BY_KIND["disk_full"].fix)


def _finding(child: Child) -> Finding | None:
    with contextlib.suppress(OSError):
        finding = scan_file(child.log, child.offset, _LOG_BYTES)
        # A client's exception is often about its server, so it does not rank as a crash.
        is_server = not child.process.is_task
        if finding and finding.weight is Weight.EXCEPTION:
            return replace(finding, has_died=is_server and (finding.has_died or bool(child.handle.returncode)))
        return finding
    return None


def _explained(finding: Finding, child: Child, seen: Cause, failed: Child, settings: str) -> Cause:
    """Return what `child`'s log shows, with how `failed` was seen to fail."""
    known = Settings.from_text(settings)
    cause = finding.cause(child.name, child.node, known and known.of(child.process.role))
    how = (failed.reported if finding.signature.costs_requests and failed.reported else seen).message
    if seen.kind == "fatal_log_line" and (child is not failed or finding.has_died):
        how = f"{failed.name} logged a fatal error"
    elif child is failed and finding.has_ended_itself and failed.handle.returncode in (-9, 137):
        how = f"{failed.name} then ended itself"
    log = os.path.normpath(f"logs/{child.process.log}")
    fix = cause.fix.replace(BY_KIND["unknown"].fix, f"read {log} around these lines")
    return replace(cause, message=f"{cause.message} ({how})", fix=fix)


class Suspects:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str], Suspect] = {}
        self._resumed = -math.inf

    def __iter__(self) -> Iterator[Suspect]:
        return iter(list(self._open.values()))

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, culprit: Child, report: Mapping[str, Any], reporter: str = "") -> None:
        """Take a watcher's report. If two watchers suspect the same, the earlier start stands."""
        key = (culprit.name, report["kind"])
        since = max(time.monotonic() - float(report["seconds"]), culprit.started, self._resumed)
        if report["kind"] in SUSPICIONS and (key not in self._open or since < self._open[key].since):
            self._open[key] = Suspect(*key, report["message"], since, culprit.started, report.get("node", ""), reporter)

    def clear(self, name: str, kind: str) -> None:
        self._open.pop((name, kind), None)

    def forget(self, names: Collection[str]) -> None:
        self._open = {key: s for key, s in self._open.items() if s.culprit not in names and s.reporter not in names}

    def start_again(self) -> None:
        """Count from now, since the whole job has been suspended."""
        self._resumed = time.monotonic()
        self._open = {key: replace(suspect, since=self._resumed) for key, suspect in self._open.items()}

    def to_blame(self, watch: Watch, work_ended: float) -> Suspect | None:
        """Once any suspicion has lasted too long, return the suspect that best explains them all."""

        def has_lasted(suspect: Suspect) -> bool:
            since_work = min(suspect.seconds, time.monotonic() - work_ended)
            limit = min(watch.stall_seconds, _PORT_SECONDS if suspect.kind == "rdma_port_down" else math.inf)
            return suspect.seconds >= limit or since_work >= watch.settle_seconds

        return (likeliest(self) or next(iter(self))) if any(map(has_lasted, self)) else None
