"""The API key of the job's servers: how a tool is given it, how it is kept out of files, and what a refusal means."""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from launcher.secrets import HIDDEN
from launcher.step_io import API_KEY
from launcher.web import UNREACHABLE, fetch

_REFUSAL = re.compile(r"(?:HTTP|answered|answered \S+ with) 40[13]\b")
#: A shorter key may be a common word, so it is hidden only where it follows its name.
_UNMISTAKABLE_LENGTH = 8
# Python runs this before the tool. It then runs the image's own sitecustomize, which this one would hide.
_HOOK = """\
import os, sys

if os.path.basename(sys.argv[0]) == {tool!r}:
    sys.argv.append("--api-key=" + os.environ[{variable!r}])
sys.path.remove(os.path.dirname(__file__))
ours = sys.modules.pop(__name__)
try:
    import sitecustomize
except ImportError:
    sys.modules[__name__] = ours
"""


def advice(answer: str) -> str | None:
    """Return what to do about the key, if `answer` tells of a 401 or a 403."""
    if not _REFUSAL.search(answer):
        return None
    if os.environ.get(API_KEY):
        return f"the server refused the API key in {API_KEY}; give the router and every role the same api-key"
    return f"the server wants an API key; set api-key in the recipe's args, or {API_KEY} in benchmark.env"


def advice_from(url: str) -> str | None:
    """Return what to do about the key, if the server refuses it. A tool that fails does not always say why."""
    try:
        return advice(f"HTTP {fetch(url + '/v1/models')[0]}")
    except UNREACHABLE:
        return None


def with_advice(answer: str) -> str:
    """Return a server's `answer`, with advice if it is about the key."""
    return f"{answer} ({fix})" if (fix := advice(answer)) else answer


def without_key(data: bytes) -> bytes:
    key = os.fsencode(os.environ.get(API_KEY, ""))
    if not key or key not in data:
        return data
    if len(key) >= _UNMISTAKABLE_LENGTH:
        return data.replace(key, HIDDEN.encode())
    return re.sub(rb"((?i:api.key|bearer)\W{1,5})" + re.escape(key) + rb"(?!\w)", rb"\1" + HIDDEN.encode(), data)


def as_variable() -> dict[str, str]:
    """Return the variable from which SGLang's tools and lm-eval take the key."""
    return {"OPENAI_API_KEY": key} if (key := os.environ.get(API_KEY)) else {}


@contextlib.contextmanager
def as_flag(program: str) -> Iterator[dict[str, str]]:
    """Yield variables under which a Python program gets `--api-key`. aiperf and sgl-eval read no variable.

    The flag is added inside the program's interpreter, because any user of the node can read a command line.
    """
    if not os.environ.get(API_KEY):
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="pdctl-key-") as folder:
        hook = _HOOK.format(tool=os.path.basename(program), variable=API_KEY)
        Path(folder, "sitecustomize.py").write_text(hook, encoding="utf-8")
        yield {"PYTHONPATH": os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))}
