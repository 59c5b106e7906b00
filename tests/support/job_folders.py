"""An output folder of jobs that have ended, and `pdctl` in this process, with no Slurm."""

import json
import time

from launcher.cli import main
from tests.results.outputs import pdctl_job, put
from tests.support.command import Done

OUT_OF_MEMORY = {"kind": "gpu_memory_exhausted", "message": "decode-0 ran out of memory", "fix": "lower its fraction"}


def in_process(capsys, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", str(folder / "bin"))
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / ".state"))
    for name in ("SRTSLURM_CONFIG", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)

    def run(*words, status=0):
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
        done = Done(code, *capsys.readouterr())
        assert code == status, done
        return done

    return run


def job(root, number, name="a", results=(), state="succeeded", cause=None, events=(), ago=3600, **metadata):
    """Write a job that ran for 13 minutes until `ago` seconds ago. With no `state` it has not recorded an end."""
    start = time.time() - ago - 780
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(start))
    folder = pdctl_job(root / "outputs", number, name, results, generated_at=when, **metadata)
    record = [{"event": "job_started", "nodes": ["n1"]}, {"event": "serving"}, *events]
    end = [{"time": start + 780, "event": "ended", "state": "failed" if cause else state, "cause": cause}]
    put(folder / "events.jsonl", [{"time": start, **event} for event in record] + end * bool(state))
    return folder


def amend(folder, **changes):
    path = folder / f"{folder.name}.json"
    put(path, json.loads(path.read_text()) | changes)
