"""Compares one node's survey with what the job needs of it. Pure. A problem is fatal only if it affects a need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from launcher.plan import Needs, Port, Rails, Setting
from launcher.runtime.survey.gpus import granted
from launcher.runtime.survey.problems import Problem
from launcher.runtime.survey.rdma import Node, choose, is_closed, is_up
from launcher.sizes import GIB, MIB, format_size
from launcher.values import Value, replace

#: Engines plan with 80 to 90% of a GPU's memory, so they cannot start beside more than this.
_BUSY_SHARE = 0.1
_IDLE_MIB = 2048


class NodeDemand(Value):
    """All that is asked of a node."""

    needs: Needs
    rails: Rails
    ports: Sequence[Port] = ()
    #: Host memory in bytes: all that is pinned, and the part of it that goes with the GPUs' engines.
    pinned: int = 0
    pinned_by_engines: int = 0
    #: The part of all that is only an estimate, and so cannot fail the job.
    estimated: int = 0


def verify(demand: NodeDemand, node: Node) -> list[Problem]:
    needs = demand.needs
    return [
        *files(needs, node),
        *_programs(needs, node),
        *_ports(demand.ports, node),
        *gpus(needs.gpus, node),
        *_rdma(needs, demand.rails, node),
        *(problem for setting in needs.settings for problem in _setting(setting, demand.rails, node)),
        *memlock(needs, demand.rails, node),
        *_memory(demand, node),
    ]


def files(needs: Needs, node: Node) -> Iterator[Problem]:
    for what, path in needs.paths:
        if why := node["absent_paths"].get(str(path)):
            yield Problem("path_missing", f"{what} {path} {why}", "copy or mount it there, or correct the path", True)


def _programs(needs: Needs, node: Node) -> Iterator[Problem]:
    if needs.container and not node.get("in_container"):
        return
    place = "the image" if needs.container else "the node"
    fix = "use an image that has it, or install it with setup_script" if needs.container else "install it, or set PATH"
    for program in needs.programs:
        if program in node["absent_programs"]:
            own = "; `pdctl setup` fetches it" if program.endswith(("etcd", "nats-server")) else ""
            yield Problem("program_missing", f"{place} has no program {program}", fix + own, True)
    for module in needs.modules:
        if module in node["absent_modules"]:
            yield Problem("program_missing", f"the python3 of {place} has no module {module}", fix, True)


def _ports(ports: Sequence[Port], node: Node) -> Iterator[Problem]:
    for port in ports if node["busy_ports"] else ():
        for number in range(port.number, port.number + port.count):
            holder = node["busy_ports"].get(str(number))
            if holder is not None:
                message = f"port {number}, for {port.owner} ({port.use}), is in use" + (holder and f" by {holder}")
                yield Problem("port_in_use", message, f"stop what holds it (ss -ltnp 'sport = :{number}')", True)


def gpus(wanted: Sequence[int], node: Node) -> Iterator[Problem]:
    if not wanted:
        return
    if node["gpus"] is None:
        # Fatal only if other nodes have it: an engine may well run where the tool is not installed.
        message = "there is no nvidia-smi, so the GPUs were not checked"
        yield Problem("gpu_missing", message, "install the driver's tools")
        return
    if error := node["gpus"].get("error"):
        yield Problem("gpu_missing", f"nvidia-smi fails: {error}", "have the node's driver and GPUs checked", True)
        return
    devices = granted(node)
    if len(devices) <= max(wanted):
        fix = "correct resources.gpus_per_node, or have the node's GPUs checked"
        yield Problem("gpu_missing", f"the plan needs {max(wanted) + 1} GPUs, and there are {len(devices)}", fix, True)
        return
    for device in (devices[index] for index in wanted):
        used, total = device["used_mib"], device["total_mib"]
        if used and total and used > min(_IDLE_MIB, total * _BUSY_SHARE):
            message = (
                f"GPU {device['index']} already has {format_size(used * MIB)} of {format_size(total * MIB)} in use"
            )
            held = device.get("held_mib") or 0
            fix = "stop the processes that nvidia-smi lists on it"
            if held < used / 2:
                message += ", and no process that can be seen holds most of it"
                fix = "on Grace this is probably the page cache, which Linux gives back; otherwise run nvidia-smi there"
            yield Problem("gpu_busy", message, fix, held > total * _BUSY_SHARE)


def _rdma(needs: Needs, rails: Rails, node: Node) -> Iterator[Problem]:
    if not needs.rdma:
        return
    ports = [port for name, own in node["rdma"].items() if not is_closed(node, name) for port in own["ports"].values()]
    # A program that looks for itself takes any port that is up and has an address, and gets by with one.
    hopeless = not any(is_up(port) and (port["gids"] or port["link_layer"] != "Ethernet") for port in ports)
    vital = needs.rdma == "chosen" or (needs.rdma == "any" and hopeless)
    for problem in choose(node, rails).problems:
        yield replace(problem, fatal=problem.fatal and vital)


def _setting(setting: Setting, rails: Rails, node: Node) -> Iterator[Problem]:
    value = str(setting.value)
    problems: Sequence[Problem]
    if setting.kind in ("interface", "nccl_interface"):
        problems = _interface(setting.kind, value, node)
    elif setting.kind == "gid_index":
        named = Rails(names_in(str(setting.devices)) or rails.devices, int(value))
        problems = [problem for problem in choose(node, named).problems if problem.message.startswith("GID ")]
    elif setting.kind == "devices":
        problems = _devices(names_in(value), node)
    else:
        problems = _libraries_devices(setting.kind, value, node)
    for problem in problems:
        message = f"{setting.name}={value}: {problem.message}"
        yield replace(problem, message=message, fatal=problem.fatal and setting.vital)


def names_in(value: str) -> tuple[str, ...]:
    return tuple(value.replace(",", " ").split())


def _devices(named: tuple[str, ...], node: Node) -> list[Problem]:
    problems = []
    ports = [(name, port) for name in named for port in node["rdma"].get(name, {}).get("ports", {}).values()]
    # Mooncake gets by with a link-local address, and the index may be the recipe's own.
    addressed = all(port["gids"] for _, port in ports)
    for problem in choose(node, Rails(named)).problems:
        problems.append(replace(problem, fatal=False) if problem.kind == "wrong_gid" and addressed else problem)
    return problems


def _libraries_devices(kind: str, value: str, node: Node) -> list[Problem]:
    """NCCL and UCX skip a device that is not there, so they fail only if none is left."""
    entries = names_in(value.lstrip("^="))
    if value.startswith("^") or "all" in entries:
        return []
    named: list[str] = []
    for entry in entries:
        name, *rest = entry.split(":")
        port = f":{rest[0]}" if rest and rest[0] else ""
        by_prefix = kind == "nccl_devices" and not value.startswith("=")
        matches = [device + port for device in node["rdma"] if by_prefix and device.startswith(name)]
        # UCX also takes interfaces, for TCP.
        named += matches or ([] if kind == "ucx_devices" and name in node["net"] else [name + port])
    if not named:
        return []
    choice = choose(node, Rails(tuple(named)))
    some = bool(choice.links) or len(named) < len(entries)
    return [replace(p, fatal=p.fatal and not some and p.kind != "wrong_gid") for p in choice.problems]


def _interface(kind: str, value: str, node: Node) -> list[Problem]:
    present = [*node["net"], *node["addresses"]]
    entries = names_in(value.lstrip("="))
    if kind == "interface":
        wrong = not set(entries) <= set(present)
    else:
        exact = value.startswith("=")
        found = any(name == entry if exact else name.startswith(entry) for entry in entries for name in present)
        wrong = not found and not value.startswith("^")
    fix = f'name one of {", ".join(node["addresses"])}, or write "@fabric.socket-ifname"'
    return [Problem("interface_missing", "the node has no network interface of that name", fix, True)] if wrong else []


def memlock(needs: Needs, rails: Rails, node: Node) -> Iterator[Problem]:
    limit = node["memlock"]
    named = [names_in(str(setting.value)) for setting in needs.settings if setting.kind == "devices"]
    if limit is None or not (needs.rdma or named):
        return
    # Memory is charged once for each device that it is registered with.
    devices = max(map(len, named)) if named else len(choose(node, rails).devices)
    fix = "set LimitMEMLOCK=infinity for slurmd, and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"
    limited = f"locked memory is limited to {format_size(limit)}"
    if limit < needs.locked_bytes * devices:
        message = f"{limited}, and the store registers {format_size(needs.locked_bytes)} with each of {devices} devices"
        yield Problem("memlock_limit", message, fix, True)
    elif devices and limit < GIB:
        yield Problem("memlock_limit", f"{limited}, which may be too little for RDMA", fix)


def _memory(demand: NodeDemand, node: Node) -> Iterator[Problem]:
    memory = node["memory"]
    # What an engine pins follows from its GPUs, so it is certain only on a node where they were seen.
    has_gpus = granted(node) or not demand.needs.gpus
    certain = demand.pinned - (demand.estimated if has_gpus else demand.pinned_by_engines)
    for key, has, fix in (
        ("limit", "the job is limited to", 'set sbatch_directives.mem: "0", or pin less'),
        ("available", "the node has only", "lower the segments or hicache-size, or free the node's memory"),
    ):
        if memory[key] is not None and demand.pinned > memory[key]:
            message = f"the plan pins {format_size(demand.pinned)} of host memory, and {has} {format_size(memory[key])}"
            yield Problem("host_memory_exhausted", message, fix, certain > memory[key])
            return
