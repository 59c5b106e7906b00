"""Leads the link test of a job: gathers the agents, tests each network, and reports.

link_test LOGS MARK ADDRESS
"""

from __future__ import annotations

import contextlib
import json
import socket
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from launcher.files import write_whole
from launcher.runtime.links import advice
from launcher.runtime.links.channel import JsonLines
from launcher.runtime.links.network import RECORD_FILE, Network, Networks
from launcher.runtime.links.search import GID_INDEX, Engines, LinkTest, Mend
from launcher.runtime.links.transfers import Arrival, Rail, Transfer
from launcher.runtime.survey.rdma import Node
from launcher.step_io import LEADER_FILE, fail, has_rdma, report

LINKS_VERSION = 1
_HELLO_SECONDS = 30
_FEWEST_SLOTS = 16


class AgentLost(Exception):
    """The argument is its name."""


class Agents:
    """The agents that have joined, as the `Fleet` of one network after another."""

    def __init__(self, logs: Path, mark: str, address: str, count: int) -> None:
        """Return once `count` have joined. Each may first have to start a container and run a setup script."""
        self.hellos: dict[str, dict[str, str]] = {}
        self._channels: dict[str, JsonLines] = {}
        self._names: list[str] = []
        self._sessions: list[Mapping[str, Sequence[Any]]] = []
        with socket.create_server((address, 0), backlog=count + 64) as server:
            write_whole(logs / LEADER_FILE, json.dumps(server.getsockname()).encode())
            while len(self._channels) < count:
                channel = JsonLines(server.accept()[0])
                with contextlib.suppress(OSError, LookupError, TypeError):
                    if (hello := channel.receive(_HELLO_SECONDS))["mark"] == mark:
                        channel.send(hello["name"])
                        self.hellos[hello["name"]], self._channels[hello["name"]] = hello, channel
        (logs / LEADER_FILE).unlink(missing_ok=True)

    def start(self, network: Network, variables: Sequence[Mapping[str, str]], seconds: int) -> list[Engines]:
        self._names = [end.agent for end in network.ends]
        shared = {"seconds": seconds, "slots": self._slots, "for_gpus": bool(network.ends[0].side)}
        commands = {}
        for index, (end, own) in enumerate(zip(network.ends, variables)):
            # An agent has its worker's variables, and UCX's index is not among those that Mooncake reads.
            index_of_ucx = {GID_INDEX: end.gid_index or "-1"} if network.library == "ucx" else {}
            commands[index] = ("start", {**shared, "devices": end.devices, "variables": {**index_of_ucx, **own}})
        answers = list(self._ask(commands).values())
        self._sessions = [answer.pop("sessions", {}) for answer in answers]
        return [Engines(**answer) for answer in answers]

    def move(self, transfers: Sequence[Transfer], seconds: float = 0) -> list[Arrival]:
        orders: dict[int, list[tuple[Any, ...]]] = {}
        senders: Counter[Rail] = Counter()
        for source, target in transfers:
            session, memory = self._sessions[target.end][target.device]
            slot = senders[target] % self._slots
            orders.setdefault(source.end, []).append((source.device, session, memory, slot, seconds))
            senders[target] += 1
        answers = self._ask({end: ("move", own) for end, own in orders.items()})
        return [Arrival(*answers[transfer.source.end].pop(0)) for transfer in transfers]

    def scan(self) -> list[Node]:
        return list(self._ask(dict.fromkeys(range(len(self._names)), ("scan",))).values())

    def dismiss(self) -> None:
        for channel in self._channels.values():
            channel.close()

    @property
    def _slots(self) -> int:
        """A device may be the target of a few transfers from every other end."""
        return _FEWEST_SLOTS + 2 * len(self._names)

    def _ask(self, commands: Mapping[int, Any]) -> dict[int, Any]:
        answers, end = {}, 0
        try:
            for end, command in commands.items():
                self._channels[self._names[end]].send(command)
            for end in commands:
                answers[end] = self._channels[self._names[end]].receive()
        except OSError as error:
            raise AgentLost(self._names[end]) from error
        return answers


def transfers_of(test: LinkTest) -> list[dict[str, Any]]:
    """Return each transfer as the record and `doctor` have it."""
    return [
        {
            "from": test.ends[source.end].host,
            "from_device": source.device,
            "to": test.ends[target.end].host,
            "to_device": target.device,
            "failure": arrival.symptom or None,
            "bytes_per_second": round(arrival.bytes_per_second) or None,
        }
        for (source, target), arrival in (test.arrivals | test.streams).items()
    ]


def main(argv: list[str]) -> int:
    logs, mark, address = Path(argv[0]), argv[1], argv[2]
    planned = Networks.read(argv[0])
    networks = [network for network in planned.networks if all(end.agent for end in network.ends)]
    agents = Agents(logs, mark, address, len({end.agent for network in networks for end in network.ends}))
    try:
        return _test(agents, networks, planned, logs)
    except AgentLost as lost:
        message = f"{lost} ended in the middle of the link test"
        return fail(message, kind="process_exited", fix="read its log in logs/links", culprit=str(lost))
    finally:
        agents.dismiss()


def _test(agents: Agents, networks: Sequence[Network], planned: Networks, logs: Path) -> int:
    mends: list[Mend] = []
    record: dict[str, Any] = {"version": LINKS_VERSION, "networks": []}
    for network in networks:
        began = time.monotonic()
        test = LinkTest(network, agents, planned.rails, mends).run()
        cause = advice.cause_of(test, has_rdma())
        figures = {"seconds": round(time.monotonic() - began, 3), "rounds": test.rounds}
        record["networks"].append({"carries": network.carries, **figures, "transfers": transfers_of(test)})
        if network.library == "mooncake" and not cause:
            mends = test.mends
        with contextlib.suppress(OSError):
            write_whole(logs / RECORD_FILE, json.dumps({**record, "settings": [m._asdict() for m in mends]}).encode())
        for problem in advice.warnings_of(test, cause):
            report("warning", f"{problem.message}; {problem.fix}", kind=problem.kind)
        if cause and cause.kind not in planned.tolerated:
            fields = {key: getattr(cause, key) for key in ("kind", "fix", "node", "evidence", "nodes", "blamed")}
            return fail(cause.message, **fields)
        if cause:
            report("warning", f"{cause.message}; {cause.fix}", kind=cause.kind)
        elif summary := advice.summary_of(test):
            report("progress", summary, **figures)
    for mend in mends:
        problem = advice.warning_of(mend, "pdctl sets")
        report("setting", f"{problem.message}; {problem.fix}", name=mend.name, value=mend.value, host=mend.host)
    return 0
