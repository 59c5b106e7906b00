"""Which host plays each of a Plan's nodes. Healing is the same Plan with a new Binding."""

from __future__ import annotations

from collections.abc import Sequence

from launcher.steps import Step
from launcher.values import Value, replace


class Binding(Value):
    """A host that is replaced trades places with its spare, so every node has a host and every host a node."""

    hosts: tuple[str, ...]
    #: The hosts on which nothing starts any more, and those of them that cannot be reached either.
    lost: tuple[str, ...] = ()
    dead: tuple[str, ...] = ()

    @property
    def lost_nodes(self) -> set[int]:
        return set(map(self.hosts.index, self.lost))

    def in_order(self, order: Sequence[int]) -> Binding:
        return replace(self, hosts=tuple(self.hosts[place] for place in order))

    def without(self, host: str, is_dead: bool) -> Binding:
        return replace(self, lost=tuple(dict.fromkeys((*self.lost, host))), dead=(*self.dead, *[host] * is_dead))

    def narrowed(self, step: Step) -> Step | None:
        """Return a step less its lost nodes, or None if it cannot run without them."""
        # What the job has done to a host must be undone, as long as that can be reached.
        shunned = self.dead if step.when == "teardown" else self.lost
        left = [node for node in step.nodes if self.hosts[node] not in shunned]
        if len(left) == len(step.nodes):
            return step
        return step.on(left) if left and step.is_spread else None


def swapping(count: int, one: int, other: int) -> list[int]:
    """Return the order of `count` nodes in which two have traded places."""
    return [{one: other, other: one}.get(node, node) for node in range(count)]
