"""Every path of a job's output directory."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from launcher.files import close
from launcher.plan import Plan
from launcher.plan_file import dumps
from launcher.runtime.events import read_events
from launcher.steps import BUNDLE
from launcher.values import Value


class _Path:
    """A path in the directory. `{}` stands for the job's id."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, run: RunDir, owner: object) -> Path:
        return run.path / self._name.format(run.job_id)


class RunDir(Value):
    """`<output root>/<job id>`, laid out as srtctl's is, with pdctl's own files added."""

    path: Path
    job_id: str

    plan, bundle, script = _Path("plan.json"), _Path(BUNDLE), _Path("sbatch_script.sh")
    config, lock_file, metadata = _Path("config.yaml"), _Path("recipe.lock.yaml"), _Path("{}.json")
    #: A copy of the cluster file. Under the usual name, commands that are run in this directory would find it.
    cluster_file = _Path("cluster.yaml")
    events, facts, provenance = _Path("events.jsonl"), _Path("facts.json"), _Path("provenance.json")
    #: An empty file that tells a cancellation by pdctl from one by Slurm.
    cancel_request = _Path("cancel_requested")
    #: Where the job's owner leaves requests for it. A kept job is not idle while the time of `in_use` moves.
    control, in_use, secret_digests = _Path("control"), _Path("control/in-use"), _Path("control/secrets")
    logs, job_log = _Path("logs"), _Path("logs/sweep_{}.log")
    #: What each node reported of itself. It is under `logs/`, which containers can write to.
    surveys = _Path("logs/survey")

    def revision(self, number: int) -> RunDir:
        """Return the directory that has the Plan and the recipe of one revision. The launch is the first."""
        return self if number == 1 else RunDir(self.path / "revisions" / str(number), self.job_id)

    def benchmark(self, number: int) -> RunDir:
        """Return the directory of a benchmark that did not run in `logs/`. It is laid out as a job's is."""
        return RunDir(self.path / "benchmarks" / str(number), self.job_id)

    def fill(self, plan: Plan, bundle: bytes, inputs: Mapping[str, bytes]) -> None:
        """Write what a job needs into its empty directory. `inputs` are the files that say what it was made from."""
        close(self.path, plan.closed_to)
        self.logs.mkdir()
        self.job_log.touch()
        self.bundle.write_bytes(bundle)
        self.plan.write_text(dumps(plan), encoding="utf-8")
        # Harnesses archive logs/ alone, and expect it to say what ran.
        for folder in (self.path, self.logs):
            for name, data in inputs.items():
                (folder / name).write_bytes(data)
                close(folder / name, plan.closed_to)
        close(self.plan, plan.closed_to)


def set_aside_earlier_attempt(run: RunDir) -> None:
    """After a requeue, move the last logs and results to `attempts/<n>/`. The job's own log goes on."""
    earlier = sum(event["event"] == "job_started" for event in read_events(run.events))
    if not earlier:
        return
    target = run.path / "attempts" / str(earlier)
    target.mkdir(parents=True, exist_ok=True)
    for path in run.logs.iterdir():
        if path != run.job_log:
            path.rename(target / path.name)
    # The files that `fill` put in both places say what this attempt runs too.
    for path in run.path.iterdir():
        if path.is_file() and (target / path.name).is_file():
            shutil.copyfile(path, run.logs / path.name)
    for path in (run.benchmark(2).path.parent, run.revision(2).path.parent, run.control):
        if path.exists():
            path.rename(target / path.name)
