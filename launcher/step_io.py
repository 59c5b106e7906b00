"""What a step's process is told in variables, and how it reports back. It runs on nodes, and imports little."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Any

#: A line of a reporting process's log that starts with this holds one JSON object for `events.jsonl`.
REPORT_PREFIX = "@pdctl "
#: How a line of pdctl's own begins that tells of no failure, whatever it quotes.
NOTE = "pdctl: note:"
#: The variable by which a process shows which job and step it belongs to.
STEP_MARK = "PDCTL_STEP"
#: The variable that says when a step in a container began: a start time in clock ticks, and a process id.
STEP_BEGAN = "PDCTL_STEP_BEGAN"
#: The variable by which an update has the setup script run again: a new folder for the record that it has run.
SETUP_ROUND = "PDCTL_SETUP_ROUND"
#: The variable that holds the API key of the job's servers, if the recipe gives them one.
API_KEY = "PDCTL_API_KEY"
#: The variable that names the job's Dynamo namespace, where other jobs may share its discovery.
NAMESPACE = "PDCTL_NAMESPACE"
#: The variable that lists what a job is doing without: the names of steps, and the addresses of lost nodes.
ABSENT = "PDCTL_ABSENT"
#: The variable that tells a client which is started again when the loss that stopped it began, in seconds since 1970.
INTERRUPTED_AT = "PDCTL_INTERRUPTED_AT"
#: In `logs/`, the file that tells the link test's agents where its leader listens.
LEADER_FILE = "links/leader"


def report(event: str, message: str, **fields: Any) -> None:
    """Add a `progress`, `result` or `warning` event to the job's record, by way of this process's log.

    A `cause`, with `kind`, `fix` and perhaps a `culprit` and `evidence`, becomes the job's if this process then fails.
    """
    # While the log cannot be written, the line stays in the buffer.
    with contextlib.suppress(OSError):
        print(REPORT_PREFIX + json.dumps({"event": event, "message": message, **fields}), flush=True)


def fail(message: str, **fields: Any) -> int:
    """Report a `cause`, and return the status to exit with."""
    report("cause", message, **fields)
    return 1


def is_absent(name_or_url: str) -> bool:
    """Whether a step, or the server at a URL, went with a node that the job has lost."""
    host = name_or_url.partition("://")[2].partition(":")[0]
    return (host or name_or_url) in os.environ.get(ABSENT, "").split()


def within_mask(devices: Sequence[dict[str, Any]], mask: str | None) -> list[dict[str, Any]]:
    """Return the devices that a value of CUDA_VISIBLE_DEVICES names, in its order. Each has an `index` and a `uuid`."""
    if not mask or "MIG-" in mask:
        return list(devices)
    return [
        device
        for entry in map(str.strip, mask.split(","))
        for device in devices
        if entry == str(device["index"]) or (entry.startswith("GPU-") and device["uuid"].startswith(entry))
    ]


def device_names(text: str) -> str:
    """Return the RDMA devices in a list, or in JSON that has a list for each GPU or rank."""
    if text.lstrip().startswith("{"):
        try:
            text = ",".join(map(str, json.loads(text).values()))
        except (ValueError, RecursionError):
            return ""
    return ",".join(dict.fromkeys(text.replace(",", " ").split()))


def has_rdma() -> bool:
    """Whether this node has an RDMA port that is up."""
    from pathlib import Path

    with contextlib.suppress(OSError):
        return any("ACTIVE" in port.read_text() for port in Path("/sys/class/infiniband").glob("*/ports/*/state"))
    return False
