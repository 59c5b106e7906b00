"""GPU telemetry. Every job with a real engine samples its GPUs, and `telemetry.enabled` adds the `power/` package."""

import json
import posixpath
import re
from typing import Annotated

import msgspec

from launcher.compiler.build import Build
from launcher.compiler.job_steps import job_watchers
from launcher.holes import JOB_ID, JOB_LOGS, OUTPUT_DIR, Text, cat, host, ip
from launcher.plan import Plan
from launcher.programs.gpus import FOLDER, LONGEST_GAP
from launcher.steps import Step, logs_dir, own_step, program
from launcher.values import replace
from launcher.version import __version__
from launcher.workloads.base import Workload

#: NFS may take a minute to show another node's new file. The check runs while the model loads, so it can wait.
_LEAST_STARTUP_SECONDS = 120
_PACK_SECONDS = 1800
_WINDOWS = "SRT_MEASUREMENT_WINDOW_"


class TelemetrySettings(msgspec.Struct, frozen=True):
    """The keys of srtctl's block that pdctl reads. Each release of srtctl has had others, so a recipe may have any."""

    enabled: bool | None = None
    required: bool = False
    collect_interval_ms: Annotated[float, msgspec.Meta(ge=100, le=LONGEST_GAP * 1000)] | None = None
    #: The older spelling. In spite of its name it is the interval, in seconds.
    default_frequency: Annotated[float, msgspec.Meta(ge=0.1, le=LONGEST_GAP)] = 1.0
    storage_subdir: str = "power"
    startup_timeout_seconds: Annotated[float, msgspec.Meta(gt=0, le=86400)] = 30


_EXPECTED = {
    "enabled": "true or false",
    "required": "true or false",
    "collect_interval_ms": "a number from 100 to 3000",
    "default_frequency": "the seconds between samples, from 0.1 to 3",
    "storage_subdir": "the name of a folder in logs/, such as power",
    "startup_timeout_seconds": "a number of seconds",
}
#: These set up srtctl's DCGM exporter and its collector. pdctl reads the driver itself, and needs neither.
_OF_DCGM = ("dcgm_exporter", "request_timeout_seconds", "collector_join_timeout_seconds")


def other_keys(block: dict[str, object]) -> list[str]:
    """Return the keys that ask for something that pdctl does not do, such as the power of CPUs."""
    known = (*_EXPECTED, *_OF_DCGM)
    return [key for key, value in block.items() if key not in known and (key, value) != ("provider", "dcgm-power")]


def with_telemetry(build: Build, plan: Plan, workload: Workload) -> Plan:
    settings = _settings(build)
    is_real = not all(role.engine.is_simulated for role in build.roles.values())
    if settings.required and settings.enabled is None:
        message = "telemetry.required has no effect without telemetry.enabled"
        build.diagnostics.warning("no-effect", ("telemetry", "required"), message, "add telemetry.enabled: true")
    if build.mode.rehearse or not plan.workers or not (is_real if settings.enabled is None else settings.enabled):
        return plan
    interval = settings.collect_interval_ms / 1000 if settings.collect_interval_ms else settings.default_frequency
    argv: list[Text] = [*program("gpus"), cat("--logs=", JOB_LOGS), f"--interval={interval}"]
    argv += [f"--mask-variable={plan.survey.mask_variable}"]
    argv += [] if plan.local else [f"--clock-node={build.layout.client}", "--clock-address", ip(build.layout.client)]
    argv += map(host, range(1 if plan.local else plan.nodes))
    # Recipes have services named `gpus`.
    samplers = job_watchers(plan, "pdctl-gpus", argv, stop_seconds=2)
    plan = replace(plan, steps=(*samplers, *plan.steps), gpu_sample_seconds=interval)
    if not settings.enabled:
        return plan
    _warn_of_limits(build, plan, workload, settings, interval)
    return _with_tasks(build, plan, workload, settings)


def _settings(build: Build) -> TelemetrySettings:
    given = {}
    for key, value in build.recipe.telemetry.items():
        if key in _EXPECTED and value is not None:
            try:
                if not _is_folder(msgspec.convert({key: value}, TelemetrySettings, strict=False).storage_subdir):
                    raise msgspec.ValidationError
                given[key] = value
            except msgspec.ValidationError:
                message, fix = f"telemetry.{key} is {value!r}", f"write {_EXPECTED[key]}"
                build.diagnostics.error("bad-value", ("telemetry", key), message, fix)
    return msgspec.convert(given, TelemetrySettings, strict=False)


def _is_folder(name: str) -> bool:
    first = posixpath.normpath(name).split("/")[0]
    return name.isprintable() and first not in ("", ".", "~", FOLDER) and ".." not in name.split("/")


def _warn_of_limits(build: Build, plan: Plan, workload: Workload, settings: TelemetrySettings, interval: float) -> None:
    """What would fail a required package after the benchmark stops the launch."""
    places = [(0 if plan.local else s.node, gpu, w.role) for w in plan.workers for s in w.slots for gpu in s.gpus]
    is_shared = workload.has_power_windows and len({place[:2] for place in places}) < len(set(places))
    has_package, gpu, kind = workload.has_power_windows, build.gpu_type, plan.benchmark.type
    late = f"the power package allows {LONGEST_GAP:g} s between samples, so one that is a little late would spoil it"
    other = f"the power package needs an sa-bench or custom benchmark, and this one is {kind}"
    limits = {
        f"pdctl reads only NVIDIA's GPUs, and resources.gpu_type is {gpu}": re.match(r"mi\d", gpu),
        other: workload.measures_speed and not has_package,
        "the power package needs each GPU to have one role, and prefill and decode share one": is_shared,
        late: interval > LONGEST_GAP - 0.1 and has_package,
    }
    for message in (message for message, holds in limits.items() if holds):
        key = "required" if settings.required else "enabled"
        fix = f"change that, or launch with --set telemetry.{key}=false"
        warning = build.source.warning("telemetry", ("telemetry", key), message, fix)
        build.diagnostics.add(replace(warning, stops_launch=settings.required))


def _with_tasks(build: Build, plan: Plan, workload: Workload, settings: TelemetrySettings) -> Plan:
    package = posixpath.normpath(settings.storage_subdir) if workload.has_power_windows else ""
    if not (package or settings.required):
        return plan
    argv: list[Text] = [*program("power"), "--job", OUTPUT_DIR, "--logs", logs_dir(None), f"--package={package}"]
    argv += [*_slots(plan), *(["--required"] if settings.required else [])]
    task = own_step("power", "check", build.layout.client, (), owner="benchmark", critical=settings.required)
    seconds = max(settings.startup_timeout_seconds, _LEAST_STARTUP_SECONDS)
    check = replace(task, name="power-check", role="benchmark-check", argv=(*argv, f"--check={seconds:g}"))
    levels = list(map(str, workload.concurrencies())) if package else []
    argv += [f"--benchmark={plan.benchmark.type}", f"--name={plan.name}", f"--version={__version__}"]
    argv += ["--job-id", JOB_ID]
    pack = replace(task, argv=(*argv, "--concurrencies", *levels), timeout=_PACK_SECONDS, when="closing")

    def after_check(benchmark: Step) -> Step:
        logs = logs_dir(benchmark.container)
        told = {"DIR": cat(logs, f"/{package}/windows"), "BENCHMARK_TYPE": plan.benchmark.type, "RESULT_ROOT": logs}
        told["CONCURRENCIES"] = " ".join(levels)
        env = {_WINDOWS + name: value for name, value in told.items()} if not workload.is_own_client else {}
        return replace(benchmark, after=(*benchmark.after, check.name), env={**env, **benchmark.env})

    steps = (after_check(step) if step.role == "benchmark" else step for step in plan.steps)
    return plan.with_steps(steps, check, *([pack] if package else []))


def _slots(plan: Plan) -> list[Text]:
    """Return each worker's GPUs on each of its nodes, as the manifest describes them."""
    groups = [group for group, component in enumerate(plan.job.components) for _ in range(component.nodes)]
    words: list[Text] = []
    for worker in plan.workers:
        for rank, slot in enumerate(worker.slots):
            who = {"worker_role": worker.role, "worker_index": worker.index, "worker_process": rank}
            group = groups[slot.node] if len(plan.job.components) > 1 and not plan.local else None
            where = {"het_group": group, "node": 0 if plan.local else slot.node, "gpus": slot.gpus}
            words += ["--slot", host(slot.node), json.dumps(who | where, separators=(",", ":"))]
    return words
