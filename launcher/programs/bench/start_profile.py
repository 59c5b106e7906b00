"""Arms the profiler of each worker. The engine then counts its own steps, captures, and writes the trace."""

from __future__ import annotations

import argparse
import json

from launcher.programs.bench.folder import patient_output
from launcher.programs.bench.keys import with_advice
from launcher.step_io import report
from launcher.web import UNREACHABLE, fetch

#: An engine's own server has the first; Dynamo's system port has one of the others, by its release.
_PATHS = ("/start_profile", "/engine/control/start_profile", "/engine/start_profile")


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="start_profile")
    parser.add_argument("--worker", nargs=3, action="append", required=True, metavar=("NAME", "URL", "JSON"))
    workers = parser.parse_args(argv).worker
    with patient_output():
        for name, url, request in workers:
            if problem := _arm(url, json.loads(request)):
                print(f"pdctl: the profiler of {name} did not start: {with_advice(problem)}")
                return 1
        report("progress", f"the profiler is armed on {', '.join(name for name, _, _ in workers)}")
    return 0


def _arm(url: str, request: dict[str, object]) -> str | None:
    for path in _PATHS:
        try:
            status, text = fetch(url + path, request, 600)
        except UNREACHABLE as error:
            return str(error)
        if status not in (404, 405):
            # Dynamo reports an engine's refusal in the body of a 200.
            refused = status != 200 or '"status":"error"' in text.replace(" ", "")
            return f"{path} answered {status}: {' '.join(text.split())[:300]}" if refused else None
    return "the worker has no start_profile endpoint"
