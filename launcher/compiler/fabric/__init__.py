"""Adds to a Plan what concerns the fabric: each program's variables, the survey, and the checks of links and store.

No variable is planned unless the cluster file has `fabric`, so a recipe that works under srtctl runs as it does there.
"""

from collections.abc import Mapping

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.fabric import spares
from launcher.compiler.fabric.links import with_links
from launcher.compiler.fabric.node_requirements import RDMA_KINDS, survey_of
from launcher.compiler.fabric.store_checks import with_store_checks
from launcher.compiler.fabric.traffic import (
    StoreClient,
    StoreClients,
    for_libraries,
    for_mooncake,
    mooncake_takes_devices,
    named_devices,
    transfer_devices,
    transport,
    variables,
)
from launcher.holes import Ref, Text, cat, host, map_texts, parts_of, refs_in
from launcher.plan import Plan
from launcher.steps import Shell, Step
from launcher.values import replace

#: Slurm hands a job the submitter's soft limit, and a login node's is small.
RAISE_MEMLOCK = Shell("memlock", 'ulimit -l unlimited 2>/dev/null || ulimit -S -l "$(ulimit -H -l)" || true')

_OF_A_NODE = (*RDMA_KINDS, "traffic_class", "peermem", "interface")


def with_fabric(build: Build, plan: Plan, deployment: Deployment) -> Plan:
    known = StoreClients(build, deployment)
    if build.mode.rehearse:
        plan = replace(plan, steps=tuple(map_texts(process, _optional) for process in plan.steps))
    plan = replace(plan, steps=tuple(_wired(build, process, known.of(process)) for process in plan.steps))
    clients = [client for process in plan.steps if (client := known.of(process))]
    plan, checkers = with_store_checks(build, plan, deployment, clients)
    standing_by, more = spares.understudies(plan, clients) if plan.spares else ([], [])
    plan, clients = plan.with_steps(plan.steps, *standing_by), [*clients, *more]
    plan = with_links(build, replace(plan, survey=survey_of(build, plan, [*clients, *checkers])), clients)
    if not plan.spares:
        return plan
    names = {step.name for step in standing_by}
    return plan.with_steps((step for step in plan.steps if step.name not in names), *spares.unpacking(plan))


def _optional(text: Text) -> Text:
    """A rehearsal runs where there is no RDMA."""
    parts = parts_of(text)
    return cat(*(replace(p, optional=True) if isinstance(p, Ref) and p.kind in RDMA_KINDS else p for p in parts))


def _wired(build: Build, process: Step, client: StoreClient | None) -> Step:
    if build.site.cluster.fabric is not None and not (build.mode.rehearse or build.mode.local):
        process = _with_sites_fabric(build, process, client)
    asks = any(ref.kind in RDMA_KINDS for ref in refs_in((*process.argv, *process.env.values())))
    if asks:
        process = replace(process, env=_with_own_indices(build, process, client))
    if asks or client or process.worker or process.role == "mooncake-store":
        process = replace(process, shell=(RAISE_MEMLOCK, *process.shell))
    return _for_each_node(process) if process.more_nodes else process


def _with_sites_fabric(build: Build, process: Step, client: StoreClient | None) -> Step:
    if not (process.worker or (client and client.protocol == "rdma")):
        return process
    written, node = variables(build, process), process.node
    added = for_mooncake(written, node, needs_devices=bool(client and client.protocol == "rdma"))
    added |= for_libraries(written, node) if process.worker else {}
    argv = process.argv
    flag = build.roles[process.role].rdma_devices_flag if transport(build, process) == "mooncake" else ""
    if flag and not transfer_devices(build, process) and mooncake_takes_devices(written):
        argv += (f"--{flag}", Ref("rdma_devices", node))
    return replace(process, argv=argv, env={k: v for k, v in added.items() if k not in written} | dict(process.env))


def _with_own_indices(build: Build, process: Step, client: StoreClient | None) -> Mapping[str, Text]:
    """If the recipe names its own devices, ask the survey for the GID index of those devices."""
    env = client.env if client else variables(build, process)
    devices = {
        "MC_GID_INDEX": (named_devices(build, process), env.get("MOONCAKE_DEVICE")),
        "NCCL_IB_GID_INDEX": (env.get("NCCL_IB_HCA"),),
        "UCX_IB_GID_INDEX": (env.get("UCX_NET_DEVICES"),),
    }
    changed = dict(process.env)
    for name, lists in devices.items():
        index = changed.get(name)
        named = [text.lstrip("=") for text in lists if isinstance(text, str) and text and text[0] not in "^{"]
        named = [text for text in named if text != "all" and not text.endswith(".json")]
        if isinstance(index, Ref) and index.kind.endswith("gid_index") and named:
            changed[name] = replace(index, name=",".join(dict.fromkeys(named)))
    return changed


def _for_each_node(process: Step) -> Step:
    """An MPI step has one set of variables, so on its other nodes the shell sets those that differ."""
    own = {name: text for name, text in process.env.items() if any(r.kind in _OF_A_NODE for r in refs_in([text]))}
    if not own:
        return process
    cases: list[Text] = []
    for node in process.more_nodes:
        cases += ["'", host(node), "')"]
        for name, text in own.items():
            parts = [replace(part, node=node) if isinstance(part, Ref) else part for part in parts_of(text)]
            hole = next(refs_in(parts))
            cases += [" if [ -n '", hole, f"' ]; then export {name}='", *parts, f"'; else unset {name}; fi;"]
        cases.append("; ")
    step = Shell("fabric", cat('case "$SLURMD_NODENAME" in ', *cases, "esac"))
    return replace(process, shell=(step, *process.shell))
