"""`replay`: RL rollouts from their dumps. It needs no tokenizer, so it runs on the host, where the dumps are."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build, client, logs_dir
from launcher.compiler.workloads.common import Deployment, checked, client_command, require, task, worker_url
from launcher.plan import Process, Text, cat


def tasks(b: Build, deployment: Deployment) -> list[Process]:
    require(b, "dump")
    benchmark, logs = b.recipe.benchmark, logs_dir(None)
    if benchmark.offload and any(b.engine(worker.role).type != "sglang" for worker in b.layout.workers):
        b.error("benchmark", ("benchmark", "offload"), "only SGLang can release its memory", "remove benchmark.offload")
    argv: list[Text] = [*client("replay"), *client_command(b, deployment, "replay")[3:]]
    argv += [f"--dump={b.site.absolute(benchmark.dump or '')}", f"--rollouts={benchmark.rollouts}"]
    argv += ["--tokenizer=", "--suffix=", "--results", cat(logs, "/replay"), "--pause-file", cat(logs, "/paused")]
    argv += [cat(f"--worker={e.worker.name}=", address) for e in deployment.endpoints if (address := worker_url(e))]
    argv += [f"--concurrency={benchmark.concurrency}"] if benchmark.concurrency else []
    switches = {
        "native": b.recipe.frontend.type in ("sglang", "sglang-router"),
        "evaluations": benchmark.evaluations,
        "offload": benchmark.offload,
    }
    argv += [f"--{name}" for name, on in switches.items() if on]
    step = task(b, deployment, argv, {"PDCTL_LOGS": logs}, reports=True)
    return checked(replace(step, container=None))
