"""A seeded sample of the fault matrix (bench/faults.py runs all of it), and each way in which Slurm ends a job."""

import os
import random
import re
import signal

import pytest

from tests.support import faults, sglang
from tests.support.clock import advance, await_frozen
from tests.support.command import Pdctl, eventually
from tests.support.faults import main_process
from tests.support.lab import SCRIPT, Lab
from tests.support.recipes import BARE, MOCKER, SGLANG, changed, plan_of

_rng = random.Random(6)
_signals = _rng.sample([*faults.SIGNALS, "SIGSTOP", "SIGKILL"], 5)
_phases = _rng.sample([*faults.PHASES, "benchmarking", "starting"], 5)
#: Each victim, signal and phase at least once.
SAMPLE = list(zip(faults.VICTIMS, _signals, _phases, strict=True))

#: Stops slowly, says so, and leaves a child in a session of its own.
TIDY = "setsid sleep 999 & trap 'sleep 1; echo tidied; exit' TERM; echo up; while :; do sleep 0.1; done"
SERVING = changed(
    BARE,
    benchmark=None,
    services=[
        {
            "name": "tidy",
            "command": ["bash", "-c", TIDY],
            "nodes": 2,
            "critical": True,
            "readiness": {"log": {"pattern": "^up"}},
        }
    ],
)


@pytest.mark.stack
@pytest.mark.parametrize(("victim", "signal_name", "phase"), SAMPLE)
def test_a_fault_fails_the_job_and_is_blamed_on_its_process(login, lab, fake_clock, victim, signal_name, phase):
    def pass_time(run, seconds):
        await_frozen(run)
        advance(login, run, seconds)

    # During a benchmark, what a frozen process does to the others takes real time. They must not be blamed.
    is_quiet_freeze = signal_name == "SIGSTOP" and phase != "benchmarking"
    cause, _ = faults.strike(login, lab, victim, signal_name, phase, pass_time if is_quiet_freeze else None)
    assert cause["kind"] == "frozen" or signal_name != "SIGSTOP"


@pytest.mark.stack
def test_every_worker_is_exercised_and_a_restarted_one_serves_again(login, lab):
    restart = {"policy": "always", "max_restarts": 1, "backoff_seconds": 0}
    roles = {"prefill": {"workers": 2, "gpus": 2, "critical": False}, "decode": {"restart": restart}}
    (run,) = login.launch(changed(MOCKER, roles=roles, frontend={"args": {"router-mode": "kv"}}))
    run.await_event("serving")
    for port in (7500, 7501):
        assert 'dynamo_component_requests_total{dynamo_component="prefill"' in lab.slurm(
            "python3", "-c", GET, f"node01:{port}/metrics"
        )
    assert not run.events("warning")

    main_process(run, "prefill-1").kill()
    first = main_process(run, "decode-0")
    first.kill()
    eventually(lambda: len([e for e in run.events("started") if e["process"] == "decode-0"]) == 2, what="the restart")
    eventually(lambda: run.log("*_decode_w0.out").count("Registered endpoint 'dynamo.backend.generate'") == 2)
    assert login.status(run)["state"] == "ready"
    assert run.await_event("worker_back")["worker"] == "decode-0"
    assert [event["worker"] for event in run.events("worker_lost")] in (
        ["prefill-1", "decode-0"],
        ["decode-0", "prefill-1"],
    )

    main_process(run, "decode-0").kill()
    assert lab.final_state(run) == "FAILED"
    assert login.status(run)["cause"]["process"] == "decode-0"


GET = """
import http.client, sys
host, _, path = sys.argv[1].partition("/")
connection = http.client.HTTPConnection(host)
connection.request("GET", "/" + path)
print(connection.getresponse().read().decode())
"""


@pytest.mark.sglang
def test_a_page_size_mismatch_in_real_sglang_fails_at_readiness(login, lab):
    # With the size on one role only, the checks must assume that the other derives the same.
    recipe = changed(sglang.cpu_recipe(login.cwd), roles={"prefill": {"args": {"page-size": 16}}})
    (run,) = login.launch(sglang.with_tiny_model(recipe, login.cwd), "--wait", status=1, timeout=600)

    cause = login.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("prefill_decode_mismatch", "decode-0"), run.story()
    assert not run.events("serving")
    # Only the latest phase of each reading is recorded, and a tiny model can load between two readings.
    assert "loaded" in [event["message"] for event in run.events("phase")]
    log = login("logs", run.id, "decode-0").out
    assert "loading weights" in [label for pattern, label in plan_of(SGLANG).watch.phases if re.search(pattern, log)]
    assert lab.final_state(run) == "FAILED"
    run.assert_nothing_left()


@pytest.mark.parametrize("how", ["scancel", "pdctl"])
def test_a_cancelled_job_gives_its_processes_time_and_leaves_none(login, lab, how):
    (run,) = login.launch(SERVING)
    run.await_event("serving")
    lab.slurm("scancel", run.id) if how == "scancel" else login("cancel", run.id)

    assert lab.final_state(run) == "CANCELLED"
    assert run.log("service_tidy*").count("tidied") == 2
    assert login.status(run)["state"] == "cancelled"
    run.assert_nothing_left()


def test_cancelling_at_random_moments_never_hangs(login, lab):
    rng = random.Random(1)
    for _ in range(4):
        (run,) = login.launch(SERVING)
        events = rng.randrange(9)
        eventually(lambda: len(run.events()) >= events)  # noqa: B023
        lab.slurm("scancel", run.id)
        assert lab.final_state(run) == "CANCELLED"
        assert login.status(run)["state"] == "cancelled"
        run.assert_nothing_left()


def test_nothing_starts_before_the_sentinels_can_clear_up_after_it(login, lab, monkeypatch):
    (hold := login.cwd / "hold").touch()
    monkeypatch.setenv("PDCTL_TEST_HOLD", str(hold))
    (run,) = login.launch(SERVING)
    run.await_event("started", process="sentinel-0")
    eventually(lambda: sum("sentinel" in process.cmdline() for process in run.processes()) == 2)
    lab.slurm("scancel", run.id)

    assert lab.final_state(run) == "CANCELLED"
    assert "service" not in [event["role"] for event in run.events("started")]
    run.assert_nothing_left()


def test_a_killed_supervisor_is_a_failure_and_leaves_nothing(login, lab):
    (run,) = login.launch(SERVING)
    run.await_event("serving")
    os.kill(run.events("job_started")[0]["pid"], signal.SIGKILL)

    assert lab.final_state(run) == "FAILED"
    assert login.status(run)["cause"]["kind"] == "supervisor_lost"
    run.assert_nothing_left()


def test_a_requeued_job_keeps_each_attempts_logs(login, lab):
    (run,) = login.launch(changed(SERVING, sbatch_directives={"requeue": ""}))
    run.await_event("serving")
    lab.slurm("scontrol", "requeue", run.id)
    eventually(lambda: lab.field(run, "JobState") == "PENDING")
    assert login.status(run)["state"] == "pending"

    lab.slurm("scontrol", "update", f"JobId={run.id}", "StartTime=now")
    eventually(lambda: len(run.events("serving")) == 2, 200, "the second attempt")
    assert login.status(run)["state"] == "ready"
    assert "up" in (run.path / "attempts/1/service_tidy_node01.out").read_text()
    assert run.story().count("job started on") == 2
    # Harnesses collect only logs/.
    for name in ("config.yaml", "recipe.lock.yaml", "provenance.json", f"{run.id}.json"):
        eventually(lambda name=name: (run.path / "logs" / name).read_bytes() == (run.path / name).read_bytes(), 30)


def test_fail_fast_cancels_the_other_jobs(login, lab):
    bundle = {"schema": 2, "base": BARE}
    bundle |= {"override_a": {"benchmark": {"command": "sleep 999"}}, "override_b": {"benchmark": {"command": "false"}}}
    runs = login.launch(bundle, "--fail-fast", status=1)
    assert [lab.final_state(run) for run in runs] == ["CANCELLED", "FAILED"]


@pytest.mark.lab
def test_the_time_limit_and_a_lost_node_are_named(tmp_path):
    with Lab(tmp_path / "l", 4, "MinJobAge=2\nSlurmdTimeout=300") as lab:
        login = Pdctl(tmp_path, [str(SCRIPT), "run"], dict(lab.env))
        lost, late = (login.launch(SERVING)[0] for _ in range(2))
        for run in (lost, late):
            run.await_event("serving")
        node = lost.events("job_started")[0]["nodes"][1]
        lab("kill-node", node)
        # What Slurm does after SlurmdTimeout. A short timeout would also lose nodes that are only slow.
        lab.slurm("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=Not responding")
        # Slurm refuses an end that has passed by the time it reads the request.
        eventually(lambda: login.shell("scontrol", "update", f"JobId={late.id}", "EndTime=now+1").status == 0)

        statuses = login("wait", lost.id, late.id, "--json", status=1).objects
        assert [status["cause"]["kind"] for status in statuses] == ["node_lost", "time_limit"], lost.story()
        assert statuses[0]["cause"]["node"] == node
        # Long before Slurm notices a dead node, a benchmark fails of it.
        failing = {"type": "custom", "command": f"until [ -e {tmp_path}/dead ]; do sleep .1; done; exit 1"}
        (early,) = login.launch(changed(SERVING, benchmark=failing))
        early.await_event("benchmarking")
        lab("kill-node", node := early.events("job_started")[0]["nodes"][1])
        (tmp_path / "dead").touch()
        cause = early.await_event("verdict")["cause"]
        assert (cause["kind"], cause["node"]) == ("node_lost", node)
        (late.path / "events.jsonl").unlink()
        login.prefix = []  # Off the cluster, only its log can tell.
        assert login("explain", late.path / f"logs/sweep_{late.id}.log", "--json").objects[0]["kind"] == "time_limit"


def test_a_full_disk_is_the_cause(login, lab):
    (login.cwd / "small").mkdir()
    recipe = login.write("r.yaml", changed(BARE, benchmark={"command": 'cat /dev/zero > "$PDCTL_LOGS/big"; sleep 99'}))
    script = f"mount -t tmpfs -o size=8m tmpfs small; pdctl launch -f {recipe} --local -o small >&2"
    script += "; pdctl status small/* --json"
    (status,) = login.shell("unshare", "--mount", "sh", "-c", script).objects
    assert (status["state"], status["cause"]["kind"]) == ("failed", "disk_full")
