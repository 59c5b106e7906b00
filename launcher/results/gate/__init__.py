"""`report --baseline`: holds jobs against earlier ones with the same names, says what differed, and passes or fails."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from launcher.diagnostics import Diagnostic, plural
from launcher.jobs.find import Filter
from launcher.measure.limits import Limits
from launcher.measure.point import WorkloadKey
from launcher.results.collect import Collected, collect
from launcher.results.compare import Difference, differences
from launcher.results.gate.checks import FAILING, Check, Rules, Tolerance
from launcher.results.gate.matching import Pair, apart, of_last_launches, pairs
from launcher.results.ranking import Report, make_report, what_differs
from launcher.results.rows import Table
from launcher.results.selection import Chosen, choose_runs, no_results, skipped
from launcher.values import Value

_NAMES_SHOWN = 3
_NOT_PRINTED = ("baseline_run", "run", "kind", "error")


class Gate(Value):
    tolerance: Tolerance | None
    checks: Sequence[Check]
    #: Each difference, with the names of the jobs that have it. Those of provenance come first.
    differences: dict[Difference, list[str]]
    notes: Sequence[str]

    @property
    def compared(self) -> int:
        return sum(check.outcome in ("ok", "worse", "compared") for check in self.checks)

    @property
    def failures(self) -> Counter[str]:
        return Counter(check.outcome for check in self.checks if check.outcome in FAILING)

    @property
    def has_passed(self) -> bool | None:
        """With no tolerance, nothing is judged."""
        return bool(self.compared and not self.failures) if self.tolerance else None

    @property
    def sentence(self) -> str:
        compared = f"{plural(self.compared, 'figure')} compared" if self.compared else "nothing matched the baseline"
        counts = [compared, *(f"{count:,} {outcome}" for outcome, count in self.failures.items())]
        if not self.tolerance:
            return f"Against the baseline: {', '.join(counts)}. Add --fail-if-worse 3% to fail on a regression."
        return f"The gate {'passed' if self.has_passed else 'FAILED'} at {self.tolerance}: {', '.join(counts)}."

    @property
    def failing_table(self) -> Table:
        return _table_of("What failed", [check for check in self.checks if check.outcome in FAILING])

    def records(self) -> Iterator[dict[str, Any]]:
        """Yield what `--json` prints. The verdict is last."""
        for difference, names in self.differences.items():
            fields = {"key": difference.key, "baseline": difference.first, "current": difference.second}
            yield {"kind": "setting", **fields, "provenance": difference.provenance, "names": names}
        for check in self.checks:
            fields = {key: value for key, value in vars(check).items() if key not in _NOT_PRINTED}
            jobs = {
                "baseline_job": check.baseline_run and check.baseline_run.label,
                "job": check.run and check.run.label,
            }
            yield {"kind": "check", **fields, **jobs}
        counts = {outcome: self.failures[outcome] for outcome in FAILING}
        yield {"kind": "gate", "passed": self.has_passed, "compared": self.compared, **counts, "notes": self.notes}


def hold_against(baseline: Collected, current: Collected, rules: Rules, notes: Sequence[str] = ()) -> Gate:
    paired = list(pairs(baseline, current))
    checks = [check for pair in paired for check in rules.checks_of(pair)]
    figures = sum(bool(check.error) for check in checks)
    checks = [rules.judged(check, figures) for check in checks]
    checks += _of_unsound_jobs(checks)
    checks += [Check(path.name, "", "invalid", reason=f"{path} was skipped: {why}") for path, why in current.skipped]
    found: dict[Difference, list[str]] = {}
    notes = [*notes, *_of_unlike_work(paired)]
    for before, now in dict.fromkeys((check.baseline_run, check.run) for check in checks):
        if before and now:
            own, remarks = differences(before, now)
            notes += remarks
            # A baseline is mostly in another output folder.
            for difference in (one for one in own if one.key != "sbatch --output"):
                found[difference] = list(dict.fromkeys([*found.get(difference, ()), now.name]))
    in_order = sorted(found, key=lambda difference: not difference.provenance)
    return Gate(rules.tolerance, checks, {key: found[key] for key in in_order}, list(dict.fromkeys(notes)))


def _of_unsound_jobs(checks: Sequence[Check]) -> Iterator[Check]:
    """A job can fail after its last point, as when a worker turns out to have been stuck. So it must have ended."""
    explained = {check.run for check in checks if check.outcome in FAILING and check.outcome != "worse"}
    for run in dict.fromkeys(check.run for check in checks if check.run and check.run not in explained):
        state, cause = run.verdict
        if state == "failed":
            yield Check(run.name, "", "invalid", run=run, reason=f"the job failed: {cause}")
        elif state in ("unfinished", "cancelled"):
            yield Check(run.name, "", "missing", run=run, reason=f"the job is {state}")


def _of_unlike_work(paired: Sequence[Pair]) -> Iterator[str]:
    """Say why a current job is not compared with the baseline's of its name."""
    new = {(pair.subject.name, pair.subject.workload): pair.subject for pair in paired if not pair.baseline.runs}
    for old in (pair.subject for pair in paired if not pair.current.runs):
        now = new.get((old.name, old.workload), old)
        if now.marks != old.marks:
            kinds = [" and ".join(subject.marks) or "ordinary" for subject in (old, now)]
            yield f"{old.name} is not compared: the baseline's run is {kinds[0]}, and the current one {kinds[1]}."
        elif now != old:
            keys = [WorkloadKey("", subject.traffic) for subject in (old, now)]
            sent = [what_differs(key, keys) or "no such setting" for key in keys]
            yield f"{old.name} is not compared: the baseline's traffic has {sent[0]}, and the current one {sent[1]}."


def tables_of(gate: Gate) -> Iterator[Table]:
    if gate.differences:
        rows = [[d.key, d.first or "-", d.second or "-", _few(names)] for d, names in gate.differences.items()]
        yield Table("What differed from the baseline", ["what differed", "baseline", "current", "in"], rows)
    if gate.checks:
        yield _table_of("Against the baseline", gate.checks)


def _table_of(title: str, checks: Sequence[Check]) -> Table:
    headings = ["name", "jobs", "point", "figure", "baseline>", "current>", "change>", "allowed>", "outcome"]
    failing = {row for row, check in enumerate(checks) if check.outcome in FAILING}
    return Table(title, headings, [_cells(check) for check in checks], failing)


def _few(names: list[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def _cells(check: Check) -> list[str]:
    is_time = str(check.metric).endswith(("ttft", "tpot", "e2el"))
    scale, spec = (1000, ",.2f") if is_time else (1, ".4f" if check.metric == "score" else ",.1f")
    level = check.concurrency and f"conc {check.concurrency}"
    which = f"rollout {check.rollout}" if check.rollout is not None else level
    is_repeated = max(check.baseline_repeats or 0, check.repeats or 0) > 1
    counted = "answers" if check.metric == "score" else "runs"
    remarks = (check.reason, is_repeated and f"of {check.baseline_repeats or '?'} and {check.repeats or '?'} {counted}")
    passing = "" if check.outcome == "compared" else check.outcome
    outcome = check.outcome.upper() if check.outcome in FAILING else passing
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


def gated(
    chosen: Chosen, baseline: Sequence[Path], tolerance: Tolerance | None, limits: Limits, together: bool = False
) -> tuple[Report, Gate, list[Diagnostic]]:
    """Return the current jobs' report, the gate, and warnings of skipped files. Raises Refusal."""

    runs, earlier = apart(chosen, choose_runs(baseline, Filter()))
    # A job that the user has filtered out is not missing.
    of_baseline = {run.logs for run in earlier}
    left_out = {run.name for run in chosen.unwanted if run.logs not in of_baseline} - {run.name for run in runs}
    before = collect([run for run in earlier if run.name not in left_out])
    if not (before.points or before.scores or left_out):
        raise no_results(baseline)
    report = make_report(last := of_last_launches(runs), limits, together)
    notes = [] if runs else [f"There is no current job in {', '.join(map(str, chosen.paths))}, beside the baseline's."]
    if superseded := [run.label for run in set(runs) - set(last)]:
        notes.append(f"Later jobs with the same names take the place of: {', '.join(sorted(superseded))}.")
    gate = hold_against(before, report.found, Rules(tolerance, limits), notes)
    return report, gate, skipped(before) + skipped(report.found)
