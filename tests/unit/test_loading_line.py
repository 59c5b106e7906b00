"""Loading a model is one line for all workers, which is said only a few times where it cannot be redrawn."""

import time

import pytest

from launcher.cli.live_line import listening
from launcher.cli.output import Output
from launcher.jobs.find import find_job
from launcher.jobs.watch import Followed
from tests.results.outputs import put
from tests.support.job_folders import in_process, job

WORKERS = [f"{role}-{index}" for role in ("prefill", "decode") for index in range(4)]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    return in_process(capsys, tmp_path, monkeypatch)


def loading(start):
    """Eight workers load for twenty minutes, and the last lags behind."""
    events = [{"time": start, "event": "job_started", "nodes": ["n1"]}]
    events += [{"time": start, "event": "started", "process": name, "role": name[:-2]} for name in WORKERS]
    for percent in range(100):
        for name in WORKERS:
            message = f"loading weights, {percent // (2 if name == 'decode-3' else 1)}%"
            events.append({"time": start + 12 * percent, "event": "phase", "process": name, "message": message})
    return events


def test_twenty_minutes_of_loading_are_a_few_lines_when_piped(run, tmp_path):
    end = [{"time": 2300, "event": "serving"}, {"time": 2400, "event": "ended", "state": "succeeded"}]
    put(job(tmp_path, 1) / "events.jsonl", loading(1000) + end)
    lines = [line for line in run("wait", 1).out.splitlines() if "loading weights" in line]
    assert len(lines) == 6
    assert lines[-1] == "[1 936.0s] 8 workers: loading weights, 38-78%"


def test_status_says_which_workers_are_waited_for(run, tmp_path):
    done = [{"time": time.time(), "event": "phase", "process": name, "message": "loaded"} for name in WORKERS[:-1]]
    put(job(tmp_path, 1) / "events.jsonl", loading(time.time() - 1300) + done)
    assert run("status", "--json").objects[0]["detail"] == "decode-3: loading weights, 49%; 7 workers: loaded"


def test_on_a_terminal_it_is_one_line_that_is_drawn_over_and_then_cleared(run, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Output, "is_terminal", True)
    events, file = loading(time.time()), job(tmp_path, 1) / "events.jsonl"
    put(file, events[:9])
    one = Followed(find_job("1", "outputs"), is_past_known=True)
    with listening(Output(as_json=False)) as listener:
        for count in (17, len(events)):
            put(file, events[:count])
            one.look()
            listener.hear(one)
    drawn = capsys.readouterr().out.split("\r\x1b[K")
    assert drawn == ["", "[1] 8 workers: loading weights, 0%", "[1] 8 workers: loading weights, 49-99%", ""]
