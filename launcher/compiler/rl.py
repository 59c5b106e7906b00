"""A deployment that serves RL: its trainer, the engines' output store, and the slot-leak probe."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from launcher.compiler.build import Build, client
from launcher.compiler.documents import json_text
from launcher.compiler.engines.sglang import DP, has_dp_attention
from launcher.compiler.handoff import FRAMEWORKS, NATIVE, OUTPUT_STORE, Handoff
from launcher.compiler.services import generic
from launcher.compiler.services.common import Entry
from launcher.compiler.watch import worker_arguments
from launcher.diagnostics import choose_from
from launcher.plan import Pinned, Process, Text, ip, join
from launcher.sizes import GIB, parse_size

_EXTRA_CONFIG = f"{OUTPUT_STORE}-extra-config"
_WRITER_BUFFER = 2 * GIB
#: Flags of a trainer's own command that cannot go with what pdctl hands it, and why.
_BESIDE_ENGINES = dict.fromkeys(("--sglang-config", "--prefill-num-servers"), "engines that it did not launch")
_BESIDE_STORE = dict.fromkeys(
    ("--save-debug-rollout-data", "--load-debug-rollout-data"), "the output store, whose references die with the run"
)


def trainers(handoff: Handoff, ready_after: tuple[str, ...]) -> list[Process]:
    """Return the tasks of each service of the type `trainer`. They start when the deployment is ready."""
    b, processes = handoff.b, []
    for index, service in enumerate(b.recipe.services):
        if service.type != "trainer" or not service.enabled or b.mode.rehearse or b.mode.serve_only:
            continue
        entry, framework = Entry(service, ("services", index)), str(service.options.get("framework") or "")
        if framework in FRAMEWORKS:
            _check_trainer(handoff, entry, framework)
        elif framework:
            where = (*entry.path, "options", "framework")
            b.error("trainer", where, f"pdctl knows no trainer {framework}", choose_from(framework, FRAMEWORKS))
        for process in generic.instances(b, entry):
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
    b, service = handoff.b, entry.service
    for obstacle in handoff.obstacles(framework):
        b.error("trainer", obstacle.where, obstacle.message, obstacle.fix)
    workers, where = b.layout.workers, (*entry.path, "command")
    if framework == "miles" and workers and not (service.nodes or service.placement.pool):
        message = "miles's launch script kills every process named like sglang on its node, the job's engines included"
        b.error("trainer", entry.path, message, f"give {service.name} nodes of its own")
    words = set(re.split(r"[\s=]+", " ".join((*service.command, *service.args))))
    refused = (_BESIDE_ENGINES if workers else {}) | (_BESIDE_STORE if b.has_output_store else {})
    for flag in sorted(words.intersection(refused)):
        b.error("trainer", where, f"{framework} refuses {flag} together with {refused[flag]}", f"remove {flag}")
    for role in dict.fromkeys(worker.role for worker in workers):
        if framework == "slime" and "--offload-rollout" in words and not b.flags(role).find("enable-memory-saver"):
            message = (
                f"slime asserts that its --offload-rollout equals the engines' enable-memory-saver, which {role} lacks"
            )
            b.error("trainer", b.flags(role).block, message, "set enable-memory-saver: true on each role")


def with_output_store(handoff: Handoff, process: Process) -> Process:
    """Give a worker that writes its outputs to the store the settings for its own node. The recipe's own win."""
    b = handoff.b
    if not (process.worker and b.flags(process.role).get(OUTPUT_STORE) == "mooncake"):
        return process
    flags = b.flags(process.role)
    written = _settings(b, process.role)
    master = written.get("master_server_address") or b.store_env.get("MOONCAKE_MASTER")
    if process.role != "agg":
        message = "SGLang, and so miles, refuses the output store with prefill/decode disaggregation"
        b.error("output-store", flags.path(OUTPUT_STORE), message, "use agg workers, or remove the flag")
    elif not master or not (handoff.stores or "master_server_address" in written):
        message = "engines lend the output store no memory, and the job has no master with segments"
        b.error("output-store", flags.path(OUTPUT_STORE), message, "add a mooncake-master and a mooncake-store service")
    settings: dict[str, Any] = {
        "master_server_address": master or "",
        "metadata_server": "P2PHANDSHAKE",
        "local_hostname": ip(process.node),
        "local_buffer_size": _WRITER_BUFFER,
        "protocol": handoff.protocol,
        "device_name": handoff.devices(process.node),
        **written,
    }
    b.pinned.append(Pinned(process.node, parse_size(settings["local_buffer_size"]) or 0, process.name, "store buffer"))
    argv = list(process.argv)
    if f"--{_EXTRA_CONFIG}" in argv:
        at = argv.index(f"--{_EXTRA_CONFIG}")
        del argv[at : at + 2]
    return replace(process, argv=(*argv, f"--{_EXTRA_CONFIG}", json_text(settings)))


def _settings(b: Build, role: str) -> dict[str, Any]:
    flags = b.flags(role)
    written = flags.get(_EXTRA_CONFIG, default={})
    try:
        written = json.loads(written) if isinstance(written, str) else written
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        b.error(
            "output-store", flags.path(_EXTRA_CONFIG), f"{_EXTRA_CONFIG} is no JSON object", "write it as a mapping"
        )
        return {}
    return dict(written)


def leak_probe(handoff: Handoff, ready_after: tuple[str, ...]) -> tuple[Process, ...]:
    b = handoff.b
    if not b.health.slot_leak_probe:
        return ()
    if b.recipe.frontend.type not in NATIVE or not b.layout.of("agg"):
        message = (
            "the slot-leak probe is for aggregated SGLang workers with their own API; prefill cannot have the fault"
        )
        fix = "use agg workers behind frontend.type: sglang-router, or remove slot_leak_probe"
        b.error("leak-probe", ("health_check", "slot_leak_probe"), message, fix)
        return ()
    # The long prompt must be prefilled in one piece.
    flags = b.flags("agg")
    chunk = flags.integer("chunked-prefill-size", default=4096) // (
        flags.integer(*DP) if has_dp_attention(flags) else 1
    )
    length = max(min(2000, chunk // 2, flags.integer("context-length", default=4096) // 2), 1)
    seconds = min((b.health.stall_seconds or 120) / 2, 60)
    argv: list[Text] = [*client("leak_probe"), f"--prompt-tokens={length}", f"--seconds={seconds:g}"]
    argv += worker_arguments(b, handoff.endpoints)
    probe = Process("leak-probe", "canary", "workload", handoff.front.node, tuple(argv), "leak_probe.out", "task")
    return (replace(probe, after=ready_after, reports=True),)
