"""Our commands against those that srtctl was recorded to run. Each difference allowed here is in docs/srtctl.md."""

import json
import re

import pytest

from launcher.pipeline import plan_all
from launcher.recipe.cluster import Cluster, Site


def recorded(shared, index):
    record = json.loads((shared / "reference/srtctl-commands.json").read_text().replace("<work>", "/work"))["recipes"][
        index
    ]
    tail = re.sub(r"^(benchmarks/multi_node/srt-slurm-)?recipes/", "", record["file"])
    site = Site(Cluster(**record["srtslurm"]), cwd="/work", root="/work", output_root="/work/outputs")
    (topology,) = plan_all([str(shared / "cases/public" / record["source"] / tail)], site)
    return record, topology.plan


def bound(text):
    text = re.sub(r"<node(\d+)\.ip>", lambda match: f"192.0.2.{10 + int(match[1])}", str(text))
    return re.sub(r"<(node\d+)\.host>", r"\1", text)


def as_parsed(argv):
    """Return the program and its flags as argparse sees them: the last of a repeated flag wins."""
    program, flags = [], {}
    values = program
    for word in argv:
        if word.startswith("--"):
            values = flags[word] = []
        else:
            values.append(word)
    return program, flags


@pytest.mark.parametrize("index", [0, 1])
def test_the_same_commands_as_srtctl(shared, index):
    record, plan = recorded(shared, index)
    ours = {bound(process.log): process for process in plan.processes}
    added = {ours[log].role for log in set(ours) - {step["log"] for step in record["steps"]}}
    assert all(role.startswith(("canary", "watchdog", "metrics", "nats", "store-")) for role in added)

    for step in record["steps"]:
        process = ours[step["log"]]
        assert [f"node{node}" for node in (process.node, *process.more_nodes)] == step["nodes"]
        # We name etcd and NATS by address, not by host name.
        theirs = {k: re.sub(r"//node(\d+):", r"//<node\1.ip>:", v) for k, v in step["env"].items()}
        env = {name: bound(value) for name, value in process.env.items()}
        if process.role in ("etcd", "benchmark", "nginx"):
            assert {name: env.get(name) for name in theirs} == theirs
            continue
        assert env == {name: bound(value) for name, value in theirs.items()}
        assert [shell.name for shell in process.shell] == [name for name in step["before"] if name != "fingerprint"]
        (program, flags), (their_program, their_flags) = (
            as_parsed(list(map(bound, process.argv))),
            as_parsed(step["argv"]),
        )
        if their_flags.pop("--dump-config-to", None):
            assert flags.pop("--dump-config-to")[0].startswith("/logs/")
        assert (program, flags) == (their_program, their_flags)

    theirs = {option.replace("<srtctl>", "/work") for option in record["sbatch"] if not option.endswith("=default")}
    assert set(plan.components[0].options) == theirs | {"--open-mode=append", "--no-requeue"}
