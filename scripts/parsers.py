"""Loads the argument parsers of any release of an engine, and of Dynamo's worker for it, on a machine with no GPU.

    parsers.py unpack WORK    unpack the releases that the tests give our commands to

Each release runs on the torch and transformers of the environment that scripts/sglang-env builds, not on its own pins.
What it imports beyond those is replaced by an empty stand-in, since only its parser is wanted.
"""

import argparse
import functools
import gc
import importlib.abc
import importlib.machinery
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
import types
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

REPO = Path(__file__).resolve().parents[1]
#: The releases that the tests give our commands to: an old and the newest of each engine, each with a Dynamo.
TESTED = (
    ("sglang", "0.5.8.post1", "0.8.0"),
    ("sglang", "1.0.1", "1.6.1"),
    ("vllm", "0.23.0", "1.3.1"),
    ("vllm", "0.36.0", "1.6.1"),
)
#: What the releases import and the environment lacks: the real package if the parser needs it, or else a stand-in.
NEEDS = {"vllm": "cachetools==6.2.0 cloudpickle==3.1.1 py-cpuinfo==9.0.0 openai==2.30.0"}
ABSENT = {
    "ai-dynamo": "dynamo.llm dynamo.runtime",
    "vllm": "cbor2 diskcache ijson llguidance lmformatenforcer mistral_common model_hosting_container_standards",
}
PLATFORMS = [f"--platform=manylinux{tag}_x86_64" for tag in ("1", "_2_24", "_2_28", "_2_31", "_2_34", "_2_35")]
#: Most of a wheel is compiled code, kernels' tuned settings and other projects' headers.
_UNWANTED = r"\.(so|cubin)$|/vllm-rs$|/(configs|third_party)/(?!.*\.py$)"
_MARK = "@answer "


def pins(engine, version=None, dynamo=None):
    """Return the packages to put before the environment's own, which has any release that is not given."""
    named = [f"{name}=={release}" for name, release in ((engine, version), ("ai-dynamo", dynamo)) if release]
    return named + (NEEDS.get(engine, "").split() if version else [])


def folder_of(work, pin):
    return work / pin.replace("==", "-")


def unpacked(work, pin):
    """Return the folder that has a release's Python code."""
    folder = folder_of(work, pin)
    if not folder.exists():
        work.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=work) as scratch:
            pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:", *PLATFORMS]
            subprocess.run([*pip, "--python-version=3.12", "-d", scratch, pin], check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                wanted = [name for name in wheel.namelist() if not re.search(_UNWANTED, name)]
                wheel.extractall(Path(scratch, "code"), wanted)
            Path(scratch, "code").rename(folder)
    return folder


def ask(python, folders, question, engine, *more):
    """Return the answer of one of QUESTIONS, from a new process of `python` that has `folders` first on its path."""
    path = os.pathsep.join(map(str, [*folders, REPO / "tests" / "lab" / "cpu-shim"]))
    variables = os.environ | {"PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
    command, given = [python, "-P", __file__, question, engine], json.dumps(more)
    done = subprocess.run(command, input=given, env=variables, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{question} of {engine} in {path}:\n{done.stderr[-2500:]}")
    return json.loads(done.stdout.rpartition(_MARK)[2].splitlines()[0])


# What follows runs in that process.


class Anything(type):
    """A class that has every attribute."""

    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return mock.MagicMock()


class StandIn(types.ModuleType):
    __path__ = ()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything(name, (Exception,), {}) if name[0].isupper() and not name.isupper() else mock.MagicMock()


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, names):
        self.names = tuple(f"{name}." for name in names)

    def find_spec(self, name, path, target=None):
        return importlib.machinery.ModuleSpec(name, self) if f"{name}.".startswith(self.names) else None

    def create_module(self, spec):
        return StandIn(spec.name)

    def exec_module(self, module):
        pass


def _probe(absent):
    """Return the probe that jobs run in an image, once a release can be imported here."""
    gc.disable()
    sys.meta_path.insert(0, StandIns(absent))
    spec = importlib.util.spec_from_file_location("probe", REPO / "launcher" / "programs" / "setup" / "flag_probe.py")
    probe = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(probe)
    return probe


def _probe_of(engine):
    import transformers

    # Old releases register model types that this transformers has by now.
    transformers.AutoConfig.register = lambda *args, **options: None
    return _probe(ABSENT.get(engine, "").split())


def record(engine):
    """Return a release's flags. Those of vLLM's that are not its engine's are `server_only`: Dynamo lacks them."""
    probe = _probe_of(engine)
    found = probe.record(engine, True)
    if engine == "vllm":
        from vllm.engine.arg_utils import AsyncEngineArgs, FlexibleArgumentParser

        own = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())._option_string_actions
        names = {name for flag in found["flags"] for name in flag["names"]}
        found["server_only"] = sorted(names - {name.lstrip("-") for name in own})
    return found


def worker_flags(engine):
    """Return the flags that Dynamo's worker adds to its engine's, by giving it an engine that has none."""
    probe = _probe([engine, *ABSENT["ai-dynamo"].split()])
    for name in ("vllm.utils", "vllm.utils.argparse_utils", "vllm.engine.arg_utils") if engine == "vllm" else ():
        module = importlib.import_module(name)
        module.FlexibleArgumentParser = argparse.ArgumentParser
        module.AsyncEngineArgs = Anything("Args", (), {"add_cli_args": lambda parser, **_: parser})
    return probe._flags(probe.caught_parser(f"dynamo.{engine}.args", "parse_args"))


def refusals(engine, commands):
    """Return why each command's parser refuses it, or "". A command is a module or `vllm`, and then its arguments."""
    probe = _probe_of(engine)
    # Building vLLM's also gives it a platform, which Dynamo's worker needs.
    server = getattr(probe, f"{engine}_parser")()
    setattr(probe, f"{engine}_parser", lambda: server)
    return [probe.complaint_about(command) for command in commands]


QUESTIONS = {question.__name__: question for question in (record, worker_flags, refusals)}

if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "unpack":
        wanted = {pin for release in TESTED for pin in pins(*release)}
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(functools.partial(unpacked, Path(sys.argv[2])), wanted))
    elif len(sys.argv) == 3 and sys.argv[1] in QUESTIONS:
        print("\n" + _MARK + json.dumps(QUESTIONS[sys.argv[1]](sys.argv[2], *json.load(sys.stdin))), flush=True)
        # Tearing down torch takes a second.
        os._exit(0)
    else:
        sys.exit(__doc__)
