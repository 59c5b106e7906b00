"""The processes that exchange data over RDMA. The compiler writes them into a file, which the job's programs read."""

from __future__ import annotations

import json
from typing import Any

from launcher.holes import Text
from launcher.plan import Rails
from launcher.step_io import is_absent
from launcher.values import Value

#: In `logs/`: the networks, and what the test found.
NETWORKS_FILE, RECORD_FILE = "links/networks.json", "links/result.json"


class End(Value):
    """The processes of one role on one node."""

    host: Text
    #: The step that stands in for them in the link test, if they are tested.
    agent: str = ""
    processes: tuple[str, ...] = ()
    #: Data goes only between ends of different sides. An end with no side exchanges it with all others.
    side: str = ""
    #: The devices that they are given, as Mooncake or SGLang takes them. With none, they look for themselves.
    devices: Text = ""
    #: The GID index that they are given, if any.
    gid_index: Text = ""
    #: Whether the user wrote those values, which then stay as they are.
    has_own_devices: bool = False
    has_own_gid_index: bool = False


class Network(Value):
    """The ends between which one kind of data goes."""

    #: `the KV cache`, for example.
    carries: str
    #: `mooncake`, `ucx` or `nccl`. The test can only stand in for UCX, and NCCL fails by itself before weights load.
    library: str
    ends: tuple[End, ...]
    #: False if the data may take another way than the test does, such as NVLink.
    is_needed: bool = True
    #: The kind of failure if Mooncake takes TCP instead, and whether that counts only where the host has RDMA.
    fallback_kind: str = ""
    only_if_present: bool = False


class Networks(Value):
    networks: tuple[Network, ...]
    rails: Rails
    #: The kinds of failure that are only warned of.
    tolerated: tuple[str, ...] = ()

    def plain(self) -> dict[str, object]:
        networks = [{**vars(own), "ends": [_stated(end) for end in own.ends]} for own in self.networks]
        return {"networks": networks, "rails": vars(self.rails), "tolerated": self.tolerated}

    @staticmethod
    def read(logs: str) -> Networks:
        with open(f"{logs}/{NETWORKS_FILE}", "rb") as file:
            stored = json.load(file)
        networks = (Network(**{**own, "ends": _present(own["ends"])}) for own in stored["networks"])
        return Networks(
            tuple(own for own in networks if own.ends), Rails(**stored["rails"]), tuple(stored["tolerated"])
        )


def _present(ends: list[dict[str, Any]]) -> tuple[End, ...]:
    return tuple(End(**end) for end in ends if not is_absent(end.get("agent", "")))


def _stated(end: End) -> dict[str, object]:
    return {name: value for name, value in vars(end).items() if value}
