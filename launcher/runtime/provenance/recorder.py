"""Completes a job's provenance on its nodes, once for each revision, and says what has drifted.

The Plan brings what the login node knew. An image or a model may be replaced while the job is queued, so they are
identified again. Packages are listed by each role's first process, in its own step, after whatever installs any.
"""

from __future__ import annotations

import contextlib
import json
import re
import shlex
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

from launcher.files import look_again, write_whole
from launcher.plan import Plan
from launcher.runtime.provenance import Record, as_json, drift, model_change, model_identity, part, with_lock
from launcher.runtime.provenance.fingerprints import identify_file, identify_model
from launcher.runtime.provenance.identity import mismatches, pattern_of
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.runtime.survey.sysfs import read
from launcher.secrets import hide
from launcher.steps import Shell, Step
from launcher.values import replace

#: The packages that decide a deployment's speed, in the order in which they are shown.
_NOTABLE = (
    *("sglang", "vllm", "tensorrt-llm", "ai-dynamo(-runtime)?", "mooncake-transfer-engine(-.*)?", "torch", "cuda"),
    *("rocm", "(sglang|vllm)-router", "sgl(ang)?-kernel", "flashinfer-python", "nixl", "nvidia-nccl-cu[0-9]+"),
)
_OF_A_FRONTEND = "ai-dynamo.*|.*-router"
#: A file system that hangs must not hold up the supervisor for long.
_READ_SECONDS = 5


class Recorder:
    """`surveys` returns the survey of each of the Plan's nodes."""

    def __init__(self, supervisor: Supervisor, surveys: Callable[[], Sequence[Record]]) -> None:
        self._supervisor, self._surveys = supervisor, surveys
        self._record: Record = {}
        self._said: set[str] = set()

    @property
    def model(self) -> str:
        return model_identity(self._record)

    def model_change(self) -> str | None:
        """Say how the model's files now differ from those that the running workers loaded, if they do."""
        now = _meanwhile(partial(_with_models, start=""), self._record)() if self._record else {}
        return model_change(self._record, now)

    def listing_packages(self, bound: Plan) -> Plan:
        """Return a Plan in which the first process of each role lists its packages before it runs its command."""
        run, first = self._supervisor.run, {process.name for process in _firsts(bound)}

        def listing(process: Step) -> Step:
            command = [sys.executable if bound.local else "python3", str(run.bundle), "packages", str(run.surveys)]
            if process.container:
                command = ["python3", "/pdctl/runtime.pyz", "packages", "/logs/survey"]
            text = shlex.join([*command, process.role]) + " </dev/null >/dev/null 2>&1 || true"
            text = f'[ "$SLURM_PROCID" != 0 ] || {text}' if process.tasks > 1 else text
            return replace(process, shell=(*process.shell, Shell("packages", text)))

        return bound.with_steps(listing(step) if step.name in first else step for step in bound.steps)

    @contextlib.contextmanager
    def deploying(self, plan: Plan, revision: int, starting: Collection[str] | None = None) -> Iterator[None]:
        """Record a revision, whether or not it comes up. `starting` names its new processes, by default all."""
        earlier, record = self._record, json.loads(plan.provenance or "{}")
        kept = [p.role for p in _firsts(plan) if starting is not None and p.name not in starting]
        for role in {process.role for process in _firsts(plan)}.difference(kept):
            with contextlib.suppress(OSError):
                self._listing(role).unlink()
        own = self._supervisor.run.revision(revision)
        self._record = record
        self._write(own)
        files = _meanwhile(_identify_files, record)
        try:
            yield
        finally:
            # Nothing here may fail a job, or hide why it has failed.
            with contextlib.suppress(Exception):
                self._record = self._completed(plan, files(), earlier, kept) if record else {}
                self._write(own)
                self._warn(json.loads(plan.locked or "{}"))

    def files(self, own: RunDir, lock_file: str) -> dict[Path, str]:
        """Return the lock file and the record of the current revision, for a directory of the job."""
        if not self._record:
            return {own.lock_file: lock_file}
        record = json.loads(hide(json.dumps(self._record), self._supervisor.record.secrets))
        return {own.lock_file: with_lock(lock_file, record), own.provenance: as_json(record)}

    def _completed(self, plan: Plan, record: Record, earlier: Record, kept: Collection[str]) -> Record:
        # An engine may have downloaded its model as it started.
        record = _meanwhile(_identify_downloads, record)()
        record = {**record, "models": dict(record["models"]), "versions": {}, "packages": {}}
        stated = [key.partition(".")[2] for key in part(record, "identity") if key.startswith("frameworks.")]
        patterns = (*_NOTABLE, *map(pattern_of, stated))
        for process in _firsts(plan):
            role, packages = process.role, self._packages(process.role)
            versions = {name: packages[name] for p in patterns for name in packages if re.fullmatch(p, name)}
            if not process.worker:
                record["versions"][role] = {n: v for n, v in versions.items() if re.fullmatch(_OF_A_FRONTEND, n)}
                continue
            record["versions"][role] = {**versions, "driver": self._driver(plan, role)}
            record["packages"][role] = packages
            if role in kept and role in part(earlier, "models"):
                record["models"][role] = earlier["models"][role]
        # A registry's image is imported once, wherever its tag has moved since.
        for role, image in part(earlier, "images").items():
            if image and not image["file"] and image["name"] == part(record, "images", role).get("name"):
                record["images"][role] = image
        if record.get("dynamo_ref") and not record["dynamo_commit"]:
            # The install notes which commit a branch stood for.
            logs = self._here(self._supervisor.run.logs)
            record["dynamo_commit"] = read(str(look_again(logs / "dynamo-commit" / "commit"))) or None
        return record

    def _listing(self, role: str) -> Path:
        return self._here(self._supervisor.run.surveys / f"{role}.packages.json")

    def _packages(self, role: str) -> dict[str, str | None]:
        try:
            return part(json.loads(look_again(self._listing(role)).read_bytes()), "packages")
        except (OSError, ValueError):
            return {}

    def _driver(self, plan: Plan, role: str) -> str | None:
        nodes = {slot.node for worker in plan.workers if worker.role == role for slot in worker.slots}
        drivers = {survey.get("driver") or "" for node, survey in enumerate(self._surveys()) if node in nodes}
        return ", ".join(sorted(drivers - {""})) or None

    def _here(self, path: Path) -> Path:
        """The output directory may have been renamed."""
        return self._supervisor.folder.for_us / path.relative_to(self._supervisor.run.path)

    def _write(self, own: RunDir) -> None:
        self._supervisor.folder.look()
        for folder in (own, RunDir(own.logs, own.job_id)) if self._record else ():
            with contextlib.suppress(OSError, ValueError):
                lock_file = self._here(folder.lock_file).read_text(encoding="utf-8", errors="surrogateescape")
                for path, text in self.files(folder, lock_file).items():
                    # A directory that has just been renamed must not come back under its old name.
                    write_whole(self._here(path), text.encode("utf-8", "surrogateescape"), makes_folder=False)

    def _warn(self, locked: Record) -> None:
        found = {
            **dict.fromkeys(drift(locked, self._record), "drift"),
            **dict.fromkeys(map(str, mismatches(self._record)), "identity"),
        }
        for message, kind in found.items():
            if message not in self._said:
                self._supervisor.record.add("warning", message=message, kind=kind)
        self._said = set(found)


def _firsts(plan: Plan) -> list[Step]:
    """Return the first process of each role of workers, and the first frontend."""
    firsts: dict[str, Step] = {}
    for process in plan.steps if plan.provenance else ():
        if process.worker or process.role == "frontend":
            firsts.setdefault(process.role, process)
    return list(firsts.values())


def _meanwhile(improve: Callable[[Record], Record], record: Record) -> Callable[[], Record]:
    """Start work on a record. Return what waits briefly for it, and gives the record as it was if that takes longer."""
    results = [record]

    def work() -> None:
        with contextlib.suppress(Exception):
            results.append(improve(record))

    def result() -> Record:
        thread.join(_READ_SECONDS)
        return results[-1]

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return result


def _identify_files(record: Record) -> Record:
    entries = (*record["images"].values(), record["setup_script"])
    files = {path: identify_file(path) for path in {entry["file"] for entry in entries if entry and entry["file"]}}

    def again(entry: Record | None) -> Record | None:
        return entry and {key: files.get(entry["file"], {}).get(key, value) for key, value in entry.items()}

    images = {role: again(image) for role, image in record["images"].items()}
    return {**_with_models(record, "/"), "images": images, "setup_script": again(record["setup_script"])}


def _identify_downloads(record: Record) -> Record:
    return _with_models(record, "hf:")


def _with_models(record: Record, start: str) -> Record:
    """Identify the models whose names start in one way. Roles mostly share one."""
    distinct = {json.dumps(model): model for model in record["models"].values() if model["name"].startswith(start)}
    found = {key: identify_model(model) for key, model in distinct.items()}
    return {**record, "models": {role: found.get(json.dumps(model), model) for role, model in record["models"].items()}}
