"""What the job asks Slurm for: the options of each `#SBATCH` block."""

import re

from launcher.compiler.build import Build, shares_nodes
from launcher.plan import Component
from launcher.recipe.flags import flag_name, slurm_options
from launcher.runtime.survey.domains import choose_segment

#: pdctl could not find or follow a job that has one of these options.
_OURS = {"output", "array", "wrap", "parsable", "test-only", "wait"}


def components(build: Build, tasks_per_node: int, outlives_nodes: bool) -> tuple[Component, ...]:
    recipe, cluster, environ = build.recipe, build.site.cluster, build.site.environ
    directives = {flag_name(key): value for key, value in cluster.default_sbatch_directives.items()}
    # A cluster file cannot know that some engines run a task for each GPU, so its CPUs are those of a whole node.
    if re.fullmatch(r"[0-9]{1,9}", cpus := directives.get("cpus-per-task", "")):
        directives["cpus-per-task"] = str(max(int(cpus) // tasks_per_node, 1))
    directives |= {flag_name(key): value for key, value in recipe.sbatch_directives.items()}
    for key in _OURS.intersection(directives):
        message, fix = f"pdctl cannot follow a job with --{key}", f"remove {key} from sbatch_directives"
        build.diagnostics.error("sbatch", ("sbatch_directives", key), message, fix)
    if directives.get("nodes", str(build.layout.nodes)) != str(build.layout.nodes):
        planned = build.layout.nodes
        message = f"sbatch_directives asks for {directives['nodes']} nodes, and the job is planned on {planned}"
        fix = "remove nodes from sbatch_directives, since the roles decide the node count"
        build.diagnostics.error("sbatch", ("sbatch_directives", "nodes"), message, fix)
    # `%` starts a pattern in Slurm's file names.
    root = build.site.output_root.replace("%", "%%")
    if "\\" in root or not root.isprintable():
        message = f"Slurm cannot write a log under {build.site.output_root!r}"
        build.diagnostics.error("sbatch", (), message, "choose an output folder with no backslash or control character")
    whole_job = {
        "job-name": environ.get("RUNNER_NAME") or recipe.name + ("-rehearsal" if build.mode.rehearse else ""),
        "output": f"{root}/%j/logs/sweep_%j.log",
        "open-mode": "append",
    }
    # A requeued job would wait, and load the model again, with no one asking for it.
    whole_job |= {} if "requeue" in directives else {"no-requeue": ""}
    wants_gpus = build.layout.workers or build.layout.pools or not shares_nodes(recipe)
    blocks: list[Component] = []
    for nodes in build.layout.components:
        span = range(first := sum(block.nodes for block in blocks), first + nodes)
        segmented = cluster.use_segment_sbatch_directive and "segment" not in directives
        own = {
            "nodes": nodes,
            "ntasks": nodes * tasks_per_node,
            "ntasks-per-node": tasks_per_node,
            "gpus-per-node": build.layout.gpus_per_node if cluster.use_gpus_per_node_directive and wants_gpus else None,
            "segment": _segment(build, span) if segmented else None,
            "exclusive": "true" if cluster.use_exclusive_sbatch_directive else None,
            "no-kill": "true" if outlives_nodes else None,
            "account": recipe.slurm.account or cluster.default_account or environ.get("SLURM_ACCOUNT"),
            "time": recipe.slurm.time_limit or cluster.default_time_limit or "01:00:00",
            "partition": recipe.slurm.partition or cluster.default_partition or environ.get("SLURM_PARTITION"),
        }
        texts = ({} if blocks else whole_job) | {key: str(value) for key, value in own.items() if value}
        switches = ("exclusive", "no-requeue", "no-kill")
        ours = [f"--{k}" if k in switches else f"--{k}={v}" for k, v in texts.items() if k not in directives]
        blocks.append(Component(nodes, (*ours, *slurm_options(directives))))
    return tuple(blocks)


def _segment(build: Build, span: range) -> int | None:
    rack, nodes = build.site.cluster.rack_nodes, len(span)
    sizes = [len(worker.slots) for worker in build.layout.workers if worker.leader in span]
    segment = choose_segment(nodes, sizes, rack)
    if segment is None and build.hardware.has_nvlink_racks and not build.mode.local:
        more = next(count for count in range(1, rack * nodes) if choose_segment(nodes + count, sizes, rack))
        message = (
            f"no --segment divides {nodes} nodes and keeps every worker within a rack of {rack}, so none is asked for; "
            "if Slurm's choice splits a worker, the job's survey stops it"
        )
        fix = f"set resources.het_jobs: true, or raise a role's nodes by {more}"
        build.diagnostics.warning("segment", ("roles",), message, fix)
    return segment
