"""The survey, retries and the store's checks on the lab. Sysfs and nvidia-smi are stand-ins; Mooncake is real."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support import sysfs
from tests.support.command import Run
from tests.support.lab import SCRIPT, fake_image
from tests.support.recipes import BARE, MASTER, MOCKER, SGLANG, STORE, changed
from tests.support.stand_in_nodes import BONDS, cause, engine_image, give_sysfs, given, started

RDMA_STORE = changed(STORE, env={"MOONCAKE_PROTOCOL": "rdma"})


def on_nodes(count, *services, **more):
    """A job with no engine, on the first `count` nodes."""
    pool = {"name": "pool", "nodes": count, "command": ["sleep", "600"]}
    return changed(BARE, services=[pool, *services], **more)


def test_each_worker_gets_its_own_nodes_devices_and_index(login, lab):
    vlan = ["fe80::1", ("fe80::1", "bond8.5"), sysfs.ZERO, ("10.0.0.2", "bond8.5")]
    give_sysfs(
        login,
        lab,
        node01=[*BONDS, sysfs.roce("mlx5_bond_1", "bond9"), sysfs.bond("bond9", down=[1])],
        node02=[sysfs.roce("rocep1", "bond8", vlan), sysfs.bond("bond8"), sysfs.vlan("bond8.5", "bond8")],
    )
    login.write("srtslurm.yaml", {"fabric": {"traffic_class": 106}})
    roles = {"decode": {"env": {"NCCL_IB_HCA": "rocep", "MINE": "@fabric.rdma-device-ports"}}}
    (run,) = login.launch(changed(SGLANG, model=engine_image(login), roles=roles))

    prefill, decode = given(run, "node01_prefill_*.out"), given(run, "node02_decode_*.out")
    names = ("MOONCAKE_DEVICE", "MC_GID_INDEX", "NCCL_IB_HCA", "UCX_NET_DEVICES", "UCX_IB_GID_INDEX", "SGLANG_HOST_IP")
    assert [prefill["env"].get(name) for name in names] == [
        *("mlx5_bond_0,mlx5_bond_1", "-1", "=mlx5_bond_0:1,mlx5_bond_1:1", "mlx5_bond_0:1,mlx5_bond_1:1,bond0"),
        *(None, "10.77.0.1"),
    ]
    assert [decode["env"].get(name) for name in names] == ["rocep1", "-1", "rocep", "rocep1:1,bond0", None, "10.77.0.2"]
    assert "the links of node01,node02 were not tested for the KV cache, since there is no Mooncake" in run.story()
    assert [decode["env"][name] for name in ("MINE", "MC_IB_TC", "GLOO_SOCKET_IFNAME")] == ["rocep1:1", "106", "bond0"]
    assert decode["argv"][-2:] == ["--disaggregation-ib-device", "rocep1"]
    assert "node01: bond9 under mlx5_bond_1 is degraded: bond9m1 is down; 200 of 400 Gb/s is left" in run.story()
    saved = json.loads((run.path / "logs/survey/node02.container.json").read_text())
    assert list(saved["rdma"]) == ["rocep1"]


def test_a_node_with_a_dead_port_is_named_and_excluded_on_the_retry(login, lab):
    rails = [sysfs.infiniband("mlx5_0"), sysfs.infiniband("mlx5_1")]
    dead = [rails[0], sysfs.infiniband("mlx5_1", up=False)]
    give_sysfs(login, lab, node01=rails, node02=dead, node03=rails, node04=rails)
    user = {"name": "user", "command": ["sleep", "600"], "critical": True, "placement": {"pool": "pool"}}
    recipe = on_nodes(
        2, user | {"env": {"DEVICES": "@fabric.rdma-devices"}}, sbatch_directives={"exclude": "node[05-10]"}
    )
    (first,) = login.launch(recipe, "--retries", "2", "--wait")

    (blame,) = login("explain", first.id, "--attempt", "1", "--json").objects
    assert login("status", first.id, "--attempt", "1", "--json").objects[0]["cause"] == blame
    assert (blame["kind"], blame["node"]) == ("rdma_port_down", "node02")
    assert "mlx5_1" in blame["message"]
    assert "--exclude=node02" in blame["fix"]
    assert not started(first)
    second = Run(first.path.with_name(json.loads((first.path / f"{first.id}.json").read_text())["next_attempt"]))
    links = json.loads((second.path / f"{second.id}.json").read_text())
    assert (links["previous_attempt"], links.get("next_attempt")) == (first.id, None)
    for name in ("config.yaml", "recipe.lock.yaml", "sbatch_script.sh", f"{second.id}.json"):
        assert (second.path / "logs" / name).read_bytes() == (second.path / name).read_bytes()
    assert lab.field(second, "ExcNodeList") == "node[02,05-10]"
    by_api = "from launcher import Job\nfrom launcher.jobs.find import find_job\n"
    by_api += f"print(Job(find_job({first.id!r}, 'outputs', 1)).result().job_id)"
    assert login.shell(sys.executable, "-c", by_api).out.split() == [second.id]
    # Every command takes the first id for the last attempt.
    for command in ("status", "wait", "cancel"):
        (status,) = login(command, first.id, "--json").objects
        assert (status["job_id"], status["state"]) == (second.id, "succeeded")
    assert login("explain", first.id, "--json").objects == []
    assert login("logs", first.id).out == login("logs", second.id).out != login("logs", first.id, "--attempt", "1").out
    for command in (["top", first.id], ["endpoints", first.id], ["bench", first.id], ["exec", first.id, "user"]):
        assert f"job {second.id} " in login(*command, status=1).err
    assert "has had 2 attempts" in login("status", first.id, "--attempt", "3", status=1).err


def test_a_busy_port_and_a_model_missing_on_one_node_are_named_in_one_table(login, lab):
    model = engine_image(login)
    (login.cwd / "empty").mkdir()
    (login.cwd / "model/weights").mkdir()
    lab.mount("node02", login.cwd / "empty", login.cwd / "model")
    listen = "import socket, sys; s = socket.create_server(('10.77.0.1', 8000)); print(flush=True); sys.stdin.read()"
    command = [SCRIPT, "on", "node01", sys.executable, "-c", listen]
    with subprocess.Popen(command, env=os.environ | lab.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        (run,) = login.launch(changed(SGLANG, model=model | {"path": f"{model['path']}/weights"}), "--wait", status=1)

    blame = cause(login, run)
    rows = [line for line in blame["evidence"] if line.startswith("node")]
    assert len(rows) == 2
    assert rows[0].startswith("node01  port_in_use: port 8000, for frontend-0 (public), is in use by python")
    assert rows[1] == f"node02  path_missing: the model {model['path']}/weights does not exist"
    assert "--exclude=node01,node02" in blame["fix"]
    assert not started(run)


@pytest.mark.parametrize("mends", [True, False])
def test_the_hosts_are_surveyed_again_after_a_setup_that_may_mend_them(login, lab, mends):
    image, folder = fake_image(login.cwd / "image.sqsh"), login.cwd / "mounted"
    setup = {"commands": [f"echo >> {login.cwd}/ran", f"mkdir {folder}" if mends else "true"]}
    recipe = changed(BARE, model={"container": image}, extra_mount=[f"{folder}:/data"], host_setup=setup)
    (run,) = login.launch(recipe, "--wait", "--no-preflight", status=int(not mends))
    assert (login.cwd / "ran").read_text() == "\n"
    assert not run.events("warning") if mends else cause(login, run)["kind"] == "path_missing"


def test_a_program_that_the_image_lacks_blames_no_node_and_is_not_retried(login, lab):
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"])
    service = {"name": "it", "command": ["no-such-program"], "critical": True, "placement": {"pool": "pool"}}
    (run,) = login.launch(on_nodes(2, service, model={"container": image}), "--retries", "1", "--wait", status=1)

    blame = cause(login, run)
    assert blame["message"] == "node01,node02: the image has no program no-such-program"
    assert "--exclude" not in blame["fix"]
    assert len(list(run.path.parent.iterdir())) == 1


def test_a_container_that_starts_on_one_node_only_blames_the_other(login, lab):
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"])
    login.write("srtslurm.yaml", {"default_bash_preamble": '[ "$SLURMD_NODENAME" != node02 ]'})
    (run,) = login.launch(on_nodes(2, model={"container": image}), "--wait", status=1)

    blame = cause(login, run)
    assert (blame["kind"], blame["node"]) == ("container_start_failed", "node02")
    assert blame["fix"].endswith("--exclude=node02")


def test_the_two_components_of_a_heterogeneous_job_are_surveyed(login, lab):
    give_sysfs(login, lab, node01=BONDS, node02=[sysfs.infiniband("mlx5_4")])
    role = {"env": {"DEVICES": "@fabric.rdma-devices", "INDEX": "@fabric.rdma-gid-index"}}
    roles = {"prefill": role, "decode": role}
    (run,) = login.launch(changed(SGLANG, model=engine_image(login), resources={"het_jobs": True}, roles=roles))

    seen = [given(run, f"*_{name}_*.out")["env"] for name in roles]
    assert [(env["DEVICES"], env.get("INDEX")) for env in seen] == [("mlx5_bond_0", "3"), ("mlx5_4", None)]


def test_workers_are_seated_by_measured_domain(login, lab):
    tools = login.cwd / "tools"
    tools.mkdir()
    (tools / "nvidia-smi").write_text(f'#!/bin/sh\ncat "{tools}/$SLURMD_NODENAME"\n')
    (tools / "nvidia-smi").chmod(0o755)
    for node, rack in {"node01": "a1", "node02": "b2", "node03": "b2", "node04": "a1"}.items():
        (tools / node).write_text(sysfs.smi_listing(rack))
    login.env["PATH"] = f"{tools}:{login.environment()['PATH']}"
    role = {"gpus": 8, "args": {"tp-size": 8}}
    (run,) = login.launch(changed(SGLANG, model=engine_image(login), roles={"prefill": role, "decode": role}))

    for node, name, leader in ("node01", "prefill", 1), ("node04", "prefill", 1), ("node03", "decode", 2):
        argv = given(run, f"{node}_{name}_*.out")["argv"]
        assert argv[argv.index("--dist-init-addr") + 1].startswith(f"10.77.0.{leader}:")


def test_segment_is_left_out_where_slurm_lacks_it(login, lab):
    (with_it,) = login.launch(BARE, "--wait")
    login.env["SLURM_LAB_NO_SEGMENT"] = "1"
    (without,) = login.launch(BARE, "--wait")

    assert ["--segment" in (run.path / "sbatch_script.sh").read_text() for run in (with_it, without)] == [True, False]


@pytest.mark.stack
def test_a_tcp_store_over_three_nodes_passes_its_check_and_its_use_is_recorded(login, lab):
    put = (
        "import os; from mooncake.store import MooncakeDistributedStore as S; s = S(); h = '10.77.0.1'; "
        "s.setup(h, f'http://{h}:8701/metadata', 0, 1 << 22, 'tcp', '', f'{h}:8700'); "
        "os._exit(s.put('k', b'x' * 100000))"
    )
    benchmark = {"command": f'MC_TCP_BIND_ADDRESS=10.77.0.1 python3 -c "{put}"'}
    (run,) = login.launch(on_nodes(3, MASTER, STORE | {"placement": {"pool": "pool"}}, benchmark=benchmark), "--wait")

    checks = [event for event in run.events("progress") if "put_bytes_per_second" in event]
    assert [(len(c["segments"]), c["remote_segments"], c["protocol"]) for c in checks] == [(3, 2, "tcp")] * 2
    assert all(check["get_bytes_per_second"] > 0 for check in checks)
    use = json.loads((run.path / "logs/store.json").read_text())
    assert (use["capacity_bytes"], use["puts"], use["peak_keys"]) == (3 * 64 << 20, 1, 1)
    assert "stayed empty" not in run.story()


@pytest.mark.stack
@pytest.mark.parametrize("sysfs_has_devices", [False, True])
def test_an_rdma_store_without_rdma_fails_before_any_worker_starts(login, lab, sysfs_has_devices):
    # Devices that only sysfs has get past the survey, and Mooncake then falls back to TCP and calls it rdma.
    if sysfs_has_devices:
        give_sysfs(login, lab, node01=BONDS, node02=BONDS)
    (run,) = login.launch(changed(MOCKER, services=[MASTER, RDMA_STORE]), "--wait", status=1)

    assert cause(login, run)["kind"] == "rdma_device_missing"
    assert ("mooncake-store" in started(run)) == sysfs_has_devices
    assert started(run).isdisjoint({"prefill", "decode"})


@pytest.mark.stack
def test_a_killed_segment_fails_the_job(login, lab):
    (run,) = login.launch(
        on_nodes(2, MASTER, STORE | {"placement": {"pool": "pool"}}, benchmark={"command": "sleep 600"})
    )
    run.await_event("benchmarking")
    stores = [p for p in run.processes() if "mooncake.mooncake_store_service" in p.cmdline()]
    (store,) = [p for p in stores if p.environ()["SLURMD_NODENAME"] == "node02"]
    store.kill()

    assert lab.final_state(run) == "FAILED"
    assert [cause(login, run)[key] for key in ("process", "node")] == ["store-1", "node02"]


@pytest.mark.stack
def test_a_segment_that_leaves_the_store_while_its_process_lives_fails_the_job(login, lab):
    services = (MASTER | {"args": ["--client_ttl=6"]}, STORE | {"placement": {"pool": "pool"}})
    (run,) = login.launch(on_nodes(2, *services, benchmark={"command": "sleep 600"}))
    run.await_event("benchmarking")
    no_way_to_the_master = ("ipproto", "tcp", "dport", "8700", "blackhole")
    lab("on", "node02", "ip", "rule", "add", *no_way_to_the_master)
    try:
        blame = run.await_event("verdict")["cause"]
    finally:
        lab("on", "node02", "ip", "rule", "del", *no_way_to_the_master)
    assert (blame["kind"], blame["process"], blame["node"]) == ("store_segment_lost", "store-1", "node02")


@pytest.mark.stack
def test_with_only_workers_segments_the_checks_lend_each_other_one(login, lab):
    role = {
        "env": {"MOONCAKE_PROTOCOL": "tcp", "MOONCAKE_GLOBAL_SEGMENT_SIZE": "1gb"},
        "args": {"enable-hierarchical-cache": True, "hicache-storage-backend": "mooncake"},
    }
    login.write("srtslurm.yaml", {"fabric": {}})
    tcp = {"args": {"disaggregation-transfer-backend": "mooncake_tcp"}}
    roles = {"prefill": changed(role, tcp), "decode": tcp}
    (run,) = login.launch(changed(SGLANG, model=engine_image(login, True), roles=roles, services=[MASTER]))
    given(run, "node01_prefill_*.out")
    run.await_event("ready", process="store-watch")
    login("cancel", run.id)
    lab.final_state(run)

    assert [event["remote_segments"] for event in run.events("progress") if "object_bytes" in event] == [1, 1]
    warnings = " ".join(event["message"] for event in run.events("warning"))
    assert "the store stayed empty" in warnings
    assert "the store reached only 0 B of the 1.1 GB planned" in warnings


def test_doctor_surveys_a_partition_and_writes_a_cluster_file_that_loads(login, lab):
    give_sysfs(
        login, lab, node01=BONDS, node02=[sysfs.roce("mlx5_bond_0", "bond8", ["fe80::1", "fd00::2", "10.0.0.2"])]
    )
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"])
    done = login("doctor", "--nodes", "2", "-p", "batch", "--container", image, "--json", "--write", "srtslurm.yaml")

    nodes = [(node["node"], node["devices"], node["gid_index"], node["problems"]) for node in done.objects]
    assert nodes == [("node01", ["mlx5_bond_0"], 3, []), ("node02", ["mlx5_bond_0"], 5, [])]
    written = yaml.safe_load((login.cwd / "srtslurm.yaml").read_text())
    assert (written["fabric"], written["network_interface"]) == ({"devices": ["mlx5_bond_0"]}, "bond0")
    assert "10.77.0.3 (bond0)" in login("doctor", "-w", "node03").out
    assert "invalid partition" in login("doctor", "-p", "nowhere", status=1).err.lower()
    assert not list((login.cwd / "outputs").iterdir())
