"""The steps that test a job's RDMA links before its workers and stores start, and that watch its ports afterwards."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from launcher.compiler.build import Build
from launcher.compiler.fabric.node_requirements import as_surveyed
from launcher.compiler.fabric.traffic import (
    UCX_CHOOSES,
    StoreClient,
    Variables,
    named_devices,
    nccl_uses_rdma,
    transport,
    ucx_uses_rdma,
    variables,
    wants_nvlink,
)
from launcher.compiler.job_steps import everywhere
from launcher.holes import JOB_LOGS, MARK, Ref, Text, cat, host, ip, map_holes, refs_in
from launcher.plan import File, Plan
from launcher.recipe.flags import json_text
from launcher.runtime.links.network import NETWORKS_FILE, End, Network, Networks
from launcher.steps import SETUP_SCRIPT, Step, own_step, program
from launcher.values import replace

_LEADER, _WATCHER = "link-test", "port-watch"
#: What an agent keeps of its process's shell steps. The setup script may install Mooncake or its drivers.
_SHELL_STEPS = ("cluster preamble", "fabric", "memlock", SETUP_SCRIPT)
_ENTERS_CONTAINER = re.compile(r"--(no-)?container-(?!save)|--export")

#: A process's devices, and its GID index.
Settings = Callable[[Step], tuple[Text, Text]]


def with_links(build: Build, plan: Plan, clients: Sequence[StoreClient]) -> Plan:
    if build.mode.local or build.mode.rehearse or build.mode.only_checks:
        return plan
    networks = [*_of_kv_cache(build, plan), *_of_store(build, clients), *_of_ranks(build, plan)]
    if not networks:
        return plan
    text = json_text(Networks(tuple(networks), plan.survey.rails, plan.survey.tolerated).plain())
    plan = replace(plan, files=(*plan.files, File(f"logs/{NETWORKS_FILE}", text)))
    ends = [end for network in networks for end in network.ends]
    plan = _with_test(build, plan, [end for end in ends if end.agent])
    setups = (step.name for step in plan.steps if step.role in ("host-setup", _LEADER) and step.when == "start")
    watcher = own_step(_WATCHER, "watcher", 0, (*program("port_watch"), JOB_LOGS), stage=_LEADER, after=tuple(setups))
    watcher = replace(watcher, critical=False, stop_seconds=2)
    watched = {_node_of(end) for end in ends}.difference(plan.spares)
    return plan.with_steps(plan.steps, *everywhere(plan, watcher, only=watched))


def _with_test(build: Build, plan: Plan, ends: Sequence[End]) -> Plan:
    if not ends:
        return plan
    steps = {step.name: step for step in plan.steps}
    setups = tuple(step.name for step in plan.at("start", "host-setup"))
    waiting = _and_all_after({name for end in ends for name in end.processes}, plan.steps)
    agents, agents_of = {}, dict[str, dict[str, None]]()
    for end in ends:
        process = steps[end.processes[0]]
        # The setup script may need what the worker waits for.
        if any(step.name == SETUP_SCRIPT for step in process.shell):
            after = tuple(name for name in process.after if name not in waiting)
        else:
            process, after = replace(process, container=as_surveyed(process.container)), ()
        agents[end.agent] = _agent(build, end, process, tuple(dict.fromkeys((*setups, *after))))
        for name in end.processes:
            agents_of.setdefault(name, {_LEADER: None})[end.agent] = None
    agents_of |= {step.name: {_LEADER: None} for step in plan.at("start", "store-check")}
    argv = (*program("link_test"), JOB_LOGS, MARK, ip(0))
    leader = own_step(_LEADER, "check", 0, argv, stage=_LEADER, after=setups, timeout=build.startup_seconds)
    held = (step.waiting_for(agents_of[step.name]) if step.name in agents_of else step for step in plan.steps)
    return replace(plan, steps=(*held, leader, *agents.values()), ready_after=(*plan.ready_after, _LEADER, *agents))


def _and_all_after(names: set[str], steps: Sequence[Step]) -> set[str]:
    while more := {step.name for step in steps if not names.isdisjoint(step.after)} - names:
        names = names | more
    return names


def _agent(build: Build, end: End, process: Step, after: tuple[str, ...]) -> Step:
    logs, node = "/logs" if process.container else JOB_LOGS, _node_of(end)
    argv = (*program("link_agent", process.container, build.python), logs, MARK, end.agent, ip(node))
    return Step(
        *(end.agent, "link-agent", _LEADER, node, argv, cat("links/", end.host, f"_{process.role}.out"), "check"),
        # It stands for the node's other workers too, and so needs to see their GPUs.
        env={name: value for name, value in process.env.items() if name != build.site.cluster.visible_devices_env},
        unset=process.unset,
        shell=tuple(step for step in process.shell if step.name in _SHELL_STEPS),
        container=process.container,
        srun=tuple(option for option in process.srun if _ENTERS_CONTAINER.match(str(option))),
        after=after,
        timeout=build.startup_seconds,
        stop_seconds=2,
    )


def _of_kv_cache(build: Build, plan: Plan) -> Iterator[Network]:
    def for_mooncake(process: Step) -> tuple[Text, Text]:
        flag = f"--{build.roles[process.role].rdma_devices_flag}"
        given = next((value for word, value in zip(process.argv, process.argv[1:], strict=False) if word == flag), "")
        return named_devices(build, process) or given, _mooncakes_index(variables(build, process))

    def for_ucx(process: Step) -> tuple[Text, Text]:
        written = variables(build, process)
        return _devices_in(written.get("UCX_NET_DEVICES", "")), written.get("UCX_IB_GID_INDEX", "")

    over = {name: [step for step in plan.steps if transport(build, step) == name] for name in ("mooncake", "ucx")}
    if processes := [step for step in over["mooncake"] if variables(build, step).get("MOONCAKE_PROTOCOL") != "efa"]:
        cluster = build.site.cluster
        is_asked = all(variables(build, step).get("MOONCAKE_PROTOCOL") != "tcp" for step in processes)
        kind = "tcp_fallback" if is_asked and "rdma_device_missing" not in cluster.survey_tolerates else ""
        ends = _ends(build, processes, for_mooncake, has_sides=True)
        yield Network("the KV cache", "mooncake", ends, fallback_kind=kind, only_if_present=cluster.fabric is None)
    processes = [step for step in over["ucx"] if ucx_uses_rdma(variables(build, step))]
    if len({node for step in processes for node in step.nodes}) > 1:
        is_needed = not any(wants_nvlink(build, p) or variables(build, p).keys() & UCX_CHOOSES for p in processes)
        yield Network("the KV cache", "ucx", _ends(build, processes, for_ucx, has_sides=True), is_needed)


def _of_store(build: Build, clients: Sequence[StoreClient]) -> Iterator[Network]:
    env_of = {
        c.process.name: c.env for c in clients if c.protocol == "rdma" and (c.process.worker or c.process.critical)
    }

    def settings(process: Step) -> tuple[Text, Text]:
        env = env_of[process.name]
        named = env.get("MOONCAKE_DEVICE", "") if env.get("MC_MS_AUTO_DISC") != "1" else ""
        return named or env.get("MC_MS_FILTERS", ""), _mooncakes_index(env)

    if env_of:
        ends = _ends(build, [client.process for client in clients if client.process.name in env_of], settings)
        yield Network("the store", "mooncake", ends, fallback_kind="rdma_device_missing")


def _of_ranks(build: Build, plan: Plan) -> Iterator[Network]:
    def settings(process: Step) -> tuple[Text, Text]:
        written = variables(build, process)
        return _devices_in(written.get("NCCL_IB_HCA", "")), written.get("NCCL_IB_GID_INDEX", "")

    wide = {worker.name for worker in plan.workers if len(worker.slots) > 1 and build.roles[worker.role].uses_gpus}
    processes = [step for step in plan.steps if step.worker in wide and not wants_nvlink(build, step)]
    if processes := [step for step in processes if nccl_uses_rdma(variables(build, step))]:
        yield Network("the ranks", "nccl", tuple(replace(end, agent="") for end in _ends(build, processes, settings)))


def _ends(build: Build, processes: Iterable[Step], settings: Settings, has_sides: bool = False) -> tuple[End, ...]:
    """Ends that are all on one node have no link to test, and so get no agent."""
    alike: dict[tuple[int, str], list[Step]] = {}
    for process in processes:
        for node in process.nodes:
            alike.setdefault((node, process.role), []).append(process)
    is_spread, fabric = len({node for node, _ in alike}) > 1, build.site.cluster.fabric
    ends = []
    for (node, role), own in alike.items():
        devices, index = (_on_node(text, node) for text in settings(own[0]))
        agent, names = f"link-agent-{node}-{role}" if is_spread else "", tuple(process.name for process in own)
        end = End(host(node), agent, names, role if has_sides else "", devices, index)
        has_own_devices = bool(fabric and fabric.rails.devices) or _is_written(devices)
        has_own_index = _is_written(index) and index != "-1"
        ends.append(replace(end, has_own_devices=has_own_devices, has_own_gid_index=has_own_index))
    return tuple(ends)


def _mooncakes_index(env: Variables) -> Text:
    return env.get("MC_GID_INDEX", env.get("NCCL_IB_GID_INDEX", ""))


def _devices_in(listed: Text) -> Text:
    """Return the names in a list of NCCL's or UCX's, unless it only says what to leave out."""
    if not isinstance(listed, str):
        return next((replace(ref, kind="rdma_devices") for ref in refs_in([listed]) if "rdma" in ref.kind), "")
    names = (entry.partition(":")[0] for entry in listed.lstrip("=").replace(",", " ").split())
    return "" if listed.startswith("^") or listed == "all" else ",".join(names)


def _on_node(text: Text, node: int) -> Text:
    """An MPI step's variables are written for its first node."""
    return map_holes(text, lambda hole: hole if hole.node is None else replace(hole, node=node, optional=True))


def _is_written(text: Text) -> bool:
    return bool(text) and isinstance(text, str)


def _node_of(end: End) -> int:
    assert isinstance(end.host, Ref) and end.host.node is not None
    return end.host.node
