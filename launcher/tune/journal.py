"""A tuning's own folder, and the journal in it that `--resume` goes on from.

A job is entered, with a tag of its own, before it is submitted. So whenever the process is killed, every job
is either in the journal or can be found by a tag that is. The file is replaced in one step.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from launcher.diagnostics import refusal
from launcher.measure.curves import Measurement
from launcher.measure.limits import Limits
from launcher.tune.folder import JOURNAL, open_locked, save, writing
from launcher.tune.trials import Split, Trial, TrialFailure, TrialOutcome
from launcher.values import Value

JOURNAL_VERSION = 2
#: The kinds of failure that are by themselves a sign of too much load.
_OF_LOAD = ("gpu_memory_exhausted", "host_memory_exhausted", "invalid_benchmark")
RECIPE, PAGE = "recipe.yaml", "report.html"


class Result(Value):
    """How a job ended."""

    state: str
    #: For how long it held its GPUs.
    seconds: float = 0
    readings: tuple[tuple[Measurement, ...], ...] = ()
    #: The input and output tokens a second of each reading.
    tokens: tuple[tuple[float, ...], ...] = ()
    failure: TrialFailure | None = None
    message: str = ""
    blamed_nodes: tuple[str, ...] = ()
    #: The kinds of mark that its points have.
    marks: tuple[str, ...] = ()


@dataclass
class JournalEntry:
    """One job."""

    trial: Trial
    tag: str
    #: The GPUs that it is charged for.
    gpus: int
    #: For how long the budget lets it run.
    most_seconds: float | None = None
    job_id: str | None = None
    output_dir: str | None = None
    #: The budget or an interruption stopped it. That says nothing of its trial, so the search is not told of it.
    is_cut_short: bool = False
    result: Result | None = None

    @property
    def gpu_hours(self) -> float:
        return self.gpus * self.result.seconds / 3600 if self.result else 0


class Refused(Value):
    """A split that the checks or Slurm refused when its turn came."""

    split: Split
    code: str
    message: str


@dataclass
class Journal:
    #: The surroundings of the first `pdctl tune`, against which the recipe's paths are read.
    cwd: str
    root: str
    output_root: str
    cluster_file: str | None = None
    is_local: bool = False
    allocation: str | None = None
    entries: list[JournalEntry] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)
    #: The `models` and `images` of the provenance with which the tuning began.
    ran_on: dict[str, Any] = field(default_factory=dict)

    @property
    def history(self) -> list[TrialOutcome]:
        ended = [(entry, entry.result) for entry in self.entries if entry.result and not entry.is_cut_short]
        kinds = [set(result.marks) for _, result in ended if any(result.readings)]
        outcomes, crashed = [], set[Split]()
        for entry, result in ended:
            failure = result.failure
            if extra := next((set(result.marks) - other for other in kinds if other < set(result.marks)), None):
                # It is not compared with a trial that has no such mark, and its split is tried again.
                failure = TrialFailure(min(extra), is_transient=True)
            elif failure and failure.concurrency and failure.kind not in _OF_LOAD and entry.trial.split not in crashed:
                # One crash does not show that the load was too much.
                crashed.add(entry.trial.split)
                failure = TrialFailure(failure.kind, is_transient=True)
            outcomes.append(TrialOutcome(entry.trial, result.readings, entry.gpu_hours, failure))
        return outcomes

    @property
    def gpu_hours(self) -> float:
        return sum(entry.gpu_hours for entry in self.entries)


def write_journal(folder: Path, journal: Journal) -> None:
    fields = {"version": JOURNAL_VERSION, **msgspec.to_builtins(journal)}
    save(folder / JOURNAL, json.dumps(fields, indent=1) + "\n")


def read_journal(folder: Path) -> Journal:
    """Raises Refusal."""
    path = folder / JOURNAL
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["version"]) == 1:
            for benchmark in (one for entry in fields["entries"] for one in entry["trial"]["benchmarks"]):
                # A search had another name, and its limits were in milliseconds.
                if search := benchmark.get("hunt"):
                    limits = Limits.in_ms(search["limits"]["ttft_ms"], search["limits"]["tpot_ms"])
                    benchmark["search"] = search | {"limits": limits.seconds}
        elif version != JOURNAL_VERSION:
            message = f"the journal has version {version!r}, and this pdctl reads version {JOURNAL_VERSION}"
            raise refusal("resume", message, "resume with the pdctl that started the tuning", path)
        return msgspec.convert(fields, Journal)
    except OSError as error:
        message = f"{folder} is not a tuning's folder: its {JOURNAL} cannot be read: {error.strerror}"
        raise refusal("resume", message, "give the folder that pdctl tune named, such as outputs/tune-1") from None
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        message = f"the journal is damaged: {error}"
        raise refusal("resume", message, "start a new tuning; pdctl report still reads its jobs", path) from None


def new_folder(output_root: str) -> Path:
    with writing(Path(output_root)):
        Path(output_root).mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (folder := Path(output_root, f"tune-{number}")).mkdir()
                break
    return folder


@contextlib.contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Keep other tunes out of the folder, and yield whether its file system can. The lock ends with this process."""
    try:
        lock, is_locked = open_locked(folder)
    except BlockingIOError:
        message = f"another pdctl tune is working in {folder}"
        raise refusal("resume", message, "wait for it, or stop it with Ctrl-C and resume then") from None
    with lock:
        yield is_locked
