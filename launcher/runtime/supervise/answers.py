"""Waits for steps that run on every node to say that they are at work there."""

import time
from collections.abc import Sequence

from launcher.runtime.supervise.supervisor import Supervisor
from launcher.steps import Step

#: A node that does not answer is left to the steps that follow, which say what is wrong with it.
_ANSWER_SECONDS = 120


def await_answers(supervisor: Supervisor, steps: Sequence[Step]) -> None:
    """Start steps that go on running, and return once each has given its last answer on each of its nodes."""

    def has_answered(step: Step) -> bool:
        child = supervisor.children.get(step.name)
        if not child:
            return step.name in supervisor.absent
        if child.gone:
            return child.ready  # If it is not, it will be tried again.
        is_late = time.monotonic() - child.started > _ANSWER_SECONDS
        expected = len(set(child.hosts).difference(supervisor.spawner.binding.lost))
        return is_late or sum(answer["is_last"] for answer in child.answers) >= expected

    # A line in a log wakes no one, and the whole job waits for these.
    supervisor.run_until(steps, lambda: all(map(has_answered, steps)), tick=0.01)
