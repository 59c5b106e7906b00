"""What a Plan needs of each node: the list that the job's survey verifies before anything starts."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from launcher.compiler.build import Build
from launcher.compiler.fabric.traffic import (
    StoreClient,
    named_devices,
    nccl_uses_rdma,
    transfer_devices,
    transport,
    ucx_uses_rdma,
    variables,
    wants_nvlink,
)
from launcher.compiler.setup.containers import SPECIAL_SOURCES, file_or_name
from launcher.compiler.setup.preambles import site_preamble
from launcher.diagnostics import choose_from
from launcher.holes import Text, refs_in
from launcher.plan import Needs, Plan, Rails, Setting, Survey
from launcher.step_io import device_names
from launcher.steps import Container, Step
from launcher.values import replace

RDMA_KINDS = ("rdma_devices", "rdma_device_ports", "gid_index", "mooncake_gid_index", "library_gid_index")
_LEVELS = ("", "wanted", "any", "chosen")
#: Shell steps that install nothing.
_HARMLESS = ("cluster preamble", "memlock", "fabric")
#: The hosts' setup may mount a folder, clear a node, or start a daemon.
_MENDED_BY_SETUP = ("path_missing", "port_in_use", "gpu_busy", "host_memory_exhausted", "imex_not_working")
#: The processes whose image has Python.
_SERVING = ("mooncake-store", "store-check", "frontend", "mooncake-master")


def survey_of(build: Build, plan: Plan, clients: Sequence[StoreClient]) -> Survey:
    if build.mode.only_checks:
        return Survey(tolerated=_tolerated(build))
    cluster = build.site.cluster
    by_name = {client.process.name: client for client in clients}
    on_node: dict[int, list[Step]] = defaultdict(list)
    for process in plan.steps:
        for node in process.nodes:
            on_node[node].append(process)
    alike: dict[Needs, list[int]] = defaultdict(list)
    for node, processes in sorted(on_node.items()):
        alike[_needs(build, processes, by_name)].append(node)
    leaders = {process.worker: process for process in reversed(plan.steps) if process.worker}
    joined = [worker for worker in plan.workers if 1 < len(worker.slots) <= cluster.rack_nodes]
    spread = len({slot.node for worker in plan.workers for slot in worker.slots}) > 1
    return Survey(
        needs=tuple(replace(needs, nodes=tuple(nodes)) for needs, nodes in alike.items()),
        rails=cluster.fabric.rails if cluster.fabric else Rails(),
        nvlink_workers=tuple(worker.name for worker in joined if wants_nvlink(build, leaders[worker.name])),
        nvlink_transfer=spread and any(transport(build, process) == "nvlink" for process in leaders.values()),
        masked=tuple(process.name for process in plan.steps if _is_masked(build, process)),
        mask_variable=cluster.visible_devices_env,
        tolerated=_tolerated(build),
        until_setup=_MENDED_BY_SETUP if any(step.role == "host-setup" for step in plan.steps) else (),
    )


def _tolerated(build: Build) -> tuple[str, ...]:
    kinds = list(build.site.cluster.survey_tolerates)
    for index, kind in enumerate(kinds):
        from launcher.runtime.survey.problems import TOLERABLE

        if kind not in TOLERABLE and build.site.source:
            message = f"survey_tolerates has {kind}, which is not a kind of problem that the survey can let pass"
            fix = choose_from(kind, TOLERABLE)
            build.diagnostics.add(build.site.source.error("bad-value", ("survey_tolerates", index), message, fix))
    if build.mode.rehearse:
        # Its segments stay empty, and so take no memory.
        kinds.append("host_memory_exhausted")
    return tuple(dict.fromkeys(kinds))


def _is_masked(build: Build, process: Step) -> bool:
    """Whether a process has a mask of GPUs that is ours. One that the recipe wrote stays as it is."""
    variable = build.site.cluster.visible_devices_env
    if variable not in process.env or not re.fullmatch(r"[0-9]{1,4}(,[0-9]{1,4})*", str(process.env[variable])):
        return False
    if process.worker:
        return process.env[variable] == ",".join(map(str, process.gpus))
    own = [s for s in build.recipe.services if s.name in (process.name, process.name.rpartition("-")[0])]
    return any(s.placement.per == "worker" and s.env.get(variable, "{worker_gpus}") == "{worker_gpus}" for s in own)


def _needs(build: Build, processes: Sequence[Step], clients: dict[str, StoreClient]) -> Needs:
    vital = [process for process in processes if process.critical or process.worker]
    serving = [p for p in processes if p.worker] or [p for role in _SERVING for p in processes if p.role == role]
    image = file_or_name(build.site.image(build.recipe.model.container) or "", build.recipe, build.site)
    seen = next(iter(serving or [p for p in processes if p.container and p.container.image == image]), None)
    container = seen.container if seen else None
    plain = [process for process in vital if process.container == container and _is_plain(process)]
    prepared = any(step.first for process in processes if process.container == container for step in process.shell)
    own = [clients[process.name] for process in vital if process.name in clients]
    modules = (str(p.argv[2]).partition(".")[0] for p in plain if p.argv[:2] == ("python3", "-m"))
    settings = (setting for p in vital for setting in _settings(build, p, clients.get(p.name)))
    return Needs(
        nodes=(),
        container=as_surveyed(container),
        shell=site_preamble(build) if prepared else (),
        srun=tuple(o for o in (seen.srun if seen and container else ()) if re.match(r"--(no-)?container-(?!save)", o)),
        paths=() if build.mode.local else tuple(dict.fromkeys(_paths(build, vital))),
        programs=() if build.mode.local else tuple(dict.fromkeys(_programs(plain))),
        modules=tuple(dict.fromkeys(modules)),
        gpus=tuple(sorted({gpu for p in processes if p.worker and build.roles[p.role].uses_gpus for gpu in p.gpus})),
        rdma=max((_rdma(build, process, clients.get(process.name)) for process in processes), key=_LEVELS.index),
        settings=() if build.mode.rehearse else tuple(dict.fromkeys(settings)),
        locked_bytes=max((client.locked_bytes for client in own if client.protocol == "rdma"), default=0),
    )


def as_surveyed(container: Container | None) -> Container | None:
    """Return a container less the mounts that depend on its node, which a step of the job may first have to make."""
    return container and replace(container, mounts=tuple(m for m in container.mounts if _is_early(m.source, m.target)))


def _is_early(*texts: Text) -> bool:
    """Whether texts are known before the survey."""
    return all(ref.node is None for ref in refs_in(texts))


def _is_plain(process: Step) -> bool:
    """Whether a process finds its program where the survey would. A script or variable of its own may change that."""
    paths = ("PATH", "PYTHONPATH", "PYTHONHOME")
    return all(step.name in _HARMLESS for step in process.shell) and not any(name in process.env for name in paths)


def _programs(processes: Sequence[Step]) -> Iterator[str]:
    for process in processes:
        program = process.argv[0]
        # An earlier process may write the program of a service.
        if isinstance(program, str) and not ("/" in program and process.role in ("service", "benchmark")):
            yield program


def _paths(build: Build, processes: Sequence[Step]) -> Iterator[tuple[str, Text]]:
    model = build.model_source
    for container in {step.container.image: step.container for step in processes if step.container}.values():
        if container.image.startswith("/"):
            yield "the image", container.image
        for mount in container.mounts:
            if mount.source not in SPECIAL_SOURCES and _is_early(mount.source):
                yield "the model" if mount.source == model else "the mount", mount.source
    fetched = any(s.type == "generic" and s.start in ("infra", "before_workers") for s in build.recipe.services)
    if isinstance(model, str) and model.startswith("/") and not fetched and any(p.worker for p in processes):
        yield "the model", model


def _rdma(build: Build, process: Step, client: StoreClient | None) -> str:
    if build.mode.rehearse:
        return ""
    texts = (*process.argv, *(client.env if client else process.env).values())
    refs = [ref for ref in refs_in(texts) if ref.kind in RDMA_KINDS and not ref.name]
    if any(not ref.optional for ref in refs):
        return "chosen" if process.critical or process.worker else "wanted"
    if client and client.protocol == "rdma" and not client.env.get("MOONCAKE_DEVICE"):
        return "any" if process.critical else "wanted"
    if process.worker and build.roles[process.role].uses_gpus and not build.mode.local:
        crosses = transport(build, process) == "mooncake" and len(build.layout.engine_nodes) > 1
        if refs and build.site.cluster.fabric is not None and _spans_without_nvlink(build, process):
            return "chosen"
        # Mooncake would fall back to TCP, which works, slowly.
        if crosses and not transfer_devices(build, process):
            return "wanted"
    return "wanted" if refs else ""


def _spans_without_nvlink(build: Build, process: Step) -> bool:
    """Whether a worker's ranks, or its KV, go between nodes through NCCL or UCX with no NVLink to carry them."""
    written = variables(build, process)
    ranks = build.roles[process.role].nodes > 1 and nccl_uses_rdma(written)
    kv = transport(build, process) == "ucx" and len(build.layout.engine_nodes) > 1 and ucx_uses_rdma(written)
    return (ranks or kv) and not wants_nvlink(build, process)


def _settings(build: Build, process: Step, client: StoreClient | None) -> Iterator[Setting]:
    if not (process.worker or client):
        return
    written = client.env if client else variables(build, process)
    env = {name: value for name, value in written.items() if isinstance(value, str)}
    over_tcp = env.get("MOONCAKE_PROTOCOL") == "tcp" or "MC_FORCE_TCP" in env or (client and client.protocol != "rdma")
    kv = transport(build, process)
    flag = _device_names(named_devices(build, process))
    variable = "" if over_tcp else _device_names(env.get("MOONCAKE_DEVICE"))
    if flag:
        yield Setting("devices", f"--{build.roles[process.role].rdma_devices_flag}", flag, vital=kv != "ucx")
    if variable:
        yield Setting("devices", "MOONCAKE_DEVICE", variable)
    mooncake = bool(kv == "mooncake" or flag or variable or (client and not over_tcp))
    gpus = bool(process.worker and build.roles[process.role].uses_gpus)
    nccl = gpus and len(build.layout.of(process.role)[0].slots) > 1 and not wants_nvlink(build, process)
    ucx = kv == "ucx" and len(build.layout.engine_nodes) > 1
    for kind, name, vital in (
        ("nccl_devices", "NCCL_IB_HCA", nccl and nccl_uses_rdma(env)),
        ("ucx_devices", "UCX_NET_DEVICES", ucx),
        ("interface", "GLOO_SOCKET_IFNAME", True),
        ("nccl_interface", "NCCL_SOCKET_IFNAME", gpus),
    ):
        if env.get(name) and process.worker:
            yield Setting(kind, name, env[name], vital)
    follows = mooncake and "MC_GID_INDEX" not in written
    of_nccl = (flag or variable) if follows else env.get("NCCL_IB_HCA", "").lstrip("=")
    for name, vital, devices in (
        ("MC_GID_INDEX", mooncake or not gpus, ",".join(filter(None, (flag, variable)))),
        ("NCCL_IB_GID_INDEX", nccl or follows, of_nccl),
        ("UCX_IB_GID_INDEX", ucx, env.get("UCX_NET_DEVICES", "")),
    ):
        is_unused = over_tcp and name == "MC_GID_INDEX" and not mooncake
        if re.fullmatch(r"[0-9]{1,9}", env.get(name, "")) and not is_unused:
            named = "" if devices[:1] == "^" or devices == "all" else devices
            yield Setting("gid_index", name, env[name], vital, named)


def _device_names(text: Text | None) -> str:
    """A file of devices is read by the engine alone."""
    return device_names(text) if isinstance(text, str) and not text.endswith(".json") else ""
