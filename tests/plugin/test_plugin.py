"""An engine or a workload that another package offers as an entry point gets all that pdctl's own get."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from launcher.plugins import ENGINES
from tests.support.command import Run, eventually
from tests.support.recipes import REPO, SHORT_BENCHMARK, changed

TOY = {
    "schema": 2,
    "name": "toy",
    "model": {"path": "builtin:tiny", "container": "none"},
    "resources": {"gpu_type": "gb200", "gpus_per_node": 4},
    "engine": "toy",
    "frontend": {"type": "toy"},
    "roles": {"agg": {"workers": 1, "gpus": 4, "args": {"ranks": 4}}},
}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, Path(__file__).parent], check=True)
    return target


@pytest.fixture
def toy(pdctl, installed):
    pdctl.env["PYTHONPATH"] = str(installed)
    return pdctl


def errors(pdctl, recipe):
    found = pdctl("check", pdctl.write("r.yaml", recipe), "--json", status=1).objects
    return {d["code"]: d["message"] for d in found if d["severity"] == "error"}


def test_it_is_placed(toy):
    roles = {
        "prefill": {"workers": 2, "gpus": 2, "args": {"ranks": 2}},
        "decode": {"workers": 1, "gpus": 8, "args": {"ranks": 8}},
    }
    recipe = changed(TOY, frontend={"type": "dynamo"}) | {"roles": roles}

    (topology,) = toy("dry-run", "-f", toy.write("r.yaml", recipe), "--json").objects

    whole = [0, 1, 2, 3]
    assert [w["slots"] for w in topology["workers"]] == [[[0, [0, 1]]], [[0, [2, 3]]], [[1, whole], [2, whole]]]


def test_its_ranks_memory_and_lengths_are_checked(toy):
    args = {"ranks": 16, "cache-gb": 900, "gpu-share": 80, "longest": 10}

    found = errors(toy, changed(TOY, roles={"agg": {"args": args}}, benchmark=SHORT_BENCHMARK))

    assert set(found) == {"ranks-exceed-gpus", "host-memory", "bad-flag-value", "context-too-short"}
    assert "3,600 GB" in found["host-memory"]


def test_its_results_reach_the_report(toy):
    (run,) = toy.launch(changed(TOY, benchmark=SHORT_BENCHMARK), "--local")

    (point,) = toy("report", run.path, "--json").objects

    assert (point["valid"], point["pareto"], point["gpus"], point["completed"]) == (True, True, 4, 6)
    # Only its own gauge could have shown that.
    assert [result["drained"] for result in run.results().values()] == [True]


def test_the_watchdog_sees_it_stall(toy):
    ask = "import os, sys, urllib.request as u; u.urlopen(os.environ['PDCTL_ROUTER_URL'], sys.argv[1].encode())"
    benchmark = {
        "type": "custom",
        "command": f"""python3 -c "{ask}" '{{"prompt": "hang"}}'""",
        "env": {"no_proxy": "*"},
    }

    (run,) = toy.launch(changed(TOY, benchmark=benchmark, health_check={"stall_seconds": 8}), "--local", status=1)

    cause = toy.status(run)["cause"]
    assert (cause["kind"], cause["process"]) == ("stalled", "agg-0")


def test_one_that_leaves_something_out_is_refused_when_it_is_loaded(toy):
    found = errors(toy, changed(TOY, engine="unfinished", frontend={"type": "dynamo"}))

    assert "does not define host_memory, memory_fraction_flag" in found["engine"]


def test_it_may_have_recipe_keys_of_its_own(toy):
    recipe = changed(TOY, engine={"type": "toy", "colour": "blue"})

    assert "--colour blue" in toy("dry-run", "-f", toy.write("r.yaml", recipe), "--commands").out
    assert "must be blue or red" in errors(toy, changed(recipe, engine={"colour": "green"}))["bad-value"]
    assert "engine.colour" in errors(toy, changed(recipe, engine={"type": "sglang"}))["unknown-key"]


def test_top_shows_its_metrics(toy):
    with toy.start("launch", "-f", toy.write("r.yaml", TOY), "--local"):
        run = Run(toy.cwd / "outputs/local-1")
        try:
            run.await_event("serving")
            shown = eventually(
                lambda: [w for w in toy("top", run.id, "--once", "--json").objects if w["running"] == 0], 60
            )
        finally:
            toy("cancel", run.id)
    assert [worker["worker"] for worker in shown] == ["agg-0"]


QUIZ = changed(TOY, benchmark={"type": "quiz", "osl": 5, "think_seconds": 0.01})


def test_a_workload_gets_the_checks_of_every_benchmark_and_its_own(toy):
    recipe = changed(QUIZ, benchmark={"questions": 3, "req_rate": 2}, roles={"agg": {"args": {"longest": 10}}})
    found = {d["code"]: d for d in toy("check", toy.write("r.yaml", recipe), "--json", status=1).objects}

    assert {"odd-quiz", "context-too-short", "no-effect"} <= set(found)
    assert "req_rate" in found["no-effect"]["message"]
    assert "questions: 3" in (toy.cwd / "r.yaml").read_text().splitlines()[found["odd-quiz"]["line"] - 1]
    assert "needs osl" in errors(toy, changed(QUIZ, benchmark={"osl": None}))["benchmark"]
    assert "benchmark.questions must be" in errors(toy, changed(QUIZ, benchmark={"questions": 0}))["bad-value"]
    assert "benchmark.qestions" in errors(toy, changed(QUIZ, benchmark={"qestions": 2}))["unknown-key"]


def test_a_workloads_results_reach_the_report_and_the_gate(toy):
    changes = ({}, {"think_seconds": 1}, {"questions": 2})
    quick, slow, other = (toy.launch(changed(QUIZ, benchmark=change), "--local")[0] for change in changes)
    # Reading results needs no plug-in.
    del toy.env["PYTHONPATH"]

    rows = toy("report", quick.path, slow.path, other.path, "--json").objects
    assert {(row["workload"], row["valid"], row["gpus"]) for row in rows} == {("quiz", True, 4)}
    # Other questions are other traffic, with a front of its own.
    assert {row["job_id"] for row in rows if row["pareto"]} == {quick.id, other.id}
    gate = ("--fail-if-worse", "10%", "--json")
    assert "worse" in {
        o.get("outcome") for o in toy("report", slow.path, "--baseline", quick.path, *gate, status=1).objects
    }
    toy("report", quick.path, "--baseline", slow.path, *gate)


def test_few_places_outside_the_engines_know_one_by_name():
    """Counts each line with a string that is an engine's name, or the name of one of its metrics."""
    name = re.compile(f"({'|'.join(ENGINES.built_in)})(:\\w+)?")
    places = set()
    for path in (REPO / "launcher").rglob("*.py"):
        if path.relative_to(REPO).parts[1] not in ("engines", "recipe"):
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Constant) and isinstance(node.value, str) and name.fullmatch(node.value):
                    places.add(f"{path.relative_to(REPO)}:{node.lineno}")

    assert 0 < len(places) <= 16, sorted(places)
