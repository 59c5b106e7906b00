"""`pdctl tune` on the Slurm lab, with real mockers."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.browser import HOSTILE, explore, opened, rename
from tests.support.command import Run, eventually
from tests.support.recipes import MOCKER, changed

pytestmark = [pytest.mark.stack, pytest.mark.browser]

#: The mockers are slow and have small batches, so that their simulated time decides the figures, and not the CPU.
#: With bootstrap ports, a mocker refuses the requests that its batch cannot hold.
RECIPE = changed(
    MOCKER,
    engine={"engine_type": "vllm", "speedup_ratio": 1, "decode_speedup_ratio": 0.15},
    roles={"prefill": {"args": {"bootstrap-ports": ""}}},
    benchmark={
        "type": "sa-bench",
        "isl": 64,
        "osl": 8,
        "random_range_ratio": 1,
        "num_prompts_mult": 4,
        "num_warmup_mult": 1,
        "concurrencies": "auto",
        "auto": {"most": 8},
        "limits": {"tpot": "500ms"},
    },
    tune={
        "gpus": 8,
        "max_gpu_hours": 10,
        "decode": {
            "narrow": {"args": {"max-num-seqs": 2}},
            "wide": {"args": {"max-num-seqs": 8}},
            "broken": {"args": {"no-such-flag": 1}},
        },
    },
)


def test_a_tuning_survives_a_broken_shape_and_a_kill_and_its_answer_reproduces(login, lab):
    login.write("r.yaml", RECIPE)
    folder = login.cwd / "outputs/tune-1"

    def entries():
        path = folder / "journal.json"
        return json.loads(path.read_text())["entries"] if path.exists() else []

    with login.start("tune", "-f", "r.yaml") as first:
        try:
            eventually(lambda: first.poll() is not None or any(entry["result"] for entry in entries()), 300)
            assert "another pdctl tune is working" in login("tune", "--resume", folder, status=1).err
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    running = {entry["job_id"] for entry in entries() if not entry["result"]}
    *steps, last = login("tune", "--resume", folder, "--json", timeout=900).objects

    assert running
    assert {step["job_id"] for step in steps if step["status"] == "adopted"} == running
    assert (last["status"], last["recipe"]) == ("tuned", str(folder / "best.yaml"))
    assert (last["prefill"], last["decode"]) == ({"shape": "base", "workers": 1}, {"shape": "wide", "workers": 1})
    assert [(one["shape"], one["kind"]) for one in last["dropped"]] == [("broken", "engine_arguments")]
    jobs = login("status", "--json").objects
    assert sorted(job["job_id"] for job in jobs) == sorted(entry["job_id"] for entry in entries())
    assert len({job["name"] for job in jobs}) == len(jobs)
    assert [job["name"] for job in jobs if job["state"] != "succeeded"] == ["test-tune-1-profile-p1xbase-d1xbroken"]
    seconds = sum(events[-1]["time"] - events[0]["time"] for job in jobs if (events := _events(job)))
    assert 8 * seconds / 3600 <= last["gpu_hours"] + 0.0001 <= 10
    # The winner's profile lies at the same place in the chart.
    for job in jobs:
        rename(Path(job["output_dir"]), HOSTILE)
    login("tune", "--resume", folder)
    with opened(folder / "report.html") as page:
        assert all(
            said in page.inner_text("#headline") for said in ("over the runner-up", f"pdctl launch -f {last['recipe']}")
        )
        assert page.inner_text(".badge") == "1 job failed"
        assert "Predicted / measured" in page.inner_text("body") and "no-such-flag" in page.inner_text(".failure")
        explore(page, HOSTILE)

    (best,) = login.launch(Path(last["recipe"]), "--wait")
    (result,) = login("report", best.path, "--json").objects
    assert result["concurrency"] == last["concurrency"]
    assert result["tput_per_gpu"] == pytest.approx(last["tput_per_gpu"], rel=0.3)


def _events(job):
    return Run(Path(job["output_dir"])).events()
