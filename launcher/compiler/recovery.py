"""What a job needs to outlive a node: which of its nodes are fixed, and the steps that only a loss calls for."""

from collections.abc import Mapping

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.holes import Text, address, cat
from launcher.plan import Plan, Recovery
from launcher.runtime.live.absence import absent_steps, indispensable
from launcher.steps import CANARY, REROUTE, Step, own_step, program
from launcher.values import replace
from launcher.workloads.base import Workload

_REROUTE_SECONDS = 60


def recovery_of(build: Build, deployment: Deployment, only_serves: bool) -> Recovery | None:
    """A job that ends with its benchmark has no use for the rest of its nodes, unless it has spares."""
    layout, mode = build.layout, build.mode
    is_wanted = mode.earlier.plan.recovery if mode.earlier else layout.spares or mode.keep_seconds or only_serves
    if mode.local or layout.nodes < 2 or not is_wanted:
        if layout.spares:
            message, fix = "the job was launched without the means to use a spare", "start a new job with pdctl launch"
            build.diagnostics.error("placement", ("resources", "spare_nodes"), message, fix)
        return None
    keeping_state = [step.node for step in deployment.services.of("etcd", "nats", "mooncake-master")]
    fixed = tuple(dict.fromkeys((*keeping_state, deployment.front.node)))
    if layout.spares and all(set(step.nodes) & set(fixed) for step in deployment.processes if step.worker):
        message = "no worker could move to a spare, since each has a node that also holds what cannot move"
        fix = "set frontend.placement.node: dedicated, or remove resources.spare_nodes"
        build.diagnostics.warning("idle-nodes", ("resources", "spare_nodes"), message, fix)
    return Recovery(fixed, layout.spares)


def with_recovery(build: Build, plan: Plan, deployment: Deployment, workload: Workload) -> Plan:
    if not plan.recovery:
        return plan
    if build.mode.earlier and not build.mode.is_later:
        _check_room(build, plan, build.mode.earlier.lost)

    def prepared(step: Step) -> Step:
        if step.name == CANARY and "--exact" not in step.argv:
            return replace(step, argv=(*step.argv, "--exact"))
        return replace(step, resumes=True) if step.name == "benchmark" and workload.resumes else step

    return plan.with_steps(map(prepared, plan.steps), *_reroute(build, deployment))


def _check_room(build: Build, plan: Plan, lost: Mapping[int, str]) -> None:
    absent = absent_steps(plan, lost)
    message = f"the job has lost {', '.join(lost.values())}, and has no other room for"
    if lost and (needed := indispensable(plan, absent)):
        where = ("roles", needed.role) if needed.worker else ("services",)
        fix = "use fewer workers, or set critical: false to go on without it"
        build.diagnostics.error("more-nodes", where, f"{message} {needed.worker or needed.name}", fix)
    elif down := [worker for worker in plan.workers if worker.name in absent]:
        message += f" {', '.join(worker.name for worker in down)}, which will be down"
        fix = "use fewer workers; until then no point of a benchmark is ranked"
        build.diagnostics.warning("more-nodes", ("roles", down[0].role), message, fix)


def _reroute(build: Build, deployment: Deployment) -> list[Step]:
    """Return the step that changes the workers of SGLang's router, or of one like it, while that runs."""
    front = deployment.front
    if front.registry != "sglang-router":
        return []
    argv: list[Text] = [*program(REROUTE), *(word for router in front.routers for word in ("--router", router))]
    for endpoint in deployment.endpoints:
        scheme = "grpc://" if build.roles[endpoint.worker.role].speaks_grpc else "http://"
        for server in endpoint.servers:
            url = cat(scheme, address(server.node, server.port))
            argv += ["--worker", endpoint.worker.name, url, server.bootstrap or "-", "-"]
    return [own_step(REROUTE, "check", front.node, argv, when="needed", critical=False, timeout=_REROUTE_SECONDS)]
