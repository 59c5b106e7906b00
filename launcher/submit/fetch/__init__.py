"""`pdctl fetch`: imports images and downloads models before a job holds any GPU.

The login node works out what is missing, a small job fetches it and reports back, and the login node then writes a
record of it (see `launcher.recipe.fetched`). A fetch that is killed therefore leaves no record.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from launcher.diagnostics import Diagnostic
from launcher.files import write_whole
from launcher.recipe.fetched import Fetched, FetchedImage, FetchedModel


@dataclass(frozen=True)
class FetchOutcome:
    kind: Literal["image", "model"]
    name: str
    status: Literal["fetched", "cached", "skipped", "failed"]
    path: str | None = None
    #: An image's `arch` and `digest`, or a model's `revision` and `commit`.
    details: dict[str, str] = field(default_factory=dict)
    #: Why it was skipped, or failed.
    diagnostic: Diagnostic | None = None


def keep(cache: Fetched, record: FetchedImage | FetchedModel) -> None:
    """Write a record, in the place of any earlier one of the same name. Raises OSError."""
    key = [record.nodes] if isinstance(record, FetchedImage) else [record.revision, record.hub]
    stem = hashlib.sha256(json.dumps([record.name, *key]).encode()).hexdigest()[:32]
    write_whole(Path(cache.records, f"{stem}.json"), msgspec.json.encode(record) + b"\n")
