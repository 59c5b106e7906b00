"""Reading sysfs, and the rule that chooses devices and the GID index."""

import os
import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.plan import Rails
from launcher.runtime.survey import sysfs as reader
from launcher.runtime.survey.rdma import choose
from tests.support.sysfs import ZERO, bond, infiniband, node, roce, vlan, write


def chosen(root, *parts, **rails):
    choice = choose(node(root, *parts), Rails(**rails))
    return choice.devices, choice.gid_index, [problem.message for problem in choice.problems]


def test_devices_and_slots_are_in_numeric_order_past_gaps(tmp_path):
    addresses = ["fe80::1", ZERO, "fd00::1", ZERO, "10.0.0.1", "10.0.1.1"]
    parts = [roce(f"mlx5_{n}", f"eth{n}", addresses) for n in (10, 2)]
    assert chosen(tmp_path, *parts) == (["mlx5_2", "mlx5_10"], 9, [])


def test_slots_that_cannot_be_read_are_skipped(tmp_path):
    root = write(tmp_path, roce("mlx5_0", "eth0", ["10.0.0.1", "10.0.0.2", "10.0.0.3"]))
    port = root / "class/infiniband/mlx5_0/ports/1"
    # Reading this fails with an error, as reading an empty slot's attributes does.
    (port / "gid_attrs/types/1").unlink()
    os.symlink("/proc/self/mem", port / "gid_attrs/types/1")
    (port / "gids/3").write_bytes(b"\xff garbage")
    (port / "gids/README").write_text("::1")
    assert choose(reader.scan(str(root)), Rails()).gid_index == 5


def test_infiniband_that_is_all_down_does_not_fall_back_to_the_ethernet_port(tmp_path):
    devices, index, (problem,) = chosen(tmp_path, infiniband("mlx5_0", up=False), roce("mlx5_1", "eth0"))
    assert (devices, index, problem) == ([], None, "the port of mlx5_0 is down (DOWN, Disabled)")


def test_named_devices_win_and_one_that_is_absent_is_reported(tmp_path):
    found = chosen(tmp_path, infiniband("mlx5_0"), roce("mlx5_1", "eth0"), devices=("mlx5_1", "mlx5_7"))
    assert found == (["mlx5_1"], 3, ["there is no device mlx5_7"])


def test_a_card_with_two_ports_is_used_on_the_one_that_is_up(tmp_path):
    survey = node(tmp_path, infiniband("mlx4_0", up=False), infiniband("mlx4_0", port=2))
    assert choose(survey, Rails()).ports == ["mlx4_0:2"]


def test_a_visible_gid_whose_interface_is_not_costs_only_its_device(tmp_path):
    foreign = roce("mlx5_1", "eth1", [("10.0.0.2", "hosts-bond")])
    devices, index, (problem,) = chosen(tmp_path, roce("mlx5_0", "eth0"), foreign)
    assert (devices, index) == (["mlx5_0"], 3)
    assert "outside this network namespace" in problem


@pytest.mark.parametrize(
    ("rails", "index"), [({}, 3), ({"subnet": "10.2.0.0/16"}, 5), ({"netdevs": "*.20"}, 5), ({"subnet": "::/0"}, 7)]
)
def test_the_site_chooses_among_vlans(tmp_path, rails, index):
    addresses = ["fe80::1", ("10.1.0.1", "b.10"), ("10.2.0.1", "b.20"), "fd00::1"]
    parts = roce("mlx5_0", "b", addresses), vlan("b.10", "b"), vlan("b.20", "b")
    assert chosen(tmp_path, *parts, **rails) == (["mlx5_0"], index, [])


@pytest.mark.parametrize(
    ("state", "said"),
    [
        ({"down": [0]}, "bm0 is down; 200 of 400 Gb/s is left"),
        ({"aggregated": 1}, "only 1 of its 2 members are aggregated; 200 of 400 Gb/s is left"),
        ({"down": [1], "mode": "active-backup 1"}, "bm1 is down; 200 Gb/s is left, with no spare"),
    ],
)
def test_a_degraded_bond_under_a_vlan_is_kept_and_reported(tmp_path, state, said):
    parts = roce("mlx5_bond_3", "b", [("10.0.0.1", "b.7")]), vlan("b.7", "b"), bond("b", **state)
    assert chosen(tmp_path, *parts) == (["mlx5_bond_3"], 1, [f"b under mlx5_bond_3 is degraded: {said}"])


def test_a_degraded_bond_that_carries_no_chosen_device_is_not_reported(tmp_path):
    parts = infiniband("mlx5_0"), roce("mlx5_bond_0", "b"), bond("b", down=[0])
    assert chosen(tmp_path, *parts) == (["mlx5_0"], None, [])


ADDRESSES = st.lists(st.sampled_from([ZERO, "fe80::7", "169.254.0.9", "fd00::5", "10.0.0.5"]), max_size=7)


@settings(max_examples=60)
@given(st.lists(st.tuples(ADDRESSES, st.booleans()), min_size=1, max_size=3))
def test_the_index_is_that_of_every_devices_best_address(tables):
    best = {}
    for n, (addresses, up) in enumerate(tables):
        if up and (good := [a for a in ("10.0.0.5", "fd00::5") if a in addresses]):
            best[f"d{n}"] = 2 * addresses.index(good[0]) + 1
    with tempfile.TemporaryDirectory() as root:
        parts = [roce(f"d{n}", f"e{n}", addresses, up) for n, (addresses, up) in enumerate(tables)]
        devices, index, problems = chosen(Path(root), *parts)
    agree = len(set(best.values())) == 1
    assert (devices, index) == (list(best), best[devices[0]] if agree else None)
    assert problems or (agree and len(best) == len(tables))


def test_doctor_shows_a_tree_and_writes_a_cluster_file_that_it_then_obeys(pdctl):
    write(pdctl.cwd / "sys", roce("mlx5_bond_0", "b"), bond("b", down=[0]), roce("mlx5_1", "eth1"))
    shown = pdctl("doctor", "--sysfs", "sys", "--write", "srtslurm.yaml").out
    assert "b (bm0+bm1)" in shown
    assert "200 of 400 Gb/s is left" in shown
    assert yaml.safe_load((pdctl.cwd / "srtslurm.yaml").read_text())["fabric"] == {"devices": ["mlx5_1", "mlx5_bond_0"]}
    assert "exists already" in pdctl("doctor", "--sysfs", "sys", "--write", "srtslurm.yaml", status=1).err
    pdctl("doctor", "--sysfs", "sys", "--strict", status=1)

    pdctl.write("srtslurm.yaml", {"fabric": {"devices": "mlx5_1"}})
    (found,) = pdctl("doctor", "--sysfs", "sys", "--strict", "--json").objects
    assert (found["devices"], found["gid_index"], found["problems"]) == (["mlx5_1"], 3, [])


def test_doctor_surveys_this_machine(pdctl):
    (found,) = pdctl("doctor", "--json").objects
    assert found["survey"]["addresses"]["lo"] == "127.0.0.1"
    assert 0 < found["survey"]["memory"]["available"] <= found["survey"]["memory"]["total"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "fabric:\n  subnet: 10.0.0/33\n",
            "srtslurm.yaml:2: error[bad-value]: fabric.subnet is '10.0.0/33', which is not a network",
        ),
        (
            "fabric:\n  devices: [a;b]\n",
            "srtslurm.yaml:2: error[bad-value]: fabric.devices has 'a;b', which is not an RDMA device name",
        ),
        ("{}", "nowhere is not a folder"),
    ],
)
def test_bad_input_to_doctor(pdctl, text, said):
    pdctl.write("srtslurm.yaml", text)
    assert said in pdctl("doctor", "--sysfs", "nowhere", status=1).err


@pytest.mark.parametrize("up", [True, False])
def test_one_infiniband_port_does_not_beat_the_roce_rails(tmp_path, up):
    rails = [roce(f"mlx5_{n}", f"eth{n}") for n in range(4)]
    assert chosen(tmp_path, *rails, infiniband("mlx5_4", up)) == ([f"mlx5_{n}" for n in range(4)], 3, [])


def test_infiniband_rails_beat_ethernet_ports_that_have_no_address(tmp_path):
    idle = [roce(f"mlx5_{n}", f"eth{n}", ["fe80::1"]) for n in range(2, 6)]
    assert chosen(tmp_path, infiniband("mlx5_0"), infiniband("mlx5_1"), *idle) == (["mlx5_0", "mlx5_1"], None, [])


@pytest.mark.parametrize("name", ["smi0", "smi-mlx5_0", "mlx5_0_smi"])
def test_a_management_device_is_not_a_rail(tmp_path, name):
    planes = [infiniband(name, port=port) for port in (1, 2, 3, 4)]
    assert chosen(tmp_path, infiniband("mlx5_0"), *planes) == (["mlx5_0"], None, [])
