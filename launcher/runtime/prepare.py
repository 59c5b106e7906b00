"""What a job does before its first process starts: survey the nodes, and bind the Plan to what was found."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict, replace

from launcher.plan import Plan, Process
from launcher.runtime.bind import bind, free_window, revealed
from launcher.runtime.facts import FACTS_VERSION, LOOPBACK, Facts, facts_from
from launcher.runtime.supervisor import Supervisor

_SURVEY_SECONDS = 300


def prepare(plan: Plan, supervisor: Supervisor, scratch: str) -> Plan:
    """Return the bound Plan, with its files written."""
    run = supervisor.run
    facts = Facts([LOOPBACK] * plan.nodes) if plan.local else _survey(plan, supervisor)
    job = {"job_id": run.job_id, "output_dir": str(run.path), "scratch": scratch, "python": sys.executable}
    if plan.port_window:
        job["first_port"] = str(free_window(plan.port_window))
    facts = replace(facts, job=job)
    run.facts.write_text(json.dumps({"version": FACTS_VERSION, **asdict(facts)}, indent=1) + "\n")
    for warning in facts.warnings:
        supervisor.record.add("warning", message=warning)
    supervisor.record.add("surveyed")
    plan = bind(plan, facts)
    supervisor.env = {**os.environ, **{name: revealed(value) for name, value in plan.env.items()}}
    for file in plan.files:
        path = run.path / str(file.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(file.text), encoding="utf-8")
    return plan


def _survey(plan: Plan, supervisor: Supervisor) -> Facts:
    run, hosts = supervisor.run, supervisor.spawner.hosts
    steps, first = [], 0
    for index, component in enumerate(plan.components):
        steps.append(
            Process(
                name=f"survey-{index}",
                role="survey",
                stage="survey",
                node=first,
                more_nodes=tuple(range(first + 1, first + component.nodes)),
                tasks=component.nodes,
                argv=(sys.executable, str(run.bundle), "survey"),
                log="survey.out",
                kind="task",
                timeout=_SURVEY_SECONDS,
            )
        )
        first += component.nodes
    supervisor.run_tasks(steps)
    surveys = {}
    for line in (run.logs / "survey.out").read_text(errors="replace").splitlines():
        if line.startswith("{"):
            survey = json.loads(line)
            surveys[survey["node"]] = survey
    return facts_from(plan, [surveys[host] for host in hosts])
