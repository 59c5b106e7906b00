"""Profiling: what a worker's process needs in order to be profiled, and the task that starts the capture."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from launcher.compiler.build import Build, Endpoint, client, logs_dir
from launcher.diagnostics import Refusal
from launcher.plan import Container, Process, Shell, Text, Worker, cat, url
from launcher.recipe.schema import Steps

#: A role, and its key under `profiling`.
_BLOCKS = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}


@dataclass(frozen=True)
class Profiler:
    """Words before a worker's command, flags for its engine, its variables, and what makes the traces' folder."""

    prefix: tuple[Text, ...] = ()
    flags: Mapping[str, Text] = field(default_factory=dict)
    env: Mapping[str, Text] = field(default_factory=dict)
    shell: tuple[Shell, ...] = ()


def profiler(b: Build, worker: Worker, rank: int, stem: Text, container: Container | None) -> Profiler:
    role = worker.role
    settings, engine = b.recipe.profiling, b.engine(role).type
    if settings.type == "none":
        return Profiler()
    _validate(b, role)
    if not _is_selected(b, worker, rank):
        return Profiler()
    folder = cat(logs_dir(container), f"/profiles/{role}")
    env: dict[str, Text] = {"PROFILING_MODE": role, "PROFILE_TYPE": settings.type}
    flags: dict[str, Text] = {}
    nsys: list[Text] = [
        "nsys",
        "profile",
        f"--trace={settings.nsys_trace}",
        "--cuda-graph-trace=node",
        "--force-overwrite=true",
    ]
    if settings.type == "nsys-time":
        env["PROFILE_BENCHMARK_DURATION_SECS"] = str(settings.benchmark_duration_secs)
        # By default nsys ends the program when the capture is over.
        nsys += [f"--delay={settings.delay_secs}", f"--duration={settings.duration_secs}", "--kill=none"]
    else:
        start, stop = _span(b, role)
        env |= {f"PROFILE_{role.upper()}_START_STEP": str(start), f"PROFILE_{role.upper()}_STOP_STEP": str(stop)}
        nsys += ["--capture-range=cudaProfilerApi", f"--capture-range-end={settings.capture_range_end}"]
        if engine == "trtllm":
            env |= {"TLLM_PROFILE_START_STOP": f"{start}-{stop}", "TLLM_LLMAPI_ENABLE_NVTX": "1"}
        elif engine == "vllm":
            config = {"profiler": "cuda" if settings.type == "nsys" else "torch"}
            text = json.dumps({**config, "delay_iterations": start, "max_iterations": stop - start})
            place = cat(', "torch_profiler_dir": "', folder, '"') if settings.type == "torch" else ""
            flags["profiler-config"] = cat(text[:-1], place, "}")
        elif settings.type == "torch":
            env["SGLANG_TORCH_PROFILER_DIR"] = folder
    # The engines do their work in child processes, and every rank of an MPI step writes a report of its own.
    forks = engine != "trtllm" if settings.trace_fork_before_exec is None else settings.trace_fork_before_exec
    nsys += ["--trace-fork-before-exec=true"] if forks else []
    task = "_rank%q{SLURM_PROCID}" if engine == "trtllm" and not b.mode.local else ""
    nsys += [*settings.extra_nsys_args, "-o", cat(folder, "/", stem, "_profile", task)]
    env["PDCTL_PROFILES"] = folder
    shell = [Shell("profiles", 'mkdir -p "$PDCTL_PROFILES"')]
    if settings.nsys_library_paths and settings.type != "torch":
        paths = shlex.quote(":".join(settings.nsys_library_paths))
        shell.append(
            Shell("nsys libraries", f'export LD_LIBRARY_PATH={paths}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
        )
    return Profiler(() if settings.type == "torch" else tuple(nsys), flags, env, tuple(shell))


def starter(b: Build, endpoints: Sequence[Endpoint], after: tuple[str, ...]) -> tuple[Process, ...]:
    """Return the task that arms every worker's profiler once the deployment is ready. TensorRT-LLM arms its own."""
    kind = b.recipe.profiling.type
    argv: list[Text] = []
    profiled = {e.worker.role for e in endpoints if any("PROFILE_TYPE" in process.env for process in e.processes)}
    for role in dict.fromkeys(e.worker.role for e in endpoints if kind != "none" and e.worker.role not in profiled):
        message = f"profiling.{_BLOCKS[role]} selects a process that the job does not have"
        b.error("profiling", ("profiling", _BLOCKS[role]), message, "count worker_index and worker_rank from 0")
    for endpoint in endpoints if kind in ("nsys", "torch") else ():
        role = endpoint.worker.role
        engine = b.engine(role).type
        start, stop = _span(b, role)
        activities = ["CUDA_PROFILER"] if kind == "nsys" else ["CPU", "GPU"]
        request = (
            {"start_step": start, "num_steps": stop - start, "activities": activities} if engine == "sglang" else {}
        )
        # A process that takes requests arms the others of its worker, unless each takes its own.
        for process in endpoint.processes[: endpoint.instances] if engine != "trtllm" else ():
            group = [process] if endpoint.instances > 1 else endpoint.processes
            if any("PROFILE_TYPE" in member.env for member in group):
                port = process.env.get("DYN_SYSTEM_PORT") if endpoint.system else endpoint.http
                argv += ["--worker", process.name, url(process.node, port or ""), json.dumps(request)]
    if not argv:
        return ()
    argv = [*client("start_profile"), *argv]
    node = b.layout.client
    return (
        Process("profile", "profile", "workload", node, tuple(argv), "profile.out", "task", after=after, reports=True),
    )


def _steps(b: Build, role: str) -> Steps:
    return getattr(b.recipe.profiling, _BLOCKS[role]) or Steps()


def _is_selected(b: Build, worker: Worker, rank: int) -> bool:
    steps = _steps(b, worker.role)
    return steps.capture_scope == "all" or (steps.worker_index, steps.worker_rank) == (worker.index, rank)


def _span(b: Build, role: str) -> tuple[int, int]:
    steps = _steps(b, role)
    return steps.start_step or 0, steps.stop_step or 0


def _validate(b: Build, role: str) -> None:
    settings, engine, block = b.recipe.profiling, b.engine(role).type, _BLOCKS[role]

    def refuse(key: str, message: str, fix: str) -> Refusal:
        return Refusal(b.source.error("profiling", ("profiling", key), message, fix))

    if engine == "mocker" or (engine == "trtllm" and settings.type == "torch"):
        fix = "use type: none" if engine == "mocker" else "use type: nsys"
        raise refuse("type", f"{engine} cannot be profiled with {settings.type}", fix)
    if settings.type == "nsys-time":
        if settings.delay_secs is None or settings.duration_secs is None:
            raise refuse(
                "type", "nsys-time needs to know when to capture", "set profiling.delay_secs and duration_secs"
            )
        return
    start, stop = _span(b, role)
    if stop <= start:
        message = f"profiling.{block} gives the {role} workers no steps to capture"
        raise refuse(block, message, f"set profiling.{block}.start_step, and a stop_step above it")
    if engine == "vllm" and any(name.startswith("profiler-config") for name in b.flags(role).keys):
        raise refuse("type", f"profiling sets profiler-config, and so do the {role} flags", "remove one of them")
