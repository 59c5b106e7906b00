"""`runtime.pyz`: the part of pdctl that travels with a job, so that it needs no install and survives an upgrade."""

import io
import marshal
import zipfile
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType

from launcher.steps import BUNDLE

#: The modules at the top of the package that run on nodes, and the folders.
_MODULES = "durations files holes plan plan_file secrets sizes step_io steps tail values web"
_PARTS = (*(f"{name}.py" for name in _MODULES.split()), "measure/**/*.py", "programs/**/*.py", "runtime/**/*.py")
#: Each subcommand, and the module whose `main` it runs.
SUBCOMMANDS = {
    "supervise": "runtime.job",
    "survey": "runtime.survey.node",
    "packages": "runtime.survey.packages",
    "reach": "programs.store.reach",
    "vacate": "runtime.survey.vacate",
    "hold_ports": "runtime.port_locks",
    "deputy": "runtime.deputy",
    "link_test": "runtime.links.leader",
    "link_agent": "runtime.links.agent",
    "link_doctor": "runtime.links.doctor",
    "port_watch": "runtime.links.watch",
    "gpus": "programs.gpus.sampler",
    "power": "programs.gpus.power",
    "store_check": "programs.store.check",
    "store_watch": "programs.store.watch",
    "sessions": "programs.bench.sessions.client",
    "agentx": "programs.bench.agentx.client",
    "agentx_prepare": "programs.bench.agentx.prepare",
    **{
        name: f"programs.{package}.{name}"
        for package, names in {
            "bench": "agentperf aiperf echo empty_caches evaluate judge load metrics replay sglang_bench start_profile",
            "health": "canary last_look leak_probe open_files owners reroute sentinel tally traffic watchdog",
            "setup": "checkout download import_images install keeper near_gpu remember_flags stage",
        }.items()
        for name in names.split()
    },
}
# Any Python can read this much, and so say that it is too old.
_MAIN = f"""\
import gc
import importlib
import os
import sys

if sys.version_info < (3, 9):
    sys.exit("pdctl needs Python 3.9 or newer here, and %s is %s" % (sys.executable, sys.version.split()[0]))
module = {SUBCOMMANDS!r}[sys.argv[1]]
if __name__ == "__main__":
    gc.disable()
    try:
        program = importlib.import_module("launcher." + module)
    except (ImportError, OSError, EOFError):
        if os.path.exists(sys.argv[0]):
            raise
        # These are Python's own words for it, by which the supervisor knows to try again.
        sys.exit("pdctl: can't open file '%s'" % sys.argv[0])
    gc.freeze()
    gc.enable()
    sys.exit(program.main(sys.argv[2:]))
"""
#: The header of a `.pyc` file that is not checked against its source (PEP 552). Another Python passes over the file.
_BYTECODE_HEADER = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


@cache
def bundle(with_bytecode: bool = True) -> bytes:
    """Python caches nothing that it compiles from a zip, so without bytecode each step of a job would compile anew.

    Only a bundle without it is the same, byte for byte, each time that it is made.
    """
    package = Path(__file__).parent.parent
    members = {"__main__.py": _MAIN.encode(), "launcher/__init__.py": b""}
    for path in sorted(path for part in _PARTS for path in package.glob(part)):
        name = path.relative_to(package.parent).as_posix()
        members[name] = path.read_bytes()
        # This reads the installed package's own bytecode, if that is up to date.
        if with_bytecode and (compiled := SourceFileLoader(name, str(path)).get_code(name)):
            members[f"{name}c"] = _BYTECODE_HEADER + marshal.dumps(_from_file(compiled, f"{BUNDLE}/{name}"))
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)
    return data.getvalue()


def _from_file(compiled: CodeType, file: str) -> CodeType:
    """A traceback must name the job's copy of a file, since the installed one may have been upgraded."""
    constants = tuple(_from_file(item, file) if isinstance(item, CodeType) else item for item in compiled.co_consts)
    return compiled.replace(co_filename=file, co_consts=constants)
