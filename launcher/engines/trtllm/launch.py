"""Starts TensorRT-LLM: one MPI step for each worker, with a task for each GPU."""

import shlex

from launcher.engines.base import RoleConfig
from launcher.engines.interface import Endpoint, ProcessBuilder, WorkerBuilder
from launcher.holes import JOB_ID, Text, cat, url
from launcher.plan import File
from launcher.recipe.flags import options, yaml_text
from launcher.recipe.schema import dynamo_release
from launcher.steps import Probe, Shell, Step, logs_dir, program
from launcher.values import replace

#: `trtllm-serve` sizes its MPI world from its flags, before it reads the file.
_SIZES = ("tensor_parallel_size", "moe_expert_parallel_size", "pipeline_parallel_size")
#: The first release of Dynamo that has `--publish-metrics`.
_METRICS_ALONE = (1, 5)


def launch(owner: WorkerBuilder) -> Endpoint:
    worker, builder = owner.worker, owner.processes()[0]
    engine, dynamo = owner.role.engine_spec, owner.role.facts.under_dynamo
    http = None if dynamo else builder.http_port(flag="")
    name = f"trtllm_config_{worker.role}.yaml"
    config = cat(logs_dir(builder.container), "/", name)
    # The workers of a role share one file.
    files = () if worker.index else (File(f"logs/{name}", _engine_file(builder)),)
    command = _serve(builder, http, config) if http else _dynamo(builder, config)
    # Workers on one node must not share the balancer's memory, nor find that of an earlier job.
    env = {"TRTLLM_EPLB_SHM_NAME": cat("moe_shared_", JOB_ID, f"_{worker.role}_{worker.index}")}
    # Decode only lends memory to the store, unless the recipe says otherwise.
    client = {"role": "capacity" if worker.role == "decode" else "both", "model_key": owner.served_name}
    store = builder.store_config(owner.role.uses_store, (), **(client if owner.role.uses_store else {}))
    env |= store.env
    argv: list[Text] = []
    own_memory = engine.numa_memory_bind == "local"
    if engine.numa_cpu_bind or own_memory:
        env["TLLM_NUMA_AWARE_WORKER_AFFINITY"] = "0"
        argv += [*program("near_gpu", builder.container), *(["--memory"] if own_memory else [])]
    automatic = owner.role.facts.hardware.gpu_memory_is_numa and worker.role != "agg"
    if automatic if engine.numa_memory_bind is None else engine.numa_memory_bind is True:
        argv += ["numactl", "-m", "0,1"]
    # With no srun to start its ranks, TensorRT-LLM spawns them itself.
    argv += command if owner.role.facts.is_local else ["trtllm-llmapi-launch", *command]
    health = http or (builder.system_port if engine.sequential_node_start else None)
    probes = [Probe("http", url(worker.leader, health, "/health"), 200)] if health else []
    process = builder.process(argv, env, probes)
    process = replace(process, after=(*process.after, *_previous_turn(owner)))
    return Endpoint(
        worker,
        (process if owner.role.facts.is_local else _as_mpi(builder, process),),
        http,
        system=builder.system_port,
        files=(*files, *store.files),
        store_clients={builder.name: store.settings} if store.settings else {},
    )


def _previous_turn(owner: WorkerBuilder) -> list[str]:
    """With `sequential_node_start: N`, the workers that one node leads load N at a time. Return those to wait for."""
    size, recipe = owner.role.engine_spec.sequential_node_start, owner.role.facts.recipe
    if not size:
        return []
    neighbours = [e.worker for e in owner.earlier if e.worker.leader == owner.worker.leader]
    roles = [name for name, role in recipe.roles.items() if (role.engine or recipe.engine).sequential_node_start]
    in_turns = [worker.name for worker in neighbours if worker.role in roles]
    return in_turns[: len(in_turns) // size * size][-size:]


def _engine_file(builder: ProcessBuilder) -> Text:
    role = builder.role
    settings = builder.role_document()
    if role.facts.recipe.observability.is_full:
        settings = {"enable_iter_perf_stats": True, "return_perf_metrics": True, **settings}
    elif _publishing(role) == ["--publish-metrics"]:
        # That flag alone would turn on statistics that cost every iteration some time.
        settings = {"enable_iter_perf_stats": False, **settings}
    return yaml_text(settings)


def _dynamo(builder: ProcessBuilder, config: Text) -> list[Text]:
    flags = {
        "model-path": builder.model,
        "served-model-name": builder.owner.served_name,
        "disaggregation-mode": builder.owner.disaggregation_mode,
        "extra-engine-args": config,
        "request-plane": builder.role.facts.recipe.dynamo.request_plane,
    }
    return [builder.owner.python, "-m", "dynamo.trtllm", *options(flags), *_publishing(builder.role)]


def _publishing(role: RoleConfig) -> list[str]:
    engine = role.engine_spec
    both = engine.publish_events_and_metrics
    if both or (both is None and role.facts.recipe.observability.is_full):
        return ["--publish-events-and-metrics"]
    has_flag = role.facts.under_dynamo and (dynamo_release(role.facts.recipe) or _METRICS_ALONE) >= _METRICS_ALONE
    return ["--publish-metrics"] if both is None and engine.publish_metrics and has_flag else []


def _serve(builder: ProcessBuilder, port: Text, config: Text) -> list[Text]:
    role = builder.role.spec
    flags: dict[str, Text | None] = {"host": builder.owner.listen, "port": port}
    flags |= {name: str(role.args[name]) for name in _SIZES if role.args.get(name) is not None}
    flags |= {"served_model_name": builder.role.engine_spec.served_model_name, "config": config}
    return ["trtllm-serve", builder.model, *options(flags), *role.extra_args]


def _as_mpi(builder: ProcessBuilder, process: Step) -> Step:
    slots, tasks = builder.worker.slots, builder.worker.gpu_count
    srun = ["--mpi=pmix", "--oversubscribe", "--cpu-bind=verbose,none"]
    shell = process.shell
    whole, last = len(slots[0].gpus), slots[-1].gpus
    if len(last) < whole:
        # A rank uses GPU number (rank % GPUs per node), so the first ranks must go to the whole nodes.
        srun += [f"--ntasks-per-node={whole}", f"--distribution=plane={whole}"]
        mask = f"{builder.role.facts.mask_variable}={shlex.quote(','.join(map(str, last)))}"
        shell = (Shell("GPUs", f'if [ "$SLURM_PROCID" -ge {tasks - len(last)} ]; then export {mask}; fi'), *shell)
    # All of the step's nodes get one environment, and only the first node can bind the first node's address.
    written = builder.role.spec.env | builder.role.facts.recipe.environment
    env = {k: v for k, v in process.env.items() if k != "MC_TCP_BIND_ADDRESS" or len(slots) == 1 or k in written}
    more = tuple(slot.node for slot in slots[1:])
    return replace(process, env=env, shell=shell, more_nodes=more, tasks=tasks, srun=(*srun, *process.srun))
