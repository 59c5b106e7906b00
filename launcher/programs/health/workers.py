"""A worker as the canary and the watchdog are told of it, on their command lines."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from urllib.parse import urlsplit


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
