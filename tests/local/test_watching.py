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
    watched = 'until_above("readings", counter("readings"));'
    (run,) = pdctl.launch(faulty_recipe(script=watched + script), "--local")
    assert ("benchmark", 0) in [(event["process"], event["status"]) for event in run.events("exited")]


def test_a_fatal_line_ends_the_wait_with_its_cause(pdctl):
    cause = cause_of(pdctl, faulty_recipe("crash"))
    assert (cause["kind"], cause["process"]) == ("gpu_memory_exhausted", "agg-0")


def test_a_recipes_own_fatal_pattern(pdctl):
    cause = cause_of(pdctl, faulty_recipe("slow-load", health_check={"extra_fatal_log_patterns": [" [0-4]% Comp"]}))
    assert cause["kind"] == "fatal_log_line"


def test_each_phase_of_a_load_is_recorded_and_fatal_lines_can_be_ignored(pdctl):
    (run,) = pdctl.launch(faulty_recipe("slow-load", health_check={"fatal_log_markers": False}), "--local")
    assert [event["message"].split()[-1] for event in run.events("phase")] == ["0%", "50%", "90%"]
    assert "out of memory" in run.log("*_agg_w0.out")


def test_a_load_that_makes_no_progress_fails_at_the_deadline(pdctl):
    deadline = {"max_attempts": 1, "interval_seconds": 1}
    cause = cause_of(pdctl, faulty_recipe("hang", health_check=deadline))
    assert (cause["kind"], cause["process"]) == ("startup_timeout", "agg-0")


def serve(pdctl, script, stall_seconds=600, benchmark=None):
    service = {
        "name": "s",
        "command": ["bash", "-c", script],
        "critical": True,
        "readiness": {"log": {"pattern": "up"}},
    }
    recipe = changed(BARE, benchmark=benchmark, services=[service], health_check={"stall_seconds": stall_seconds})
    command = pdctl.start("launch", "-f", pdctl.write("r.yaml", recipe), "--local")
    run = Run(pdctl.cwd / "outputs/local-1")
    run.await_event("serving")
    return command, run


def test_a_short_freeze_is_forgiven(pdctl):
    # A job does not end while one of its processes is held to be frozen.
    benchmark = {"command": "until [ -e thawed ]; do sleep 0.05; done"}
    command, run = serve(pdctl, "env -i sleep 999 & echo up; wait", benchmark=benchmark)
    child = eventually(main_process(run, "s").children)[0]
    child.suspend()
    eventually(lambda: "suspect" in run.log("sentinel*"))
    child.resume()
    eventually(lambda: "cleared" in run.log("sentinel*"))
    (pdctl.cwd / "thawed").touch()
    assert command.wait(120) == 0


def test_a_frozen_child_is_blamed_on_its_step(pdctl):
    command, run = serve(pdctl, "env -i sleep 999 & echo up; wait", stall_seconds=1)
    child = eventually(main_process(run, "s").children)[0]
    child.suspend()

    assert command.wait(120) == 1
    cause = pdctl.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("frozen", "s")
    run.assert_nothing_left()


def test_a_second_ctrl_c_kills_a_process_that_ignores_sigterm(pdctl):
    command, run = serve(pdctl, "trap 'echo asked' TERM; echo up; while :; do sleep 0.1; done")
    command.send_signal(signal.SIGINT)
    eventually(lambda: "asked" in run.log("service_s.out"))
    command.send_signal(signal.SIGINT)

    assert command.wait(120) == 1
    assert [event["status"] for event in run.events("stopped") if event["process"] == "s"] == [-signal.SIGKILL]
    assert pdctl.status(run)["state"] == "cancelled"
    run.assert_nothing_left()


def test_a_killed_local_supervisor_leaves_nothing(pdctl):
    command, run = serve(pdctl, "setsid sleep 999 & echo up; wait")
    main_process(run, "sentinel-0")
    os.kill(run.events("job_started")[0]["pid"], signal.SIGKILL)

    assert command.wait(120) == 1
    assert pdctl.status(run)["cause"]["kind"] == "supervisor_lost"
    run.assert_nothing_left()


def test_an_exported_token_reaches_the_worker_and_stays_out_of_the_evidence(pdctl):
    token = pdctl.env["HF_TOKEN"] = "hf_" + "abcXYZ" * 5
    (run,) = pdctl.launch(changed(BARE, benchmark={"command": 'echo "refused $HF_TOKEN"; false'}), "--local", status=1)

    assert pdctl.status(run)["cause"]["evidence"] == ["refused REDACTED"]
    leaks = [path.name for path in run.path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]
    assert leaks == ["benchmark.out"]  # The user's own command printed it there.
