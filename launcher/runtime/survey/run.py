"""Runs the surveys of a job's nodes, and fails the job for what they find.

Every node is surveyed on the host first. That needs no container, so it can name a missing path that would keep one
from starting, and it measures the NVLink domains that decide which host runs which image. Then the nodes are surveyed
again inside their containers, and what a process will see there replaces what the host saw.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from launcher.files import look_again
from launcher.plan import Plan
from launcher.runtime.auto_retry import resubmit
from launcher.runtime.containers.images import Images
from launcher.runtime.containers.keepers import NO_SPACE
from launcher.runtime.diagnose import Cause, Failure
from launcher.runtime.ports import fixed_numbers
from launcher.runtime.provenance import Record
from launcher.runtime.rundir import RunDir
from launcher.runtime.supervise.supervisor import Supervisor
from launcher.runtime.survey.facts import LOOPBACK
from launcher.runtime.survey.node import survey
from launcher.runtime.survey.problems import Problem, cause_of, grouped
from launcher.runtime.survey.verify import files
from launcher.steps import UNPACK
from launcher.values import replace

#: What a container cannot see, or sees wrongly.
_OF_THE_HOST = ("absent_paths", "busy_ports", "memory")
#: The view of a survey that follows a worker's failure, and the time that it may take.
_AGAIN, _AGAIN_SECONDS = "after-failure", 90


class BadNodes(Failure):
    """Some of the job's nodes are at fault, so no change to its recipe is a reason to keep them."""


def judge(supervisor: Supervisor, problems: Sequence[Problem]) -> None:
    for problem, nodes in grouped(problem for problem in problems if not problem.fatal):
        supervisor.record.add("warning", message=f"{nodes}: {problem.message}; {problem.fix}", kind=problem.kind)
    if any(problem.fatal for problem in problems):
        raise Failure(cause_of(problems))


def give_up_nodes(plan: Plan, supervisor: Supervisor, cause: Cause) -> BadNodes:
    """Record the nodes that a cause blames, submit the job again without them if it may be, and return its failure."""
    blamed = (*supervisor.spawner.binding.lost, *cause.blamed)
    supervisor.record.add("blamed", nodes=list(blamed))
    if plan.job.retries and is_only_of_blamed(cause):
        resubmit(supervisor.run, supervisor.record, blamed)
    return BadNodes(cause)


def is_only_of_blamed(cause: Cause) -> bool:
    """Whether other nodes would help. After a survey they do only if every fatal problem is on one that it blames."""
    return cause.process != "survey" or set(cause.nodes) <= set(cause.blamed)


def _request(plan: Plan) -> Record:
    """Every node is asked about all that any needs, since its place in the Plan is not settled yet."""
    every = plan.survey.needs
    return {
        "ports": fixed_numbers(plan),
        "paths": sorted({path for needs in every for _, path in needs.paths if isinstance(path, str)}),
        "programs": sorted({name for needs in every for name in needs.programs if isinstance(name, str)}),
        "modules": sorted({module for needs in every if not needs.container for module in needs.modules}),
        "mask_variable": plan.survey.mask_variable,
    }


def questions(plan: Plan) -> object:
    """Return all that a Plan's surveys depend on. A Plan with the same questions needs no survey of its own."""
    return _request(plan), [(needs.container, needs.shell, needs.srun) for needs in plan.node_needs], plan.stamps


def early_survey(plan: Plan, run: RunDir) -> list[str]:
    """Return the arguments with which another step can survey the hosts, unless some need the site's preamble."""
    run.surveys.mkdir(exist_ok=True)
    is_plain = not any(own.shell and not own.container for own in plan.survey.needs)
    return [str(run.surveys), "host", json.dumps(_request(plan))] if is_plain else []


def survey_hosts(plan: Plan, supervisor: Supervisor, early: Sequence[str] = ()) -> list[Record]:
    """Return a survey of each host, in the spawner's order. One that was made `early` serves if it asked the same."""
    run, request = supervisor.run, _request(plan)
    if plan.local:
        wanted = {"resolve": False, "gpus": any(needs.gpus for needs in plan.survey.needs)}
        found = {**survey({**request, **wanted}), "node": LOOPBACK["host"]}
        (run.surveys / f"{found['node']}.host.json").write_text(json.dumps(found, indent=1))
        return [found] * plan.nodes
    dead = supervisor.spawner.binding.dead
    if json.dumps(request) in early and not dead:
        surveys = [_result(run, host, "host") for host in supervisor.spawner.hosts]
        # A path that it missed may be one of the job's own files, which have been written since.
        if all(found and not found["absent_paths"] for found in surveys):
            return list(filter(None, surveys))
    steps = [step for step in supervisor.needed(plan, "survey") if not step.container]
    supervisor.run_tasks([replace(step, argv=(*step.argv, json.dumps(request))) for step in steps])
    supervisor.await_folder()
    hosts = supervisor.spawner.hosts
    living = {host: _result(run, host, "host") or _silent(host) for host in hosts if host not in dead}
    # Nothing runs on a dead host, but it keeps its place in every list. It may have died before its first survey.
    stand_in = {**next(iter(living.values())), "addresses": {}}
    return [living.get(host) or _result(run, host, "host") or {**stand_in, "node": host} for host in hosts]


def survey_again(plan: Plan, supervisor: Supervisor, nodes: Sequence[int]) -> dict[int, Record]:
    """Return a new survey of some hosts, as far as they answer. The supervisor's loop waits meanwhile."""
    run, hosts, request = supervisor.run, supervisor.spawner.hosts, json.dumps({**_request(plan), "ports": []})
    planned = next(step for step in supervisor.needed(plan, "survey") if not step.container)
    argv = (*planned.argv[:-1], _AGAIN, request)
    for node in nodes:
        (run.surveys / f"{hosts[node]}.{_AGAIN}.json").unlink(missing_ok=True)
    supervisor.roll.run([planned.on([node], argv=argv) for node in nodes], _AGAIN_SECONDS)
    return {node: found for node in nodes if (found := _result(run, hosts[node], _AGAIN))}


def survey_containers(plan: Plan, supervisor: Supervisor, images: Images, surveys: list[Record]) -> list[Problem]:
    """Put what each node's container sees into `surveys`, and return what is wrong with the containers themselves."""
    run, hosts = supervisor.run, supervisor.spawner.hosts
    needs, request = plan.node_needs, _request(plan)
    judge(supervisor, _tolerating(plan, [*images.sharing_problems(), *images.space_problems(plan.steps)]))
    inside = [node for node, own in enumerate(needs) if own.container and not any(files(own, surveys[node]))]
    inside = [node for node in inside if node not in supervisor.spawner.binding.lost_nodes]
    modules = sorted({module for node in inside for module in needs[node].modules})
    request = {"programs": request["programs"], "modules": modules, "mask_variable": request["mask_variable"]}
    entered = ((step, [node for node in step.nodes if node in inside]) for step in supervisor.needed(plan, "survey"))
    steps = [s.on(nodes, argv=(*s.argv, json.dumps(request))) for s, nodes in entered if s.container and nodes]
    # An update's survey must not read what an earlier one wrote.
    for node in inside:
        (run.surveys / f"{hosts[node]}.container.json").unlink(missing_ok=True)
    try:
        supervisor.run_tasks(steps)
    except Failure as failure:
        _blame_for_container(supervisor, images, failure.cause)
        raise
    problems = _tolerating(plan, [p for step in steps for p in images.read_only_problems(step, bool(plan.workers))])
    for node in inside:
        if seen := _result(run, hosts[node], "container"):
            surveys[node] = merged(surveys[node], seen)
        else:
            message = "the image has no Python 3.9 or newer, so only the host was surveyed"
            problems.append(Problem("program_missing", message, "see logs/survey.out", node=hosts[node]))
    return problems


def _tolerating(plan: Plan, problems: Sequence[Problem]) -> list[Problem]:
    return [replace(p, fatal=False) if p.kind in plan.survey.tolerated else p for p in problems]


def _result(run: RunDir, host: str, view: str) -> Record | None:
    try:
        return dict(json.loads(look_again(run.surveys / f"{host}.{view}.json").read_bytes()))
    except (OSError, ValueError):
        return None


def _blame_for_container(supervisor: Supervisor, images: Images, cause: Cause) -> None:
    """If an image starts on some of a step's nodes, blame the nodes on which it does not."""
    if cause.process not in supervisor.children:
        return
    step = supervisor.children[cause.process].process
    hosts = [supervisor.spawner.hosts[node] for node in step.nodes]
    silent = [host for host in hosts if not _result(supervisor.run, host, "container")]
    failed = images.failed_hosts(step) if step.stage == UNPACK else silent
    if step.container and len(failed) < len(hosts):
        message = f"the container of {step.container.image} does not start on this node, although it does on others"
        problem = Problem("container_start_failed", message, f"read logs/{step.log}", fatal=True, blamed=True)
        if cause.kind == NO_SPACE:
            problem = replace(problem, kind=cause.kind, message=cause.message, fix=cause.fix)
        judge(supervisor, [replace(problem, node=host) for host in failed])


def _silent(host: str) -> Record:
    message = f"the survey of {host} did not reach the output directory"
    raise Failure(Cause("survey_failed", message, "use an output folder that all nodes share", "survey", host))


def merged(host: Record, container: Record) -> Record:
    """Return a node as the processes in its container will see it."""
    return {
        **container,
        **{key: host[key] for key in _OF_THE_HOST},
        # An image can have CUDA without nvidia-smi.
        "gpus": container["gpus"] or host["gpus"],
        "driver": host.get("driver") or container.get("driver"),
        "granted_gpus": container["granted_gpus"] if container["gpus"] else host["granted_gpus"],
        "imex": {**host["imex"], "channel": container["imex"]["channel"]},
        "host_has_rdma": bool(host["rdma"]),
        "in_container": True,
    }
