"""Watts, joules and throttled GPUs in the report, and the audit of the power package."""

import json
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.measure.conditions import Span
from launcher.programs.gpus.samples import GpuSample, readings
from launcher.results.gpu_readings import GpuReadings
from tests.results.outputs import pdctl_job, pick, put, result
from tests.support.gpus import put_samples

WINDOW = {"benchmark_start_time_unix": 200, "benchmark_end_time_unix": 220, "total_input_tokens": 40000}
TIMES = [195.5 + n for n in range(30)]


def job(root, prefill, decode, **more):
    """Each function gives the reading of a GPU at a time, or None. Prefill has node 0, and decode node 1."""
    folder = pdctl_job(root, 1, "a", [result(16, **WINDOW | more)])
    for node, reading in enumerate((prefill, decode)):
        put_samples(folder / "logs", node, filter(None, (reading(t, gpu) for t in TIMES for gpu in range(4))))
    return folder


def steady(watts, **more):
    return lambda time, gpu: GpuSample(time, gpu, watts, **more)


def test_a_result_has_inferencexs_figures_for_the_job_and_each_role(report, tmp_path):
    (row,) = report(job(tmp_path, steady(1000), steady(500)), "--json").rows
    assert {key: value for key, value in row.items() if "joules" in key or key.endswith(("_w", "_j"))} == pytest.approx(
        {
            "avg_power_w": 750,
            "avg_total_gpu_power_w": 6000,
            "total_gpu_energy_j": 120_000,
            "joules_per_input_token": 3,
            "joules_per_output_token": 120_000 / 4040,
            "joules_per_total_token": 120_000 / 44040,
            "joules_per_successful_query": 3000,
            "prefill_avg_power_w": 1000,
            "prefill_gpu_energy_j": 80_000,
            "prefill_joules_per_input_token": 2,
            "decode_avg_power_w": 500,
            "decode_gpu_energy_j": 40_000,
            "decode_joules_per_output_token": 40_000 / 4040,
        }
    )
    assert "W/GPU" in report(tmp_path).out


@pytest.mark.parametrize(
    "missing",
    [
        lambda time, gpu: GpuSample(time, gpu, None if gpu == 2 else 500),
        lambda time, gpu: None if gpu == 2 and 205 < time < 211 else GpuSample(time, gpu, 500),
        lambda time, gpu: None if time > 214 else GpuSample(time, gpu, 500, 500 * time),
    ],
)
def test_a_gpu_with_missing_samples_leaves_its_figures_null_and_the_other_role_s_whole(report, tmp_path, missing):
    (row,) = report(job(tmp_path, steady(1000), missing), "--json").rows
    assert pick([row], "valid", "avg_power_w", "joules_per_output_token") == [(True, None, None)]
    assert (row["prefill_avg_power_w"], row.get("decode_avg_power_w")) == (pytest.approx(1000), None)


def test_a_result_whose_times_cover_more_than_it_measured_has_no_power(report, tmp_path):
    (row,) = report(job(tmp_path, steady(1000), steady(500), duration=8), "--json").rows
    assert row["avg_power_w"] is None


@given(st.floats(0, 1), st.floats(8, 60), st.sampled_from([None, 1, 4, 30]), st.floats(0, 6))
def test_energy_is_within_3_percent_whenever_the_samples_fall(phase, seconds, counter_every, wave):
    """The GPU idles at 70 W before and after. Its driver reports the mean power of the last second, as NVML's does."""
    span = Span(100, 100 + seconds)

    def used(time):
        busy = min(max(time - span.start, 0), seconds)
        return 70 * time + 500 * busy + 40 * (math.cos(wave) - math.cos(wave + busy))

    times = [time for n in range(95, 170) if span.start <= (time := n + phase) <= span.end]
    own = [
        GpuSample(
            time, 0, used(time) - used(time - 1), used(time) if counter_every and n % counter_every == 0 else None
        )
        for n, time in enumerate(times)
    ]
    assert GpuReadings(own).energy(span, 1) == pytest.approx(used(span.end) - used(span.start), rel=0.03)


@pytest.mark.parametrize(("joules", "every"), [(2300, 1), (2300, 7), (1100, 1), (0, 1), (2300, 19)])
def test_a_counter_that_disagrees_with_the_power_is_not_used(joules, every):
    own = [GpuSample(t + 0.5, 0, 1000, None if t % every else joules * t) for t in range(20)]
    assert GpuReadings(own).energy(Span(0, 20), 1) == pytest.approx(20_000)
    assert GpuReadings(own[:4] + own[12:]).energy(Span(0, 20), 1) is None


def test_the_counter_bridges_a_gap_and_one_that_was_reset_is_not_used():
    span, times = Span(0, 20), [*range(1, 5), *range(15, 21)]
    assert GpuReadings([GpuSample(t, 0, 100, 100 * t + 3000 * (t > 10)) for t in times]).energy(span, 1) == 5000
    assert GpuReadings([GpuSample(t, 0, 100, 100 * (t % 10)) for t in range(1, 21)]).energy(span, 1) == 2000


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (
            (0, 1900),
            (0x40, 1200),
            "GPU 2 of tray1 (decode-0) was throttled (overheating) 100% of the time, its peers 0%",
        ),
        ((0x4, 1800), (0x24, 1790), "(heat)"),
        ((0x4, 1800), (0x4, 1500), "it ran at 1,500 MHz and they at 1,800"),
        ((0x4, 1800), (0x4, 1780), None),
        # An idle GPU has a low clock, and a reason for it, and is not throttled.
        ((0, 1900), (0x1, 345), None),
    ],
)
def test_a_gpu_is_marked_only_if_it_was_throttled_more_than_its_peers(report, tmp_path, usual, odd, words):
    def decode(time, gpu):
        reasons, clock = odd if gpu == 2 else usual
        return GpuSample(time, gpu, 500, sm_clock_mhz=clock, throttle_reasons=reasons)

    folder = job(tmp_path, steady(1000, sm_clock_mhz=1400, throttle_reasons=0x4), decode)
    (row,) = report(folder, "--json").rows
    assert [words in sentence for sentence in row["throttled"]] == ([True] if words else [])
    assert ("throttled" in report(folder).out) == bool(words)


@given(st.lists(st.binary(max_size=30), max_size=4), st.integers(0, 1500), st.integers(0, 300))
def test_a_stretch_is_found_in_a_long_file_whatever_else_is_in_it(tmp_path_factory, junk, since, length):
    logs = tmp_path_factory.getbasetemp() / "stretch"
    lines = [GpuSample(time, 0, 1.5, throttle_reasons=0).as_line().encode() for time in range(1, 1501)]
    for n, line in enumerate(junk):
        lines.insert(750 >> n, line + b"x\n")
    (logs / "gpus").mkdir(parents=True, exist_ok=True)
    (logs / "gpus/node-0.csv").write_bytes(b"".join(lines) + b"1501,0,1")
    wanted = [
        GpuSample(time, 0, 1.5, throttle_reasons=0) for time in range(max(since, 1), min(since + length, 1500) + 1)
    ]
    assert list(readings(logs, 0, since, since + length)) == wanted


def pack(folder, *options):
    slot = {"worker_role": "agg", "worker_index": 0, "worker_process": 0, "het_group": None, "node": 1, "gpus": [0, 1]}
    code = "import sys; from launcher.programs.gpus.power import main; sys.exit(main(sys.argv[1:]))"
    words = ["--job", folder, "--logs", folder / "logs", "--package=power", "--slot", "tray1", json.dumps(slot)]
    done = subprocess.run([sys.executable, "-c", code, *words, *options], capture_output=True, text=True)
    return done, json.loads((folder / "logs/power/manifest.json").read_text())


def test_a_custom_benchmark_that_writes_only_results_gets_its_windows(tmp_path):
    done, manifest = pack(job(tmp_path, steady(1), steady(500)), "--benchmark=custom", "--required")
    assert (done.returncode, done.stdout, manifest["publication_valid"]) == (0, "", True)
    assert manifest["expected_windows"] == [{"benchmark_type": "custom", "concurrency": 16}]
    assert manifest["window_validations"][0]["per_device_max_sample_gap_seconds"] == {
        "tray1/GPU-1-0": 1,
        "tray1/GPU-1-1": 1,
    }


@pytest.mark.parametrize(
    ("decode", "window", "reason"),
    [
        (lambda time, gpu: None if 205 < time < 209 else GpuSample(time, gpu, 500), None, "sample_gap_exceeded"),
        (lambda time, gpu: None if time < 201 else GpuSample(time, gpu, 500), None, "measurement_window_not_bracketed"),
        (steady(500), {"status": "running"}, "measurement_window_incomplete"),
        (steady(500), {"duration": 19.9}, "measurement_window_result_mismatch"),
        (steady(500), {"result_path": "../other.json"}, "measurement_window_result_path_invalid"),
        (steady(500), {"concurrency": "16"}, "measurement_window_malformed"),
    ],
)
def test_a_package_with_a_fault_says_so_and_fails_only_a_job_that_requires_it(tmp_path, decode, window, reason):
    folder = job(tmp_path, steady(1), decode)
    done, manifest = pack(folder, "--benchmark=custom")
    if window:
        (path,) = folder.glob("logs/power/windows/*")
        put(path.with_name("x.json") if "concurrency" in window else path, json.loads(path.read_text()) | window)
        done, manifest = pack(folder, "--benchmark=custom")
    assert (done.returncode, manifest["publication_valid"], manifest["reason_codes"]) == (0, False, [reason])
    assert '"event": "warning"' in done.stdout
    done, _ = pack(folder, "--benchmark=custom", "--required")
    assert done.returncode == 1
    assert '"kind": "telemetry_missing"' in done.stdout
