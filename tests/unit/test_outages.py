"""A job rides out five minutes without slurmctld or its file system, on a clock that the test moves."""

import errno
import json
import os
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from launcher.files import patiently
from launcher.plan import Signals
from launcher.programs.health import drain, workers
from launcher.runtime.diagnose import Failure
from launcher.runtime.events import read_events
from launcher.runtime.supervise import restarts as outages
from launcher.runtime.supervise import supervisor as supervising
from launcher.steps import Step
from tests.unit.test_supervisor import supervising_one

NO_CONTROLLER = (
    "srun: error: Unable to confirm allocation for job 7: Unable to contact slurm controller (connect failure)"
)


@pytest.fixture
def clock(monkeypatch):
    """`clock.seconds` is added to the supervisor's time."""
    clock = SimpleNamespace(seconds=0, sleep=time.sleep)
    clock.monotonic = lambda: clock.seconds
    monkeypatch.setattr(supervising, "time", clock)
    return clock


def run_task(folder, script, on_sleep):
    task = Step("t", "benchmark", "workload", 0, ("bash", "-c", script), "t.out", kind="task")

    def sleep():
        # Time passes only between tries, so a slow machine cannot use it up.
        if all(child.gone for child in supervisor.children.values()):
            on_sleep(supervisor)
        else:
            time.sleep(0.01)

    with supervising_one(folder, task, sleep) as (supervisor, _):
        on_sleep(supervisor)
        supervisor.run_tasks([task])
        supervisor.follow_folder()


@pytest.mark.parametrize(("minutes", "kind"), [(5.5, None), (8, "slurm_unreachable")])
def test_a_step_waits_for_slurmctld(tmp_path, clock, minutes, kind):
    def half_a_minute(supervisor):
        clock.seconds += 30
        if clock.seconds > minutes * 60:
            (tmp_path / "back").touch()

    script = f"[ -e {tmp_path}/back ] || {{ echo '{NO_CONTROLLER}'; exit 1; }}"
    if kind:
        with pytest.raises(Failure) as failure:
            run_task(tmp_path, script, half_a_minute)
        assert failure.value.cause.kind == kind
    else:
        run_task(tmp_path, script, half_a_minute)
        kinds = [event["event"] for event in read_events(tmp_path / "events.jsonl")]
        assert (kinds.count("warning"), kinds.count("exited"), kinds[-1]) == (1, 1, "exited")


@pytest.mark.parametrize(
    ("log", "srun"),
    [
        ("srun: error: Unable to create step for job 7: Invalid generic resource (gres) specification", ()),
        ("srun: error: Unable to create step for job 7: Memory required by task is not available", ("--mem=9T",)),
        ("srun: error: node01: task 0: Exited with exit code 1", ()),
        (f"the benchmark printed: {NO_CONTROLLER}", ()),
    ],
)
def test_a_step_that_ran_or_can_never_run_is_not_tried_again(log, srun):
    assert outages.outage_in(log, Step("t", "t", "t", 0, (), "", srun=srun), True) is None


@pytest.mark.parametrize(
    "log",
    [
        "python3: can't open file '/out/7/runtime.pyz': [Errno 116] Stale file handle",
        "FileNotFoundError: [Errno 2] No such file or directory: '/out/7/runtime.pyz'",
        "zipimport.ZipImportError: can't read Zip file: '/out/7/runtime.pyz'",
    ],
)
def test_a_node_that_loses_the_folder_is_waited_for_only_if_it_once_had_it(log):
    step = Step("t", "t", "t", 0, (), "")
    assert outages.outage_in(log, step, True).kind == "output_unreachable"
    assert outages.outage_in(log, step, False) is None


@pytest.mark.parametrize(("minutes", "kind"), [(5.5, None), (8, "output_unreachable")])
def test_a_step_and_the_record_wait_for_the_file_system(tmp_path, clock, monkeypatch, minutes, kind):
    def failing(real):
        def call(path, *args, **options):
            if 0 < clock.seconds <= minutes * 60 and str(path).startswith((str(tmp_path), "/proc/self/fd")):
                raise OSError(errno.EIO, "Input/output error")
            return real(path, *args, **options)

        return call

    def half_a_minute(supervisor):
        clock.seconds += 30
        supervisor.record.add("progress", process="t", message=str(clock.seconds))

    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", failing(os.stat))
        patch.setattr("builtins.open", failing(open))
        if kind:
            with pytest.raises(Failure) as failure:
                run_task(tmp_path, "true", half_a_minute)
            assert failure.value.cause.kind == kind
            return
        run_task(tmp_path, "true", half_a_minute)
    events = read_events(tmp_path / "events.jsonl")
    assert [int(e["message"]) for e in events if e["event"] == "progress"] == list(range(30, clock.seconds + 1, 30))
    assert events[-1]["event"] == "exited"


@pytest.mark.parametrize(("number", "least"), [(errno.ESTALE, 300), (errno.ENOSPC, 0)])
def test_only_an_error_that_may_pass_is_waited_out(number, least):
    def fail():
        raise OSError(number, "no")

    pauses = []
    with pytest.raises(OSError, match="no"):
        patiently(fail, sleep=pauses.append)
    assert sum(pauses) >= least and bool(pauses) == bool(least)


@pytest.mark.parametrize(("dynamo", "is_stale", "left"), [(False, True, 0), (False, False, 3), (True, True, 0)])
def test_a_gauge_that_went_stale_after_aborts_is_not_believed(monkeypatch, dynamo, is_stale, left):
    """Like vLLM, this server updates its gauge only when it takes a step."""
    state = {"running": 3}

    class Vllm(BaseHTTPRequestHandler):
        def do_GET(self):
            own = 'dynamo_component_inflight_requests{dynamo_endpoint="generate"} 0\n' * dynamo
            metrics = f'{own}vllm:num_requests_running{{engine="0"}} {state["running"]}\n'
            self.answer(metrics if self.path == "/metrics" else json.dumps({"data": [{"id": "m"}]}))

        def do_POST(self):
            assert json.loads(self.rfile.read(int(self.headers["Content-Length"])))["model"] == "m"
            state["running"] *= not is_stale
            self.answer("{}")

        def answer(self, text):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(text.encode())

    for module in (drain, workers):
        monkeypatch.setattr(module, "SIGNALS", Signals(held=("vllm:num_requests_running",)))
    monkeypatch.setattr(drain, "_SETTLE_SECONDS", 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Vllm) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        assert drain.drain({"w": f"http://127.0.0.1:{server.server_port}"}, 0.5 if left else 120) == {"w": left}
        server.shutdown()
