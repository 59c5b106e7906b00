"""What a worker's process needs in order to be profiled."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from msgspec import Struct

from launcher.compiler.build import Build
from launcher.diagnostics import Refusal
from launcher.engines.base import Capture, RoleConfig
from launcher.holes import Text, cat
from launcher.plan import Worker
from launcher.recipe.schema import Steps
from launcher.steps import Container, Shell, logs_dir

#: A role, and its key under `profiling`.
BLOCKS = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}


class Profiler(Struct, frozen=True):
    """Words before a worker's command, flags for its engine, its variables, and what makes the traces' folder."""

    prefix: tuple[Text, ...] = ()
    flags: Mapping[str, Text] = {}
    env: Mapping[str, Text] = {}
    shell: tuple[Shell, ...] = ()


def profiler(config: RoleConfig, worker: Worker, rank: int, stem: Text, container: Container | None) -> Profiler:
    build, role, engine = config.build, config.name, config.engine
    settings = build.recipe.profiling
    if settings.type == "none":
        return Profiler()
    _validate(build, role)
    if not is_selected(build, worker, rank):
        return Profiler()
    folder = cat(logs_dir(container), f"/profiles/{role}")
    env: dict[str, Text] = {"PROFILING_MODE": role, "PROFILE_TYPE": settings.type}
    flags: Mapping[str, Text] = {}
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
        start, stop = _span(build, role)
        env |= {f"PROFILE_{role.upper()}_START_STEP": str(start), f"PROFILE_{role.upper()}_STOP_STEP": str(stop)}
        nsys += ["--capture-range=cudaProfilerApi", f"--capture-range-end={settings.capture_range_end}"]
        capture = capture_of(config, folder)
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
        shell.append(
            Shell("nsys libraries", f'export LD_LIBRARY_PATH={paths}"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"')
        )
    return Profiler(() if settings.type == "torch" else tuple(nsys), flags, env, tuple(shell))


def _steps(build: Build, role: str) -> Steps:
    return getattr(build.recipe.profiling, BLOCKS[role]) or Steps()


def is_selected(build: Build, worker: Worker, rank: int) -> bool:
    steps = _steps(build, worker.role)
    return steps.capture_scope == "all" or (steps.worker_index, steps.worker_rank) == (worker.index, rank)


def capture_of(role: RoleConfig, folder: Text) -> Capture:
    kind, steps = role.build.recipe.profiling.type, range(*_span(role.build, role.name))
    return role.engine.capture(role, kind, steps, folder) if role.engine.capture else Capture()


def _span(build: Build, role: str) -> tuple[int, int]:
    steps = _steps(build, role)
    return steps.start_step or 0, steps.stop_step or 0


def _validate(build: Build, role: str) -> None:
    settings, engine, block = build.recipe.profiling, build.roles[role].engine, BLOCKS[role]

    def refuse(key: str, message: str, fix: str) -> Refusal:
        return Refusal(build.source.error("profiling", ("profiling", key), message, fix))

    if settings.type not in engine.profilers:
        fix = f"use type: {engine.profilers[0] if engine.profilers else 'none'}"
        raise refuse("type", f"{engine.name} cannot be profiled with {settings.type}", fix)
    if settings.type == "nsys-time":
        if settings.delay_secs is None or settings.duration_secs is None:
            raise refuse(
                "type",
                "profiling.type is nsys-time, which needs a delay and a duration",
                "set profiling.delay_secs and duration_secs",
            )
        return
    start, stop = _span(build, role)
    if stop <= start:
        message = f"profiling.{block} gives the {role} workers no steps to capture"
        raise refuse(block, message, f"set profiling.{block}.start_step, and a stop_step above it")
