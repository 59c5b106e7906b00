"""Stands in for a worker or a store in the link test, and does what the leader says.

    link_agent LOGS MARK NAME ADDRESS

Mooncake reads its variables once, and may hang or crash, so each start of it is a process of its own.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from launcher.files import look_again
from launcher.runtime.links import engine
from launcher.runtime.links.channel import JsonLines
from launcher.step_io import LEADER_FILE, NOTE, device_names

_START_SECONDS, _CONNECT_SECONDS = 300, 10
#: These would hide Mooncake's log, or take it off RDMA or off the address that it is given.
_UNSET = (
    *("MC_LOG_DIR", "MC_LOG_LEVEL", "GLOG_minloglevel", "GLOG_log_dir", "MC_USE_IPV6", "MC_LEGACY_RPC_PORT_BINDING"),
    *("MC_FORCE_TCP", "MC_FORCE_MNNVL", "MC_INTRANODE_NVLINK"),
)
_SYMPTOM_AT = {"full": "mtu", "burst": "lossy", "corrupt": "corrupt"}
_LOG_BYTES = 1 << 20


class Agent:
    def __init__(self, address: str, leader: JsonLines, log: int) -> None:
        """`log` is the descriptor of an empty file for what Mooncake logs."""
        self._address, self._leader = address, leader
        self._child: tuple[int, JsonLines] | None = None
        self._log, self._read = log, 0

    def serve(self) -> None:
        """Return when the leader has gone."""
        commands: dict[str, Callable[..., object]] = {"start": self._start, "move": self._move, "scan": _scan}
        with contextlib.suppress(OSError):
            while True:
                command, *arguments = self._leader.receive()
                self._leader.send(commands[command](*arguments))
        self._stop()

    def _start(self, request: Mapping[str, Any]) -> dict[str, Any]:
        self._stop()
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            ours.close()
            self._leader.close()
            self._be_engine(JsonLines(theirs), request)
        theirs.close()
        self._child = pid, JsonLines(ours)
        try:
            answer = self._child[1].receive(_START_SECONDS)
        except OSError:
            answer = {"error": "Mooncake crashed or hung as it started there"}
        self._new_lines()
        return {**answer, "variables": [name for name in os.environ if name.startswith("MC_")]}

    def _be_engine(self, agent: JsonLines, request: Mapping[str, Any]) -> NoReturn:
        try:
            os.dup2(self._log, 2)
            for name in _UNSET:
                os.environ.pop(name, None)
            os.environ.update({name: value for name, value in request["variables"].items() if name.startswith("MC_")})
            os.environ["MC_TRANSFER_TIMEOUT"] = str(request["seconds"])
            try:
                devices, slots, for_gpus = _devices(request["devices"]), request["slots"], request["for_gpus"]
                engines, found = engine.start(self._address, devices, slots, for_gpus, self._unread)
            except engine.Untestable as error:
                engines, found = {}, dict(zip(("error", "log"), error.args))
            except Exception as error:  # Whatever this release of Mooncake raises.
                engines, found = {}, {"error": f"Mooncake does not load there ({str(error)[:200]})"}
            agent.send({**found, "sessions": {device: (own.session, own.start) for device, own in engines.items()}})
            while True:
                agent.send(engine.move(engines, agent.receive(), request["seconds"]))
        finally:
            os._exit(0)

    def _move(self, orders: Sequence[Sequence[Any]]) -> list[tuple[str, float, list[str]]]:
        """Each order is a device of this end; a peer's session, memory and slot; and the seconds of a stream."""
        assert self._child
        try:
            self._child[1].send(orders)
            reached = self._child[1].receive()
        except OSError:
            reached = ["small"] * len(orders)
        errors = [line[:400] for line in self._new_lines() if re.match(r"E\d{4} |.*transfer timeout", line)]
        arrivals = []
        for (_, session, *_), stage in zip(orders, reached):
            if isinstance(stage, str):
                own = ([line for line in errors if session in line] or errors)[:2]
                arrivals.append((_SYMPTOM_AT.get(stage) or symptom_of(own, _accepts(session)), 0.0, own))
            else:
                arrivals.append(("", stage, []))
        return arrivals

    def _unread(self) -> str:
        return os.pread(self._log, _LOG_BYTES, self._read).decode("utf-8", "replace")

    def _new_lines(self) -> list[str]:
        """Pass on what Mooncake has logged, and return it."""
        text, self._read = self._unread(), os.fstat(self._log).st_size
        # It is marked as a note, so that a failure which the test has mended is never taken for a job's cause.
        print("".join(f"{NOTE} {line}\n" for line in text.splitlines()), end="", file=sys.stderr, flush=True)
        return text.splitlines()

    def _stop(self) -> None:
        if self._child:
            (pid, channel), self._child = self._child, None
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            channel.close()
            self._new_lines()


def symptom_of(errors: Sequence[str], is_listening: bool) -> str:
    """Say why not even a small transfer got through. The kernel looks for the peer's address on the way to RTR."""
    refusals = [line for line in errors if "RTR" in line]
    if any(re.search(r"timed out|unreachable|No route", line) for line in refusals):
        return "no_route"
    return "gid" if refusals else "silent" if is_listening else "handshake"


def _accepts(session: str) -> bool:
    host, _, port = session.rpartition(":")
    with contextlib.suppress(OSError), socket.create_connection((host, int(port)), _CONNECT_SECONDS):
        return True
    return False


def _devices(text: str) -> str:
    return device_names(Path(text).read_text(encoding="utf-8") if text.endswith(".json") else text)


def _scan() -> dict[str, Any]:
    from launcher.runtime.survey import sysfs

    return sysfs.scan()


def join(logs: Path, mark: str, name: str, address: str, **more: str) -> None:
    """Wait for the leader, and serve it. Its file may at first be missing, or be that of an earlier test."""
    pause, (log, path) = 0.01, tempfile.mkstemp()
    os.unlink(path)
    while True:
        with contextlib.suppress(OSError, ValueError):
            host, port = json.loads(look_again(logs / LEADER_FILE).read_bytes())
            connection = socket.socket()
            leader = JsonLines(connection)
            with contextlib.closing(leader):
                connection.settimeout(_CONNECT_SECONDS)
                connection.connect((host, port))
                leader.send({"mark": mark, "name": name, **more})
                if leader.receive(_START_SECONDS) == name:
                    return Agent(address, leader, log).serve()
        time.sleep(pause := min(pause * 1.5, 1))


def main(argv: list[str]) -> int:
    logs, mark, name, address = argv
    join(Path(logs), mark, name, address)
    return 0
