"""A job's containers on the lab: how often images are unpacked, what steps share, and what is left at the end."""

import os
import signal

import psutil
import pytest

from tests.support.clock import advance, await_frozen
from tests.support.command import eventually
from tests.support.lab import fake_image
from tests.support.recipes import BARE, MOCKER, changed

NODES = ("node01", "node02")
ONCE_EACH = {(node, "image.sqsh"): 1 for node in NODES}
WAIT = "touch /logs/waiting; exec sleep 600"
BASH, SH = "/bin/bash", "/bin/sh"
#: Stands in for each rank of TensorRT-LLM, and says whether the setup script has run and which model it has.
LAUNCHER = """#!/bin/sh
grep -q '/local/model /model ' /proc/self/mountinfo && model=staged
echo "$(ls /set-up) $model" >"/logs/saw-$$"
exec sleep 600
"""


def image(login, name="image.sqsh", **options):
    return fake_image(login.cwd / name, PATH=login.environment()["PATH"], **options)


def service(name, **more):
    return {"name": name, "command": ["sleep", "600"], "critical": True, "placement": {"pool": "first"}} | more


def two_nodes(login, command="true", *services, **more):
    """Return a recipe with two services on each of two nodes, and a benchmark."""
    first = {"name": "first", "command": ["sleep", "600"], "critical": True, "nodes": 2}
    recipe = changed(BARE, services=[first, service("second"), *services], benchmark={"command": command})
    return changed(recipe, {"model": {"container": image(login)}} | more)


def mockers(login, **more):
    """Return a recipe whose first node has two workers and the frontend."""
    roles = {"prefill": {"workers": 2, "gpus": 2}}
    benchmark = {"type": "custom", "command": "true"}
    return changed(changed(MOCKER, model={"container": image(login)}, roles=roles, benchmark=benchmark), more)


def waiting(login, recipe):
    (run,) = login.launch(recipe)
    eventually(lambda: (run.path / "logs/waiting").exists() or run.events("ended"), 120, "the benchmark")
    assert not run.events("ended"), run.story()
    return run


def warnings(run):
    return [event["message"] for event in run.events("warning")]


def test_steps_share_one_writable_unpacking_of_each_image_and_nothing_is_left(login, lab):
    # These two start together, in an image that the survey has not opened.
    other = "registry.example.invalid#other:1"
    writer = service("writer", command=["sh", "-c", "echo shared >/written; echo done; exec sleep 600"])
    writer["readiness"] = {"log": {"pattern": "done"}}
    recipe = two_nodes(login, "cat /written", writer, service("a", container=other), service("b", container=other))
    (run,) = login.launch(recipe, "--wait")

    assert "shared" in run.log("benchmark.out")
    assert lab.unpacked() == ONCE_EACH | {(node, other): 1 for node in NODES}
    assert (lab.containers(), warnings(run)) == ([], [])


@pytest.mark.parametrize("settings", [[], ["container_scope=job"]])
def test_nothing_is_left_after_a_failure(login, lab, settings):
    lab("pyxis", *settings)
    login.launch(two_nodes(login, "false"), "--wait", status=1)
    assert (lab.unpacked(), lab.containers()) == (ONCE_EACH, [])


@pytest.mark.parametrize("command", ["pdctl", "scancel"])
@pytest.mark.parametrize("moment", ["running", "unpacking"])
def test_nothing_is_left_after_a_cancel(login, lab, command, moment):
    if moment == "unpacking":
        (login.cwd / "image.sqsh.hold").touch()
        (run,) = login.launch(two_nodes(login))
        eventually(lambda: lab.unpacked() == ONCE_EACH, 120, "the unpacking")
    else:
        run = waiting(login, two_nodes(login, WAIT))
    assert sum("/pyxis_" in name for name in lab.containers()) == 2

    login("cancel", run.id) if command == "pdctl" else lab.slurm("scancel", run.id)

    assert lab.final_state(run) == "CANCELLED"
    assert (lab.unpacked(), lab.containers()) == (ONCE_EACH, [])


def test_no_request_to_end_interrupts_a_removal(login, lab):
    (lab.directory / "remove.hold").touch()
    (run,) = login.launch(two_nodes(login, "false"))
    log = lab.directory / "log/removed.log"
    eventually(lambda: log.exists() and len(log.read_text().splitlines()) == 2, 120, "both removals")

    os.kill(run.events("job_started")[0]["pid"], signal.SIGINT)
    lab.slurm("scancel", run.id)
    eventually(lambda: "CANCELLED AT" in run.log("containers.out"), 60, "Slurm's signal")
    assert not run.events("ended")
    (lab.directory / "remove.hold").unlink()

    lab.final_state(run)
    assert (lab.containers(), len(log.read_text().splitlines())) == ([], 2)


def test_the_next_job_removes_what_a_killed_one_left_and_not_what_a_live_one_has(login, lab):
    def on_node01(command):
        options = {"nodelist": "node01", "exclusive": "false"}
        recipe = changed(BARE, model={"container": image(login)}, benchmark={"command": command})
        return changed(recipe, sbatch_directives=options, resources={"shared_nodes": True})

    live, killed = waiting(login, on_node01(WAIT)), waiting(login, on_node01(WAIT))
    for process in psutil.process_iter(["cmdline"]):
        if (process.info["cmdline"] or [])[1:3] == [str(killed.path / "runtime.pyz"), "keeper"]:
            process.kill()
    login("cancel", killed.id)
    lab.final_state(killed)
    assert "may still be on its nodes" in warnings(killed)[-1]
    assert any(f"pyxis_{killed.id}_" in name for name in lab.containers())

    login.launch(on_node01("true"), "--wait")

    assert [name.split("_")[:2] for name in lab.containers()] == [
        [f"node01/.{live.id}", "pdctl"],
        ["node01/pyxis", live.id],
    ]


def test_a_setup_script_runs_once_in_each_container_and_each_step_keeps_its_own_mounts(login, lab):
    for folder in ("configs", "tools", "model"):
        (login.cwd / folder).mkdir()
    login.write("configs/setup.sh", 'echo "$SLURMD_NODENAME" >>/logs/setups; sleep 1; touch /set-up\n')
    login.write("model/weights", "weights")
    # etcd is running in the first node's container by then, with the model's own folder mounted.
    path = f"{login.cwd}/tools:{login.environment()['PATH']}"
    recipe = changed(
        MOCKER | {"engine": "trtllm", "roles": {"agg": {"workers": 2, "gpus": 6, "args": {"tensor_parallel_size": 6}}}},
        model={"path": "model", "container": fake_image(login.cwd / "image.sqsh", PATH=path), "stage_dir": "local"},
        setup_script="setup.sh",
        srun_options={"mpi": "none"},
    )
    login.write("tools/trtllm-llmapi-launch", LAUNCHER).chmod(0o755)
    (run,) = login.launch(recipe)
    eventually(lambda: run.events("ended") or run.log("saw-*").count("\n") == 12, 120, "twelve ranks")
    login("cancel", run.id)

    assert run.log("saw-*") == "/set-up staged\n" * 12, run.story()
    hosts = run.events("job_started")[0]["nodes"]
    assert sorted(run.log("setups").split()) == sorted(hosts)
    assert lab.unpacked() == {(host, "image.sqsh"): 1 for host in hosts}


@pytest.mark.stack
def test_a_failed_setup_script_fails_the_step_that_has_its_output(login):
    (login.cwd / "configs").mkdir()
    login.write("configs/setup.sh", 'echo "$SLURMD_NODENAME" >>/logs/setups; sleep 1; echo the reason; exit 7\n')
    (run,) = login.launch(mockers(login, setup_script="setup.sh"), "--wait", status=1)

    (failed,) = [e for e in run.events("started") if e["process"] == login.status(run)["cause"]["process"]]
    assert "the reason" in run.log(failed["log"])
    assert len(run.log("setups").split()) == len(set(run.log("setups").split()))


@pytest.mark.stack
def test_both_components_of_a_heterogeneous_job_are_cleared(login, lab):
    (run,) = login.launch(mockers(login, resources={"het_jobs": True}), "--wait")
    first, second = run.events("job_started")[0]["nodes"]
    # The custom benchmark has a copy of its own, which is ready before the deployment is.
    assert lab.unpacked() == {(first, "image.sqsh"): 2, (second, "image.sqsh"): 1}
    began = [event["time"] for event in run.events("started") if event["role"] == "unpack"]
    assert max(began) < run.events("serving")[0]["time"] and lab.containers() == []


@pytest.mark.stack
def test_a_site_that_forbids_a_writable_root_is_named_before_anything_starts(login, lab):
    lab("pyxis", "never_writable=1")
    (run,) = login.launch(mockers(login), "--wait", status=1)

    cause = login.status(run)["cause"]
    assert cause["kind"] == "container_read_only"
    assert str(login.cwd / "image.sqsh") in cause["message"]
    assert "--exclude" not in cause["fix"]
    assert {event["role"] for event in run.events("started")} <= {"ports", "survey"}

    login.write("srtslurm.yaml", {"survey_tolerates": ["container_read_only"]})
    recipe = mockers(login, benchmark=None)
    (run,) = login.launch(recipe)
    run.await_event("surveyed")
    assert "is read-only" in warnings(run)[0]


def test_a_recipes_own_container_name_and_read_only_root_are_kept(login, lab):
    options = {"container-name": "mine", "container-readonly": ""}
    recipe = changed(BARE, model={"container": image(login)}, benchmark={"command": "! touch /x"}, srun_options=options)
    (run,) = login.launch(recipe, "--wait")
    assert (lab.containers(), warnings(run)) == (["node01/pyxis_mine"], [])


def test_an_image_that_cannot_fit_is_not_unpacked(login, lab):
    recipe = two_nodes(login)
    disk = os.statvfs(lab.directory)
    # The file is sparse.
    os.truncate(login.cwd / "image.sqsh", 2 * disk.f_blocks * disk.f_frsize)
    (run,) = login.launch(recipe, "--wait", status=None)

    if cause := login.status(run)["cause"]:
        assert (cause["kind"], lab.unpacked()) == ("container_no_space", {})
    # On a file system that may compress, it is only a warning.
    assert f"{lab.directory}/containers/node01 has" in (cause["message"] if cause else warnings(run)[0])


def test_an_optional_services_missing_image_does_not_fail_the_job(login):
    login.write("srtslurm.yaml", {"node_local_paths": [str(login.cwd / "absent.sqsh")]})
    optional = service("optional", container=str(login.cwd / "absent.sqsh"), critical=False)
    (run,) = login.launch(two_nodes(login, "true", optional), "--wait")
    assert "it is not critical" in warnings(run)[0]


def test_an_old_pyxis_gets_no_names_and_says_what_that_costs(login, lab):
    login.env["COLUMNS"] = "0"
    lab("pyxis", "before_0.14=1")
    (run,) = login.launch(two_nodes(login, "touch /x"), "--wait")

    assert "pyxis is older than 0.15" in warnings(run)[0]
    assert lab.unpacked()["node02", "image.sqsh"] > 1
    assert lab.containers() == []


def test_with_squashfuse_nothing_is_unpacked_and_only_a_stopped_command_is_frozen(login, lab, fake_clock):
    lab("pyxis", "use_squashfuse=1")
    # The services and their stopped helpers come first, and would be blamed first. The child has lost its variables.
    command = "env -i sh -c 'kill -STOP $$'; true"
    (run,) = login.launch(two_nodes(login, command, health_check={"stall_seconds": 600}))
    assert await_frozen(run) == {"benchmark"}
    advance(login, run, 600)
    login("wait", run.id, status=1)

    cause = login.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("frozen", "benchmark")
    assert (lab.unpacked(), lab.containers()) == ({}, [])
    run.assert_nothing_left()


@pytest.mark.parametrize("without", [[BASH], [BASH, SH]], ids=["only sh", "no shell"])
def test_an_image_without_bash_starts_with_its_variables_and_shows_no_secret(login, lab, without):
    secret = "hunter2-hunter2"
    login.write("srtslurm.yaml", {"default_bash_preamble": "bash_only=(1 2)"})
    exporter = service(
        "exporter",
        container=image(login, "small.sqsh", without=without, COLOUR="the image's"),
        command=[
            "python3",
            "-uc",
            "import os, time; print(os.environ['COLOUR'], os.environ['API_TOKEN'][::-1]); time.sleep(600)",
        ],
        env={"COLOUR": "it's {node}", "API_TOKEN": secret},
        readiness={"log": {"pattern": "it's"}},
    )
    run = waiting(login, two_nodes(login, WAIT, exporter))

    assert f"it's node02 {secret[::-1]}" in run.log("*exporter*")
    assert not [p for p in psutil.process_iter(["cmdline"]) if secret in " ".join(p.info["cmdline"] or ())]
    assert not [path for path in run.path.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]
    assert lab.unpacked() == ONCE_EACH | {(node, "small.sqsh"): 1 for node in NODES}
