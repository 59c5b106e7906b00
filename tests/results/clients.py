"""Runs a job's clients from the bundle, as a node does: with no installed package at all."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from launcher.step_io import REPORT_PREFIX
from launcher.submit.bundle import bundle
from tests.results.outputs import put
from tests.support.command import printed


@dataclass
class Ran:
    status: int
    out: str
    logs: Path

    def reports(self, event):
        lines = [line.removeprefix(REPORT_PREFIX) for line in self.out.splitlines() if line.startswith(REPORT_PREFIX)]
        return [report for report in map(json.loads, lines) if report["event"] == event]

    @property
    def results(self):
        found = [json.loads(path.read_text()) for path in self.logs.glob("*/*results_concurrency_*.json")]
        return sorted(found, key=lambda result: result["max_concurrency"])


def command(folder, name, *args, python=(sys.executable, "-S")):
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    (folder / "runtime.pyz").write_bytes(bundle())
    return [*map(str, python), str(folder / "runtime.pyz"), name, *map(str, args)]


def run(folder, name, *args, env=None, **options):
    environ = {**os.environ, "PYTHONPATH": "", "HF_HUB_OFFLINE": "1", **{k: str(v) for k, v in (env or {}).items()}}
    words = command(folder, name, *args, **options)
    done = subprocess.run(words, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=400)
    printed.append(done.stdout)
    assert done.returncode == 0 or REPORT_PREFIX in done.stdout, done.stdout
    return Ran(done.returncode, done.stdout, folder / "logs")


def measure(folder, name, url, *args, tokenizer="/nonexistent", **options):
    common = [f"--url={url}", "--model=m", f"--tokenizer={tokenizer}", "--suffix=gpus_12_ctx_4_gen_8"]
    return run(folder, name, *common, f"--results={folder}/logs/isl_osl", *args, **options)


def load(folder, url, *args, levels="4", **options):
    return measure(folder, "load", url, "--isl=100", "--osl=10", f"--concurrencies={levels}", *args, **options)


def stand_in(folder, name, script):
    """Write a script that stands in for a tool, and return the variables under which it is found."""
    put(folder / "bin" / name, f"#!{sys.executable}\nimport json, os, sys\n{script}\n").chmod(0o755)
    return {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


def writes(flag, name, value):
    """Return a script that writes a file into the folder that its `flag` names."""
    folder = f"folder = next(w.partition('=')[2] for w in sys.argv if w.startswith('{flag}='))"
    path = f"path = folder + '/{name}'\nos.makedirs(os.path.dirname(path), exist_ok=True)"
    return f"{folder}\n{path}\njson.dump({value}, open(path, 'w'))"


def exports(more=None, **figures):
    figures = {"output_token_throughput": figures.get("total_osl", 0)} | figures
    export = {name: {"avg": value} for name, value in figures.items()} | (more or {})
    return writes("--artifact-dir", "profile_export_aiperf.json", export)
