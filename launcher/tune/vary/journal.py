"""The record of one `bench --vary`: what is to vary, and each step so far. It is replaced whole at each change."""

import contextlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from launcher.diagnostics import refusal
from launcher.recipe.document import plain, wrap
from launcher.recipe.edits import Edit
from launcher.runtime.rundir import RunDir
from launcher.tune.folder import JOURNAL, save, writing
from launcher.values import Value

VARIATION_VERSION = 1
#: What the driver has said, and an empty file that asks it to stop.
LOG, STOP = "log.txt", "stop"
#: Beside the lock, for a file system that has none: a file that a driver touches well within so many seconds.
ALIVE, ALIVE_SECONDS = ".alive", 60
#: A first run of a combination, another of a contender, and the first combination again at the end.
StepPurpose = Literal["try", "repeat", "drift"]
#: Why the steps ended: `done` and `budget` are the search's own reasons.
End = Literal["done", "budget", "stopped", "overtaken", "job_ended", "error"]
#: By role: its GPUs, and a digest that differs if its processes would restart.
Parts = Mapping[str, tuple[int, str]]


class StoredEdit(Value):
    path: tuple[str | int, ...]
    value: Any = None
    raw: str | None = None

    @staticmethod
    def of(edit: Edit) -> "StoredEdit":
        return StoredEdit(edit.path, plain(edit.value), edit.raw)

    @property
    def edit(self) -> Edit:
        return Edit(self.path, wrap(self.value), self.raw)


class Combination(Value):
    #: One for each key, as typed. None unsets the key.
    values: tuple[str | None, ...]
    #: Those of the keys, and then those of the flags that follow them.
    edits: tuple[StoredEdit, ...] = ()
    parts: Parts = field(default_factory=dict)
    #: Why the checks refuse it, if they do.
    refused: str = ""


class Variation(Value):
    """What was asked."""

    #: The revision that the edits apply to, and that the job is left with.
    revision: int
    keys: tuple[str, ...]
    combinations: tuple[Combination, ...]
    #: The edits that give the benchmark, and the deployment as it was found.
    common: tuple[StoredEdit, ...] = ()
    found: Parts = field(default_factory=dict)
    #: The most runs of a contender, and the budget: in seconds, and in combinations.
    repeats: int = 3
    most_seconds: float | None = None
    most_tried: int | None = None


class Figures(Value):
    """One point that counts."""

    concurrency: int
    tput_per_gpu: float
    #: The largest share of a limit that it uses.
    strain: float = 0
    ttft: float | None = None
    #: One user's tokens a second.
    speed: float = 0
    #: What was sent. Only points with the same are compared.
    traffic: str = ""


@dataclass
class VaryStep:
    combination: int
    purpose: StepPurpose
    #: A later run measures only the concurrency that was the combination's best.
    concurrency: int | None = None
    #: The id of its request for a benchmark, from before that is sent; and that benchmark's number.
    request: str | None = None
    benchmark: int | None = None
    start_seconds: float = 0
    run_seconds: float = 0
    points: tuple[Figures, ...] = ()
    failure: str | None = None
    is_done: bool = False


@dataclass
class VaryJournal:
    variation: Variation
    steps: list[VaryStep] = field(default_factory=list)
    #: The ids of its own requests for an update, from before each is sent.
    updates: list[str] = field(default_factory=list)
    end: End | None = None
    #: Why the deployment is not as it was found, if it is not.
    unrestored: str | None = None


def variations_in(run: RunDir) -> Path:
    return run.path / "vary"


def last_folder(run: RunDir) -> Path | None:
    found = (path.parent for path in variations_in(run).glob(f"[0-9]*/{JOURNAL}"))
    return max(found, key=lambda path: (len(path.name), path.name), default=None)


def new_variation_folder(run: RunDir) -> Path:
    with writing(variations_in(run)):
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (folder := variations_in(run) / str(number)).mkdir()
                break
    return folder


def write_vary_journal(folder: Path, journal: VaryJournal) -> None:
    save(folder / JOURNAL, json.dumps({"version": VARIATION_VERSION, **msgspec.to_builtins(journal)}) + "\n")


def read_vary_journal(folder: Path) -> VaryJournal:
    """Raises Refusal."""
    try:
        fields = json.loads((folder / JOURNAL).read_bytes())
        if fields["version"] != VARIATION_VERSION:
            raise ValueError(f"it has version {fields['version']!r}, and this pdctl reads {VARIATION_VERSION}")
        return msgspec.convert(fields, VaryJournal)
    except (OSError, ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        fix = "run pdctl bench --vary anew; pdctl report still reads the results"
        raise refusal("resume", f"the journal cannot be read: {error}", fix, folder / JOURNAL) from None
