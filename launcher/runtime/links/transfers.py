"""Which transfers the link test makes, and what follows from their outcomes. Pure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from launcher.runtime.links.network import End


class Rail(NamedTuple):
    """One device of one end. Over TCP the device is empty."""

    end: int
    device: str


class Transfer(NamedTuple):
    """The source writes into the target's memory and reads that back, so data goes both ways."""

    source: Rail
    target: Rail


class Arrival(NamedTuple):
    #: How the transfer failed, as a key of `advice.SYMPTOMS`. It is empty if all arrived.
    symptom: str = ""
    #: Only a stream is timed.
    bytes_per_second: float = 0
    evidence: Sequence[str] = ()


#: By the index of each end that can be tested, its devices.
Devices = Mapping[int, Sequence[str]]
Arrivals = Mapping[Transfer, Arrival]


def pairs(ends: Sequence[End], usable: Collection[int]) -> list[tuple[int, int]]:
    """Give each end one partner that it really exchanges data with.

    The pairs join all ends into one chain, so a fabric that is split in two fails one of them.
    """
    places: Counter[str] = Counter()
    sides = sorted({ends[index].side for index in usable})
    chosen: dict[frozenset[int], tuple[int, int]] = {}
    for index in sorted(usable):
        own = ends[index]
        others = [n for n in sorted(usable) if ends[n].host != own.host and (ends[n].side != own.side or not own.side)]
        if others:
            partner = others[(places[own.side] + sides.index(own.side)) % len(others)]
            chosen.setdefault(frozenset((index, partner)), (index, partner))
        places[own.side] += 1
    return list(chosen.values())


def facing(rail: Rail, end: int, devices: Devices, shift: int = 0) -> Rail:
    """Return the device of `end` that has the same name, or else the same position; or the one `shift` further on."""
    theirs = devices[end]
    position = theirs.index(rail.device) if rail.device in theirs else devices[rail.end].index(rail.device)
    return Rail(end, theirs[(position + shift) % len(theirs)])


def rails_of(end: int, devices: Devices) -> list[Rail]:
    return [Rail(end, device) for device in devices[end]]


def along_rails(ends: Sequence[End], devices: Devices) -> list[Transfer]:
    """Return transfers that cover every device of every end."""
    transfers = []
    for one, other in pairs(ends, devices):
        own = [Transfer(rail, facing(rail, other, devices)) for rail in rails_of(one, devices)]
        left = [rail for rail in rails_of(other, devices) if rail not in {transfer.target for transfer in own}]
        transfers += [*own, *(Transfer(facing(rail, one, devices), rail) for rail in left)]
    return transfers


def across_rails(ends: Sequence[End], devices: Devices) -> list[Transfer]:
    """Return transfers from each rail to the next. However the rails are divided, one of these crosses the divide."""
    wide = [(one, other) for one, other in pairs(ends, devices) if len(devices[other]) > 1]
    return [Transfer(rail, facing(rail, other, devices, 1)) for one, other in wide for rail in rails_of(one, devices)]


def in_a_ring(ends: Sequence[End], devices: Devices) -> list[Transfer]:
    """Return transfers from each node to the next, on every rail, whatever their sides."""
    ring = list({ends[end].host: end for end in devices}.values())
    steps = zip(ring, ring[1:] + ring[:1]) if len(ring) > 1 else ()
    return [Transfer(rail, facing(rail, other, devices)) for one, other in steps for rail in rails_of(one, devices)]


def failed(arrivals: Arrivals) -> list[Transfer]:
    return [transfer for transfer, arrival in arrivals.items() if arrival.symptom]


def working(arrivals: Arrivals) -> set[Rail]:
    return {rail for transfer, arrival in arrivals.items() if not arrival.symptom for rail in transfer}


def faulty(arrivals: Arrivals) -> Counter[Rail]:
    """Return the rails that work with no other, each with the number of working ones that it has failed with."""
    good = working(arrivals)
    both_ways = (pair for transfer in failed(arrivals) for pair in (transfer, transfer[::-1]))
    return Counter(rail for rail, other in set(both_ways) if rail not in good and other in good)


def with_witnesses(
    suspects: Iterable[Rail], ends: Sequence[End], devices: Devices, made: Collection[Transfer], good: Collection[Rail]
) -> list[Transfer]:
    """Pair each suspect with a node that it has not met, a `good` one if possible, and spread them over those."""
    met: dict[Rail, set[object]] = defaultdict(set)
    for one, other in made:
        met[one].add(ends[other.end].host)
        met[other].add(ends[one.end].host)
    uses: Counter[Rail] = Counter()
    transfers = []
    for rail in sorted(suspects):
        known = {ends[rail.end].host, *met[rail]}
        if strangers := [facing(rail, end, devices) for end in devices if ends[end].host not in known]:
            witness = min(strangers, key=lambda other: (other not in good, uses[other]))
            uses.update((rail, witness))
            met[witness].add(ends[rail.end].host)
            transfers.append(Transfer(rail, witness))
    return transfers


def best_speeds(streams: Arrivals) -> dict[Rail, float]:
    """A rail that is fast with one of its neighbours is not what slows it with the other."""
    best: dict[Rail, float] = {}
    for transfer, arrival in streams.items():
        best |= {rail: max(best.get(rail, 0), arrival.bytes_per_second) for rail in transfer}
    return best
