"""What a worker needs in order to be profiled, and the step that starts the profilers once the deployment is ready."""

import json
import shlex
from collections.abc import Mapping

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.diagnostics import Refusal
from launcher.engines.base import Capture, RoleConfig
from launcher.engines.interface import Endpoint, Profiler
from launcher.holes import Text, cat, url
from launcher.plan import Worker
from launcher.recipe.schema import Steps
from launcher.steps import Shell, Step, logs_dir, own_step, program

#: A role, and its key under `profiling`.
BLOCKS = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}


def profiler(build: Build, config: RoleConfig, worker: Worker, rank: int, stem: Text) -> Profiler:
    role, engine, container = config.name, config.engine, config.facts.container
    settings = build.recipe.profiling
    if settings.type == "none":
        return Profiler()
    _validate(build, role)
    if not is_selected(build, worker, rank):
        return Profiler()
    folder = cat(logs_dir(container), f"/profiles/{role}")
    env: dict[str, Text] = {"PROFILING_MODE": role, "PROFILE_TYPE": settings.type}
    flags: Mapping[str, Text] = {}
    nsys: list[Text] = ["nsys", "profile", f"--trace={settings.nsys_trace}"]
    nsys += ["--cuda-graph-trace=node", "--force-overwrite=true"]
    if settings.type == "nsys-time":
        env["PROFILE_BENCHMARK_DURATION_SECS"] = str(settings.benchmark_duration_secs)
        # By default nsys ends the program when the capture is over.
        nsys += [f"--delay={settings.delay_secs}", f"--duration={settings.duration_secs}", "--kill=none"]
    else:
        start, stop = _span(build, role)
        env |= {f"PROFILE_{role.upper()}_START_STEP": str(start), f"PROFILE_{role.upper()}_STOP_STEP": str(stop)}
        nsys += ["--capture-range=cudaProfilerApi", f"--capture-range-end={settings.capture_range_end}"]
        capture = capture_of(build, config, folder)
        env, flags = {**env, **capture.env}, capture.flags
    # The engines do their work in child processes, and every rank of an MPI step writes a report of its own.
    forks = not engine.is_mpi if settings.trace_fork_before_exec is None else settings.trace_fork_before_exec
    nsys += ["--trace-fork-before-exec=true"] if forks else []
    task = "_rank%q{SLURM_PROCID}" if engine.is_mpi and not build.mode.local else ""
    nsys += [*settings.extra_nsys_args, "-o", cat(folder, "/", stem, "_profile", task)]
    env["PDCTL_PROFILES"] = folder
    shell = [Shell("profiles", 'mkdir -p "$PDCTL_PROFILES"')]
    if settings.nsys_library_paths and settings.type != "torch":
        paths = shlex.quote(":".join(settings.nsys_library_paths))
        export = f'export LD_LIBRARY_PATH={paths}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"'
        shell.append(Shell("nsys libraries", export))
    return Profiler(() if settings.type == "torch" else tuple(nsys), flags, env, tuple(shell))


def _steps(build: Build, role: str) -> Steps:
    return getattr(build.recipe.profiling, BLOCKS[role]) or Steps()


def is_selected(build: Build, worker: Worker, rank: int) -> bool:
    steps = _steps(build, worker.role)
    return steps.capture_scope == "all" or (steps.worker_index, steps.worker_rank) == (worker.index, rank)


def capture_of(build: Build, role: RoleConfig, folder: Text) -> Capture:
    kind, steps = build.recipe.profiling.type, range(*_span(build, role.name))
    return role.engine.capture(role, kind, steps, folder) if role.engine.capture else Capture()


def _span(build: Build, role: str) -> tuple[int, int]:
    steps = _steps(build, role)
    return steps.start_step or 0, steps.stop_step or 0


def _validate(build: Build, role: str) -> None:
    settings, engine, block = build.recipe.profiling, build.roles[role].engine, BLOCKS[role]

    def refuse(key: str, message: str, fix: str) -> Refusal:
        return build.source.refused("profiling", ("profiling", key), message, fix)

    if settings.type not in engine.profilers:
        fix = f"use type: {engine.profilers[0] if engine.profilers else 'none'}"
        raise refuse("type", f"{engine.name} cannot be profiled with {settings.type}", fix)
    if settings.type == "nsys-time":
        if settings.delay_secs is None or settings.duration_secs is None:
            message = "profiling.type is nsys-time, which needs a delay and a duration"
            raise refuse("type", message, "set profiling.delay_secs and duration_secs")
        return
    start, stop = _span(build, role)
    if stop <= start:
        message = f"profiling.{block} gives the {role} workers no steps to capture"
        raise refuse(block, message, f"set profiling.{block}.start_step, and a stop_step above it")


def start_profilers(build: Build, deployment: Deployment) -> tuple[Step, ...]:
    """Return the task that arms every worker's profiler once the deployment is ready. Some engines arm their own."""
    kind, endpoints, after = build.recipe.profiling.type, deployment.endpoints, deployment.ready_after
    argv: list[Text] = []
    profiled = {e.worker.role for e in endpoints if _selected_ranks(build, e)}
    for role in dict.fromkeys(e.worker.role for e in endpoints if kind != "none" and e.worker.role not in profiled):
        message = f"profiling.{BLOCKS[role]} selects a process that the job does not have"
        fix = "lower worker_index or worker_rank, which both count from 0"
        build.diagnostics.error("profiling", ("profiling", BLOCKS[role]), message, fix)
    for endpoint in endpoints if kind in ("nsys", "torch") else ():
        request = capture_of(build, build.roles[endpoint.worker.role], "").request
        selected = _selected_ranks(build, endpoint)
        # The process that takes requests starts its whole worker's profilers. If several take requests, ask each.
        for rank, process in enumerate(endpoint.processes[: endpoint.instances]):
            if request is not None and (rank in selected if endpoint.instances > 1 else selected):
                port = process.env.get("DYN_SYSTEM_PORT") if endpoint.system else endpoint.http
                argv += ["--worker", process.name, url(process.node, port or ""), json.dumps(request)]
    if not argv:
        return ()
    argv = [*program("start_profile"), *argv]
    # A worker that an update keeps may refuse to start its profiler a second time.
    return (own_step("profile", "check", build.layout.client, argv, after=after, critical=not build.mode.earlier),)


def _selected_ranks(build: Build, endpoint: Endpoint) -> list[int]:
    return [rank for rank in range(len(endpoint.processes)) if is_selected(build, endpoint.worker, rank)]
