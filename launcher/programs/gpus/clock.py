"""Puts every node's samples on the clock of the benchmark's node, which says when each point began and ended.

That node answers any UDP datagram with its time. The others ask, and take the answer with the shortest round trip.
"""

from __future__ import annotations

import contextlib
import socket
import struct
import threading
import time
from collections.abc import Callable

_TIME = struct.Struct("!d")
_TRIES, _LONGEST_TRIP = 5, 0.2
_RETRY_SECONDS, _RECHECK_SECONDS, _FIRST_ANSWER_SECONDS = 1.0, 60.0, 5.0


def tell_time(address: str) -> int | None:
    """Answer on `address` from now on. Return the port, or None if there is none to be had."""
    try:
        server = _socket(address)
        server.bind((address, 0))
    except OSError:
        return None

    def serve() -> None:
        while True:
            with contextlib.suppress(OSError):
                _, asker = server.recvfrom(1)
                server.sendto(_TIME.pack(time.time()), asker)

    threading.Thread(target=serve, daemon=True).start()
    return int(server.getsockname()[1])


def seconds_ahead(address: str, port: int, now: Callable[[], float] = time.time) -> float | None:
    """Return how far this node's clock is ahead of the one at `address`, or None if that does not answer in time."""
    trips = []
    for _ in range(_TRIES):
        # A socket for each question, so that a late answer is not taken for the next one's.
        with contextlib.suppress(OSError, struct.error), _socket(address) as client:
            client.settimeout(_LONGEST_TRIP)
            client.connect((address, port))
            sent = now()
            client.send(b"?")
            (theirs,) = _TIME.unpack(client.recv(_TIME.size))
            trip = now() - sent
            trips.append((trip, sent + trip / 2 - theirs))
    return round(min(trips)[1], 3) if trips and min(trips)[0] <= _LONGEST_TRIP else None


class Follower:
    """Keeps `ahead` up to date. `find_port` returns None until the other node has said where it answers."""

    def __init__(self, address: str, find_port: Callable[[], int | None]) -> None:
        self.ahead: float | None = None
        #: Until then, the first answer is worth waiting for.
        self.patient_until = time.monotonic() + _FIRST_ANSWER_SECONDS
        threading.Thread(target=self._follow, args=(address, find_port), daemon=True).start()

    def _follow(self, address: str, find_port: Callable[[], int | None]) -> None:
        while True:
            port = find_port()
            ahead = seconds_ahead(address, port) if port else None
            self.ahead = self.ahead if ahead is None else ahead
            time.sleep(_RETRY_SECONDS if self.ahead is None else _RECHECK_SECONDS)


def _socket(address: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)
