"""Which of Slurm's jobs a directory of the last release stands for, and how long a missing directory is waited for."""

import json
import shutil

import pytest

from launcher.jobs import directory as folder
from launcher.jobs.job import job_of
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import Listing
from launcher.schedulers.sbatch import SBATCH
from tests.release import record

RELEASED = record.HERE / "532a3ad/outputs/1"
STARTED = json.loads((RELEASED / "events.jsonl").read_text().partition("\n")[0])["time"]
OURS = Listing(
    "1", "RUNNING", submitted=STARTED - 5, command="/tmp/x.sbatch", log="/scratch/jobs/outputs/%j/logs/sweep_%j.log"
)
ACCOUNTED = Listing("1", "TIMEOUT", submitted=STARTED - 5, name="with-store")


@pytest.fixture
def running(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(SBATCH, "listings", {})
    record.copy_stored("532a3ad", tmp_path)
    return job_of(RunDir(tmp_path / "running/1", "1"))


@pytest.mark.parametrize(
    ("listing", "is_ours"),
    [
        (OURS, True),
        (OURS._replace(submitted=STARTED + 9000, is_requeued=True), True),
        (OURS._replace(submitted=STARTED + 9000), False),
        (OURS._replace(log="/elsewhere/%j/logs/sweep_%j.log"), False),
        (OURS._replace(command="/tmp/pdctl-0123456789abcdef-x.sbatch"), False),
        (ACCOUNTED, True),
        (ACCOUNTED._replace(name="another"), False),
        (ACCOUNTED._replace(submitted=STARTED + 9000), False),
    ],
)
def test_the_job_of_a_released_directory(running, listing, is_ours):
    SBATCH.listings["1"] = listing
    assert running.is_listed() == is_ours


def test_slurms_word_is_final_only_when_an_unreachable_directory_is_overdue(running, monkeypatch):
    SBATCH.listings["1"] = OURS
    assert running.status().state == "benchmarking"
    shutil.rmtree(running.run.path)
    running.run.path.symlink_to(running.run.path)
    SBATCH.listings["1"] = OURS._replace(state="COMPLETED")
    assert (running.status().state, running.is_over()) == ("benchmarking", False)

    monkeypatch.setattr(folder, "OUTAGE_SECONDS", 0)
    assert (running.status().state, running.is_over()) == ("succeeded", True)


def test_sacct_still_speaks_for_a_job_whose_directory_was_deleted(running):
    SBATCH.listings["1"] = OURS._replace(name=ACCOUNTED.name)
    assert running.is_listed()
    shutil.rmtree(running.run.path)
    SBATCH.listings["1"] = ACCOUNTED
    assert running.status().cause["kind"] == "time_limit"
