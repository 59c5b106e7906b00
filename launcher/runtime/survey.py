"""The survey of one node, which is a job's first step on each of them."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import struct
from typing import Any

_SIOCGIFADDR = 0x8915


def main(argv: list[str]) -> int:
    print(json.dumps(survey()), flush=True)
    return 0


def survey() -> dict[str, Any]:
    name = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    return {"node": name, "addresses": _addresses(), "resolves_to": _resolve(name), "default_route": _default_route()}


def _addresses() -> dict[str, str]:
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, interface in socket.if_nameindex():
            with contextlib.suppress(OSError):
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", interface.encode()[:15]))
                found[interface] = socket.inet_ntoa(reply[20:24])
    return found


def _resolve(name: str) -> list[str]:
    try:
        return socket.gethostbyname_ex(name)[2]
    except OSError:
        return []


def _default_route() -> str | None:
    with contextlib.suppress(OSError), open("/proc/net/route") as routes:
        return next((fields[0] for fields in map(str.split, routes) if fields[1] == "00000000"), None)
    return None
