"""What a site's Slurm does to jobs: it shares out their cores, preempts them, and limits how many are submitted."""

import shutil
import signal
import tempfile

import pytest

from tests.cluster.test_sweeps import most_at_once, sweep
from tests.support.command import Pdctl, Run, eventually
from tests.support.lab import SCRIPT, Lab
from tests.support.recipes import BARE, MOCKER, changed

PREEMPTION = """
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=plain Nodes=ALL State=UP PriorityTier=1
PartitionName=grace Nodes=ALL State=UP PriorityTier=1 GraceTime=600
PartitionName=high Nodes=ALL State=UP PriorityTier=10 PreemptMode=OFF
"""
_FULL = """#!/bin/sh
[ "$(squeue -h | wc -l)" -lt {most} ] && exec {sbatch} "$@"
echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2
echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy \
(job submit limit, user's size and/or time limits)" >&2
exit 1
"""


def test_steps_have_all_cores_although_srun_would_inherit_one_tasks_share(login):
    # Slurm 23.11 and newer set this for themselves, under another name.
    login.env["SRUN_CPUS_PER_TASK"] = "36"
    directives = {"ntasks": "4", "ntasks-per-node": "4", "cpus-per-task": "36"}
    benchmark = {"command": 'scontrol show step "$SLURM_JOB_ID.$SLURM_STEP_ID"'}
    (run,) = login.launch(changed(BARE, sbatch_directives=directives, benchmark=benchmark), "--wait")
    assert " CPUs=144 " in run.log("benchmark.out")


@pytest.mark.lab
def test_a_preempted_job_records_that_with_and_without_a_grace_time(tmp_path):
    with Lab(tempfile.mkdtemp(prefix="pdctl-lab-"), nodes=2, conf=PREEMPTION) as lab:
        login = Pdctl(tmp_path, [str(SCRIPT), "run"], dict(lab.env))
        service = {"name": "waits", "command": ["sleep", "600"]}
        benchmark = {"command": "echo begun; sleep 600"}
        base = changed(BARE, sbatch_directives={"exclusive": True}, services=[service], benchmark=benchmark)
        variants = {f"override_{name}": {"slurm": {"partition": name}} for name in ("plain", "grace")}
        runs = login.launch({"base": base, **variants})
        eventually(lambda: all("begun" in run.log("benchmark.out") for run in runs))
        lab.slurm("sbatch", "--partition=high", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
        verdicts = [run.await_event("verdict") for run in runs]
    assert [(verdict["state"], verdict["cause"]["kind"]) for verdict in verdicts] == [("failed", "preempted")] * 2


def limit_submissions(login, most):
    """The lab has no accounting, so a wrapper refuses in Slurm's words."""
    (tools := login.cwd / "tools").mkdir(exist_ok=True)
    (tools / "sbatch").write_text(_FULL.format(most=most, sbatch=shutil.which("sbatch")))
    (tools / "sbatch").chmod(0o755)
    login.env["PATH"] = f"{tools}:{login.environment()['PATH']}"


def until_waiting(command):
    said = ""
    while "Waiting for room" not in said:
        said += (line := command.stdout.readline())
        assert line, said
    assert "QOSMaxSubmitJobPerUserLimit" in said and "account" not in said
    return said


def test_a_launch_waits_for_room_and_keeps_to_max_running(login, lab):
    limit_submissions(login, 2)
    with login.start("launch", "-f", sweep(login, 3), "--max-running", "1", "--wait") as launch:
        said = until_waiting(launch)
        assert "2 of 3 are submitted" in said
        for number in range(3):
            login.write(f"end-{number}", "0")
        said += launch.stdout.read()
    runs = list(map(Run, login.cwd.glob("outputs/[0-9]*")))
    assert (launch.returncode, len(runs), most_at_once(runs)) == (0, 3, 1), said
    assert [said.count(f"Job {run.id} submitted") for run in runs] == [1] * 3


def test_a_launch_that_is_interrupted_while_it_waits_names_the_jobs_that_go_on(login, lab):
    limit_submissions(login, 1)
    with login.start("launch", "-f", sweep(login, 3)) as launch:
        until_waiting(launch)
        launch.send_signal(signal.SIGINT)
        said = launch.stdout.read()
    (job,) = lab.queue()
    assert f"2 jobs not submitted. These were, and go on: {job}." in said


def test_a_tuning_waits_for_room_and_discards_no_split(login, lab):
    limit_submissions(login, 1)
    other = lab.slurm("sbatch", "--hold", "--parsable", "--output=/dev/null", "--wrap=true").strip()
    benchmark = {"type": "sa-bench", "isl": 64, "osl": 8, "concurrencies": "auto", "limits": {"tpot": "500ms"}}
    recipe = login.write("r.yaml", changed(MOCKER, benchmark=benchmark, tune={"gpus": 8}))
    with login.start("tune", "-f", recipe) as tune:
        try:
            said = until_waiting(tune)
            lab.slurm("scancel", other)
            said += tune.stdout.readline()
        finally:
            tune.kill()
    assert "Started " in said and "cannot start" not in said
