"""Programs that test the Mooncake store before the workers start, and watch it afterwards."""

import re

from launcher.step_io import is_absent
from launcher.web import fetch

NO_DEVICE_FIX = (
    "run pdctl doctor to see why, then set the device list to @fabric.rdma-devices or set the protocol to tcp"
)

# Asked for RDMA with no device, Mooncake takes TCP or NVLink, and tells the master `rdma` all the same.
_NO_DEVICE = re.compile(r"^.*\bFound 0 HCAs.*$", re.MULTILINE)
_TCP = re.compile(r"^.*TcpTransport: listen.*$", re.MULTILINE)
_RDMA = re.compile(r"installTransport, type=rdma|RDMA device: |Found [1-9][0-9]* HCAs")
_SEGMENT = re.compile(r"server_name: (\S+) port: ([0-9]+)")


def fallback_in(log: str, alone: bool = True) -> str:
    """Return the line that shows that a client is not on RDMA. Unless `alone`, the log has other engines' lines too."""
    line = _NO_DEVICE.search(log) or (_TCP.search(log) if alone and not _RDMA.search(log) else None)
    return line[0].strip() if line else ""


def segments_named_in(log: str) -> set[str]:
    return {f"{host}:{port}" for host, port in _SEGMENT.findall(log)}


def segments(metrics_url: str) -> list[str]:
    """Return the names of the mounted segments. A large one is mounted in parts, which share a name.

    The master lists those of a lost node for some seconds more.
    """
    status, text = fetch(metrics_url.rpartition("/")[0] + "/get_all_segments")
    if status != 200:
        raise OSError(f"the master answers {status} when asked for its segments")
    return sorted({name for name in text.split() if not is_absent(f"tcp://{name}")})
