"""Services of the type `trainer`, and what slime and miles refuse to work with."""

from __future__ import annotations

import re
from dataclasses import replace

from launcher.compiler.rl.handoff import FRAMEWORKS, Handoff
from launcher.compiler.services import generic
from launcher.compiler.services.common import Entry
from launcher.diagnostics import choose_from
from launcher.plan import Process, ip, join

#: Flags of a trainer's own command that cannot go with what pdctl hands it, and why.
_BESIDE_ENGINES = dict.fromkeys(("--sglang-config", "--prefill-num-servers"), "engines that it did not launch")
_BESIDE_STORE = dict.fromkeys(
    ("--save-debug-rollout-data", "--load-debug-rollout-data"),
    "the output store, whose references are not valid after the run",
)


def trainers(handoff: Handoff) -> list[Process]:
    """Return the tasks of each service of the type `trainer`. They start when the deployment is ready."""
    build, ready_after, processes = handoff.build, handoff.deployment.ready_after, []
    for index, service in enumerate(build.recipe.services):
        if service.type != "trainer" or not service.enabled or build.mode.rehearse or build.mode.serve_only:
            continue
        entry, framework = Entry(service, ("services", index)), str(service.options.get("framework") or "")
        if framework in FRAMEWORKS:
            _check_trainer(handoff, entry, framework)
        elif framework:
            where = (*entry.path, "options", "framework")
            message = f"options.framework is {framework}, which is not a trainer that pdctl knows"
            build.diagnostics.error("trainer", where, message, choose_from(framework, FRAMEWORKS))
        for process in generic.instances(build, entry, handoff.deployment.services).processes:
            if process.role == "build":
                processes.append(process)
                continue
            given = handoff.variables(process.node) | {"PDCTL_NODE_IP": ip(process.node)}
            given |= {"PDCTL_TRAINER_FLAGS": join(" ", handoff.flags(framework, process.node))} if framework else {}
            task = replace(
                process, role="trainer", stage="workload", kind="task", critical=service.critical is not False
            )
            processes.append(replace(task, env={**given, **task.env}, after=(*ready_after, *task.after), timeout=0))
    return processes


def _check_trainer(handoff: Handoff, entry: Entry, framework: str) -> None:
    build, service = handoff.build, entry.service
    for obstacle in handoff.obstacles(framework):
        build.diagnostics.error("trainer", obstacle.where, obstacle.message, obstacle.fix)
    workers, where = build.layout.workers, (*entry.path, "command")
    if framework == "miles" and workers and not (service.nodes or service.placement.pool):
        message = "miles's launch script kills every process named like sglang on its node, the job's engines included"
        build.diagnostics.error("trainer", entry.path, message, f"give {service.name} nodes of its own, as in nodes: 1")
    words = set(re.split(r"[\s=]+", " ".join((*service.command, *service.args))))
    refused = (_BESIDE_ENGINES if workers else {}) | (_BESIDE_STORE if build.has_output_store else {})
    for flag in sorted(words.intersection(refused)):
        build.diagnostics.error(
            "trainer", where, f"{framework} refuses {flag} together with {refused[flag]}", f"remove {flag}"
        )
    for role in dict.fromkeys(worker.role for worker in workers):
        if framework == "slime" and "--offload-rollout" in words and not build.roles[role].find("enable-memory-saver"):
            message = (
                f"slime's --offload-rollout requires enable-memory-saver on every engine, but {role} does not set it"
            )
            build.diagnostics.error(
                "trainer", build.roles[role].block, message, "set enable-memory-saver: true on each role"
            )
