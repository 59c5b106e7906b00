"""The link test and the ports' watch in whole jobs. The lab has no RDMA, so real Mooncake goes over TCP here."""

import contextlib
import json

import pytest

from tests.support import sysfs
from tests.support.clock import advance
from tests.support.command import Run, eventually
from tests.support.recipes import SGLANG, changed
from tests.support.stand_in_nodes import BONDS, cause, engine_image, give_sysfs, given, started

pytestmark = pytest.mark.stack

#: Mooncake as it behaves on two rails that cannot reach each other. It reads back what it last sent.
ISOLATED = """
import ctypes, os

class TransferEngine:
    def initialize(self, address, metadata, protocol, devices):
        self.port = 1 + (devices == "mlx5_1")
        for device in filter(None, (devices or open(os.environ["RAILS"]).read()).split(",")):
            os.write(2, f"RDMA device: {device}, LID: 0, GID: (GID_Index 3) {'00:' * 15}01\\n".encode())
        return 0

    def get_rpc_port(self):
        return self.port

    def register_memory(self, address, size):
        return 0

    def transfer_sync_write(self, peer, own, theirs, size):
        self.sent = ctypes.string_at(own, size)
        return -int(not peer.endswith(f":{self.port}"))

    def transfer_sync_read(self, peer, own, theirs, size):
        ctypes.memmove(own, self.sent, size)
        return 0

    def batch_transfer_sync_write(self, *arguments):
        return 0
"""


@contextlib.contextmanager
def mooncakes_ports_closed(lab, node):
    rules = [("ipproto", "tcp", way, "15000-17000", "prohibit") for way in ("dport", "sport")]
    for rule in rules:
        lab("on", node, "ip", "rule", "add", *rule)
    try:
        yield
    finally:
        for rule in rules:
            lab("on", node, "ip", "rule", "del", *rule)


def test_a_node_that_mooncake_cannot_reach_is_named_before_any_worker_starts_and_is_left_out(login, lab):
    recipe = changed(SGLANG, model=engine_image(login, True), roles={"decode": {"workers": 2}})
    with mooncakes_ports_closed(lab, "node02"):
        (first,) = login.launch(recipe, "--retries", "1")
        second = Run(first.path.with_name(first.await_event("retried")["job_id"]))
        given(second, "*_prefill_*.out")

    blame = first.await_event("verdict")["cause"]
    assert (blame["kind"], blame["node"], blame["nodes"]) == ("rdma_path_unreachable", "node02", ["node02", "node01"])
    assert "TCP ports 15000 to 17000" in blame["fix"] and blame["fix"].endswith("--exclude=node02")
    assert started(first).isdisjoint({"prefill", "decode"})
    assert "node02" not in second.events("surveyed")[0]["nodes"]
    (network,) = json.loads((second.path / "logs/links/result.json").read_text())["networks"]
    assert {one["failure"] for one in network["transfers"]} == {None}
    assert sum(bool(one["bytes_per_second"]) for one in network["transfers"]) == 3


def test_a_fall_back_to_tcp_is_caught_before_any_worker_starts(login, lab):
    # Devices that only sysfs has get past the survey.
    give_sysfs(login, lab, node01=BONDS, node02=BONDS)
    (run,) = login.launch(changed(SGLANG, model=engine_image(login, True)), "--wait", status=1)
    assert cause(login, run)["kind"] == "tcp_fallback" and started(run).isdisjoint({"prefill", "decode"})


def test_a_setting_that_the_test_finds_goes_to_all_workers_or_to_none(login, lab):
    model = engine_image(login, True, RAILS=login.write("rails", "mlx5_0"))
    (login.cwd / "stand-in/mooncake").mkdir()
    for name, text in (("__init__.py", ""), ("engine.py", ISOLATED)):
        login.write(f"stand-in/mooncake/{name}", text)
    (run,) = login.launch(changed(SGLANG, model=model), "--keep", "10m")
    assert "MC_ENABLE_DEST_DEVICE_AFFINITY" not in given(run, "*_prefill_*.out")["env"]

    login.write("rails", "mlx5_0,mlx5_1")
    refusal = login.update(run, options=["--now", "--restart", "decode"], status=1)["cause"]
    assert refusal["fix"] == "update again with --restart prefill"
    with login.start("update", run.path, "--restart", "prefill") as update:
        assert (
            "pdctl sets MC_ENABLE_DEST_DEVICE_AFFINITY=1"
            in run.await_event("warning", kind="fabric_setting")["message"]
        )
        for role in ("prefill", "decode"):
            assert given(run, f"*_{role}_*.out")["env"]["MC_ENABLE_DEST_DEVICE_AFFINITY"] == "1"
        update.kill()
    assert login("exec", run.id, "decode-0", "--", "printenv", "MC_ENABLE_DEST_DEVICE_AFFINITY").out == "1\n"


def test_a_port_that_goes_down_shows_in_the_status_and_fails_the_job_with_its_node(login, lab, fake_clock):
    give_sysfs(login, lab, node01=BONDS, node02=BONDS)
    login.write("srtslurm.yaml", {"fabric": {}})
    (run,) = login.launch(changed(SGLANG, model=engine_image(login)))
    given(run, "*_decode_*.out")
    sysfs.write(login.cwd / "sys/node02", sysfs.roce("mlx5_bond_0", "bond8", up=False))
    run.await_event("link_down")
    assert login.status(run)["detail"] == "on node02, the port of mlx5_bond_0 is down"
    eventually(lambda: '"suspect"' in run.log("port-watch*"))
    advance(login, run, 30)
    blame = run.await_event("verdict")["cause"]
    assert (blame["kind"], blame["process"], blame["nodes"]) == ("rdma_port_down", "decode-0", ["node02"])


def test_doctor_moves_bytes_between_all_nodes_and_prints_what_came_through(login, lab):
    nodes = login("doctor", "--nodes", "5", "--links", "--json").objects
    assert [[one["failure"] for one in node["transfers"]] for node in nodes] == [[None, None]] * 5
    assert "node01  TCP   node02  TCP" in login("doctor", "--links").out
    assert "two nodes or more" in login("doctor", "--links", "-N", "1", status=2).err


def test_doctor_shows_what_srun_said_even_if_that_exits_with_0(pdctl):
    said = "srun: error: task 0 launch failed: Plugin initialization failed"
    for name, text in (("srun", f"echo '{said}' >&2"), ("squeue", "")):
        pdctl.write(name, f"#!/bin/sh\n{text}\n").chmod(0o755)
    pdctl.env["PATH"] = f"{pdctl.cwd}:{pdctl.environment()['PATH']}"
    assert said in pdctl("doctor", "--nodes", "2", status=1).err
