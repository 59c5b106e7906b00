"""GPU telemetry on the lab, with a stand-in for NVML on every node."""

import csv
import json

import pytest

from tests.support.command import Run, eventually
from tests.support.gpus import fake_nvml
from tests.support.recipes import MOCKER, SHORT_BENCHMARK, changed

REQUIRED = {"enabled": True, "required": True, "collect_interval_ms": 250, "dcgm_exporter": {"port": 9401}}
#: A command that keeps to srtctl's contract for windows, as InferenceX's do.
OWN_WINDOW = """
import json, os, pathlib, time
told = {name.removeprefix("SRT_MEASUREMENT_WINDOW_"): value for name, value in os.environ.items()}
times = {"benchmark_start_time_unix": time.time() - 1, "benchmark_end_time_unix": time.time(), "duration": 1.0}
pathlib.Path(told["RESULT_ROOT"], "mine.json").write_text(json.dumps(times))
window = {"schema_version": 1, "benchmark_type": told["BENCHMARK_TYPE"], "concurrency": int(told["CONCURRENCIES"][0])}
window |= {"result_path": "mine.json", "clock_source": "head_node_unix_clock", "status": "completed", "reason": None}
pathlib.Path(told["DIR"], "mine.json").write_text(json.dumps(window | times))
"""


def manifest_of(run):
    return json.loads((run.path / "logs/power/manifest.json").read_text())


def test_power_reaches_the_package_the_report_and_top(login, lab):
    login.env |= fake_nvml(login.cwd, "hot=1")
    # Simulated time makes the point last for over three seconds.
    benchmark = {"type": "sa-bench", "isl": 64, "osl": 150, "concurrencies": [2], "num_prompts_mult": 4}
    recipe = changed(MOCKER, telemetry=REQUIRED, engine={"speedup_ratio": 1}, benchmark=benchmark)
    (run,) = login.launch(changed(recipe, benchmark={"num_warmup_mult": 0}), "--keep", "30m")
    assert run.await_event("benchmark_ended")["state"] == "succeeded"

    manifest, (result,) = manifest_of(run), run.results().values()
    assert (manifest["producer"], manifest["source_metric"]) == ("pdctl", "nvmlDeviceGetPowerUsage")
    assert (manifest["publication_valid"], manifest["timestamp_source"]) == (True, "head_node_unix_clock")
    hosts = {event["process"]: event["node"] for event in run.events("started")}
    assert [
        (d["hostname"], d["gpu_index"], d["assignments"][0]["worker_role"]) for d in manifest["expected_devices"]
    ] == [(hosts[f"{role}-0"], gpu, role) for role in ("prefill", "decode") for gpu in range(4)]
    with open(run.path / "logs/power/samples.csv") as stream:
        samples = list(csv.DictReader(stream))
    assert len(samples) == manifest["sample_row_count"]
    assert {(s["gpu_uuid"], s["power_w"]) for s in samples if s["gpu_index"] == "2"} == {
        (f"GPU-{hosts[name]}-2", "500.0") for name in ("prefill-0", "decode-0")
    }
    (window,) = (json.loads(path.read_text()) for path in run.path.glob("logs/power/windows/*"))
    assert json.loads((run.path / "logs" / window["result_path"]).read_text()) == result
    assert window["benchmark_end_time_unix"] == result["benchmark_end_time_unix"]

    (row,) = login("report", run.path, "--json").objects
    assert (row["avg_power_w"], row["decode_avg_power_w"]) == pytest.approx((450, 450), rel=0.03)
    joules = 8 * 450 * result["duration"] / result["total_output_tokens"]
    assert (row["joules_per_output_token"], row["decode_joules_per_output_token"]) == pytest.approx(
        (joules, joules / 2), rel=0.03
    )
    assert sorted(sentence.partition(" was ")[0] for sentence in row["throttled"]) == sorted(
        f"GPU 1 of {hosts[name]} ({name})" for name in ("prefill-0", "decode-0")
    )
    shown = eventually(lambda: [w for w in login("top", run.id, "--once", "--json").objects if w["power_watts"]])[0]
    assert (shown["power_watts"], shown["gpu_utilization"], shown["throttled"]) == (1800, 0.8, ["heat"])

    # A custom benchmark writes its own windows, and one that is missing fails it.
    custom = {"type": "custom", "command": 'python3 -c "$SCRIPT"', "env": {"SCRIPT": OWN_WINDOW}}
    for number, levels, status in ((2, [8], 0), (3, [8, 16], 1)):
        file = login.write("custom.yaml", {"benchmark": custom | {"concurrencies": levels}})
        login("bench", run.id, "-f", file, status=status)
        audits = manifest_of(Run(run.path / f"benchmarks/{number}"))["window_validations"]
        assert [audit["reason_codes"] for audit in audits] == [[], ["measurement_window_missing"]][: len(levels)]
    assert run.events("benchmark_ended")[-1]["cause"]["kind"] == "telemetry_missing"
    assert manifest_of(run) == manifest
    login("cancel", run.id)
    lab.final_state(run)
    run.assert_nothing_left()


def test_required_power_that_cannot_be_read_fails_the_job_while_the_model_loads(login):
    login.env |= fake_nvml(login.cwd, "nodriver")
    benchmark = {"type": "custom", "command": "true", "concurrencies": [1]}
    recipe = changed(MOCKER, telemetry=REQUIRED, engine={"startup_time": 600}, benchmark=benchmark)
    (run,) = login.launch(recipe, "--wait", status=1)
    cause = login.status(run)["cause"]
    assert cause["kind"] == "telemetry_missing"
    assert "NVML does not start (its code 9), and there is no nvidia-smi" in cause["message"]
    assert not run.events("serving")
    run.assert_nothing_left()


def test_a_package_that_cannot_be_published_is_one_warning_and_every_step_is_in_the_plan(login):
    (run,) = login.launch(changed(MOCKER, telemetry={"enabled": True}, benchmark=SHORT_BENCHMARK), "--wait")

    assert [event["process"] for event in run.events("warning") if "power package" in event["message"]] == ["power"]
    (topology,) = login("dry-run", "-f", "recipe.yaml", "--json").objects
    planned = {step["name"] for step in (*topology["processes"], *topology["later_processes"])}
    started = {event["process"] for event in run.events("started")}
    assert {"ports-0", "sentinel-0", "pdctl-gpus-0", "owners-0", "power"} <= started <= planned
