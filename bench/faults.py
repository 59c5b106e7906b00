"""Runs faults, cancellations, healthy jobs under CPU load, interrupted launches and lost nodes. Needs root.

python -m bench.faults [matrix] [cancel] [healthy] [kinds] [interrupts] [rdma] [nodes] [sglang_nodes]
"""

import contextlib
import itertools
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import node_losses
from bench.interrupts import run as interrupt_launches
from tests.support import faults, rdma_faults, sglang_losses, silent_faults, troubles
from tests.support.command import Pdctl
from tests.support.guests import Guests
from tests.support.lab import SCRIPT, Lab
from tests.support.recipes import MASTER, MOCKER, SHORT_BENCHMARK, changed

WHOLE_JOB = changed(
    MOCKER,
    services=[MASTER],
    health_check={"stall_seconds": faults.STALL_SECONDS, "max_attempts": 60},
    benchmark=SHORT_BENCHMARK,
)
SLOW_CANCELLATION_SECONDS = 15
#: So long after a node is lost, every request is to be answered again.
ANSWER_SECONDS = 30


def matrix(login: Pdctl, lab: Lab) -> int:
    misses = 0
    for victim, signal_name, phase in faults.MATRIX:
        try:
            cause, seconds = faults.strike(login, lab, victim, signal_name, phase)
            outcome = f"{cause['kind']} after {seconds:.2f} s"
            misses += seconds > (faults.STALL_SECONDS + 5 if signal_name == "SIGSTOP" else 1)
        except AssertionError as error:
            outcome, misses = f"MISS\n{error}", misses + 1
            lab.clear()
        print(f"{victim:16} {signal_name} {phase:13} {outcome}", flush=True)
    return misses


def cancel(login: Pdctl, lab: Lab) -> int:
    """Cancel at any moment of a job's life, in turn with scancel and with pdctl."""
    start = time.monotonic()
    login.launch(WHOLE_JOB, "--wait")
    life, rng, slowest = time.monotonic() - start, random.Random(0), 0.0
    for turn in range(50):
        (run,) = login.launch(WHOLE_JOB)
        time.sleep(rng.uniform(0, life))
        start = time.monotonic()
        login("cancel", run.id) if turn % 2 else login.shell("scancel", run.id)
        state = lab.final_state(run, 90)
        slowest = max(slowest, seconds := time.monotonic() - start)
        if seconds > SLOW_CANCELLATION_SECONDS:
            stops = [f"{e['process']} at {e['time'] - time.time() + seconds:.0f} s" for e in run.events("stopped")]
            print(f"a cancellation took {seconds:.0f} s, and stopped {', '.join(stops)}", flush=True)
        # A job that had succeeded when the request came has still succeeded.
        assert login.status(run)["state"] in ("cancelled", "succeeded") and state != "FAILED", run.story()
        run.assert_nothing_left()
    print(f"50 cancellations: no hang and no leftover; the slowest took {slowest:.1f} s", flush=True)
    return 0


def healthy(login: Pdctl, lab: Lab) -> int:
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        runs = [login.launch(WHOLE_JOB, "--wait", status=None)[0] for _ in range(20)]
    finally:
        for hog in hogs:
            hog.kill()
    alarms = [run for run in runs if login.status(run)["state"] != "succeeded"]
    print(*(run.story() for run in alarms), f"20 healthy jobs under load: {len(alarms)} false alarms", flush=True)
    return len(alarms)


def kinds(login: Pdctl, lab: Lab) -> int:
    """Faults that could pass for success, and troubles that could fail a healthy job."""
    trials = [partial(trial, login, ["--wait"]) for trial in silent_faults.ALL]
    trials += [partial(trial, login, lab) for trial in troubles.ALL]
    return sum(_is_wrong(trial.func.__name__.replace("_", " "), trial, lab) for trial in trials)


def _is_wrong(name: str, trial: Callable[[], str | None], cluster: Lab | Guests) -> bool:
    try:
        outcome, is_wrong = trial() or "right", False
    except AssertionError as error:
        outcome, is_wrong = f"WRONG\n{error}", True
        cluster.clear()
    print(f"{name}: {outcome}", flush=True)
    return is_wrong


def interrupts(login: Pdctl, lab: Lab) -> int:
    """This part has a lab of its own."""
    return int(not interrupt_launches())


def rdma(login: Pdctl, lab: Lab) -> int:
    """Faults of a real fabric and of NFS. This part has labs of its own, of emulated guests."""
    wrong = 0
    for (count, rails), trials in rdma_faults.TRIALS.items():
        with Guests(count, rails) as guests:
            wrong += sum(_is_wrong(one.__name__.replace("_", " "), partial(one, guests), guests) for one in trials)
    return wrong


@contextlib.contextmanager
def _large_lab() -> Iterator[tuple[Pdctl, Lab]]:
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder, "lab"), 9, "SlurmdTimeout=300") as lab:
        yield Pdctl(Path(folder), [str(SCRIPT), "run"], dict(lab.env)), lab


def nodes(login: Pdctl, lab: Lab) -> int:
    """This part and the next have labs of their own. These jobs mostly wait, so three run at once."""

    def every_third(first: int) -> int:
        with _large_lab() as (login, lab):
            seeds = range(first, node_losses.RUNS, 3)
            return sum(_is_wrong(f"seed {seed}", partial(node_losses.strike, login, lab, seed), lab) for seed in seeds)

    with ThreadPoolExecutor(3) as pool:
        return sum(pool.map(every_third, range(3)))


def sglang_nodes(login: Pdctl, lab: Lab) -> int:
    """Real SGLang loses each kind of node. This needs PDCTL_TEST_ENV, as its tests do."""
    misses = 0
    with _large_lab() as (login, lab):
        for router, fault in itertools.product(("dynamo", "sglang-router"), ("kill", "hang")):
            healed = sglang_losses.lose_nodes(login, lab, router, decode=fault, prefill=fault, store=fault)
            for name, seconds in healed.items():
                misses += seconds.answered > ANSWER_SECONDS
                times = ", ".join(f"{what} after {value:.0f} s" for what, value in seconds._asdict().items())
                print(f"{router}, {fault} {name}: {times}", flush=True)
    return misses


def main() -> int:
    parts = {part.__name__: part for part in (matrix, cancel, healthy, kinds, interrupts, rdma, nodes, sglang_nodes)}
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder, "lab"), 2) as lab:
        login = Pdctl(Path(folder), [str(SCRIPT), "run"], dict(lab.env))
        return int(sum(parts[name](login, lab) for name in sys.argv[1:] or parts) > 0)


if __name__ == "__main__":
    sys.exit(main())
