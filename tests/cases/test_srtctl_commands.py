"""Our commands against those that srtctl was recorded to run. docs/reference/srtctl.md has each difference."""

import json
import re

import pytest
import yaml

from launcher.compiler.assemble import RAISE
from launcher.compiler.fabric import RAISE_MEMLOCK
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


#: What srtctl gives every worker, and we only those that run under Dynamo.
DYNAMO_ONLY = ("ETCD_ENDPOINTS", "NATS_SERVER", "DYN_")


def expected_env(step, process, dynamo):
    # We name etcd and NATS by address, not by host name.
    env = {name: bound(re.sub(r"//node(\d+):", r"//<node\1.ip>:", value)) for name, value in step["env"].items()}
    env = {name: value for name, value in env.items() if name not in step["unset"]}
    if "TRTLLM_EPLB_SHM_NAME" in env:
        env["TRTLLM_EPLB_SHM_NAME"] = "moe_shared_<job_id>_" + process.worker.replace("-", "_")
        env["DYN_REQUEST_PLANE"] = "tcp"
    return {name: value for name, value in env.items() if dynamo or not name.startswith(DYNAMO_ONLY)}


@pytest.mark.parametrize("index", range(6))
def test_the_same_commands_as_srtctl(shared, index):
    record, plan = recorded(shared, index)
    ours = {bound(process.log): process for process in plan.steps}
    dynamo = not any("_router_" in log for log in ours)
    added = {ours[log].role for log in set(ours) - {step["log"] for step in record["steps"]}}
    assert not added & {"prefill", "decode", "agg", "frontend", "nginx", "etcd", "mooncake-master"}

    for step in record["steps"]:
        if step["log"] == "infra.out" and not dynamo:
            assert "infra.out" not in ours
            continue
        process = ours[step["log"]]
        assert [f"node{node}" for node in (process.node, *process.more_nodes)] == step["nodes"]
        assert process.tasks == int(step["srun"][step["srun"].index("--ntasks") + 1])
        theirs = expected_env(step, process, dynamo)
        env = {name: bound(value) for name, value in process.env.items()}
        if process.role in ("etcd", "benchmark", "nginx"):
            inherited = {name: bound(value) for name, value in plan.env.items()}
            assert {name: (inherited | env).get(name) for name in theirs} == theirs
            continue
        assert (env, list(process.unset)) == (theirs, step["unset"])
        assert [shell.name for shell in process.shell if shell not in (RAISE, RAISE_MEMLOCK)] == [
            name for name in step["before"] if name != "fingerprint"
        ]
        if process.tasks > 1:
            assert {"--mpi=pmix", "--oversubscribe", "--cpu-bind=verbose,none"} <= set(process.srun)
        program, flags = as_parsed(map(bound, process.argv))
        their_program, their_flags = as_parsed(step["argv"])
        if their_flags.pop("--dump-config-to", None):
            assert flags.pop("--dump-config-to")[0].startswith("/logs/")
        if process.role == "prefill" and "sglang" in " ".join(program):
            their_flags["--enable-metrics"] = []
        if "--device-ids" in their_flags and "--device-ids" not in flags:
            # The image's release lacks the flag, and a worker that has its whole node needs no mask.
            assert their_flags.pop("--device-ids") == [",".join(map(str, process.gpus))]
            assert len(process.gpus) == plan.gpus_per_node
        if "--prefill" in their_flags:
            # srtctl tells the router a bootstrap port that this recipe has moved.
            their_program[0], their_flags["--prefill"][1] = "python3", "31000"
        assert (program, flags) == (their_program, their_flags)

    files = {file.path: str(file.text) for file in plan.files}
    assert {name: yaml.safe_load(files[f"logs/{name}"]) for name in record["engine_files"]} == record["engine_files"]
    theirs = {option.replace("<srtctl>", "/work") for option in record["sbatch"] if not option.endswith("=default")}
    assert set(plan.job.components[0].options) == theirs | {"--open-mode=append", "--no-requeue"}
