"""Finds out whether a node has died. Slurm takes `SlurmdTimeout`, by default five minutes, to say so.

Until then only the effects show: requests that fail, a worker that is silent, a benchmark that is invalid. So before
a failure is believed, each node is asked to start a step. A job that can outlive a node does not wait for a failure: it
hears from each node every second, through srun, and asks one that falls silent.
"""

from __future__ import annotations

import contextlib
import math
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.signatures import BY_KIND
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.wakeup import Wakeup
from launcher.steps import Step

#: What a node's death looks like from the other nodes, beside the signatures that may be effects.
_EFFECTS = (
    *("invalid_benchmark", "not_serving", "process_exited", "unknown", "startup_timeout"),
    *("unresponsive", "stalled", "worker_unregistered", "store_segment_lost"),
)
#: How long to wait for the first node's answer, and then for the others'.
_ANSWER_SECONDS = 12
#: A node is asked once it has been silent for so long, and asked again after so long.
_SILENT_SECONDS, _AGAIN_SECONDS = 5, 30
#: Every srun that has a task on the node prints this. One with no other task then exits with 0.
_SLURMS_WORD = re.compile(r"srun: error: Node failure on ([\w.-]+)")


class LostHost(NamedTuple):
    """A host that is of no more use to the job."""

    host: str
    #: What it did, in words that follow its name.
    why: str
    #: For how long it has been of no use.
    seconds: float = 0
    is_dead: bool = True


def may_be_effect(cause: Cause) -> bool:
    return cause.kind in _EFFECTS or (cause.kind in BY_KIND and BY_KIND[cause.kind].may_be_effect)


def cause_of(losses: Sequence[LostHost], then: Cause | None = None) -> Cause:
    hosts, evidence = ",".join(loss.host for loss in losses), (f"then {then.message}",) if then else ()
    return Cause("node_lost", f"{hosts} {losses[0].why}", BY_KIND["node_lost"].fix, None, hosts, evidence)


class RollCall:
    def __init__(self, spawner: Spawner, wakeup: Wakeup, env: Callable[[], Mapping[str, str]]) -> None:
        self._spawner, self._wakeup, self._env = spawner, wakeup, env
        #: A step for each node, which shows that the node still starts one.
        self.pings: Sequence[Step] = ()
        self._heartbeats: dict[str, tuple[Step, subprocess.Popen[bytes], float]] = {}
        #: Threads write these: when each host was last heard, and those that Slurm has given up.
        self._heard: dict[str, float] = {}
        self._given_up: set[str] = set()
        self._asked = -math.inf

    def listen(self, heartbeats: Iterable[Step]) -> None:
        """Run steps beside the supervisor's loop until `stop`, and again if they end."""
        for step in filter(None, map(self._spawner.binding.narrowed, heartbeats)):
            handle = self._start(step, subprocess.PIPE)
            self._heartbeats[step.name] = step, handle, time.monotonic()
            threading.Thread(target=self._read, args=(handle.stdout,), daemon=True).start()

    def stop(self) -> None:
        """srun's helper cancels the step of one that is killed."""
        for _, handle, _ in self._heartbeats.values():
            handle.kill()

    def take_word(self, lines: Iterable[str]) -> None:
        """Note the nodes that Slurm calls lost in lines of srun's."""
        self._given_up.update(match[1] for match in map(_SLURMS_WORD.search, lines) if match)

    def is_back(self, host: str) -> bool:
        return time.monotonic() - self._heard.get(host, -math.inf) < _SILENT_SECONDS

    def news(self, is_worth_asking: Callable[[Sequence[str]], bool]) -> list[LostHost]:
        """Return the hosts that have been lost. For a silent one that `is_worth_asking`, that takes a while."""
        now, heard = time.monotonic(), dict(self._heard)
        beats = list(self._heartbeats.values())
        self.listen(step for step, handle, began in beats if handle.poll() is not None and now - began > _AGAIN_SECONDS)
        if given_up := self._slurms():
            return given_up
        # Against the latest that was heard, so that a job which was suspended has no silent node.
        since, others = max(heard.values(), default=0) - _SILENT_SECONDS, self._others()
        silent = [host for host in others if heard.get(host, math.inf) < since]
        # If most are silent, the fault is more likely the network's, and may pass.
        if not silent or len(silent) > max(len(others) // 2, 1) or now - self._asked < _AGAIN_SECONDS:
            return []
        losses = self._ask(silent) if is_worth_asking(silent) else []
        self._asked = self._asked if losses else now
        return losses

    def call(self) -> list[LostHost]:
        """Return the hosts that are lost by now. If none is, this takes a heartbeat."""
        if not self._heartbeats:
            return self._ask(self._others())
        began = time.monotonic()
        while not (losses := self._slurms()) and not self._wakeup.requests:
            last = {host: self._heard.get(host, began - _SILENT_SECONDS) for host in self._others()}
            if not (silent := [host for host in last if last[host] < began]):
                break
            if time.monotonic() - max(last[host] for host in silent) >= _SILENT_SECONDS:
                return self._ask(silent)
            self._wakeup.sleep(0.05)
        return losses

    def run(self, steps: Sequence[Step], seconds: float) -> None:
        """Run steps beside the supervisor's loop, which waits meanwhile."""
        calls, deadline = [self._start(step) for step in steps], time.monotonic() + seconds
        while any(call.poll() is None for call in calls) and time.monotonic() < deadline and not self._wakeup.requests:
            self._wakeup.sleep(0.05)
        _end(calls)

    def _others(self) -> list[str]:
        binding = self._spawner.binding
        return [host for host in binding.hosts if host not in (self._spawner.own_host, *binding.lost)]

    def _slurms(self) -> list[LostHost]:
        return [self._loss(host, "was given up by Slurm") for host in self._others() if host in self._given_up]

    def _loss(self, host: str, why: str) -> LostHost:
        return LostHost(host, why, time.monotonic() - self._heard.get(host, time.monotonic()))

    def _ask(self, hosts: Sequence[str]) -> list[LostHost]:
        """If no node answers, then the controller is away or the job is ending, and none is to blame."""
        spawner, began, calls = self._spawner, time.monotonic(), dict[str, subprocess.Popen[bytes]]()
        witness = next((host for host in spawner.hosts if host not in (*hosts, *spawner.binding.dead)), None)

        def silent() -> list[str]:
            return [one for one in hosts if one in calls and calls[one].poll() != 0 and self._heard.get(one, 0) < began]

        # A supervisor that can start no process must still give the cause that it has.
        with contextlib.suppress(OSError):
            for ping in self.pings:
                if (host := spawner.hosts[ping.node]) in (*hosts, witness):
                    calls[host] = self._start(ping)
        deadline, has_answer = began + _ANSWER_SECONDS, False
        while silent() and not (self._slurms() or self._wakeup.requests) and time.monotonic() < deadline:
            statuses = [call.poll() for call in calls.values()]
            if 0 in statuses and not has_answer:
                deadline, has_answer = time.monotonic() + _ANSWER_SECONDS, True
            if None not in statuses:
                break
            self._wakeup.sleep(0.05)
        lost = silent() if has_answer and not self._wakeup.requests else []
        _end(calls.values())
        return self._slurms() or [
            self._loss(one, "no longer starts a step, while the job's other nodes do") for one in lost
        ]

    def _start(self, step: Step, output: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
        command, quiet = self._spawner.command(step), subprocess.DEVNULL
        return subprocess.Popen(command, stdin=quiet, stdout=output, stderr=subprocess.STDOUT, env=self._env())

    def _read(self, stream: Iterable[bytes]) -> None:
        for line in (data.decode(errors="replace") for data in stream):
            if beat := re.search(r"\balive (\S+)$", line):
                self._heard[beat[1]] = time.monotonic()
            else:
                self.take_word([line])
                self._wakeup.wake()


def _end(calls: Iterable[subprocess.Popen[bytes]]) -> None:
    for call in calls:
        call.kill()
        call.wait()
