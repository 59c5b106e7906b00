"""Values that an engine's parser accepts, but that later crash the engine or do nothing."""

from __future__ import annotations

from collections.abc import Iterator

from launcher.diagnostics import Diagnostic
from launcher.engines.base import DP, EP, PP, TP, RoleConfig


def memory_fraction(role: RoleConfig) -> Iterator[Diagnostic]:
    name, fraction = role.memory_fraction_flag, role.memory_fraction
    if fraction is None or 0.1 <= fraction < 1:
        return
    message = f"{role.show(name)} in {role.name} is a fraction of the GPU's memory"
    usual = f"set {role.key(name)} between 0.7 and 0.95"
    if 0 < fraction <= 1:
        message += (
            ", and leaves nothing for activations" if fraction == 1 else ", and leaves most of that memory unused"
        )
        if fraction == 1 or role.fraction_holds_weights:
            yield role.source.warning("implausible-value", role.path(name), message, usual)
    else:
        fix = f"write {fraction / 100:g}" if 10 < fraction < 100 else usual
        yield role.source.error("bad-flag-value", role.path(name), f"{message}, so it must be between 0 and 1", fix)


def sizes(role: RoleConfig) -> Iterator[Diagnostic]:
    for name in (TP, PP, DP, EP, *role.count_flags):
        if name in role and (size := role.number(name)) is not None and size < 1:
            message = f"{role.show(name)} in {role.name} must be 1 or more"
            fix = f"set {role.key(name)} to 1 or more, or remove it to get the default"
            yield role.source.error("bad-flag-value", role.path(name), message, fix)
