"""A custom benchmark's result files get the same verdict from the job as from `pdctl report`."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest

from launcher.programs.bench import judge
from launcher.results.collect import collect, points_of
from launcher.results.runs import find_runs, runs_of
from launcher.step_io import REPORT_PREFIX
from launcher.submit.bundle import bundle
from tests.results.outputs import AIPERF, pdctl_job, put, result, srtctl_job


def reports(text):
    return [json.loads(line.removeprefix(REPORT_PREFIX)) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("figures", "limit", "reason"),
    [
        ({}, 0, None),
        ({"completed": 39}, 0, "1 of 40 requests failed"),
        ({"completed": 38}, 0.05, None),
        ({"completed": 37}, 0.05, "3 of 40 requests failed, and at most 5% may"),
        ({"completed": 38, "failed": 2, "num_prompts": None}, 0.05, None),
        ({"completed": None, "failed": 2, "num_prompts": None}, 0.05, "2 requests failed"),
        ({"completed": 36, "max_failure_rate": 0.1}, 0, None),
        ({"completed": 39, "max_failure_rate": 0}, 0.05, "1 of 40 requests failed"),
        ({"completed": 0, "max_failure_rate": 1}, 0, "40 of 40 requests failed"),
        ({"failure_rate": 0.25}, 0, "25% of the requests failed"),
        ({"completed": "30"}, 0, "10 of 40 requests failed"),
        ({"failed": -1}, 0, "its failed is -1, which is not a count"),
        ({"failed": float("nan")}, 0, None),
        ({"valid": "False"}, 0.5, "its client marked it invalid"),
        ({"total_output_tokens": 0.0}, 0, "no tokens came back"),
    ],
)
def test_the_job_and_the_report_and_status_agree(tmp_path, capsys, figures, limit, reason):
    folder = pdctl_job(tmp_path, 1, "a", [result(4, **figures)], {"benchmark": {"max_failure_rate": limit}})
    assert [point.reason for point in collect(find_runs([folder])).points] == [reason]
    assert [point.counts for point in points_of(runs_of(folder)[0])] == [not reason]
    assert judge.main([str(folder / "logs"), f"--max-failure-rate={limit}"]) == bool(reason)
    said = reports(capsys.readouterr().out)
    assert [(one["event"], one["kind"], reason in one["message"]) for one in said] == (
        [("cause", "invalid_benchmark", True)] if reason else []
    )


def test_the_bundle_judges_aiperfs_export_and_warns_of_a_file_that_is_cut_short(tmp_path):
    (tmp_path / "runtime.pyz").write_bytes(bundle())
    put(tmp_path / "logs/artifacts/run/profile_export_aiperf.json", AIPERF | {"error_request_count": {"avg": 2.0}})
    put(tmp_path / "logs/artifacts/cut/profile_export_aiperf.json", '{"request_co')
    command = [sys.executable, "-I", "-S", "runtime.pyz", "judge", "logs"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    warning, cause = reports(done.stdout)
    assert (done.returncode, warning["event"]) == (1, "warning")
    assert "logs/artifacts/cut/profile_export_aiperf.json: it is cut short" in warning["message"]
    assert cause["evidence"] == [
        "concurrency 4: 2 of 12 requests failed (logs/artifacts/run/profile_export_aiperf.json)"
    ]


def test_no_file_is_fine(tmp_path, capsys):
    assert judge.main([str(tmp_path)]) == 0
    assert not capsys.readouterr().out


def test_an_outage_does_not_hide_an_invalid_result(tmp_path, monkeypatch):
    logs = srtctl_job(tmp_path, 1, "a", [result(4, completed=1)]) / "logs"
    errors, read_bytes = [OSError(errno.ESTALE, "Stale file handle")], Path.read_bytes

    def flaky(path):
        if errors:
            raise errors.pop()
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", flaky)
    assert judge.main([str(logs)]) == 1
