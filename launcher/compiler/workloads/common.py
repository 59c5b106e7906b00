"""What workloads share: the deployment that they drive, their required keys, their variables and their step."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.setup.preambles import site_preamble
from launcher.compiler.values import resolve_env
from launcher.compiler.workloads.limits import limit_options
from launcher.diagnostics import Refusal
from launcher.holes import BENCHMARK_NUMBER, Text, address, cat, host, ip, join, url
from launcher.plan import ROLES
from launcher.recipe.flags import slurm_options
from launcher.steps import Container, Results, Step, logs_dir, program


def require(build: Build, *keys: str) -> None:
    benchmark = build.recipe.benchmark
    missing = [key for key in keys if getattr(benchmark, key) in (None, "", [])]
    if missing:
        message = f"the {benchmark.type} benchmark needs {' and '.join(missing)}"
        raise Refusal(build.source.error("benchmark", ("benchmark",), message, f"add benchmark.{missing[0]}"))


def refuse_misplaced_auto(build: Build) -> None:
    benchmark = build.recipe.benchmark
    if benchmark.is_auto and benchmark.type != "sa-bench":
        message = f"benchmark.concurrencies is auto, which only sa-bench can do, and the type is {benchmark.type}"
        fix = "set benchmark.type: sa-bench, or write a list such as [4, 8]"
        raise Refusal(build.source.error("benchmark", ("benchmark", "concurrencies"), message, fix))


def concurrencies(build: Build) -> list[int]:
    """Return the concurrencies that are known before the job runs. With `auto`, none are."""
    refuse_misplaced_auto(build)
    written = [] if build.recipe.benchmark.is_auto else build.recipe.benchmark.concurrencies or []
    if isinstance(written, list):
        return written
    words = re.split(r"\s*[xX,]\s*|\s+", written.strip())
    if not all(word.isdecimal() and len(word) < 10 and int(word) for word in words):
        message = f"benchmark.concurrencies is {written!r}, which is not a list of positive whole numbers"
        fix = "write a list such as [4, 8], text such as 4x8, or auto (for sa-bench)"
        raise Refusal(build.source.error("benchmark", ("benchmark", "concurrencies"), message, fix))
    return [int(word) for word in words]


def client_container(build: Build) -> Container | None:
    return build.container(build.recipe.benchmark.container_image)


def task(
    build: Build,
    deployment: Deployment,
    argv: Sequence[Text],
    env: Mapping[str, Text] | None = None,
    reports: bool = False,
    results: Results | None = None,
) -> Step:
    """Return the benchmark's step. The recipe's variables beat `env`."""
    node, recipe, image = build.layout.client, build.recipe, client_container(build)
    return Step(
        name="benchmark",
        role="benchmark",
        stage="workload",
        node=node,
        argv=tuple(argv),
        log="benchmark.out",
        kind="task",
        env={
            **_addresses(build, deployment),
            "PDCTL_LOGS": logs_dir(image),
            **(env or {}),
            **resolve_env(build, recipe.environment, ("environment",), node),
            **resolve_env(build, recipe.benchmark.env, ("benchmark", "env"), node, {}),
        },
        shell=site_preamble(build),
        container=image,
        after=deployment.ready_after,
        srun=slurm_options(recipe.srun_options),
        reports=reports,
        results=results,
    )


def client_command(build: Build, deployment: Deployment, name: str) -> list[Text]:
    """Return the start of the command of one of `launcher.programs`, aimed at the deployment."""
    if not deployment.endpoints:
        message = f"the {build.recipe.benchmark.type} benchmark needs workers, but the job has none"
        raise Refusal(build.source.error("benchmark", ("benchmark", "type"), message, "add roles, or use type: custom"))
    return [
        *program(name, client_container(build), build.python),
        f"--model={build.served_name}",
        "--url",
        deployment.front.url,
    ]


def measuring_command(build: Build, deployment: Deployment, name: str, folder: str) -> list[Text]:
    """Return the start of the command of a client that writes its results into `folder`."""
    image = client_container(build)
    # Harnesses read the GPU counts from the name of a result file.
    prefill, decode, agg = (sum(w.gpu_count for w in build.layout.of(role)) for role in ROLES)
    gpus = f"gpus_{agg}" if agg else f"gpus_{prefill + decode}_ctx_{prefill}_gen_{decode}"
    argv = [*client_command(build, deployment, name), f"--name={build.recipe.name}", "--tokenizer", build.model(image)]
    argv += ["--results", cat(logs_dir(image), "/", folder), "--suffix", gpus]
    argv += [cat(f"--worker={e.worker.name}=", e.url) for e in deployment.endpoints if e.url]
    argv += [cat("--salt=", BENCHMARK_NUMBER)] if build.mode.is_later else []
    return argv + [*judging_options(build), *limit_options(build)] + ["--rehearsal"] * build.mode.rehearse


def judging_options(build: Build) -> list[Text]:
    """Return what a client must know to tell a valid point from an invalid one."""
    intervals = [role.tokens("stream-interval") for role in build.roles.values()]
    argv: list[Text] = [f"--stream-interval={max(intervals)}"] if max(intervals, default=0) > 1 else []
    argv += [] if build.has_real_weights else ["--arbitrary-text"]
    return argv + failure_limit(build)


def failure_limit(build: Build) -> list[Text]:
    limit = build.recipe.benchmark.max_failure_rate
    return [f"--max-failure-rate={limit}"] if limit else []


def stem_of(path: str) -> str:
    """Return a file's name without its ending, fit to name a folder."""
    return re.sub(r"[^\w.-]", "_", os.path.splitext(os.path.basename(path.rstrip("/")))[0])


def client_path(build: Build, path: str) -> str:
    """Return a file of the recipe as the benchmark's step names it."""
    return path if client_container(build) else build.site.absolute(path)


def checked(step: Step) -> list[Step]:
    """Add a step that checks a client's tools and files, so that a missing one fails before the model loads."""
    end = step.argv.index("--") if "--" in step.argv else len(step.argv)
    name = f"{step.name}-check"
    argv = (*step.argv[:end], "--check", *step.argv[end:])
    check = replace(
        step, name=name, role="benchmark-check", argv=argv, log=f"{name}.out", after=(), timeout=1800, results=None
    )
    return [check, replace(step, after=(*step.after, name))]


def _addresses(build: Build, deployment: Deployment) -> dict[str, Text]:
    front, kind = deployment.front, build.recipe.frontend.type
    # Schema 2 renamed the SGLang router. Only a custom command gets the new name, so migrating changes no other step.
    renamed = build.recipe.schema == 2 and build.recipe.benchmark.type == "custom"
    env: dict[str, Text] = {
        "SRTCTL_FRONTEND_TYPE": "sglang" if kind == "sglang-router" and not renamed else kind,
        "SRT_WORKER_NODES": join(",", map(host, build.layout.engine_nodes)),
        "SRT_GPUS_PER_NODE": str(build.layout.gpus_per_node),
    }
    if front.port:
        env |= {"SRT_FRONTEND_HOST": ip(front.node), "SRT_FRONTEND_PORT": front.port, "PDCTL_MODEL": build.served_name}
    ports = [(e.worker, port) for e in deployment.endpoints if (port := e.system or e.http)]
    for role in ROLES:
        if own := [(worker.leader, port) for worker, port in ports if worker.role == role]:
            env[f"SRT_{role.upper()}_IPS"] = join(",", (ip(node) for node, _ in own))
            env[f"SRT_{role.upper()}_ENDPOINTS"] = join(",", (address(*place) for place in own))
    if ports:
        env["AIPERF_SERVER_METRICS_URLS"] = join(",", (url(worker.leader, port, "/metrics") for worker, port in ports))
    for service in build.recipe.services:
        pattern = re.compile(re.escape(service.name) + r"(-[0-9]+)?")
        if nodes := list(dict.fromkeys(p.node for p in deployment.processes if pattern.fullmatch(p.name))):
            prefix = "SRT_SERVICE_" + re.sub(r"\W", "_", service.name).upper()
            env[f"{prefix}_NODES"] = join(",", map(host, nodes))
            env[f"{prefix}_IPS"] = join(",", map(ip, nodes))
            env[f"{prefix}_NODE_COUNT"] = str(len(nodes))
    return env
