"""Watches a deployment while it serves, and reports processes that are silent, stalled or no longer registered.

Health endpoints pass even while a scheduler is stuck, and SGLang's sends a request of its own. So this only
reads counters, which costs a benchmark nothing.
"""

import argparse
import time
from collections import Counter
from collections.abc import Sequence

from launcher.programs.health import Suspicions
from launcher.programs.health.pulses import Pulse, Pulses
from launcher.programs.health.workers import REGISTRIES, WorkerAddress, workers_of


class RegistryPulse(Pulse):
    """Compares a router's workers with the planned ones."""

    def __init__(self, url: str, registry: str, workers: Sequence[WorkerAddress], period: float) -> None:
        super().__init__("", url, period, 0)
        self.registry, self.workers = registry, workers
        self.missing: dict[str, float] = {}

    def ask(self) -> None:
        listed = Counter(REGISTRIES[self.registry](self.url))
        if not {host for _, host in listed} <= {worker.host for worker in self.workers}:
            listed = Counter(
                (is_prefill, "") for is_prefill, _ in listed.elements()
            )  # It uses other addresses, or none.
        missing = {}
        for worker in self.workers:
            key = next(
                (k for k in listed if listed[k] and k[0] == (worker.role == "prefill") and k[1] in ("", worker.host)),
                None,
            )
            if key:
                listed[key] -= 1
            else:
                missing[worker.name] = self.missing.get(worker.name, time.monotonic())
        self.missing = missing


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="watchdog")
    parser.add_argument("--registry", nargs=2, metavar=("KIND", "URL"))
    parser.add_argument("--optional", action="append", default=[], help="a role whose workers may come and go")
    Pulses.add_options(parser)
    args = parser.parse_args(argv)
    period = min(max(args.stall_seconds / 30, 0.25), 10.0)
    pulses, suspicions = Pulses(args, period), Suspicions()
    registry = RegistryPulse(args.registry[1], args.registry[0], workers_of(args), period) if args.registry else None
    if registry:
        registry.start()
    while True:
        time.sleep(min(period, 0.5))
        findings = pulses.findings(args.stall_seconds)
        # A trainer takes engines off the router while it updates their weights.
        for name, since in registry.missing.items() if registry and not pulses.is_paused else ():
            if name.partition("-")[0] not in args.optional:
                seconds = min(time.monotonic() - since, period)
                findings[name, "worker_unregistered"] = (f"{name} has been missing from the router", seconds)
        suspicions.update(findings)
