"""What keeps a job's verdict true: the readiness gate, the watchdog, what engines' logs say, and restarts."""

import math
import os
import re
from collections.abc import Sequence

from launcher.compiler.benchmark import TALLY
from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment, metric_pages, worker_arguments
from launcher.compiler.fabric.traffic import transport
from launcher.compiler.routers.dynamo import registrations
from launcher.compiler.services.discovery import namespace
from launcher.compiler.workers import sidecar
from launcher.engines.interface import Endpoint
from launcher.holes import JOB_LOGS, LOGS, Text, cat
from launcher.plan import Plan, Signals, Watch
from launcher.step_io import NAMESPACE
from launcher.steps import CANARY, Probe, Restart, Step, logs_dir, own_step, program
from launcher.values import replace
from launcher.workloads.base import Workload

#: What the libraries that engines share log while loading, and the phase that this shows. `{}` is the pattern's group.
_COMMON_PHASES = (
    (r"Loading weights", "loading weights"),
    (r"(?i)loading[\w -]{0,40}(?:shards|weights)[\w ]{0,40}: {1,3}([0-9]{1,3})%", "loading weights, {}%"),
    (r"DeepGEMM warmup: {1,3}([0-9]{1,3})%", "compiling kernels, {}%"),
    (r"Autotuning process starts", "tuning kernels"),
    (r"Capturing [^:\n]{0,80}: {1,3}([0-9]{1,3})%", "capturing CUDA graphs, {}%"),
    (r"Registered base model|Application startup complete", "loaded"),
)


def readiness_gate(build: Build, deployment: Deployment) -> tuple[Step, ...]:
    """Return the task that ends once every router has every worker, and every worker has served a request."""
    front, endpoints = deployment.front, deployment.endpoints
    if not endpoints:
        return ()
    prefill = sum(registrations(build, endpoint) for endpoint in endpoints if endpoint.worker.role == "prefill")
    decode = sum(registrations(build, endpoint) for endpoint in endpoints) - prefill
    argv: list[Text] = [*program("canary"), f"--model={build.served_name}", "--url", front.url]
    argv += ["--registry", front.registry, "--prefill", str(prefill), "--decode", str(decode)]
    argv += [word for router in front.routers for word in ("--router", router)]
    argv += ["--direct"] if build.has_sglang_api and not any(role.speaks_grpc for role in build.roles.values()) else []
    argv += [*_transport_arguments(build, endpoints), *_answer_arguments(build)]
    argv += ["--tally", TALLY] if not (build.workload.is_own_client or build.recipe.benchmark.type == "manual") else []
    argv += ["--exact"] if build.mode.earlier else []
    after = tuple(p.name for p in (*front.processes, *(p for endpoint in endpoints for p in endpoint.processes)))
    gate = own_step(CANARY, "check", front.node, (*argv, *worker_arguments(build, endpoints)), after=after)
    return (replace(gate, env=_registry_env(build), timeout=build.startup_seconds),)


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
    """Name the processes whose KV cache should go over RDMA. Where the site or the node has that, it must."""
    words: list[Text] = []
    for process in (process for endpoint in endpoints for process in endpoint.processes):
        written = build.roles[process.role].env.get("MOONCAKE_PROTOCOL")
        if transport(build, process) == "mooncake" and not (written and written.value == "tcp"):
            words += ["--over-rdma", process.name, cat(logs_dir(None), "/", process.log)]
    cluster = build.site.cluster
    if not words or build.mode.local or "rdma_device_missing" in cluster.survey_tolerates:
        return words
    return [*words, "--require-rdma-if-present" if cluster.fabric is None else "--require-rdma"]


def with_watch(build: Build, plan: Plan, deployment: Deployment, workload: Workload) -> Plan:
    health, roles, endpoints = build.health, build.roles, deployment.endpoints
    known = [line for role in roles.values() for line in role.engine.fatal_lines] if health.fatal_log_markers else []
    known += [sidecar.FATAL_LINE] if sidecar.is_wanted(build) else []
    phases = dict.fromkeys(phase for role in roles.values() for phase in (*role.engine.phases, *_COMMON_PHASES))
    own, seconds = tuple(_own_patterns(build)), health.stall_seconds or Watch().stall_seconds
    watch = Watch(seconds, fatal=(*dict.fromkeys(known), *own), phases=tuple(phases), recipes_own=own)
    if build.recipe.profiling.type != "none":
        # An engine can be silent for minutes while it writes its trace.
        watch = replace(watch, settle_seconds=watch.stall_seconds)
    restarts = {role: restart for role in roles if (restart := _restart(build, role))}
    # A role that restarts only with another needs the probes, and no attempts of its own.
    restarts = {step.role: Restart(False, 0, 0, 0) for step in plan.steps if step.restarts_with in restarts} | restarts
    # Under Dynamo a worker's process has no probe, and its own port tells when it serves.
    health_urls = {e.worker.name: cat(e.url, "/health") for e in endpoints if e.system and e.url}

    def restarting(process: Step) -> Step:
        probes = (Probe("http", health_urls[process.name], 200),) if process.name in health_urls else ()
        return replace(process, restart=replace(restarts[process.role], probes=probes))

    steps = [restarting(step) if step.worker and step.role in restarts else step for step in plan.steps]
    signals = sum((role.signals for role in roles.values()), Signals())
    plan = replace(plan, steps=tuple(steps), watch=watch, signals=signals)
    if not endpoints:
        return plan
    is_only_work = plan.benchmark.until and not (plan.job.keep_seconds or build.mode.is_followed)
    watched = _what_to_watch(build, plan, deployment, workload.may_pause or not is_only_work)
    optional = [role for role in roles if role in restarts or not build.roles[role].spec.critical]
    steps.append(_watchdog(build, plan, deployment, optional, watched))
    look = _last_look(build, plan, deployment, watched)
    if plan.benchmark.until and (plan.benchmark.max_failure_rate or not workload.proves_deployment):
        is_tallied = not (workload.is_own_client or plan.benchmark.type == "manual")
        argv = (*look.argv, *(["--tally", TALLY] if is_tallied else []))
        steps.append(replace(look, argv=argv, owner="benchmark", when="closing"))
    steps += [look] if plan.job.keep_seconds else []
    steps += [_traffic(build, plan, deployment)] if plan.job.keep_seconds or not plan.benchmark.until else []
    return plan.with_steps(steps)


def _traffic(build: Build, plan: Plan, deployment: Deployment) -> Step:
    """Return the step that tells a job which would give its nodes back that someone is sending it requests."""
    argv = [*program("traffic"), f"--period={min((plan.job.keep_seconds or math.inf) / 10, 30):g}"]
    argv += [cat("--router=", page) for _, page in deployment.front.metrics]
    argv += worker_arguments(build, deployment.endpoints)
    return own_step("traffic", "watcher", deployment.front.node, argv, when="needed", critical=False, stop_seconds=2)


def _watchdog(build: Build, plan: Plan, deployment: Deployment, optional: list[str], watched: list[Text]) -> Step:
    front = deployment.front
    argv: list[Text] = [*program("watchdog"), f"--stall-seconds={plan.watch.stall_seconds:g}"]
    argv += [f"--optional={role}" for role in optional]
    argv += ["--registry", front.registry, front.routers[0]] if front.registry != "none" else []
    return own_step("watchdog", "watcher", front.node, argv + watched, env=_registry_env(build), after=plan.ready_after)


def _what_to_watch(build: Build, plan: Plan, deployment: Deployment, may_pause: bool) -> list[Text]:
    argv: list[Text] = ["--pause-file", cat(JOB_LOGS, "/paused"), *["--may-pause"] * may_pause]
    for process in plan.steps:
        asked = next((probe.target for probe in process.probes if probe.kind == "http"), None)
        if process.role == "mooncake-master":
            asked = deployment.services.store_metrics_url
        if asked and not process.worker and not process.is_task:
            argv += ["--server", process.name, asked]
    return argv + worker_arguments(build, deployment.endpoints)


def _last_look(build: Build, plan: Plan, deployment: Deployment, watched: list[Text]) -> Step:
    """Return the step that shows that the deployment outlived its work."""
    front, seconds = deployment.front, min(plan.watch.stall_seconds, plan.watch.settle_seconds)
    argv: list[Text] = [*program("last_look"), f"--model={build.served_name}", "--url", front.url]
    if (build.mode.other_ports or build.mode.movable_ports) and (logs := build.ports.if_shared(LOGS)):
        argv += ["--results-need-requests", logs]
    return own_step("last-look", "check", front.node, [*argv, f"--stall-seconds={seconds:g}", *watched], when="parting")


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
                message = f"the pattern {pattern!r} matches every line"
                build.diagnostics.error("bad-value", where, message, "give it some text to match")
        except (re.error, OverflowError, RecursionError) as error:
            message = f"the pattern {pattern!r} is not a regular expression: {error}"
            build.diagnostics.error("bad-value", where, message, "put a backslash before characters such as ( [ and *")
    return build.health.extra_fatal_log_patterns


def leak_probe(build: Build, deployment: Deployment) -> tuple[Step, ...]:
    if not build.health.slot_leak_probe:
        return ()
    if not build.has_sglang_api or not build.layout.of("agg"):
        message = "health_check.slot_leak_probe works only on aggregated workers that run SGLang's own server (prefill "
        message += "workers cannot have this leak)"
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
    return (own_step("leak-probe", "check", deployment.front.node, argv, role="canary", after=deployment.ready_after),)


def metrics_sampler(build: Build, deployment: Deployment) -> list[Step]:
    """Sample the Prometheus endpoints of the workers, the routers and the Mooncake master."""
    settings = build.recipe.observability
    if settings.scrape_metrics is False:
        return []
    sources = metric_pages(build, deployment)
    # SGLang's server has this even without --enable-metrics.
    if build.has_sglang_api:
        sources += [(e.worker.name, cat(e.url, "/v1/loads?format=prometheus")) for e in deployment.endpoints if e.url]
    if not sources:
        return []
    output = os.path.normpath(settings.scrape_output)
    if os.path.isabs(output) or output.split(os.sep)[0] in (".", ".."):
        message = f"observability.scrape_output is {settings.scrape_output!r}, which is not a file in the job's logs/"
        fix = "write a name such as metrics.jsonl"
        build.diagnostics.error("bad-value", ("observability", "scrape_output"), message, fix)
    argv = [*program("metrics"), "--output", cat(JOB_LOGS, "/", output)]
    argv += ["--logs", JOB_LOGS] if os.sep in output else []
    argv += ["--interval", str(settings.scrape_interval_seconds), *(cat(f"{name}=", at) for name, at in sources)]
    step = own_step("metrics", "watcher", 0, argv, after=deployment.ready_after, reports=False)
    return [replace(step, critical=False, stop_seconds=5)]
