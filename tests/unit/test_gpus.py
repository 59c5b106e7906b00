"""The GPU part of the survey.

`recorded/h200-*.csv` is what nvidia-smi 580.178.04 printed for the survey's query on a real H200: idle, and while
another process held 20 GiB.
"""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from launcher.runtime.survey import gpus, verify
from launcher.runtime.survey import node as survey
from tests.support.sysfs import smi_listing

RECORDED = Path(__file__).parent / "recorded"


@pytest.fixture
def surveyed(tmp_path, monkeypatch):
    """Survey this machine with an nvidia-smi that runs some shell text."""

    def run(text):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return survey.survey({"resolve": False})

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return run


def test_a_real_h200_idle_and_busy(surveyed):
    idle = surveyed(f"cat {RECORDED}/h200-idle.csv")
    (device,) = idle["gpus"]["devices"]
    assert [device[key] for key in ("name", "total_mib", "used_mib", "domain")] == ["NVIDIA H200", 143771, 0, ""]
    assert list(verify.gpus([0], idle)) == []
    assert [problem.message for problem in verify.gpus([0, 1], idle)] == ["the plan needs 2 GPUs, and there are 1"]


@pytest.mark.parametrize(("held", "is_fatal"), [("20480", True), ("[N/A]", True), ("512", False), (None, False)])
def test_a_gpu_is_refused_as_busy_only_if_a_process_holds_its_memory(surveyed, held, is_fatal):
    uuid = (RECORDED / "h200-busy.csv").read_text().split(", ")[1]
    processes = f"echo '{uuid}, {held}'" if held else "echo 'GPU-another, 90000'"
    found = surveyed(f'case "$1" in *compute-apps*) {processes};; *) cat {RECORDED}/h200-busy.csv;; esac')

    (busy,) = verify.gpus([0], found)

    assert busy.message.startswith("GPU 0 already has 22 GB of 151 GB in use")
    assert (busy.kind, busy.fatal, "page cache" in busy.fix) == ("gpu_busy", is_fatal, not is_fatal)


def test_a_driver_that_knows_no_fabric_is_asked_again_without(surveyed):
    refusal = """echo 'Field "fabric.state" is not a valid field to query.'; exit 2"""
    found = surveyed(f'case "$1" in *fabric*) {refusal};; esac; cut -d, -f1-5 {RECORDED}/h200-idle.csv')
    assert [device["name"] for device in found["gpus"]["devices"]] == ["NVIDIA H200"]


def test_a_driver_that_fails_is_quoted(surveyed):
    (problem,) = verify.gpus([0], surveyed("echo 'No devices were found'; exit 6"))
    assert (problem.message, problem.fatal) == ("nvidia-smi fails: No devices were found", True)


@pytest.mark.parametrize(
    ("listing", "domain"),
    [
        (smi_listing("ab-12"), "ab-12/7"),
        (smi_listing("00000000-0000-0000-0000-000000000000"), ""),
        (smi_listing("ab-12").replace("Completed", "In Progress", 1), ""),
    ],
)
def test_a_node_is_in_a_domain_if_all_its_gpus_are(listing, domain):
    assert gpus.domain_of({"gpus": {"devices": gpus.parse(listing)}}) == domain


@given(st.lists(st.text(), min_size=7, max_size=9).map(", ".join))
def test_a_line_of_anything_else_leaves_the_gpus_as_they_are(noise):
    listing = smi_listing("ab")
    assert gpus.parse(f"{listing}0, {noise}")[:4] == gpus.parse(listing)
