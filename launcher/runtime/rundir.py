"""Every path of a job's output directory."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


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
    def facts(self) -> Path:
        return self.path / "facts.json"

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
