"""The link test's search and its words, on a simulated fabric whose faults are those seen on Soft-RoCE."""

import math
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.plan import Rails
from launcher.runtime.links import advice
from launcher.runtime.links.agent import symptom_of
from launcher.runtime.links.engine import nearest_to_gpus
from launcher.runtime.links.network import End, Network
from launcher.runtime.links.search import Engines, LinkTest
from launcher.runtime.links.transfers import Arrival, pairs


@dataclass
class Fabric:
    rails: int = 1
    #: Pairs of a host and a device.
    silent: set = field(default_factory=set)
    slow: set = field(default_factory=set)
    #: Hosts that reach only one another.
    island: set = field(default_factory=set)
    mtus: dict = field(default_factory=dict)
    switch_mtu: int = 4096
    is_isolated: bool = False
    #: Hosts on which Mooncake takes a link-local GID by itself.
    misled: set = field(default_factory=set)
    #: By host, what Mooncake's start gives in place of RDMA.
    starts: dict = field(default_factory=dict)
    own_variables: dict = field(default_factory=dict)
    #: So many of the first transfers are lost, as on a busy machine.
    hiccups: int = 0

    def start(self, network, variables, seconds):
        self.hosts, self.env = [end.host for end in network.ends], [self.own_variables | own for own in variables]
        return [self.starts.get(host) or self._engines(end) for end, host in enumerate(self.hosts)]

    def _engines(self, end):
        every = [f"mlx5_{rail}" for rail in range(self.rails)]
        devices = self.env[end].get("MC_TE_FILTERS", ",".join(every)).split(",")
        return Engines("rdma", "", devices, dict.fromkeys(devices, (self._gid(end), "10.0.0.1")), [*self.own_variables])

    def _gid(self, end):
        return int(self.env[end].get("MC_GID_INDEX", 1 if self.hosts[end] in self.misled else 3))

    def move(self, transfers, seconds=0):
        """Streams to one device share it."""
        senders, arrivals = Counter(transfer.target for transfer in transfers), map(self._move, transfers)
        shares = (bool(seconds) / senders[transfer.target] for transfer in transfers)
        return [a._replace(bytes_per_second=a.bytes_per_second * n) for a, n in zip(arrivals, shares, strict=True)]

    def _move(self, transfer):
        places = {(self.hosts[rail.end], rail.device) for rail in transfer}
        assert len({host for host, _ in places}) == 2
        own = {r.end: 4096 if self.mtus.get(self.hosts[r.end], 9000) > 4200 else 1024 for r in transfer}
        mtus = {min(mtu, int(self.env[end].get("MC_MTU", mtu))) for end, mtu in own.items()}
        self.hiccups -= 1
        if any(self._gid(rail.end) != 3 for rail in transfer):
            return Arrival("gid")
        if self.is_isolated and transfer.source.device != transfer.target.device:
            return Arrival("no_route")
        if places & self.silent or len({host in self.island for host, _ in places}) > 1 or self.hiccups >= 0:
            return Arrival("silent")
        if len(mtus) > 1 or max(mtus) > self.switch_mtu:
            return Arrival("mtu")
        return Arrival("", 3e9 if places & self.slow else 40e9)

    def scan(self):
        gids = [{"index": 3, "address": "10.0.0.1", "type": "RoCE v2", "netdev": "eth"}]
        port = {"state": "ACTIVE", "phys_state": "LinkUp", "link_layer": "Ethernet", "gbps": 400, "gids": gids}
        devices = {f"mlx5_{rail}": {"verbs": [], "ports": {"1": port}} for rail in range(self.rails)}
        return [{"rdma": devices, "net": {"eth": {"mtu": self.mtus.get(host, 9000)}}} for host in self.hosts]


def ends_of(prefill, decode, **more):
    sides = ["prefill"] * prefill + ["decode"] * decode if decode else [""] * prefill
    return tuple(End(f"n{n}", side=side, **more) for n, side in enumerate(sides))


def outcome(fabric, ends, library="mooncake", host_has_rdma=True, **more):
    test = LinkTest(Network("the KV cache", library, ends, **more), fabric, Rails()).run()
    cause = advice.cause_of(test, host_has_rdma)
    return test, cause, list(advice.warnings_of(test, cause))


def settings(test):
    return {mend.name: mend.value for mend in test.mends}


#: With no decode nodes, all exchange data, as a store's do.
SHAPES = st.tuples(st.integers(1, 40), st.integers(0, 40)).filter(lambda shape: sum(shape) > 2)
RAILS = st.integers(1, 4)


@given(SHAPES, RAILS)
def test_a_sound_fabric_has_every_rail_covered_in_three_rounds_on_the_paths_that_data_takes(shape, rails):
    ends = ends_of(*shape)
    test, cause, warnings = outcome(Fabric(rails), ends)
    assert (cause, warnings, test.mends, test.rounds) == (None, [], [], 1 + min(rails, 2))
    assert len({rail for transfer in test.arrivals for rail in transfer}) == len(ends) * rails
    assert not shape[1] or all(ends[one.end].side != ends[other.end].side for one, other in test.arrivals)
    assert f"between {len(ends)} nodes over RDMA, on {len(ends) * rails} devices: 40 GB/s" in advice.summary_of(test)


def test_roles_that_share_nodes_are_paired_across_nodes():
    ends = [End(host, side=side) for host in ("a", "b") for side in ("prefill", "decode")]
    assert sorted(map(sorted, pairs(ends, range(4)))) == [[0, 3], [1, 2]]


@given(SHAPES, RAILS, st.data())
def test_the_one_node_with_a_dead_rail_is_found_in_few_rounds(shape, rails, data):
    ends = ends_of(*shape)
    host, device = data.draw(st.sampled_from(ends)).host, f"mlx5_{data.draw(st.integers(0, rails - 1))}"
    test, cause, _ = outcome(Fabric(rails, silent={(host, device)}), ends)
    assert (cause.blamed, cause.node, len(cause.nodes)) == ((host,), host, 2)
    assert f"between {host} ({device}, " in cause.message and cause.fix.endswith(f"--exclude={host}")
    assert test.rounds <= 3 + math.log2(len(ends))


@given(SHAPES.filter(lambda shape: sum(shape) > 8), st.data())
def test_no_sound_node_is_blamed_beside_several_bad_ones(shape, data):
    ends = ends_of(*shape)
    bad = data.draw(st.sets(st.sampled_from([end.host for end in ends]), min_size=2, max_size=3))
    test, cause, _ = outcome(Fabric(silent={(host, "mlx5_0") for host in bad}), ends)
    assert set(cause.blamed) == bad and test.rounds <= 3 + math.log2(len(ends))


@given(SHAPES, st.data())
def test_a_fabric_that_is_split_in_two_fails(shape, data):
    hosts = [end.host for end in ends_of(*shape)]
    island = data.draw(st.sets(st.sampled_from(hosts), min_size=1, max_size=len(hosts) - 1))
    _, cause, _ = outcome(Fabric(island=island), ends_of(*shape))
    assert len({host in island for host in cause.nodes[:2]}) == 2


def test_a_port_that_is_filtered_everywhere_blames_no_node_unless_there_are_only_two():
    everywhere = {(f"n{n}", "mlx5_0") for n in range(6)}
    test, cause, _ = outcome(Fabric(silent=everywhere), ends_of(2, 4))
    assert (cause.blamed, test.rounds) == ((), 3) and "4791" in cause.fix
    _, cause, _ = outcome(Fabric(silent=everywhere), ends_of(1, 1))
    assert cause.blamed == ("n0", "n1") and "either may be at fault" in cause.message


@given(SHAPES, RAILS, st.integers(1, 2))
def test_transfers_that_are_lost_once_fail_nothing_and_set_nothing(shape, rails, hiccups):
    test, cause, warnings = outcome(Fabric(rails, hiccups=hiccups), ends_of(*shape))
    assert (cause, warnings, test.mends) == (None, [], [])


@pytest.mark.parametrize(
    ("fabric", "expected"),
    [
        (Fabric(mtus={"n1": 1500}), {"MC_MTU": "1024"}),
        (Fabric(switch_mtu=2048), {"MC_MTU": "2048"}),
        (Fabric(switch_mtu=512), {"MC_MTU": "512"}),
        (Fabric(2, is_isolated=True), {"MC_ENABLE_DEST_DEVICE_AFFINITY": "1"}),
        (Fabric(2, is_isolated=True, own_variables={"MC_ENABLE_DEST_DEVICE_AFFINITY": "1"}), {}),
        (Fabric(misled={"n2"}), {"MC_GID_INDEX": "3"}),
        (
            Fabric(3, {(f"n{n}", "mlx5_1") for n in range(4)}, mtus={"n0": 1500}, is_isolated=True),
            {"MC_MTU": "1024", "MC_TE_FILTERS": "mlx5_0,mlx5_2", "MC_ENABLE_DEST_DEVICE_AFFINITY": "1"},
        ),
    ],
)
def test_what_a_setting_mends_is_set(fabric, expected):
    test, cause, _ = outcome(fabric, ends_of(1, 3))
    assert (cause, settings(test)) == (None, expected)
    for mend in test.mends:
        assert mend.host == ("n2" if mend.name == "MC_GID_INDEX" else "")
        assert f"so pdctl sets {mend.name}={mend.value}" in advice.warning_of(mend, "pdctl sets").message


def test_a_bad_node_is_found_beside_a_fault_that_is_mended():
    fabric = Fabric(silent={("n0", "mlx5_0")}, switch_mtu=1024)
    assert outcome(fabric, ends_of(1, 3))[1].blamed == ("n0",)


def test_what_the_user_has_set_stays_and_each_fault_has_its_own_fix():
    dead = {(f"n{n}", "mlx5_1") for n in range(3)}
    causes = [
        outcome(Fabric(mtus={"n1": 1500}, own_variables={"MC_MTU": "4096"}), ends_of(1, 2))[1],
        outcome(Fabric(misled={"n1"}), ends_of(1, 2, has_own_gid_index=True))[1],
        outcome(Fabric(2, dead), ends_of(1, 2, has_own_devices=True))[1],
    ]
    for cause, words in zip(causes, ("set MC_MTU=1024", "remove MC_GID_INDEX", "UDP port 4791"), strict=True):
        assert words in cause.fix
    assert len({fix for _, fix in advice.SYMPTOMS.values()}) == len(advice.SYMPTOMS)


def test_isolated_rails_with_other_names_cannot_be_mended():
    other = Engines("rdma", "", ["roce0", "roce1"], dict.fromkeys(["roce0", "roce1"], (3, "10.0.0.2")))

    class Renamed(Fabric):
        def _move(self, transfer):
            return Arrival("", 1e9) if transfer.source.device[-1] == transfer.target.device[-1] else Arrival("no_route")

    test, cause, _ = outcome(Renamed(2, starts={"n1": other}), ends_of(1, 1))
    assert not test.mends and "the same device names" in cause.fix


@given(SHAPES, st.integers(2, 4), st.data())
def test_only_the_slow_rail_is_warned_of(shape, rails, data):
    ends = ends_of(*shape)
    host = data.draw(st.sampled_from(ends)).host
    _, cause, warnings = outcome(Fabric(rails, slow={(host, "mlx5_1")}), ends)
    assert cause is None and [(problem.kind, problem.node) for problem in warnings] == [("slow_rail", host)]
    assert "(mlx5_1, 10.0.0.1) moved 3.0 GB/s, and the usual rail 40 GB/s" in warnings[0].message


def test_a_rail_too_slow_for_the_first_limit_is_still_timed():
    class Crawling(Fabric):
        def start(self, network, variables, seconds):
            self.limit = seconds
            return super().start(network, variables, seconds)

        def move(self, transfers, seconds=0):
            is_late = seconds and self.limit < 20
            arrivals = super().move(transfers, seconds)
            return [Arrival("lossy") if is_late and one.bytes_per_second < 4e9 else one for one in arrivals]

    _, cause, warnings = outcome(Crawling(2, slow={("n1", "mlx5_1")}), ends_of(1, 2))
    assert cause is None and [(problem.kind, problem.node) for problem in warnings] == [("slow_rail", "n1")]


def test_under_ucx_only_a_node_that_is_cut_off_fails_the_job():
    _, cause, (warning,) = outcome(Fabric(2, {("n1", "mlx5_0")}), ends_of(1, 2), "ucx")
    assert cause is None and "UCX may find another way" in warning.message
    assert outcome(Fabric(1, {("n1", "mlx5_0")}), ends_of(1, 2), "ucx", is_needed=False)[1].blamed == ("n1",)
    both = Fabric(1, {("n0", "mlx5_0"), ("n1", "mlx5_0")})
    assert [bool(outcome(both, ends_of(1, 1), "ucx", is_needed=needed)[1]) for needed in (True, False)] == [True, False]
    both.starts = dict.fromkeys(("n0", "n1"), Engines("rdma", "", ["mlx5_0"], {"mlx5_0": (0, "fe80::1")}))
    assert outcome(both, ends_of(1, 1), "ucx")[1] is None


def test_nodes_without_mooncake_are_said_to_be_untested_and_the_others_are_tested():
    test, cause, (warning,) = outcome(Fabric(starts={"n1": Engines(error="there is no Mooncake")}), ends_of(1, 2))
    assert cause is None and len(test.arrivals) == 1
    assert warning.message == "the links of n1 were not tested for the KV cache, since there is no Mooncake"


def test_a_fall_back_to_tcp_fails_where_there_should_be_rdma():
    tcp, options = Engines("tcp", "", [""]), {"fallback_kind": "tcp_fallback", "only_if_present": True}
    one, every = Fabric(starts={"n1": tcp}), Fabric(starts=dict.fromkeys(("n0", "n1", "n2"), tcp))
    assert outcome(one, ends_of(1, 2), host_has_rdma=False, **options)[1].blamed == ("n1",)
    cause = outcome(every, ends_of(1, 2), **options)[1]
    assert (cause.kind, cause.blamed) == ("tcp_fallback", ())
    test, cause, _ = outcome(every, ends_of(1, 2), host_has_rdma=False, **options)
    assert cause is None and "over TCP" in advice.summary_of(test)


def test_mooncakes_refusal_to_start_counts_only_if_its_log_says_why():
    def refusing(line):
        return Fabric(
            starts={"n1": Engines(error="Mooncake does not start there", log=f"E0102 07:41:08.9 7 a.cpp:1] {line}\n")}
        )

    cause = outcome(refusing("RdmaTransport: No available RNIC"), ends_of(1, 2))[1]
    assert (cause.kind, cause.blamed) == ("rdma_device_missing", ("n1",))
    _, cause, (warning,) = outcome(refusing("something else"), ends_of(1, 2))
    assert (cause, warning.kind) == (None, "links_not_tested")


def test_a_lost_small_transfer_is_told_by_mooncakes_errors():
    refusal = (
        "Handshake rejected by 10.0.0.1:12633: Failed to modify QP to RTR, check mtu, gid, peer lid, peer qp num: "
    )
    cases = ([refusal + "Connection timed out"], True), ([refusal + "Invalid argument"], True), ([], True), ([], False)
    assert [symptom_of(*case) for case in cases] == ["no_route", "gid", "silent", "handshake"]


def test_the_kv_cache_takes_the_devices_nearest_to_the_gpus():
    topology = {"cpu:0": [["ib0", "front"], ["ib1"]], "cuda:0": [["ib0"], ["ib1", "front"]], "cuda:1": [["ib1"], []]}
    assert nearest_to_gpus(topology) == ["ib0", "ib1"]
