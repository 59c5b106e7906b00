"""Lines of JSON over a socket, between the link test's leader, its agents and their engines."""

from __future__ import annotations

import json
import socket
from typing import Any

_LONGEST_LINE = 16 << 20


class JsonLines:
    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._lines = connection, connection.makefile("rb")

    def send(self, message: Any) -> None:
        self._socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self, seconds: float | None = None) -> Any:
        """Raises OSError if the other side has gone, or is silent for `seconds`."""
        self._socket.settimeout(seconds)
        try:
            return json.loads(self._lines.readline(_LONGEST_LINE))
        except ValueError as error:
            raise ConnectionError("the connection has ended") from error

    def close(self) -> None:
        self._lines.close()
        self._socket.close()
