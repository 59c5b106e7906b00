"""The test of one network: it covers every rail, tries the settings that may mend it, and finds what is at fault.

A sound network takes a round to compare data, one to time it, and one more if it has several rails.
Nothing is given up after one failure.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from launcher.plan import Rails
from launcher.runtime.links import transfers as choice
from launcher.runtime.links.network import End, Network
from launcher.runtime.links.transfers import Arrival, Rail, Transfer, failed
from launcher.runtime.survey.rdma import Node as Sysfs
from launcher.runtime.survey.rdma import RdmaChoice, choose
from launcher.values import replace

GID_INDEX, MTU, FILTER, AFFINITY = "MC_GID_INDEX", "MC_MTU", "MC_TE_FILTERS", "MC_ENABLE_DEST_DEVICE_AFFINITY"
#: How long a transfer may take at first, which is the least that Mooncake allows, and when it is tried again.
QUICK_SECONDS, PATIENT_SECONDS = 5, 20
#: The MTUs of RDMA, and what RoCE's headers take of an interface's.
_MTUS, _HEADER_BYTES = (4096, 2048, 1024, 512), 96
#: A rail is slow if the usual one is this many times faster.
_SLOW_FACTOR = 3
#: A single burst is over in microseconds, and its time says more about the processor than about the link.
_STREAM_SECONDS = 1


class Engines(NamedTuple):
    """What came of starting Mooncake at one end."""

    #: `rdma`, `tcp` or `nvlink`. It is empty if Mooncake did not start, and `error` then says why.
    transport: str = ""
    error: str = ""
    #: The devices that the data will take, and the GID index and address of each device that Mooncake opened.
    devices: Sequence[str] = ()
    gids: Mapping[str, tuple[int, str]] = {}
    #: The names of Mooncake's variables that the end has of its own.
    variables: Sequence[str] = ()
    #: Mooncake's log, if it refused to start.
    log: str = ""


class Fleet(Protocol):
    def start(self, network: Network, variables: Sequence[Mapping[str, str]], seconds: int) -> list[Engines]:
        """Start Mooncake anew at each end, with more variables and this limit on a transfer."""

    def move(self, transfers: Sequence[Transfer], seconds: float = 0) -> list[Arrival]:
        """Make transfers side by side. With `seconds`, they are streams that are timed for so long."""

    def scan(self) -> list[Sysfs]:
        """Return what each end sees in sysfs."""


class Mend(NamedTuple):
    """A variable that the network needs, on one host or else on all."""

    name: str
    value: str
    reason: str
    host: str = ""


def variables_on(host: object, mends: Sequence[Mend]) -> dict[str, str]:
    return {mend.name: mend.value for mend in mends if mend.host in ("", host)}


class LinkTest:
    def __init__(self, network: Network, fleet: Fleet, rails: Rails, mends: Sequence[Mend] = ()) -> None:
        """`mends` are those of the networks that were tested before."""
        self.network, self.ends, self._fleet, self._rails = network, network.ends, fleet, rails
        self.mends = list(mends)
        self.engines: list[Engines] = []
        self.devices: dict[int, Sequence[str]] = {}
        #: The last outcome of each transfer under the present settings.
        self.arrivals: dict[Transfer, Arrival] = {}
        #: The streams that were timed.
        self.streams: dict[Transfer, Arrival] = {}
        #: Each slow rail's speed, and the usual one.
        self.slow: dict[Rail, float] = {}
        self.usual_speed = 0.0
        self.rounds = 0
        self._seen: list[RdmaChoice] = []

    def run(self) -> LinkTest:
        self._cover()
        is_refused = any(engines.log for engines in self.engines)
        if (is_refused or failed(self.arrivals)) and self._pin_gid_indices():
            self._cover()
        if self._has_symptom("mtu") and self._match_mtus():
            self._cover()
        self._find_faulty()
        while (self._has_symptom("mtu") and self._lower_mtu()) or self._leave_out_dead_rails():
            self._cover()
            if not self._has_symptom("mtu"):
                self._find_faulty()
        if not failed(self.arrivals):
            self._find_slow()
            self._cross()
        return self

    @property
    def mtus(self) -> dict[str, int]:
        """The smallest MTU of each host's interfaces. InfiniBand has none."""
        own = ([link.mtu for link in seen.links if link.mtu] for seen in self._choices())
        return {str(end.host): min(mtus) for end, mtus in zip(self.ends, own) if mtus}

    def _start(self, seconds: int) -> None:
        """After a failure Mooncake shuns the path for a while, so each later round has new engines."""
        self.engines = self._fleet.start(self.network, [variables_on(e.host, self.mends) for e in self.ends], seconds)
        transport = "rdma" if any(engines.transport == "rdma" for engines in self.engines) else "tcp"
        is_tested = transport == "rdma" or self.network.library == "mooncake"
        self.devices = {n: e.devices for n, e in enumerate(self.engines) if e.transport == transport and is_tested}

    def _move(self, transfers: Sequence[Transfer], seconds: float = 0) -> dict[Transfer, Arrival]:
        possible = [t for t in transfers if all(rail.device in self.devices.get(rail.end, ()) for rail in t)]
        self.rounds += bool(possible)
        return dict(zip(possible, self._fleet.move(possible, seconds)))

    def _cover(self) -> None:
        self._start(QUICK_SECONDS)
        self.arrivals = self._move(choice.along_rails(self.ends, self.devices))

    def _has_symptom(self, symptom: str) -> bool:
        return any(arrival.symptom == symptom for arrival in self.arrivals.values())

    def _find_faulty(self) -> None:
        """Give new partners to rails that have only failed, until each works or has failed with two that work."""
        for _ in range(len(self.ends).bit_length()):
            good, counts = choice.working(self.arrivals), choice.faulty(self.arrivals)
            doubtful = {rail for transfer in failed(self.arrivals) for rail in transfer} - good
            suspects = [rail for rail in doubtful if counts[rail] < 2 and rail.device in self.devices.get(rail.end, ())]
            if not (transfers := choice.with_witnesses(suspects, self.ends, self.devices, self.arrivals, good)):
                break
            self._start(QUICK_SECONDS)
            self.arrivals |= self._move(transfers)
            if choice.working(self.arrivals) == good:
                break
        if transfers := failed(self.arrivals):
            self._start(PATIENT_SECONDS)
            self.arrivals |= self._move(transfers)

    def _find_slow(self) -> None:
        """Time a ring of streams, in which no two share a link's direction. One that is slow or lost is timed again."""
        lost = self._stream(choice.in_a_ring(self.ends, self.devices))
        if lost:
            self._start(PATIENT_SECONDS)
        # The job's data may never take a stream's path, so one that is lost twice is no fault.
        self._stream([*lost, *(transfer for transfer in self.streams if not self.slow.keys().isdisjoint(transfer))])

    def _stream(self, transfers: Sequence[Transfer]) -> list[Transfer]:
        """Return those that were lost."""
        arrivals = self._move(transfers, _STREAM_SECONDS)
        self.streams |= {transfer: arrival for transfer, arrival in arrivals.items() if not arrival.symptom}
        speeds = {rail: speed for rail, speed in choice.best_speeds(self.streams).items() if rail.device}
        self.usual_speed = sorted(speeds.values())[len(speeds) // 2] if speeds else 0
        self.slow = {rail: speed for rail, speed in speeds.items() if speed * _SLOW_FACTOR < self.usual_speed}
        return failed(arrivals)

    def _cross(self) -> None:
        """Mooncake sends from any rail to any other, unless it is told to keep to devices of the same name."""
        if self.network.library != "mooncake" or not (transfers := choice.across_rails(self.ends, self.devices)):
            return
        has_same_names = len({frozenset(devices) for devices in self.devices.values()}) == 1
        is_set = all(AFFINITY in (*self.engines[end].variables, *self._mended(self.ends[end])) for end in self.devices)
        if is_set and has_same_names:
            return
        if lost := failed(self._move(transfers)):
            self._start(QUICK_SECONDS if has_same_names else PATIENT_SECONDS)
            arrivals = self._move(lost)
            if failed(arrivals) and has_same_names:
                self.mends.append(Mend(AFFINITY, "1", "the rails cannot reach one another"))
            else:
                self.arrivals |= {t: arrivals[t]._replace(symptom="isolated") for t in failed(arrivals)}

    def _mended(self, end: End) -> dict[str, str]:
        return variables_on(end.host, self.mends)

    def _choices(self) -> list[RdmaChoice]:
        if not self._seen:
            named = (tuple(filter(None, engines.devices)) or self._rails.devices for engines in self.engines)
            self._seen = [choose(s, replace(self._rails, devices=own)) for s, own in zip(self._fleet.scan(), named)]
        return self._seen

    def _may_set(self, name: str) -> bool:
        return not any(name in engines.variables for engines in self.engines)

    def _pin_gid_indices(self) -> bool:
        """Some releases of Mooncake stop at a gap in the table, and some prefer an address that does not route."""
        count = len(self.mends)
        for end, engines, seen in zip(self.ends, self.engines, self._choices()):
            used = {engines.gids[device][0] for device in engines.devices if device in engines.gids}
            is_other = used != {seen.gid_index} if used else bool(engines.log)
            if (
                is_other
                and seen.gid_index is not None
                and not (end.has_own_gid_index or GID_INDEX in self._mended(end))
            ):
                reason = f"the GID that Mooncake took on {end.host} does not work"
                self.mends.append(Mend(GID_INDEX, str(seen.gid_index), reason, str(end.host)))
        return len(self.mends) > count

    def _match_mtus(self) -> bool:
        mtus = self.mtus
        if len({rdma_mtu(mtu) for mtu in mtus.values()}) < 2:
            return False
        host = min(mtus, key=mtus.__getitem__)
        return self._set_mtu(rdma_mtu(mtus[host]), f"{host} has MTU {mtus[host]}, and others have {max(mtus.values())}")

    def _lower_mtu(self) -> bool:
        present = min(map(rdma_mtu, self.mtus.values()), default=_MTUS[0])
        present = min(present, int(variables_on("", self.mends).get(MTU, present)))
        reason = "larger packets are lost between the nodes, so a switch has a smaller MTU than they do"
        return present > _MTUS[-1] and self._set_mtu(present // 2, reason)

    def _set_mtu(self, mtu: int, reason: str) -> bool:
        if self._may_set(MTU):
            self.mends = [*(mend for mend in self.mends if mend.name != MTU), Mend(MTU, str(mtu), reason)]
        return self._may_set(MTU)

    def _leave_out_dead_rails(self) -> bool:
        """A device that works on no node, beside others that work on all, is not on the fabric."""
        good = choice.working(self.arrivals)
        tried = {rail for transfer in self.arrivals for rail in transfer}
        dead = {rail.device for rail in tried} - {rail.device for rail in good}
        has_others = {rail.end for rail in tried} == {rail.end for rail in good}
        is_ours = self._may_set(FILTER) and not any(e.has_own_devices or FILTER in self._mended(e) for e in self.ends)
        if not (dead and has_others and is_ours):
            return False
        kept = sorted({device for engines in self.engines for device in engines.gids} - dead)
        reason = f"nothing gets through on {', '.join(sorted(dead))} of any node, which may be a front-end card"
        self.mends.append(Mend(FILTER, ",".join(kept), reason))
        return True


def rdma_mtu(interface_mtu: int) -> int:
    return next((mtu for mtu in _MTUS if mtu + _HEADER_BYTES <= interface_mtu), _MTUS[-1])
