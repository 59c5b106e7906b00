"""Reads what each key of a block means from the `#:` comment above it. As comments, they cost pdctl's start nothing."""

import inspect
import re
from functools import cache

_COMMENTED_KEY = re.compile(r"((?:^    #: .*\n)+)    (\w+):", re.MULTILINE)


@cache
def meanings_of(block: type) -> dict[str, str]:
    try:
        source = inspect.getsource(block)
    except OSError:  # pdctl was installed as bytecode alone.
        return {}
    return {key: " ".join(lines.replace("    #: ", "").split()) for lines, key in _COMMENTED_KEY.findall(source)}
