"""Who may read a job's files: nobody who cannot read the recipe and the cluster file that they are copies of."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from launcher.holes import refs_in
from launcher.pipeline import Topology
from launcher.plan import Plan

_ALL_BUT_OWNER = stat.S_IRWXG | stat.S_IRWXO


def closed_to(topology: Topology, plan: Plan, folder: str) -> int:
    """Return the permission bits that a directory in `folder` must not have."""
    # A server prints its arguments into its log.
    if any(ref.kind == "secret" for step in plan.steps if step.serves for ref in refs_in(step.argv)):
        return _ALL_BUT_OWNER
    bits = 0
    for source in filter(None, (topology.loaded.source, topology.site.source)):
        with contextlib.suppress(OSError, ValueError):
            bits |= _closed(Path(source.file).resolve(), Path(folder).resolve()) if os.path.isfile(source.file) else 0
    return bits


def _closed(original: Path, folder: Path) -> int:
    """The folders that are around both keep out the same people."""
    home = next(place for place in (folder, *folder.parents) if place.exists()).stat()
    group = home.st_gid if home.st_mode & stat.S_ISGID else os.getegid()
    gates = [(original, stat.S_IRGRP, stat.S_IROTH)]
    gates += [(top, stat.S_IXGRP, stat.S_IXOTH) for top in original.parents if not folder.is_relative_to(top)]
    bits = 0
    for path, for_group, for_others in gates:
        info = path.stat()
        bits |= 0 if info.st_mode & for_others else stat.S_IRWXO
        bits |= 0 if info.st_mode & (for_group if info.st_gid == group else for_others) else stat.S_IRWXG
    return bits
