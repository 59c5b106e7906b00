"""`clean` deletes only what it has named, and only of jobs that are surely over."""

import json
import os

import pytest

from launcher.jobs.metadata import key_of
from launcher.plan_file import dumps
from launcher.tune.journal import held
from tests.results.outputs import put, result
from tests.support.job_folders import OUT_OF_MEMORY, amend, in_process, job
from tests.support.recipes import SGLANG, changed, plan_of

LOGS = {"frontend": "n1_frontend_0.out", "decode": "n1_decode_w1.out", "prefill": "n1_prefill_w0.out"}
LOGS["benchmark"] = "benchmark.out"
PROMPTS = "logs/artifacts/router_c4_1/inputs.json"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    return in_process(capsys, tmp_path, monkeypatch)


def full_job(root, number, **more):
    started = [{"event": "started", "process": f"{role}-0", "role": role, "log": log} for role, log in LOGS.items()]
    folder = job(root, number, results=[result(4)], events=started, **more)
    for name in ("runtime.pyz", "notes.txt", PROMPTS, *(f"logs/{log}" for log in LOGS.values())):
        put(folder / name, "x" * 1000)
    return folder


def files(root):
    return {str(path.relative_to(root / "outputs")) for path in (root / "outputs").rglob("*")}


def deleted_by(run, root, *words):
    before = files(root)
    run("clean", "--yes", *words)
    return sorted(before - files(root))


def test_it_only_shows_until_it_is_told_yes(run, tmp_path):
    full_job(tmp_path, 1)
    before, shown = files(tmp_path), run("clean").out
    assert shown.startswith("Would free 1.0 kB in 1 job:")
    assert "--logs would free 2.0 kB more" in shown
    (planned,) = run("clean", "--json").objects
    assert (planned["deleted"], planned["bytes"], files(tmp_path)) == (False, 1000, before)
    assert deleted_by(run, tmp_path) == ["1/runtime.pyz"]
    assert run("clean").out.startswith("There is nothing to free.")


def test_logs_go_only_when_asked_and_only_if_all_went_well(run, tmp_path):
    full_job(tmp_path, 1)
    full_job(tmp_path, 2, cause=OUT_OF_MEMORY)
    gone = ["1/logs/n1_decode_w1.out", "1/logs/n1_frontend_0.out", "1/runtime.pyz", "2/runtime.pyz"]
    assert deleted_by(run, tmp_path, "--logs") == gone
    assert "pdctl clean --logs may have deleted it" in run("logs", 1, "frontend").err


def test_prompts_go_only_if_pdctl_ran_aiperf(run, tmp_path):
    full_job(tmp_path, 1)
    recipe = changed(SGLANG, benchmark={"type": "router", "isl": 1000, "osl": 10, "concurrencies": [4]})
    put(full_job(tmp_path, 2) / "plan.json", dumps(plan_of(recipe)))
    assert deleted_by(run, tmp_path) == ["1/runtime.pyz", f"2/{PROMPTS}", "2/runtime.pyz"]


def test_jobs_are_chosen_by_age_filter_and_id(run, tmp_path):
    full_job(tmp_path, 1, ago=8 * 86400)
    for number in (2, 3, 4):
        full_job(tmp_path, number, ago=6 * 86400, tags=[f"t{number}"])
    assert deleted_by(run, tmp_path, "--older-than", "7d") == ["1/runtime.pyz"]
    assert deleted_by(run, tmp_path, "--tag", "t2") == ["2/runtime.pyz"]
    assert deleted_by(run, tmp_path, "3") == ["3/runtime.pyz"]
    for age in ("7", "a week", "0d"):
        assert "no length of time" in run("clean", "--older-than", age, status=2).err


def test_it_leaves_jobs_that_may_run_and_those_that_others_need(run, tmp_path):
    failed = full_job(tmp_path, 1, cause=OUT_OF_MEMORY)
    amend(full_job(tmp_path, 2, state=None), pdctl={"replaces": [key_of(json.loads((failed / "1.json").read_text()))]})
    full_job(tmp_path, 3, state="requeued")
    # No process here supervises it, and one on another machine may.
    full_job(tmp_path, 4, state=None, local=True)
    srtctls = full_job(tmp_path, 5)
    put(srtctls / "5.json", {"job_id": "5"})
    full_job(tmp_path, 6, tags=["tune", "tune-0a"])
    journal = put(tmp_path / "outputs/tune-1/journal.json", json.dumps({"entries": [{"tag": "tune-0a"}]}))
    with held(journal.parent):
        assert deleted_by(run, tmp_path, "--logs") == deleted_by(run, tmp_path, *range(1, 7)) == []
        assert all(one["skipped"] for one in run("clean", "--json").objects)
    assert deleted_by(run, tmp_path) == ["6/runtime.pyz"]


def test_it_leaves_all_while_slurm_does_not_answer(run, tmp_path, monkeypatch):
    full_job(tmp_path, 9_000_001)
    put(tmp_path / "bin/squeue", "#!/bin/sh\necho 'squeue: error: no controller' >&2; exit 1\n").chmod(0o755)
    for name, value in {"failure": None, "_own": None, "_wanted": set(), "_asked_at": 0, "listings": {}}.items():
        monkeypatch.setattr(f"launcher.schedulers.sbatch.SBATCH.{name}", value)
    assert "Slurm does not answer" in run("clean", "--yes").out
    assert "9000001/runtime.pyz" in files(tmp_path)


def test_it_goes_through_no_link(run, tmp_path):
    elsewhere = full_job(tmp_path / "elsewhere", 1)
    linked, shared = full_job(tmp_path, 2), full_job(tmp_path, 3)
    (tmp_path / "outputs/1").symlink_to(elsewhere)
    (linked / "runtime.pyz").unlink()
    (linked / "runtime.pyz").symlink_to(elsewhere / "runtime.pyz")
    (linked / "logs").rename(tmp_path / "elsewhere/logs")
    (linked / "logs").symlink_to(tmp_path / "elsewhere/logs")
    for name in ("runtime.pyz", *(f"logs/{log}" for log in LOGS.values())):
        os.link(shared / name, tmp_path / os.path.basename(name))
    before = sorted(tmp_path.rglob("*"))
    for words in ([], [1, 2, 3], ["outputs/1"]):
        assert run("clean", "--logs", "--yes", *words).out.startswith("There is nothing to free.")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_file_that_cannot_be_deleted_is_an_error_and_is_not_counted(run, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    full_job(tmp_path, 1)
    monkeypatch.setattr(os, "unlink", refuse)
    done = run("clean", "--yes", status=1)
    assert ("Freed 0 B." in done.out, "runtime.pyz: Permission denied" in done.err) == (True, True)
