"""AgentX's official client on the lab: fetched with no GPU, and run in a container against the mocker."""

import pytest

from launcher.compiler.setup.model import tiny_model_files
from tests.results.outputs import put
from tests.support import sglang
from tests.support.lab import fake_image
from tests.support.recipes import MOCKER, changed
from tests.support.traces import made_up, write_folder

# scripts/sglang-env installs it.
pytestmark = pytest.mark.sglang


def test_fetch_makes_the_text_and_a_job_runs_the_official_client(login, lab):
    for file in tiny_model_files():
        put(login.cwd / file.path, file.text)
    write_folder(login.cwd / "traces", [made_up(number, first=8) for number in range(3)])
    image = fake_image(login.cwd / "client.sqsh", PATH=f"{sglang.ENV}/agentx/bin:/usr/bin:/bin", PYTHONPATH="")
    few = {"workers-max": 1, "record-processors": 1, "warmup-requests-per-lane": 1}
    benchmark = {
        "type": "agentx",
        "trace_file": "traces",
        "concurrencies": "auto",
        "duration": "10s",
        "aiperf_args": few,
    }
    benchmark["auto"] = {"first": 2, "most": 2}
    benchmark |= {"container_image": image, "limits": {"e2e_intvty": 0.01, "statistic": "p90"}}
    frontend = {"args": {"router-mode": "kv"}}
    recipe = changed(MOCKER, model={"path": str(login.cwd / "model")}, frontend=frontend, benchmark=benchmark)
    login.write("r.yaml", recipe)

    assert "has not been fetched" in login("preflight", "-f", "r.yaml").err
    for status in ("fetched", "cached"):
        assert [
            (one["kind"], one["status"]) for one in login("fetch", "-f", "r.yaml", "--json", timeout=500).objects
        ] == [("client", status)]
    assert "has not been fetched" not in login("preflight", "-f", "r.yaml").err
    (run,) = login.launch(recipe, "--wait", timeout=600)

    assert "dataset cache HIT" in run.log("benchmark.out")
    assert "into text" not in run.log("benchmark-check.out")
    # pdctl's own client played the screen.
    row, screen = sorted(login("report", run.path, "--json").objects, key=lambda row: row["screen"])
    assert (screen["ranked"], "submission_valid" in screen, screen["workload_key"]) == (
        False,
        False,
        row["workload_key"],
    )
    assert (row["valid"], row["best"], row["submission_valid"]) == (True, True, False)
    assert "not_for_submission" in row["marks"]
    assert row["output_tput_per_gpu"] == pytest.approx(row["output_throughput"] / 8)
    assert min(row["cache_hit_rate"], row["cache_hit_ceiling"]) > 0.3
    assert (run.path / "logs/agentic/conc_2/aiperf_artifacts/profile_export.jsonl").exists()
    run.assert_nothing_left()
