"""Ends once a Mooncake master that the job does not run takes a connection.

reach HOST:PORT
"""

from __future__ import annotations

import socket
import time

from launcher.step_io import fail

_SECONDS = 20


def main(argv: list[str]) -> int:
    host, _, port = argv[0].rpartition(":")
    deadline = time.monotonic() + _SECONDS
    while True:
        try:
            socket.create_connection((host, int(port)), _SECONDS / 2).close()
            return 0
        except (OSError, OverflowError) as error:
            if time.monotonic() >= deadline:
                message = f"the external Mooncake master at {argv[0]} cannot be reached: {error}"
                return fail(message, kind="mooncake_master_down", fix="start it, or correct the service's `external`")
        time.sleep(0.5)
