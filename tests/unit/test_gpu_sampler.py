"""The sampler of GPUs, against stand-ins for NVML and nvidia-smi, and what a recipe's `telemetry` block compiles to."""

import contextlib
import os
import subprocess
import sys
import time

import pytest

from launcher.programs.gpus.sampler import seconds_ahead, tell_time
from launcher.programs.gpus.samples import read_node, readings
from tests.support.command import eventually
from tests.support.gpus import fake_nvml
from tests.support.recipes import MOCKER, SGLANG, SHORT_BENCHMARK, changed, plan_of, said

#: It has the older name for the reasons, refuses a query with the newer one, and prints a round and goes on.
OLD_SMI = """#!/bin/sh
case $1 in
*clocks_event*) echo 'Field "clocks_event_reasons.active" is not a valid field to query.'; exit 2 ;;
*uuid*) echo '0, GPU-a, NVIDIA H100 80GB HBM3'; echo '1, GPU-b, NVIDIA H100 80GB HBM3'; exit ;;
esac
echo '0, 74.27, 0, 0, 345, 2619, 40, 0x0000000000000001'
echo '1, [N/A], 97, 70213, 1980, 2619, [Not Supported], 0x0000000000000004'
[ -z "$3" ] || exec /bin/sleep 600
"""


@contextlib.contextmanager
def sampling(logs, host="tray0", **env):
    code = "import sys; from launcher.programs.gpus.sampler import main; main(sys.argv[1:])"
    command = [sys.executable, "-c", code, f"--logs={logs}", "--interval=0.1", host]
    sampler = subprocess.Popen(command, env=os.environ | {"PATH": str(logs)} | env, start_new_session=True)
    try:
        yield eventually(lambda: (node := read_node(logs, 0)) and node.host == host and node)
        assert sampler.poll() is None
    finally:
        os.killpg(sampler.pid, 15)
        assert sampler.wait() == 0


def first(logs, count):
    return eventually(lambda: len(found := list(readings(logs, 0))) >= count and found[:count])


def test_nvml_gives_the_granted_gpus_in_the_masks_order_and_nothing_for_one_that_is_lost(tmp_path):
    with sampling(tmp_path, **fake_nvml(tmp_path, "hot=3 lost=1"), CUDA_VISIBLE_DEVICES="3,1") as node:
        hot, lost = first(tmp_path, 2)
    assert (node.source, [device["index"] for device in node.devices]) == ("nvml", [3, 1])
    assert hot._replace(time=0, energy_j=0) == (0, 0, 600, 0, 0.8, 150 * 1024, 1000, 4000, 90, 0x20)
    assert lost[1:] == (1, *[None] * 8)


def test_the_readings_of_a_node_that_a_spare_replaced_keep_their_host(tmp_path):
    env, counts = fake_nvml(tmp_path, "old"), [0]
    for host in ("tray0", "spare"):
        with sampling(tmp_path, host, **env) as node:
            first(tmp_path, counts[-1] + 2)
        counts.append(len(list(readings(tmp_path, 0))))
    hosts = [node.host_at(reading.time) for reading in readings(tmp_path, 0)]
    assert hosts == ["tray0"] * counts[1] + ["spare"] * (counts[2] - counts[1])


def test_a_driver_with_no_energy_counter_still_gives_the_power(tmp_path):
    with sampling(tmp_path, **fake_nvml(tmp_path, "old")):
        assert [(one.power_w, one.energy_j) for one in first(tmp_path, 2)] == [(300, None), (400, None)]


def test_nvidia_smi_stands_in_where_nvml_does_not_start(tmp_path):
    (tmp_path / "nvidia-smi").write_text(OLD_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    with sampling(tmp_path, **fake_nvml(tmp_path, "nodriver")) as node:
        idle, busy = first(tmp_path, 2)
    assert (node.source, node.devices[1]["uuid"]) == ("nvidia-smi", "GPU-b")
    assert idle[1:] == (0, 74.27, None, 0, 0, 345, 2619, 40, 1)
    assert busy[1:] == (1, None, None, 0.97, 70213, 1980, 2619, None, 4)


def test_a_node_with_no_gpu_says_why_and_its_sampler_stays(tmp_path):
    with sampling(tmp_path, **fake_nvml(tmp_path, "nodriver")) as node:
        assert (node.source, node.problem) == ("", "NVML does not start (its code 9), and there is no nvidia-smi")
    assert list(readings(tmp_path, 0)) == []


def test_a_clock_that_is_ahead_is_measured():
    port = tell_time("127.0.0.1")
    ahead = eventually(lambda: seconds_ahead("127.0.0.1", port, lambda: time.time() + 42))
    assert ahead == pytest.approx(42, abs=0.101)


def test_real_engines_are_sampled_unless_the_recipe_says_no():
    assert plan_of(SGLANG).gpu_sample_seconds == 1
    assert plan_of(changed(SGLANG, telemetry={"default_frequency": "0.5"})).gpu_sample_seconds == 0.5
    assert not any(process.name.startswith("power") for process in plan_of(SGLANG).steps)
    assert plan_of(changed(SGLANG, telemetry={"enabled": False, "required": True})).gpu_sample_seconds == 0
    assert plan_of(MOCKER).gpu_sample_seconds == 0
    required = changed(SGLANG, telemetry={"enabled": True, "required": True}, benchmark=SHORT_BENCHMARK)
    assert [process.name for process in plan_of(required).at("closing")] == ["power"]
    rehearsal = plan_of(required, rehearse=True)
    assert (rehearsal.gpu_sample_seconds, rehearsal.at("closing")) == (0, [])


@pytest.mark.parametrize(
    "setting",
    [
        {"collect_interval_ms": 5000},
        {"required": "maybe"},
        *({"storage_subdir": n} for n in ("../x", "/x", "", "gpus")),
    ],
)
def test_a_bad_setting_is_an_error_on_its_line(setting):
    (error,) = said(changed(SGLANG, telemetry={"enabled": True, **setting}), "error")
    assert (error.code, error.message.split()[0]) == ("bad-value", f"telemetry.{next(iter(setting))}")
    assert error.line


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"resources": {"gpu_type": "mi355x"}}, "only NVIDIA's GPUs"),
        ({"benchmark": {"type": "sglang-bench", "isl": 8, "osl": 8, "concurrencies": [1]}}, "sa-bench or custom"),
        ({"benchmark": SHORT_BENCHMARK, "telemetry": {"collect_interval_ms": 3000}}, "a little late"),
    ],
)
@pytest.mark.parametrize("is_required", [False, True])
def test_a_package_that_cannot_be_made_stops_only_a_launch_that_requires_it(change, words, is_required):
    recipe = changed(changed(SGLANG, telemetry={"enabled": True, "required": is_required}), change)
    (warning,) = [one for one in said(recipe, "warning") if one.code == "telemetry"]
    assert (words in warning.message, warning.stops_launch) == (True, is_required)
