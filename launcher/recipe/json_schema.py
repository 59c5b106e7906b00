"""The JSON Schema of recipes and cluster files, for editors. It allows what the loader does, such as `"16"` for 16."""

from typing import Any

from msgspec import inspect

from launcher.recipe import schema1
from launcher.recipe.cluster import Cluster
from launcher.recipe.meanings import meanings_of
from launcher.recipe.schema import SHORTHANDS, Recipe

Json = dict[str, Any]

_DIALECT = "http://json-schema.org/draft-07/schema#"
#: A sweep's placeholder can stand for any value.
_PLACEHOLDER = r"\{[^{}]+\}"


def cluster_schema() -> Json:
    return {"$schema": _DIALECT, "title": "pdctl cluster file", **_json_schema(inspect.type_info(Cluster))}


def recipe_schema() -> Json:
    schema_2 = _json_schema(inspect.type_info(Recipe))
    schema_2["properties"] |= {
        "sweep": {"type": ["object", "null"], "additionalProperties": {"type": "array"}},
        "lock": {},
    }
    is_schema_2 = {"required": ["schema"], "properties": {"schema": {"enum": [2, "2"]}}}
    return {
        "$schema": _DIALECT,
        "title": "pdctl recipe",
        "type": "object",
        "if": {"anyOf": [is_schema_2, {"required": ["base"], "properties": {"base": is_schema_2}}]},
        "then": _file("schema2"),
        "else": _file("schema1"),
        "definitions": {"schema2": _listing(schema_2), "schema1": _listing(_schema_1_from(schema_2))},
    }


def _listing(recipe: Json) -> Json:
    """Let `benchmark` be a list too. JSON Schema applies `items` to a list alone, and `properties` to a mapping."""
    one = recipe["properties"]["benchmark"]
    either = {**one, "type": [*one["type"], "array"], "items": one, "minItems": 1}
    return {**recipe, "properties": {**recipe["properties"], "benchmark": either}}


def _file(definition: str) -> Json:
    """A variant holds only changes, so keys are required of a plain recipe alone."""
    recipe = {"$ref": f"#/definitions/{definition}"}
    whole = {"required": ["name", "model"], "properties": {"model": {"required": ["path", "container"]}}}
    return {
        "if": {"required": ["base"]},
        "then": {"properties": {"base": recipe}, "patternProperties": {"^override_": recipe}},
        "else": {"allOf": [recipe, whole]},
    }


def _schema_1_from(schema_2: Json) -> Json:
    """Derive schema 1 from where each of its keys went."""
    top = {key: dict(value) for key, value in schema_2["properties"].items() if key not in ("roles", "engine", "tune")}
    role = schema_2["properties"]["roles"]["additionalProperties"]["properties"]
    # Keys of schema 1 borrow these types, and mean something else.
    role = {key: {word: value for word, value in kind.items() if word != "description"} for key, kind in role.items()}
    free, switch = {"type": ["object", "null"]}, _json_schema(inspect.BoolType())
    backend = {
        **schema_2["properties"]["engine"]["properties"],
        **{f"{name}_config": _block(dict.fromkeys(schema1.ROLE_NAMES.values(), free)) for name in schema1.ENGINES},
        "kv_events_config": role["kv_events"],
        "mooncake_kv_store": _block(
            {"container": role["container"], "env": role["env"], "master_extra_args": role["extra_args"]}
            | {"store_config": free}
        ),
    }
    top["backend"] = _block(backend)
    top["infra"] = _block({"etcd_nats_dedicated_node": switch, "nats_max_payload_mb": role["workers"]})
    for (block, key), home in schema1.MOVES.items():
        kind = schema_2
        for step in home:
            kind = kind["properties"][step] if "properties" in kind else kind["additionalProperties"]
        top[block]["properties"] = {**top[block]["properties"], key: role["workers"] if home[-1] == "nodes" else kind}
    for block, key in schema1.DEDICATED.items():
        top[block]["properties"] = {**top[block]["properties"], key: switch}
    return _block(top)


def _block(properties: Json) -> Json:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def _json_schema(kind: inspect.Type) -> Json:
    """Null is allowed everywhere: it leaves a key at its default, and in a variant deletes it."""
    if isinstance(kind, inspect.Metadata):
        return {**_json_schema(kind.type), **(kind.extra_json_schema or {})}
    if isinstance(kind, inspect.UnionType):
        options = [_json_schema(option) for option in kind.types if not isinstance(option, inspect.NoneType)]
        return options[0] if len(options) == 1 else {"anyOf": options}
    if isinstance(kind, inspect.StructType):
        about = {key: {"description": meaning} for key, meaning in meanings_of(kind.cls).items()}
        block = _block({f.name: _json_schema(f.type) | _default(f) | about.get(f.name, {}) for f in kind.fields})
        block["type"] += ["string"] if kind.cls in SHORTHANDS else []
        return block | ({"description": kind.cls.__doc__} if kind.cls.__doc__ else {})
    if isinstance(kind, inspect.DictType):
        names = {"propertyNames": {"enum": list(kind.key_type.values)}} if hasattr(kind.key_type, "values") else {}
        return {"type": ["object", "null"], "additionalProperties": _json_schema(kind.value_type), **names}
    if isinstance(kind, inspect.ListType):
        return {"type": ["array", "string", "null"], "items": _json_schema(kind.item_type), "pattern": _PLACEHOLDER}
    if isinstance(kind, inspect.LiteralType):
        return {"anyOf": [{"enum": [*kind.values, None]}, {"type": "string", "pattern": _PLACEHOLDER}]}
    if isinstance(kind, (inspect.IntType, inspect.FloatType)):
        bounds = {"minimum": kind.ge, "exclusiveMinimum": kind.gt, "maximum": kind.le}
        return {
            "type": ["integer" if isinstance(kind, inspect.IntType) else "number", "string", "null"],
            "pattern": f"^[-+0-9.e]+$|^inf$|{_PLACEHOLDER}",
            **{name: bound for name, bound in bounds.items() if bound is not None},
        }
    if isinstance(kind, inspect.BoolType):
        return {"type": ["boolean", "string", "null"], "pattern": f"^([Tt]rue|[Ff]alse|yes|no|on|off)$|{_PLACEHOLDER}"}
    return {"type": ["string", "number", "boolean", "null"]} if isinstance(kind, inspect.StrType) else {}


def _default(field: inspect.Field) -> Json:
    plain = isinstance(field.default, (str, int, float)) and field.default != float("inf")
    return {"default": field.default} if plain else {}
