"""Keeps workers within NVLink domains: which `--segment` to ask for, and which host plays which of a Plan's nodes.

Pure. A group is the nodes of one worker.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from math import lcm

Counts = tuple[int, ...]


def pack(sizes: Sequence[int], rooms: Sequence[int]) -> list[int] | None:
    """Return a room for each size so that none overflows, or None if there is no way.

    Exact, since filling greedily fails where a way exists. It is quick because a job's workers have two sizes at most.
    """
    if not sizes:
        return []
    *kinds, last = sorted(set(sizes), reverse=True)
    wanted = tuple(sizes.count(kind) for kind in kinds)
    # For each count of the larger sizes placed so far: the most of the smallest that fit too, and each room's share.
    best: dict[Counts, tuple[int, tuple[Counts, ...]]] = {(0,) * len(kinds): (0, ())}
    for room in rooms:
        after: dict[Counts, tuple[int, tuple[Counts, ...]]] = {}
        for taken, left in _fillings(kinds, room):
            for placed, (small, shares) in best.items():
                total = tuple(min(a + b, most) for a, b, most in zip(placed, taken, wanted))
                if total not in after or small + left // last > after[total][0]:
                    after[total] = (small + left // last, (*shares, (*taken, left // last)))
        best = after
    small, shares = best.get(wanted, (0, ()))
    if small < sizes.count(last):
        return None
    places = {
        kind: iter([room for room, share in enumerate(shares) for _ in range(share[position])])
        for position, kind in enumerate((*kinds, last))
    }
    return [next(places[size]) for size in sizes]


def _fillings(kinds: Sequence[int], room: int) -> Iterator[tuple[Counts, int]]:
    if not kinds:
        yield (), room
        return
    for count in range(room // kinds[0] + 1):
        for rest, left in _fillings(kinds[1:], room - count * kinds[0]):
            yield (count, *rest), left


def choose_segment(nodes: int, sizes: Sequence[int], rack: int) -> int | None:
    """Return a segment that Slurm accepts and that splits no group, or None if there is none.

    Slurm keeps each segment within a rack, and wants the job to be a whole number of them. A job that fits a rack is
    one segment. Above that the smallest is best, because it fits racks with drained trays. One that is a multiple of
    every group is preferred.
    """
    if nodes <= rack:
        return nodes
    groups = [size for size in sizes if 1 < size <= rack]
    for segment in (lcm(*groups), *range(max(groups, default=1), rack + 1)):
        if segment <= rack and nodes % segment == 0 and pack(groups, [segment] * (nodes // segment)) is not None:
            return segment
    return None


def assign(groups: Sequence[Sequence[int]], domains: Sequence[str]) -> list[int] | None:
    """Return the host for each node so that every group lies in one domain, or None if there is no way.

    `domains` has each host's, empty if it is in none. Hosts keep their order if that will do.
    """
    if all(domains[group[0]] and len({domains[node] for node in group}) == 1 for group in groups):
        return list(range(len(domains)))
    counts = {name: count for name, count in Counter(domains).items() if name and count > 1}
    rooms = pack([len(group) for group in groups], list(counts.values()))
    if rooms is None:
        return None
    members = [iter([host for host, domain in enumerate(domains) if domain == name]) for name in counts]
    hosts = {node: next(members[room]) for group, room in zip(groups, rooms) for node in group}
    spare = iter(sorted(set(range(len(domains))) - set(hosts.values())))
    return [hosts[node] if node in hosts else next(spare) for node in range(len(domains))]
