"""What a variation says at its end: one table, some sentences, the last JSON object, and the best as a recipe."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from launcher.diagnostics import plural
from launcher.durations import spoken
from launcher.jobs.job import Job
from launcher.recipe.document import dotted
from launcher.recipe.edits import Edit
from launcher.results.rows import Table
from launcher.results.settings import short_names, short_value
from launcher.submit.live import Revision
from launcher.submit.outputs import resolved_text
from launcher.tune.folder import BEST, save
from launcher.tune.summary import Summary
from launcher.tune.vary.combinations import edit_of
from launcher.tune.vary.journal import Variation, VaryJournal
from launcher.tune.vary.standings import Standing, Standings

_ENDS = {
    "budget": "The budget allowed {tried:,} of {usable:,} combinations, each picked from the results before it.",
    "stopped": "It was stopped after {tried:,} of {usable:,} combinations. To go on, run pdctl bench {job} --resume.",
    "overtaken": "It ended after {tried:,} of {usable:,} combinations, because another update changed the job.",
    "job_ended": "The job ended after {tried:,} of {usable:,} combinations.",
    "error": "It broke off after {tried:,} of {usable:,} combinations. To go on, run pdctl bench {job} --resume.",
}


def settings_of(variation: Variation, number: int) -> dict[str, str | None]:
    """Return a combination's keys, and the flags that follow them, with their values."""
    return {dotted(edit.path): edit.raw for edit in variation.combinations[number].edits}


def label_of(variation: Variation, number: int) -> str:
    names, values = short_names(variation.keys), variation.combinations[number].values
    return ", ".join(f"{names[key]}={short_value(value)}" for key, value in zip(variation.keys, values, strict=True))


def refusals(variation: Variation) -> Iterator[str]:
    groups: dict[str, list[int]] = {}
    for number, one in enumerate(variation.combinations):
        if one.refused:
            groups.setdefault(one.refused, []).append(number)
    for why, (first, *others) in groups.items():
        more = f" and {plural(len(others), 'other combination')}" if others else ""
        yield f"Left out: {label_of(variation, first)}{more}, since {why}."


def write_best(job: Job, folder: Path, journal: VaryJournal) -> None:
    variation, leaders = journal.variation, Standings(journal.steps).leaders
    if len(leaders) != 1:
        (folder / BEST).unlink(missing_ok=True)
        return
    revision = Revision(job, job.history(), variation.revision, None)
    edits = [one.edit for one in (*variation.common, *variation.combinations[leaders[0].combination].edits)]
    recipe = revision.edited(edits).recipe
    if recipe and recipe.benchmark.concurrencies and leaders[0].concurrency:
        edits += [edit_of(("benchmark", "concurrencies"), [leaders[0].concurrency]), Edit(("benchmark", "auto"))]
    save(folder / BEST, resolved_text(revision.edited(edits)))


def summarise(job: Job, folder: Path, journal: VaryJournal) -> Summary:
    variation, standings = journal.variation, Standings(journal.steps)
    found = [
        _fields(journal, standings, number)
        for number in (*(o.combination for o in standings.ranked), *standings.failures)
    ]
    names = short_names(list({key: None for one in found for key in one["settings"]}))
    headings = [
        *names.values(),
        "conc>",
        "tok/s/GPU>",
        "runs>",
        "spread>",
        "TTFT ms>",
        "tok/s/user>",
        "behind>",
        "verdict",
    ]
    rows = [[*(short_value(one["settings"].get(key, "-")) for key in names), *_cells(one)] for one in found]
    best = next((one for one in found if one["verdict"] == "best"), None) if len(standings.leaders) == 1 else None
    recipe = str(folder / BEST) if best and (folder / BEST).exists() else None
    sentences = [*_conclusion(variation, standings), *refusals(variation)]
    sentences += (f"{label_of(variation, number)} failed: {why}" for number, why in standings.failures.items())
    if (drift := standings.drift) is not None:
        sentences.append(
            f"Measured again at the end, the first setting was {drift:+.1%}. No smaller gap counts as real."
        )
    counts = {"tried": len(found), "usable": sum(not one.refused for one in variation.combinations), "job": job.id}
    sentences += [_ENDS[journal.end].format(**counts)] if journal.end in _ENDS else []
    seconds = sum(step.start_seconds + step.run_seconds for step in journal.steps)
    reloads = sum(bool(step.start_seconds) for step in journal.steps)
    took = f"{plural(len(journal.steps), 'run')} and {plural(reloads, 'restart')} took {spoken(seconds)}."
    state = f"not as it was found: {journal.unrestored}" if journal.unrestored else "as it was found"
    sentences += [f"{took} The deployment is {state}.", *([f"Wrote {recipe}"] if recipe else [])]
    status = "best" if standings.leaders else "unmet" if standings.ranked else "failed"
    fields = {"kind": "answer", "status": status, "settings": best and best["settings"], "recipe": recipe}
    fields |= {"drift": drift, "stopped": journal.end, "restored": not journal.unrestored, "combinations": found}
    left_out = ((settings_of(variation, n), one.refused) for n, one in enumerate(variation.combinations) if one.refused)
    fields["left_out"] = [{"settings": settings, "reason": why} for settings, why in left_out]
    return Summary([Table("", headings, rows)] if rows else [], sentences, fields)


def _fields(journal: VaryJournal, standings: Standings, number: int) -> dict[str, Any]:
    benchmarks = [step.benchmark for step in journal.steps if step.combination == number and step.benchmark]
    fields: dict[str, Any] = {"settings": settings_of(journal.variation, number), "benchmarks": benchmarks}
    if not (one := standings.each.get(number)):
        return fields | {"verdict": "failed", "reason": standings.failures[number]}
    leader, waits = standings.leader_for(one), [point.ttft for point in one.points if point.ttft]
    return fields | {
        "verdict": standings.verdict(one),
        "concurrency": one.concurrency,
        "tput_per_gpu": one.runs.mean,
        "runs": len(one.points),
        "spread": one.runs.spread,
        "ttft": fmean(waits) if waits else None,
        "intvty": fmean(point.speed for point in one.points) or None,
        "behind": leader and 1 - one.runs.mean / leader.runs.mean,
    }


def _cells(fields: dict[str, Any]) -> list[str]:
    def cell(key: str, spec: str, scale: int = 1) -> str:
        return "-" if fields.get(key) is None else format(fields[key] * scale, spec)

    figures = cell("concurrency", ","), cell("tput_per_gpu", ",.1f"), cell("runs", ""), cell("spread", ".1%")
    behind = cell("behind", ".1%") if fields["verdict"] != "best" else "-"
    return [*figures, cell("ttft", ",.1f", 1000), cell("intvty", ",.1f"), behind, fields["verdict"]]


def _conclusion(variation: Variation, standings: Standings) -> Iterator[str]:
    def point(one: Standing) -> str:
        runs = plural(len(one.points), "run")
        return f"{label_of(variation, one.combination)}, with {one.runs.mean:,.1f} tok/s/GPU on {runs}"

    if not standings.ranked:
        yield "Nothing was measured, so there is nothing to recommend."
    elif not standings.leaders:
        nearest = standings.ranked[0]
        yield f"Nothing met the limits. The nearest was {nearest.strain - 1:.0%} over: {point(nearest)}."
    for leader in standings.leaders:
        others = [
            one for one in standings.ranked if one.traffic == leader.traffic and one != leader and one.strain <= 1
        ]
        unclear = [one for one in others if standings.verdict(one) == "unclear"]
        lead = ""
        if unclear:
            more = f" and {plural(len(unclear) - 1, 'other')}" if unclear[1:] else ""
            lead = f" Its lead over {label_of(variation, unclear[0].combination)}{more} may be noise."
        elif others:
            lead = f" It leads the next by {leader.runs.mean / others[0].runs.mean - 1:.1%}, which is more than noise."
        yield f"Best: {point(leader)}.{lead}"
    if standings.leaders[1:]:
        yield "The settings change what is sent, so each traffic has a best of its own, and no recipe is written."
