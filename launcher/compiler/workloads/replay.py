"""`replay`: RL rollouts from their dumps. It needs no tokenizer, so it runs on the host, where the dumps are."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.workloads.common import checked, client_command, judging_options, require, task
from launcher.holes import Text, cat
from launcher.steps import Results, Step, logs_dir, program


def tasks(build: Build, deployment: Deployment) -> list[Step]:
    require(build, "dump")
    benchmark, logs = build.recipe.benchmark, logs_dir(None)
    if benchmark.offload and not all(role.engine.has_sglang_api for role in build.roles.values()):
        message = "benchmark.offload works only with SGLang, since it asks the engine to release its GPU memory"
        build.diagnostics.error("benchmark", ("benchmark", "offload"), message, "remove benchmark.offload")
    argv: list[Text] = [*program("replay"), *client_command(build, deployment, "replay")[3:]]
    argv += [f"--dump={build.site.absolute(benchmark.dump or '')}", f"--rollouts={benchmark.rollouts}"]
    argv += ["--tokenizer=", "--suffix=", "--results", cat(logs, "/replay"), "--pause-file", cat(logs, "/paused")]
    argv += [cat(f"--worker={e.worker.name}=", e.url) for e in deployment.endpoints if e.url]
    argv += [f"--concurrency={benchmark.concurrency}"] if benchmark.concurrency else []
    argv += judging_options(build)
    switches = {
        "native": build.has_sglang_api,
        "evaluations": benchmark.evaluations,
        "offload": benchmark.offload,
    }
    argv += [f"--{name}" for name, on in switches.items() if on]
    step = task(build, deployment, argv, {"PDCTL_LOGS": logs}, reports=True, results=Results("replay"))
    return checked(replace(step, container=None))
