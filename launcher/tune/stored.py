"""The files of a tuning's folder other than its journal: the recipe that it was started with, and its answer."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from launcher.diagnostics import Refusal
from launcher.recipe import yamlfile
from launcher.recipe.document import Path as KeyPath
from launcher.recipe.document import dotted, plain
from launcher.recipe.load import load_file
from launcher.results.limits import Limits
from launcher.results.page import render
from launcher.results.ranking import make_report
from launcher.results.runs import Run, find_runs
from launcher.submit.reported import ask_scheduler
from launcher.tune.answers import LimitAnswer
from launcher.tune.block import TuneSpec, read_block
from launcher.tune.candidates import Candidates
from launcher.tune.journal import BEST, PAGE, RECIPE, Journal, save
from launcher.tune.recipes import TunedPoint, as_stored
from launcher.tune.summary import Summary

#: These change no measurement, so they may differ when a tuning is resumed.
_FREE_TO_CHANGE = (("tune", "max_gpu_hours"), ("slurm",))


def store_recipe(folder: Path, block: TuneSpec) -> None:
    save(folder / RECIPE, as_stored(block.source, block.source.document))


def refuse_changes(folder: Path, block: TuneSpec) -> None:
    """Raises Refusal unless what was measured in this folder holds for this recipe too."""
    source, stored = block.source, str(folder / RECIPE)
    before = read_block(next(load_file(stored))).tune.max_gpu_hours or math.inf
    now = yamlfile.parse(as_stored(source, source.document), source.file)
    if (path := _difference(plain(yamlfile.read(stored).root), plain(now.root), ())) is not None:
        message = f"{dotted(path)} differs from {stored}, so what that tuning measured may not hold for this recipe"
        raise Refusal(source.error("resume", path, message, "undo the change, or leave out --resume to start anew"))
    if (block.tune.max_gpu_hours or math.inf) < before:
        message = "tune.max_gpu_hours is lower than it was, and jobs may have been started within the earlier budget"
        fix = "remove it" if before == math.inf else f"set it to {before:g} or more"
        raise Refusal(source.error("resume", ("tune", "max_gpu_hours"), message, fix))


def _difference(one: Any, other: Any, path: KeyPath) -> KeyPath | None:
    if path in _FREE_TO_CHANGE or one == other:
        return None
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return path
    return next(filter(None, (_difference(one.get(k), other.get(k), (*path, k)) for k in {**one, **other})), None)


def store_answer(
    folder: Path, candidates: Candidates, journal: Journal, found: Sequence[LimitAnswer], summary: Summary
) -> Summary:
    """Write best.yaml and the page, and return the summary with their paths."""
    # Where two limits have the same answer, the tighter one stands for both.
    choices: dict[object, TunedPoint] = {}
    for answer in sorted(found, key=lambda answer: answer.tpot_ms or 0):
        if pick := answer.best:
            choice = TunedPoint(pick.split, pick.measured.concurrency, answer.tpot_ms)
            choices.setdefault(choice[:2], choice)
    chosen, recipes, problem = list(choices.values()), candidates.recipes, candidates.problem
    if chosen:
        save(folder / BEST, recipes.front(chosen) if len(found) > 1 else recipes.best(chosen[0]))
    paths = [Path(entry.output_dir) for entry in journal.entries if entry.output_dir]
    runs = find_runs(paths)
    ask_scheduler(runs)
    loosest = max(limit or 0 for limit in problem.tpot_ms)
    statistic = candidates.block.recipe.benchmark.limits.statistic
    limits = Limits((problem.ttft_ms or 0) / 1000 or None, loosest / 1000 or None, statistic=statistic)
    report = make_report([run for run in runs if not _is_prefill_profile(run)], limits, False)
    save(folder / PAGE, render(report, None, summary.sentences, summary.tables))
    files = {"recipe": str(folder / BEST) if chosen else None, "report": str(folder / PAGE), "folder": str(folder)}
    written = f"Wrote {folder / BEST} and {folder / PAGE}" if chosen else f"Wrote {folder / PAGE}"
    return replace(summary, sentences=[*summary.sentences, written], fields=summary.fields | files)


def _is_prefill_profile(run: Run) -> bool:
    """Its answers have one token, so the user's limits say nothing of it."""
    benchmark = run.metadata.get("benchmark")
    return isinstance(benchmark, dict) and benchmark.get("osl") == 1 and run.verdict[0] == "succeeded"
