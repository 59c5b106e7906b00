"""record-flags in a one-node job, on real SGLang in a stand-in container."""

import shutil

import pytest

from tests.support import sglang
from tests.support.lab import fake_image


@pytest.mark.sglang
def test_an_images_flags_are_recorded_in_a_job(login, tmp_path):
    image = fake_image(tmp_path / "sglang.sqsh", PATH=f"{sglang.PYTHON.parent}:/usr/bin:/bin", **sglang.VARIABLES)
    (record,) = login("record-flags", image, "--json").objects
    assert record["version"] == sglang.RELEASE
    assert record["flags"] > 500


def test_its_job_is_asked_for_as_the_cluster_file_says(login, tmp_path):
    image = fake_image(tmp_path / "empty.sqsh")
    srun = tmp_path / "bin/srun"
    srun.parent.mkdir()
    srun.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/asked\nexec {shutil.which("srun")} "$@"\n')
    srun.chmod(0o755)
    login.env["PATH"] = f"{srun.parent}:{login.environment()['PATH']}"
    site = {
        "default_sbatch_directives": {"qos": "normal"},
        "default_bash_preamble": "echo the preamble ran >&2; exit 3",
    }
    login.write("srtslurm.yaml", site)
    assert "the preamble ran" in login("record-flags", image, status=1).err

    login.write("srtslurm.yaml", {"default_sbatch_directives": {"qos": "normal", "reservation": "absent"}})
    login("record-flags", image, status=1)
    assert {"--qos=normal", "--reservation=absent"} <= set((tmp_path / "asked").read_text().split())
