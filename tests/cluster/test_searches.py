"""`auto` and `tune` for sessions, and `bench --vary`, on the Slurm lab with mockers, crashes and interruptions."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.command import eventually, started_from
from tests.support.recipes import MOCKER, changed

pytestmark = pytest.mark.stack

#: The mockers are slow and have small batches, so that their simulated time decides the figures, and not the CPU.
SLOW = changed(
    MOCKER,
    engine={"engine_type": "vllm", "speedup_ratio": 1, "decode_speedup_ratio": 0.15},
    roles={"prefill": {"args": {"bootstrap-ports": ""}}, "decode": {"args": {"max-num-seqs": 4}}},
)
SESSIONS = {
    "type": "sessions",
    "sessions": {"shared": 64, "first": 128, "turn": 32, "turns": [3, 5], "output": 8, "think": "0.1s"},
    "concurrencies": "auto",
    "duration": "5s",
    "auto": {"screen": "3s", "most": 32, "full_points": 2},
    "limits": {"ttft": "700ms"},
}
BATCH = "roles.decode.args.max-num-seqs"


def test_a_search_for_sessions_answers_only_with_a_full_point_through_a_stop_and_a_crash(login, lab):
    (run,) = login.launch(changed(SLOW, benchmark=SESSIONS), "--serve-only", "--keep", "30m")
    run.await_event("serving")

    def after_a_screen(number, strike):
        with login.start("bench", run.id) as bench:
            eventually(lambda: any(run.path.glob(f"benchmarks/{number}/logs/*/screen*")), 200, "a screen")
            strike()
            assert bench.wait(200) == 1

    after_a_screen(1, lambda: login("bench", run.id, "--stop"))
    after_a_screen(2, lambda: os.kill(run.pid("decode-0"), signal.SIGKILL))
    assert not any(row["best"] or row["ranked"] for row in login("report", run.id, "--json", status=None).objects)
    assert login.update(run)["state"] == "ready"

    rows = login("bench", run.id, "--json", timeout=500).objects
    (best,), (chosen,) = [row for row in rows if row["best"]], [e for e in run.events("result") if "search" in e]
    assert (best["concurrency"], best["screen"], best["meets_limits"]) == (chosen["search"]["concurrency"], False, True)
    screens = [row for row in rows if row["screen"]]
    assert not any(row["ranked"] for row in screens)
    # Four requests fit in decode's batch, so the limit is reached well before the most sessions.
    assert 3 <= best["concurrency"] < max(row["concurrency"] for row in screens)
    assert chosen["search"]["reason"] != "most"
    login("cancel", run.id)
    run.assert_nothing_left()


def test_a_tuning_for_sessions_survives_a_broken_shape_and_a_kill(login, lab):
    shapes = {"broken": {"args": {"no-such-flag": 1}}, "narrow": {"args": {"max-num-seqs": 1}}, "wide": {}}
    tune = {"gpus": 8, "decode": shapes, "frontend": {"kv": {"args": {"router-mode": "kv"}}}}
    login.write("r.yaml", changed(SLOW, benchmark=changed(SESSIONS, auto={"most": 6}), tune=tune))
    journal = login.cwd / "outputs/tune-1/journal.json"

    def has_begun_another():
        entries = json.loads(journal.read_text())["entries"] if journal.exists() else []
        return entries[1:] and entries[-1]["job_id"]

    with login.start("tune", "-f", "r.yaml") as first:
        try:
            eventually(lambda: first.poll() is not None or has_begun_another(), 300)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    *steps, last = login("tune", "--resume", journal.parent, "--json", timeout=900).objects

    assert [step["status"] for step in steps].count("adopted") == 1
    assert (last["status"], last["decode"]["shape"], last["frontend"]) == ("tuned", "wide", "kv")
    assert ("screen" in last["marks"], last["stopped"]) == (False, "exhausted")
    assert (last["runner_up"]["decode"]["shape"], "screen" in last["runner_up"]["marks"]) == ("narrow", True)
    assert [(one["shape"], one["kind"]) for one in last["dropped"]] == [("broken", "engine_arguments")]
    (best,) = login.launch(Path(last["recipe"]), "--wait")
    (result,) = login("report", best.path, "--json").objects
    assert (result["concurrency"], result["screen"]) == (last["concurrency"], False)
    assert result["tput_per_gpu"] == pytest.approx(last["tput_per_gpu"], rel=0.3)


def test_a_variation_survives_a_crash_a_logout_and_a_kill_and_restores_the_deployment(login, lab):
    benchmark = {"type": "sa-bench", "isl": 64, "osl": 8, "random_range_ratio": 1, "concurrencies": [8]}
    benchmark |= {"num_prompts_mult": 2, "num_warmup_mult": 0}
    (run,) = login.launch(changed(SLOW, benchmark=benchmark), "--serve-only")
    run.await_event("serving")
    prefill, journal = run.pid("prefill-0"), run.path / "vary/1/journal.json"

    def done():
        return sum(step["is_done"] for step in json.loads(journal.read_text())["steps"]) if journal.exists() else 0

    with login.start("bench", run.id, "--vary", f"{BATCH}=2,crash,4,8", "--repeats", "2") as terminal:
        try:
            eventually(lambda: terminal.poll() is not None or done() >= 1, 300)
            assert "has not finished" in login.refusal("update", run.id, "--set", f"{BATCH}=3")["message"]
        finally:
            os.killpg(terminal.pid, signal.SIGHUP)
    before = done()
    eventually(lambda: done() > before, 300, "a step after the logout")
    (driver,) = (one for one in started_from(login.cwd) if "launcher.tune.vary.driver" in one.cmdline())
    driver.kill()
    psutil.wait_procs([driver], 10)
    assert "--resume" in login.refusal("bench", run.id)["fix"]
    *results, last = login("bench", run.id, "--resume", "--json", timeout=900).objects

    verdicts = {one["settings"][BATCH]: one["verdict"] for one in last["combinations"]}
    assert (verdicts["8"], verdicts["2"], verdicts["crash"]) == ("best", "worse", "failed")
    # The running setting goes first, and is measured again at the end. Only the best gets a repeat.
    assert sorted(one["settings"][BATCH] for one in results) == ["2", "4", "4", "8", "8"]
    assert (last["settings"], last["restored"], last["drift"] is None) == ({BATCH: "8"}, True, False)
    assert (run.pid("prefill-0"), login.update(run, options=["--dry-run"])["start"]) == (prefill, [])
    assert "max-num-seqs: 4" in max(run.path.glob("revisions/*/recipe.lock.yaml")).read_text()

    with login.start("bench", run.id, "--vary", f"{BATCH}=1,2", "--set", "benchmark.num_prompts_mult=1000") as terminal:
        eventually(lambda: login.status(run)["state"] == "benchmarking", 300)
        assert "The deployment is as it was found" in login("bench", run.id, "--stop", timeout=400).out
        assert terminal.wait(120) == 1
    assert login.status(run)["state"] == "ready"
    login("cancel", run.id)
    run.assert_nothing_left()

    (best,) = login.launch(Path(last["recipe"]), "--wait")
    (result,) = login("report", best.path, "--json").objects
    assert result["tput_per_gpu"] == pytest.approx(last["combinations"][0]["tput_per_gpu"], rel=0.3)
