"""Measures pdctl's speed as ratios to baselines that are timed in the same run. The lab's parts need root.

    python -m bench.speed [dry_run] [check] [planning] [start] [serving] [submitting] [live] [healing] [links]

`check` reads the public recipes in $PDCTL_TEST_SHARED. The exit status is 1 if a goal is missed.
"""

import json
import os
import random
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil

from launcher.plan_file import read_plan
from tests.support.command import BIN, Pdctl, eventually
from tests.support.lab import SCRIPT, Lab
from tests.support.losses import WITH_SPARE, node_of
from tests.support.recipes import BARE, MOCKER, REPO, SGLANG, SHORT_BENCHMARK, changed, plan_of
from tests.support.stand_in_nodes import engine_image

#: A measure, its figure, its goal, and what the figure is made of.
Row = tuple[str, float, float, str]

_LOAD_ALL = """
import pathlib, sys, yaml
for path in pathlib.Path(sys.argv[1]).rglob("*.yaml"):
    yaml.load(path.read_bytes(), yaml.CSafeLoader)
"""


def timed(*command: object) -> tuple[float, int]:
    """Return a command's seconds and its peak memory in MB."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage = os.wait4(child.pid, 0)[2]
    return time.perf_counter() - start, usage.ru_maxrss // 1024


def compared(name: str, goal: float, ours: Callable[[], float], baseline: Callable[[], float], turns: int) -> Row:
    """Take turns, so that whatever else the machine does falls on both."""
    pairs = [(ours(), baseline()) for _ in range(turns)]
    first, second = (statistics.median(times) for times in zip(*pairs, strict=True))
    return name, first / second, goal, f"{first:.3f} s against {second:.3f} s, medians of {turns}"


def dry_run() -> Iterator[Row]:
    """Time a package that is installed as users install it. An editable one slows the baseline too."""
    recipes = {"our 10-node recipe": REPO / "recipes/gb300/qwen3.5-store.yaml:override_random"}
    if shared := os.environ.get("PDCTL_TEST_SHARED"):
        recipes["a public 10-node recipe"] = next(Path(shared, "cases/public").rglob("*maxtpt_1_mooncake_store.yaml"))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([f"{folder}/bin/pip", "install", "--quiet", REPO], check=True, capture_output=True)
        baseline = partial(timed, f"{folder}/bin/python", "-c", "import yaml, json, argparse")
        for name, recipe in recipes.items():
            # A command that fails is quick too.
            subprocess.run([f"{folder}/bin/pdctl", "dry-run", "-f", recipe], check=True, capture_output=True)
            ours = partial(timed, f"{folder}/bin/pdctl", "dry-run", "-f", recipe)
            yield compared(f"dry-run of {name}", 3, lambda ours=ours: ours()[0], lambda: baseline()[0], 61)
        yield "dry-run, MB", ours()[1], 60, "peak"


def check() -> Iterator[Row]:
    if "PDCTL_TEST_SHARED" not in os.environ:
        print("check: left out; set PDCTL_TEST_SHARED")
        return
    folder = Path(os.environ["PDCTL_TEST_SHARED"], "cases/public")
    ours, baseline = (BIN / "pdctl", "check", folder), (sys.executable, "-c", _LOAD_ALL, folder)
    yield compared("check of the public recipes", 6, lambda: timed(*ours)[0], lambda: timed(*baseline)[0], 3)


def planning() -> Iterator[Row]:
    def plan(nodes: int) -> float:
        decode = {"workers": nodes // 4, "gpus": 8, "args": {"tp-size": 8}}
        recipe = changed(SGLANG, roles={"prefill": {"workers": nodes // 2}, "decode": decode})
        start = time.perf_counter()
        assert plan_of(recipe).nodes == nodes
        return time.perf_counter() - start

    plan(72)
    yield compared("planning 720 nodes, against 72", 12, lambda: plan(720), lambda: plan(72), 5)


@contextmanager
def cluster(nodes: int) -> Iterator[tuple[Pdctl, Lab]]:
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder, "lab"), nodes) as lab:
        yield Pdctl(Path(folder), [str(SCRIPT), "run"], dict(lab.env)), lab


def start() -> Iterator[Row]:
    """The baseline starts the same servers at once, and waits with the same canary."""
    recipe = changed(MOCKER, roles={"prefill": {"workers": 3}, "decode": {"workers": 2}})
    with cluster(5) as (login, lab):
        (first,) = login.launch(recipe)
        first.await_event("serving")
        lab.clear()
        facts = json.loads((first.path / "facts.json").read_text())
        lines = ["#!/bin/bash", "#SBATCH --nodes=5 --gpus-per-node=4 --output=/dev/null"]
        lines += [
            shlex.join(["export", "=".join(pair)]) for pair in read_plan(first.path).signals.as_variable().items()
        ]
        for process in login("dry-run", "-f", "recipe.yaml", "--json").objects[0]["processes"]:
            words = ["env", *(f"{name}={value}" for name, value in process["env"].items()), *process["argv"]]
            step = f"srun --overlap -N1 -n1 -w <node{process['node']}.host> {shlex.join(words)}"
            if process["role"] == "canary":
                lines.append(f"{step} && touch ready")
            elif process["role"] in ("etcd", "prefill", "decode", "frontend"):
                lines.append(f"{step} &")
        script = re.sub(r"<node(\d+)\.(\w+)>", lambda match: facts["nodes"][int(match[1])][match[2]], "\n".join(lines))
        script = script.replace("<scratch>", f"{login.cwd}/etcd-'$SLURM_JOB_ID'")
        login.write("baseline.sh", re.sub(r"<(\w+)>", lambda match: facts["job"][match[1]], script) + "\nwait\n")

        # Bash reads this first, so it shows when Slurm started a job's script.
        began, ready = login.cwd / "began", login.cwd / "ready"
        login.env["BASH_ENV"] = str(login.write("env.sh", f'[ -z "$SLURM_JOB_ID" ] || [ -e {began} ] || : >{began}\n'))
        waits = []

        def without_wait(begun: float, submitted: float, served: float) -> float:
            waits.append(began.stat().st_mtime - submitted)
            lab.clear()
            began.unlink()
            ready.unlink(missing_ok=True)
            time.sleep(random.random())
            return served - begun - waits[-1]

        def ours() -> float:
            begun = time.time()
            (run,) = login.launch(recipe)
            submitted, events = time.time(), run.path / "events.jsonl"
            eventually(lambda: events.exists() and b'"serving"' in events.read_bytes(), 120)
            return without_wait(begun, submitted, run.await_event("serving")["time"])

        def baseline() -> float:
            begun = time.time()
            login.shell("sbatch", "baseline.sh")
            submitted = time.time()
            eventually(ready.exists, 120)
            return without_wait(begun, submitted, ready.stat().st_mtime)

        # Slurm starts jobs about once a second. How long a turn waits for that is chance, so both get the mean wait.
        pairs = [(ours(), baseline()) for _ in range(11)]
        first, second = (statistics.median(times) + statistics.mean(waits) for times in zip(*pairs, strict=True))
        own = " and ".join(f"{statistics.mean(waits[side::2]):.2f} s" for side in (0, 1))
        how = f"{first:.3f} s against {second:.3f} s, medians of 11; their own waits were {own}"
        yield "submit to ready, 3P+2D", first / second, 1.25, how


def serving() -> Iterator[Row]:
    recipe = changed(
        MOCKER, roles={"prefill": {"workers": 12}, "decode": {"workers": 6}}, health_check={"max_attempts": 60}
    )
    with cluster(18) as (login, _):
        (run,) = login.launch(recipe)
        ready = run.await_event("serving", 600)["time"] - run.events()[0]["time"]
        time.sleep(3)
        supervisor = psutil.Process(run.events("job_started")[0]["pid"])
        supervisor.cpu_percent()
        time.sleep(20)
        share, memory = supervisor.cpu_percent(), supervisor.memory_info().rss / 1e6
        assert login.status(run)["state"] == "ready"
    yield "supervisor of 18 nodes, % of a core", share, 2, f"over 20 s; the rack was ready after {ready:.0f} s"
    yield "supervisor of 18 nodes, MB", memory, 60, "resident"


def submitting() -> Iterator[Row]:
    with cluster(1) as (login, lab):

        def submit(jobs: int) -> float:
            later = {"sbatch_directives": {"begin": "now+1hour"}, "benchmark": {"command": "echo {n}"}}
            recipe = changed(BARE, later, sweep={"n": list(range(jobs))})
            begun = time.perf_counter()
            assert len(login.launch(recipe)) == jobs
            seconds = time.perf_counter() - begun
            lab.clear()
            return seconds

        yield compared("submitting 200 jobs, against 20", 12, lambda: submit(200), lambda: submit(20), 1)


def live() -> Iterator[Row]:
    """The mockers take 10 s to load. A worker's own start lasts from its srun until it has answered requests."""
    benchmark = SHORT_BENCHMARK | {"num_warmup_mult": 0}
    recipe = changed(MOCKER, engine={"startup_time": 10}, benchmark=benchmark)
    with cluster(2) as (login, _):
        (run,) = login.launch(recipe, "--serve-only")
        run.await_event("serving")
        waits, updates, starts = [], [], []
        for turn in range(5):
            begun = time.time()
            (result,) = login("bench", run.id, "--json").objects
            waits.append(json.loads(Path(result["file"]).read_text())["started_at"] - begun)
            begun = time.time()
            login.update(run, f"roles.decode.args.max-num-seqs={turn + 10}")
            updates.append(time.time() - begun)
            started = [event for event in run.events("started") if event["process"] == "decode-0"][-1]
            served = [event for event in run.events("progress") if "requests come back" in event["message"]][-1]
            starts.append(served["time"] - started["time"])
    yield "bench to its first request, s", statistics.median(waits), 3, "median of 5"
    update, own = statistics.median(updates), statistics.median(starts)
    yield "update, against its worker's start", update / own, 1.3, f"{update:.3f} s against {own:.3f} s, medians of 5"


def healing() -> Iterator[Row]:
    """The mockers take 10 s to load. The worker's own start is its first one, in the same job."""
    healings, starts = [], []
    with cluster(5) as (login, lab):
        for _ in range(5):
            (run,) = login.launch(changed(WITH_SPARE, engine={"startup_time": 10}), "--serve-only")
            served = run.await_event("serving")["time"]
            starts.append(served - run.await_event("started", process="decode-0")["time"])
            lab.kill(node := node_of(run, "decode-0"))
            told = time.time()
            lab.give_up(node)
            healings.append(run.await_event("healed")["time"] - told)
            lab.clear()
    whole, own = statistics.median(healings), statistics.median(starts)
    yield "healing, against its worker's start", whole / own, 1.3, f"{whole:.3f} s against {own:.3f} s, medians of 5"


def links() -> Iterator[Row]:
    """The link test's own time, from Mooncake's start on the nodes to its verdict. The lab has only TCP."""
    with cluster(18) as (login, lab):
        model = engine_image(login, has_mooncake=True)

        def seconds(prefill: int, decode: int) -> float:
            roles = {"prefill": {"workers": prefill}, "decode": {"workers": decode}}
            (run,) = login.launch(changed(SGLANG, model=model, roles=roles))
            tested = run.await_event("progress", process="link-test")
            lab.clear()
            return float(tested["seconds"])

        yield compared("link test, 18 nodes against 2", 2, partial(seconds, 6, 12), partial(seconds, 1, 1), 5)


def main() -> int:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    parts = {
        part.__name__: part for part in (dry_run, check, planning, start, serving, submitting, live, healing, links)
    }
    missed = 0
    for name in sys.argv[1:] or list(parts)[: 3 if os.geteuid() else None]:
        for measure, figure, goal, how in parts[name]():
            missed += figure > goal
            print(f"{measure:38} {figure:6.2f}  {'MISSES' if figure > goal else 'meets '} {goal:<4g} {how}", flush=True)
    if os.geteuid() and not sys.argv[1:]:
        print("start, serving, submitting, live, healing, links: left out; the lab needs root")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
