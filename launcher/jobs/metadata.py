"""`<job id>.json`: what tells a job from others, and which jobs are its later runs, by `retry` or by `--retries`."""

import contextlib
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.measure.point import Unreadable, number, read_json
from launcher.runtime.provenance import part

Metadata = Mapping[str, Any]
#: Slurm's ids, those of runs in an allocation, and those of local runs.
JOB_ID_FORM = re.compile(r"(local-|[0-9]+-)?[0-9][0-9_+]*")


def key_of(metadata: Metadata) -> str:
    """Return what tells a job from others with its id, wherever its directory is moved to."""
    return " ".join(str(metadata.get(key)) for key in ("job_id", "generated_at", "job_name"))


def replaced_by(metadata: Metadata) -> list[str]:
    """Return the keys of a job's earlier runs."""
    listed = part(metadata, "pdctl").get("replaces")
    keys = list(map(str, listed)) if isinstance(listed, list) else []
    # An attempt has a copy of the metadata of the one before.
    return keys + ([key_of({**metadata, "job_id": earlier})] if (earlier := metadata.get("previous_attempt")) else [])


def age_of(metadata: Metadata, spans: Sequence[Sequence[float]] = ()) -> tuple[float, int, int, str]:
    """Return a key that sorts jobs by their launch. One launch's ids rise.

    Earlier releases and srtctl have only `generated_at`, in a time zone that is not known. So for those the job's start
    is used, if its `spans` are given.
    """
    job_id = str(metadata.get("job_id", ""))
    launched = number(part(metadata, "pdctl").get("launched_at")) or (spans[0][0] if spans else 0.0)
    with contextlib.suppress(ValueError, OverflowError):
        launched = launched or time.mktime(time.strptime(str(metadata.get("generated_at")), "%Y-%m-%d %H:%M:%S"))
    return launched, len(replaced_by(metadata)), len(job_id), job_id


def latest_runs(jobs: Mapping[str, Metadata]) -> dict[str, str]:
    """For each key of `jobs` that has a later run among them, return the key of the last."""
    by_age = sorted(jobs, key=lambda key: age_of(jobs[key]))
    following = {earlier: key for key in by_age for earlier in replaced_by(jobs[key])}
    latest = {}
    for key in jobs.keys() & following.keys():
        chain = [key]
        while chain[-1] in following and following[chain[-1]] not in chain:
            chain.append(following[chain[-1]])
        latest[key] = chain[-1]
    return {key: last for key, last in latest.items() if last != key}


def read_metadata(path: Path) -> dict[str, Any] | None:
    with contextlib.suppress(Unreadable):
        return read_json(path)
    return None


def is_same_job(one: Metadata, other: Metadata) -> bool:
    return key_of(one) == key_of(other) and one.get("pdctl") == other.get("pdctl")


def mark_in(metadata: Metadata) -> str | None:
    return part(metadata, "pdctl").get("mark")


def metadata_in(folder: Path) -> dict[str, Any]:
    """Return that of the job in a folder, which may have been renamed or copied. srtctl's will do too."""
    with contextlib.suppress(OSError, ValueError):
        for path in (folder / f"{folder.name}.json", *sorted(folder.glob("*[0-9].json"))):
            if JOB_ID_FORM.fullmatch(path.stem) and "job_id" in (metadata := read_metadata(path) or {}):
                return {**metadata, "job_id": path.stem}
    return {}


def tags_in(metadata: Mapping[str, Any]) -> tuple[str, ...]:
    tags = metadata.get("tags")
    return tuple(map(str, tags)) if isinstance(tags, list) else ()
