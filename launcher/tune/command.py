"""One call of `pdctl tune`: reads and checks the recipe, runs the driver, and writes the answer."""

import contextlib
import itertools
import math
import os
import shlex
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from launcher.diagnostics import Diagnostic, Refusal, plural, refusal
from launcher.files import close
from launcher.recipe import yamlfile
from launcher.recipe.cluster import Site, earlier_site, load_site
from launcher.recipe.document import Path as KeyPath
from launcher.recipe.document import dotted, plain
from launcher.recipe.edits import Edit
from launcher.recipe.load import load, load_file
from launcher.results.page import Headline, render
from launcher.results.ranking import Report, make_report, with_winners
from launcher.results.runs import Run, find_runs
from launcher.schedulers.allocation import hosts_of
from launcher.submit.launch import launchable
from launcher.submit.preflight import obstacles
from launcher.submit.readers import closed_to
from launcher.tune.answers import LimitAnswer, answers
from launcher.tune.block import TuneSpec, read_block
from launcher.tune.candidates import Candidates, find_candidates
from launcher.tune.driver import Driver, Tell, allot, remaining_problem
from launcher.tune.folder import BEST, save
from launcher.tune.jobs import TrialJobs, refuse_other_model
from launcher.tune.journal import PAGE, RECIPE, Journal, held, new_folder, read_journal, write_journal
from launcher.tune.recipes import TunedPoint, as_stored
from launcher.tune.summary import Summary, foresee, summarise
from launcher.tune.trials import Trial
from launcher.values import Value, replace

#: It is given a diagnostic, or a sentence, and must not raise.
Warn = Callable[[Diagnostic | str], None]
#: These change no measurement, so they may differ when a tuning is resumed.
_FREE_TO_CHANGE = (("tune", "max_gpu_hours"), ("slurm",))


class TuneOptions(Value):
    """The command's options."""

    recipe: str | None = None
    resume: str | None = None
    cluster: str | None = None
    output: str | None = None
    edits: Sequence[Edit] = ()
    local: bool = False
    allocation: str | None = None
    preflight: bool = True


def preview(request: TuneOptions, warn: Warn) -> Summary:
    """Return what a dry run shows. It writes nothing, and asks Slurm only for the size of an allocation."""
    candidates, journal = _prepare(request, warn, is_real=False)
    return foresee(candidates, journal, _first_trials(candidates, journal))


def tune(request: TuneOptions, tell: Tell, warn: Warn) -> Summary:
    """Raises Refusal. After that or KeyboardInterrupt, jobs in Slurm go on, and the tuning can be resumed."""
    with contextlib.ExitStack() as stack:
        if request.resume:
            folder = Path(request.resume).absolute()
            # A folder that is no tuning's gets no lock file.
            read_journal(folder)
            is_locked = stack.enter_context(held(folder))
        candidates, journal = _prepare(request, warn, is_real=True)
        if not request.resume:
            _first_trials(candidates, journal)
            is_locked = stack.enter_context(held(folder := new_folder(journal.output_root)))
            assert candidates.smallest.plan
            close(folder, closed_to(candidates.smallest, candidates.smallest.plan, journal.output_root))
        if not is_locked:
            warn(f"The file system of {folder} has no locks, so take care to run only one pdctl tune in it at a time.")
        store_recipe(folder, candidates.block)
        write_journal(folder, journal)
        again = f"pdctl tune --resume {shlex.quote(str(folder))}"
        text = f"Tuning over {plural(len(candidates.problem.startable()), 'split')}. If interrupted, run: {again}"
        tell(text, {"status": "started", "folder": str(folder)})
        jobs = TrialJobs(candidates, journal, folder, tell)
        try:
            record = partial(write_journal, folder, journal)
            is_out_of_budget = Driver(candidates.problem, journal, jobs, record, tell).run()
            record()
        except BaseException:
            running = " ".join(entry.job_id for entry in journal.entries if entry.job_id and not entry.result)
            left = f" These jobs go on: {running}." if running and not journal.is_local else ""
            warn(f"The tuning is not complete.{left} To go on, run: {again}")
            jobs.stop_local_runs()
            raise
        found = answers(remaining_problem(candidates.problem, journal), journal.history).by_limit
        summary = summarise(candidates, journal, found, is_out_of_budget)
        return store_answer(folder, candidates, journal, found, summary)


def _prepare(request: TuneOptions, warn: Warn, is_real: bool) -> tuple[Candidates, Journal]:
    if request.local and request.allocation:
        raise refusal("tune", "a tuning runs either on this machine or in an allocation", "remove local or jobid")
    block = _read(request)
    if request.resume:
        journal = read_journal(folder := Path(request.resume))
        refuse_changes(folder, block)
        site = _resumed_site(request, journal)
    else:
        site = load_site(request.cluster, request.output)
        journal = Journal(site.cwd, site.root, site.output_root, is_local=request.local)
    journal.cluster_file = os.path.abspath(site.source.file) if site.source else None
    nodes = _allocation_size(request, journal, warn)
    look = is_real and request.preflight and site.cluster.preflight
    slurmless = not (request.resume or shutil.which("sbatch"))
    candidates = find_candidates(block, site, journal.is_local, slurmless, nodes, lambda own: obstacles(own, look))
    for diagnostic in candidates.diagnostics:
        if diagnostic.severity == "warning":
            warn(diagnostic)
    if candidates.is_local and not journal.is_local:
        warn("There is no sbatch here and no container is needed, so the trials run on this machine.")
    journal.is_local = candidates.is_local
    refuse_other_model(candidates, journal)
    if is_real:
        _refuse_surroundings(candidates, is_queued=not (journal.is_local or journal.allocation))
    return candidates, journal


def _read(request: TuneOptions) -> TuneSpec:
    if request.recipe:
        loaded = load(request.recipe, request.edits)
    elif request.resume:
        read_journal(Path(request.resume))
        loaded = load_file(os.path.join(request.resume, RECIPE), None, request.edits)
    else:
        raise refusal("tune", "there is nothing to tune", "give a recipe, or a tuning's folder to resume")
    first, *others = itertools.islice(loaded, 2)
    if others:
        message = f"tune takes one recipe, and {request.recipe} has several"
        example = f"{first.source.file}:{first.source.variant}" if first.source.variant else first.source.file
        raise first.source.refused("tune", (), message, f"select one, as in -f {shlex.quote(example)}")
    return read_block(first)


def _resumed_site(request: TuneOptions, journal: Journal) -> Site:
    """Return the surroundings in which the tuning began, with the cluster file as it is now."""
    if request.output and os.path.realpath(request.output) != os.path.realpath(journal.output_root):
        raise refusal("resume", f"this tuning's jobs are in {journal.output_root}", "leave out -o")
    if (request.local and not journal.is_local) or (request.allocation and journal.is_local):
        where, option = ("this machine", "--jobid") if journal.is_local else ("Slurm", "--local")
        message = f"this tuning has run on {where}, and figures from elsewhere would not compare"
        raise refusal("resume", message, f"leave out {option}")
    name = request.cluster or journal.cluster_file
    return earlier_site(name, os.environ, journal.cwd, journal.root, journal.output_root)


def _allocation_size(request: TuneOptions, journal: Journal, warn: Warn) -> int | None:
    """Settle the journal's allocation, and return its number of nodes."""
    journal.allocation = request.allocation or journal.allocation
    try:
        return len(hosts_of(journal.allocation)) if journal.allocation else None
    except Refusal as error:
        if request.allocation or error.diagnostics[0].code != "allocation":
            raise
        warn(f"Further trials are queued as jobs of their own, since {error.diagnostics[0].message}.")
        journal.allocation = None
        return None


def _refuse_surroundings(candidates: Candidates, is_queued: bool) -> None:
    """Raises Refusal for what would spoil every trial."""
    plan = candidates.smallest.plan
    if plan and plan.benchmark.type != candidates.block.recipe.benchmark.type:
        raise refusal("tune", "EVAL_ONLY is set, so no trial would run its benchmark", "unset EVAL_ONLY")
    if not is_queued:
        return
    if not (shutil.which("sbatch") and shutil.which("srun")):
        message = "the recipe needs Slurm, and there is no sbatch on this machine"
        raise refusal("no-slurm", message, "run this on a login node", candidates.block.source.file)
    if candidates.problem.max_gpu_hours and os.environ.get("SBATCH_TIMELIMIT"):
        message = "SBATCH_TIMELIMIT would replace the time limits that keep the jobs within tune.max_gpu_hours"
        raise refusal("tune", message, "unset SBATCH_TIMELIMIT, and set slurm.time_limit")
    launchable([candidates.smallest], look=False)


def _first_trials(candidates: Candidates, journal: Journal) -> list[Trial]:
    """Raises Refusal if a new tuning could not start any."""

    def ignore(*_: object, **__: object) -> None:
        """The summary has all that the driver would tell."""

    problem, source = candidates.problem, candidates.block.source
    jobs = TrialJobs(candidates, journal, None, ignore)
    trials = Driver(problem, journal, jobs, ignore, ignore).next_trials()
    budget = problem.max_gpu_hours
    if journal.entries or any(not budget or allot(problem, [trial], budget, jobs.stopping) for trial in trials):
        return trials
    if not budget or not remaining_problem(problem, journal).startable():
        message = f"no trial can start: {journal.refused[0].message if journal.refused else 'no split is left'}"
        raise source.refused("tune", ("tune",), message, "correct that, or list other shapes")
    gpus = min(map(problem.charged, problem.startable()))
    message = (
        f"{budget:g} GPU-hours do not pay for one job: the smallest holds {gpus} GPUs, and is taken to need "
        f"{problem.load_minutes:g} minutes to start, some more to measure, and {jobs.stopping.late_seconds} s to stop"
    )
    message += ". For sessions it must also pay for a second job, with two full points" * bool(problem.sessions)
    fix = "raise tune.max_gpu_hours; without it, --dry-run shows what to expect"
    raise source.refused("tune", ("tune", "max_gpu_hours"), message, fix)


def store_recipe(folder: Path, block: TuneSpec) -> None:
    save(folder / RECIPE, as_stored(block.source, block.source.document))


def refuse_changes(folder: Path, block: TuneSpec) -> None:
    """Raises Refusal unless what was measured in this folder holds for this recipe too."""
    source, stored = block.source, str(folder / RECIPE)
    before = read_block(next(load_file(stored))).tune.max_gpu_hours or math.inf
    now = yamlfile.parse(as_stored(source, source.document), source.file)
    if (path := _difference(plain(yamlfile.read(stored).root), plain(now.root), ())) is not None:
        message = f"{dotted(path)} differs from {stored}, so what that tuning measured may not hold for this recipe"
        raise source.refused("resume", path, message, "undo the change, or leave out --resume to start anew")
    if (block.tune.max_gpu_hours or math.inf) < before:
        message = "tune.max_gpu_hours is lower than it was, and jobs may have been started within the earlier budget"
        fix = "remove it" if before == math.inf else f"set it to {before:g} or more"
        raise source.refused("resume", ("tune", "max_gpu_hours"), message, fix)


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
    loosest = max(limit or 0 for limit in problem.tpot_ms)
    statistic = candidates.block.recipe.benchmark.limits.statistic
    limits = replace(problem.limits(loosest), statistic=statistic)
    report = make_report([run for run in runs if not _is_prefill_profile(run)], limits, False)
    winners = {(own["job_id"], own["concurrency"]) for own in summary.fields["front"]}
    report = with_winners(report, lambda point: (point.run.job_id, point.concurrency) in winners)
    command = shlex.join(["pdctl", "launch", "-f", str(folder / BEST)]) if chosen else None
    headline = Headline(
        "answer" if chosen else "failed", summary.sentences, summary.tables, command, _figures(summary, report)
    )
    save(folder / PAGE, render(report, headline))
    files = {"recipe": str(folder / BEST) if chosen else None, "report": str(folder / PAGE), "folder": str(folder)}
    written = f"Wrote {folder / BEST} and {folder / PAGE}" if chosen else f"Wrote {folder / PAGE}"
    return replace(summary, sentences=[*summary.sentences, written], fields=summary.fields | files)


def _figures(summary: Summary, report: Report) -> dict[str, str]:
    """Return the first answer's throughput, its lead, and the runs that it rests on."""
    best, second = summary.fields, summary.fields["runner_up"]
    if best["status"] != "tuned":
        return {}
    figures = {"tokens/s per GPU": f"{best['tput_per_gpu']:,.0f}"}
    if second and second["tput_per_gpu"]:
        figures["over the runner-up"] = f"{best['tput_per_gpu'] / second['tput_per_gpu'] - 1:+.1%}"
    places = [(point.run.job_id, point.concurrency) for group in report.groups for point in group.best]
    runs = places.count((best["job_id"], best["concurrency"]))
    return figures | ({"measured": plural(runs, "run")} if runs else {})


def _is_prefill_profile(run: Run) -> bool:
    """Its answers have one token, so the user's limits say nothing of it."""
    benchmark = run.metadata.get("benchmark")
    return isinstance(benchmark, dict) and benchmark.get("osl") == 1 and run.verdict[0] == "succeeded"
