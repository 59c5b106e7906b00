"""`runtime.pyz`: the part of pdctl that travels with a job, so that it needs no install and survives an upgrade."""

from __future__ import annotations

import io
import zipfile
from functools import cache
from pathlib import Path

_PARTS = (
    "files.py",
    "gpu_mask.py",
    "patience.py",
    "plan.py",
    "secrets.py",
    "sizes.py",
    "web.py",
    "runtime/**/*.py",
    "programs/**/*.py",
)
#: Each subcommand, and the module whose `main` it runs.
SUBCOMMANDS = {
    "supervise": "runtime.job",
    "survey": "runtime.survey.node",
    "vacate": "runtime.survey.vacate",
    "hold_ports": "runtime.ports.locks",
    "gpus": "programs.gpus.sampler",
    "power": "programs.gpus.power",
    "store_check": "programs.store.check",
    "store_watch": "programs.store.watch",
    **{
        name: f"programs.{package}.{name}"
        for package, names in {
            "bench": "agentperf aiperf echo empty_caches evaluate judge load metrics replay sglang_bench start_profile",
            "health": "canary last_look leak_probe open_files owners sentinel tally traffic watchdog",
            "setup": "checkout download import_images install keeper near_gpu remember_flags stage",
        }.items()
        for name in names.split()
    },
}
# Any Python can read this much, and so say that it is too old.
_MAIN = f"""\
import importlib
import os
import sys

if sys.version_info < (3, 9):
    sys.exit("pdctl needs Python 3.9 or newer here, and %s is %s" % (sys.executable, sys.version.split()[0]))
module = {SUBCOMMANDS!r}[sys.argv[1]]
if __name__ == "__main__":
    try:
        program = importlib.import_module("launcher." + module)
    except (ImportError, OSError, EOFError):
        if os.path.exists(sys.argv[0]):
            raise
        # These are Python's own words for it, by which the supervisor knows to try again.
        sys.exit("pdctl: can't open file '%s'" % sys.argv[0])
    sys.exit(program.main(sys.argv[2:]))
"""


@cache
def bundle() -> bytes:
    package = Path(__file__).parent.parent
    sources = {"__main__.py": _MAIN.encode(), "launcher/__init__.py": b""}
    for path in sorted(path for part in _PARTS for path in package.glob(part)):
        sources[path.relative_to(package.parent).as_posix()] = path.read_bytes()
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, source in sources.items():
            archive.writestr(zipfile.ZipInfo(name), source)
    return data.getvalue()
