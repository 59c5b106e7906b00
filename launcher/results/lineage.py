"""Which jobs are later runs of which: by `pdctl retry`, or by `--retries`. Only the later job's metadata says so."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from launcher.runtime.provenance.record import part

Metadata = Mapping[str, Any]


def key_of(metadata: Metadata) -> str:
    """Return what tells a job from others with its id, wherever its directory is moved to."""
    return " ".join(str(metadata.get(key)) for key in ("job_id", "generated_at", "job_name"))


def replaced_by(metadata: Metadata) -> list[str]:
    """Return the keys of a job's earlier runs."""
    listed = part(metadata, "pdctl").get("replaces")
    keys = list(map(str, listed)) if isinstance(listed, list) else []
    # An attempt has a copy of the metadata of the one before.
    return keys + ([key_of({**metadata, "job_id": earlier})] if (earlier := metadata.get("previous_attempt")) else [])


def age_of(metadata: Metadata) -> tuple[str, int, int, str]:
    """Return a key that sorts jobs by their launch. One launch's ids rise."""
    job_id = str(metadata.get("job_id", ""))
    return str(metadata.get("generated_at", "")), len(replaced_by(metadata)), len(job_id), job_id


def latest_runs(jobs: Mapping[str, Metadata]) -> dict[str, str]:
    """For each key of `jobs` that has a later run among them, return the key of the last."""
    following = {
        earlier: key for key in sorted(jobs, key=lambda key: age_of(jobs[key])) for earlier in replaced_by(jobs[key])
    }
    latest = {}
    for key in jobs.keys() & following.keys():
        chain = [key]
        while chain[-1] in following and following[chain[-1]] not in chain:
            chain.append(following[chain[-1]])
        latest[key] = chain[-1]
    return {key: last for key, last in latest.items() if last != key}
