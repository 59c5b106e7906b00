"""Kills nodes at random moments of a job's life: while it starts, serves, is updated and runs a benchmark."""

import random
import time
from pathlib import Path

from tests.support.command import BIN, Pdctl, Run, eventually
from tests.support.lab import Lab, fake_image
from tests.support.losses import SURVIVOR, Traffic, starts_on
from tests.support.recipes import MASTER, SHORT_BENCHMARK, STORE, changed

RUNS = 30
#: What the job does when the node dies, and for about how many seconds it does that.
PHASES = {"start": 6, "serving": 1, "update": 3, "benchmark": 6}
_BENCHMARK = SHORT_BENCHMARK | {"osl": 100, "concurrencies": [1, 2, 3], "num_warmup_mult": 0}


def strike(login: Pdctl, lab: Lab, seed: int) -> str:
    """Return what became of one job. Raises AssertionError if that is wrong."""
    rng, phase = random.Random(seed), list(PHASES)[seed % len(PHASES)]
    spares, has_store, fault = rng.choice((0, 1, 1, 1)), rng.random() < 0.3, rng.choice(("kill", "hang"))
    (run,) = login.launch(_recipe(login.cwd, spares, has_store), "--serve-only")
    hosts, request = run.await_event("job_started")["nodes"], None
    victim, is_told = rng.choice(hosts), rng.random() < 0.5
    if phase != "start":
        run.await_event("serving")
    if phase == "update":
        request = login.start("update", run.id, "--set", f"roles.{rng.choice(('prefill', 'decode'))}.env.CHANGED=1")
        run.await_event("request_queued")
    elif phase == "benchmark":
        request = login.start("bench", run.id)
        run.await_event("benchmark_started")
    time.sleep(rng.uniform(0, PHASES[phase]))
    getattr(lab, fault)(victim)
    # Slurm says so in the end. Half of the jobs have the time to find out by themselves.
    time.sleep(0 if is_told else 25)
    lab.give_up(victim)
    said = request.communicate(timeout=300)[0] if request else ""
    outcome = _judge(login, run, victim, may_fail=victim == hosts[0] or not spares)
    if outcome == "healed" and request:
        assert request.returncode == 0, said + run.story()
    if outcome == "healed" and phase == "benchmark":
        rows = login("report", run.id, "--json").objects
        assert sorted(row["concurrency"] for row in rows if row["ranked"]) == [1, 2, 3], run.story()
    login("cancel", run.id, status=None)
    run.await_event("ended")
    lab.revive()
    lab.final_state(run)
    run.assert_nothing_left()
    assert [name for name in lab.containers() if not name.startswith(victim)] == [], run.story()
    lab.clear()
    return f"{phase}, {fault} {victim} of {len(hosts)} with {spares} spare: {outcome}"


def _recipe(folder: Path, spares: int, has_store: bool) -> dict:
    image = fake_image(folder / "mocker.sqsh", PATH=f"{BIN}:/usr/sbin:/usr/bin:/bin")
    return changed(
        SURVIVOR,
        model={"container": image},
        engine={"speedup_ratio": 1},
        resources={"spare_nodes": spares},
        services=[MASTER, STORE | {"placement": {"node": "decode"}}] if has_store else None,
        benchmark=_BENCHMARK,
    )


def _judge(login: Pdctl, run: Run, victim: str, may_fail: bool) -> str:
    eventually(lambda: run.events("node_lost") or run.events("verdict"), 120, f"word of the loss:\n{run.story()}")
    status = login("wait", run.id, "--ready", "--json", status=None).objects[0]
    if cause := status["cause"]:
        assert (cause["kind"], cause["node"]) == ("node_lost", victim) and may_fail, run.story()
        return "named the node"
    (lost,) = run.events("node_lost")
    assert lost["node"] == victim and (status["whole"] or may_fail), run.story()
    assert starts_on(run, victim, lost["time"]) == [], run.story()
    with Traffic(login, run) as traffic:
        traffic.await_answers(8)
    return "healed" if status["whole"] else "serves without it"
