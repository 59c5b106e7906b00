"""Gives out ports, so that no two processes of a node get the same one.

On a cluster a port is srtctl's number where that is free. A local run folds all nodes onto loopback, so its ports
are offsets into a window of free ports that the job finds when it starts. So are those of a job that shares its nodes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from launcher.plan import Port, Ref, Text

Key = tuple[int, int]


class Ports:
    def __init__(self, folded: bool, shared: bool = False, reserved: Collection[Key] = ()) -> None:
        self.folded = folded
        self.floating = folded or shared
        self.reserved = reserved
        self.claims: list[Port] = []
        self.window = 0
        #: Pinned ports that had been given out already. Compiling again with them reserved avoids that.
        self.displaced: set[Key] = set()
        self._holders: dict[Key, Port] = {}
        self._counts: Counter[object] = Counter()

    def count(self, *series: object, step: int = 1) -> int:
        """Return the next offset in a series, such as a node's HTTP ports, and move on by `step`."""
        self._counts[series] += step
        return self._counts[series] - step

    def take(self, node: int, wanted: int, owner: str, use: str, count: int = 1) -> Text:
        """Return the first of `count` consecutive ports, from `wanted` or the next that are free."""
        if self.floating:
            self.claims.append(Port(node, self.window, owner, use, count))
            self.window += count
            return Ref("port", name=str(self.window - count))
        while any(key in self._holders or key in self.reserved for key in self._keys(node, wanted, count)):
            wanted += 1
        self._hold(Port(node, wanted, owner, use, count))
        return str(wanted)

    def pin(self, node: int, number: int, owner: str, use: str, count: int = 1) -> Port | None:
        """Claim ports that cannot move. Return the claim that they clash with, if any."""
        clash = None
        for key in self._keys(node, number, count):
            if holder := self._holders.get(key):
                clash = clash or holder
                if not holder.pinned:
                    self.displaced.add(key)
        self._hold(Port(node, number, owner, use, count, pinned=True))
        return clash

    def _keys(self, node: int, number: int, count: int) -> list[Key]:
        return [(0 if self.folded else node, port) for port in range(number, number + count)]

    def _hold(self, claim: Port) -> None:
        self.claims.append(claim)
        for key in self._keys(claim.node, claim.number, claim.count):
            self._holders.setdefault(key, claim)
