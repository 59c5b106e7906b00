"""Fake clocks for a running job, so that no test waits for idleness or for a stall."""

import json
import subprocess
import sys
from pathlib import Path

from launcher.step_io import REPORT_PREFIX
from tests.support.command import eventually
from tests.support.faults import main_process

MINUTE = 60


def advance(pdctl, run, seconds):
    """Move a supervisor's clock on, and return once it has looked at the new time.

    It has also seen all that happened before this call. The test needs the fixture `fake_clock`.
    """
    file = Path(pdctl.environment()["PDCTL_TEST_CLOCK"])
    file.with_suffix(".new").write_text(str(seconds))
    file.with_suffix(".new").rename(file)
    eventually(lambda: not file.exists() or run.events("ended"), what="a look at the clock")


def reports(log, event):
    lines = (line.partition(REPORT_PREFIX)[2] for line in log.split("\n")[:-1])
    return [report for report in map(json.loads, filter(None, lines)) if report["event"] == event]


def await_frozen(run):
    """Return the steps that the sentinels have found frozen, once there is one."""
    return eventually(lambda: {report["culprit"] for report in reports(run.log("sentinel*"), "suspect")})


def watchdog_suspects(run, seconds):
    """Return what a copy of a local job's watchdog suspects in `seconds` of simulated time."""
    watchdog = main_process(run, "watchdog")
    words = eventually(lambda: (line := watchdog.cmdline())[2:3] == ["watchdog"] and line)
    command = [sys.executable, Path(__file__).with_name("simulated_time.py"), str(seconds), *words[1:]]
    env = {name: value for name, value in watchdog.environ().items() if name != "PDCTL_STEP"}
    done = subprocess.run(command, env=env, cwd=watchdog.cwd(), capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return reports(done.stdout, "suspect")
