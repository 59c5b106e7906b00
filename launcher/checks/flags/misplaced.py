"""Settings in the wrong place: another engine's name for a flag, or a key of the recipe indented among the flags."""

from __future__ import annotations

from launcher.diagnostics import Diagnostic
from launcher.engines.base import Engine, RoleConfig
from launcher.engines.registry import built_in_engines
from launcher.recipe.flags import Written
from launcher.recipe.schema import Recipe, Role

_ROLES = ("prefill", "decode", "agg", "aggregated")
_SCHEMA_1 = tuple(f"{role}_{key}" for role in _ROLES for key in ("environment", "nodes", "workers"))


def equivalent(engine: Engine, name: str) -> str | None:
    """Return what `engine` calls a setting that another engine calls `name`."""
    for setting, own in engine.setting_names.items():
        if any(other.setting_names.get(setting, "").replace("_", "-") == name for other in built_in_engines()):
            return own if own != name else None
    return None


def misplaced(role: RoleConfig, setting: Written) -> Diagnostic | None:
    """Return an error if a key among a role's flags is one of the recipe's own."""
    key = setting.key
    if key in _ROLES or key in _SCHEMA_1:
        home = "at an outer level"
    elif key in Role.__struct_fields__ and role.build.recipe.schema == 2:
        home = f"directly under roles.{role.name}"
    elif key == "env":
        home = f"in backend.{'aggregated' if role.name == 'agg' else role.name}_environment"
    elif key in Recipe.__struct_fields__:
        home = "at the top level"
    else:
        return None
    message = (
        f"{key} is a key of the recipe, but is written among the engine's flags in {role.source.spell(role.block)}"
    )
    return role.source.error("unknown-key", setting.path, message, f"{key} belongs {home}; check its indentation")
