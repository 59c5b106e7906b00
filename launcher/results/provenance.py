"""What a run was measured on: the `provenance.json` of its own revision."""

import contextlib
from collections.abc import Iterator
from functools import lru_cache

from launcher.measure.point import Unreadable, read_json
from launcher.results.runs import Run
from launcher.runtime import provenance as records
from launcher.runtime.provenance import Change, Record, image_fact, model_fact, of_roles, part
from launcher.runtime.provenance.identity import mismatches
from launcher.runtime.rundir import RunDir

#: Two images may differ in hundreds of packages.
_MOST_OTHER_PACKAGES = 10


@lru_cache(maxsize=16)
def record_of(run: Run) -> Record:
    """A later benchmark has its revision's record in its own folder. Harnesses keep only the copy in `logs/`."""
    return record_in(RunDir(run.path, run.job_id))


def record_in(run: RunDir) -> Record:
    for folder in (run.path, run.logs):
        with contextlib.suppress(Unreadable):
            if records.is_readable(record := read_json(RunDir(folder, run.job_id).provenance)):
                return record
    return {}


def versions_of(run: Run) -> dict[str, str | None]:
    """Return the versions of the workers' main packages, `cuda` and `driver`. A value names roles that differ."""
    return records.versions_in(record_of(run))


def summary_of(run: Run) -> list[tuple[str, str]]:
    """Return a label and a value for all that is known."""
    return [(label, str(value)) for label, value in _summary(record_of(run)) if value]


def _summary(record: Record) -> Iterator[tuple[str, object]]:
    yield from records.versions_in(record).items()
    yield "Dynamo commit", record.get("dynamo_commit")
    yield "image", (main := image_fact(record, "name"))
    yield from ((f"image {key}", image_fact(record, key)) for key in ("digest", "fingerprint", "built"))
    others = {role: part(record, "images", role).get("name") for role in part(record, "images")}
    yield "other images", of_roles({role: name for role, name in others.items() if str(name) not in (main or "")})
    yield "model", model_fact(record, "name")
    yield from ((f"model {key}", model_fact(record, key)) for key in ("revision", "fingerprint"))
    yield "setup script", part(record, "setup_script").get("file")
    yield "cluster file", part(record, "cluster").get("file")
    yield "pdctl", record.get("pdctl")
    yield from (("identity", str(mismatch)) for mismatch in mismatches(record))


def provenance_changes(first: Run, second: Run) -> list[Change]:
    before, after = record_of(first), record_of(second)
    found = records.changes(before, after)
    shown = {change.label for change in found}
    others = [change for change in records.package_changes(before, after, "packages") if change.label not in shown]
    if len(others) > _MOST_OTHER_PACKAGES + 1:
        rest = f"{len(others) - _MOST_OTHER_PACKAGES} more packages"
        others[_MOST_OTHER_PACKAGES:] = [Change(rest, *(f"see provenance.json of {r.label}" for r in (first, second)))]
    return found + others


def provenance_gaps(first: Run, second: Run) -> list[str]:
    """Say what may differ unseen."""
    if lacking := [f"job {run.label}" for run in (first, second) if not record_of(run)]:
        return [f"No versions, image or model are recorded for {' or '.join(lacking)}, so those are not compared."]
    gaps = []
    for run in (first, second):
        record = record_of(run)
        if image_fact(record, "name") and not (image_fact(record, "digest") or image_fact(record, "fingerprint")):
            gaps.append(f"The image of job {run.label} is known only by its name.")
        if part(record, "models") and not set(records.versions_in(record)) - {"driver"}:
            gaps.append(f"The packages of job {run.label} are not known.")
    return gaps
