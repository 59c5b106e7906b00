"""A job that says it succeeded did, and a healthy one is not thrown away."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support import silent_faults
from tests.support.command import Run, eventually, printed
from tests.support.faults import main_process
from tests.support.faulty import faulty_recipe
from tests.support.silent_faults import ASK, outcome, patient, warnings

LOCAL = ["--local"]
UNTIL_TOLD = 'while not os.path.exists("go"): time.sleep(0.05)\n'


def start(pdctl, recipe, until="serving"):
    command = pdctl.start("launch", "-f", pdctl.write("r.yaml", recipe), "--local")
    run = Run(pdctl.cwd / "outputs/local-1")
    run.await_event(until)
    return command, run


@pytest.mark.parametrize("trial", silent_faults.ALL, ids=lambda trial: trial.__name__)
def test_the_outcome_of(pdctl, trial):
    trial(pdctl, LOCAL)


@pytest.mark.parametrize(
    ("fault", "more"),
    [
        ("echo", {}),
        ("says:!", {"roles": {"agg": {"args": {"load-format": "dummy"}}}}),
        ("says:x", {"environment": {"SGLANG_SIMULATE_ACC_LEN": "3"}}),
        ("says:!", {"health_check": {"check_answers": False}}),
    ],
    ids=["random weights", "dummy weights", "simulated drafts", "turned off"],
)
def test_answers_that_are_made_up_on_purpose_pass(pdctl, fault, more):
    assert outcome(pdctl, LOCAL, patient(fault, **more))[1] is None


@pytest.mark.parametrize(("wanted", "kind"), [("Paris", None), ("Rome", "wrong_answers")])
def test_a_recipes_own_prompt(pdctl, wanted, kind):
    recipe = patient(health_check={"prompt": "--the {capital} $of France?", "answer_contains": wanted})
    run, found = outcome(pdctl, LOCAL, recipe)
    assert found == kind and ("Paris, of course" in run.story()) == bool(kind)


def test_a_key_that_the_recipe_does_not_name_fails_at_once(pdctl):
    run, kind = outcome(pdctl, LOCAL, patient(roles={"agg": {"env": {"OWN_KEY": "x"}}}))
    assert kind == "not_serving" and "asks for an API key" in run.story()
    assert not any("401" in event["message"] for event in run.events("progress"))


def test_a_server_that_is_not_the_jobs_cannot_make_it_ready(pdctl):
    command, run = start(pdctl, patient("late"), until="surveyed")
    port = json.loads((run.path / "facts.json").read_text())["job"]["first_port"]
    environment = {"PYTHONPATH": faulty_recipe()["roles"]["agg"]["env"]["PYTHONPATH"]}
    argv = [sys.executable, "-m", "sglang.launch_server", "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen(argv, env=environment, stderr=subprocess.DEVNULL) as stranger:
        try:
            assert command.wait(120) == 1
        finally:
            stranger.kill()
    cause = pdctl.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("port_in_use", "agg-0") and f"pid {stranger.pid}" in cause["message"]
    assert not run.events("serving")


def suspend(run, seconds, killing=None):
    """Stop the whole job for a while, as Slurm does."""
    main_process(run, "watchdog")
    supervisor = psutil.Process(run.events("job_started")[0]["pid"])
    everything = [supervisor, *supervisor.children(recursive=True)]

    def signal_all(number):
        for process in everything:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    signal_all(signal.SIGSTOP)
    eventually(lambda: supervisor.status() == psutil.STATUS_STOPPED)
    time.sleep(seconds)  # This is the fault, and no wait for anything.
    if killing:
        killing.kill()
    signal_all(signal.SIGCONT)
    assert run.await_event("suspended")["seconds"] >= seconds


def test_a_suspension_is_recorded_and_blamed_on_no_process(pdctl):
    command, run = start(pdctl, faulty_recipe(script=UNTIL_TOLD + ASK, health_check={"stall_seconds": 5}))
    suspend(run, 6)
    (pdctl.cwd / "go").touch()
    assert command.wait(120) == 0, run.story()


def test_a_worker_that_does_not_outlive_a_suspension(pdctl):
    command, run = start(pdctl, patient(script=UNTIL_TOLD))
    suspend(run, 1.5, killing=main_process(run, "agg-0"))
    assert command.wait(120) == 1
    assert [pdctl.status(run)["cause"][key] for key in ("kind", "process")] == ["suspended", "agg-0"]


def test_a_job_follows_its_renamed_directory(pdctl):
    command, run = start(pdctl, patient(script=UNTIL_TOLD + ASK))
    renamed = Run(run.path.rename(pdctl.cwd / "kept"))
    (pdctl.cwd / "go").touch()
    assert renamed.await_event("ended")["state"] == "succeeded", renamed.story()
    assert command.wait(120) == 0 and not run.path.exists()


def test_a_benchmark_whose_directory_is_deleted_fails_at_once(pdctl):
    command, run = start(pdctl, patient(script=UNTIL_TOLD))
    main_process(run, "watchdog")
    with open(run.path / "logs/sweep_local-1.log") as log:
        shutil.rmtree(run.path, ignore_errors=True)
        assert command.wait(120) == 1
        printed.append(story := log.read())
        assert "output_deleted" in story.replace("[", " ").replace("]", " ").split()
    run.assert_nothing_left()


@pytest.mark.parametrize(
    ("restart", "words"),
    [
        ("on-failure", "does not restart a worker that exits with 0"),
        ({"policy": "always", "max_restarts": 0}, "used up"),
    ],
)
def test_a_worker_that_is_not_restarted_is_explained(pdctl, restart, words):
    recipe = patient(script='post("/quit"); time.sleep(999)', roles={"agg": {"restart": restart}})
    run, kind = outcome(pdctl, LOCAL, recipe)
    assert kind == "process_exited" and words in pdctl.status(run)["cause"]["message"]


def test_a_restart_is_recorded_from_the_loss_to_the_return(pdctl):
    restart = {"policy": "always", "backoff_seconds": 0}
    command, run = start(pdctl, patient(script=f'post("/quit")\n{UNTIL_TOLD}', roles={"agg": {"restart": restart}}))
    assert run.await_event("worker_lost")["time"] <= run.await_event("worker_back", worker="agg-0")["time"]
    (pdctl.cwd / "go").touch()
    assert command.wait(120) == 0 and "restart 1 of 3" in warnings(run)
