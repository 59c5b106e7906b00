"""The watchdog, the sentinel and the engine's log, against an engine with faults on demand."""

import os
import signal
from types import SimpleNamespace

import pytest

from launcher.programs.health.pulses import WorkerPulse, stalled
from tests.support.clock import MINUTE, advance, await_frozen, watchdog_suspects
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


HOLD = 'held = post("/v1/completions", prompt={}, max_tokens={}); until_above("running", 0)'
PAUSE = 'post("/pause_generation").getresponse()\n'
LEAK = """
first = post("/generate", input_ids=[1] * 200_000, sampling_params={"max_new_tokens": 0})
until_above("prefill_only", 0)
held = post("/generate", input_ids=[1], sampling_params={"max_new_tokens": 8})
while counter("prefill_only") or counter("running") != 1: time.sleep(0.05)
"""


def holding(pdctl, fault, script):
    """Return a job that allows a stall of ten minutes, once its benchmark has run `script`, and lives on."""
    script += '\nopen("held", "w")\ntime.sleep(999)'
    recipe = faulty_recipe(fault, script, health_check={"stall_seconds": 10 * MINUTE})
    pdctl.start("launch", "-f", pdctl.write("r.yaml", recipe), "--local")
    eventually((pdctl.cwd / "held").exists)
    return Run(pdctl.cwd / "outputs/local-1")


@pytest.mark.parametrize(("fault", "script"), [("wedge", HOLD.format([1], 99)), ("leak", LEAK)], ids=["wedge", "leak"])
def test_requests_that_are_held_with_no_work_are_a_stall_once_the_time_is_up(pdctl, fault, script):
    run = holding(pdctl, fault, script)
    assert watchdog_suspects(run, 9 * MINUTE) == []
    (suspect,) = watchdog_suspects(run, 11 * MINUTE)
    assert (suspect["kind"], suspect["culprit"], round(suspect["seconds"] / MINUTE)) == ("stalled", "agg-0", 10)


@pytest.mark.parametrize(
    "script", [HOLD.format("[1] * 600_000", 2), PAUSE + HOLD.format([1], 2)], ids=["long prefill", "pause"]
)
def test_waiting_on_purpose_is_no_stall(pdctl, script):
    assert watchdog_suspects(holding(pdctl, "", script), 25 * MINUTE) == []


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


def serve(pdctl, script, benchmark=None):
    service = {
        "name": "s",
        "command": ["bash", "-c", script],
        "critical": True,
        "readiness": {"log": {"pattern": "up"}},
    }
    recipe = changed(BARE, benchmark=benchmark, services=[service], health_check={"stall_seconds": 10 * MINUTE})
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


def test_a_frozen_child_is_blamed_on_its_step(pdctl, fake_clock):
    command, run = serve(pdctl, "env -i sleep 999 & echo up; wait")
    child = eventually(main_process(run, "s").children)[0]
    child.suspend()
    await_frozen(run)
    advance(pdctl, run, 5 * MINUTE)
    assert not run.events("verdict")
    advance(pdctl, run, 5 * MINUTE)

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


@pytest.mark.parametrize(("turned", "is_stalled"), [(None, False), (999, False), (10, True)])
def test_a_worker_whose_scheduler_has_stopped_is_stalled_although_the_other_role_works(turned, is_stalled):
    prefill, decode = (
        WorkerPulse(SimpleNamespace(name=f"{r}-0", role=r, url=""), 1, 1, False) for r in ("prefill", "decode")
    )
    prefill.worked, decode.worked, decode.rested, decode.pending, decode.turned = 999, 10, 10, 3, turned
    assert list(stalled([prefill, decode], 1000, 300)) == [("decode-0", "stalled")] * is_stalled
