"""Asks Slurm whether each job could ever run, before any is submitted, and says what to do when it refuses one.

Jobs are submitted held, and Slurm does not compare a held job with its nodes. `sbatch --test-only` does, but only with
those that are working now. So where some are drained, the request is compared with what `sinfo` says that they have.
"""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from launcher.diagnostics import Diagnostic, Refusal, Severity, plural, refusal
from launcher.plan import Component, Plan
from launcher.recipe.source import unsilenced
from launcher.runtime.slurm import SlurmError, run_sbatch, run_slurm
from launcher.schedulers.script import render_script
from launcher.schedulers.submit_limit import submit_limit_in
from launcher.sizes import MIB, parse_size

if TYPE_CHECKING:
    from launcher.pipeline import Topology

_NO_NODES = re.compile(r"Requested (node|topology) configuration is not available")
#: Answers that say nothing about the request itself.
_UNDECIDED = re.compile(r"busy|not available now|temporarily|Unable to contact|timed out|option.*--test-only", re.I)
#: The states of a node that Slurm can plan with. Any mark after them, such as `*`, means that it cannot.
_WORKING = ("idle", "mixed", "allocated", "completing")


class PartitionNode(NamedTuple):
    cpus: int
    memory: int
    gpus: int
    is_working: bool


def try_all(topologies: Iterable[Topology]) -> Iterator[Diagnostic]:
    """Yield an error for each topology that Slurm would never start, and a warning for one that waits for repairs."""
    if not shutil.which("sbatch"):
        return
    answers: dict[object, tuple[Severity, str, str] | None] = {}
    for topology in topologies:
        plan, source = topology.plan, topology.loaded.source
        if plan is None or plan.local:
            continue
        # Most topologies of a sweep ask Slurm for the same, under another name.
        request = tuple(o for part in plan.job.components for o in part.options if not str(o).startswith("--job-name="))
        if request not in answers:
            answers[request] = _try(plan)
        if answer := answers[request]:
            diagnostic = source.say(answer[0], "sbatch", (), *answer[1:])
            yield from [diagnostic] if diagnostic in unsilenced(source, [diagnostic]) else ()


def _try(plan: Plan) -> tuple[Severity, str, str] | None:
    script = render_script(plan)
    done = run_sbatch(script, os.environ, "--test-only")
    if done.returncode == 0:
        return None
    output = str(SlurmError(done))
    if "\n#SBATCH --segment" in script and lacks_segments(output):
        return _try(without_segments(plan))
    if _UNDECIDED.search(output) or submit_limit_in(output):
        return None
    if _NO_NODES.search(output):
        out_of_service = 0
        for component in plan.job.components:
            asked = component.values
            nodes = _nodes(os.environ.get("SBATCH_PARTITION") or asked.get("partition"))
            if nodes and (misfit := _misfit(component.nodes, asked, nodes)):
                return "error", f"Slurm can never run the job: {misfit[0]}", misfit[1]
            out_of_service = max(out_of_service, sum(not node.is_working for node in nodes))
        if out_of_service:
            message = "Slurm cannot place the job on the nodes that are working now, so it will wait: "
            message += f"its partition has {plural(out_of_service, 'node')} down, drained or reserved"
            return "warning", message, "run sinfo -R to see why, or launch a smaller topology"
    return "error", f"sbatch refused the job: {output}", sbatch_fix(output)


def _nodes(partitions: str | None) -> list[PartitionNode]:
    """Return the nodes of the partitions, or of the default one, which sinfo marks with `*`."""
    nodes = {}
    for line in run_slurm("sinfo", "-haN", "-o", "%N|%P|%c|%m|%T|%G").stdout.splitlines():
        if row := re.fullmatch(r"([^|]+)\|([^|*]+)(\*?)\|([0-9]+)\|([0-9]+)\|([^|]*)\|(.*)", line.strip()):
            name, partition, is_default, cpus, memory, state, gres = row.groups()
            if partition in partitions.split(",") if partitions else is_default:
                gpus = sum(map(int, re.findall(r"(?:^|,)gpu(?::[^:,(]+)*:([0-9]+)(?=[(,]|$)", gres)))
                nodes[name] = PartitionNode(int(cpus), int(memory) * MIB, gpus, state in _WORKING)
    return list(nodes.values())


def _misfit(count: int, asked: dict[str, str], nodes: list[PartitionNode]) -> tuple[str, str] | None:
    """Return what too few of the nodes have, and the fix."""

    def number(option: str) -> int:
        digits = re.fullmatch(r"(?:.*:)?([0-9]{1,9})", asked.get(option, ""))
        return int(digits[1]) if digits else 0

    if count > len(nodes):
        message = f"it needs {plural(count, 'node')}, and its partition has {len(nodes)}"
        return message, "use fewer workers, or set slurm.partition to a larger partition"
    # What the best `count` nodes have at least.
    cpus, memory, gpus = (sorted(column)[-count] for column in list(zip(*nodes, strict=True))[:3])
    tasks, each = number("ntasks-per-node") or 1, number("cpus-per-task")
    if tasks * each > cpus:
        message = f"it asks for {plural(tasks, 'task')} of {each} CPUs on each node, and the nodes have {cpus}"
        return message, f"set sbatch_directives.cpus-per-task to {cpus // tasks} or less"
    if (number("mem") * MIB or parse_size(asked.get("mem", "")) or 0) > memory:
        message = f"it asks for mem {asked['mem']} on each node, and the nodes have {memory // MIB}M"
        return message, 'set sbatch_directives.mem to "0", which takes all of a node\'s memory'
    if number("gpus-per-node") > gpus:
        message = f"it asks for {plural(number('gpus-per-node'), 'GPU')} on each node, and the nodes have {gpus}"
        return message, "correct resources.gpus_per_node, or set slurm.partition to one with these GPUs"
    return None


def lacks_segments(output: str) -> bool:
    """Whether sbatch refused `--segment` as such. It came with Slurm 24.05, and needs the topology/block plugin."""
    if re.search(r"(unrecognized|unknown|invalid) option.*--segment", output, re.IGNORECASE):
        return True
    if not re.search(r"segment|topology", output, re.IGNORECASE):
        return False
    topology = run_slurm("scontrol", "show", "topology")
    return topology.returncode == 0 and "BlockName=" not in topology.stdout


def sbatch_fix(output: str) -> str:
    fixes = {
        # Slurm's sentence for every limit of a QOS names the account, the size and the time. Its reason comes before.
        "maxwall": "lower slurm.time_limit",
        "qosmin": "ask for more GPUs or nodes, or set sbatch_directives.qos to a QOS with a lower minimum",
        "qos policy": "compare the job with the limits that sacctmgr show qos lists, or set sbatch_directives.qos",
        "segment": "correct sbatch_directives.segment, or set use_segment_sbatch_directive: false in the cluster file",
        "topology configuration": "set sbatch_directives.segment to a divisor of the node count, 18 or less",
        "partition": "set slurm.partition, or default_partition in the cluster file",
        "account": "set slurm.account, or default_account in the cluster file",
        "generic resource": "set use_gpus_per_node_directive: false in the cluster file",
        "time limit": "lower slurm.time_limit",
        "node count": "use fewer nodes, or a larger partition",
    }
    otherwise = "read the script that was refused with pdctl dry-run --script -f RECIPE"
    return next((fix for words, fix in fixes.items() if words in output.lower()), otherwise)


def without_segments(plan: Plan) -> Plan:
    kept = [tuple(o for o in part.options if not str(o).startswith("--segment")) for part in plan.job.components]
    return plan.with_job(components=tuple(map(Component, (part.nodes for part in plan.job.components), kept)))


def refusal_of(error: SlurmError) -> Refusal:
    if error.is_unanswered:
        fix = "run pdctl launch again when scontrol ping says that the controller is up"
        return refusal("slurm", f"Slurm did not answer {error.program}: {error}", fix)
    if error.program == "sbatch":
        return refusal("sbatch", f"sbatch refused the job: {error}", sbatch_fix(str(error)))
    return refusal("slurm", f"{error.program} failed during the launch: {error}", "run pdctl launch again")
