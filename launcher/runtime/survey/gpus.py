"""A node's GPUs and their NVLink domain, as nvidia-smi reports them."""

from __future__ import annotations

import contextlib
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

from launcher.runtime.survey.sysfs import number, read
from launcher.step_io import within_mask

FIELDS = ("index", "uuid", "name", "memory.total", "memory.used")
#: Older drivers refuse a query that has these.
FABRIC_FIELDS = ("fabric.state", "fabric.clusterUuid", "fabric.cliqueId")
_SECONDS = 60


def query() -> dict[str, Any] | None:
    """Return `devices`, or an `error`. With no nvidia-smi nothing is known."""
    if not shutil.which("nvidia-smi"):
        return None
    for fields in (FIELDS + FABRIC_FIELDS, FIELDS):
        command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            return {"devices": [], "error": f"it did not answer in {_SECONDS} s"}
        except OSError as error:
            return {"devices": [], "error": str(error)}
        if devices := parse(done.stdout, fields):
            return {"devices": _with_processes(devices)}
    return {"devices": [], "error": " ".join((done.stdout + done.stderr).split())[:200] or "it lists no GPU"}


def driver(may_ask: bool) -> str | None:
    """Return the driver's version. nvidia-smi is slow on some nodes, so it is asked only if sysfs does not say."""
    text = read("/sys/module/nvidia/version") or read("/sys/module/amdgpu/version")
    text = text or (output_of("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader") if may_ask else "")
    found = re.search(r"^[0-9]+(\.[0-9]+)+$", text, re.MULTILINE)
    return found[0] if found else None


def output_of(*command: str, seconds: float = _SECONDS) -> str:
    """Return what a command prints, which is nothing if it is missing or hangs."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds).stdout
    return ""


def _with_processes(devices: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add `held_mib`, the memory that processes hold. On Grace, the page cache counts as used memory too."""
    command = ["nvidia-smi", "--query-compute-apps=gpu_uuid,used_memory", "--format=csv,noheader,nounits"]
    listing = output_of(*command) if any(device["used_mib"] for device in devices) else ""
    rows = [[value.strip() for value in line.split(",")] for line in listing.splitlines()]
    for device in devices:
        sizes = [number(row[1]) for row in rows if len(row) == 2 and row[0] == device["uuid"]]
        # Some drivers list a process and do not say how much it has.
        device["held_mib"] = device["used_mib"] if None in sizes else sum(filter(None, sizes))
    return devices


def parse(listing: str, fields: Sequence[str] = FIELDS + FABRIC_FIELDS) -> list[dict[str, Any]]:
    devices = []
    for line in listing.splitlines():
        values = [value.strip() for value in line.split(",")]
        if len(values) == len(fields) and number(values[0]) is not None:
            row = dict(zip(fields, values))
            device = {"index": int(row["index"]), "uuid": row["uuid"], "name": row["name"], "domain": _domain(row)}
            devices.append(device | {f"{key}_mib": number(row[f"memory.{key}"]) for key in ("total", "used")})
    return devices


def _domain(row: Mapping[str, str]) -> str:
    """GPUs reach one another if cluster and clique both match. A cluster of zeros is NVLink within one node."""
    state, cluster, clique = (row.get(field, "") for field in FABRIC_FIELDS)
    known = state.lower() == "completed" and cluster.strip("0-") and "N/A" not in cluster and number(clique) is not None
    return f"{cluster}/{clique}" if known else ""


def granted(survey: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the GPUs that the job may use, in the order in which a Plan counts them."""
    return within_mask((survey.get("gpus") or {}).get("devices", []), survey.get("granted_gpus"))


def domain_of(survey: Mapping[str, Any]) -> str:
    """Return the NVLink domain that all of the job's GPUs on a node are in, if there is one."""
    domains = {device["domain"] for device in granted(survey)}
    return domains.pop() if len(domains) == 1 else ""
