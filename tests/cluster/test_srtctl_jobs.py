"""What srtctl's recipes and harnesses ask of a job, on the lab."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.command import Run, eventually
from tests.support.lab import fake_image
from tests.support.recipes import BARE, MOCKER, REPO, SHORT_BENCHMARK, changed

#: TensorRT-LLM cannot run here. Each rank of this stand-in says where it is.
LAUNCHER = """#!/bin/bash
echo "rank $SLURM_PROCID on $SLURMD_NODENAME sees ${CUDA_VISIBLE_DEVICES} and $(cat /model/weights)"
touch "/logs/rank-$TRTLLM_EPLB_SHM_NAME-$SLURM_PROCID"
exec sleep 600
"""


def nodes(run):
    return {event["process"]: event["node"] for event in run.events("started")}


@pytest.mark.stack
def test_a_harness_drives_it_under_the_name_srtctl(login, lab):
    image = fake_image(login.cwd / "image.sqsh", PATH=login.environment()["PATH"])
    recipe = {
        "name": "replaced by the harness",
        "model": {"path": "org/model:v1.0", "container": "registry.example.invalid/engine:1.0", "precision": "fp8"},
        "resources": {
            "gpu_type": "GB200",
            "prefill_nodes": 1,
            "prefill_workers": 1,
            "decode_nodes": 1,
            "decode_workers": 1,
        },
        "backend": {"type": "mocker", "engine_type": "sglang"},
        "dynamo": {"install": False},
        "frontend": {"enable_multiple_frontends": False},
        "benchmark": SHORT_BENCHMARK,
    }
    for folder in ("configs", "workspace"):
        (login.cwd / folder).mkdir()
    login.write("configs/prepare.sh", "echo prepared\n")
    login.write("workspace/eval.sh", 'echo "$1 $CONC_LIST $SRT_FRONTEND_PORT" >/infmax-workspace/evaluated\n')
    login("setup", "--srtctl", "bin")
    login.env["PATH"] = f"{login.cwd}/bin:{login.environment()['PATH']}"

    done = login.shell("bash", REPO / "tests/support/harness.sh", login.write("r.yaml", recipe), "builtin:tiny", image)

    assert done.status == 0, done.out + done.err
    first, *rest = done.out.splitlines()
    run = Run(login.cwd / "outputs" / first.removeprefix("id "))
    assert rest == ["name runner_07", "result 2 8 4 4"], run.story()
    assert lab.final_state(run) == "COMPLETED"
    (result,) = run.results().values()
    assert (result["max_concurrency"], result["model_id"]) == (2, "tiny")
    assert all(type(value) in (int, float) for key, value in result.items() if key.endswith("ms") or "tpot" in key)
    assert all(value for key, value in result.items() if "tpot" in key)
    assert (login.cwd / "workspace/evaluated").read_text() == f"{run.events('serving')[0]['url']} 2 4 8000\n"
    assert "prepared" in run.log("*_decode_w0.out")
    metadata = json.loads(run.log(f"{run.id}.json"))
    assert (metadata["job_id"], metadata["tags"], metadata["setup_script"]) == (
        run.id,
        ["nightly", "fp8"],
        "prepare.sh",
    )
    for name in ("config.yaml", "sbatch_script.sh", "recipe.lock.yaml", f"{run.id}.json", "logs/benchmark-rollup.json"):
        assert (run.path / name).stat().st_size


@pytest.mark.stack
def test_a_heterogeneous_job_with_host_setup(login, lab):
    mark = f'echo "$0 $SLURMD_NODENAME" >>{login.cwd}/marks'
    host_setup = {"commands": [mark.replace("$0", "up")], "teardown": [mark.replace("$0", "down")]}
    recipe = changed(MOCKER, resources={"het_jobs": True}, host_setup=host_setup, benchmark=SHORT_BENCHMARK)
    (run,) = login.launch(recipe, "--wait")

    assert "#SBATCH hetjob" in (run.path / "sbatch_script.sh").read_text()
    sides = [nodes(run)["prefill-0"], nodes(run)["decode-0"]]
    assert sides[0] != sides[1]
    assert [event["status"] for event in run.events("stopped") if event["process"] == "decode-0"] == [0]
    assert [result["completed"] for result in run.results().values()] == [6]
    marks = (login.cwd / "marks").read_text().splitlines()
    assert [sorted(marks[:2]), sorted(marks[2:])] == [
        [f"{word} {node}" for node in sorted(sides)] for word in ("up", "down")
    ]
    assert lab.final_state(run) == "COMPLETED"
    run.assert_nothing_left()


def test_a_failed_host_command_starts_nothing_and_is_still_undone(login):
    host_setup = {"commands": ["false", f"touch {login.cwd}/went-on"], "teardown": [f"touch {login.cwd}/undone"]}
    (run,) = login.launch(changed(BARE, host_setup=host_setup), "--wait", status=1)
    assert login.status(run)["cause"]["process"] == "host-setup-0"
    assert "benchmark" not in nodes(run)
    assert ((login.cwd / "undone").exists(), (login.cwd / "went-on").exists()) == (True, False)


def test_mpi_ranks_of_workers_that_share_a_node_get_their_own_gpus_and_the_staged_model(login, lab):
    for folder in ("tools", "model"):
        (login.cwd / folder).mkdir()
    login.write("tools/trtllm-llmapi-launch", LAUNCHER).chmod(0o755)
    login.write("model/weights", "weights")
    image = fake_image(login.cwd / "image.sqsh", PATH=f"{login.cwd}/tools:{login.environment()['PATH']}")
    recipe = changed(
        MOCKER | {"engine": "trtllm", "roles": {"agg": {"workers": 2, "gpus": 6, "args": {"tensor_parallel_size": 6}}}},
        model={"path": "model", "container": image, "stage_dir": str(login.cwd / "local")},
        # The lab's nodes share /tmp, where PMIx makes one folder for a step on each.
        srun_options={"mpi": "none"},
    )
    (run,) = login.launch(recipe)
    eventually(lambda: run.events("ended") or len(list(run.path.glob("logs/rank-*"))) == 12, 120, "twelve ranks")
    hosts = run.events("job_started")[0]["nodes"]
    login("cancel", run.path)

    for worker, tail in enumerate(("0,1", "2,3")):
        places = [(hosts[worker], "0,1,2,3")] * 4 + [(hosts[2], tail)] * 2
        said = sorted(line for line in run.log(f"*_agg_w{worker}.out").splitlines() if line.startswith("rank"))
        assert said == [f"rank {n} on {host} sees {gpus} and weights" for n, (host, gpus) in enumerate(places)], (
            run.story()
        )
    assert (login.cwd / "local/model/weights").read_text() == "weights"
    assert f"{login.cwd}/local/model:/model" in login("dry-run", "-f", "recipe.yaml", "--commands").out


def test_a_rendered_job_builds_its_service_from_source_and_waits_for_its_marker(login, lab):
    repository = login.cwd / "repository"
    (repository / "app").mkdir(parents=True)
    (repository / "app/serve.in").write_text(
        "echo built >/logs/marker.tmp; mv /logs/marker.tmp /logs/marker; exec sleep 600\n"
    )
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"], ["tag", "v1"]):
        subprocess.run(["git", "-C", repository, *identity, *command], check=True)
    service = {
        "name": "app",
        "source": {"git": str(repository), "rev": "v1", "path": "app"},
        "build_command": ["cp", "serve.in", "serve.sh"],
        "command": ["bash", "serve.sh"],
        "readiness": {"file": {"path": "/logs/marker"}},
        "critical": True,
    }
    image = fake_image(login.cwd / "image.sqsh")
    recipe = changed(BARE, model={"container": image}, services=[service], benchmark={"command": "cat /logs/marker"})
    script = login("render", "-f", login.write("r.yaml", recipe), "--to", "my job").out.strip()

    run = Run(login.cwd / "outputs" / login.shell("sbatch", "--parsable", script).out.strip())

    assert lab.final_state(run) == "COMPLETED", run.story()
    assert "built" in run.log("benchmark.out")
    assert login.status(run)["state"] == "succeeded"
    assert json.loads(Path(script).with_name("render.json").read_text())["total_nodes"] == 1
    assert json.loads((run.path / f"{run.id}.json").read_text())["job_id"] == run.id
