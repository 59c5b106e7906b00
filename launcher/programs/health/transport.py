"""Notices that Mooncake has fallen back to TCP for the KV cache, as it does if it finds no RDMA device."""

from __future__ import annotations

import argparse
import contextlib
import re
from pathlib import Path

from launcher.programs import report

#: A file in the job's `logs/`, and the key by which its results are then marked.
TCP_FALLBACK = "tcp_fallback"
# Older releases do not say why they listen on TCP. On Grace, finding no device leads to NVLink instead.
_FALLBACK = re.compile(rb"Using TCP transport \(no HCA detected\)|Found 0 HCAs\.\n(?:.*\n){0,8}.*TcpTransport: listen")
#: The transfer engine starts early, and a log may be very long.
_LOG_BYTES = 64 << 20


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--over-rdma", nargs=2, action="append", default=[], metavar=("PROCESS", "LOG"))
    parser.add_argument("--require-rdma", action="store_true", help="fail if one of those has fallen back to TCP")


def transport_is_acceptable(args: argparse.Namespace) -> bool:
    """Report the processes that were to use RDMA and do not, as the job's cause or as a warning."""
    slow = [name for name, log in args.over_rdma if _has_fallen_back(Path(log))]
    if not slow:
        return True
    message = f"Mooncake found no RDMA device in {', '.join(slow)}, and sends the KV cache over TCP"
    fix = "run pdctl doctor --nodes 2 --container IMAGE to see why; to measure TCP, set MC_FORCE_TCP=1 in both roles"
    if args.require_rdma:
        report("cause", message, kind=TCP_FALLBACK, fix=fix, culprit=slow[0])
        return False
    report("warning", f"{message}, so the results are marked {TCP_FALLBACK}; {fix}", kind=TCP_FALLBACK)
    Path(args.over_rdma[0][1]).with_name(TCP_FALLBACK).write_text(message + "\n", encoding="utf-8")
    return True


def _has_fallen_back(log: Path) -> bool:
    with contextlib.suppress(OSError), open(log, "rb") as stream:
        return bool(_FALLBACK.search(stream.read(_LOG_BYTES)))
    return False
