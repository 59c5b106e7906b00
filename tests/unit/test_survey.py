"""From surveys to Facts: what stops a job, who is to blame, and what each process is given."""

import subprocess
from dataclasses import replace

import pytest

from launcher import plan as plans
from launcher.plan_file import dumps, loads
from launcher.recipe.cluster import Fabric
from launcher.runtime.auto_retry import excluding
from launcher.runtime.bind import bind, script
from launcher.runtime.survey import gpus
from launcher.runtime.survey import node as survey
from launcher.runtime.survey.facts import Facts, facts_from
from launcher.runtime.survey.problems import blamed_nodes, cause_of
from launcher.runtime.survey.seating import seat
from tests.support.recipes import MASTER, MOCKER, SGLANG, STORE, changed, env, flag, plan_of, process, site
from tests.support.sysfs import ZERO, infiniband, node, roce, smi_listing

RAILS = (infiniband("mlx5_0"), infiniband("mlx5_1"))
ONE_DOWN = (infiniband("mlx5_0"), infiniband("mlx5_1", up=False))
ROCE = (roce("mlx5_0", "eth0"),)
DUAL = (roce("mlx5_0", "eth0", ["fe80::1", "fd00::1", "10.0.0.1"]),)
IPV6 = (roce("mlx5_0", "eth0", ["fe80::1", "fd00::1"]),)
FABRIC = site(fabric=Fabric())
JOB = {
    "job_id": "1",
    "supervisor_host": "n0",
    "output_dir": "/o",
    "scratch": "/s",
    "python": "python3",
    "logs": "/o/logs",
    "mark": "m",
    "supervisor_pid": "1",
}
WIDE = changed(SGLANG, roles={role: {"gpus": 8, "args": {"tp-size": 8}} for role in ("prefill", "decode")})


@pytest.fixture
def nodes(tmp_path):
    """Return the surveys of n0, n1, ...: each from its sysfs, or from other findings, or both."""

    def make(*specs, **shared):
        pairs = [(s, {}) if isinstance(s, tuple) else (s.get("sysfs", RAILS), s) for s in specs]
        return [node(tmp_path, *parts, name=f"n{n}", **(shared | more)) for n, (parts, more) in enumerate(pairs)]

    return make


def tray(*args, **options):
    """Whatever memory is used on it, processes hold."""
    devices = gpus.parse(smi_listing(*args, **options))
    return {"gpus": {"devices": [device | {"held_mib": device["used_mib"]} for device in devices]}}


def fatal(plan, surveys):
    return [(p.node, p.kind, p.blamed) for p in facts_from(plan, surveys).problems if p.fatal]


def warned(plan, surveys):
    return {(p.node, p.kind) for p in facts_from(plan, surveys).problems if not p.fatal}


def bound(plan, surveys):
    return bind(plan, Facts(facts_from(plan, surveys).nodes, JOB))


def both(**role):
    return changed(SGLANG, roles={"prefill": role, "decode": role})


def test_what_the_plan_does_not_need_cannot_fail_it(nodes):
    broken = {"sysfs": (), "gpus": {"devices": [], "error": "no driver"}, "memlock": 65536, "busy_ports": {"22": ""}}
    assert facts_from(plan_of(MOCKER), nodes(broken, ONE_DOWN)).problems == []


def test_a_recipe_that_asks_for_no_fabric_is_given_none_and_warned_of_tcp(nodes):
    plan = plan_of(SGLANG)
    assert not [name for name in env(plan, "decode-0") if name.startswith(("MC_", "NCCL_", "UCX_", "MOONCAKE_"))]
    assert fatal(plan, nodes((), ())) == []
    assert ("n0", "rdma_device_missing") in warned(plan, nodes((), ()))


def test_a_port_that_is_down_on_one_node_is_its_fault_and_on_all_is_the_sites_build(nodes):
    plan = plan_of(SGLANG, at=FABRIC)
    assert fatal(plan, nodes(RAILS, ONE_DOWN)) == [("n1", "rdma_port_down", True)]
    assert fatal(plan, nodes(ONE_DOWN, ONE_DOWN)) == []
    assert flag(bound(plan, nodes(ONE_DOWN, ONE_DOWN)), "decode-0", "--disaggregation-ib-device") == "mlx5_0"
    named = plan_of(SGLANG, at=site(fabric=Fabric(devices="mlx5_0,mlx5_1")))
    assert fatal(named, nodes(ONE_DOWN, ONE_DOWN)) == [(n, "rdma_port_down", False) for n in ("n0", "n1")]
    lenient = plan_of(SGLANG, at=site(fabric=Fabric(), survey_tolerates=["rdma_port_down"]))
    assert fatal(lenient, nodes(RAILS, ONE_DOWN)) == []


def test_a_kind_that_cannot_be_tolerated_is_refused_with_its_line(pdctl):
    pdctl.write("srtslurm.yaml", "survey_tolerates:\n  - gpu_bussy\n")
    said = pdctl("dry-run", "-f", pdctl.write("r.yaml", SGLANG), status=1).err
    assert "srtslurm.yaml:2: error[bad-value]" in said
    assert "did you mean gpu_busy?" in said


def test_infiniband_gets_no_index_and_peermem_follows_the_module(nodes):
    plan = bound(plan_of(SGLANG, at=FABRIC), nodes(RAILS, {"peermem": True}))
    assert not [name for name in env(plan, "prefill-0") if "GID" in name or name.endswith("_TC")]
    assert [env(plan, name)["WITH_NVIDIA_PEERMEM"] for name in ("prefill-0", "decode-0")] == ["0", "1"]


def test_nodes_share_an_address_family_or_the_odd_one_is_blamed(nodes):
    plan = plan_of(SGLANG, at=FABRIC)
    assert [values["gid_index"] for values in facts_from(plan, nodes(DUAL, IPV6)).nodes] == ["3", "3"]
    assert fatal(plan, nodes(DUAL, IPV6)) == []
    assert fatal(plan, nodes(ROCE, IPV6)) == [("n1", "rdma_path_unreachable", True)]


def test_another_mtu_is_a_warning(nodes):
    surveys = nodes(ROCE, (roce("mlx5_0", "eth0", mtu=1500),))
    assert ("n1", "rdma_path_unreachable") in warned(plan_of(SGLANG, at=FABRIC), surveys)


@pytest.mark.parametrize(
    ("addresses", "fabric", "indices"),
    [
        (["fe80::1", "10.0.0.1"], {}, ["-1", None, None]),
        (["fe80::1", ZERO, "10.0.0.1"], {"gid_index": 5}, ["-1", None, None]),
        (["fe80::1", "fd00::1", "192.168.0.1"], {}, ["5", None, None]),
        (["fe80::1", "192.168.0.1", "fd00::1"], {}, ["-1", None, None]),
        (["fe80::1", "10.0.0.1", "fd00::1"], {}, ["3", None, None]),
        (["fe80::1", "fd00::1"], {}, ["-1", "3", "3"]),
        (["fe80::1", "10.0.0.1", "10.9.0.1"], {"subnet": "10.9.0.0/16"}, ["5", "5", "5"]),
    ],
)
def test_an_index_is_pinned_only_for_a_library_that_would_choose_another(nodes, addresses, fabric, indices):
    own = (roce("mlx5_0", "eth0", addresses),)
    given = env(bound(plan_of(SGLANG, at=site(fabric=Fabric(**fabric))), nodes(own, own)), "decode-0")
    assert [given.get(name) for name in ("MC_GID_INDEX", "NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX")] == indices


@pytest.mark.parametrize("at", [FABRIC, site()])
def test_missing_device_files_are_seen_on_a_device_that_is_no_pci_card(nodes, at):
    software = {"sysfs": (*ROCE, {"class/infiniband_verbs/uverbs0/ibdev": "mlx5_0"})}
    store = changed(STORE, placement={"node": "decode"}, env={"MOONCAKE_PROTOCOL": "rdma"})
    plan = plan_of(changed(MOCKER, services=[MASTER, store]), at=at)
    assert fatal(plan, nodes(software, software)) == []
    closed = software | {"closed_verbs": ["uverbs0"]}
    assert fatal(plan, nodes(software, closed)) == [("n1", "rdma_device_missing", True)]


@pytest.mark.parametrize(
    ("role", "kind"),
    [
        ({"args": {"disaggregation-ib-device": "mlx5_0,mlx5_9"}}, "rdma_device_missing"),
        ({"args": {"disaggregation-ib-device": '{"0":"mlx5_0","1":"mlx5_0","2":"x","3":"x"}'}}, "rdma_device_missing"),
        ({"env": {"MOONCAKE_DEVICE": "mlx5_1"}}, "rdma_device_missing"),
        ({"env": {"MC_GID_INDEX": "1"}}, "wrong_gid"),
        ({"env": {"MC_GID_INDEX": "2"}}, "wrong_gid"),
        ({"env": {"NCCL_IB_GID_INDEX": "9"}}, "wrong_gid"),
        ({"env": {"GLOO_SOCKET_IFNAME": "eth7"}}, "interface_missing"),
        ({"env": {"NCCL_SOCKET_IFNAME": "=eth"}}, "interface_missing"),
        (
            {"env": {"UCX_NET_DEVICES": "mlx5_9:1"}, "args": {"disaggregation-transfer-backend": "nixl"}},
            "rdma_device_missing",
        ),
        ({"env": {"UCX_NET_DEVICES": "mlx5_0:1,mlx5_9:1"}, "args": {"disaggregation-transfer-backend": "nixl"}}, None),
        ({"env": {"MC_GID_INDEX": "3", "NCCL_SOCKET_IFNAME": "eth", "NCCL_IB_HCA": "mlx5_9"}}, None),
        ({"env": {"MOONCAKE_DEVICE": "mlx5_9", "MOONCAKE_PROTOCOL": "tcp"}}, None),
    ],
)
def test_what_the_recipe_sets_is_verified(nodes, role, kind):
    assert set(fatal(plan_of(both(**role)), nodes(ROCE, ROCE))) == {(n, kind, False) for n in ("n0", "n1") if kind}


def test_the_index_goes_with_the_devices_that_the_recipe_names(nodes):
    plan = plan_of(both(args={"disaggregation-ib-device": "mlx5_5"}), at=FABRIC)
    mixed = (*ROCE, roce("mlx5_5", "eth5", ["fe80::1", "fd00::1", "10.0.0.1"]))
    plan = bound(plan, nodes(mixed, mixed))
    assert (flag(plan, "decode-0", "--disaggregation-ib-device"), env(plan, "decode-0")["MC_GID_INDEX"]) == (
        "mlx5_5",
        "5",
    )
    assert "NCCL_IB_GID_INDEX" not in env(plan, "decode-0")


def test_each_node_of_an_mpi_step_gets_its_own_values(nodes):
    role = {
        "workers": 1,
        "gpus": 8,
        "args": {"tp-size": None, "tensor_parallel_size": 8, "cache_transceiver_config": {"backend": "DEFAULT"}},
    }
    plan = plan_of(changed(SGLANG, engine="trtllm", roles={"prefill": role, "decode": role}), at=FABRIC)
    step = process(bound(plan, nodes(IPV6, RAILS, DUAL, DUAL)), "prefill-0")
    text = script(step).rpartition("\nexec ")[0] + '\necho "$NCCL_IB_HCA ${UCX_IB_GID_INDEX-unset}"'
    seen = [subprocess.check_output(["bash", "-c", text], env={"SLURMD_NODENAME": n}, text=True) for n in ("n0", "n1")]
    assert seen == ["=mlx5_0:1 3\n", "=mlx5_0:1,mlx5_1:1 unset\n"]


def test_a_rehearsal_needs_no_rdma(nodes):
    plan = plan_of(changed(SGLANG, environment={"MOONCAKE_DEVICE": "@fabric.rdma-devices"}), at=FABRIC, rehearse=True)
    assert fatal(plan, nodes((), ())) == []
    assert "MOONCAKE_DEVICE" not in env(bound(plan, nodes((), ())), "decode-0")


@pytest.mark.parametrize(
    ("finding", "kind"),
    [
        (tray(used=(0, 0, 90000, 0)), "gpu_busy"),
        (tray(used=(0, 0, 0)), "gpu_missing"),
        ({"gpus": {"devices": [], "error": "Driver/library version mismatch"}}, "gpu_missing"),
        ({"gpus": None}, "gpu_missing"),
        ({"absent_modules": ["dynamo"]}, "program_missing"),
        ({"addresses": {"lo": "127.0.0.1"}}, "no_address"),
    ],
)
def test_a_bad_node_is_blamed(nodes, finding, kind):
    assert fatal(plan_of(SGLANG), nodes(tray(), tray() | finding)) == [("n1", kind, True)]


def test_masks_count_among_the_gpus_that_slurm_granted(nodes):
    half = changed(both(gpus=1, args={"tp-size": 1}), resources={"gpus_per_node": 2}, roles={"prefill": {"workers": 2}})
    surveys = nodes(tray(used=(90000, 0, 0, 0)), tray(), granted_gpus="1,3")
    assert fatal(plan_of(half), surveys) == []
    plan = bound(plan_of(half), surveys)
    assert [env(plan, name)["CUDA_VISIBLE_DEVICES"] for name in ("prefill-0", "prefill-1")] == ["1", "3"]


def test_a_store_needs_locked_memory_for_each_device_and_the_memory_itself(nodes):
    store = changed(STORE, env={"MOONCAKE_PROTOCOL": "rdma", "MOONCAKE_GLOBAL_SEGMENT_SIZE": "10gb"})
    plan = plan_of(changed(MOCKER, services=[MASTER, store]))
    assert "ulimit -l unlimited" in script(process(plan, "store"))
    assert fatal(plan, nodes({}, {}, memlock=21 << 30)) == []
    assert fatal(plan, nodes({}, {}, memlock=19 << 30)) == [("n0", "memlock_limit", False)]
    short = {"memory": {"total": 1 << 40, "available": 9 << 30, "limit": None}}
    assert fatal(plan, nodes(short, {})) == [("n0", "host_memory_exhausted", True)]


def test_workers_that_cannot_be_seated_whole_stop_the_job(nodes):
    plan = plan_of(WIDE)
    surveys = nodes(*map(tray, "abba"))
    assert fatal(plan, [surveys[host] for host in seat(plan, surveys)]) == []
    assert set(fatal(plan, nodes(*map(tray, "aaab")))) == {(n, "nvlink_domain", False) for n in ("n2", "n3")}
    assert fatal(plan, nodes(*map(tray, "aaa"), tray())) == [("n3", "nvlink_domain", True)]
    assert fatal(plan, nodes(*map(tray, "aaa"), tray("a", clique=8)))
    assert fatal(plan_of(changed(WIDE, resources={"gpu_type": "h100"})), nodes(*map(tray, "abcd"))) == []


def test_kv_over_nvlink_needs_all_workers_in_one_domain_and_imex(nodes):
    plan = plan_of(changed(SGLANG, environment={"MC_FORCE_MNNVL": "1"}), at=FABRIC)
    assert fatal(plan, nodes(tray("a"), tray("a"), sysfs=())) == []
    assert {kind for _, kind, _ in fatal(plan, nodes(tray("a"), tray("b")))} == {"nvlink_domain"}
    closed = {"imex": {"offered": True, "channel": False, "daemon": False}}
    assert fatal(plan, nodes(tray("a"), tray("a") | closed)) == [("n1", "imex_not_working", True)]


def test_700_nodes_with_one_problem_are_one_row(nodes):
    plan = plan_of(changed(SGLANG, roles={"prefill": {"workers": 699}}), at=FABRIC)
    good, bad = nodes(RAILS, ONE_DOWN)
    problems = facts_from(plan, [(bad if n % 7 else good) | {"node": f"n{n}"} for n in range(700)]).problems
    assert len(blamed_nodes(problems)) == 600
    assert len(cause_of(problems).evidence) == 2
    assert cause_of(problems).message.startswith("n1,n2,n3,n4,n5,n6,n8,n9 and 592 more: ")


def test_exclusions_add_up_in_every_component_and_the_plan_is_stored():
    plan = plan_of(changed(SGLANG, resources={"het_jobs": True}, sbatch_directives={"exclude": "n[1-2]"}), at=FABRIC)
    third = excluding(excluding(plan, "7", ["n3"]), "8", ["n4", "n5"])
    for component in third.job.components:
        assert [o for o in component.options if "exclude" in o] == ["--exclude=n[1-2],n3,n4,n5"]
    assert loads(dumps(third)) == third


def test_gpu_memory_that_linux_counts_as_numa_is_not_host_memory():
    meminfo = "MemTotal: 1000 kB\nMemAvailable: 900 kB\nHugePages_Free:   2\nHugepagesize: 8 kB"
    numa = {
        "0": {"cpus": "0-71", "total": 600 << 10, "free": 0},
        "2": {"cpus": "", "total": 400 << 10, "free": 390 << 10},
    }
    assert survey.memory(meminfo, numa, None) == {"total": 600 << 10, "available": 526 << 10, "limit": None}


def test_the_jobs_memory_limit_is_found_above_the_steps_cgroup(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("4096\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    assert survey.cgroup_limit("0::/job/step", str(tmp_path)) == 4096
    assert survey.cgroup_limit("0::/other", str(tmp_path)) is None


def test_an_efa_node_is_not_refused_and_is_given_no_devices(nodes):
    efa = {name: "Unknown" if "link_layer" in name else text for name, text in infiniband("rdmap80s0").items()}
    plan, surveys = (
        plan_of(WIDE | {"resources": {"gpu_type": "h100", "gpus_per_node": 4}}, at=FABRIC),
        nodes(*[(efa,)] * 4),
    )

    assert fatal(plan, surveys) == []
    assert ("n0", "rdma_device_missing") in warned(plan, surveys)
    worker = process(bound(plan, surveys), "prefill-0")
    assert "--disaggregation-ib-device" not in worker.argv
    assert not {"NCCL_IB_HCA", "UCX_NET_DEVICES", "MOONCAKE_DEVICE"} & set(worker.env)


def test_estimated_host_memory_only_warns(nodes):
    plan, small = plan_of(SGLANG), {"memory": {"total": 1 << 30, "available": 1 << 30, "limit": None}}

    def with_pool(estimated):
        return replace(plan, host_memory=(plans.Pinned(1, 1 << 31, "decode-0", "pool", estimated),))

    surveys = nodes(tray(), tray() | small)
    assert fatal(with_pool(False), surveys) == [("n1", "host_memory_exhausted", True)]
    assert fatal(with_pool(True), surveys) == []
    assert ("n1", "host_memory_exhausted") in warned(with_pool(True), surveys)
