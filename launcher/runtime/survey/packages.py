"""Lists the packages of a role. Its first process runs this, since a setup script may change them.

packages FOLDER ROLE
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import sys
from collections.abc import Mapping, Sequence

from launcher.runtime.survey.sysfs import names

PACKAGES_VERSION = 1
_SECONDS = 60
#: A package's name and version come first, and its whole README may follow.
_HEADER_BYTES = 8192


def main(argv: list[str]) -> int:
    # A worker waits for this, so it must end even if a folder on its path hangs.
    signal.alarm(_SECONDS)
    found = {"version": PACKAGES_VERSION, "packages": installed(sys.path, os.environ)}
    with open(os.path.join(argv[0], f"{argv[1]}.packages.json"), "w", encoding="utf-8") as file:
        json.dump(found, file, indent=1)
    return 0


def canonical(name: str) -> str:
    """Return a package's name as pip compares it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(path: Sequence[str], environ: Mapping[str, str]) -> dict[str, str | None]:
    """Return the version of each package on an import path, and as `cuda` or `rocm` what torch was built for."""
    found: dict[str, str | None] = {}
    for folder in reversed(path):
        found.update(_in_folder(folder))
    built = next(filter(None, (_start_of(os.path.join(folder, "torch", "version.py")) for folder in path)), "")
    toolkits = dict(re.findall(r"""^(cuda|hip)\b[^=\n]*= *['"]([^'"\n]+)""", built, re.MULTILINE))
    # NVIDIA's images name their toolkit in this variable.
    found["cuda"] = toolkits.get("cuda") or environ.get("CUDA_VERSION") or None
    if "hip" in toolkits:
        found["rocm"] = toolkits["hip"]
    return dict(sorted(found.items()))


def _in_folder(folder: str) -> dict[str, str]:
    """An upgrade may leave the earlier version's metadata behind, so the newest counts."""
    found = []
    for name in names(folder):
        if name.endswith((".dist-info", ".egg-info")):
            entry = os.path.join(folder, name)
            file = os.path.join(entry, "METADATA" if name.endswith(".dist-info") else "PKG-INFO")
            file = file if os.path.isdir(entry) else entry
            fields = dict(reversed(re.findall(r"^(Name|Version): *(\S+)", _start_of(file), re.MULTILINE)))
            with contextlib.suppress(KeyError, OSError):
                found.append((os.stat(file).st_mtime, canonical(fields["Name"]), fields["Version"]))
    return {name: version for _, name, version in sorted(found)}


def _start_of(file: str) -> str:
    try:
        with open(file, "rb") as stream:
            return stream.read(_HEADER_BYTES).decode(errors="replace")
    except OSError:
        return ""
