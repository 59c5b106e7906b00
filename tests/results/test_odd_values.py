"""No value in any field of a result file gives a traceback, and a whole number means the same however it is written."""

import json
import math
import random
import shutil

import pytest

from launcher.cli import main
from launcher.programs.bench import judge
from tests.results.outputs import AIPERF, pdctl_job, put, result

ODD = [
    *(0, 1, -1, 0.0, -0.0, 0.5, 40.0, 39.5, 5e-324, 1e-300, 1e-11, 9e17, 1e18, 1e308, 10**400, -(10**400)),
    *(
        math.nan,
        math.inf,
        -math.inf,
        None,
        True,
        False,
        [],
        [1],
        [None],
        {},
        {"avg": "x"},
        {"a": {"concurrency": 10**30}},
    ),
    *("", "40", "40.0", "nan", "inf", "1e999", "x", "\ud800", "\0\n\x1b[2J", "00010101-000000", "0001-01-01T00:00:00"),
]
POINT = result(
    4, failed=0, valid=True, invalid_reason=None, date="20260101-120000", rehearsal=False, tcp_fallback=False
)
POINT |= {"started_at": 200, "ended_at": 220, "benchmark_start_time_unix": 200, "benchmark_end_time_unix": 220}
POINT |= {"failure_rate": 0, "max_failure_rate": 0, "request_goodput": 1, "client_bottleneck": False}
TIMES = {"start_time": "2026-01-01T12:00:00", "end_time": "2026-01-01T12:01:00"}
ERRORS = {"error_request_count": {"avg": 0}, "error_summary": [{"error_details": {"message": "refused"}}]}
#: Each job's files. aiperf's export is read only in a job that has no other result.
JOBS = {
    1: {
        "b/results_concurrency_4_gpus_8.json": POINT,
        "b/results_concurrency_8_gpus_8.json": POINT | {"max_concurrency": 8, "median_ttft_ms": 900},
        "replay/rollout_0.json": POINT | {"rollout_id": 0},
        "accuracy/scores_a.json": {"tool": "run_eval", "scores": {"gsm8k": 1}},
    },
    2: {"b/results_concurrency_4_gpus_8.json": POINT, "replay/rollout_0.json": POINT},
    3: {
        "artifacts/run/profile_export_aiperf.json": AIPERF | TIMES | ERRORS,
        "eval_results/results.json": {"results": {"gsm8k": {"exact_match,strict": 1}}},
    },
}


@pytest.fixture
def fill(tmp_path):
    """Write the jobs' files, each changed by a function. An incident makes the report read their times too."""
    for number in JOBS:
        with (pdctl_job(tmp_path / "outputs", number, "a", []) / "events.jsonl").open("a") as events:
            events.write('{"time": 800, "event": "suspended", "seconds": 1}\n')
            events.write('{"time": 900, "event": "ended", "state": "succeeded"}\n')

    def write(change):
        for number, files in JOBS.items():
            shutil.rmtree(logs := tmp_path / f"outputs/{number}/logs")
            for name, content in files.items():
                put(logs / name, change(content))

    return write


def leaves_changed(value, change):
    changed = change(value)
    if changed is value and isinstance(value, dict):
        return {key: leaves_changed(item, change) for key, item in value.items()}
    return [leaves_changed(item, change) for item in value] if changed is value and isinstance(value, list) else changed


def no_constant(word):
    raise AssertionError(f"{word} is not JSON")


def test_no_value_gives_a_traceback(fill, report, capsys):
    rng = random.Random(0)
    for turn in range(24):
        share = (0.03, 0.1, 0.3)[turn % 3]

        def spoil(value, share=share):
            return rng.choice(ODD) if rng.random() < share else value

        fill(lambda content: {key: leaves_changed(value, spoil) for key, value in content.items()})
        page = ["--html", "r.html"] if turn == 1 else []
        for words in (
            ["outputs", "--max-tpot", "5ms", "--csv", "r.csv", *page],
            ["outputs/1", "outputs/2", "--compare"],
        ):
            for line in report(*words, "--json").out.splitlines():
                json.loads(line, parse_constant=no_constant)
        report("outputs")
        assert main(["status", "outputs/1"]) == 0
        assert {judge.main([f"outputs/{number}/logs"]) for number in JOBS} <= {0, 1}
        capsys.readouterr()


def test_a_whole_number_may_be_written_as_a_float(fill, report, capsys):
    def printed():
        texts = [report("outputs", *words).out for words in ([], ["--json"], ["--csv", "-"])]
        assert main(["status", "outputs/1"]) == 0
        return [*texts, capsys.readouterr().out]

    fill(lambda content: content)
    as_integers = printed()
    fill(lambda content: leaves_changed(content, lambda value: float(value) if type(value) is int else value))
    assert printed() == as_integers
