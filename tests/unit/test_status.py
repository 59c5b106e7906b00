"""`status` leads with the answer, fits, and folds what repeats. `wait` and `cancel` choose jobs as it does."""

import json
import re

import pytest

from launcher.jobs import overview
from launcher.jobs.ids import id_ranges
from launcher.jobs.metadata import key_of
from launcher.measure.limits import Limits
from launcher.results.ranking import make_report
from launcher.results.runs import find_runs
from tests.results.outputs import put, result
from tests.support.job_folders import OUT_OF_MEMORY, amend, in_process, job

LIMITS = Limits(ttft=0.2, statistic="median").as_keys


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    return in_process(capsys, tmp_path, monkeypatch)


@pytest.fixture
def sweep(tmp_path):
    for number in (1, 2, 3):
        job(tmp_path, number, f"qwen-{number}", state=None)
    job(tmp_path, 4, "qwen3-235b-a22b-fp8-2p1d", [result(4), result(16, 16000)], tags=["good"])
    for number in (5, 6, 7):
        job(tmp_path, number, f"big-{number}", cause=OUT_OF_MEMORY, tags=["bad"])
    job(tmp_path, 8, "other", cause=OUT_OF_MEMORY | {"message": "prefill-0 ran out of memory " + "badly " * 20})
    for number in (9, 10, 11, 13):
        job(tmp_path, number, f"sweep-{number}", state="cancelled")


def test_it_counts_first_and_folds_only_jobs_that_ended_alike(run, sweep):
    lines = run("status").out.splitlines()
    assert lines[0] == "12 jobs: 3 running, 1 succeeded, 4 failed, 4 cancelled"
    rows = {cells[0]: cells[1:] for cells in (re.split(r"  +", line) for line in lines[2:-1])}
    assert list(rows) == ["1", "2", "3", "4", "5-7", "8", "9-11, 13"]
    assert rows["4"][3:5] == ["13 min", "2,000 tok/s/GPU at concurrency 16"]
    assert (rows["5-7"][0], rows["5-7"][-1]) == ("big-*", "3 jobs: decode-0 ran out of memory")
    assert len(run("status", "--all").out.splitlines()) == 2 + 12


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize("words", ["status", "status --all", "status 4", "status 4 5 6 8", "wait 4 5 6 7 8"])
def test_no_line_is_wider_than_the_terminal(run, sweep, monkeypatch, width, words):
    monkeypatch.setenv("COLUMNS", str(width))
    shown = run(*words.split(), status=int(words.startswith("wait"))).out
    assert [line for line in shown.splitlines() if len(line) > width] == []
    assert "2,000" in shown


def test_json_has_each_job_with_its_times_and_results(run, sweep):
    jobs = {one["job_id"]: one for one in run("status", "--json").objects}
    assert len(jobs) == 12
    assert (jobs["4"]["seconds_run"], round(jobs["4"]["ended_at"] - jobs["4"]["started_at"])) == (780, 780)
    assert (jobs["4"]["results"][0]["tput_per_gpu"], jobs["5"]["result"]) == (2000, OUT_OF_MEMORY["message"])
    assert (jobs["1"]["ended_at"], jobs["1"]["seconds_run"] >= 4380) == (None, True)


def test_a_cause_that_jobs_share_is_explained_once(run, sweep):
    shown = run("wait", "--tag", "bad", status=1).out
    assert shown.count("fix: lower its fraction") == 1
    assert "Jobs 6-7 have the same cause as job 5." in shown
    assert run("status", 5).out.startswith("Job 5, big-5, failed: decode-0 ran out of memory\n")


@pytest.mark.parametrize(
    ("points", "said"),
    [
        ([result(4, **LIMITS), result(16, 16000, 900, **LIMITS)], "1,000 tok/s/GPU at concurrency 4, within limits"),
        ([result(4, ttft=900, **LIMITS)], "no point met the limits"),
        ([result(4), result(16, 16000, valid=False)], "1,000 tok/s/GPU at concurrency 4"),
        ([result(4), result(16, 16000, incidents=["decode-0 was lost"])], "1,000 tok/s/GPU at concurrency 4"),
        ([result(4, valid=False)], "no point counts"),
    ],
)
def test_the_result_is_the_reports_best(run, tmp_path, points, said):
    folder = job(tmp_path, 1, results=points)
    (status,) = run("status", "--json").objects
    assert status["result"] == said
    verdict = " ".join(line for group in make_report(find_runs([folder]), Limits()).groups for line in group.verdict)
    best = [
        (str(one["concurrency"]), f"{one['tput_per_gpu']:,.0f}") for one in status["results"] if "concurrency" in one
    ]
    assert re.findall(r"at concurrency (\d+), ([\d,]+) tokens/s", verdict) == best


def test_a_score_is_a_result(run, tmp_path):
    put(job(tmp_path, 1) / "logs/eval_results/results.json", {"results": {"gsm8k": {"exact_match,strict": 0.9}}})
    assert re.fullmatch(r"Job 1, a, succeeded: gsm8k.* 0\.9000", run("status").out.splitlines()[0])


def test_only_the_latest_results_are_read_unless_all_are_asked_for(run, tmp_path, monkeypatch):
    monkeypatch.setattr(overview, "LATEST", 2)
    for number in range(1, 6):
        job(tmp_path, number, results=[result(4)])
    assert (run("status").out.count("tok/s/GPU"), run("status", "--all").out.count("tok/s/GPU")) == (2, 5)


@pytest.mark.parametrize(
    ("ids", "said"),
    [
        ("10 9 8 12", "8-10, 12"),
        ("2 4 6 8", "2, 4, 6, 8"),
        ("4702 4704 4706 4708", "4702, ..., 4708"),
        ("local-1 local-2 7_0", "7_0, local-1..2"),
    ],
)
def test_a_range_holds_only_the_ids_given(ids, said):
    assert id_ranges(ids.split()) == said


def test_jobs_are_chosen_by_name(run, sweep):
    chosen = run("status", "--name", "big-[56]", "--name", "other", "--json").objects
    assert [one["job_id"] for one in chosen] == ["5", "6", "8"]
    assert run("status", "--name", "big").out == "No job has the name big.\n"
    assert [one["job_id"] for one in run("wait", 4, 5, "--name", "qwen*", "--json").objects] == ["4"]


def test_wait_and_cancel_need_jobs_or_a_filter(run, sweep):
    for command in ("wait", "cancel"):
        assert "name the jobs" in run(command, status=2).err
        assert "one is empty" in run(command, "--tag", "", status=2).err
    assert "has the tag none" in run("wait", "--tag", "none", status=1).err
    assert "nothing was cancelled" in run("cancel", "--tag", "good").out


def test_waiting_for_a_tag_goes_by_the_retry_of_a_job_that_failed(run, tmp_path):
    first = job(tmp_path, 1, cause=OUT_OF_MEMORY, tags=["t"])
    amend(job(tmp_path, 2, tags=["t"]), pdctl={"replaces": [key_of(json.loads((first / "1.json").read_text()))]})
    assert [one["job_id"] for one in run("wait", "--tag", "t", "--json").objects] == ["2"]
