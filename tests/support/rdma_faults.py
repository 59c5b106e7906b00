"""Real faults of a Soft-RoCE fabric, and what must be true after each. A trial leaves its guests as it found them."""

import contextlib
import json

from tests.support.command import Run, eventually
from tests.support.guests import HANG_SECONDS
from tests.support.recipes import BARE, MASTER, MOCKER, STORE, changed

RDMA_STORE = changed(STORE, env={"MOONCAKE_PROTOCOL": "rdma", "MOONCAKE_GLOBAL_SEGMENT_SIZE": "16mb"})
FILTER = "add table inet f; add chain inet f i { type filter hook input priority 0; };"
FILTER += " add rule inet f i %s udp dport 4791 drop"
#: A client of the store on node01. Once there is the file `go`, it puts an object into node02's segment and gets it.
#: It connects only then, since Soft-RoCE never gives up a connection that a failover has broken, as a card does.
CLIENT = """
import json, os, sys, time
from mooncake.store import MooncakeDistributedStore, ReplicateConfig
from urllib.request import urlopen

began = time.time()
print("waiting", flush=True)
while not os.path.exists(sys.argv[1]):
    time.sleep(0.5)
segments = urlopen("http://10.78.0.1:8702/get_all_segments").read().decode().split()
config, store, value = ReplicateConfig(), MooncakeDistributedStore(), os.urandom(1 << 18)
(config.preferred_segment,) = [name for name in segments if name.startswith("10.78.0.2:")]
assert not store.setup("10.78.0.1", "http://10.78.0.1:8701/metadata", 0, 1 << 22, "rdma", "", "10.78.0.1:8700")
assert not store.put("key", value, config) and store.get("key") == value
point = {"max_concurrency": 1, "num_prompts": 1, "completed": 1, "output_throughput": 1, "total_token_throughput": 2}
os.mkdir(folder := os.environ["PDCTL_LOGS"] + "/own")
with open(folder + "/results_concurrency_1.json", "w") as file:
    json.dump(point | {"benchmark_start_time_unix": began, "benchmark_end_time_unix": time.time()}, file)
os._exit(0)
"""


def store_job(nodes=2, command="true", env=None, **more):
    pool = {"name": "pool", "nodes": nodes, "command": ["sleep", "3000"]}
    store = changed(RDMA_STORE, placement={"pool": "pool"}, env=env or {})
    return changed(BARE, services=[pool, MASTER, store], benchmark={"command": command}, **more)


@contextlib.contextmanager
def broken(guests, node, fault, repair):
    guests.on(node, fault)
    try:
        yield
    finally:
        guests.clear()
        guests.on(node, repair)


@contextlib.contextmanager
def unplugged(guests, node, *members):
    for member in members:
        guests("link", node, member, "off")
    try:
        yield
    finally:
        for member in members:
            guests("link", node, member, "on")
        eventually(lambda: "down" not in guests.on(node, "cat /proc/net/bonding/*"), HANG_SECONDS, "the bond's repair")


def filtered(guests, node, interface=""):
    rule = FILTER % (interface and f"iifname {interface}")
    return broken(guests, node, f"nft '{rule}'", "nft delete table inet f")


def moved_address(guests):
    """Put node02's address at another GID index than the one that a failover gives it."""
    fault = "ip address del 10.80.0.2/24 dev bond0; for n in 5 6; do"
    fault += " ip link add link bond0 name bond0.$n up type vlan id $n; done; ip address add 10.80.0.2/24 dev bond0"
    return broken(guests, "node02", fault, "ip link del bond0.5; ip link del bond0.6")


def fails(login, recipe, kind, *options):
    """Return the cause of a job that must end before any store has started."""
    (run,) = login.launch(recipe, "--wait", *options, status=1)
    cause = login.status(run)["cause"]
    assert cause["kind"] == kind, run.story()
    assert "mooncake-store" not in {event["role"] for event in run.events("started")}, run.story()
    return cause


def succeeds(login, recipe):
    """Return the settings that the link test added, in a job whose store then moved objects between its nodes."""
    (run,) = login.launch(recipe, "--wait")
    assert any(event.get("remote_segments") for event in run.events("progress")), run.story()
    return " ".join(event["message"] for event in run.events("warning") if event.get("kind") == "fabric_setting")


def a_store_moves_its_bytes_over_rdma_and_outlives_a_failover(guests):
    login = guests.login(fabric={})
    login.write("client.py", CLIENT)
    recipe = store_job(command=f"python3 {login.cwd}/client.py {login.cwd}/go")
    with moved_address(guests):
        index, packets = guests.gid_index("node02", "10.80.0.2"), guests.packets("node02")
        (run,) = login.launch(recipe)
        run.await_event("benchmarking", HANG_SECONDS)
        checks = [event for event in run.events("progress") if event.get("remote_segments")]
        assert {check["protocol"] for check in checks} == {"rdma"}
        # No packet holds more than 4 KiB.
        least = checks[0]["object_bytes"] // 4096
        assert all(now - before > least for now, before in zip(guests.packets("node02"), packets, strict=True))
        eventually(lambda: "waiting" in run.log("benchmark.out"), HANG_SECONDS, "the client's start")
        active = guests.on("node02", "cat /sys/class/net/bond0/bonding/active_slave").strip()
        with unplugged(guests, "node02", active):
            lost = run.await_event("link_down", HANG_SECONDS)
            assert (lost["node"], lost["link"], lost["brief"]) == ("node02", active, True)
            assert guests.gid_index("node02", "10.80.0.2") != index
            received = guests.packets("node02")[1]
            (login.cwd / "go").touch()
            assert run.await_event("ended", HANG_SECONDS)["state"] == "succeeded", run.story()
            assert guests.packets("node02")[1] - received >= (1 << 18) // 4096
    (point,), incident = run.results().values(), f"on node02, bond0 under mlx5_bond_0 lost {active}"
    assert (point["marks"], point["incidents"], login.status(run)["warnings"]) == (
        ["disturbed"],
        [incident],
        [incident],
    )


def a_filtered_port_stops_the_job_and_both_ends_are_named(guests):
    with filtered(guests, "node02"):
        cause = fails(guests.login(), store_job(), "rdma_path_unreachable")
    assert cause["nodes"] == ["node01", "node02"] and "4791" in cause["fix"]
    assert "mlx5_bond_0, 10.80.0.2" in cause["message"]


def the_node_that_filters_is_found_and_left_out_of_the_next_attempt(guests):
    login = guests.login(fabric={})
    with filtered(guests, "node02"):
        (first,) = login.launch(store_job(3), "--wait", "--retries", "1")
    cause = login("status", first.id, "--attempt", "1", "--json").objects[0]["cause"]
    assert (cause["node"], len(cause["nodes"])) == ("node02", 2) and cause["fix"].endswith("--exclude=node02")
    second = Run(first.path.with_name(first.events("retried")[0]["job_id"]))
    assert second.events("surveyed")[0]["nodes"] == ["node01", "node03", "node04"]


def doctor_finds_the_node_that_filters(guests):
    with filtered(guests, "node03"):
        nodes = guests.login()("doctor", "--nodes", "3", "--links", "--json", "--strict", status=1).objects
    assert [node["node"] for node in nodes if node["problems"]] == ["node03"]
    assert {transfer["failure"] for transfer in nodes[2]["transfers"]} == {"silent"}


def a_bond_that_is_down_at_the_start_is_named(guests):
    with unplugged(guests, "node02", "eth1", "eth2"):
        cause = fails(guests.login(fabric={}), store_job(), "rdma_port_down")
    assert cause["node"] == "node02" and "repaired" in cause["fix"]


def a_bond_that_goes_down_shows_in_the_status_and_then_fails_the_job(guests):
    login = guests.login(fabric={})
    (run,) = login.launch(store_job(command="sleep 3000"))
    run.await_event("benchmarking", HANG_SECONDS)
    with unplugged(guests, "node02", "eth1", "eth2"):
        run.await_event("link_down", HANG_SECONDS, link="mlx5_bond_0")
        assert "on node02, " in login.status(run)["detail"]
        cause = run.await_event("ended", HANG_SECONDS)["cause"]
    assert (cause["kind"], cause["node"]) == ("rdma_port_down", "node02") and "repaired" in cause["fix"]


def with_a_spare():
    """The workers share node01, node02 is the spare, and the others have a store each."""
    roles = {"prefill": {"gpus": 2}, "decode": {"gpus": 2, "nodes": "colocate"}}
    more = {"services": [MASTER, changed(RDMA_STORE, nodes=2)], "health_check": {"max_attempts": 120}}
    return changed(MOCKER, more, roles=roles, resources={"spare_nodes": 1})


def the_node_that_filters_gives_its_place_to_a_spare(guests):
    with filtered(guests, "node04"):
        (run,) = guests.login(fabric={}).launch(with_a_spare(), "--serve-only")
        run.await_event("serving", HANG_SECONDS)
        assert [(lost["node"], lost["spare"]) for lost in run.events("node_lost")] == [("node04", "node02")]


def a_store_whose_bond_goes_down_moves_to_a_spare(guests):
    login = guests.login(fabric={})
    (run,) = login.launch(with_a_spare(), "--serve-only")
    spare = run.await_event("surveyed", HANG_SECONDS)["nodes"][1]
    run.await_event("serving", HANG_SECONDS)
    kept, packets = run.pid("prefill-0"), guests.packets(spare)
    assert min(packets) > 0, "the spare's links were not tested"
    with unplugged(guests, "node04", "eth1", "eth2"):
        run.await_event("node_lost", HANG_SECONDS, node="node04", spare=spare)
        assert login("wait", run.id, "--ready", "--json").objects[0]["whole"], run.story()
    stores = {event["node"] for event in run.events("started") if event["role"] == "mooncake-store"}
    assert spare in stores and run.pid("prefill-0") == kept
    guests.clear()


def a_bond_with_no_ipv4_address_is_named(guests):
    with broken(guests, "node02", *(f"ip address {verb} 10.80.0.2/24 dev bond0" for verb in ("del", "add"))):
        cause = fails(guests.login(fabric={}), store_job(), "wrong_gid")
        assert cause["node"] == "node02" and "IP address" in cause["fix"]
        # Without `fabric`, Mooncake takes the link-local address, and only the link test can tell.
        cause = fails(guests.login(), store_job(), "rdma_path_unreachable")
    assert cause["node"] == "node02" and "IP address" in cause["fix"] and "GID" in cause["message"]


def unequal_mtus_are_mended_unless_the_recipe_sets_its_own(guests):
    with broken(guests, "node02", *(f"ip link set bond0 mtu {mtu}" for mtu in (1500, 4200))):
        assert "node02 has MTU 1500, and others have 4200, so pdctl sets MC_MTU=1024" in succeeds(
            guests.login(), store_job()
        )
        cause = fails(guests.login(), store_job(env={"MC_MTU": "4096"}), "rdma_path_unreachable")
    assert "full ones do not" in cause["message"] and "MC_MTU=1024" in cause["fix"]


def a_switch_with_a_small_mtu_is_mended(guests):
    ports = [f"node02-eth{member}" for member in (1, 2)]
    for port in ports:
        guests("run", "ip", "link", "set", port, "mtu", "1500")
    try:
        assert "a switch has a smaller MTU than they do, so pdctl sets MC_MTU=1024" in succeeds(
            guests.login(), store_job()
        )
    finally:
        for port in ports:
            guests("run", "ip", "link", "set", port, "mtu", "9000")


def missing_device_files_are_named(guests):
    with broken(guests, "node02", "mv /dev/infiniband /dev/hidden", "mv /dev/hidden /dev/infiniband"):
        for cluster in ({"fabric": {}}, {}):
            cause = fails(guests.login(**cluster), store_job(), "rdma_device_missing")
            assert (cause["node"], cause["process"]) == ("node02", "survey") and "/dev/infiniband" in cause["fix"]


def a_low_limit_on_locked_memory_is_named(guests):
    stop = 'kill "$(pgrep -x slurmd)"; while pgrep -x slurmd; do sleep 1; done; '
    limited = "ulimit -l 8192; setpriv --bounding-set -ipc_lock slurmd"
    with broken(guests, "node02", stop + limited, stop + "ulimit -l unlimited; slurmd"):
        cause = fails(guests.login(fabric={}), store_job(), "memlock_limit")
    assert cause["node"] == "node02" and "LimitMEMLOCK" in cause["fix"]


def a_kill_by_the_cgroup_is_called_that(guests):
    login = guests.login()
    hog = changed(BARE, benchmark={"command": "python3 -c \"b'x' * (600 << 20)\""}, sbatch_directives={"mem": "300M"})
    (run,) = login.launch(hog, "--wait", status=1)
    cause = login.status(run)["cause"]
    assert "the job's cgroup" in cause["message"] and "raise sbatch_directives.mem" in cause["fix"], run.story()


def a_user_other_than_root_runs_a_store_under_a_low_soft_limit(guests):
    """Slurm hands the job the login node's limit on locked memory, and this user cannot ignore it."""
    login = guests.login()
    login.cwd.chmod(0o777)
    login.env["HOME"] = str(login.cwd)
    login.prefix += ["prlimit", "--memlock=65536:", "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    assert not succeeds(login, store_job(command=f"id -un >{login.cwd}/user"))
    assert (login.cwd / "user").read_text() == "nobody\n"


def isolated_rails_are_mended(guests):
    before = [guests.packets("node02", f"mlx5_bond_{rail}")[1] for rail in (0, 1)]
    assert "pdctl sets MC_ENABLE_DEST_DEVICE_AFFINITY=1" in succeeds(guests.login(fabric={}), store_job())
    assert all(guests.packets("node02", f"mlx5_bond_{rail}")[1] > before[rail] for rail in (0, 1))


def a_card_that_is_not_on_the_fabric_is_left_out_unless_it_is_named(guests):
    with filtered(guests, "node01", "bond1"), filtered(guests, "node02", "bond1"):
        assert "pdctl sets MC_TE_FILTERS=mlx5_bond_0;" in succeeds(guests.login(fabric={}), store_job())
        named = guests.login(fabric={"devices": ["mlx5_bond_0", "mlx5_bond_1"]})
        assert "mlx5_bond_1" in fails(named, store_job(), "rdma_path_unreachable")["message"]


def a_slow_rail_is_warned_of(guests):
    shape = ["root", "tbf", "rate", "4mbit", "burst", "32kb", "limit", "4mb"]
    ports = [f"node0{node}-eth{member}" for node in (1, 2) for member in (3, 4)]
    for port in ports:
        guests("run", "tc", "qdisc", "add", "dev", port, *shape)
    try:
        nodes = guests.login()("doctor", "--links", "--json").objects
    finally:
        for port in ports:
            guests("run", "tc", "qdisc", "del", "dev", port, "root")
    slow = [
        p
        for node in nodes
        for p, fix in zip(node["problems"], node["fixes"], strict=True)
        if fix["kind"] == "slow_rail"
    ]
    assert len(slow) == 2 and all("mlx5_bond_1" in message for message in slow), json.dumps(nodes[0]["transfers"])


def on_nfs_every_command_sees_at_once_what_another_client_wrote(guests):
    """node04 is the server and the login node. It and the job's nodes are separate clients."""
    guests("nfs", "node04")
    login = guests.login(fabric={}, output_dir="/nfs/outputs", default_sbatch_directives={"exclude": "node04"})
    login.prefix[1:] = ["on", "node04"]
    # While a job is queued, the client learns that it has no events, and would remember that until it had ended.
    for command, state in (("true", "succeeded"), ("no-such-program", "failed")):
        short = changed(BARE, benchmark={"command": command}, sbatch_directives={"begin": "now+15"})
        (run,) = login.launch(short, "--wait", status=int(state == "failed"))
        status = login.status(run)
        assert status["state"] == state and (status["cause"] or {}).get("kind") != "supervisor_lost", status
    (run,) = login.launch(store_job(), "--keep", "20m")
    assert "unchanged between 2 nodes over RDMA" in login("wait", run.path, "--ready").out
    assert login.update(run, options=["--restart", "store-1"])["state"] == "ready"
    login("bench", run.path, "--set", "benchmark.command=echo it ran again")
    assert "it ran again" in login("logs", run.path, "benchmark").out
    login("cancel", run.path)
    login("wait", run.path, status=1)
    assert login.status(run)["state"] == "cancelled"


#: By the guests that they need: how many, and with how many rails.
TRIALS = {
    (2, 1): (
        a_store_moves_its_bytes_over_rdma_and_outlives_a_failover,
        a_filtered_port_stops_the_job_and_both_ends_are_named,
        a_bond_that_is_down_at_the_start_is_named,
        a_bond_that_goes_down_shows_in_the_status_and_then_fails_the_job,
        a_bond_with_no_ipv4_address_is_named,
        unequal_mtus_are_mended_unless_the_recipe_sets_its_own,
        a_switch_with_a_small_mtu_is_mended,
        missing_device_files_are_named,
        a_kill_by_the_cgroup_is_called_that,
        a_user_other_than_root_runs_a_store_under_a_low_soft_limit,
        a_low_limit_on_locked_memory_is_named,
    ),
    (2, 2): (
        isolated_rails_are_mended,
        a_card_that_is_not_on_the_fabric_is_left_out_unless_it_is_named,
        a_slow_rail_is_warned_of,
    ),
    (4, 1): (
        the_node_that_filters_is_found_and_left_out_of_the_next_attempt,
        doctor_finds_the_node_that_filters,
        the_node_that_filters_gives_its_place_to_a_spare,
        a_store_whose_bond_goes_down_moves_to_a_spare,
        on_nfs_every_command_sees_at_once_what_another_client_wrote,
    ),
}
