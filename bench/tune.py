"""Scores the search behind `pdctl tune` in a simulated world, where the best topology is known.

With --isl and --osl it prints a line of JSON for each seed. Otherwise it scores the world's cases against the goals.
"""

from __future__ import annotations

import argparse
import importlib.util
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from bench import rack
from bench.simulate import Cluster, Optimum, World, brute_force, share_of_limits
from launcher.tune.answers import Answers, answers
from launcher.tune.trials import SearchProblem, Split, WorkerShape

Case = tuple[SearchProblem, Optimum]


@dataclass(frozen=True)
class Run:
    """One search, judged without noise."""

    share_of_optimum: float
    share_of_grid: float
    gpu_hours: float
    share_of_limit: float


def load_world(folder: Path) -> World:
    """Return the world of `folder`/world.py. Its optima use all its GPUs, so the answers must too."""
    spec = importlib.util.spec_from_file_location("world", folder / "world.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    # The folder is not ours to leave bytecode in.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    spec.loader.exec_module(module)
    sys.dont_write_bytecode = before

    def measure(split: Split, isl: int, osl: int, concurrency: int) -> dict[str, float]:
        prefill, decode = map(tuple, roles(split).values())
        return module.measure(prefill, decode, isl, osl, concurrency)

    shapes = tuple(WorkerShape(role, f"tp{gpus}", gpus) for role in ("prefill", "decode") for gpus in module.BLOCKS)
    return World(shapes, module.GPUS, module.GPUS, measure, module.NOISE, module.LOAD_SECONDS)


def roles(split: Split) -> dict[str, list[int] | None]:
    prefill = [split.prefill_workers, split.prefill.gpus] if split.prefill else None
    return {"prefill": prefill, "decode": [split.decode_workers, split.decode.gpus]}


def known_cases(world: World, file: Path) -> list[Case]:
    cases = []
    for case in json.loads(file.read_text()):
        problem = world.problem(case["isl"], case["osl"], case["max_ttft_ms"], case["max_tpot_ms"])
        split = next(split for split in problem.every_split() if roles(split).items() <= case.items())
        cases.append((problem, Optimum(split, case["requests_per_second"] / split.gpus, case["grid_gpu_hours"])))
    return cases


def cluster(
    world: World, problem: SearchProblem, seed: int, broken: tuple[WorkerShape, ...] = (), error: float = 0
) -> Cluster:
    """Return a cluster whose noise differs from case to case, and not only from seed to seed."""
    return Cluster(world, f"{seed}/{problem.isl}/{problem.osl}/{problem.tpot_ms[0]:g}", broken, error)


def judge(cluster: Cluster, problem: SearchProblem, optimum: Optimum) -> Run:
    return judge_answer(cluster.world, problem, optimum, answers(problem, cluster.search(problem)))


def judge_answer(world: World, problem: SearchProblem, optimum: Optimum, found: Answers) -> Run:
    """Judge the answer to the problem's first TPOT limit. `found` may have answers to others too."""
    share, strain = 0.0, 0.0
    if best := next(answer.best for answer in found.by_limit if answer.tpot_ms == problem.tpot_ms[0]):
        true = world.measure(best.split, problem.isl, problem.osl, best.measured.concurrency)
        share = true["requests_per_second"] / best.split.gpus / optimum.rate
        strain = share_of_limits(problem.limits(problem.tpot_ms[0]), true)
    return Run(share, found.gpu_hours / optimum.grid_gpu_hours, found.gpu_hours, strain)


def score_cases(world: World, cases: list[Case], seeds: int) -> list[Run]:
    """Print a row for each case, and return all the runs."""
    print("| isl/osl | TTFT, TPOT in ms | Optimum | Mean share | Worst | GPU-hours | Of the grid's | Past a limit |")
    print("| --- " * 8 + "|")
    every = []
    for problem, optimum in cases:
        if not optimum.split:
            sys.exit(f"no split meets the limits at {problem.isl}/{problem.osl}, so there is nothing to score")
        runs = [judge(cluster(world, problem, seed), problem, optimum) for seed in range(seeds)]
        shares = [run.share_of_optimum for run in runs]
        print(
            f"| {problem.isl}/{problem.osl} | {problem.ttft_ms:g}, {problem.tpot_ms[0]:g} | {optimum.split.name} "
            f"| {fmean(shares):.1%} | {min(shares):.1%} | {fmean(run.gpu_hours for run in runs):.0f} "
            f"| {fmean(run.share_of_grid for run in runs):.1%} | {sum(run.share_of_limit > 1.01 for run in runs)} |",
            flush=True,
        )
        every += runs
    return every


def score_fronts(world: World, cases: list[Case], seeds: int, runs: list[Run]) -> None:
    """Search the cases that differ only in TPOT as one front, and print that beside their separate `runs`."""
    groups: dict[SearchProblem, list[int]] = {}
    for index, (problem, _) in enumerate(cases):
        groups.setdefault(replace(problem, tpot_ms=()), []).append(index)
    fronts = {problem: indexes for problem, indexes in groups.items() if len(indexes) > 1}
    if fronts:
        print("\n| isl/osl | TPOT in ms | Share in a front | Alone | Past a limit | The front's GPU-hours | Alone |")
        print("| --- " * 7 + "|")
    for common, indexes in fronts.items():
        front = replace(common, tpot_ms=tuple(cases[index][0].tpot_ms[0] for index in indexes))
        found = [answers(front, cluster(world, front, seed).search(front)) for seed in range(seeds)]
        for index in indexes:
            joint = [judge_answer(world, *cases[index], one) for one in found]
            both = joint, runs[index * seeds : (index + 1) * seeds]
            shares = " | ".join(f"{fmean(run.share_of_optimum for run in own):.1%}" for own in both)
            hours = " | ".join(f"{fmean(run.gpu_hours for run in own):.0f}" for own in both)
            past = sum(run.share_of_limit > 1.01 for run in joint)
            print(
                f"| {front.isl}/{front.osl} | {cases[index][0].tpot_ms[0]:g} | {shares} | {past} | {hours} |",
                flush=True,
            )


def score_goals(world: World, cases: list[Case], seeds: int, with_variants: bool) -> bool:
    """Print the cases and then the goals, and return whether all were met."""
    runs = score_cases(world, cases, seeds)
    shares, costs = [run.share_of_optimum for run in runs], [run.share_of_grid for run in runs]
    # Each is a measure, its figure, and the least and the most that the goal allows.
    goals = [
        ("Share of the optimum, mean", fmean(shares), 0.98, None),
        ("Runs with 95% of the optimum", fmean(share >= 0.95 for share in shares), 0.9, None),
        ("GPU-hours as a share of the full grid's, mean", fmean(costs), None, 0.07),
        ("The same, most", max(costs), None, 0.1),
        ("Picks more than 1% past a limit", fmean(run.share_of_limit > 1.01 for run in runs), None, 0),
    ]
    if with_variants:
        score_fronts(world, cases, seeds, runs)
        failing, misled = [], []
        for problem, optimum in cases:
            assert optimum.split
            broken = (optimum.split.decode,)
            remaining = brute_force(world, problem, without=broken)
            for seed in range(seeds):
                misled.append(judge(cluster(world, problem, seed, error=0.1), problem, optimum).share_of_optimum)
                if remaining.split:
                    failing.append(judge(cluster(world, problem, seed, broken), problem, remaining).share_of_optimum)
        goals += [("With the best decode shape failing, mean", fmean(failing), 0.97, None)] if failing else []
        goals += [("With profiles wrong by 10%, mean", fmean(misled), 0.95, None)]
        goals += [("The same, worst", min(misled), 0.8, None)]
    print(f"\n| Measure, over {len(runs)} runs | Goal | Figure |\n| --- | --- | --- |")
    misses = 0
    for name, figure, least, most in goals:
        is_met = figure <= most if least is None else figure >= least
        goal = f"at most {most:.0%}" if least is None else f"at least {least:.0%}"
        print(f"| {name} | {goal} | {figure:.1%}{'' if is_met else ', missed'} |")
        misses += not is_met
    return not misses


def print_picks(world: World, problem: SearchProblem, seeds: int) -> None:
    for seed in range(seeds):
        found = answers(problem, cluster(world, problem, seed).search(problem))
        line = {"prefill": None, "decode": None, "concurrency": None}
        if best := found.by_limit[0].best:
            line = {**roles(best.split), "concurrency": best.measured.concurrency}
        print(json.dumps({**line, "gpu_hours": round(found.gpu_hours, 2)}), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tune", description=__doc__)
    parser.add_argument("--world", type=Path, help="a folder with world.py and optimum.json (default: bench/rack.py)")
    parser.add_argument("--isl", type=int)
    parser.add_argument("--osl", type=int)
    parser.add_argument("--max-ttft-ms", type=float)
    parser.add_argument("--max-tpot-ms", type=float)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--case", action="append", metavar="ISL,OSL,TTFT,TPOT", help="score this case, against a brute-force optimum"
    )
    parser.add_argument(
        "--no-variants", action="store_true", help="leave out fronts, failing shapes and wrong profiles"
    )
    args = parser.parse_args()
    workload = (args.isl, args.osl, args.max_ttft_ms, args.max_tpot_ms)
    if any(value is not None for value in workload) and not all(value and value > 0 for value in workload):
        parser.error("give all of --isl, --osl, --max-ttft-ms and --max-tpot-ms, each above 0, or none of them")
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    if args.world and not (args.world / "world.py").is_file():
        parser.error(f"{args.world} has no world.py")
    own = [case.split(",") for case in args.case or []]
    if not all(len(case) == 4 and all(part.isdigit() and int(part) for part in case) for case in own):
        parser.error("--case takes four whole numbers above 0, such as 4096,512,2000,8")

    world = load_world(args.world) if args.world else rack.RACK
    if args.isl:
        print_picks(world, world.problem(*workload), args.seeds)
        return 0
    if args.world and not own:
        cases = known_cases(world, args.world / "optimum.json")
    else:
        problems = [world.problem(*map(int, case)) for case in own or rack.CASES]
        cases = [(problem, brute_force(world, problem)) for problem in problems]
    return 0 if score_goals(world, cases, args.seeds, not args.no_variants) else 1


if __name__ == "__main__":
    sys.exit(main())
