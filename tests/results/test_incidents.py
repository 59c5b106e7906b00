"""A point says what happened to the job while it was measured, and is then not ranked."""

import csv
import os
import time
from datetime import datetime

import pytest

from launcher.plan_file import read_plan
from launcher.results.collect import points_of
from launcher.results.runs import runs_of
from tests.results.outputs import AIPERF, Page, pdctl_job, pick, put, result

#: When the job started. It serves from 100 s later, and its three points run from 110, 210 and 310 s, for 80 s each.
ZERO = 1_700_000_000
STARTS = {4: 110, 8: 210, 16: 310}
LOST = {"worker": "decode-0", "process": "decode-0", "message": "decode-0 was killed by signal 9"}
DECODE = {"process": "decode-0"}


def exactly(start):
    return {"started_at": ZERO + start, "ended_at": ZERO + start + 80}


def job(root, happenings, times=exactly, change=None):
    results = [result(n, total=1000 * n, tpot=n, duration=80, **times(start)) for n, start in STARTS.items()]
    folder = pdctl_job(root, 1, "a", results, change)
    usual = [
        (0, "job_started", {"nodes": ["tray07", "tray08"]}),
        (1, "started", DECODE | {"role": "decode"}),
        (100, "serving", {}),
        (400, "exited", {"process": "benchmark", "status": 0}),
        (401, "verdict", {"state": "succeeded"}),
        (402, "stopped", DECODE | {"status": 0}),
        (403, "ended", {"state": "succeeded"}),
    ]
    events = sorted([*usual, *happenings], key=lambda event: event[0])
    put(folder / "events.jsonl", [{"time": ZERO + at, "event": kind, **more} for at, kind, more in events])
    return folder


def disturbed(rows):
    assert all(row["valid"] == row["ranked"] == row["pareto"] != bool(row["incidents"]) for row in rows)
    return [row["concurrency"] for row in rows if row["incidents"]]


@pytest.mark.parametrize(
    ("happenings", "expected"),
    [
        ([], []),
        ([(220, "worker_lost", LOST)], [8, 16]),
        ([(195, "worker_lost", LOST)], [8, 16]),
        ([(220, "worker_lost", LOST), (300, "worker_back", {"worker": "decode-0"})], [8]),
        ([(195, "worker_lost", LOST), (205, "worker_back", {"worker": "decode-0"})], []),
        ([(220, "worker_lost", LOST), (300, "worker_back", {"worker": "prefill-0"})], [8, 16]),
        ([(220, "worker_lost", LOST), (230, "ready", DECODE), (320, "worker_back", {"worker": "decode-0"})], [8, 16]),
        ([(50, "worker_lost", LOST), (90, "worker_back", {"worker": "decode-0"})], []),
        ([(300, "suspended", {"seconds": 120})], [4, 8]),
        ([(90, "suspended", {"seconds": 60})], []),
        ([(-90, "job_started", {}), (-80, "serving", {}), (-70, "worker_lost", LOST)], []),
        ([(220, "exited", DECODE | {"status": -9})], [8, 16]),
        ([(220, "stopped", DECODE), (230, "started", DECODE), (300, "ready", DECODE)], [8]),
        ([(220, "exited", DECODE), (230, "started", DECODE)], [8, 16]),
        ([(220, "exited", {"process": "metrics", "status": 1})], []),
    ],
)
def test_only_the_points_that_an_incident_reaches_are_marked(report, tmp_path, happenings, expected):
    folder = job(tmp_path, happenings)
    assert disturbed(report(folder, "--json").rows) == expected
    assert [point.concurrency for point in points_of(runs_of(folder)[0]) if point.incidents] == expected
    (folder / "plan.json").unlink()
    assert disturbed(report(folder, "--json").rows) == expected


def test_a_worker_of_several_nodes_is_back_when_all_of_it_is(report, tmp_path):
    wide = {"roles": {"decode": {"nodes": 2, "workers": 1, "gpus": 8, "args": {"tp-size": 8}}}}
    plan = read_plan(job(tmp_path / "plan", [], change=wide))
    leader, follower = ({"process": process.name} for process in plan.steps if process.worker == "decode-0")
    happenings = [(120, "exited", follower), (121, "stopped", leader), (130, "started", leader)]
    happenings += [(140, "ready", leader), (220, "started", follower), (221, "ready", follower)]
    rows = report(job(tmp_path / "run", happenings, change=wide), "--json").rows
    assert disturbed(rows) == [4, 8]
    assert len(rows[0]["incidents"]) == 1


def dated(start, shift=0):
    return {"date": time.strftime("%Y%m%d-%H%M%S", time.localtime(ZERO + start + 80 + shift))}


@pytest.mark.parametrize(
    ("times", "written", "expected"),
    [
        (lambda s: {"benchmark_start_time_unix": ZERO + s, "benchmark_end_time_unix": ZERO + s + 80}, None, [8]),
        (dated, None, [8]),
        (lambda start: {}, lambda start: start + 80, [8]),
        (lambda start: dated(start, 3600), lambda start: start + 80, [8]),
        (lambda start: dated(start, -80), lambda start: start + 80, [8]),
        (lambda start: dated(start, 3600), None, [4, 8, 16]),
        (lambda start: {}, lambda start: 399, [4, 8, 16]),
        (lambda start: {}, None, [4, 8, 16]),
    ],
    ids=[
        "unix-times",
        "date",
        "file",
        "file-and-other-zone",
        "date-of-start",
        "other-zone",
        "written-together",
        "copied-later",
    ],
)
def test_another_clients_point_is_placed_by_what_it_has(report, tmp_path, times, written, expected):
    folder = job(tmp_path, [(250, "suspended", {"seconds": 10})], times)
    for level, start in STARTS.items() if written else ():
        os.utime(next(folder.glob(f"logs/*/*concurrency_{level}_*")), (ZERO + written(start),) * 2)
    assert disturbed(report(folder, "--json").rows) == expected


def test_aiperfs_times_place_its_point(report, tmp_path):
    folder = job(tmp_path, [(220, "worker_lost", LOST)])
    for path in folder.glob("logs/*/*.json"):
        path.unlink()
    for start in (110, 210):
        edges = {"start_time": ZERO + start, "end_time": ZERO + start + 80}
        times = {key: datetime.fromtimestamp(value).isoformat() for key, value in edges.items()}
        put(folder / f"logs/artifacts/from{start}/profile_export_aiperf.json", AIPERF | times)
    assert [bool(row["incidents"]) for row in report(folder, "--json").rows] == [False, True]


def test_every_form_of_the_report_says_why_and_none_calls_it_best(report, tmp_path):
    job(tmp_path, [(320, "worker_lost", LOST)])
    pdctl_job(tmp_path, 2, "b", [result(16, total=100, tpot=100)])
    why = "decode-0 was lost (decode-0 was killed by signal 9)"
    rows = report(tmp_path, "--json", "--max-ttft", "1s", "--csv", "r.csv", "--html", "r.html").rows
    assert pick(rows[:3], "best", "incidents") == [(False, []), (True, []), (False, [why])]
    assert [row["incidents"] for row in csv.DictReader((tmp_path / "r.csv").open())] == ["", "", why, ""]
    for text in (report(tmp_path).out, Page(tmp_path / "r.html").text):
        assert "DISTURBED" in text and f"a (job 1), concurrency 16: not ranked, because {why}" in text
    assert f"concurrency 16, in job 1: not ranked, because {why}" in report(tmp_path, "--compare").out


def test_a_disturbed_replay_is_not_the_soonest(report, tmp_path):
    fast, slow = job(tmp_path, [(120, "worker_lost", LOST)]), pdctl_job(tmp_path, 2, "slow", [])
    put(fast / "logs/replay/rollout_0.json", result(8, duration=80, **exactly(110)))
    put(slow / "logs/replay/rollout_0.json", result(8, duration=200))
    assert "Finishes rollouts soonest: slow" in report(tmp_path).out
