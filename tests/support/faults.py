"""Faults to do to a running job, and what must be true after each."""

import itertools
import signal
import time

from tests.support.command import eventually
from tests.support.recipes import MASTER, MOCKER, changed

STALL_SECONDS = 8
VICTIMS = ("prefill-0", "decode-0", "frontend-0", "etcd", "mooncake-master")
SIGNALS = ("SIGKILL", "SIGTERM", "SIGSTOP")
PHASES = ("starting", "serving", "benchmarking")
MATRIX = list(itertools.product(VICTIMS, SIGNALS, PHASES))


def main_process(run, name):
    """Return the process that the step `name` runs, once it has become its command."""

    def find():
        marked = {}
        for process in run.processes():
            try:
                if process.environ().get("PDCTL_STEP", "").endswith("/" + name):
                    marked[process] = process.ppid()
            except Exception:
                continue
        return next((process for process, parent in marked.items() if parent not in {p.pid for p in marked}), None)

    return eventually(find, 120, f"the process of {name}")


def recipe_for(phase, stall_seconds=STALL_SECONDS):
    # Ten hours of requests, and an engine that takes an hour to load.
    endless = {"type": "sa-bench", "isl": 32, "osl": 200, "concurrencies": [2], "num_prompts_mult": 2000}
    return changed(
        MOCKER,
        engine={"speedup_ratio": 1, "startup_time": 3600 if phase == "starting" else None},
        services=[MASTER],
        health_check={"stall_seconds": stall_seconds, "max_attempts": 30},
        benchmark=endless if phase == "benchmarking" else None,
    )


def strike(login, lab, victim, signal_name, phase, pass_time=None):
    """Run a job, signal one process, check the outcome, and return the cause and the seconds until it was noticed.

    `pass_time`, given the job and a number of seconds, takes the place of waiting for a stall.
    """
    # A killed process is noticed by its exit, so a short limit could only blame a healthy one that is slow.
    stall_seconds = 600 if pass_time or signal_name == "SIGKILL" else STALL_SECONDS
    (run,) = login.launch(recipe_for(phase, stall_seconds))
    if phase == "starting":
        run.await_event("progress", process="canary")
    else:
        run.await_event("serving") if phase == "serving" else run.await_event("progress", process="benchmark")
        main_process(run, "watchdog")
    process = main_process(run, victim)
    process.send_signal(getattr(signal, signal_name))
    if signal_name == "SIGTERM":
        eventually(lambda: not process.is_running(), 120, "its exit")  # It may finish its requests first.
    struck = time.time()
    if pass_time:
        pass_time(run, stall_seconds)

    assert lab.final_state(run, 180) == "FAILED", run.story()
    status = login.status(run)
    assert (status["state"], status["cause"]["process"]) == ("failed", victim), run.story()
    assert f"cause[{status['cause']['kind']}]" in run.story()
    run.assert_nothing_left()
    noticed = [
        e for e in run.events() if e["event"] == "verdict" or (e["event"], e.get("process")) == ("exited", victim)
    ]
    return status["cause"], noticed[0]["time"] - struck
