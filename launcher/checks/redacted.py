"""A lock file or a stored config is not launched with REDACTED in place of a secret."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic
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
