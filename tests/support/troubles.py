"""Troubles of a cluster that a healthy job must survive. Each runs on the lab, and asserts the right outcome."""

import contextlib
import os
import shutil
import signal
import subprocess
import time

import psutil

from tests.support.command import eventually
from tests.support.recipes import MOCKER, SHORT_BENCHMARK, changed
from tests.support.silent_faults import ASK, patient, warnings

WHO = 'print(send("GET", "/who").getresponse().read().decode())\n'
POINT = """
point = dict(max_concurrency=1, output_throughput=1, total_token_throughput=2, median_tpot_ms=5, started_at=time.time())
{}
open("asked", "w")
while not os.path.exists("go"): time.sleep(0.05)
os.mkdir(folder := os.environ["PDCTL_LOGS"] + "/b")
with open(folder + "/results_concurrency_1.json", "w") as file: json.dump(dict(point, ended_at=time.time()), file)
"""


def two_jobs_on_the_same_nodes(login, lab):
    """Neither has opened its port when the other surveys it. The job's second node makes a step hold its ports."""
    login.write("srtslurm.yaml", {"use_gpus_per_node_directive": False})
    roles = {"agg": {"nodes": 2, "gpus": 1}}
    recipe = patient("late", WHO + ASK, roles=roles, sbatch_directives={"nodelist": "node01,node02"})
    runs = []
    try:
        for _ in range(2):
            runs += login.launch(recipe)
            runs[-1].await_event("surveyed")
        (login.cwd / "open").touch()
        for run in runs:
            assert lab.final_state(run) == "COMPLETED", run.story()
            assert run.log("benchmark.out").strip() == str(run.path)
    finally:
        for name in ("srtslurm.yaml", "open"):
            (login.cwd / name).unlink(missing_ok=True)
    assert ["usual ports" in warnings(run) for run in runs] == [False, True]
    assert runs[0].events("serving")[0]["url"].endswith(":8000")


def two_jobs_on_one_etcd(login, lab):
    """Real Dynamo. The second job's worker never loads, so only the first job's could make it ready."""
    url = "http://10.77.0.250:23790"
    options = ["--data-dir", login.cwd / "etcd", "--listen-client-urls", url, "--advertise-client-urls", url]
    command = [*login.prefix, "etcd", *options, "--listen-peer-urls", "http://127.0.0.1:23800"]
    etcd = subprocess.Popen(command, env=login.environment(), stderr=subprocess.DEVNULL, start_new_session=True)
    roles = {"prefill": None, "decode": None, "agg": {"workers": 1, "gpus": 4}}
    recipe = changed(MOCKER, roles=roles, services=[{"name": "etcd", "type": "etcd", "external": url}])
    try:
        (first,) = login.launch(recipe)
        first.await_event("serving")
        # With `startup_time`, a mocker would still register at once.
        (stuck := login.cwd / "stuck").mkdir(exist_ok=True)
        (stuck / "sitecustomize.py").write_text("import sys, time\nif sys.argv[0] == '-m': time.sleep(3600)\n")
        never = {"agg": {"env": {"PYTHONPATH": str(stuck)}}}
        (second,) = login.launch(changed(recipe, roles=never, benchmark=SHORT_BENCHMARK))
        assert second.await_event("progress", process="canary")["message"] == "0 of 1 workers have registered"
        assert login.status(first)["state"] == "ready"
        lab.clear()
    finally:
        os.killpg(etcd.pid, signal.SIGKILL)
        etcd.wait()


def slurmctld_is_away_while_the_model_loads(login, lab):
    (run,) = login.launch(patient("late", ASK))
    eventually(lambda: "agg-0" in lab.slurm("squeue", "-hs", "-j", run.id, "-o", "%j"))
    controller = psutil.Process(int((lab.directory / "state/slurmctld.pid").read_text()))
    controller.terminate()
    try:
        eventually(lambda: not controller.is_running() or controller.status() == psutil.STATUS_ZOMBIE)
        (login.cwd / "open").touch()
        eventually(lambda: "canary waits to start" in warnings(run))
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            controller.kill()
        lab.slurm("bash", "-c", "setsid slurmctld </dev/null >/dev/null 2>&1")
        (login.cwd / "open").unlink(missing_ok=True)
    assert run.await_event("ended")["state"] == "succeeded" and lab.final_state(run) == "COMPLETED", run.story()


def the_output_folder_is_away_as_the_benchmark_ends(login, lab):
    script = f'{ASK}\nopen("asked", "w")\nwhile not os.path.exists("go"): time.sleep(0.05)'
    (run,) = login.launch(patient(script=script, sbatch_directives={"nodelist": "node01"}))
    eventually((login.cwd / "asked").exists)
    (empty := login.cwd / "empty").mkdir(exist_ok=True)
    lab("mount", "node01", str(empty), str(run.path.parent))
    try:
        (login.cwd / "go").touch()
        run.await_event("exited", process="benchmark")
        assert not run.events("verdict")
    finally:
        lab("unmount", "node01", str(run.path.parent))
        for name in ("asked", "go"):
            (login.cwd / name).unlink(missing_ok=True)
    assert lab.final_state(run) == "COMPLETED" and not list(empty.iterdir()), run.story()


def _disturbed_point(login, lab, script, disturb, **more):
    """Run a benchmark of one point, which lasts until `disturb` has returned. Return the point from the report."""
    (run,) = login.launch(patient(script=POINT.format(script), **more))
    eventually((login.cwd / "asked").exists)
    disturb(run)
    (login.cwd / "go").touch()
    assert lab.final_state(run) == "COMPLETED", run.story()
    for name in ("asked", "go"):
        (login.cwd / name).unlink()
    (point,) = login("report", run.path, "--json").objects
    assert not (point["valid"] or point["pareto"] or point["best"]), point
    (stored,) = run.results().values()
    assert (stored["valid"], stored["incidents"]) == (False, point["incidents"]) and "disturbed" in stored["marks"]
    return point


def a_suspension_during_a_point(login, lab):
    def suspend(run):
        supervisor = psutil.Process(run.events("job_started")[0]["pid"])
        lab.slurm("scontrol", "suspend", run.id)
        eventually(lambda: supervisor.status() == psutil.STATUS_STOPPED)
        time.sleep(1.5)  # This is the trouble, and no wait for anything.
        lab.slurm("scontrol", "resume", run.id)
        run.await_event("suspended")

    assert "suspended" in _disturbed_point(login, lab, ASK, suspend)["incidents"][0]


def a_restart_during_a_point(login, lab):
    roles = {"agg": {"restart": {"policy": "always", "backoff_seconds": 0}}}
    point = _disturbed_point(login, lab, 'post("/quit")', lambda run: run.await_event("worker_back"), roles=roles)
    assert "agg-0 was lost and restarted" in point["incidents"][0]


def a_serving_job_whose_folder_is_deleted(login, lab):
    (run,) = login.launch(patient(benchmark=None))
    # The watchdog is the last step to need the folder.
    eventually(lambda: "GET /metrics" in run.log("*_agg_w0.out"))
    eventually(lambda: shutil.rmtree(run.path, ignore_errors=True) or not run.path.exists())
    assert login("cancel", run.id, "-o", run.path.parent).out.strip() == f"{run.id}: cancelled"
    assert lab.final_state(run) == "CANCELLED"


ALL = [
    a_suspension_during_a_point,
    a_restart_during_a_point,
    a_serving_job_whose_folder_is_deleted,
    two_jobs_on_the_same_nodes,
    two_jobs_on_one_etcd,
    slurmctld_is_away_while_the_model_loads,
    the_output_folder_is_away_as_the_benchmark_ends,
]
