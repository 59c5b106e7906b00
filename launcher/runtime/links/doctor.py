"""What `pdctl doctor --links` runs on each node: the survey, and then an agent. The first node also leads.

    link_doctor FOLDER VIEW REQUEST

REQUEST is the survey's, with the site's `rails` and `interface`, and a `mark`.
The leader writes `FOLDER/links/result.json`.
"""

from __future__ import annotations

import json
import os
from pathlib import Path

from launcher.files import write_whole
from launcher.plan import Rails
from launcher.runtime.links.agent import join
from launcher.runtime.links.network import RECORD_FILE, End, Network
from launcher.runtime.survey import node
from launcher.runtime.survey.rdma import choose, pinned_for_mooncake
from launcher.runtime.survey.sysfs import natural


def main(argv: list[str]) -> int:
    folder, request = Path(argv[0]), json.loads(argv[2])
    found, rails = node.save_survey(argv[0], argv[1], request), Rails(**request["rails"])
    address = found["addresses"].get(node.interface_of(found, request["interface"]), "127.0.0.1")
    is_leader = os.environ.get("SLURM_PROCID", "0") == "0"
    if is_leader and (agent := os.fork()):
        # If the leader fails, srun ends the agents.
        _lead(folder, request["mark"], address, rails)
        os.waitpid(agent, 0)
        return 0
    choice = choose(found, rails)
    settings = {"MC_GID_INDEX": pinned_for_mooncake(found, choice), "MC_IB_TC": rails.traffic_class}
    os.environ.update({name: str(value) for name, value in settings.items() if value is not None})
    join(folder, request["mark"], found["node"], address, devices=",".join(choice.devices))
    return 0


def _lead(folder: Path, mark: str, address: str, rails: Rails) -> None:
    from launcher.runtime.links import advice
    from launcher.runtime.links.leader import Agents, transfers_of
    from launcher.runtime.links.search import LinkTest

    agents = Agents(folder, mark, address, int(os.environ.get("SLURM_NTASKS", "1")))
    try:
        hosts, is_named = sorted(agents.hellos, key=natural), bool(rails.devices)
        ends = tuple(
            End(host, host, devices=agents.hellos[host]["devices"], has_own_devices=is_named) for host in hosts
        )
        network = Network("the fabric", "mooncake", ends, fallback_kind="tcp_fallback", only_if_present=True)
        test = LinkTest(network, agents, rails).run()
    finally:
        agents.dismiss()
    cause = advice.cause_of(test, any(end.devices for end in ends))
    mends = [] if cause else [advice.warning_of(mend, "a job will set") for mend in test.mends]
    problems = [vars(problem) for problem in (*advice.warnings_of(test, cause), *mends)]
    if len(ends) < 2:
        problems.append({"kind": "links_not_tested", "message": "one node has no link to test", "fix": "name more"})
    for host in (cause.blamed or cause.nodes) if cause else ():
        assert cause
        problems.append({"kind": cause.kind, "message": cause.message, "fix": cause.fix, "fatal": True, "node": host})
    write_whole(folder / RECORD_FILE, json.dumps({"transfers": transfers_of(test), "problems": problems}).encode())
