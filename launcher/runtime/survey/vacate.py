"""Waits, on each node, until the ports and GPUs that an update's new processes need are free again.

    vacate REQUEST

REQUEST is JSON: the `mask_variable`, the most `seconds`, and for each host in `hosts` its `ports` and `gpus`. A process
that has been killed can hold both for minutes, while the kernel and the driver unpin its memory.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from launcher.runtime.survey import gpus, verify
from launcher.runtime.survey.node import is_free
from launcher.runtime.survey.problems import Problem
from launcher.step_io import fail, report

_PAUSE = 0.2


def main(argv: list[str]) -> int:
    request = json.loads(argv[0])
    host = "localhost" if "localhost" in request["hosts"] else os.environ.get("SLURMD_NODENAME", "")
    wanted, deadline, said = request["hosts"].get(host), time.monotonic() + request["seconds"], None
    while wanted and (problem := _obstacle(wanted, request["mask_variable"])):
        message = f"on {host}, {problem.message}"
        if time.monotonic() > deadline:
            return fail(message, kind=problem.kind, fix=f"{problem.fix}, and update again")
        if problem.kind != said:
            report("progress", f"waiting, since {message}")
        said = problem.kind
        time.sleep(_PAUSE)
    return 0


def _obstacle(wanted: Mapping[str, Any], mask_variable: str) -> Problem | None:
    if port := next((port for port in wanted["ports"] if not is_free(port)), None):
        return Problem("port_in_use", f"port {port} is in use", f"stop what holds it (ss -ltnp 'sport = :{port}')")
    node = {"gpus": gpus.query() if wanted["gpus"] else None, "granted_gpus": os.environ.get(mask_variable, "")}
    return next((p for p in verify.gpus(wanted["gpus"], node) if p.fatal and p.kind == "gpu_busy"), None)
