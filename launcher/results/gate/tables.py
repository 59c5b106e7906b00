"""A gate as the tables that the terminal and the page both show."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.results.gate.checks import FAILING, Check
from launcher.results.gate.verdict import Gate
from launcher.results.rows import Table

_NAMES_SHOWN = 3


def tables_of(gate: Gate) -> Iterator[Table]:
    if gate.differences:
        rows = [[d.key, d.first or "-", d.second or "-", _few(names)] for d, names in gate.differences.items()]
        yield Table("What differed from the baseline", ["what differed", "baseline", "current", "in"], rows)
    if gate.checks:
        headings = ["name", "jobs", "point", "figure", "baseline>", "current>", "change>", "allowed>", "outcome"]
        yield Table("Against the baseline", headings, [_cells(check) for check in gate.checks])


def _few(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def _cells(check: Check) -> list[str]:
    is_time = str(check.metric).endswith(("ttft", "tpot", "e2el"))
    scale, spec = (1000, ",.2f") if is_time else (1, ".4f" if check.metric == "score" else ",.1f")
    which = (
        f"rollout {check.rollout}" if check.rollout is not None else check.concurrency and f"conc {check.concurrency}"
    )
    is_repeated = max(check.baseline_repeats or 0, check.repeats or 0) > 1
    remarks = (check.reason, is_repeated and f"means of {check.baseline_repeats} and {check.repeats}")
    outcome = (
        check.outcome.upper() if check.outcome in FAILING else "" if check.outcome == "compared" else check.outcome
    )
    return [
        check.name,
        " > ".join(run.label if run else "-" for run in (check.baseline_run, check.run)),
        ", ".join(str(word) for word in (check.workload, which) if word) or "-",
        (check.metric or "-") + " ms" * is_time,
        *("-" if value is None else format(value * scale, spec) for value in (check.baseline, check.current)),
        "-" if check.change is None else f"{check.change:+.1%}",
        "-" if check.allowed is None else f"{check.allowed:.1%}",
        ": ".join(filter(None, (outcome, "; ".join(str(remark) for remark in remarks if remark)))),
    ]
