"""Renders a Plan's sbatch script."""

from __future__ import annotations

import re
import shlex
from functools import cache

import jinja2

from launcher.plan import Plan
from launcher.shipped import shipped
from launcher.submit.interpreter import choose_python
from launcher.version import __version__


def render_script(plan: Plan) -> str:
    return _template().render(plan=plan, version=__version__, choose_python=choose_python(plan.python))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("slurm")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(quote=lambda text: shlex.quote(str(text)), directive=directive)
    return environment.get_template("job.sbatch.j2")


def directive(option: object) -> str:
    """Quote `--name=value` for sbatch's own reader, which is no shell and cannot take a line end in any form."""
    name, equals, value = str(option).partition("=")
    value = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in value)
    if re.fullmatch(r"[\w%+,./:=@\[\]-]*", value):
        return name + equals + value
    return f'{name}="' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
