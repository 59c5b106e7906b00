"""Which of sbatch's refusals are waited out, and what is advised for the other limits of a QOS."""

from types import SimpleNamespace

import pytest

from launcher.diagnostics import Refusal
from launcher.runtime.slurm import Listing
from launcher.schedulers import submit_limit
from launcher.schedulers.admission import sbatch_fix
from launcher.schedulers.submit_limit import RoomInQueue, submit_limit_in

OWN, SHARED = "QOSMaxSubmitJobPerUserLimit", "QOSGrpSubmitJobsLimit"


def refused_for(reason):
    policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    return f"sbatch: error: {reason} sbatch: error: Batch job submission failed: {policy}"


@pytest.mark.parametrize(
    "limit", [OWN, SHARED, "AssocGrpSubmitJobsLimit", "AssocMaxSubmitJobLimit", "MaxSubmitJobsPerAccount"]
)
def test_every_limit_on_submitted_jobs_is_known(limit):
    assert submit_limit_in(refused_for(limit)) == limit


@pytest.mark.parametrize(
    ("reason", "fix"),
    [
        ("QOSMaxWallDurationPerJobLimit", "time_limit"),
        ("QOSMinGRES", "more GPUs"),
        ("QOSMaxNodePerJobLimit", "sacctmgr show qos"),
    ],
)
def test_another_limit_is_not_waited_out_or_put_down_to_the_account(reason, fix):
    assert submit_limit_in(refused_for(reason)) is None
    assert fix in sbatch_fix(refused_for(reason))


@pytest.mark.parametrize(
    ("limit", "state", "gives_up"), [(OWN, "PENDING", False), (OWN, "COMPLETED", True), (SHARED, "COMPLETED", False)]
)
def test_the_wait_ends_only_if_no_job_could_make_room(monkeypatch, limit, state, gives_up):
    pauses, said = [], []
    monkeypatch.setattr(submit_limit, "time", SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append))
    monkeypatch.setattr(submit_limit, "list_jobs", lambda selection: {"1": Listing("1", state)})
    room = RoomInQueue(said.append)
    try:
        while sum(pauses) < 86400:
            room.wait(limit, "")
    except Refusal as refusal:
        assert "no job in the queue" in str(refusal)
    assert (sum(pauses) < 1000, len(said), max(pauses)) == (gives_up, 1, 60)
