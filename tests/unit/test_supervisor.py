"""The supervisor's deadlines, on a clock that the test moves. Its processes are real."""

import contextlib
import time
from types import SimpleNamespace

import pytest

from launcher.plan import Plan, Watch
from launcher.runtime.diagnose import Failure
from launcher.runtime.events import EventLog
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise import supervisor as supervising
from launcher.runtime.supervise.spawners import Spawner
from launcher.runtime.supervise.supervisor import Interrupted, Supervisor
from launcher.steps import Probe, Step
from tests.support.command import eventually

HOUR = 3600


@contextlib.contextmanager
def supervising_one(folder, process, on_sleep, **plan):
    """Yield a supervisor and its plan. `on_sleep` is called in place of each of its sleeps."""
    run = RunDir(folder, "1")
    run.logs.mkdir()
    plan = Plan("test", 1, 1, (), (), (process,), ready_after=(process.name,), **plan)
    wakeup = SimpleNamespace(requests=0, wake=lambda: None, take_suspension=lambda: 0, sleep=lambda seconds: on_sleep())
    supervisor = Supervisor(run, EventLog(run.events), Spawner(["localhost"] * plan.nodes, "localhost"), wakeup)
    try:
        yield supervisor, plan
    finally:
        for child in supervisor.children.values():
            child.retire()
            child.handle.kill()
            child.handle.wait()


def test_a_load_outlasts_its_deadline_for_as_long_as_it_makes_progress(tmp_path, monkeypatch):
    hours = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + len(hours) * HOUR, sleep=time.sleep)
    monkeypatch.setattr(supervising, "time", clock)

    def an_hour_passes():
        hours.append(1)
        assert len(hours) < 20
        with open(tmp_path / "logs/worker.out", "a") as log:
            print(f"loaded {min(len(hours), 5)}", file=log)

    never = (Probe("file", str(tmp_path / "absent")),)
    worker = Step("w", "agg", "workers", 0, ("sleep", "999"), "worker.out", probes=never, timeout=HOUR, worker="w")
    watch = Watch(stall_seconds=2.5 * HOUR, phases=(("loaded ([0-9])", "part {}"),))
    with (
        supervising_one(tmp_path, worker, an_hour_passes, watch=watch) as (supervisor, plan),
        pytest.raises(Failure) as failure,
    ):
        supervisor.deploy(plan, plan.steps)
    # Five hours of progress, and three without.
    assert (failure.value.cause.kind, len(hours)) == ("startup_timeout", 8)


def test_a_second_request_to_end_does_not_wait_for_a_process_that_ignores_sigterm(tmp_path):
    sleeps_left = iter(range(2400))

    def ask_to_end():
        if supervisor.wakeup.requests:
            assert next(sleeps_left, None) is not None, "the supervisor is still waiting"
            time.sleep(0.05)
        else:
            eventually((tmp_path / "logs/s.out").read_text)
        supervisor.wakeup.requests = min(supervisor.wakeup.requests + 1, 2)

    argv = ("bash", "-c", "trap '' TERM; echo up; exec sleep 999")
    stubborn = Step("s", "service", "services", 0, argv, "s.out", stop_seconds=HOUR)
    with supervising_one(tmp_path, stubborn, ask_to_end) as (supervisor, plan):
        with pytest.raises(Interrupted):
            supervisor.run_until(plan.steps, lambda: False)
        supervisor.stop()
        assert supervisor.children["s"].handle.poll() == -9
