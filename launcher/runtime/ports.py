"""Settles which ports a job uses, and holds them on all of its nodes from before the survey until it ends."""

import json
import random
from collections.abc import Sequence

from launcher.plan import Plan
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.port_locks import Locks
from launcher.runtime.supervise.answers import await_answers
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.steps import Step
from launcher.values import replace

# Above Mooncake's own random ports, below the kernel's ephemeral ones, and within Dynamo's 15 bits.
_WINDOWS = range(20000, 32000)
_TRIES = 50
#: A job that takes updates holds twice its window, and at least this many more, for the workers that they may add.
_SPARE_PORTS = 64
_Taken = dict[str, set[int]]


class HeldPorts:
    """A job's hold on its ports."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor, self._holder = supervisor, _Holder(supervisor)
        #: The window that is held, which is empty if the Plan's ports are fixed.
        self.window = range(0)
        #: By host, the fixed ports that another job holds there.
        self.taken: dict[str, set[int]] = {}
        self._asked: set[int] = set()

    def choose(self, plan: Plan, survey: Sequence[str]) -> Plan:
        """Hold the Plan's usual ports, or if another job has some that can move, a window. Raises Failure.

        The step that tries the usual ones also surveys the nodes, with the arguments in `survey`.
        """
        self._hold(usual := plan.settled(), survey)
        taken = {port for ports in self.taken.values() for port in ports}
        if not (taken and taken - set(fixed_numbers(moved := plan.settled(has_moved=True)))):
            return usual
        self._holder.release()
        hosts = ", ".join(host for host, ports in self.taken.items() if ports)
        message = (
            f"another job on {hosts} has the usual ports, so this job uses others; pdctl endpoints gives its addresses"
        )
        self._supervisor.record.add("warning", message=message, kind="other_ports")
        self._hold(moved)
        return moved

    def hold_more(self, plan: Plan) -> None:
        """Hold the ports that an update adds. Raises Failure."""
        if plan.port_window > len(self.window):
            message = f"the recipe needs {plan.port_window} ports in a row, and the job holds {len(self.window)}"
            raise Failure(Cause("port_in_use", message, "start a new job with pdctl launch"))
        ports = sorted(set(fixed_numbers(plan)) - self._asked)
        self._asked.update(ports)
        for host, taken in self._holder.take(plan, ports, range(0), f".{len(self._asked)}").items():
            self.taken.setdefault(host, set()).update(taken)

    def _hold(self, plan: Plan, survey: Sequence[str] = ()) -> None:
        """The window's place is random, since jobs race for it."""
        size = plan.port_window
        size += max(size, _SPARE_PORTS) if size and plan.origin else 0
        self._asked = set(ports := fixed_numbers(plan))
        for _ in range(_TRIES if size < len(_WINDOWS) else 0):
            first = random.SystemRandom().choice(_WINDOWS[: len(_WINDOWS) - size])
            self.window = range(first, first + size)
            self.taken = self._holder.take(plan, ports, self.window, "", survey)
            if not any(port in self.window for taken in self.taken.values() for port in taken):
                return
            self._holder.release()
        message = f"there are not {size} free ports in a row"
        raise Failure(Cause("port_in_use", message, "stop other jobs on these nodes"))


def fixed_numbers(plan: Plan) -> list[int]:
    return sorted({port.number + n for port in plan.fixed_ports for n in range(port.count)})


class _Holder:
    """The supervisor holds the locks of a job of one node itself. A larger job gets a step on all of its nodes."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._steps: list[Step] = []

    def take(self, plan: Plan, ports: Sequence[int], window: range, ending: str, more: Sequence[str] = ()) -> _Taken:
        """Every node holds every port, since its place in the Plan is not settled yet."""
        supervisor = self._supervisor
        if set(supervisor.spawner.hosts) == {supervisor.spawner.own_host} or not (ports or window):
            return {supervisor.spawner.hosts[0]: set(_LOCKS.take(ports, window))}
        lists = (json.dumps(ports, separators=(",", ":")), json.dumps([window.start, window.stop]))
        planned = supervisor.needed(plan, "ports")
        self._steps = [replace(step, name=step.name + ending, argv=(*step.argv, *lists, *more)) for step in planned]
        await_answers(supervisor, self._steps)
        taken: dict[str, set[int]] = {}
        for answer in (answer for step in self._steps for answer in supervisor.children[step.name].answers):
            taken.setdefault(answer["node"], set()).update(answer["taken"])
        return taken

    def release(self) -> None:
        _LOCKS.release()
        self._supervisor.stop(only=[step.name for step in self._steps])


#: These last as long as the supervisor does.
_LOCKS = Locks()
