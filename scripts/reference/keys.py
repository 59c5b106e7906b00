"""The pages of a recipe's keys and of the cluster file's. Types and defaults are read from the schema."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import NODEFAULT, Struct, inspect

from launcher.compiler import services
from launcher.compiler.telemetry import TelemetrySettings
from launcher.plugins import ENGINES, WORKLOADS
from launcher.recipe import schema
from launcher.recipe.cluster import Cluster
from launcher.recipe.meanings import meanings_of
from launcher.runtime.survey.problems import TOLERABLE
from launcher.workloads import accuracy
from launcher.workloads.base import STEP_KEYS
from scripts.reference.markdown import CHOICES, contents, link, meanings, meanings_table, names, table

_HEADINGS = ("Key", "Type", "Default", "Meaning")
#: The schema's bounds from this size on only guard against nonsense.
_UNBOUNDED = 10**7
_ENGINE_NAMES = {"vllm": "vLLM", "trtllm": "TensorRT-LLM", "mocker": "the mocker"}
_PLAIN: dict[type, str] = {inspect.StrType: "text", inspect.BoolType: "boolean", inspect.AnyType: "any"}
Row = tuple[str, str, str, str]


def _block_in(kind: inspect.Type) -> type[Struct] | None:
    """Return the block that a key holds, alone or in a list or mapping."""
    if isinstance(kind, inspect.StructType):
        return kind.cls
    inner = (getattr(kind, name, None) for name in ("type", "item_type", "value_type"))
    return next(filter(None, map(_block_in, filter(None, (*inner, *getattr(kind, "types", ()))))), None)


def _fields(block: type[Struct]) -> tuple[inspect.Field, ...]:
    return inspect.type_info(block).fields  # type: ignore[attr-defined, no-any-return]


#: The blocks that have a section of their own, and its title.
_SECTIONS = {block: field.name for field in _fields(schema.Recipe) if (block := _block_in(field.type))}
del _SECTIONS[schema.OutputBlock]


def recipe_page() -> Iterator[str]:
    yield "# Recipe keys"
    yield (
        "These are all the keys of a recipe in schema 2. An unknown key is an error, and a key that the job does not "
        'read gets a warning or a note. Those that say "Not implemented" are srtctl\'s, and get a warning. '
        "`pdctl schema` gives an editor the same keys and meanings."
    )
    yield contents(["Top level", *_SECTIONS.values(), "telemetry", "Variants", "References", "Variables"])
    yield "## Top level"
    yield table(_HEADINGS, _rows(schema.Recipe))
    for block, title in _SECTIONS.items():
        yield f"## {title}"
        yield from _OWN_LAYOUT[title]() if title in _OWN_LAYOUT else [table(_HEADINGS, _rows(block))]
    choices = meanings(CHOICES)
    yield "## telemetry"
    yield table(_HEADINGS, _rows(TelemetrySettings, about=choices["telemetry"]))
    yield "srtctl's settings for its DCGM exporter are accepted and not needed, since pdctl reads the driver itself."
    yield "## Variants"
    yield "These keys stand at the top of a file, and all but `lock` make several jobs of it."
    yield meanings_table("Key", choices["variants"])
    yield "## References"
    yield "A reference must be the whole value of a flag or variable. If a node has no such value, that is left out."
    yield meanings_table("Reference", choices["references"])
    yield "## Variables"
    yield "A `custom` benchmark and a `trainer` service get these."
    yield meanings_table("Variable", choices["variables"])


def cluster_page() -> Iterator[str]:
    yield "# Cluster file keys"
    yield (
        "The cluster file holds your site's account, paths and hardware. pdctl takes the one that `--cluster` names, "
        "or else `$SRTSLURM_CONFIG`, or else `srtslurm.yaml` in the working directory or one of the two above it. "
        "The file is optional, and so is each key. An unknown key is an error."
    )
    yield table(_HEADINGS, _rows(Cluster, page="recipe-keys.md"))
    yield f"`survey_tolerates` takes these [kinds](causes.md): {names(sorted(TOLERABLE))}."


def _engine() -> Iterator[str]:
    rows = {row[0].strip("`"): row for row in _rows(schema.EngineBlock)}
    own = {name: [rows.pop(key) for key in ENGINES.find(name).engine_keys] for name in ENGINES.built_in}
    yield table(_HEADINGS, rows.values())
    for name in filter(own.get, own):
        yield f"### For {_ENGINE_NAMES[name]}"
        if name == "mocker":
            yield "Each key becomes the mocker's flag of that name. A value in a role's `args` overrides it."
        yield table(_HEADINGS, own[name])


def _roles() -> Iterator[str]:
    yield "Each of `prefill`, `decode` and `agg` takes these keys."
    yield table(_HEADINGS, _rows(schema.Role))


def _frontend() -> Iterator[str]:
    yield meanings_table("Frontend type", meanings(CHOICES)["frontends"])
    yield table(_HEADINGS, _rows(schema.Frontend))


def _benchmark() -> Iterator[str]:
    yield f"Every type that runs a client reads {names(STEP_KEYS.split())} and `placement`, beside its own keys."
    rows = ((names(name), meaning, _read_by(name)) for name, meaning in meanings(CHOICES)["benchmarks"].items())
    yield table(("Benchmark type", "Runs", "Its own keys (and its own defaults)"), rows)
    yield table(_HEADINGS, _rows(schema.BenchmarkBlock))


def _read_by(kind: str) -> str:
    recipe = schema.Recipe("", schema.ModelBlock("", ""), benchmark=schema.BenchmarkBlock(kind))
    keys, defaults = WORKLOADS.find(kind)(recipe, None, None).reads.split(), accuracy._DEFAULTS.get(kind, {})
    return ", ".join(f"`{key}`" + (f" ({defaults[key]})" if key in defaults else "") for key in keys)


def _services() -> Iterator[str]:
    choices = meanings(CHOICES)
    rows = ((names(name), meaning, f"`{services.TYPES[name][0]}`") for name, meaning in choices["services"].items())
    yield table(("Service type", "Runs", "Starts"), rows)
    yield "Each entry of the list takes these keys."
    yield table(_HEADINGS, _rows(schema.Service))
    yield "### Options of services"
    yield meanings_table("Under `options`", choices["service options"])
    yield "### Placeholders"
    yield "Write these in braces, as in `{node_ip}`, in a service's `command`, `args`, `env` or `preamble`."
    yield meanings_table("Placeholder", choices["placeholders"])


_OWN_LAYOUT: dict[str, Callable[[], Iterator[str]]] = {
    "engine": _engine,
    "roles": _roles,
    "frontend": _frontend,
    "benchmark": _benchmark,
    "services": _services,
}


def _rows(block: type[Struct], above: str = "", page: str = "", about: Mapping[str, str] | None = None) -> list[Row]:
    """Return a row for each key. A block with no section of its own is listed in place, the first time only."""
    rows: list[Row] = []
    listed: dict[type, str] = {}
    about = meanings_of(block) if about is None else about
    for field in _fields(block):
        key, inner, kind = above + field.name, _block_in(field.type), _type(field.type)
        if inner in _SECTIONS:
            kind = kind.replace("block", link(_SECTIONS[inner], _SECTIONS[inner], page))
        elif inner in listed:
            kind = f"as `{listed[inner]}`"
        elif (block, key) == (schema.Recipe, "telemetry"):
            kind = link(key, key)
        rows.append((f"`{key}`", kind, _default(field), about.get(field.name, "")))
        if inner and inner not in (*_SECTIONS, *listed):
            listed[inner] = key
            rows += _rows(inner, f"{key}.", page)
    return rows


def _type(kind: Any) -> str:
    if isinstance(kind, inspect.Metadata):
        return "time" if "time" in (kind.extra_json_schema or {}).get("description", "") else _type(kind.type)
    if isinstance(kind, inspect.UnionType):
        return " or ".join(_type(option) for option in kind.types if not isinstance(option, inspect.NoneType))
    if isinstance(kind, inspect.LiteralType):
        return names(map(str, kind.values))
    if isinstance(kind, inspect.ListType):
        return f"list of {_type(kind.item_type)}" if _block_in(kind) else "list"
    if isinstance(kind, inspect.DictType):
        return f"mapping of {_type(kind.value_type)}" if _block_in(kind) else "mapping"
    if isinstance(kind, inspect.IntType | inspect.FloatType):
        noun = "integer" if isinstance(kind, inspect.IntType) else "number"
        if kind.ge is not None and kind.le is not None and kind.le < _UNBOUNDED:
            return f"{noun} {kind.ge:g} to {kind.le:g}"
        bounds = (("≥", kind.ge), (">", kind.gt), ("≤", kind.le), ("<", kind.lt))
        limits = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None and bound < _UNBOUNDED)
        return f"{noun} {limits}".strip()
    return "block" if isinstance(kind, inspect.StructType) else _PLAIN[type(kind)]


def _default(field: inspect.Field) -> str:
    if field.required:
        return "required"
    value = field.default if field.default_factory is NODEFAULT else field.default_factory()
    if value in (None, "", [], {}) or isinstance(value, Struct):
        return ""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value:g}`" if isinstance(value, float) else f"`{value}`"
