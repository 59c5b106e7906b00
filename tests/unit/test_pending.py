"""What `status` makes of Slurm's reasons, and how a node's CPUs are asked for."""

import pytest

from launcher.jobs.history import History
from launcher.jobs.status import Scheduled, status_of
from launcher.runtime.rundir import RunDir
from tests.support.recipes import SGLANG, changed, plan_of, site


@pytest.mark.parametrize(
    ("reason", "state", "detail"),
    [
        ("None", "pending", ""),
        ("Priority", "pending", "higher priority (Priority)"),
        ("PartitionNodeLimit", "pending", "than are working"),
        ("QOSMaxNodePerUserLimit", "pending", "use less"),
        ("SomethingNew", "pending", "SomethingNew"),
        ("BadConstraints", "failed", "never start"),
        ("QOSMaxNodePerJobLimit", "failed", "never start"),
        ("AssocMaxWallDurationPerJobLimit", "failed", "never start"),
    ],
)
def test_why_a_job_is_pending(tmp_path, reason, state, detail):
    status = status_of(RunDir(tmp_path, "7"), {}, History(), Scheduled("PENDING", reason))

    assert status.state == state
    assert detail in status.detail
    assert (status.cause or {}).get("kind") == ("never_scheduled" if state == "failed" else None)


def test_a_job_with_segments_that_slurm_cancelled_for_resources(tmp_path):
    run = RunDir(tmp_path, "7")

    def cause():
        return status_of(run, {}, History(), Scheduled("CANCELLED", "Resources", is_over=True)).cause

    run.script.write_text("#!/bin/bash\n#SBATCH --nodes=4\n")
    assert cause() is None
    run.script.write_text("#!/bin/bash\n#SBATCH --segment=4\n")
    assert (cause()["kind"], "--segment=4" in cause()["message"]) == ("slurm_segment", True)
    run.cancel_request.touch()
    assert cause() is None


@pytest.mark.parametrize(
    ("engine", "own", "cpus"), [("sglang", {}, 144), ("trtllm", {}, 36), ("trtllm", {"cpus_per_task": "8"}, 8)]
)
def test_the_cluster_files_cpus_are_shared_among_a_nodes_tasks(engine, own, cpus):
    role = {"workers": 1, "gpus": 4, "args": {"tensor_parallel_size": 4}}
    recipe = changed(SGLANG, engine=engine, sbatch_directives=own) | {"roles": {"agg": role}}

    plan = plan_of(recipe, at=site(default_sbatch_directives={"cpus-per-task": "144"}))

    assert [option for option in plan.job.components[0].options if "cpus" in option] == [f"--cpus-per-task={cpus}"]
