"""Interrupts `launch` at random moments on a lab of its own, and counts the jobs that it leaves. Needs root.

python -m bench.interrupts [TRIES]
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.command import Pdctl, eventually
from tests.support.lab import SCRIPT, Lab
from tests.support.recipes import BARE, changed

JOBS = 12
#: Its jobs stay in the queue, where they can be counted.
SWEEP = changed(
    BARE, sbatch_directives={"begin": "now+1hour"}, benchmark={"command": "echo {n}"}, sweep={"n": list(range(JOBS))}
)
WAYS = ("SIGHUP", "SIGTERM", "SIGINT", "a closed pipe", "a closed terminal")


def queue(lab: Lab) -> dict[str, bool]:
    """Return whether each job in the queue is held."""
    rows = (line.split() for line in lab.slurm("squeue", "-h", "-o", "%i %Q").splitlines())
    return {job_id: priority == "0" for job_id, priority in rows}


def interrupt(login: Pdctl, output: Path, way: str | None, delay: float) -> float:
    """Interrupt a launch `delay` seconds after it has begun to submit. Return how long it lived from then on."""
    ours, theirs = os.openpty() if way == "a closed terminal" else os.pipe()
    options = {"stdin": subprocess.DEVNULL, "stdout": theirs, "stderr": theirs}
    with login.start("launch", "-f", "sweep.yaml", "-o", output, **options) as launch:
        os.close(theirs)
        while not output.exists() and launch.poll() is None:
            time.sleep(0.002)
        start = time.monotonic()
        time.sleep(delay)
        if way and way.startswith("a closed"):
            os.close(ours)
        if way and way != "a closed pipe":
            # A shell passes its terminal's SIGHUP on to the whole group, as the terminal does with Ctrl-C.
            os.killpg(launch.pid, getattr(signal, way, signal.SIGHUP))
        launch.wait(300)
    if not (way and way.startswith("a closed")):
        os.close(ours)
    return time.monotonic() - start


def run(tries: int = 100) -> bool:
    """Return whether every launch left all of its jobs released and known to `status`, or left none."""
    # A program that is started in the background ignores Ctrl-C, and so would the launches.
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGHUP)}
    try:
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder, "lab"), 1) as lab:
            counts = _count(Pdctl(Path(folder), [str(SCRIPT), "run"], dict(lab.env)), lab, tries)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    print(
        f"{tries} interrupted launches: {counts['held']} left a held job, {counts['unknown']} a job unknown to status, "
        f"and {counts['partial']} a part of the sweep; {counts['none']} left no job, and {counts['all']} all",
        flush=True,
    )
    return not (counts["held"] or counts["unknown"] or counts["partial"])


def _count(login: Pdctl, lab: Lab, tries: int) -> Counter[str]:
    login.write("sweep.yaml", SWEEP)
    life = interrupt(login, login.cwd / "undisturbed", None, 0)
    assert list(queue(lab).values()) == [False] * JOBS, "an undisturbed launch did not release its jobs"
    rng, counts = random.Random(0), Counter[str]()
    for turn in range(tries):
        if left := queue(lab):
            lab.slurm("scancel", *left)
            eventually(lambda: not queue(lab))
        way, output = WAYS[turn % len(WAYS)], login.cwd / f"outputs-{turn}"
        interrupt(login, output, way, rng.uniform(0, life))
        listed = {job["job_id"] for job in login("status", "-o", output, "--json").objects}
        left = queue(lab)
        faults = {"held": any(left.values()), "unknown": not listed >= set(left), "partial": 0 < len(left) < JOBS}
        counts.update(
            name for name, happened in {**faults, "none": not left, "all": len(left) == JOBS}.items() if happened
        )
        if any(faults.values()):
            print(f"{way}: left {left}, and status lists {sorted(listed)}", flush=True)
    return counts


def main() -> int:
    return int(not run(*map(int, sys.argv[1:2])))


if __name__ == "__main__":
    sys.exit(main())
