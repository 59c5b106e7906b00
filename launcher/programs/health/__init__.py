"""Programs that check that a deployment is ready, and that it keeps working."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

from launcher.programs import report


@dataclass(frozen=True)
class WorkerAddress:
    name: str
    #: Dynamo's system port, or the engine's own server.
    url: str
    #: A prefill worker's bootstrap port, or `-`.
    bootstrap: str
    log: str

    @property
    def role(self) -> str:
        return self.name.partition("-")[0]

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--worker", nargs=4, action="append", default=[], metavar=("NAME", "URL", "BOOTSTRAP", "LOG"))


def workers_of(args: argparse.Namespace) -> list[WorkerAddress]:
    return [WorkerAddress(*words) for words in args.worker]


class Suspicions:
    """Reports when a process starts to look stuck, and when it recovers. The supervisor decides what to do."""

    def __init__(self) -> None:
        self._open: set[tuple[str, str]] = set()

    def update(self, current: Mapping[tuple[str, str], tuple[str, float]]) -> None:
        """`current` maps a process and a kind of suspicion to what is wrong, and for how many seconds."""
        for culprit, kind in self._open - set(current):
            report("cleared", "", culprit=culprit, kind=kind)
        for (culprit, kind), (message, seconds) in current.items():
            if (culprit, kind) not in self._open:
                report("suspect", message, culprit=culprit, kind=kind, seconds=seconds)
        self._open = set(current)
