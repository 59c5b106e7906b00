"""Which links a Plan tests and watches, and what a port that goes down does to a job's record."""

import json
import math

import pytest

from launcher.compiler.fabric import RAISE_MEMLOCK
from launcher.jobs.history import History
from launcher.plan import Rails
from launcher.recipe.cluster import Fabric
from launcher.runtime.incidents import Incidents
from launcher.runtime.links.network import End, Network, Networks
from launcher.runtime.links.watch import PortWatch
from launcher.step_io import REPORT_PREFIX
from tests.support import sysfs
from tests.support.clock import reports
from tests.support.recipes import BARE, MASTER, MOCKER, SGLANG, STORE, changed, plan_of, process, site

RDMA_STORE = changed(STORE, placement={"node": "decode"}, env={"MOONCAKE_PROTOCOL": "rdma"})


def both(**role):
    return changed(SGLANG, roles={"prefill": role, "decode": role})


def networks(plan):
    return next((json.loads(str(f.text))["networks"] for f in plan.files if f.path.endswith("networks.json")), [])


def vllm(connector):
    args = {
        "tp-size": None,
        "tensor-parallel-size": 4,
        "kv-transfer-config": json.dumps({"kv_connector": connector, "kv_role": "kv_both"}),
    }
    return changed(both(args=args), engine="vllm")


NIXL = {"disaggregation-transfer-backend": "nixl"}


@pytest.mark.parametrize(
    ("recipe", "libraries"),
    [
        (SGLANG, ["mooncake"]),
        (both(args=NIXL), ["ucx"]),
        (vllm("NixlConnector"), ["ucx"]),
        (vllm("MooncakeConnector"), ["mooncake"]),
        (both(args=NIXL, env={"UCX_TLS": "cuda_ipc,cuda_copy,tcp"}), []),
        (both(env={"MC_FORCE_TCP": "1"}), []),
        (both(env={"MC_FORCE_MNNVL": "1", "SGLANG_MOONCAKE_CUSTOM_MEM_POOL": "True"}), []),
        (both(env={"MOONCAKE_PROTOCOL": "efa"}), []),
        (both(gpus=8, args={"tp-size": 8}, env={"NCCL_MNNVL_ENABLE": "0"}), ["mooncake", "nccl"]),
        (changed(MOCKER, services=[MASTER, STORE]), []),
    ],
)
def test_links_are_tested_wherever_the_kv_cache_goes_over_rdma(recipe, libraries):
    plan = plan_of(recipe)
    assert [network["library"] for network in networks(plan)] == libraries
    assert ("link-test" in process(plan, "decode-0").after) == bool(libraries)
    assert RAISE_MEMLOCK in process(plan, "decode-0").shell


def test_a_job_on_one_node_has_its_ports_watched_and_no_link_tested():
    roles = {step.role for step in plan_of(changed(BARE, services=[MASTER, changed(RDMA_STORE, placement=None)])).steps}
    assert "port-watch" in roles and "link-test" not in roles
    assert not networks(plan_of(SGLANG, rehearse=True))


def test_an_agent_runs_as_its_worker_does_and_no_worker_or_store_starts_before_the_test():
    role = {"workers": 2, "gpus": 2, "args": {"tp-size": 2}, "env": {"MC_IB_TC": "96"}}
    recipe = changed(both(**role), services=[MASTER, RDMA_STORE | {"placement": {"node": "workers"}}])
    plan = plan_of(changed(recipe, setup_script="own.sh", dynamo={"install": True}), at=site(fabric=Fabric()))
    worker, agent = process(plan, "decode-0"), process(plan, "link-agent-1-decode")
    assert (agent.node, agent.container) == (worker.node, worker.container)
    assert agent.env == {name: value for name, value in worker.env.items() if name != "CUDA_VISIBLE_DEVICES"}
    assert [step.name for step in agent.shell] == ["memlock", "setup_script"]
    assert "etcd" in agent.after and not [name for name in agent.after if name.startswith("store")]
    waiting = {step.role for step in plan.steps if "link-test" in step.after}
    assert {"prefill", "decode", "mooncake-store", "store-check", "port-watch"} <= waiting
    kv, store = networks(plan)
    assert [end["processes"] for end in kv["ends"]] == [["prefill-0", "prefill-1"], ["decode-0", "decode-1"]]
    assert [end["devices"] for end in store["ends"]] == ["<node0.rdma_devices>", "<node1.rdma_devices>"]


class Node:
    """A node with two bonds, whose sysfs changes."""

    def __init__(self, root, capsys, mode="802.3ad 4", **end):
        self.root, self.capsys = root, capsys
        bonds = [
            part for n in (0, 1) for part in (sysfs.roce(f"mlx5_{n}", f"bond{n}"), sysfs.bond(f"bond{n}", mode=mode))
        ]
        sysfs.write(root, *bonds)
        network = Network("the KV cache", "mooncake", (End("n1", processes=("decode-0",), **end), End("n2")))
        self.watch = PortWatch(Networks((network,), Rails()), "n1", str(root))

    def after(self, *parts):
        sysfs.write(self.root, *parts)
        self.watch.look()
        return [json.loads(line.removeprefix(REPORT_PREFIX)) for line in self.capsys.readouterr().out.splitlines()]


def port(number, up):
    return sysfs.roce(f"mlx5_{number}", f"bond{number}", up=up)


def test_a_port_that_goes_down_is_reported_and_a_process_with_none_left_is_suspected(tmp_path, capsys):
    node = Node(tmp_path, capsys)
    assert node.after() == []
    (down,) = node.after(port(0, up=False))
    assert (down["event"], down["node"], down["message"]) == ("link_down", "n1", "on n1, the port of mlx5_0 is down")
    assert node.after() == []
    _, suspect = node.after(port(1, up=False))
    assert (suspect["culprit"], suspect["kind"], suspect["node"]) == ("decode-0", "rdma_port_down", "n1")
    assert [report["event"] for report in node.after(port(1, up=True))] == ["link_up", "cleared"]


def test_only_the_ports_that_a_job_uses_count(tmp_path, capsys):
    node = Node(tmp_path, capsys, devices='{"0": "mlx5_1"}')
    assert node.after(port(0, up=False)) == []
    assert [report["event"] for report in node.after(port(1, up=False))] == ["link_down", "suspect"]


@pytest.mark.parametrize(("library", "events"), [("mooncake", ["link_down"]), ("ucx", [])])
def test_a_port_that_is_down_already_counts_only_if_the_survey_would_have_refused_it(tmp_path, capsys, library, events):
    sysfs.write(tmp_path, port(0, up=False), port(1, up=True))
    network = Network("the KV cache", library, (End("n1", devices="mlx5_0,mlx5_1"),))
    PortWatch(Networks((network,), Rails()), "n1", str(tmp_path)).look()
    assert [report["event"] for report in reports(capsys.readouterr().out, "link_down")] == events


@pytest.mark.parametrize(("mode", "is_brief"), [("802.3ad 4", False), ("active-backup 1", True)])
def test_a_lost_member_is_reported_and_cuts_no_process_off(tmp_path, capsys, mode, is_brief):
    (lost,) = Node(tmp_path, capsys, mode, devices="mlx5_0").after(sysfs.bond("bond0", down=[1], mode=mode))
    assert (lost["message"], lost["brief"]) == ("on n1, bond0 under mlx5_0 lost bond0m1", is_brief)


def test_a_pinned_index_that_a_failover_has_moved_counts_as_a_port_that_is_down(tmp_path, capsys):
    moved = sysfs.roce("mlx5_0", "bond0", ["10.0.0.1", "fe80::1"])
    assert Node(tmp_path / "free", capsys, devices="mlx5_0", gid_index="-1").after(moved) == []
    down, suspect = Node(tmp_path / "pinned", capsys, devices="mlx5_0", gid_index="3").after(moved)
    assert "has left GID index 3" in down["message"] and suspect["event"] == "suspect"


def test_a_link_is_an_incident_for_as_long_as_it_is_down():
    def event(time, kind, link, **more):
        return {"time": time, "event": kind, "node": "n1", "link": link, "message": f"{link} {kind}", **more}

    events = [
        {"time": 100, "event": "serving"},
        event(110, "link_down", "spare", brief=True),
        event(120, "link_down", "flap"),
        event(130, "link_up", "flap"),
        event(140, "link_down", "port"),
    ]
    spans = [(*incident.span, incident.sentence) for incident in Incidents(events, None).of()]
    assert spans == [(108, 112, "spare link_down"), (118, 130, "flap link_down"), (138, math.inf, "port link_down")]
    assert list(History().extend(events).down_links.values()) == ["spare link_down", "port link_down"]
