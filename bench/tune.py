"""Scores pdctl's searches in simulated worlds, where the best answer is known.

`splits` and `harder` are `tune` for random prompts. `auto` and `sessions` are `concurrencies: auto` and `tune` for
sessions, and `flags` is `bench --vary`.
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

from bench import rack, tune_sessions
from bench.goals import Goal, print_goals
from bench.simulate import Cluster, Optimum, World, brute_force, share_of_limits
from launcher.tune.answers import Answers, answers
from launcher.tune.trials import SearchProblem, Split, WorkerShape

#: Cases of Dynamo's mocker in which TTFT binds, or nearly. Each is isl, osl, and the limits on TTFT and TPOT in ms.
HARDER = (
    *((8192, 1024, 3000, 15), (8192, 1024, 1000, 12), (4096, 512, 2000, 8)),
    *((4096, 512, 2000, 20), (16384, 512, 4000, 12), (2048, 2048, 3000, 8)),
)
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


def score_goals(world: World, cases: list[Case], seeds: int, with_variants: bool, is_hard: bool) -> bool:
    """Print the cases and then the goals, and return whether all were met."""
    runs = score_cases(world, cases, seeds)
    shares, costs = [run.share_of_optimum for run in runs], [run.share_of_grid for run in runs]
    past = Goal("Picks more than 1% past a limit", fmean(run.share_of_limit > 1.01 for run in runs), most=0)
    goals = [
        Goal("Share of the optimum, mean", fmean(shares), 0.97 if is_hard else 0.98),
        Goal("The same, worst", min(shares), 0.85),
        Goal("Runs with 95% of the optimum", fmean(share >= 0.95 for share in shares), None if is_hard else 0.9),
        Goal("GPU-hours as a share of the full grid's, mean", fmean(costs), most=None if is_hard else 0.07),
        Goal("The same, most", max(costs), most=None if is_hard else 0.1),
        past,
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
        goals += [Goal("With the best decode shape failing, mean", fmean(failing), 0.97)] if failing else []
        goals += [
            Goal("With profiles wrong by 10%, mean", fmean(misled), 0.95),
            Goal("The same, worst", min(misled), 0.8),
        ]
    return print_goals(goals, len(runs))


def print_picks(world: World, problem: SearchProblem, seeds: int) -> None:
    for seed in range(seeds):
        found = answers(problem, cluster(world, problem, seed).search(problem))
        line = {"prefill": None, "decode": None, "concurrency": None}
        if best := found.by_limit[0].best:
            line = {**roles(best.split), "concurrency": best.measured.concurrency}
        print(json.dumps({**line, "gpu_hours": round(found.gpu_hours, 2)}), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.tune", description=__doc__)
    parser.add_argument("name", nargs="?", default="splits", choices=("splits", "harder", "auto", "sessions", "flags"))
    parser.add_argument("--world", type=Path, help="a folder with world.py and optimum.json (default: bench/rack.py)")
    parser.add_argument("--isl", type=int)
    parser.add_argument("--osl", type=int)
    parser.add_argument("--max-ttft-ms", type=float)
    parser.add_argument("--max-tpot-ms", type=float)
    parser.add_argument("--seeds", type=int, help="the runs of each case")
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
    if args.seeds is not None and args.seeds < 1:
        parser.error("--seeds must be at least 1")
    if args.world and not (args.world / "world.py").is_file():
        parser.error(f"{args.world} has no world.py")
    own = [case.split(",") for case in args.case or []]
    if not all(len(case) == 4 and all(part.isdigit() and int(part) for part in case) for case in own):
        parser.error("--case takes four whole numbers above 0, such as 4096,512,2000,8")

    if args.name in ("auto", "sessions"):
        score = tune_sessions.score_auto if args.name == "auto" else tune_sessions.score_tunings
        return 0 if score(args.seeds or (4 if args.name == "auto" else 2)) else 1
    if args.name == "flags":
        from bench.tune_flags import score_flags

        return 0 if score_flags(args.seeds or 40) else 1
    if args.name == "harder" and not args.world:
        parser.error("the harder cases need --world")
    world, is_hard = load_world(args.world) if args.world else rack.RACK, args.name == "harder" or not args.world
    own, args.seeds = own or (HARDER if args.name == "harder" else ()), args.seeds or 10
    if args.isl:
        print_picks(world, world.problem(*workload), args.seeds)
        return 0
    if args.world and not own:
        cases = known_cases(world, args.world / "optimum.json")
    else:
        problems = [world.problem(*map(int, case)) for case in own or rack.CASES]
        cases = [(problem, brute_force(world, problem)) for problem in problems]
    return 0 if score_goals(world, cases, args.seeds, not args.no_variants, is_hard) else 1


if __name__ == "__main__":
    sys.exit(main())
