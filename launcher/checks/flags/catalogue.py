"""Catalogues of an engine's flags: those that pdctl ships, those that a site records, and which one a job gets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

import msgspec

from launcher.engines.base import FlagSource, RoleConfig

#: The catalogue of each frontend type that has one.
ROUTERS = {
    frontend: FlagSource(name, title, os.path.join(os.path.dirname(__file__), f"{name}.json"))
    for frontend, name, title in (
        ("dynamo", "ai-dynamo", "Dynamo's frontend"),
        ("sglang-router", "sglang-router", "sglang-router"),
    )
}

_STOCK_SUFFIX = re.compile(
    r"(\.post\d+)?([-_](cu\d+|runtime|amd64|arm64|aarch64|x86_64|ubuntu\d+))*(@sha256:\w+)?(\.sqsh)?"
)
_VERSION = re.compile(r"v?(\d+\.\d+\.\d+)(\.post\d+)?(\+.*)?")


class Flag(msgspec.Struct, frozen=True):
    names: tuple[str, ...]
    #: argparse's `nargs`.
    values: int | str
    type: str = "text"
    choices: tuple[str, ...] = ()
    status: str = "active"
    instead: str = ""
    #: Bit n is set if release n of its file has it.
    releases: int = msgspec.field(default=1, name="in")


class Stored(msgspec.Struct, frozen=True):
    """The form of a shipped file, and of a record, which has one release."""

    releases: tuple[str, ...]
    flags: tuple[Flag, ...]
    dynamo: tuple[Flag, ...] = ()
    variables: tuple[str, ...] = ()


class Catalogue:
    """The flags of one or more releases of an engine."""

    def __init__(self, source: FlagSource, stored: Stored) -> None:
        self.source, self.stored = source, stored
        self.everything = (1 << len(stored.releases)) - 1
        self.dynamo = {name: flag for flag in stored.dynamo for name in flag.names}
        self.by_name: dict[str, list[Flag]] = {}
        for flag in stored.flags:
            for name in flag.names:
                self.by_name.setdefault(name, []).append(flag)
        self._matches: dict[tuple[str, int], tuple[Flag, ...]] = {}

    def bit_of(self, version: str) -> int:
        """Return the bit of a release, or 0. A post-release, such as 0.5.5.post1, counts as 0.5.5."""
        return sum(1 << n for n, release in enumerate(self.stored.releases) if release.split(".post")[0] == version)

    def versions(self, bits: int) -> list[str]:
        return [release.split(".post")[0] for n, release in enumerate(self.stored.releases) if bits >> n & 1]

    def starting(self, prefix: str, bits: int) -> list[Flag]:
        return [f for f in self.stored.flags if f.releases & bits and any(n.startswith(prefix) for n in f.names)]

    def matches(self, name: str, bits: int) -> tuple[Flag, ...]:
        """Return what `name` means in the releases `bits`: the flag of that name, or the only one that starts so."""
        if (name, bits) not in self._matches:
            found = [flag for flag in self.by_name.get(name, ()) if flag.releases & bits]
            if not found:
                longer = self.starting(name, bits)
                found = [f for f in longer if f.releases & bits & ~bits_of(o for o in longer if o is not f)]
            self._matches[name, bits] = tuple(found)
        return self._matches[name, bits]

    def names(self, bits: int) -> list[str]:
        flags = [flag for flag in self.stored.flags if flag.releases & bits and flag.status != "removed"]
        return [name for flag in flags for name in flag.names]

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(self.stored.variables)


class Release(NamedTuple):
    """The release that a role's flags are checked against. If `version` is empty, any release's flags pass."""

    catalogue: Catalogue
    bits: int
    version: str = ""
    #: The image is the engine's own, so no fork has added choices to it.
    stock: bool = False
    recorded: bool = False

    @property
    def title(self) -> str:
        name = f"{self.catalogue.source.title} {self.version}".strip()
        return f"the recorded {name}" if self.recorded else name


def bits_of(flags: Iterable[Flag]) -> int:
    bits = 0
    for flag in flags:
        bits |= flag.releases
    return bits


@cache
def shipped(source: FlagSource) -> Catalogue:
    with open(source.path, "rb") as file:
        return Catalogue(source, msgspec.json.decode(file.read(), type=Stored))


def image_of(role: RoleConfig) -> str:
    return role.spec.container or role.build.recipe.model.container


def release_of(role: RoleConfig, source: FlagSource, recorded: Catalogue | None) -> Release:
    """Choose by a record of the image if there is one, else by the image's tag, else by the recipe's `identity`."""
    if recorded:
        return Release(recorded, 1, recorded.stored.releases[0], stock=True, recorded=True)
    recipe, catalogue = role.build.recipe, shipped(source)
    version, stock = _tagged(source, role.build.site.image(image_of(role)) or "")
    if not version and not role.spec.container:
        stated = _VERSION.fullmatch(recipe.identity.frameworks.get(source.name, ""))
        version = stated[1] if stated else _tagged(source, recipe.identity.container.image or "")[0]
    bit = catalogue.bit_of(version)
    # A setup script may patch the engine, or install another.
    stock = stock and not recipe.setup_script
    return Release(catalogue, bit, version, stock) if bit else Release(catalogue, catalogue.everything)


def _tagged(source: FlagSource, image: str) -> tuple[str, bool]:
    """Return the engine's version in an image's name, and whether the image is the engine's own."""
    official = re.search(rf"(?:^|[/#+]){source.official_image}[:+_-]v?(\d+\.\d+\.\d+)(.*)$", image)
    if official and source.official_image:
        plain = bool(_STOCK_SUFFIX.fullmatch(official[2]))
        return ("", False) if official[2].startswith(("rc", ".dev")) else (official[1], plain)
    # The tags of Dynamo's images are Dynamo's own versions.
    named = re.search(rf"(?:^|[/#+_-]){re.escape(source.name)}[:+_-]v(\d+\.\d+\.\d+)", image)
    return (named[1] if named and "dynamo" not in image else ""), False
