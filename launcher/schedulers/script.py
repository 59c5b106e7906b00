"""The shell that starts pdctl on a node: a Plan's sbatch script, and the choice of a Python there."""

import re
import shlex
from collections.abc import Callable
from functools import cache

from launcher.files import shipped
from launcher.plan import Plan
from launcher.version import __version__

#: Older distributions keep a newer Python beside their `python3`, under names like these.
_VERSIONED = " ".join(f"python3.{minor}" for minor in range(14, 8, -1))
_CHOOSE = """\
python=
for candidate in {candidates}; do
  if "$candidate" -c 'import json, sys; sys.exit(sys.version_info < (3, 9))' </dev/null >/dev/null 2>&1; then
    python=$candidate
    break
  fi
done
if [ -z "$python" ]; then
  echo "pdctl: $HOSTNAME has no Python 3.9 or newer that runs; tried "{wanted}". Set python in the cluster file." >&2
  exit 1
fi"""


def render_script(plan: Plan) -> str:
    return _renderer()(plan=plan, version=__version__, choose_python=choose_python(plan.job.python))


@cache
def _renderer() -> Callable[..., str]:
    import jinja2

    loader, strict = jinja2.FileSystemLoader(shipped("slurm")), jinja2.StrictUndefined
    environment = jinja2.Environment(loader=loader, undefined=strict, trim_blocks=True, keep_trailing_newline=True)
    environment.filters.update(quote=lambda text: shlex.quote(str(text)), directive=directive)
    return environment.get_template("job.sbatch.j2").render


def directive(option: object) -> str:
    """Quote `--name=value` for sbatch's own reader, which is no shell and cannot take a line end in any form."""
    name, equals, value = str(option).partition("=")
    value = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in value)
    if re.fullmatch(r"[\w%+,./:=@\[\]-]*", value):
        return name + equals + value
    return f'{name}="' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


def choose_python(wanted: str) -> str:
    """Return bash that sets `$python`, or exits with a message. `wanted` is the cluster file's name or path.

    A job inherits the submitter's PATH. Its first `python3` may be too old, or built for the login node's
    processor, as an x86 conda is beside aarch64 trays. So the node tries each in turn.
    """
    names = f"python3 {_VERSIONED}" if wanted == "python3" else shlex.quote(wanted)
    found = f'$(PATH="$PATH:/usr/bin:/usr/local/bin"; type -aP -- {names})'
    # A folder's name may have spaces, so the list is split at line ends only.
    script = _CHOOSE.format(candidates=found, wanted=shlex.quote(wanted))
    return f"IFS=$'\\n'\n{script}\nunset IFS"


def python_command(wanted: str) -> tuple[str, ...]:
    """Return the start of a command that runs a node's Python with the words that follow."""
    return ("bash", "-c", f'{choose_python(wanted)}\nexec "$python" "$@"', "pdctl")
