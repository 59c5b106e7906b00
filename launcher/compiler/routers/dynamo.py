"""Dynamo's frontend, which holds its router. It finds the workers through discovery, so it need not wait for them."""

from collections.abc import Sequence

from launcher.compiler.build import Build
from launcher.compiler.routers.common import Front, front_of, frontend_flags, router_process
from launcher.compiler.services.common import Services
from launcher.compiler.services.discovery import dynamo_env
from launcher.compiler.setup.model import frontend_variables
from launcher.compiler.setup.preambles import prepare
from launcher.compiler.values import resolve_env
from launcher.compiler.workers import sidecar
from launcher.engines.interface import Endpoint
from launcher.holes import SCRATCH, Text, cat
from launcher.plan import File
from launcher.recipe.flags import Flags, yaml_text
from launcher.steps import Container, Shell, Step, logs_dir
from launcher.values import replace


def route(build: Build, endpoints: Sequence[Endpoint], services: Services) -> Front:
    frontend = build.recipe.frontend
    image = build.container(frontend.container_image)
    shell, srun = prepare(build, image)
    if image is None:
        # It keeps model cards under HOME, and where it cannot write there it answers 404 for ever.
        shell += (Shell("home", cat('[ -w "$HOME" ] || export HOME=', SCRATCH)),)
    policy, files = _policy(build, image)
    model_variables = frontend_variables(build)
    discovery = tuple(process.name for process in services.of("etcd", "nats"))
    # The images of MPI engines start MPI when Python does, which fails in a step that has none.
    mpi = ("--mpi=pmix",) if image and any(role.engine.is_mpi for role in build.roles.values()) else ()

    def make(index: int, name: str, node: int, port: Text) -> Step:
        argv = [build.python, "-m", "dynamo.frontend", cat("--http-port=", port)]
        argv += [f"--http-host={build.listen}"] if build.mode.local else []
        env = dynamo_env(build, services, node, "frontend")
        env |= resolve_env(build, model_variables, ("frontend", "env"), node)
        if build.recipe.observability.is_full:
            trace = cat(logs_dir(image), "/dynamo-request-trace")
            env |= {"DYN_REQUEST_TRACE": "1", "DYN_REQUEST_TRACE_FILE_PATH": trace}
        argv += [*policy, *frontend_flags(build, node, ("http-port",))]
        process = router_process(build, name, node, port, argv, f"frontend_{index}")
        return replace(process, env={**env, **process.env}, shell=shell, after=discovery, srun=(*srun, *mpi))

    front = front_of(build, "frontend", "dynamo", make)
    metrics = tuple((f"frontend-{index}", cat(router, "/metrics")) for index, router in enumerate(front.routers))
    return replace(front, files=(*files, *front.files), metrics=metrics)


def registrations(build: Build, endpoint: Endpoint) -> int:
    """Return how often a worker registers. Dynamo runs each of SGLang's tokenizer workers as an instance of its own."""
    role = build.roles[endpoint.worker.role]
    if not (build.under_dynamo and role.engine.has_sglang_api) or sidecar.is_wanted(build):
        return endpoint.instances
    gateways = role.integer("gateway-workers", default=role.count_in("DYN_SGL_GATEWAY_WORKERS") or 1)
    return max(gateways, role.integer("tokenizer-worker-num"))


def _policy(build: Build, image: Container | None) -> tuple[list[Text], list[File]]:
    """Return the flag for a routing policy that the recipe holds, or names by its path, and the file to write."""
    frontend = build.recipe.frontend
    policy, selection = frontend.router_policy_config, frontend.worker_selection
    if not (policy or selection):
        return [], []
    where = ("frontend", "router_policy_config" if policy else "worker_selection")
    if Flags(frontend.args, ()).find("router-policy-config") or (selection and policy and not isinstance(policy, dict)):
        other = "frontend.worker_selection" if selection and policy else "frontend.args.router-policy-config"
        message = f"{build.source.spell(where)} and {other} both give the router a policy, and it reads only one"
        build.diagnostics.error("frontend", where, message, "remove one of them")
    if policy and not isinstance(policy, dict):
        return ["--router-policy-config", str(policy)], []
    document = {**(policy or {}), **({"worker_selection": selection} if selection else {})}
    file = File("logs/router_policy_config.yaml", yaml_text(document))
    return ["--router-policy-config", cat(logs_dir(image), "/router_policy_config.yaml")], [file]
