"""The flags that `pdctl record-flags` has recorded for a site's own images."""

from __future__ import annotations

import os
import re
import zlib

import msgspec

from launcher.checks.flags.catalogue import Catalogue, Stored
from launcher.diagnostics import refusal
from launcher.engines.base import FlagSource
from launcher.recipe.cluster import NO_CONTAINER, Site

_MAX_BYTES = 100 << 20


def record_path(site: Site, engine: str, image: str) -> str:
    """Return where the flags of an image are kept. An alias and its image share one record."""
    name = site.image(image) or NO_CONTAINER
    readable = re.sub(r"[^A-Za-z0-9.]+", "-", name)[-60:].strip("-.")
    digest = f"{zlib.crc32(name.encode(errors='replace')):08x}"
    return os.path.join(site.configs, "flags", f"{engine}-{readable}-{digest}.json")


class FlagRecords:
    """Reads each record once, however many topologies ask."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._records: dict[tuple[str, str], Catalogue | None] = {}

    def get(self, source: FlagSource, image: str) -> Catalogue | None:
        """Raises Refusal if the record is damaged."""
        if (source.name, image) not in self._records:
            self._records[source.name, image] = _read(record_path(self._site, source.name, image), source)
        return self._records[source.name, image]


def _read(path: str, source: FlagSource) -> Catalogue | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            stored = msgspec.json.decode(file.read(_MAX_BYTES), type=Stored)
        if len(stored.releases) != 1:
            raise ValueError("it must name one release")
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        message = f"this record of flags cannot be read: {error}"
        fix = "run pdctl record-flags on the image again, or delete this file"
        raise refusal("flag-record", message, fix, path, 1) from None
    return Catalogue(source, stored)
