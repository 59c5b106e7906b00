"""Checks: one small function per rule, from a compiled topology to diagnostics. A new rule is one entry here."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from launcher.checks import unhonoured
from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.plan import Plan

Rule = Callable[[Build, Plan], Iterable[Diagnostic]]

RULES: tuple[Rule, ...] = (unhonoured.recipe_keys, unhonoured.cluster_keys)


def check(b: Build, plan: Plan) -> list[Diagnostic]:
    return [diagnostic for rule in RULES for diagnostic in rule(b, plan)]
