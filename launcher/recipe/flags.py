"""A block of flags that a recipe passes to another program: read by name, and rendered as arguments."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import yaml

from launcher.holes import Joined, Ref, Text, cat
from launcher.recipe.document import Path

_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
#: No recipe can have this text.
_MARKER = f"HOLE{os.urandom(8).hex()}X"
_WHOLE = re.compile(r"0|[1-9][0-9]{0,17}")


class Written(NamedTuple):
    """A flag, a variable or a key of a settings file, as the recipe has it. `key` is the recipe's own spelling."""

    key: str
    value: Any
    path: Path


class Flags:
    """The flags at `block` in a recipe, each under its usual name however it is spelt.

    As on a command line, the last spelling wins. A flag whose value is false or null is not passed on.
    """

    #: The usual name of each flag that pdctl reads, and its other names. Their prefixes count too, as in argparse.
    spellings: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    def __init__(self, args: Mapping[str, Any], block: Path, extra: Iterable[Written] = ()) -> None:
        self.block = block
        #: Everything in the block, in the order in which the program gets it.
        self.written = [Written(key, args[key], (*block, key)) for _, key in sorted((flag_name(k), k) for k in args)]
        #: The flags that reach the program, by the names that it gets them under.
        self.passed = {flag_name(flag.key): flag for flag in self.written if _is_passed(flag)}
        self._by_name = {self.usual_name(flag.key): flag for flag in (*self.written, *extra) if _is_passed(flag)}

    @classmethod
    @lru_cache(maxsize=4096)
    def usual_name(cls, key: str) -> str:
        name = flag_name(key)
        usual_names = {spelling: usual for usual, others in cls.spellings.items() for spelling in (usual, *others)}
        if name in usual_names:
            return usual_names[name]
        longer = {usual for spelling, usual in usual_names.items() if spelling.startswith(name)}
        return longer.pop() if len(longer) == 1 and len(name) > 3 else name

    def __contains__(self, name: str) -> bool:
        return self.find(name) is not None

    def find(self, name: str) -> Written | None:
        """Return a flag. `a.b` is the key b of a, whether a is a mapping, JSON text or written with the dot."""
        found = self._by_name.get(name)
        if found or "." not in name:
            return found
        outer, _, inner = name.partition(".")
        parent = self._by_name.get(outer)
        value = as_mapping(parent.value).get(inner) if parent else None
        if parent is None or value is None:
            return None
        path = (*parent.path, inner) if isinstance(parent.value, dict) else parent.path
        return Written(f"{parent.key}.{inner}", value, path)

    def first(self, *names: str) -> Written | None:
        """Return the first of `names` that is set."""
        return next(filter(None, map(self.find, names)), None)

    def get(self, name: str, default: Any = None) -> Any:
        found = self.find(name)
        return found.value if found else default

    def on(self, name: str) -> bool:
        """Whether a switch is meant to be on. The checks report a switch that is given a value."""
        return str(self.get(name, False)).lower() not in ("false", "0", "no", "off", "none")

    def integer(self, name: str, default: int = 1) -> int:
        """Return a positive whole number. The checks report any other value."""
        found = self.find(name)
        text = str(found.value) if found else ""
        return int(text) if text.isdecimal() and len(text) < 19 and int(text) > 0 else default

    def number(self, name: str) -> float | None:
        text = str(self.get(name))
        return float(text) if re.fullmatch(r"-?[0-9]{0,18}\.?[0-9]{1,18}", text) else None

    def path(self, *names: str) -> Path:
        """Return the path of the first of `names` that is set. If none is set, return the path of the block."""
        found = self.first(*names)
        return found.path if found else self.block

    def key(self, name: str) -> str:
        """Return a flag's name as the recipe spells it, for a message."""
        found = self.find(name)
        return found.key if found else name

    def show(self, name: str) -> str:
        return f"{self.key(name)} {self.get(name)}"

    def long_name(self, name: str) -> str:
        """Return the name under which the program takes a flag after two dashes."""
        return name

    def render(self, resolve: Callable[[str, Path], Text], without: Iterable[str] = ()) -> list[Text]:
        """`true` is a bare flag, a list gives its items, and a mapping is JSON."""
        dropped = set(without)
        argv: list[Text] = []
        for name, (_, value, path) in self.passed.items():
            if name not in dropped:
                argv += [f"--{self.long_name(name)}", *(resolve(word, path) for word in words_of(value))]
        return argv


def _is_passed(flag: Written) -> bool:
    return flag.value is not None and flag.value is not False


def flag_name(key: str) -> str:
    """`tp_size`, `--tp-size` and `tp-size` are one flag. What follows a dot is a key of the flag's value."""
    name, dot, inner = key.lstrip("-").partition(".")
    return name.replace("_", "-") + dot + inner


def as_text(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, (dict, list)) else str(value)


def words_of(value: Any) -> tuple[str, ...]:
    """Return the words that follow a flag with this value on a command line."""
    return () if value is True else tuple(map(as_text, value if isinstance(value, list) else [value]))


def as_mapping(value: Any) -> dict[str, Any]:
    """Return a mapping, or the one in JSON text. Anything else gives an empty one."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def flags_in(words: list[str], path: Path) -> Iterator[Written]:
    """Read a list of arguments, such as `["--a", "1", "--b=2"]`."""
    starts = [at for at, word in enumerate(words) if re.match(r"--?[A-Za-z]", word)]
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        key, equals, value = words[start].partition("=")
        values = [value] if equals else words[start + 1 : end]
        yield Written(key.lstrip("-"), values[0] if len(values) == 1 else values or True, (*path, start))


def options(pairs: Mapping[str, Text | None], unless: Flags | None = None) -> list[Text]:
    """Render pdctl's own flags, leaving out those with no value and those that the recipe sets."""
    given = {name: value for name, value in pairs.items() if value is not None and not (unless and name in unless)}
    return [word for name, value in given.items() for word in (f"--{name}", value)]


def slurm_options(*blocks: Mapping[str, str]) -> tuple[str, ...]:
    """Render sbatch or srun options. Later blocks win, and an empty value gives a bare option."""
    merged = {flag_name(key): value for block in blocks for key, value in block.items()}
    given = {key: value for key, value in merged.items() if value.lower() != "false"}
    return tuple(f"--{key}" if value.lower() in ("", "true") else f"--{key}={value}" for key, value in given.items())


def json_text(value: Any) -> Text:
    return _serialised(value, lambda plain: json.dumps(plain, indent=2) + "\n")


def yaml_text(value: Any) -> Text:
    return _serialised(value, lambda plain: yaml.dump(plain, Dumper=_DUMPER, sort_keys=False, width=10**6))


def _serialised(value: Any, dump: Callable[[Any], str]) -> Text:
    """Serialise `value` with a marker for each hole, then put the holes back. Their text needs no escaping."""
    holes: list[Text] = []

    def plain(item: Any) -> Any:
        if isinstance(item, (Ref, Joined)):
            holes.append(item)
            return f"{_MARKER}{len(holes) - 1}{_MARKER}"
        if isinstance(item, dict):
            # The loader reads every key as text, and TensorRT-LLM has tables keyed by batch size.
            return {int(k) if _WHOLE.fullmatch(str(k)) else k: plain(v) for k, v in item.items()}
        return [plain(inner) for inner in item] if isinstance(item, list) else item

    pieces = re.split(f'"?{_MARKER}([0-9]+){_MARKER}"?', dump(plain(value)))
    return cat(*(cat('"', holes[int(piece)], '"') if n % 2 else piece for n, piece in enumerate(pieces)))
