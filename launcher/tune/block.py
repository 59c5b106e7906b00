"""Reads what a recipe asks of `pdctl tune`: its `tune` block, and its benchmark's lengths and limits."""

from collections.abc import Iterator, Mapping

from launcher.diagnostics import Diagnostic, Refusal, errors_in, refuse_errors
from launcher.measure.limits import parse_time
from launcher.plugins import WORKLOADS
from launcher.recipe.document import Map, Mark
from launcher.recipe.load import Loaded
from launcher.recipe.schema import Recipe, Tune
from launcher.recipe.source import Source
from launcher.recipe.variants import merge
from launcher.tune.trials import Role, WorkerShape
from launcher.values import Value
from launcher.workloads.base import BOTH_GIVEN, SEARCHING

#: The recipe's name for each of the search's roles.
ROLE_KEYS: dict[Role, str] = {"prefill": "prefill", "decode": "decode", "aggregated": "agg"}
#: The name of the only shape of a role for which the block lists none.
AS_WRITTEN = "base"
MOST_SHAPES, MOST_LIMITS = 16, 8


class TuneSpec(Value):
    source: Source
    recipe: Recipe
    tune: Tune
    #: Each shape's whole role, without `workers`.
    roles: Mapping[WorkerShape, Map]
    #: Each limit on TPOT in milliseconds, with the keys of `benchmark.limits` that state it. None is no limit.
    tpot_limits: Mapping[float | None, Mapping[str, str | float]]
    warnings: tuple[Diagnostic, ...]

    @property
    def has_sessions(self) -> bool:
        return _has_sessions(self.recipe)

    @property
    def ttft_ms(self) -> float | None:
        written = self.recipe.benchmark.limits.ttft
        return (parse_time(written) or 0) * 1000 if written else None


def read_block(loaded: Loaded) -> TuneSpec:
    """Raises Refusal."""
    source, recipe = loaded.source, loaded.recipe
    if recipe is None:
        raise Refusal(*errors_in(loaded.diagnostics))
    if recipe.tune is None:
        fix = "add `tune:` with gpus, max_gpu_hours and the shapes to try, as docs/tuning.md shows"
        raise source.refused("tune", (), "the recipe has no tune block", fix)
    if recipe.schema != 2:
        message = "tune lays its shapes over `roles`, which schema 1 does not have"
        raise source.refused("tune", ("tune",), message, f"run pdctl migrate {source.file}")
    found = [*loaded.diagnostics, *_check_benchmark(loaded, recipe), *_check_for_sessions(source, recipe, recipe.tune)]
    roles = dict(_shapes(source, recipe, recipe.tune, found))
    refuse_errors(found)
    return TuneSpec(source, recipe, recipe.tune, roles, _tpot_limits(recipe), tuple(found))


def _has_sessions(recipe: Recipe) -> bool:
    return bool(getattr(WORKLOADS.find(recipe.benchmark.type), "has_sessions", False))


def _check_for_sessions(source: Source, recipe: Recipe, tune: Tune) -> Iterator[Diagnostic]:
    if len(tune.frontend) > MOST_SHAPES:
        message = f"tune.frontend lists {len(tune.frontend):,} routers, and may list {MOST_SHAPES}"
        yield source.error("tune", ("tune", "frontend"), message, "remove some, since each costs a job")
    for key in ("frontend", "size_caches"):
        if source.has(("tune", key)) and not _has_sessions(recipe):
            message = f"tune.{key} is for sessions, and the prompts of {recipe.benchmark.type} share nothing"
            fix = f"remove it; pdctl bench --vary compares {'routers' if key == 'frontend' else 'settings'} on one load"
            yield source.error("tune", ("tune", key), message, fix)


def _check_benchmark(loaded: Loaded, recipe: Recipe) -> Iterator[Diagnostic]:
    source, benchmark = loaded.source, recipe.benchmark

    def wrong(message: str, fix: str, *path: str) -> Diagnostic:
        return source.error("tune", ("benchmark", *path), message, fix)

    if loaded.later:
        yield wrong("tune measures one workload, and benchmark is a list", "keep one, and tune each by itself")
    elif not getattr(WORKLOADS.find(benchmark.type), "search_keys", ""):
        message = f"tune measures with {SEARCHING}, and benchmark.type is {benchmark.type}"
        yield wrong(message, "set benchmark.type to one of those", "type")
    elif _has_sessions(recipe):
        if benchmark.auto.full_points == 0:
            yield wrong("tune recommends only a point of full length", "remove full_points", "auto", "full_points")
    elif benchmark.dataset_name != "random":
        message = "tune sets the answers' lengths itself, which it cannot do for a data set"
        yield wrong(message, "remove dataset_name, and give the data set's typical isl and osl", "dataset_name")
    elif not (benchmark.isl and benchmark.osl):
        yield wrong("tune needs benchmark.isl and benchmark.osl", "add them, as in isl: 8192 and osl: 1024")
    elif benchmark.osl == 1:
        yield wrong("with osl: 1 there is no decoding to tune", "raise osl, or launch with concurrencies: auto", "osl")
    limits = benchmark.limits
    if limits.tpot is not None and limits.intvty is not None:
        yield wrong(BOTH_GIVEN, "remove one of the two", "limits", "intvty")
    for key, written in (("tpot", limits.tpot), ("intvty", limits.intvty)):
        if isinstance(written, list) and not 0 < len(written) <= MOST_LIMITS:
            message = f"benchmark.limits.{key} lists {len(written):,} limits, and may list from 1 to {MOST_LIMITS}"
            yield wrong(message, "add one" if not written else "remove some", "limits", key)
    if benchmark.concurrencies and not benchmark.is_auto:
        message = "tune picks its own concurrencies, so it does not read benchmark.concurrencies"
        yield source.warning("no-effect", ("benchmark", "concurrencies"), message, "write concurrencies: auto")
    for key in ("first", "points", "fit", "screens"):
        if getattr(benchmark.auto, key) is not None:
            message = f"tune sets benchmark.auto.{key} for each of its jobs, so it does not read this one"
            yield source.warning("no-effect", ("benchmark", "auto", key), message, f"remove {key}")


def _tpot_limits(recipe: Recipe) -> dict[float | None, dict[str, str | float]]:
    limits = recipe.benchmark.limits
    found: dict[float | None, dict[str, str | float]] = {}
    for time in [limits.tpot] if isinstance(limits.tpot, str) else limits.tpot or ():
        found[round((parse_time(time) or 0) * 1000, 9)] = {"tpot": time}
    for rate in [limits.intvty] if isinstance(limits.intvty, int | float) else limits.intvty or ():
        found[1000 / rate] = {"intvty": int(rate) if rate == int(rate) else rate}
    return found or {None: {}}


def _shapes(source: Source, recipe: Recipe, tune: Tune, found: list[Diagnostic]) -> Iterator[tuple[WorkerShape, Map]]:
    """Yield each shape and its role, and add what is wrong to `found`."""
    block, written = source.document["tune"], source.document.get("roles") or Map()
    listed = {key for key in ROLE_KEYS.values() if block.get(key)}
    wanted = listed or {key for key, role in recipe.roles.items() if role.workers != 0}
    if wanted & {"prefill", "decode"}:
        wanted = wanted | {"prefill", "decode"}
    if not wanted:
        fix = "list shapes under tune.prefill and tune.decode, or under tune.agg"
        found.append(source.error("tune", ("tune",), "the recipe has neither shapes nor roles", fix))
    for role, key in ROLE_KEYS.items():
        if key not in wanted:
            continue
        base = written.get(key) or (_agg_from_decode(written) if key == "agg" else Map())
        shapes = block[key] if key in listed else {AS_WRITTEN: None}
        if len(shapes) > MOST_SHAPES:
            message = f"tune.{key} lists {len(shapes):,} shapes, and may list {MOST_SHAPES}"
            found.append(source.error("tune", ("tune", key), message, "remove some, since each costs a job"))
            continue
        for name, change in shapes.items():
            where = ("tune", key, name) if key in listed else ("roles", key)
            found += _check_shape(source, where, change or Map())
            own = getattr(tune, key).get(name)
            under = recipe.roles.get(key) or (recipe.roles.get("decode") if key == "agg" else None)  # type: ignore[call-overload]
            if gpus := (own and own.gpus) or (under and under.gpus):
                yield WorkerShape(role, name, gpus), _role(base, change or Map(), gpus, source.line(where))
            else:
                message = f"{source.spell(where)} does not say how many GPUs one worker has"
                found.append(source.error("tune", where, message, "add gpus, as in gpus: 4"))


def _check_shape(source: Source, where: tuple[str, ...], change: Map) -> Iterator[Diagnostic]:
    for key in ("workers", "nodes"):
        if change.get(key) not in (None, "colocate"):
            message = f"{source.spell((*where, key))} is set, but tune chooses the number of {key}"
            yield source.error("tune", (*where, key), message, f"remove {key} from the shape")


def _agg_from_decode(roles: Map) -> Map:
    """Return decode's settings, without those that make it half of a pair."""
    role: Map = (roles.get("decode") or Map()).copy()
    role.pop("nodes", None)
    if role.get("args"):
        args = role.branch("args")
        for flag in list(args):
            name = flag.replace("_", "-").lstrip("-")
            if name.startswith("disaggregation-") or name in ("kv-transfer-config", "cache-transceiver-config"):
                del args[flag]
    return role


def _role(base: Map, change: Map, gpus: int, line: int) -> Map:
    role = merge(base, change)
    role.pop("workers", None)
    if role.get("nodes") != "colocate":
        role.pop("nodes", None)
    if "gpus" not in role:
        role.put("gpus", gpus, Mark(line))
    return role
