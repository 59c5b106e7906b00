"""What the supervisor asks Slurm, with stand-ins for its commands."""

import os

import pytest

from launcher.runtime.supervise.spawners import SlurmSpawner
from tests.support.recipes import MOCKER, plan_of
from tests.unit.test_updates import TRTLLM


def test_a_question_that_slurms_own_signal_cuts_short_is_asked_again(tmp_path, monkeypatch):
    scripts = {
        "scontrol": "echo node01 node02",
        "sinfo": '[ -e "$0.asked" ] || { touch "$0.asked"; kill -TERM $$; }; [ -n "$SINFO_PARTITION" ] || echo node02',
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("SINFO_PARTITION", "another")

    assert SlurmSpawner.of_own_job(plan_of(MOCKER), "1").lost_nodes() == "node02"


@pytest.mark.parametrize(
    ("given", "left"),
    [
        ({"SLURM_CPUS_PER_TASK": "36", "SLURM_TRES_PER_TASK": "cpu:36"}, {}),
        ({"SRUN_CPUS_PER_TASK": "36", "SLURM_CPUS_PER_TASK_HET_GROUP_1": "36"}, {}),
        ({"SLURM_TRES_PER_TASK": "cpu=36,gres/gpu=1"}, {"SLURM_TRES_PER_TASK": "gres/gpu=1"}),
    ],
)
def test_no_step_inherits_one_tasks_share_of_a_node(monkeypatch, given, left):
    monkeypatch.setattr("launcher.runtime.supervise.spawners.host_names", lambda nodelist: ["node01", "node02"])
    whole, shared = plan_of(MOCKER), plan_of(TRTLLM)
    monkeypatch.setattr(os, "environ", dict(given))
    SlurmSpawner.of_own_job(whole, "1")
    assert os.environ == given
    SlurmSpawner.of_own_job(shared, "1")
    assert os.environ == left | {"SLURM_CPU_BIND": "none"}
