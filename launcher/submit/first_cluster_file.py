"""Writes a first cluster file from surveys. What the nodes do not agree on is left out. Pure."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from launcher.plan import Rails
from launcher.runtime.survey.facts import interface_of
from launcher.runtime.survey.rdma import Node, choose
from launcher.sizes import GIB, MIB

#: The part of a node's memory that is left to jobs.
_USABLE = 0.9
#: The names in pdctl's example cluster files. A user's copy may still have them as values.
_PLACEHOLDERS = {"default_account": "my-account", "default_partition": "my-partition"}


def cluster_file(surveys: Sequence[Node], rails: Rails, partition: str | None, account: str | None) -> str:
    """Return the file's text. A survey of a copy of sysfs has no GPUs, addresses or memory, so those are left out."""
    gpus = [(survey.get("gpus") or {}).get("devices", []) for survey in surveys]
    models = [re.search(r"\b([A-Z]{1,2}[0-9]{2,3})\b", device["name"]) for devices in gpus for device in devices]
    memory = min((survey.get("memory") or {}).get("total") or 0 for survey in surveys)
    lines = [f"# Written by pdctl doctor from a survey of {len(surveys)} node{'s' * (len(surveys) > 1)}."]
    for key, name in {"default_account": account, "default_partition": partition}.items():
        is_known = name and name != _PLACEHOLDERS[key]
        lines.append(f"{key}: {json.dumps(name)}" if is_known else f"# {key}: {_PLACEHOLDERS[key]}")
    for key, value in {
        "default_gpu_type": _shared(model[1].lower() for model in models if model),
        "gpus_per_node": _shared(map(len, gpus)),
        "network_interface": _shared(interface_of(survey, "") for survey in surveys if "addresses" in survey),
        "host_memory": f"{int(memory * _USABLE) // MIB}MiB" if memory * _USABLE > 2 * GIB else None,
    }.items():
        lines += [f"{key}: {json.dumps(value)}"] if value else []
    choices = [choose(survey, rails) for survey in surveys]
    if any(choice.links for choice in choices):
        devices = _shared(tuple(choice.devices) for choice in choices)
        lines += [
            "# With `fabric`, every worker is told its node's devices, GID index and address.",
            "# The GID index is left to each job's survey, since it can differ between nodes and containers.",
        ]
        if devices and not any(problem.fatal for choice in choices for problem in choice.problems):
            lines += ["fabric:", "  # Remove those that are not for traffic between GPUs."]
            lines.append(f"  devices: {json.dumps(list(devices))}")
        else:
            lines += [
                "# The nodes differ, or have ports that are down, so each job's survey chooses the devices too.",
                "fabric: {}",
            ]
    lines += ["# Short names for recipes to use, as `name: /path`.", "model_paths: {}", "containers: {}"]
    return "\n".join(lines) + "\n"


def _shared(values: Iterable[Any]) -> Any:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None
