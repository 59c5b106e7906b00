"""Secrets that a job could not use: one that a stored recipe no longer has, and one that is also part of a name."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
from launcher.plan import Plan
from launcher.recipe.redacted import redacted_values, variable_at
from launcher.secrets import HIDDEN


def missing_secrets(build: Build) -> Iterator[Diagnostic]:
    source = build.source
    for path, text in redacted_values(source):
        name = setting = source.spell(path)
        # `--set` needs quotes around a key that has a dot in it.
        for key in path:
            if isinstance(key, str) and re.search(r"[.\[\]=]", key):
                setting = setting.replace(f".{key}", f'."{key}"', 1)
        option = "--set " + shlex.quote(f"{setting}=VALUE")
        if variable := variable_at(path, text):
            fix = f"run export {variable}=VALUE first, or add {option}"
        elif text.strip() == HIDDEN:
            fix = f"add {option}, or write the secret in a copy of this file"
        else:
            fix = f"write the secret in a copy of this file, or add {option} with the whole text as VALUE"
        message = f"{name} has {HIDDEN} in place of a secret, which pdctl left out when it stored this recipe"
        yield source.error("redacted", path, message, fix)


def secret_names(build: Build, plan: Plan) -> Iterator[Diagnostic]:
    """Every copy of a secret becomes a hole in the Plan, and a name, which the job records, cannot have one."""
    if not (build.source.secrets or build.site.secrets):
        return
    names = [plan.name, *(name for p in plan.processes for name in (p.name, p.role, p.stage, p.worker))]
    if not all(isinstance(name, str) for name in names):
        message = "a secret is also part of the name of the job or of one of its processes, so it cannot be hidden"
        fix = "choose another value for the secret, or remove it from the recipe and export it before you launch"
        yield build.source.error("secret", (), message, fix)
