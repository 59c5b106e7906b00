"""The task that tests whether a request for no tokens leaks a slot of the engine, as RL's requests can."""

from __future__ import annotations

from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.paths import program
from launcher.compiler.watch import worker_arguments
from launcher.plan import Process, Text


def leak_probe(build: Build, deployment: Deployment) -> tuple[Process, ...]:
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
    probe = Process("leak-probe", "canary", "workload", deployment.front.node, tuple(argv), "leak_probe.out", "task")
    return (replace(probe, after=deployment.ready_after, reports=True),)
