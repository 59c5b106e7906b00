"""Work on a running job: lists of benchmarks, `bench`, `update` and `--keep`. Most jobs here have no engine."""

import json
import signal

import psutil
import pytest

from launcher.compiler.setup.model import tiny_model_files
from launcher.web import fetch
from tests.results.outputs import put
from tests.support.clock import MINUTE, advance, await_frozen
from tests.support.command import Run, eventually, printed
from tests.support.recipes import BARE, MOCKER, SHORT_BENCHMARK, changed

pytestmark = pytest.mark.stack

SECRET = "hf_Q7v9XkLmN2pRsT4uWyZa"


def service(name, script="exec sleep 999", **more):
    command = ["bash", "-c", f'[ -z "$BREAK" ] || exit 3; echo up; {script}']
    return {
        "name": name,
        "type": "generic",
        "critical": True,
        "command": command,
        "readiness": {"log": {"pattern": "up"}},
        **more,
    }


def custom(command):
    return {"type": "custom", "command": command}


SERVED = changed(BARE, services=[service("first"), service("one")])


def start(pdctl, recipe, *options, until="serving"):
    pdctl.write("recipe.yaml", recipe)
    with open(pdctl.cwd / "launch.out", "w") as out:
        launcher = pdctl.start("launch", "-f", "recipe.yaml", "--local", *options, stdout=out)
    run = Run(pdctl.cwd / "outputs" / "local-1")
    run.await_event(until)
    return launcher, run


def awaiting(file):
    return f"until [ -e {file} ]; do sleep .1; done"


def test_listed_benchmarks_run_in_order_each_in_its_own_folder_and_one_failure_fails_the_job(pdctl):
    note = 'echo {0} >> order; echo {0} > "$PDCTL_LOGS/mine"'
    listed = [custom(note.format("a")), custom(note.format("b") + "; exit 4"), custom(note.format("c"))]
    (run,) = pdctl.launch(changed(BARE, benchmark=listed), "--local", status=1)
    assert (pdctl.cwd / "order").read_text().split() == ["a", "b", "c"]
    folders = [run.path, run.path / "benchmarks/2", run.path / "benchmarks/3"]
    assert [(folder / "logs/mine").read_text() for folder in folders] == ["a\n", "b\n", "c\n"]
    assert [event["state"] for event in run.events("benchmark_ended")] == ["succeeded", "failed", "succeeded"]
    assert "benchmarks/2/logs/benchmark.out" in pdctl.status(run)["cause"]["fix"]
    assert not (run.path / "control").exists()


def test_listed_benchmarks_that_never_ran_stay_in_the_report(pdctl):
    listed = [SHORT_BENCHMARK, SHORT_BENCHMARK | {"isl": 128}]
    recipe = changed(MOCKER, benchmark=listed, services=[service("one", env={"BREAK": "1"}, start="before_workers")])
    (run,) = pdctl.launch(recipe, "--local", status=1)
    rows = pdctl("report", run.path, "--json").objects
    assert [(row["workload"], row["benchmark"], row["valid"]) for row in rows] == [
        ("sa-bench_isl_64_osl_8", 1, False),
        ("sa-bench_isl_128_osl_8", 2, False),
    ]


def test_a_later_benchmarks_missing_file_fails_the_job_before_it_serves(pdctl):
    absent = {"type": "sa-bench", "dataset_name": "custom", "dataset_path": "absent.jsonl", "concurrencies": [1]}
    slow = service("slow", start="before_workers") | {"readiness": {"log": {"pattern": "never"}}}
    (run,) = pdctl.launch(changed(MOCKER, benchmark=[SHORT_BENCHMARK, absent], services=[slow]), "--local", status=1)
    assert "absent.jsonl" in pdctl.status(run)["cause"]["message"]


def test_an_idle_job_warns_and_then_succeeds_and_a_failed_bench_does_not_change_that(pdctl, fake_clock):
    launcher, run = start(pdctl, SERVED, "--keep", "9m", until="kept")
    in_use = run.path / "control/in-use"
    with pdctl.start("exec", run.path, "one", "--", "bash", "-c", awaiting("done")) as visit:
        for _ in range(2):
            # The second sign of use comes a second after the first, which the job has seen by then.
            for _ in range(2):
                in_use.unlink(missing_ok=True)
                eventually(in_use.exists)
            advance(pdctl, run, 5 * MINUTE)
        (pdctl.cwd / "done").touch()
    done = pdctl("bench", run.path, "--set", "benchmark.command=exit 7", status=1)
    assert "exited with status 7" in done.out and visit.returncode == 0
    assert not run.events("warning")
    advance(pdctl, run, 6 * MINUTE)
    assert [event["kind"] for event in run.events("warning")] == ["idle"] and not run.events("verdict")
    advance(pdctl, run, 3 * MINUTE)
    assert launcher.wait(120) == 0
    kinds = [event.get("kind") or event["event"] for event in run.events()]
    assert kinds.index("idle") < kinds.index("verdict")
    assert pdctl.refusal("bench", run.path)["message"] == "job local-1 has ended"
    run.assert_nothing_left()


@pytest.mark.parametrize(
    ("change", "process"),
    [({"benchmark": custom("exit 5")}, "benchmark"), ({"services": [service("one", env={"BREAK": "1"})]}, "one")],
)
def test_a_kept_job_whose_benchmark_or_deployment_failed_ends_as_failed(pdctl, change, process):
    (run,) = pdctl.launch(changed(SERVED, change), "--local", "--keep", "1s", status=1)
    status = pdctl.status(run)
    assert (status["state"], status["cause"]["process"]) == ("failed", process)
    assert run.events("warning")[-1]["kind"] == "idle"


def test_mistakes_of_a_first_start_are_mended_one_at_a_time_and_then_its_benchmark_runs(pdctl):
    broken = [service("one", env={"BREAK": "1"}), service("two", env={"BREAK": "1"})]
    _, run = start(pdctl, changed(SERVED, services=broken), "--keep", "9m", until="deployment_failed")
    assert pdctl.refusal("bench", run.path)["code"] == "not-serving"
    assert pdctl("wait", run.path, "--ready", "--json", status=1).objects[0]["cause"]["process"] == "one"
    assert pdctl.update(run, "services[0].env.BREAK=", status=1)["cause"]["process"] == "two"
    assert pdctl.update(run, "services[1].env.BREAK=")["state"] == "ready"
    ended = run.await_event("benchmark_ended")
    assert (ended["state"], run.events("benchmark_started")[0]["revision"]) == ("succeeded", 3)


def test_a_failed_update_keeps_a_serving_job_and_the_next_builds_on_the_last_good_recipe(pdctl):
    _, run = start(pdctl, SERVED, "--serve-only")
    before = run.pid("first")
    assert pdctl.update(run, "services[1].env.A=1", options=["--dry-run"]) == {
        "keep": ["first"],
        "stop": ["one"],
        "start": ["one"],
    }
    assert pdctl.update(run, "services[1].env.A=1")["revision"] == 2
    failed = pdctl.update(run, "services[1].env.BREAK=1", status=1)
    assert (failed["state"], failed["cause"]["process"]) == ("failed", "one")
    assert pdctl.status(run)["cause"] == pdctl("explain", run.path, "--json").objects[0] == failed["cause"]
    assert pdctl.update(run) == {
        "keep": ["first"],
        "stop": [],
        "start": ["one"],
        "revision": 4,
        "state": "ready",
        "cause": None,
    }
    assert (psutil.Process(run.pid("one")).environ()["A"], run.pid("first")) == ("1", before)
    assert pdctl.update(run)["revision"] == 4
    assert pdctl.update(run, options=["--restart", "first"])["stop"] == ["first", "one"]
    # With no --keep, only a request's failure is waited out.
    psutil.Process(run.pid("one")).kill()
    assert run.await_event("ended")["state"] == "failed"


def test_a_request_that_cannot_be_met_changes_nothing_and_secrets_reach_no_file(pdctl):
    recipe = changed(SERVED, services=[service("one", env={"HF_TOKEN": SECRET})])
    _, run = start(pdctl, recipe, "--serve-only")
    assert pdctl.update(run, "services[0].env.A=1")["start"] == ["one"]
    assert psutil.Process(run.pid("one")).environ()["HF_TOKEN"] == SECRET
    assert pdctl.update(run, options=["-f", "recipe.yaml"])["revision"] == 3
    pdctl("bench", run.path, "--set", "benchmark.command=true")
    started = len(run.events("started"))
    pdctl.write("two.yaml", {"base": recipe, "override_a": {"name": "a"}, "override_b": {"name": "b"}})
    for code, words in {
        "new-secret": ["update", "--set", f"services[0].env.HF_TOKEN={SECRET[::-1]}"],
        "more-nodes": ["update", "--set", "services[0].nodes=2"],
        "unknown-key": ["update", "--set", "servises=1"],
        "selector": ["update", "-f", "two.yaml"],
        "no-such-process": ["update", "--restart", "three"],
        "edit": ["bench", "--set", "services[0].env.A=2"],
        "benchmark": ["bench", "--unset", "benchmark"],
    }.items():
        assert pdctl.refusal(words[0], run.path, *words[1:])["code"] == code
    assert (len(run.events("started")), pdctl.status(run)["revision"]) == (started, 3)
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []
    assert "HF_TOKEN: REDACTED" in (run.path / "benchmarks/1/recipe.lock.yaml").read_text()


def test_a_job_that_ends_with_its_benchmark_or_is_an_older_pdctls_takes_no_request(pdctl):
    _, run = start(pdctl, changed(SERVED, benchmark=custom("sleep 999")), until="benchmarking")
    assert pdctl.refusal("update", run.path)["code"] == "not-kept"
    assert pdctl("exec", run.path, "one", "--", "bash", "-c", "exit 9", status=9).out == ""
    events = run.events()
    del events[0]["can"]
    (run.path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    assert pdctl.refusal("bench", run.path)["code"] == "older-job"


def test_requests_take_turns_outlive_their_commands_and_go_stale(pdctl):
    _, run = start(pdctl, SERVED, "--serve-only")
    waiting = pdctl.start("bench", run.path, "--set", f"benchmark.command={awaiting('go')}")
    run.await_event("benchmark_started")
    waiting.send_signal(signal.SIGKILL)
    updates = [pdctl.start("update", run.path, "--set", f"services[0].env.A={value}") for value in (1, 2)]
    eventually(lambda: len(run.events("request_queued")) == 3)
    (pdctl.cwd / "go").touch()
    outputs = {update.wait(120): update.communicate()[0] for update in updates}
    printed.extend(outputs.values())
    assert (
        "error[refused]" in outputs[1]
        and "another update came first" in outputs[1]
        and "Revision 2 is ready" in outputs[0]
    )
    assert [event["state"] for event in run.events("request_ended")] == ["succeeded", "succeeded", "refused"]


def test_a_benchmark_can_be_stopped_and_a_start_that_hangs_can_be_overtaken(pdctl):
    _, run = start(pdctl, SERVED, "--serve-only")
    with pdctl.start("bench", run.path, "--set", "benchmark.command=sleep 999") as bench:
        run.await_event("started", process="benchmark")
        pdctl("bench", run.path, "--stop")
        assert "cause[stopped]" in bench.communicate(timeout=120)[0]
    assert not psutil.pid_exists(run.pid("benchmark"))
    with pdctl.start("update", run.path, "--set", "services[0].readiness.log.pattern=never") as hanging:
        run.await_event("update_started")
        assert pdctl.update(run, options=["--now"])["state"] == "ready"
        assert hanging.wait(120) == 1


def test_a_changed_setup_script_runs_again_and_traffic_keeps_a_job_from_being_idle(pdctl, fake_clock):
    (pdctl.cwd / "configs").mkdir()
    script = pdctl.write("configs/setup.sh", "echo first >> ran; exit 1")
    recipe = changed(MOCKER, setup_script="setup.sh", roles={"decode": {"workers": 2}})
    launcher, run = start(pdctl, recipe, "--keep", "9m", until="deployment_failed")
    script.write_text("echo second >> ran")
    assert pdctl.update(run)["state"] == "ready"
    assert (pdctl.cwd / "ran").read_text().split() == ["first", "second"]
    rerouted = pdctl.update(run, "frontend.args.router-mode=kv")
    assert (rerouted["stop"], rerouted["state"]) == (["frontend-0"], "ready")
    url = pdctl.status(run)["url"]
    # What is left of a deployment that is down still answers, and its traffic still counts.
    psutil.Process(run.pid("decode-1")).kill()
    eventually(lambda: len(run.events("deployment_failed")) == 2)

    def notices_after_a_request():
        eventually(lambda: fetch(url + "/v1/completions", {"model": "tiny", "prompt": "a", "max_tokens": 2})[0] == 200)
        return run.log("traffic.out").count("requests were served")

    for _ in range(3):
        # The job has seen the first of these by the time of the last.
        enough = notices_after_a_request() + 3
        eventually(lambda enough=enough: notices_after_a_request() >= enough)
        advance(pdctl, run, 5 * MINUTE)
    assert "idle" not in [event.get("kind") for event in run.events("warning")]
    advance(pdctl, run, 9 * MINUTE)
    assert launcher.wait(120) == 1


def test_stopping_ends_only_the_benchmark_that_runs(pdctl):
    listed = [custom("sleep 999"), custom("true")]
    _, run = start(pdctl, changed(SERVED, benchmark=listed), "--keep", "9m", until="benchmarking")
    with pdctl.start("bench", run.path, "--set", "benchmark.command=true") as waiting:
        run.await_event("request_queued")
        pdctl("bench", run.path, "--stop")
        assert waiting.wait(120) == 0
    assert [event["state"] for event in run.events("benchmark_ended")] == ["failed", *["succeeded"] * 3]
    assert pdctl.status(run)["state"] == "ready"


def test_an_edited_file_that_a_flag_names_restarts_its_process(pdctl):
    settings = pdctl.write("settings.json", "{}")
    _, run = start(
        pdctl,
        changed(SERVED, services=[service("first"), service("one", args=[f"--config={settings}"])]),
        "--serve-only",
    )
    assert pdctl.update(run, options=["--dry-run"])["start"] == []
    settings.write_text('{"a": 1}')
    assert pdctl.update(run)["start"] == ["one"]


def test_an_update_does_not_mix_two_checkpoints(pdctl):
    for step in ("100", "200"):
        for file in tiny_model_files():
            put(pdctl.cwd / step / file.path.removeprefix("model/"), file.text)
        put(pdctl.cwd / step / "model.safetensors", step)
    (latest := pdctl.cwd / "latest").symlink_to("100")
    recipe = changed(MOCKER | {"roles": {"agg": {"workers": 1, "gpus": 1}}}, model={"path": str(latest)})
    _, run = start(pdctl, recipe, "--serve-only")
    latest.unlink()
    latest.symlink_to("200")
    refusal = pdctl.refusal("update", run.path, "--set", "roles.agg.workers=2")
    assert refusal["code"] == "model-changed" and refusal["fix"].endswith("--restart agg")
    assert {"agg-0", "agg-1"} <= set(pdctl.update(run, "roles.agg.workers=2", options=["--restart", "agg"])["start"])


def test_a_kept_job_whose_service_is_frozen_when_it_is_released_does_not_succeed(pdctl, fake_clock):
    recipe = changed(SERVED, health_check={"stall_seconds": 60 * MINUTE})
    launcher, run = start(pdctl, recipe, "--keep", "9m", until="kept")
    psutil.Process(run.pid("one")).suspend()
    assert await_frozen(run) == {"one"}
    advance(pdctl, run, 9 * MINUTE)
    assert not run.events("verdict")
    advance(pdctl, run, MINUTE)
    assert launcher.wait(120) == 1
    assert pdctl.status(run)["cause"]["kind"] == "frozen"
