"""The report in a terminal: what leads it, what is folded, and which points are shown."""

import csv
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

import launcher
from launcher.cli.columns import laid_out
from tests.results.outputs import pdctl_job, pick, put, result, with_recipe
from tests.results.sampled import sampled_job

LIMITS = ("--max-ttft", "1s", "--statistic", "p99")


def sweep(root):
    """Jobs 1 to 3 differ in a flag, 4 failed, and 26 more were cancelled."""
    for job in (1, 2, 3):
        points = [result(4**n, 4000 * n * 1.2**job, 100 * n * n / job, 6 + 2 * n + job) for n in (1, 2, 3)]
        folder = pdctl_job(root, job, f"deepseek-r1-fp4-gb300-mid-curve-{job}", points, tags=["nightly", f"t{job}"])
        with_recipe(folder, {"roles": {"decode": {"args": {"max-running-requests": 64 * job}}}})
    pdctl_job(root, 4, "broken", [], cause={"kind": "oom", "message": "decode-0 ran out of memory " + "again " * 30})
    for job in range(5, 31):
        ended = [{"time": 1, "event": "ended", "state": "cancelled"}]
        put(pdctl_job(root, job, f"never-{job}", []) / "events.jsonl", ended)


@pytest.mark.parametrize("width", [80, 120])
def test_it_leads_with_the_answer_fits_and_folds(report, tmp_path, monkeypatch, width):
    sweep(tmp_path)
    monkeypatch.setenv("COLUMNS", str(width))
    lines = report(tmp_path, *LIMITS).out.splitlines()
    assert max(map(len, lines)) <= width and len(lines) < 60
    assert lines[1].startswith("  Best with p99 TTFT <= 1,000 ms: deepseek-r1-fp4-gb300-mid-curve-3")
    assert any(line.startswith("FAILED: broken (job 4)") for line in lines[:12])
    assert "  26 jobs (5-30), concurrency 4, 16: the job is cancelled" in lines


def test_the_table_shows_what_was_judged_and_what_varied(report, tmp_path):
    sweep(tmp_path)
    lines = [" ".join(line.split()) for line in report(tmp_path, *LIMITS).out.splitlines()]
    assert next(line for line in lines if line.startswith("job name")).endswith(
        "workers max-running-requests GPUs conc tok/s/GPU out/GPU tok/s/user P99 TTFT ms P99 TPOT ms bottleneck notes"
    )
    assert "curve-1 1Px4 + 1Dx4 64 8 16 1,200 240.0 90.9 1,200.0 11.00" in "\n".join(lines)
    assert [line.split()[:8:7] for line in lines if "breaks TTFT" in line] == [["1", "16"], ["1", "64"], ["2", "64"]]


def test_with_no_limits_there_is_an_answer_and_a_hint_but_no_best(report, tmp_path):
    pdctl_job(tmp_path, 1, "a", [result(4, 4000), result(16, 6000)])
    lines = report(tmp_path).out.splitlines()
    assert "at concurrency 16, 750 tokens/s per GPU. It leads concurrency 4 by 50.0%, on 1 run against 1." in lines[1]
    assert "--max-ttft" in lines[2]
    assert pick(report(tmp_path, "--json").rows, "best") == [(False,), (False,)]


def test_the_command_that_runs_the_answer_again_plans_that_point(report, tmp_path):
    sweep(tmp_path / "my jobs")
    line = next(line for line in report("my jobs", *LIMITS).out.splitlines() if "Run it again" in line)
    _, _, _, folder, _, edit = shlex.split(line.partition(": ")[2])
    (recipe,) = launcher.load(folder, edits=[edit])
    assert (folder, recipe.benchmark.concurrencies) == ("my jobs/3", [64])


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (["--top", "3", *LIMITS], [("3", 64), ("3", 16), ("2", 16)]),
        (["--top", "2", "--sort", "ttft"], [("3", 4), ("2", 4)]),
        (["--front", "--sort", "intvty"], [("1", 4), ("2", 4), ("1", 16), ("2", 16), ("1", 64), ("2", 64), ("3", 64)]),
    ],
)
def test_points_are_sorted_and_chosen_alike_in_every_form(report, tmp_path, options, shown):
    sweep(tmp_path)
    rows = report(tmp_path, "--json", "--csv", "r.csv", *options).rows
    assert pick(rows, "job_id", "concurrency") == shown
    assert [(row["job_id"], int(row["concurrency"])) for row in csv.DictReader((tmp_path / "r.csv").open())] == shown
    assert f"{9 - len(shown)} other points left out" in report(tmp_path, *options).out


def test_jobs_are_chosen_by_name(report, tmp_path):
    sweep(tmp_path)
    assert {row["job_id"] for row in report(tmp_path, "--json", "--name", "*curve-[12]").rows} == {"1", "2"}


def test_the_csv_has_dates_tags_and_a_column_for_each_setting_that_varied(report, tmp_path):
    sweep(tmp_path)
    store = {"name": "store", "command": ["sleep", "9"], "env": {"API_TOKEN": "s3cr3t-0123456789"}}
    with_recipe(tmp_path / "3", {"services": [store], "environment": {"HF_TOKEN": "hf_0123456789abcdefghij"}})
    report(tmp_path, "--csv", "r.csv", "--html", "r.html")
    rows = list(csv.DictReader((tmp_path / "r.csv").open()))[:9:3]
    keys = [key for key in rows[0] if "." in key]
    assert sorted(keys) == ["environment.HF_TOKEN", "roles.decode.args.max-running-requests", "services.store.type"]
    assert pick(rows, "launched", "tags", *sorted(keys)) == [
        ("1970-01-01T00:01:40Z", "nightly; t1", "", "64", ""),
        ("1970-01-01T00:01:40Z", "nightly; t2", "", "128", ""),
        ("1970-01-01T00:01:40Z", "nightly; t3", "REDACTED", "", "generic"),
    ]
    page = (tmp_path / "r.html").read_text()
    assert "API_TOKEN: REDACTED" in page and "s3cr3t-0" not in page and "hf_0123456789" not in page


@pytest.mark.parametrize(
    "points",
    [
        [result(4, 4000, tpot=8), result(16, 12000, tpot=19.6)],
        [result(4, 4000, tpot=8), result(16, 12000, tpot=10), result(64, completed=3)],
    ],
    ids=["at 98% of the limit", "a higher one failed"],
)
def test_higher_concurrencies_are_not_advised_where_there_is_no_room(report, tmp_path, points):
    pdctl_job(tmp_path, 1, "a", points)
    assert "higher" not in report(tmp_path, "--max-tpot", "20ms").out.lower()


def test_a_finding_is_said_once_for_all_of_its_points(report, tmp_path):
    out = report(sampled_job(tmp_path, 1, [{"transfer": 0.6}], [{}], levels=range(8, 17), seconds=90)).out
    assert out.count("KV transfer is the bottleneck") == 1 and "At 9 points" in out


@given(
    st.lists(st.tuples(st.text("ab -", max_size=90), st.integers(0, 10**6), st.text("xy", max_size=60))),
    st.integers(40, 200),
)
def test_a_table_fits_and_loses_no_letter(rows, width):
    cells = [[name, f"{figure:,}", note] for name, figure, note in rows]
    head, body = laid_out(["name", "tokens a second>", "note"], cells, width)
    assert max(map(len, head + body)) <= width
    assert sorted("".join(body).replace(" ", "")) == sorted("".join(map("".join, cells)).replace(" ", ""))
    assert all(any(row[1] in line for line in body) for row in cells)
