"""How a job's workers are named to a program, and how they and their routers are asked about them."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
from collections.abc import Callable
from urllib.parse import urlsplit

from launcher.measure.metrics import Reading, read_metrics
from launcher.plan import Signals
from launcher.step_io import NAMESPACE, is_absent
from launcher.values import Value
from launcher.web import UNREACHABLE, fetch, parse_metrics

SIGNALS = Signals.from_environment(os.environ)
#: For each worker: whether it is a prefill one, and its host if the router says.
Listing = list[tuple[bool, str]]
#: What reading a router's answer raises if it is not what it should be.
GARBLED = (ValueError, AttributeError, TypeError, KeyError)


class WorkerAddress(Value):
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
    return [WorkerAddress(*words) for words in args.worker if not is_absent(words[0])]


def reading_at(page: str) -> Reading:
    """Return what a page of metrics says, which is nothing if it cannot be had."""
    with contextlib.suppress(*UNREACHABLE):
        return read_metrics(page, SIGNALS) or Reading({}, SIGNALS)
    return Reading({}, SIGNALS)


def _dynamo(url: str) -> Listing:
    # The frontend lists all that its etcd holds, which may be other jobs' workers too.
    namespace = os.environ.get(NAMESPACE)
    return [
        (entry["component"] == "prefill", str((entry.get("transport") or {}).get("tcp", "")).rpartition(":")[0])
        for entry in json.loads(fetch(url + "/health")[1]).get("instances") or []
        if entry.get("endpoint") == "generate"
        and (not namespace or str(entry.get("namespace")).startswith(namespace))
        and entry.get("component") in ("prefill", "backend", "decode", "tensorrt_llm")
    ]


def _sglang_router(url: str) -> Listing:
    # With --dp-aware it lists a worker once for each rank, as `url@rank`.
    kinds = {
        str(worker.get("url")).partition("@")[0]: str(worker.get("worker_type")).lower()
        for worker in json.loads(fetch(url + "/workers")[1]).get("workers") or []
        if worker.get("is_healthy", True)
    }
    return [(kind.startswith("prefill"), urlsplit(address).hostname or "") for address, kind in kinds.items()]


def _sgl_router(url: str) -> Listing:
    # Its metrics are the one list that every release has. They count the workers of each role, and name no hosts.
    series = parse_metrics(fetch(url + "/metrics")[1])
    counts = {mode: int(series[f'sgl_router_workers{{mode="{mode}"}}']) for mode in ("plain", "prefill", "decode")}
    return [(mode == "prefill", "") for mode, count in counts.items() for _ in range(count)]


#: SMG and vLLM's router list their workers as the SGLang router does.
REGISTRIES: dict[str, Callable[[str], Listing]] = {
    "dynamo": _dynamo,
    "sglang-router": _sglang_router,
    "sgl-router": _sgl_router,
}
