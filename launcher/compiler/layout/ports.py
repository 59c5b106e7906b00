"""Gives out ports, so that no two processes of a node get the same one.

On a cluster a port is srtctl's number where that is free. A local run folds all nodes onto loopback, so its ports
are offsets into a window of free ports that the job finds when it starts. So are those of a job that shares its nodes.
In an update, a process gets the ports that it has now, so that no change elsewhere restarts it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from launcher.holes import Ref, Text
from launcher.plan import Port

Key = tuple[int, int]


class PortAllocator:
    def __init__(
        self, folded: bool, shared: bool = False, reserved: Collection[Key] = (), earlier: Sequence[Port] = ()
    ) -> None:
        self.folded = folded
        self.floating = folded or shared
        self.reserved = reserved
        self.claims: list[Port] = []
        self.window = 0
        #: Pinned ports that had been given out already. Compiling again with them reserved avoids that.
        self.displaced: set[Key] = set()
        self._holders: dict[Key, Port] = {}
        self._counts: Counter[object] = Counter()
        self._earlier: dict[tuple[int, str, str, int], list[int]] = defaultdict(list)
        self._earlier_keys: set[Key] = set()
        for port in (port for port in earlier if not port.pinned):
            self._earlier[port.node, port.owner, port.use, port.count].append(port.number)
            self._earlier_keys.update(self._keys(0 if self.floating else port.node, port.number, port.count))
        self._next_offset = 0

    def count(self, *series: object, step: int = 1) -> int:
        """Return the next offset in a series, such as a node's HTTP ports, and move on by `step`."""
        self._counts[series] += step
        return self._counts[series] - step

    def take(self, node: int, wanted: int, owner: str, use: str, count: int = 1) -> Text:
        """Return the first of `count` consecutive ports, from `wanted` or the next that are free."""
        own = self._earlier.get((node, owner, use, count))
        had = own.pop(0) if own else None
        if self.floating:
            offset = self._new_offset(count) if had is None else had
            self.claims.append(Port(node, offset, owner, use, count))
            self.window = max(self.window, offset + count)
            return Ref("port", name=str(offset))
        if had is not None and self._is_free(node, had, count):
            wanted = had
        else:
            while not (self._is_free(node, wanted, count) and self._is_new(node, wanted, count)):
                wanted += 1
        self._hold(Port(node, wanted, owner, use, count))
        return str(wanted)

    def _new_offset(self, count: int) -> int:
        while not self._is_new(0, self._next_offset, count):
            self._next_offset += 1
        self._next_offset += count
        return self._next_offset - count

    def _is_free(self, node: int, number: int, count: int) -> bool:
        return not any(key in self._holders or key in self.reserved for key in self._keys(node, number, count))

    def _is_new(self, node: int, number: int, count: int) -> bool:
        return not self._earlier_keys or self._earlier_keys.isdisjoint(self._keys(node, number, count))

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
