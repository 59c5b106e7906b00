"""TensorRT-LLM: one MPI step for each worker, with a task for each GPU. A role's `args` are its engine file."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build, Endpoint, client, logs_dir
from launcher.compiler.documents import resolved, yaml_text
from launcher.compiler.engines.common import Seat, disaggregation_mode, seats, under_dynamo
from launcher.compiler.engines.store_config import store_config_env
from launcher.compiler.flags import options
from launcher.compiler.services.discovery import dynamo_release
from launcher.plan import JOB_ID, File, Probe, Process, Shell, Text, Worker, cat, url

#: On these the GPUs' memory shows as further NUMA nodes, which host allocations must keep off.
_GPU_MEMORY_IS_NUMA = ("gb200", "gb300", "vrnvl72")
#: `trtllm-serve` sizes its MPI world from its flags, before it reads the file.
_SIZES = ("tensor_parallel_size", "moe_expert_parallel_size", "pipeline_parallel_size")
#: The first release of Dynamo that has `--publish-metrics`.
_METRICS_ALONE = (1, 5)


def launch(b: Build, worker: Worker) -> Endpoint:
    engine, dynamo = b.engine(worker.role), under_dynamo(b)
    seat = seats(b, worker)[0]
    http = None if dynamo else seat.http_port(flag="")
    config = _engine_file(seat)
    command = _serve(seat, http, config) if http else _dynamo(seat, config)
    # Workers on one node must not share the balancer's memory, nor find that of an earlier job.
    env = {"TRTLLM_EPLB_SHM_NAME": cat("moe_shared_", JOB_ID, f"_{worker.role}_{worker.index}")}
    env |= store_config_env(seat, always=False)
    argv: list[Text] = []
    own_memory = engine.numa_memory_bind == "local"
    if engine.numa_cpu_bind or own_memory:
        env["TLLM_NUMA_AWARE_WORKER_AFFINITY"] = "0"
        argv += [*client("near_gpu", seat.container), *(["--memory"] if own_memory else [])]
    automatic = b.gpu_type in _GPU_MEMORY_IS_NUMA and worker.role != "agg"
    if automatic if engine.numa_memory_bind is None else engine.numa_memory_bind is True:
        argv += ["numactl", "-m", "0,1"]
    # With no srun to start its ranks, TensorRT-LLM spawns them itself.
    argv += command if b.mode.local else ["trtllm-llmapi-launch", *command]
    health = http or (seat.system_port if engine.sequential_node_start else None)
    probes = [Probe("http", url(worker.leader, health, "/health"), 200)] if health else []
    process = seat.process(argv, env, probes, ranks=1 if b.mode.local else worker.gpu_count)
    return Endpoint(worker, (process if b.mode.local else _as_mpi(seat, process),), http, system=seat.system_port)


def in_turns(b: Build, endpoints: Sequence[Endpoint]) -> list[Endpoint]:
    """With `sequential_node_start: N`, the workers that one node leads load N at a time."""
    ordered, loading = [], dict[int, list[str]]()
    for endpoint in endpoints:
        engine = b.engine(endpoint.worker.role)
        if engine.type == "trtllm" and (size := engine.sequential_node_start):
            (process,) = endpoint.processes
            earlier = loading.setdefault(process.node, [])
            previous = earlier[: len(earlier) // size * size][-size:]
            endpoint = replace(endpoint, processes=(replace(process, after=(*process.after, *previous)),))
            earlier.append(process.name)
        ordered.append(endpoint)
    return ordered


def _engine_file(seat: Seat) -> Text:
    b, role = seat.b, seat.worker.role
    name = f"trtllm_config_{role}.yaml"
    if not b.next("engine file", role):
        settings = resolved(b, b.role(role).args, ("roles", role, "args"), seat.slot.node)
        if b.recipe.observability.enabled:
            settings = {"enable_iter_perf_stats": True, "return_perf_metrics": True, **settings}
        elif _publishing(b, role) == ["--publish-metrics"]:
            # That flag alone would turn on statistics that cost every iteration some time.
            settings = {"enable_iter_perf_stats": False, **settings}
        b.files.append(File(f"logs/{name}", yaml_text(settings)))
    return cat(logs_dir(seat.container), "/", name)


def _dynamo(seat: Seat, config: Text) -> list[Text]:
    b = seat.b
    flags = {
        "model-path": seat.model,
        "served-model-name": b.served_name,
        "disaggregation-mode": disaggregation_mode(seat.worker),
        "extra-engine-args": config,
        "request-plane": b.recipe.dynamo.request_plane,
    }
    return [b.python, "-m", "dynamo.trtllm", *options(flags), *_publishing(b, seat.worker.role)]


def _publishing(b: Build, role: str) -> list[str]:
    engine = b.engine(role)
    both = engine.publish_events_and_metrics
    if both or (both is None and b.recipe.observability.enabled):
        return ["--publish-events-and-metrics"]
    has_flag = under_dynamo(b) and (dynamo_release(b) or _METRICS_ALONE) >= _METRICS_ALONE
    return ["--publish-metrics"] if both is None and engine.publish_metrics and has_flag else []


def _serve(seat: Seat, port: Text, config: Text) -> list[Text]:
    b, role = seat.b, seat.b.role(seat.worker.role)
    flags: dict[str, Text | None] = {"host": b.listen, "port": port}
    flags |= {name: str(role.args[name]) for name in _SIZES if role.args.get(name) is not None}
    flags |= {"served_model_name": b.engine(seat.worker.role).served_model_name, "config": config}
    return ["trtllm-serve", seat.model, *options(flags), *role.extra_args]


def _as_mpi(seat: Seat, process: Process) -> Process:
    b, slots, tasks = seat.b, seat.worker.slots, seat.worker.gpu_count
    srun = ["--mpi=pmix", "--oversubscribe", "--cpu-bind=verbose,none"]
    shell = process.shell
    whole, last = len(slots[0].gpus), slots[-1].gpus
    if len(last) < whole:
        # A rank takes the GPU of its number modulo a node's, so whole nodes get the first ranks.
        srun += [f"--ntasks-per-node={whole}", f"--distribution=plane={whole}"]
        mask = f"{b.site.cluster.visible_devices_env}={shlex.quote(','.join(map(str, last)))}"
        shell = (Shell("GPUs", f'if [ "$SLURM_PROCID" -ge {tasks - len(last)} ]; then export {mask}; fi'), *shell)
    # The step has one environment for all its nodes, and the others cannot bind the first one's address.
    written = b.role(seat.worker.role).env | b.recipe.environment
    env = {k: v for k, v in process.env.items() if k != "MC_TCP_BIND_ADDRESS" or len(slots) == 1 or k in written}
    more = tuple(slot.node for slot in slots[1:])
    return replace(process, env=env, shell=shell, more_nodes=more, tasks=tasks, srun=(*srun, *process.srun))
