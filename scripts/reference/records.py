"""The pages of what pdctl prints and records: diagnostic codes, causes of failure, a report's fields, and events."""

from collections.abc import Iterator

from launcher.measure.marks import KINDS, MARKS, SPOILERS
from launcher.runtime.diagnose.signatures import SIGNATURES
from launcher.runtime.supervise.blame import SUSPICIONS
from scripts.reference.markdown import (
    CAUSES,
    CODES,
    EVENTS,
    FIELDS,
    contents,
    meanings,
    meanings_table,
    names,
    sentence,
    table,
)

_CAUSE_TITLES = {
    "slurm": "Slurm and the output directory",
    "survey": "Found on the nodes before the weights load",
    "running": "While starting and serving",
    "benchmark": "In a benchmark",
}


def titled(file: str) -> dict[str, dict[str, str]]:
    """Return a file's sections that are headings of its page. The others, in lower case, list a field's values."""
    return {title: section for title, section in meanings(file).items() if title[0].isupper()}


def codes_page() -> Iterator[str]:
    yield "# Diagnostic codes"
    yield (
        "A diagnostic starts with its severity and its code, as in `error[host-memory]`. An error cannot work, a "
        "warning is probably a mistake, and a note says what could not be checked. To silence one, write "
        "`# pdctl: ignore[CODE]` after the value, or on a line of its own for the whole file. An error that leaves no "
        "plan, such as `unknown-key`, cannot be silenced."
    )
    yield contents(titled(CODES))
    for title, section in titled(CODES).items():
        yield f"## {title}"
        yield meanings_table("Code", section)


def causes_page() -> Iterator[str]:
    headings, causes = ("Kind", "Meaning", "Usual fix"), meanings(CAUSES)
    yield "# Causes of failure"
    yield (
        "A failed job has one cause, whose kind is printed as in `cause[wrong_gid]`. `pdctl explain JOB` gives its "
        "evidence, and a fix that fits the case. A kind can be in two tables, if it is found in two ways. "
        "`stall_seconds` is a key of [`health_check`](recipe-keys.md#health_check)."
    )
    yield contents([*_CAUSE_TITLES.values(), "Read from logs", "Warnings"])
    for name, title in _CAUSE_TITLES.items():
        yield f"## {title}"
        rows = causes[name].items()
        yield table(headings, ((names(k), one["means"], one.get("fix") or sentence(SUSPICIONS[k])) for k, one in rows))
    yield "## Read from logs"
    effects = dict.fromkeys(signature.kind for signature in SIGNATURES if signature.consequence)
    yield (
        "A kind has a row for each way in which it shows. In a log, these usually follow from another failure, so they "
        f"are named only if pdctl finds nothing better: {names(sorted(effects))}."
    )
    found = dict.fromkeys((names(one.kind), sentence(one.message), sentence(one.fix)) for one in SIGNATURES)
    yield table(headings, sorted(found, key=lambda row: row[0]))
    yield "## Warnings"
    yield "These are kinds of [`warning` events](events.md#the-job), as is a problem above that does not stop the job."
    yield meanings_table("Kind", causes["warnings"])


def fields_page() -> Iterator[str]:
    fields = meanings(FIELDS)
    yield "# Result fields"
    yield (
        "`pdctl report --json` prints one object for each point, and for each score of an evaluation. `--csv` has the "
        "same fields as columns, with lists joined by `; `, and with `'` before text that a spreadsheet would take for "
        "a formula. Times are in seconds, and shares from 0 to 1. A figure that is not known is null or left out. "
        "Later releases may add fields."
    )
    yield contents([*titled(FIELDS), "Marks", "Bottlenecks", "In a result file"])
    for title, section in titled(FIELDS).items():
        yield f"## {title}"
        yield meanings_table("Field", section)
    yield "## Marks"
    yield "Each mark is also a field of its own, which is true or false."
    yield table(("Mark", "Meaning", "The point is ranked"), map(_mark, MARKS))
    yield "## Bottlenecks"
    yield "It is the first of these that holds. Of the waits for transfer, prefill and decode, the longest counts."
    yield meanings_table("`bottleneck`", fields["bottlenecks"])
    yield meanings_table("`lost_prefixes_cause`", fields["lost prefixes"])
    yield "## In a result file"
    yield "A point's file has sa-bench's keys, with latencies in ms. pdctl adds its marks, and these among others."
    yield meanings_table("Key", fields["result files"])


def _mark(mark: str) -> tuple[str, str, str]:
    words = (KINDS.get(mark), sentence(SPOILERS.get(mark, "")), meanings(FIELDS)["marks"].get(mark))
    ranked = "Only among points with this mark" if mark in KINDS else "No" if mark in SPOILERS else "Yes"
    return names(mark), " ".join(filter(None, words)), ranked


def events_page() -> Iterator[str]:
    events = meanings(EVENTS)
    yield "# Events"
    yield (
        "A job appends what happens to `events.jsonl` in its output directory. Each line is one JSON object, with "
        "`time` in seconds since 1970, `event`, and the fields below. Skip events and fields that you do not know, and "
        "any line that is not JSON: a job that was killed may have left half of one."
    )
    for title in titled(EVENTS):
        yield f"## {title}"
        rows = (
            (names(name), one["means"], " ".join(f"{names(field)}: {what}." for field, what in one["fields"].items()))
            for name, one in events[title].items()
        )
        yield table(("Event", "Meaning", "Fields"), rows)
    yield "## A cause"
    yield "Every `cause` has these fields, also in the JSON of commands. Its kinds are on [their own page](causes.md)."
    yield meanings_table("Field", events["cause"])
    yield "## Why a search ended"
    yield meanings_table("`search.reason`", events["reason"])
