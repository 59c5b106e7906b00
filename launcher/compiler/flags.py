"""A block of flags that passes through to another program: read by name, and rendered as arguments."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from launcher.plan import Text
from launcher.recipe.document import Path


def flag_name(key: str) -> str:
    """`tp_size`, `--tp-size` and `tp-size` are one flag. What follows a dot is a key of the flag's value."""
    name, dot, inner = key.lstrip("-").partition(".")
    return name.replace("_", "-") + dot + inner


def as_text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, (dict, list)) else str(value)


class Flags:
    """The flags at `path` in a recipe. Ask with every spelling of one: as on a command line, the last wins."""

    def __init__(self, args: Mapping[str, Any], path: Path) -> None:
        self.args = args
        self.block = path
        #: Each flag that reaches the program, in the order in which it does, and its key in the recipe.
        self.keys = dict(sorted((flag_name(k), k) for k, v in args.items() if v is not None and v is not False))

    def find(self, *names: str) -> str | None:
        return max((name for name in names if name in self.keys), default=None)

    def get(self, *names: str, default: Any = None) -> Any:
        name = self.find(*names)
        return default if name is None else self.args[self.keys[name]]

    def integer(self, *names: str, default: int = 1) -> int:
        """Return a positive whole number; the checks report a value that is not one."""
        text = str(self.get(*names))
        return int(text) if text.isdecimal() and len(text) < 19 and int(text) > 0 else default

    def path(self, *names: str) -> Path:
        """Return where the flag is written, or where it would be."""
        name = self.find(*names)
        return self.block if name is None else (*self.block, self.keys[name])

    def render(self, resolve: Callable[[str, Path], Text], without: Iterable[str] = ()) -> list[Text]:
        """`true` is a bare flag, a list gives its items, and a mapping is JSON."""
        dropped = set(without)
        argv: list[Text] = []
        for name, key in self.keys.items():
            if name not in dropped:
                value = self.args[key]
                items = [] if value is True else value if isinstance(value, list) else [value]
                argv += [f"--{name}", *(resolve(as_text(item), (*self.block, key)) for item in items)]
        return argv


def options(pairs: Mapping[str, Text | None], unless: Flags | None = None) -> list[Text]:
    """Render the launcher's own flags, leaving out those with no value and those that the recipe sets."""
    return [
        word
        for name, value in pairs.items()
        if value is not None and not (unless and name in unless.keys)
        for word in (f"--{name}", value)
    ]


def slurm_options(*blocks: Mapping[str, str]) -> tuple[str, ...]:
    """Render sbatch or srun options. Later blocks win, and an empty value gives a bare option."""
    merged = {flag_name(key): value for block in blocks for key, value in block.items()}
    return tuple(
        f"--{key}" if value.lower() in ("", "true") else f"--{key}={value}"
        for key, value in merged.items()
        if value.lower() != "false"
    )
