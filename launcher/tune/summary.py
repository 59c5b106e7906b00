"""What a tuning says at its end, and in a dry run: sentences, tables and the last JSON object."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from launcher.diagnostics import plural
from launcher.measure.curves import Measurement, mean_at, strain
from launcher.results.rows import Table
from launcher.tune.answers import LimitAnswer, Pick
from launcher.tune.block import ROLE_KEYS
from launcher.tune.candidates import Candidates
from launcher.tune.driver import describe_result, remaining_problem
from launcher.tune.history import dropped
from launcher.tune.journal import Journal, JournalEntry
from launcher.tune.search import preview, why_stopped
from launcher.tune.sessions.predict import SessionPredictor
from launcher.tune.trials import SearchProblem, Split, Stop, Trial
from launcher.values import Value

_SHORTLIST = 5
_STOPS: dict[Stop, str] = {
    "nothing_better": "The search stopped because no other split promises 3% more.",
    "not_worth_it": "The search stopped because another trial would cost more than what it promises is worth.",
    "exhausted": "The search stopped because every split that can run has been measured.",
    "trials": "The search stopped at its limit on trials, so another split may be better.",
    "budget": "The budget ended the search early. To go on, raise tune.max_gpu_hours and resume.",
}


class Summary(Value):
    tables: Sequence[Table]
    sentences: Sequence[str]
    fields: dict[str, Any]


def summarise(
    candidates: Candidates, journal: Journal, found: Sequence[LimitAnswer], is_out_of_budget: bool
) -> Summary:
    problem, gone = candidates.problem, _dropped(candidates, journal)
    front = [_answer_fields(problem, journal, answer) for answer in found]
    sentences = [
        one for answer, own in zip(found, front, strict=True) for one in _conclusion(candidates, journal, answer, own)
    ]
    budget = f" of {problem.max_gpu_hours:,g}" if problem.max_gpu_hours else ""
    sentences.append(f"{plural(len(journal.entries), 'job')} used {journal.gpu_hours:,.2f}{budget} GPU-hours.")
    stopped = "budget" if is_out_of_budget else why_stopped(remaining_problem(problem, journal), journal.history)
    sentences.append(_STOPS[stopped])
    first = next((own for own in front if own["status"] == "tuned"), front[0])
    fields = {"status": first["status"], "recipe": None, **first, "gpu_hours": round(journal.gpu_hours, 4)}
    fields |= {"dropped": gone, "front": front, "out_of_budget": is_out_of_budget, "stopped": stopped}
    tables = [
        _jobs(journal),
        _predictions(problem, journal),
        *_screened(problem, journal),
        *_left_out(candidates, journal, gone),
    ]
    return Summary([table for table in tables if table.rows], list(dict.fromkeys(sentences)), fields)


def foresee(candidates: Candidates, journal: Journal, trials: Sequence[Trial]) -> Summary:
    """Return what a dry run shows. `trials` are the next to run."""
    problem, gone = remaining_problem(candidates.problem, journal), _dropped(candidates, journal)
    seen, budget = preview(problem), candidates.problem.max_gpu_hours
    pairs: dict[str, list[Split]] = {}
    for split in seen.candidates:
        parts = [f"{ROLE_KEYS[s.role]} {s.name}" for s in split.shapes] + [f"frontend {split.frontend}"] * bool(
            split.frontend
        )
        pairs.setdefault(" + ".join(parts), []).append(split)
    rows = []
    for shapes, splits in pairs.items():
        smallest, *_, largest = sorted([splits[0], *splits], key=lambda split: split.gpus)
        rows.append([shapes, f"{len(splits):,}", smallest.name, largest.name])
    first = [
        {"trial": t.key, "gpus": problem.charged(t.split), "gpu_hours": round(t.gpu_hours, 4), **_roles(t.split)}
        for t in trials
    ]
    jobs = [[str(job["trial"]), str(job["gpus"]), f"{job['gpu_hours']:,.2f}"] for job in first]
    tables = [
        Table("Candidates", ["shapes", "splits>", "smallest", "largest"], rows),
        *_shortlist(candidates, problem, journal),
        *_left_out(candidates, journal, gone),
        Table("Next jobs" if journal.entries else "First jobs", ["trial", "GPUs>", "expected GPU-hours>"], jobs),
    ]
    sentences = [f"If none fails, at most {plural(seen.most_further_trials, 'job')} follow these."]
    if journal.entries:
        sentences.append(f"{plural(len(journal.entries), 'job')} used {journal.gpu_hours:,.2f} GPU-hours so far.")
    minutes = problem.load_minutes
    expected = f"about {seen.most_gpu_hours:,.1f} GPU-hours at most, if a job starts in {minutes:g} minutes"
    cap = (
        f"Its jobs' time limits keep it within {budget:,g}." if budget else "Nothing caps that: set tune.max_gpu_hours."
    )
    sentences.append(f"The tuning is expected to cost {expected}. {cap}")
    fields = {"status": "planned", "candidates": [split.name for split in seen.candidates], "first_jobs": first}
    costs = {"expected_gpu_hours": round(seen.most_gpu_hours, 4), "max_gpu_hours": budget}
    return Summary([table for table in tables if table.rows], sentences, {**fields, **costs, "dropped": gone})


def _roles(split: Split | None) -> dict[str, Any]:
    roles: dict[str, Any] = dict.fromkeys(ROLE_KEYS.values())
    for shape in split.shapes if split else ():
        roles[ROLE_KEYS[shape.role]] = {"shape": shape.name, "workers": split and split.workers(shape)}
    return roles | {"frontend": (split and split.frontend) or None}


def _answer_fields(problem: SearchProblem, journal: Journal, answer: LimitAnswer) -> dict[str, Any]:
    status = "tuned" if answer.best else "unmet" if answer.nearest else "failed"
    nearest = _pick_fields(problem, journal, answer.nearest) if answer.nearest else None
    best = _pick_fields(problem, journal, answer.best)
    runner_up = _pick_fields(problem, journal, answer.runner_up) if answer.runner_up else None
    return {"status": status, "tpot_limit_ms": answer.tpot_ms, **best, "nearest": nearest, "runner_up": runner_up}


def _pick_fields(problem: SearchProblem, journal: Journal, pick: Pick | None) -> dict[str, Any]:
    if not pick:
        unknown = ("concurrency", "tput_per_gpu", "ttft_ms", "tpot_ms", "job_id", "job_failure", "marks")
        return _roles(None) | dict.fromkeys(unknown)
    entries = [entry for entry in journal.entries if entry.trial.key == pick.trial and not entry.is_cut_short]
    return _roles(pick.split) | {
        "concurrency": pick.measured.concurrency,
        "tput_per_gpu": round(_mean_at(problem, entries[-1], pick.measured)[1], 2),
        "ttft_ms": pick.measured.ttft_ms,
        "tpot_ms": pick.measured.tpot_ms,
        "job_id": entries[-1].job_id,
        "job_failure": _failure_fields(entries[-1]),
        "marks": [*(entries[-1].result.marks if entries[-1].result else ()), *["screen"] * pick.is_screen],
    }


def _failure_fields(entry: JournalEntry) -> dict[str, Any] | None:
    if not (entry.result and (failure := entry.result.failure)):
        return None
    return {"kind": failure.kind, "message": entry.result.message, "concurrency": failure.concurrency}


def _measured(problem: SearchProblem, entry: JournalEntry) -> list[tuple[Measurement, float]]:
    """Return a job's readings of the user's workload, each with its tokens a second for each GPU."""
    result = None if entry.is_cut_short else entry.result
    groups = zip(entry.trial.benchmarks, result.readings, result.tokens, strict=False) if result else ()
    return [
        (reading, total / entry.trial.split.gpus)
        for benchmark, readings, tokens in groups
        if benchmark.osl == problem.osl
        for reading, total in zip(readings, tokens, strict=False)
    ]


def _mean_at(problem: SearchProblem, entry: JournalEntry, like: Measurement) -> tuple[Measurement, float]:
    alike = (
        p for p in _measured(problem, entry) if (p[0].concurrency, p[0].is_screen) == (like.concurrency, like.is_screen)
    )
    readings, tokens = zip(*alike, strict=True)
    return like if problem.sessions else mean_at(readings, like.concurrency), fmean(tokens)


def _conclusion(candidates: Candidates, journal: Journal, answer: LimitAnswer, fields: dict[str, Any]) -> Iterator[str]:
    statistic, problem = candidates.block.recipe.benchmark.limits.statistic, candidates.problem
    named = (("TTFT", problem.ttft_ms), ("TPOT", answer.tpot_ms))
    each = [f"{statistic} {name} <= {ms:,.5g} ms" for name, ms in named if ms]
    if problem.sessions and problem.sessions.e2e_ms:
        each.append(f"{statistic} end-to-end interactivity >= {1000 / problem.sessions.e2e_ms:,.5g} tokens/s")
    limits = " and ".join(each)
    if not (pick := answer.best or answer.nearest):
        is_screened = any(any(outcome.readings) for outcome in journal.history)
        yield f"{'Only screens were' if is_screened else 'Nothing was'} measured, so there is nothing to recommend."
        return
    own = fields["nearest"] or fields
    point = _point(pick, own)
    failed = f" It is marked {' and '.join(own['marks'])}." if own["marks"] else ""
    if failure := own["job_failure"]:
        where = f" at concurrency {failure['concurrency']:,}" if failure["concurrency"] else ""
        failed += f" This point is valid, but its job failed later{where}, with {failure['kind']}."
    if not answer.best:
        yield f"Nothing met {limits}. The nearest was {pick.share_of_limit - 1:.0%} over: {point}.{failed}"
        return
    doubt = "" if pick.is_safe else " It is within the noise of a limit, so another run may be past it."
    yield f"Best{f' within {limits}' if limits else ''}: {point}.{doubt}{failed}"
    if sizes := candidates.recipes.cache_sizes(pick.split):
        yield f"Its caches were sized for it, with {' '.join(map(str, sizes))}."
    if second := answer.runner_up:
        kinder = " That is a screen, which is kinder than a full point." * second.is_screen
        yield f"The runner-up is {_point(second, fields['runner_up'])}.{kinder}"


def _point(pick: Pick, own: dict[str, Any]) -> str:
    return (
        f"{pick.split.name} at concurrency {own['concurrency']:,}, with {own['tput_per_gpu']:,.1f} tok/s/GPU, "
        f"TTFT {_ms(own['ttft_ms'])} ms and TPOT {_ms(own['tpot_ms'])} ms in job {own['job_id']}"
    )


def _screened(problem: SearchProblem, journal: Journal) -> Iterator[Table]:
    rows = []
    for tpot_ms in dict.fromkeys(problem.tpot_ms) if problem.sessions else ():
        predictor = SessionPredictor(problem, journal.history, tpot_ms)
        for one in predictor.seen:
            hits = "-" if one.best.hit_rate is None else f"{one.best.hit_rate:.0%}"
            rows.append(
                [
                    one.split.name,
                    _ms(tpot_ms),
                    f"{one.best.concurrency:,}",
                    hits,
                    " or ".join(predictor.suspects(one)) or "-",
                ]
            )
    yield Table("Screened splits", ["split", "TPOT limit>", "sessions>", "hits>", "held back by"], rows)


def _shortlist(candidates: Candidates, problem: SearchProblem, journal: Journal) -> Iterator[Table]:
    """Yield the splits that promise most for sessions, if `size` knows the model or some have been screened."""
    predictor = SessionPredictor(problem, journal.history, problem.tpot_ms[0]) if problem.sessions else None
    rows = []
    for split, point in list(predictor.ranked(problem.startable()).items())[:_SHORTLIST] if predictor else ():
        sizes = " ".join(str(edit).removeprefix("--set ") for edit in candidates.recipes.cache_sizes(split))
        tokens = problem.tokens_per_gpu(split, point.throughput)
        rows.append([split.name, f"{point.concurrency:,}", f"{tokens:,.0f}", sizes or "as written"])
    yield Table("Shortlist, by hopeful estimates", ["split", "sessions>", "tok/s/GPU>", "caches"], rows)


def _jobs(journal: Journal) -> Table:
    rows = [
        [entry.job_id or "-", entry.trial.key, str(entry.gpus), f"{entry.gpu_hours:,.2f}", describe_result(entry)]
        for entry in journal.entries
    ]
    return Table("Trials", ["job", "trial", "GPUs>", "GPU-hours>", "outcome"], rows)


def _predictions(problem: SearchProblem, journal: Journal) -> Table:
    """Return what was predicted for each deployment, beside its best point within the limits, or else its nearest."""
    rows = []
    for entry in journal.entries:
        points = [_mean_at(problem, entry, reading) for reading, _ in _measured(problem, entry)]
        for tpot_ms, hoped in zip(entry.trial.tpot_ms, entry.trial.predicted, strict=False):
            if not (points and hoped):
                continue
            shares = {point: strain(problem.limits(tpot_ms), point[0]) for point in points}
            seen, tokens = min(points, key=lambda point: (max(shares[point], 1), point[0].ended_early, -point[1]))
            promised = problem.tokens_per_gpu(entry.trial.split, hoped.throughput)
            pairs = (
                (f"{hoped.concurrency:,}", f"{seen.concurrency:,}"),
                (f"{promised:,.1f}", f"{tokens:,.1f}"),
                (_ms(hoped.ttft_ms), _ms(seen.ttft_ms)),
                (_ms(hoped.tpot_ms), _ms(seen.tpot_ms)),
            )
            is_within = "yes" if shares[seen, tokens] <= 1 else "no"
            rows.append([entry.trial.key, _ms(tpot_ms), *(" / ".join(pair) for pair in pairs), is_within])
    headings = ["trial", "TPOT limit>", "concurrency>", "tok/s/GPU>", "TTFT ms>", "TPOT ms>", "within limits"]
    return Table("Predicted / measured", headings, rows)


def _dropped(candidates: Candidates, journal: Journal) -> list[dict[str, Any]]:
    gone = [(d.shape, d.reason.code, d.reason.message, None) for d in candidates.discarded if d.shape]
    entries = {entry.trial.key: entry for entry in journal.entries if not entry.is_cut_short}
    failed = [(one, entries[one.trial]) for one in dropped(journal.history)]
    causes = [(one.shape, one.kind, own.result.message if own.result else "", own.job_id) for one, own in failed]
    return [
        {"shape": shape.name, "kind": kind, "role": ROLE_KEYS[shape.role], "message": message, "job_id": job_id}
        for shape, kind, message, job_id in (*gone, *causes)
    ]


def _left_out(candidates: Candidates, journal: Journal, gone: Sequence[dict[str, Any]]) -> list[Table]:
    shapes = [[f"{one['role']} {one['shape']}", one["job_id"] or "-", one["kind"], one["message"]] for one in gone]
    splits = [[f"{d.splits:,}", d.example, d.reason.message] for d in candidates.discarded if not d.shape]
    refused: dict[str, list[Split]] = {}
    for entry in journal.refused:
        refused.setdefault(entry.message, []).append(entry.split)
    splits += [[f"{len(own):,}", own[0].name, message] for message, own in refused.items()]
    return [
        Table("Dropped shapes", ["shape", "job", "kind", "cause"], shapes),
        Table("Splits that cannot start", ["splits>", "such as", "why"], splits),
    ]


def _ms(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"
