"""What keeps a job's verdict true: the readiness gate, the watchdog, what engines' logs say, and restarts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.fabric.traffic import transport
from launcher.compiler.services.discovery import namespace
from launcher.compiler.workers import sidecar
from launcher.compiler.workers.builder import Endpoint
from launcher.holes import SCRATCH, Text, cat
from launcher.plan import Plan, Signals, Watch
from launcher.steps import NAMESPACE, Probe, Restart, Step, logs_dir, program

#: What the libraries that engines share log while loading, and the phase that this shows. `{}` is the pattern's group.
_COMMON_PHASES = (
    (r"Loading weights", "loading weights"),
    (r"(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%", "loading weights, {}%"),
    (r"DeepGEMM warmup: {1,3}([0-9]{1,3})%", "compiling kernels, {}%"),
    (r"Autotuning process starts", "tuning kernels"),
    (r"Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%", "capturing CUDA graphs, {}%"),
    (r"Registered base model|Application startup complete", "loaded"),
)
#: Benchmarks whose client is ours, and never pauses an engine.
_NEVER_PAUSE = ("sa-bench", "sglang-bench", "replay")
#: Where the canary leaves the workers' counts of requests, so that the last look can tell whether any came after it.
TALLY = cat(SCRATCH, "/tally.json")


def readiness_gate(build: Build, deployment: Deployment) -> tuple[Step, ...]:
    """Return the task that ends once every router has every worker, and every worker has served a request."""
    front, endpoints = deployment.front, deployment.endpoints
    if not endpoints:
        return ()
    prefill = sum(endpoint.instances for endpoint in endpoints if endpoint.worker.role == "prefill")
    decode = sum(endpoint.instances for endpoint in endpoints) - prefill
    argv: list[Text] = [*program("canary"), f"--model={build.served_name}", "--url", front.url]
    argv += ["--registry", front.registry, "--prefill", str(prefill), "--decode", str(decode)]
    argv += [word for router in front.routers for word in ("--router", router)]
    argv += ["--direct"] if build.has_sglang_api and not any(role.speaks_grpc for role in build.roles.values()) else []
    argv += [*_transport_arguments(build, endpoints), *_answer_arguments(build)]
    argv += ["--tally", TALLY] if build.recipe.benchmark.type == "custom" else []
    argv += ["--exact"] if build.mode.earlier else []
    after = tuple(p.name for p in (*front.processes, *(p for endpoint in endpoints for p in endpoint.processes)))
    gate = Step(
        "canary", "canary", "workload", front.node, (*argv, *worker_arguments(build, endpoints)), "canary.out", "task"
    )
    return (replace(gate, env=_registry_env(build), after=after, timeout=build.startup_seconds, reports=True),)


def _registry_env(build: Build) -> dict[str, Text]:
    return {NAMESPACE: name} if (name := namespace(build)) else {}


def _answer_arguments(build: Build) -> list[Text]:
    """Say what the answers must be like, where they can be expected to make sense."""
    health = build.health
    where = ("health_check", "prompt" if health.prompt else "answer_contains")
    if bool(health.prompt) != bool(health.answer_contains):
        missing = "answer_contains" if health.prompt else "prompt"
        message = f"health_check.{where[1]} needs health_check.{missing}"
        build.diagnostics.error("bad-value", where, message, f"add health_check.{missing}")
    elif health.prompt and "\0" in f"{health.prompt}{health.answer_contains}":
        build.diagnostics.error("bad-value", where, "the prompt or its answer contains a NUL character", "remove it")
    elif health.prompt and not (build.has_real_weights or build.mode.rehearse):
        reason = "the engine's answers are simulated" if health.check_answers else "check_answers is false"
        message = f"health_check.prompt is not asked, because {reason}"
        build.diagnostics.warning("no-effect", where, message, "remove prompt and answer_contains")
    if not build.has_real_weights:
        return []
    asked = [f"--prompt={health.prompt}", f"--answer-contains={health.answer_contains}"] if health.prompt else []
    return ["--check-answers", *asked]


def _transport_arguments(build: Build, endpoints: Sequence[Endpoint]) -> list[Text]:
    """Name the processes whose KV cache should go over RDMA. On a site that has a fabric, it must."""
    words: list[Text] = []
    for process in (process for endpoint in endpoints for process in endpoint.processes):
        written = build.roles[process.role].env.get("MOONCAKE_PROTOCOL")
        if transport(build, process) == "mooncake" and not (written and written.value == "tcp"):
            words += ["--over-rdma", process.name, cat(logs_dir(None), "/", process.log)]
    cluster = build.site.cluster
    required = cluster.fabric is not None and "rdma_device_missing" not in cluster.survey_tolerates
    return [*words, "--require-rdma"] if words and required and not build.mode.local else words


def with_watch(build: Build, plan: Plan, deployment: Deployment) -> Plan:
    health, roles, endpoints = build.health, build.roles, deployment.endpoints
    known = [line for role in roles.values() for line in role.engine.fatal_lines] if health.fatal_log_markers else []
    known += [sidecar.FATAL_LINE] if sidecar.is_wanted(build) else []
    watch = Watch(
        stall_seconds=health.stall_seconds or Watch().stall_seconds,
        fatal=(*dict.fromkeys(known), *(own := _own_patterns(build))),
        recipes_own=tuple(own),
        phases=tuple(
            dict.fromkeys(phase for role in roles.values() for phase in (*role.engine.phases, *_COMMON_PHASES))
        ),
    )
    if build.recipe.profiling.type != "none":
        # An engine can be silent for minutes while it writes its trace.
        watch = replace(watch, settle_seconds=watch.stall_seconds)
    restarts = {role: restart for role in roles if (restart := _restart(build, role))}
    # Under Dynamo a worker's process has no probe, and its own port tells when it serves.
    health_urls = {e.worker.name: cat(e.url, "/health") for e in endpoints if e.system and e.url}

    def restarting(process: Step) -> Step:
        probes = (Probe("http", health_urls[process.name], 200),) if process.name in health_urls else ()
        return replace(process, restart=replace(restarts[process.role], probes=probes))

    processes = [restarting(p) if p.worker and p.role in restarts else p for p in plan.processes]
    if endpoints:
        optional = [role for role in roles if role in restarts or not build.roles[role].spec.critical]
        processes.append(_watchdog(build, plan, deployment, watch, optional))
    signals = sum((role.engine.signals for role in roles.values()), Signals())
    closing = (*_judge(build, plan), *_last_look(build, plan, deployment, watch)) if plan.until else ()
    parting: list[Step] = []
    if endpoints and plan.keep_seconds:
        processes.append(_traffic(build, plan, deployment))
        parting = _last_look(build, replace(plan, benchmark="manual"), deployment, watch)
    return replace(
        plan, processes=tuple(processes), watch=watch, signals=signals, closing=closing, parting=tuple(parting)
    )


def _traffic(build: Build, plan: Plan, deployment: Deployment) -> Step:
    """Return the step that tells a kept job that someone is sending it requests."""
    pages = [cat(endpoint.url, "/metrics") for endpoint in deployment.endpoints if endpoint.url]
    pages += [page for _, page in deployment.front.metrics]
    argv = (*program("traffic"), f"--period={min(plan.keep_seconds / 10, 30):g}", *pages)
    step = Step("traffic", "traffic", "workload", deployment.front.node, argv, "traffic.out", stop_seconds=2)
    return replace(step, after=plan.ready_after, critical=False, reports=True)


def _watchdog(build: Build, plan: Plan, deployment: Deployment, watch: Watch, optional: list[str]) -> Step:
    front = deployment.front
    argv: list[Text] = [*program("watchdog"), f"--stall-seconds={watch.stall_seconds:g}"]
    argv += [f"--optional={role}" for role in optional]
    argv += ["--registry", front.registry, front.routers[0]] if front.registry != "none" else []
    argv += _what_to_watch(build, plan, deployment)
    dog = Step("watchdog", "watchdog", "workload", front.node, tuple(argv), "watchdog.out")
    return replace(dog, env=_registry_env(build), after=plan.ready_after, reports=True)


def _what_to_watch(build: Build, plan: Plan, deployment: Deployment) -> list[Text]:
    argv: list[Text] = ["--pause-file", cat(logs_dir(None), "/paused")]
    is_only_work = plan.until and not (plan.keep_seconds or build.mode.is_followed)
    argv += [] if plan.benchmark in _NEVER_PAUSE and is_only_work else ["--may-pause"]
    for process in plan.processes:
        asked = next((probe.target for probe in process.probes if probe.kind == "http"), None)
        if process.role == "mooncake-master":
            asked = deployment.services.store_metrics_url
        if asked and not process.worker and process.kind == "service":
            argv += ["--server", process.name, asked]
    return argv + worker_arguments(build, deployment.endpoints)


def _last_look(build: Build, plan: Plan, deployment: Deployment, watch: Watch) -> list[Step]:
    """Return the task that shows that the deployment outlived its work. Our own clients have just shown that."""
    if not deployment.endpoints or (plan.benchmark in ("sa-bench", "replay") and not plan.max_failure_rate):
        return []
    front, seconds = deployment.front, min(watch.stall_seconds, watch.settle_seconds)
    argv: list[Text] = [*program("last_look"), f"--model={build.served_name}", "--url", front.url]
    argv += [f"--stall-seconds={seconds:g}", *(["--tally", TALLY] if plan.benchmark == "custom" else [])]
    argv += ["--results-need-requests", logs_dir(None)] if build.mode.other_ports else []
    argv += _what_to_watch(build, plan, deployment)
    return [Step("last-look", "closing", "workload", front.node, tuple(argv), "last_look.out", "task", reports=True)]


def _judge(build: Build, plan: Plan) -> list[Step]:
    """Return the task that judges a custom benchmark's result files. It runs where they were written."""
    if plan.benchmark != "custom":
        return []
    argv = (*program("judge"), logs_dir(None), f"--max-failure-rate={plan.max_failure_rate}")
    return [Step("judge", "closing", "workload", build.layout.client, argv, "judge.out", "task", reports=True)]


def worker_arguments(build: Build, endpoints: Sequence[Endpoint]) -> list[Text]:
    """Return the workers as `launcher.programs.health.workers` reads them."""
    words: list[Text] = []
    for endpoint in endpoints:
        worker = endpoint.worker
        if endpoint.url and (endpoint.system or not build.roles[worker.role].speaks_grpc):
            log = cat(logs_dir(None), "/", endpoint.processes[0].log)
            words += ["--worker", worker.name, endpoint.url, endpoint.bootstrap or "-", log]
    return words


def _restart(build: Build, role: str) -> Restart | None:
    asked = build.roles[role].spec.restart
    if asked is None or asked.policy == "never":
        return None
    return Restart(asked.policy == "always", asked.max_restarts, asked.backoff_seconds, asked.max_backoff_seconds)


def _own_patterns(build: Build) -> list[str]:
    for index, pattern in enumerate(build.health.extra_fatal_log_patterns):
        where = ("health_check", "extra_fatal_log_patterns", index)
        try:
            if re.search(pattern, ""):
                build.diagnostics.error(
                    "bad-value", where, f"the pattern {pattern!r} matches every line", "give it some text to match"
                )
        except (re.error, OverflowError, RecursionError) as error:
            build.diagnostics.error(
                "bad-value",
                where,
                f"the pattern {pattern!r} is not a regular expression: {error}",
                "put a backslash before characters such as ( [ and *",
            )
    return build.health.extra_fatal_log_patterns


def leak_probe(build: Build, deployment: Deployment) -> tuple[Step, ...]:
    if not build.health.slot_leak_probe:
        return ()
    if not build.has_sglang_api or not build.layout.of("agg"):
        message = (
            "health_check.slot_leak_probe works only on aggregated workers that run SGLang's own server (prefill "
            "workers cannot have this leak)"
        )
        fix = "use agg workers behind frontend.type: sglang-router, or remove slot_leak_probe"
        build.diagnostics.error("leak-probe", ("health_check", "slot_leak_probe"), message, fix)
        return ()
    # The long prompt must be prefilled in one piece.
    role = build.roles["agg"]
    chunk = role.integer("chunked-prefill-size", default=4096) // role.attention_dp
    length = max(min(2000, chunk // 2, (role.context_length or 4096) // 2), 1)
    seconds = min((build.health.stall_seconds or 120) / 2, 60)
    argv: list[Text] = [*program("leak_probe"), f"--prompt-tokens={length}", f"--seconds={seconds:g}"]
    argv += worker_arguments(build, deployment.endpoints)
    probe = Step("leak-probe", "canary", "workload", deployment.front.node, tuple(argv), "leak_probe.out", "task")
    return (replace(probe, after=deployment.ready_after, reports=True),)
