"""A recipe's settings with their lines, as one failed process sees them, and which advice they already follow.

A fix is a list of things to do, with `; ` between them. One is left out if it says to `set NAME to VALUE` (or
`NAME=VALUE`, `NAME: VALUE`), to `remove`, `unset` or `run without` some names, or to give `both roles the same` of
them, and the recipe does so.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from launcher.values import Value, replace

_NAME = r"(?<![\w@/.])(?<!\w-)(?:[A-Z][A-Z0-9]{0,30}_\w{1,80}|[a-z][a-z0-9]{0,30}[-_.][\w.-]{0,80}\w|quantization)"
_NAMES = re.compile(_NAME)
_ASSIGNMENT = re.compile(rf"({_NAME})(?: and ({_NAME}))?(?:=|: | to )\"?([\w@/.:-]{{0,80}}\w)")
_SWITCHING_ON = re.compile(r"(?i)\b(?:enable|add|use|pass|set|try) [`'\"]?--([a-z][\w-]{1,80})[`'\"]?(?:[.,]|$| to )")
_REMOVAL = re.compile(rf"\A(?:remove|unset|run without) ({_NAME}(?:(?:, | and ){_NAME}){{0,9}})")
_CONNECTIVE = re.compile(r"\A(?:or|otherwise|and) ")
#: A path, or a word with capitals, or with a digit or an underscore after a letter.
_UNUSUAL = re.compile(r"/\w|[A-Z]{3}|[a-z][0-9_]")
#: Errors hold these whatever has gone wrong.
_LABELS = ("served-model-name", "model-path", "tokenizer-path", "model")
_PAIR = ("prefill", "decode")


class RecipeSetting(NamedTuple):
    #: Its path in schema 2, such as `roles.decode.args.page_size`; and its plain name there, such as `page-size`.
    key: str
    name: str
    #: The role, `frontend` or `benchmark`. It is empty if the setting holds for the whole job.
    owner: str
    value: str
    #: None if only the command line gave it.
    line: int | None

    @property
    def is_of_a_program(self) -> bool:
        """Whether it is a flag or a variable, which pdctl only passes on."""
        return bool(re.search(r"\.(?:args\.|extra_args\[|env\.)|\Aenvironment\.", self.key))


class Settings(Value):
    """All that a recipe sets. A flag that is false is not set."""

    file: str
    entries: tuple[RecipeSetting, ...]
    #: Whose process has failed. With none, all settings count.
    owner: str = ""

    def to_text(self) -> str:
        return json.dumps([self.file, self.entries], separators=(",", ":"))

    @staticmethod
    def from_text(text: str) -> Settings | None:
        """A Plan of an earlier release has none."""
        if not text:
            return None
        file, entries = json.loads(text)
        return Settings(file, tuple(RecipeSetting(*entry) for entry in entries))

    def of(self, owner: str) -> Settings:
        """A process that has no settings of its own, such as etcd, may have failed through anyone's."""
        is_own = owner in (*_PAIR, "agg", "frontend")
        return replace(self, owner=owner if is_own else "")

    @property
    def own(self) -> list[RecipeSetting]:
        return [one for one in self.entries if not self.owner or one.owner in ("", self.owner)]

    @property
    def are_whole(self) -> bool:
        """Whether what is not here is not set. The engine may read more from a file."""
        return not self.named(["config", "extra-llm-api-options"])

    def named(self, patterns: Iterable[str]) -> list[RecipeSetting]:
        return [one for pattern in patterns for one in self.own if fnmatchcase(one.name, pattern)]

    def mentioned_in(self, text: str) -> list[RecipeSetting]:
        return self.named(dict.fromkeys(_names_in(text)))

    def quoted_by(self, error: str) -> list[RecipeSetting]:
        """Return the flags and variables that an error names, or whose value it holds if that is no ordinary word."""
        words = set(re.findall(r"[\w/-]+", error)) | set(re.findall(r"[\w/.:-]*\w", error))
        own = [one for one in self.own if one.is_of_a_program and one.name not in _LABELS]
        named = self.mentioned_in(error)
        return [one for one in own if one in named or (one.value in words and _UNUSUAL.search(one.value))]

    def without_followed(self, fix: str) -> str:
        left = [clause for clause in fix.split("; ") if not self.follow(clause)]
        return _CONNECTIVE.sub("", "; ".join(left))

    def follow(self, clause: str) -> bool:
        clause = _CONNECTIVE.sub("", clause)
        names = list(_names_in(clause))
        if "both roles the same" in clause and names:
            values = [[{one.value for one in self.of(role).named([name])} for name in names] for role in _PAIR]
            return self.of("").are_whole and values[0] == values[1]
        if removal := _REMOVAL.match(clause):
            return self.are_whole and not self.named(_names_in(removal[1]))
        wanted = [(name, value) for *both, value in _ASSIGNMENT.findall(clause) for name in both if name]
        wanted += [(name, "true") for name in _SWITCHING_ON.findall(clause)]
        return bool(wanted) and all(self._has(plain_name(name), value) for name, value in wanted)

    def _has(self, name: str, value: str) -> bool:
        # A role's own setting beats the job's.
        found = self.named([name])
        found = [one for one in found if one.owner] or found
        return bool(found) and all(one.value.lower() == value.lower() for one in found)


def plain_name(key: str) -> str:
    """`tp_size` and `--tp-size` are one flag. A variable's name stays as it is."""
    return key if key.isupper() else key.lstrip("-").replace("_", "-")


def _names_in(text: str) -> Iterator[str]:
    return map(plain_name, _NAMES.findall(text))
