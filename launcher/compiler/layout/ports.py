"""Gives out ports, so that no two processes of a node get the same one.

On a cluster a port is srtctl's number where that is free. A local run folds all nodes onto loopback, so its ports
are offsets into a window of free ports that the job finds when it starts. So are those of a job that shares its nodes.
In an update, a process gets the ports that it has now, so that no change elsewhere restarts it.

A launch's ports are movable: each is a hole with its usual number and an offset, and the job uses one or the other.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from launcher.holes import IF_MOVED, Ref, Text, cat
from launcher.plan import Port
from launcher.values import replace

Key = tuple[int, int]


class PortAllocator:
    def __init__(
        self,
        folded: bool,
        shared: bool,
        reserved: Collection[Key] = (),
        earlier: Sequence[Port] = (),
        moves: bool = False,
    ) -> None:
        self.folded = folded
        self.floating = folded or shared
        self.reserved = reserved
        self.claims: list[Port] = []
        #: Gives out the same ports as offsets, if they are movable.
        self.moved = PortAllocator(False, True) if moves and not self.floating else None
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
            return Ref("port", name=str(offset))
        if had is not None and self._is_free(node, had, count):
            wanted = had
        else:
            while not (self._is_free(node, wanted, count) and self._is_new(node, wanted, count)):
                wanted += 1
        self._hold(Port(node, wanted, owner, use, count))
        return self.movable(node, wanted, owner, use, count)

    def movable(self, node: int, usual: int, owner: str, use: str, count: int) -> Text:
        """Return a port that has been claimed."""
        offset = self.moved and self.moved.take(node, usual, owner, use, count)
        return replace(offset, usual=str(usual)) if isinstance(offset, Ref) else str(usual)

    def if_shared(self, text: Text) -> Text | None:
        """Return a word that a command has only where its ports come from a window."""
        return cat(text, IF_MOVED) if self.moved else text if self.floating else None

    def take_if_shared(self, node: int, owner: str, use: str, count: int) -> Text | None:
        window = self if self.floating else self.moved
        return self.if_shared(window.take(node, 0, owner, use, count)) if window else None

    def _new_offset(self, count: int) -> int:
        while not self._is_new(0, self._next_offset, count):
            self._next_offset += 1
        self._next_offset += count
        return self._next_offset - count

    def _is_free(self, node: int, number: int, count: int) -> bool:
        return not any(key in self._holders or key in self.reserved for key in self._keys(node, number, count))

    def _is_new(self, node: int, number: int, count: int) -> bool:
        return not self._earlier_keys or self._earlier_keys.isdisjoint(self._keys(node, number, count))

    def pin(self, node: int, number: int, owner: str, use: str, count: int = 1, may_move: bool = False) -> Port | None:
        """Claim ports that the recipe fixes. Return the claim that they clash with, if any."""
        if self.moved and not may_move:
            self.moved.pin(node, number, owner, use, count)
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
