"""A benchmark that is not a job's first. It writes into a folder of its own, and finds no earlier prompt in a cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from launcher.compiler.build import Build
from launcher.compiler.deployment import Deployment
from launcher.compiler.watchers import TALLY, worker_arguments
from launcher.holes import BENCHMARK_NUMBER, OUTPUT_DIR, Text, cat, map_texts, parts_of
from launcher.plan import WORK_ROLES, Plan
from launcher.steps import Step, program

_FOLDER = cat("benchmarks/", BENCHMARK_NUMBER)
_START = "benchmark-start"
_START_SECONDS = 600


def with_fresh_start(build: Build, deployment: Deployment, work: Sequence[Step]) -> list[Step]:
    """Add the tasks that make a deployment which has served look to the benchmark like one that has just started."""
    if not (deployment.endpoints and any(process.kind == "task" for process in work)):
        return list(work)
    tasks = _empty_caches(build, deployment)
    if build.recipe.benchmark.type == "custom":
        argv = (*program("tally"), TALLY, *worker_arguments(build, deployment.endpoints))
        tally = Step("tally", _START, "workload", deployment.front.node, argv, "tally.out", "task")
        tasks.append(replace(tally, after=(*deployment.ready_after, *(task.name for task in tasks))))
    names = tuple(task.name for task in tasks)
    return [*tasks, *(replace(p, after=(*p.after, *names)) if p.role in ("benchmark", "eval") else p for p in work)]


def _empty_caches(build: Build, deployment: Deployment) -> list[Step]:
    benchmark, front = build.recipe.benchmark, deployment.front
    # These get new prompts instead.
    if benchmark.type == "sglang-bench" or (benchmark.type, benchmark.dataset_name) == ("sa-bench", "random"):
        return []
    has_own_store = any(process.role == "mooncake-master" for process in deployment.processes)
    options: list[Text] = []
    for role in (role for role in build.roles.values() if role.caches_prefixes):
        has_storage = bool(role.store_flag and role.find(role.store_flag))
        options += ["--role", role.name, *role.cache_routes(has_storage and has_own_store)]
        options += [f"--shared-storage={role.name}"] if has_storage and not has_own_store else []
    if not options:
        return []
    options += worker_arguments(build, deployment.endpoints)
    task = Step(_START, _START, "workload", front.node, (*program("empty_caches"), *options), "empty_caches.out")
    if build.under_dynamo:
        # Dynamo's workers take the request only from Dynamo's own client, which the frontend's image has.
        router = front.processes[0]
        argv = (*program("empty_caches", router.container, build.python), *options, "--dynamo", front.routers[0])
        task = replace(router, name=_START, role=_START, stage="workload", argv=argv, log=task.log, probes=())
    return [replace(task, kind="task", after=deployment.ready_after, timeout=_START_SECONDS, reports=True)]


def in_own_folder(plan: Plan) -> Plan:
    """Return the Plan with its benchmark's results and logs in `benchmarks/<number>/logs/`."""

    def moved(process: Step) -> Step:
        if process.role == "echo":
            return replace(process, argv=map_texts(process.argv, _in_folder))
        if process.name == "last-look":
            # It also reads the workers' logs, which stay where they are.
            words = zip(("", *process.argv), process.argv, strict=False)
            argv = tuple(_in_folder(word) if flag == "--results-need-requests" else word for flag, word in words)
            process = replace(process, argv=argv)
        else:
            process = map_texts(process, _in_folder)
            process = replace(process, env={"SRTCTL_OUTPUT_DIR": cat(OUTPUT_DIR, "/", _FOLDER), **process.env})
        return replace(process, log=cat("../", _FOLDER, "/logs/", process.log))

    processes = tuple(moved(p) if p.role in WORK_ROLES else p for p in plan.processes)
    return replace(plan, processes=processes, closing=tuple(map(moved, plan.closing)))


def _in_folder(text: Text) -> Text:
    parts = parts_of(text)
    return cat(
        *(
            cat("/", _FOLDER, part) if before == OUTPUT_DIR and str(part).startswith("/logs") else part
            for before, part in zip((None, *parts), parts, strict=False)
        )
    )


def with_later(plan: Plan, later: Sequence[Plan]) -> Plan:
    """Return a Plan that goes on to other benchmarks. Their tools and files are checked before the model loads."""
    checks = [
        replace(map_texts(check, _out_of_folder), name=f"{check.name}-{number}", log=f"{check.name}-{number}.out")
        for number, other in enumerate(later, 2)
        for check in other.processes
        if check.role == "benchmark-check"
    ]
    names = tuple(check.name for check in checks)
    processes = (replace(p, after=(*p.after, *names)) if p.role == "benchmark" else p for p in plan.processes)
    return replace(plan, processes=(*processes, *checks), until=(*plan.until, *names), later=tuple(later))


def _out_of_folder(text: Text) -> Text:
    parts: list[Text] = []
    for part in parts_of(text):
        if part != BENCHMARK_NUMBER:
            parts.append(part)
        elif parts and str(parts[-1]).endswith("/benchmarks/"):
            parts[-1] = str(parts[-1]).removesuffix("/benchmarks/")
        else:
            parts.append("0")
    return cat(*parts)
