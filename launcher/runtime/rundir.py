"""Every path of a job's output directory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from launcher.plan import Plan, dumps
from launcher.runtime.events import read_events


@dataclass(frozen=True)
class RunDir:
    """`<output root>/<job id>`, laid out as srtctl's is, with pdctl's own files added."""

    path: Path
    job_id: str

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def bundle(self) -> Path:
        return self.path / "runtime.pyz"

    @property
    def script(self) -> Path:
        return self.path / "sbatch_script.sh"

    @property
    def metadata(self) -> Path:
        return self.path / f"{self.job_id}.json"

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def cancel_request(self) -> Path:
        """An empty file that tells a cancellation by pdctl from one by Slurm."""
        return self.path / "cancel_requested"

    @property
    def facts(self) -> Path:
        return self.path / "facts.json"

    @property
    def control(self) -> Path:
        """Where the job's owner leaves requests for it."""
        return self.path / "control"

    @property
    def in_use(self) -> Path:
        """A kept job is not idle while this file's time moves."""
        return self.control / "in-use"

    @property
    def secret_digests(self) -> Path:
        return self.control / "secrets"

    def revision(self, number: int) -> RunDir:
        """Return the directory that has the Plan and the recipe of one revision. The launch is the first."""
        return self if number == 1 else RunDir(self.path / "revisions" / str(number), self.job_id)

    def benchmark(self, number: int) -> RunDir:
        """Return the directory of a benchmark that did not run in `logs/`. It is laid out as a job's is."""
        return RunDir(self.path / "benchmarks" / str(number), self.job_id)

    @property
    def lock_file(self) -> Path:
        return self.path / "recipe.lock.yaml"

    @property
    def provenance(self) -> Path:
        return self.path / "provenance.json"

    @property
    def cluster_file(self) -> Path:
        """A copy of the cluster file. Under the usual name, commands that are run in this directory would find it."""
        return self.path / "cluster.yaml"

    @property
    def surveys(self) -> Path:
        """What each node reported of itself. It is under `logs/`, which containers can write to."""
        return self.logs / "survey"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def job_log(self) -> Path:
        return self.logs / f"sweep_{self.job_id}.log"

    def fill(self, plan: Plan, bundle: bytes, inputs: Mapping[str, bytes]) -> None:
        """Write what a job needs into its empty directory. `inputs` are the files that say what it was made from."""
        self.logs.mkdir()
        self.job_log.touch()
        self.bundle.write_bytes(bundle)
        self.plan.write_text(dumps(plan), encoding="utf-8")
        # Harnesses archive logs/ alone, and expect it to say what ran.
        for folder in (self.path, self.logs):
            for name, data in inputs.items():
                (folder / name).write_bytes(data)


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
    for path in (run.benchmark(2).path.parent, run.revision(2).path.parent, run.control):
        if path.exists():
            path.rename(target / path.name)
