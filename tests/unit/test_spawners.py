"""What the supervisor asks Slurm, with stand-ins for its commands."""

import os

from launcher.runtime.supervise.spawners import SlurmSpawner
from tests.support.recipes import MOCKER, plan_of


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
