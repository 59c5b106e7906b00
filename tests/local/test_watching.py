"""The watchdog, the sentinel and the engine's log, against an engine with faults on demand."""

import os
import signal

import pytest

from tests.support.command import Run, eventually
from tests.support.faults import main_process
from tests.support.faulty import faulty_recipe
from tests.support.recipes import BARE, changed


def cause_of(pdctl, recipe):
    (run,) = pdctl.launch(recipe, "--local", status=1)
    run.assert_nothing_left()
    (cause,) = pdctl("explain", run.id, "--json").objects
    assert cause == pdctl.status(run)["cause"]
    assert f"fix: {cause['fix']}" in run.story()
    return cause


def test_a_wedged_engine_is_caught_though_its_health_check_passes(pdctl):
    cause = cause_of(pdctl, faulty_recipe("wedge", 'post("/v1/completions", prompt="a", max_tokens=99).getresponse()'))
    assert (cause["kind"], cause["process"]) == ("stalled", "agg-0")


@pytest.mark.parametrize(
    "script",
    [
        'post("/v1/completions", prompt=[1] * 6000, max_tokens=2).getresponse()',
        'post("/pause_generation").getresponse(); held = post("/v1/completions", prompt="a", max_tokens=2);'
        'time.sleep(6); post("/continue_generation").getresponse(); held.getresponse()',
    ],
    ids=["long prefill", "pause"],
)
def test_waiting_on_purpose_is_no_stall(pdctl, script):
    (run,) = pdctl.launch(faulty_recipe(script=script), "--local")
    assert run.events("exited")[-1]["process"] == "benchmark"


def test_a_fatal_line_ends_the_wait_with_its_cause(pdctl):
    cause = cause_of(pdctl, faulty_recipe("crash"))
    assert (cause["kind"], cause["process"]) == ("gpu_memory_exhausted", "agg-0")


def test_a_recipes_own_fatal_pattern(pdctl):
    cause = cause_of(pdctl, faulty_recipe("slow-load", health_check={"extra_fatal_log_patterns": ["[2-9]0% Comp"]}))
    assert cause["kind"] == "fatal_log_line"


def test_a_load_that_makes_progress_outlasts_the_deadline_and_one_that_does_not_fails(pdctl):
    deadline = {"max_attempts": 1, "interval_seconds": 2, "fatal_log_markers": False}
    (run,) = pdctl.launch(faulty_recipe("slow-load", health_check=deadline | {"stall_seconds": 30}), "--local")
    assert run.events("phase")[-1]["message"] == "loading weights, 90%"
    assert "agg-0 is not ready" in cause_of(pdctl, faulty_recipe("crash", health_check=deadline))["message"]


def serve(pdctl, script, stall_seconds=600):
    service = {
        "name": "s",
        "command": ["bash", "-c", script],
        "critical": True,
        "readiness": {"log": {"pattern": "up"}},
    }
    recipe = changed(BARE, benchmark=None, services=[service], health_check={"stall_seconds": stall_seconds})
    command = pdctl.start("launch", "-f", pdctl.write("r.yaml", recipe), "--local")
    run = Run(pdctl.cwd / "outputs/local-1")
    run.await_event("serving")
    return command, run


def test_a_short_freeze_is_forgiven_and_a_frozen_child_is_blamed_on_its_step(pdctl):
    command, run = serve(pdctl, "env -i sleep 999 & echo up; wait", stall_seconds=6)
    child = eventually(main_process(run, "s").children)[0]
    child.suspend()
    eventually(lambda: "suspect" in run.log("sentinel*"))
    child.resume()
    eventually(lambda: "cleared" in run.log("sentinel*"))
    assert command.poll() is None

    child.suspend()
    assert command.wait(60) == 1
    cause = pdctl.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("frozen", "s")
    eventually(lambda: not child.is_running() or child.status() == "zombie")


def test_a_second_ctrl_c_does_not_wait_for_a_process_that_ignores_sigterm(pdctl):
    command, run = serve(pdctl, "trap 'echo asked' TERM; echo up; while :; do sleep 0.1; done")
    command.send_signal(signal.SIGINT)
    eventually(lambda: "asked" in run.log("service_s.out"))
    command.send_signal(signal.SIGINT)

    assert command.wait(25) == 1
    assert pdctl.status(run)["state"] == "cancelled"
    run.assert_nothing_left()


def test_a_killed_local_supervisor_leaves_nothing(pdctl):
    command, run = serve(pdctl, "setsid sleep 999 & echo up; wait")
    main_process(run, "sentinel-0")
    os.kill(run.events("job_started")[0]["pid"], signal.SIGKILL)

    assert command.wait(60) == 1
    assert pdctl.status(run)["cause"]["kind"] == "supervisor_lost"
    run.assert_nothing_left()


def test_an_exported_token_reaches_the_worker_and_stays_out_of_the_evidence(pdctl):
    token = pdctl.env["HF_TOKEN"] = "hf_" + "abcXYZ" * 5
    (run,) = pdctl.launch(changed(BARE, benchmark={"command": 'echo "refused $HF_TOKEN"; false'}), "--local", status=1)

    assert pdctl.status(run)["cause"]["evidence"] == ["refused REDACTED"]
    leaks = [path.name for path in run.path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert leaks == ["benchmark.out"]  # The user's own command printed it there.
