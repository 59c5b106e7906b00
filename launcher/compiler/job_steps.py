"""The steps with which the supervisor itself holds, surveys and watches a job's nodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from launcher.holes import (
    JOB_ID,
    LOGS,
    MARK,
    OUTPUT_DIR,
    SCRATCH,
    SUPERVISOR_HOST,
    SUPERVISOR_PID,
    Text,
    cat,
    host,
    refs_in,
)
from launcher.plan import Needs, Plan
from launcher.steps import CANARY, DEPUTY, HEARTBEAT, SENTINEL, UNPACK, Container, Shell, Step, own_step, program
from launcher.values import replace

#: The names that a recipe's service cannot have.
OWN_NAMES = (
    "(clear|deputy|flag-probe|heartbeat|keeper|owners|pdctl-gpus|ping|ports|sentinel|survey(-container)?|unpack|vacate)"
    "-[0-9]+"
)
_OWNERS_SECONDS, _HOST_SECONDS = 600, 300
#: A step in a container may have to import its image from a registry first.
_IMPORT_SECONDS = 3600
#: An image need not have a Python that can run the survey.
_SURVEY_IN_CONTAINER = 'python3 /pdctl/runtime.pyz survey /logs/survey container "$0" || true'
#: It uses no program but the shell, since an image may have none. `runtime.containers.images` reads what it says.
_UNPACK_REPORT = """\
shell=sh root=writable
command -v bash >/dev/null && shell=bash
while read -r _ point _ options _; do
  case $point,$options in /,ro,*) root=read-only ;; /,rw,*) root=writable ;; esac
done </proc/self/mounts
echo "pdctl: opened on $SLURMD_NODENAME: $shell, $root"
"""
#: `runtime.supervise.roll_call` listens to this.
_BEAT = 'while echo "alive $SLURMD_NODENAME"; do sleep 1; done'
#: The deputies take turns, and none starts Python while the job's first steps do.
_IN_TURN = Shell("its turn", "sleep $((10 * SLURM_PROCID + 5))")
#: One node's failure must not interrupt the others.
_EACH_BY_ITSELF = ("--kill-on-bad-exit=0", "--wait=0")


def with_job_steps(plan: Plan) -> Plan:
    parent = (cat("--parent=", SUPERVISOR_PID),) if plan.local else ()
    argv = (*program(SENTINEL), cat("--mark=", MARK), cat("--scratch=", SCRATCH), *parent)
    steps = [*job_watchers(plan, SENTINEL, argv), *plan.steps]
    if owners := list(_owners(plan)):
        # No work is done before the servers are known to be the job's own.
        names = [step.name for step in owners]
        steps = [*(step.waiting_for(names) if CANARY in step.after else step for step in steps), *owners]
        plan = replace(plan, ready_after=(*plan.ready_after, *names))
    needed = [*_surveys(plan), *_of_containers(plan)]
    needed += job_watchers(plan, "ports", program("hold_ports")) if not plan.local else ()
    needed += everywhere(plan, own_step("vacate", "check", 0, program("vacate")))
    if plan.nodes > 1 and not plan.local:
        needed += everywhere(plan, Step("ping", "ping", "survey", 0, ("true",), "", "task"))
    if plan.recovery:
        needed += everywhere(plan, Step(HEARTBEAT, HEARTBEAT, "survey", 0, ("bash", "-c", _BEAT), "", "watcher"))
        deputy = (*program(DEPUTY), JOB_ID, SUPERVISOR_HOST, OUTPUT_DIR)
        needed += job_watchers(plan, DEPUTY, deputy, shell=(_IN_TURN,))
    # The supervisor clears only its own node's scratch.
    if not plan.local and any(SCRATCH in refs_in(s.argv) for s in plan.steps if s.node == 0 and not s.container):
        remove = ("rm", "-rf", SCRATCH)
        needed.append(Step("clear-0", "clear", "teardown", 0, remove, "teardown.out", "task", timeout=20))
    owned = (replace(step, when="needed", owner="deployment" if step.kind == "check" else "job") for step in needed)
    plan = plan.with_steps(steps, *owned)
    return plan.with_steps(map(_able_to_lose_a_node, plan.steps)) if plan.recovery else plan


def _able_to_lose_a_node(step: Step) -> Step:
    if not (step.is_spread and step.kind == "watcher"):
        return step
    return replace(step, srun=tuple(dict.fromkeys((*step.srun, "--no-kill", *_EACH_BY_ITSELF))))


def job_watchers(plan: Plan, name: str, argv: Iterable[Text], **more: Any) -> Iterator[Step]:
    """Yield steps that run on all nodes for as long as the job does. Their stage comes first, and so stops last."""
    return everywhere(plan, own_step(name, "watcher", 0, argv, stage=SENTINEL, owner="job", critical=False, **more))


def everywhere(plan: Plan, step: Step, log: str = "", only: Collection[int] = ()) -> Iterator[Step]:
    """Yield one numbered step over all nodes of each component, or `only` some, since no step can span two."""
    first = 0
    for index, count in enumerate([1] if plan.local else [component.nodes for component in plan.job.components]):
        if nodes := [node for node in range(first, first + count) if not only or node in only]:
            yield step.on(nodes, name=f"{step.name}-{index}", log=log or f"{step.name}-{index}.out")
        first += count


def _owners(plan: Plan) -> Iterator[Step]:
    """Yield the checks of who listens on the ports of the workers and routers, once those have answered."""
    gate = next((step for step in plan.steps if step.name == CANARY), None)
    servers = [step for step in plan.steps if step.worker or step.role in ("frontend", "nginx")]
    probed = [(step, probe) for step in servers for probe in step.probes if probe.kind in ("http", "tcp")]
    if gate and probed:
        argv = [*program("owners"), cat("--mark=", MARK), *[cat("--supervisor=", SUPERVISOR_PID)] * plan.local]
        for step, probe in probed:
            argv += ["--listener", step.name, "-" if plan.local else host(step.node), probe.target]
        owners = own_step("owners", "check", 0, argv, after=gate.after, timeout=_OWNERS_SECONDS)
        yield from everywhere(plan, owners, only=() if plan.local else {step.node for step, _ in probed})


def _surveys(plan: Plan) -> Iterator[Step]:
    """Yield one step for all nodes that are entered in the same way, in each component. A local run needs none."""
    component = [index for index, part in enumerate(plan.job.components) for _ in range(part.nodes)]
    hosts: dict[tuple[int, Needs], list[int]] = defaultdict(list)
    containers: dict[tuple[int, Needs], list[int]] = defaultdict(list)
    for node, own in enumerate(() if plan.local else plan.node_needs):
        way = Needs((), own.container, own.shell, own.srun)
        hosts[component[node], Needs(()) if own.container else way].append(node)
        if own.container:
            containers[component[node], way].append(node)
    for name, groups, argv, seconds in (
        ("survey", hosts, (*program("survey"), cat(LOGS, "/survey"), "host"), _HOST_SECONDS),
        ("survey-container", containers, ("bash", "-c", _SURVEY_IN_CONTAINER), _IMPORT_SECONDS),
    ):
        for index, ((_, way), nodes) in enumerate(groups.items()):
            step = Step(f"{name}-{index}", "survey", "survey", 0, argv, "survey.out", "task", timeout=seconds)
            yield step.on(nodes, shell=way.shell, container=way.container, srun=(*way.srun, "--kill-on-bad-exit=0"))


def _of_containers(plan: Plan) -> Iterator[Step]:
    """Yield the step that unpacks each image, and those that remove all of them in the end."""
    images: dict[str, set[int]] = {needs.container.image: set() for needs in plan.survey.needs if needs.container}
    for step in plan.steps:
        if step.container:
            images.setdefault(step.container.image, set()).update(step.nodes)
    for index, (image, nodes) in enumerate(images.items()):
        name, argv = f"{UNPACK}-{index}", ("/bin/sh", "-c", _UNPACK_REPORT)
        step = Step(name, UNPACK, UNPACK, 0, argv, f"{name}.out", "task", srun=_EACH_BY_ITSELF, timeout=_IMPORT_SECONDS)
        yield step.on(sorted(nodes) or [0], container=Container(image))
    if images:
        argv_of_keeper = (*program("keeper"), cat("--mark=", MARK))
        keeper = own_step("keeper", "watcher", 0, argv_of_keeper, srun=(*_EACH_BY_ITSELF, "--input=all"))
        yield from everywhere(plan, keeper, "containers.out")
