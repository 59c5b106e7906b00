"""Gives routers that list their workers as SGLang's does the deployment's workers of the moment, and no others."""

from __future__ import annotations

import argparse
import json
import os
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from launcher.programs.health.workers import GARBLED, WorkerAddress, add_workers, workers_of
from launcher.step_io import API_KEY, NOTE, is_absent
from launcher.web import UNREACHABLE, fetch

#: A router adds a worker in the background, once it has asked that about its model.
_SECONDS = 20


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="reroute")
    parser.add_argument("--router", action="append", default=[])
    add_workers(parser)
    args = parser.parse_args(argv)
    routers, workers = [router for router in args.router if not is_absent(router)], workers_of(args)
    try:
        for router in routers:
            _ask_for(router, workers)
        deadline = time.monotonic() + _SECONDS
        while any({_address(one) for one in _listed(router)} != {w.url for w in workers} for router in routers):
            if time.monotonic() > deadline:
                raise ValueError("its list has not changed")
            time.sleep(0.1)
    except (*UNREACHABLE, *GARBLED) as error:
        print(NOTE, f"a router did not take the list of workers: {error}")
        return 1
    return 0


def _listed(router: str) -> list[dict[str, Any]]:
    return list(json.loads(fetch(router + "/workers")[1])["workers"])


def _address(entry: dict[str, Any]) -> str:
    """With --dp-aware a router lists a worker once for each rank, as `url@rank`."""
    return str(entry["url"]).partition("@")[0]


def _ask_for(router: str, workers: Sequence[WorkerAddress]) -> None:
    listed, answers = _listed(router), []
    for entry in listed:
        if _address(entry) not in {worker.url for worker in workers}:
            answers.append(
                fetch(f"{router}/workers/{quote(str(entry.get('id') or entry['url']), '')}", method="DELETE")
            )
    for worker in workers:
        if worker.url not in map(_address, listed):
            own: dict[str, Any] = {"url": worker.url, "worker_type": "regular" if worker.role == "agg" else worker.role}
            own |= {"bootstrap_port": int(worker.bootstrap)} if worker.bootstrap != "-" else {}
            own |= {"api_key": os.environ[API_KEY]} if os.environ.get(API_KEY) else {}
            answers.append(fetch(router + "/workers", own))
    if refusal := next((f"HTTP {status} {text[:200]}" for status, text in answers if status >= 300), None):
        raise ValueError(refusal)
