"""The search behind `pdctl tune`, in the simulated world whose optima are known."""

import json
import subprocess
import sys

import pytest

from bench.tune import load_world
from launcher.tune.trials import Split
from tests.support.recipes import REPO


@pytest.mark.stack
def test_it_comes_near_a_known_optimum_at_a_tenth_of_the_cost_of_the_grid(shared):
    folder = shared / "cases" / "tune"
    case = json.loads((folder / "optimum.json").read_text())[0]
    options = [f"--{key.replace('_', '-')}={case[key]}" for key in ("isl", "osl", "max_ttft_ms", "max_tpot_ms")]
    command = [sys.executable, "-m", "bench.tune", f"--world={folder}", "--seeds=2", *options]
    done = subprocess.run(command, cwd=REPO, capture_output=True, text=True, check=True)
    picks = [json.loads(line) for line in done.stdout.splitlines()]
    assert [list(pick) for pick in picks] == [["prefill", "decode", "concurrency", "gpu_hours"]] * 2

    world = load_world(folder)
    shapes = {(shape.role, shape.gpus): shape for shape in world.shapes}
    for pick in picks:
        (prefills, prefill_gpus), (decodes, decode_gpus) = pick["prefill"], pick["decode"]
        split = Split(shapes["prefill", prefill_gpus], prefills, shapes["decode", decode_gpus], decodes)
        true = world.measure(split, case["isl"], case["osl"], pick["concurrency"])
        assert split.gpus == world.gpus
        assert true["requests_per_second"] >= 0.95 * case["requests_per_second"]
        assert true["tpot_ms"] <= 1.01 * case["max_tpot_ms"]
        assert pick["gpu_hours"] <= 0.1 * case["grid_gpu_hours"]
