"""Which shapes and splits can start, and why the others cannot. This is all of a tuning that `check` looks at.

There may be thousands of splits. Each is placed on its nodes, but only the smallest of each pair of shapes is compiled
and checked here. The others are checked when the search asks for them.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import structs

from launcher.checks import Checker
from launcher.compiler.build import Mode, shares_nodes
from launcher.compiler.layout import Layout, place
from launcher.diagnostics import Diagnostic, Refusal, errors_in, plural, refuse_errors
from launcher.durations import seconds_in
from launcher.measure.auto import Search
from launcher.measure.screening import screen_seconds
from launcher.measure.sessions.script import means_of
from launcher.pipeline import Topology, plan_one
from launcher.recipe.cluster import Site
from launcher.recipe.schema import Recipe
from launcher.tune.block import ROLE_KEYS, TuneSpec, read_block
from launcher.tune.recipes import Recipes
from launcher.tune.trials import SearchProblem, SessionTerms, Split, TrialBenchmark, WorkerShape
from launcher.values import Value, replace
from launcher.workloads.base import workload_of

#: For sessions, every split is compiled and sized.
MOST_SPLITS, MOST_SPLITS_FOR_SESSIONS = 20_000, 2_000
#: So many splits are tried to find one that compiles.
_TRIED = 50
#: A mocker loads no weights.
_MOCKER_LOAD_MINUTES = 0.5


class Discarded(Value):
    """Shapes or splits that cannot start, for one reason."""

    #: A shape, or None for splits of shapes that can start in others.
    shape: WorkerShape | None
    splits: int
    example: str
    reason: Diagnostic


class Candidates(Value):
    block: TuneSpec
    site: Site
    problem: SearchProblem
    recipes: Recipes
    discarded: tuple[Discarded, ...]
    diagnostics: tuple[Diagnostic, ...]
    #: The smallest deployment that passed the checks.
    smallest: Topology

    @property
    def is_local(self) -> bool:
        return bool(self.smallest.plan and self.smallest.plan.local)


def with_shapes_checked(topology: Topology) -> Topology:
    """Return what `check` says of a recipe. One with a tune block need not be fit to launch as it is written."""
    loaded = topology.loaded
    if not (loaded.recipe and loaded.recipe.tune):
        return topology
    try:
        found = list(find_candidates(read_block(loaded), topology.site).diagnostics)
    except Refusal as error:
        return replace(topology, status="error", diagnostics=error.diagnostics)
    if first := next((d for d in topology.diagnostics if d.severity == "error"), None):
        message = f"pdctl tune can run this recipe, but pdctl launch cannot: {first.message}"
        found.append(replace(first, severity="note", code="tune", message=message))
    else:
        found += [d for d in topology.diagnostics if d.code != "tune"]
    return replace(topology, status="ok", diagnostics=tuple(dict.fromkeys(found)))


def find_candidates(
    block: TuneSpec,
    site: Site,
    local: bool = False,
    slurmless: bool = False,
    most_nodes: int | None = None,
    judge: Callable[[Topology], Sequence[Diagnostic]] = lambda topology: topology.diagnostics,
) -> Candidates:
    """`most_nodes` are those of the user's allocation. Raises Refusal if nothing can start."""
    problem, colocated, checker = _problem(block), set[Split](), Checker(site)
    recipes, benchmarks = Recipes(block, colocated), [TrialBenchmark(problem.osl, (1,))]
    if block.has_sessions:
        problem = _for_sessions(block, site, local, problem, recipes)
        # The time limit must hold the winner's full point.
        benchmarks = [TrialBenchmark(problem.osl, search=Search(problem.limits(problem.tpot_ms[0])))]
    pairs: dict[tuple[object, ...], list[Split]] = {}
    for split in sorted(problem.every_split(), key=lambda split: split.gpus):
        pairs.setdefault((*split.shapes, split.frontend), []).append(split)
    charged: dict[Split, int] = {}
    refused: dict[Split, Diagnostic] = {}
    passed, errors, said = [], [], list(block.warnings)
    for splits in pairs.values():
        loaded = recipes.as_written(splits[0])
        fitting = {}
        for split in splits if loaded.recipe else ():
            try:
                fitting[split] = _charge(block, site, loaded.recipe or block.recipe, split, most_nodes, colocated)
            except Refusal as error:
                refused[split] = error.diagnostics[0]
        if loaded.recipe and not fitting:
            errors.append(refused[splits[0]])
            continue
        smallest = recipes.for_trial(next(iter(fitting), splits[0]), benchmarks)
        found = judge(topology := plan_one(smallest, site, Mode(local), slurmless, checker))
        if own := errors_in(found):
            errors += own
            refused |= dict.fromkeys(splits, own[0])
        else:
            # A name or a comment may describe the roles as they are written.
            said += [d for d in found if d.code != "stale-label"]
            charged |= fitting
            passed.append(topology)
    discarded = tuple(_discarded(block, charged, refused))
    if not passed:
        raise Refusal(*dict.fromkeys(errors or [entry.reason for entry in discarded]))
    said += [_warning(entry.shape, entry.reason) for entry in discarded if entry.shape]
    first = min(passed, key=lambda topology: topology.plan.nodes if topology.plan else 0)
    if all(role.engine.is_simulated for role in first.build.roles.values()):
        problem = replace(problem, load_minutes=_MOCKER_LOAD_MINUTES + (block.recipe.engine.startup_time or 0) / 60)
    remarks = tuple(dict.fromkeys(said))
    return Candidates(block, site, replace(problem, splits=charged), recipes, discarded, remarks, first)


def _for_sessions(block: TuneSpec, site: Site, local: bool, problem: SearchProblem, recipes: Recipes) -> SearchProblem:
    """Add what the sessions are like, and have `recipes` size the caches. Raises Refusal if the trace is not here."""
    from launcher.tune.sessions.outlooks import Outlooks

    settings, workload = block.recipe.benchmark, workload_of(block.recipe, block.source, site)
    planned = (
        plan_one(recipes.as_written(split), site, Mode(local, only_checks=True)) for split in problem.every_split()
    )
    first = next((topology for topology in itertools.islice(planned, _TRIED) if topology.plan), None)
    roles = first.build.roles if first else {}
    traffic = workload.session_traffic(next((role.facts.container for role in roles.values()), None), is_quick=False)
    if not traffic:
        refuse_errors([*workload.check(roles), *workload.preflight(roles)])
        key = "corpus" if settings.corpus else "trace_file"
        message = (
            f"tune ranks the splits by the sessions themselves, and benchmark.{key} cannot be read on this machine"
        )
        fix = (
            f"run pdctl fetch -f {block.source.file} first"
            if settings.corpus
            else "put the trace where this can read it"
        )
        raise block.source.refused("tune", ("benchmark", key), message, fix)
    means, auto, whole = means_of(traffic.script), settings.auto, settings.limits.e2e_intvty
    outlooks = Outlooks(site, local, recipes.as_written, means, block.tune.size_caches)
    recipes.cache_sizes = outlooks.cache_sizes
    short = seconds_in(auto.screen) if auto.screen else screen_seconds(traffic.seconds, means.pause)
    limits = whole and 1000 / whole, auto.full_points or Search.full_points
    terms = SessionTerms(outlooks.outlook, traffic.seconds, short, means.pause, *limits)
    # An answer of one token would be taken for a profile of prefill.
    return replace(
        problem, isl=round(means.prompt), osl=max(round(means.output), 2), range_ratio=1, rounds=1, sessions=terms
    )


def _problem(block: TuneSpec) -> SearchProblem:
    tune, benchmark, shapes = block.tune, block.recipe.benchmark, tuple(block.roles)
    sizes = {role: [shape.gpus for shape in shapes if shape.role == role] for role in ROLE_KEYS}
    count = sum(
        (tune.gpus - used) // prefill
        for decode in sizes["decode"]
        for used in range(decode, tune.gpus, decode)
        for prefill in sizes["prefill"]
    )
    count, most = count * (len(tune.frontend) or 1), MOST_SPLITS_FOR_SESSIONS if block.has_sessions else MOST_SPLITS
    if count > most:
        message = f"these shapes make {count:,} splits of {tune.gpus:,} GPUs, and pdctl's limit is {most:,}"
        fix = "lower tune.gpus and run several copies of the answer, or remove the smallest shapes"
        raise block.source.refused("tune", ("tune", "gpus"), message, fix)
    return SearchProblem(
        shapes,
        tune.gpus,
        benchmark.isl or 0,
        benchmark.osl or 0,
        ttft_ms=block.ttft_ms,
        tpot_ms=tuple(block.tpot_limits),
        max_gpu_hours=tune.max_gpu_hours,
        range_ratio=benchmark.random_range_ratio,
        rounds=benchmark.num_prompts_mult + benchmark.num_warmup_mult,
        most_concurrency=benchmark.auto.most or SearchProblem.most_concurrency,
        frontends=tuple(tune.frontend) or ("",),
    )


def _charge(
    block: TuneSpec, site: Site, recipe: Recipe, split: Split, most_nodes: int | None, colocated: set[Split]
) -> int:
    """Return the GPUs that a split's job holds, and add it to `colocated` if only that fits. Raises Refusal."""
    layout = _placed(block, site, recipe, split, False)
    allowed = math.ceil(block.tune.gpus / layout.gpus_per_node)
    # The allocation has no say in this, so that a split stays the same recipe wherever the tuning is resumed.
    if split.prefill and len(layout.engine_nodes) > allowed:
        layout = _placed(block, site, recipe, split, True)
        colocated.add(split)
    if (needed := len(layout.engine_nodes)) > allowed:
        message = f"the workers need {needed} nodes, and the {block.tune.gpus} GPUs of tune.gpus are {allowed}"
        raise block.source.refused("tune", ("tune", "gpus"), message, "raise tune.gpus")
    if most_nodes and layout.nodes > most_nodes:
        message = f"the job needs {plural(layout.nodes, 'node')}, and the allocation has {most_nodes}"
        fix = "hold a larger allocation, or leave out --jobid"
        raise block.source.refused("more-nodes", ("tune", "gpus"), message, fix)
    is_shared = shares_nodes(recipe) and not site.cluster.use_gpus_per_node_directive
    return split.gpus if is_shared else layout.nodes * layout.gpus_per_node


def _placed(block: TuneSpec, site: Site, recipe: Recipe, split: Split, colocate: bool) -> Layout:
    roles = {}
    for name, role in recipe.roles.items():
        workers = split.prefill_workers if name == "prefill" else split.decode_workers
        nodes = "colocate" if colocate and name == "decode" else role.nodes
        roles[name] = structs.replace(role, workers=workers, nodes=nodes)
    return place(structs.replace(recipe, roles=roles), site.cluster, block.source)


def _discarded(
    block: TuneSpec, charged: Mapping[Split, int], refused: Mapping[Split, Diagnostic]
) -> Iterable[Discarded]:
    usable = {shape for split in charged for shape in split.shapes}
    for shape in (shape for shape in block.roles if shape not in usable):
        # Beside a partner that can start, the error is this shape's own.
        own = sorted((split for split in refused if shape in split.shapes), key=lambda s: usable.isdisjoint(s.shapes))
        yield Discarded(shape, len(own), shape.name, refused[own[0]] if own else _too_large(block, shape))
    groups: dict[str, list[Split]] = {}
    for split, reason in refused.items():
        if usable.issuperset(split.shapes):
            groups.setdefault(reason.message, []).append(split)
    for splits in groups.values():
        yield Discarded(None, len(splits), splits[0].name, refused[splits[0]])


def _too_large(block: TuneSpec, shape: WorkerShape) -> Diagnostic:
    key, beside = ROLE_KEYS[shape.role], "" if shape.role == "aggregated" else " beside one of the other role"
    size = plural(shape.gpus, "GPU")
    message = f"a {key} worker of {size} does not fit in the {block.tune.gpus} of tune.gpus{beside}"
    return block.source.error("tune", ("tune", key, shape.name), message, "raise tune.gpus, or remove the shape")


def _warning(shape: WorkerShape, reason: Diagnostic) -> Diagnostic:
    message = f"the {ROLE_KEYS[shape.role]} shape {shape.name} is left out: {reason.message}"
    return replace(reason, severity="warning", message=message)
