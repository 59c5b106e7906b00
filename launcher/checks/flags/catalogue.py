"""Catalogues of an engine's flags: those that pdctl ships, those that a site records, and which one a job gets."""

import contextlib
import os
import re
from collections.abc import Iterable
from datetime import date, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec

from launcher.engines.base import FlagSource, RoleConfig
from launcher.values import Value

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
_NIGHTLY = r"nightly(?:[-_.][\w.]+)*?[-_.](20[0-9]{2})-?([0-9]{2})-?([0-9]{2})(?![0-9A-Za-z])"
#: A release's branch is cut up to this long before it is published, so a nightly of those days may be ahead of it.
_BRANCH_TIME = timedelta(days=10)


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
    format: int = 1
    #: Of a shipped file: the day of each release, and for the quote of each `Assertion` the releases that have it.
    dates: tuple[date, ...] = ()
    assertions: dict[str, int] = {}
    #: Of a record: the state of the image's file, and the folders of the engine's code in the image.
    stamp: str = ""
    folders: tuple[str, ...] = ()


class Catalogue:
    """The flags of one or more releases of an engine."""

    def __init__(self, source: FlagSource, stored: Stored, other_dynamo: Iterable[Flag] = ()) -> None:
        self.source, self.stored = source, stored
        self.everything = (1 << len(stored.releases)) - 1
        self.dynamo = {name: flag for flag in (*stored.dynamo, *other_dynamo) for name in flag.names}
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

    def around_day(self, day: date) -> int:
        """Return the releases that a nightly build lies between, or 0 if it is older than all."""
        dates = self.stored.dates
        first, last = (sum(released < limit for released in dates) for limit in (day, day + _BRANCH_TIME))
        return self._span(first - 1, last) if first else 0

    def around_version(self, version: str) -> int:
        """Return the two releases on either side of one that has no catalogue, or 0."""
        before = sum(_numbers(release) < _numbers(version) for release in self.stored.releases)
        return self._span(before - 1, before) if 0 < before < len(self.stored.releases) else 0

    def _span(self, first: int, last: int) -> int:
        return ((2 << last) - (1 << first)) & self.everything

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


def _numbers(version: str) -> list[int]:
    return [int(part[:9]) for part in version.split(".")[:3]]


class FlagRecord(Value):
    """What an image's own parser has said."""

    catalogue: Catalogue
    #: Whether the job is sure to run the code that was asked.
    is_certain: bool


class Release(NamedTuple):
    """The releases that a role's flags are checked against. The flags of any of them pass."""

    catalogue: Catalogue
    bits: int
    #: A release, or a nightly's day. It is empty if nothing is known.
    version: str = ""
    #: The workers run this very code, so no fork or patch has added flags or choices to it.
    stock: bool = False
    recorded: bool = False
    #: The image lies between the releases, or after the last.
    is_between: bool = False

    @property
    def is_exact(self) -> bool:
        return bool(self.version) and not self.is_between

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
    return role.spec.container or role.facts.recipe.model.container


def release_of(role: RoleConfig, source: FlagSource, record: FlagRecord | None) -> Release:
    """Choose by a record of the image if there is one, else by the image's tag, else by the recipe's `identity`."""
    if record:
        return Release(record.catalogue, 1, record.catalogue.stored.releases[0], record.is_certain, recorded=True)
    recipe, catalogue = role.facts.recipe, shipped(source)
    release = _named(catalogue, role.facts.image)
    if not release and not role.spec.container:
        stated = _VERSION.fullmatch(recipe.identity.frameworks.get(source.name, ""))
        image = recipe.identity.container.image or ""
        release = _numbered(catalogue, stated[1]) if stated else _named(catalogue, image)
        release = release and release._replace(stock=False)
    if not release:
        return Release(catalogue, catalogue.everything)
    return release._replace(stock=False) if role.may_be_patched else release


def shipped_release(role: RoleConfig, source: FlagSource, record: FlagRecord | None) -> Release:
    """Return a release of the shipped catalogue. A record names one if it has that release's version and flags."""
    catalogue = shipped(source)
    if record and (version := record.catalogue.stored.releases[0]) in catalogue.stored.releases:
        bit = 1 << catalogue.stored.releases.index(version)
        if set(record.catalogue.names(1)) == set(catalogue.names(bit)):
            return Release(catalogue, bit, version, stock=record.is_certain)
    return release_of(role, source, None)


@lru_cache(maxsize=1024)
def _named(catalogue: Catalogue, image: str) -> Release | None:
    source = catalogue.source
    if source.official_image and re.search(source.official_image, image) and (dated := re.search(_NIGHTLY, image)):
        with contextlib.suppress(ValueError):
            day = date(*map(int, dated.groups()))
            bits = catalogue.around_day(day)
            return Release(catalogue, bits, f"nightly of {day}", is_between=True) if bits else None
    version, stock = _tagged(source, image)
    return _numbered(catalogue, version, stock) if version else None


def _numbered(catalogue: Catalogue, version: str, stock: bool = False) -> Release | None:
    if bit := catalogue.bit_of(version):
        return Release(catalogue, bit, version, stock)
    bits = catalogue.around_version(version)
    return Release(catalogue, bits, version, is_between=True) if bits else None


def _tagged(source: FlagSource, image: str) -> tuple[str, bool]:
    """Return the engine's version in an image's name, and whether the image is the engine's own."""
    official = re.search(rf"(?:^|[/#+]){source.official_image}[:+_-]v?(\d+\.\d+\.\d+)(.*)$", image)
    if official and source.official_image:
        plain = bool(_STOCK_SUFFIX.fullmatch(official[2]))
        return ("", False) if official[2].startswith(("rc", ".dev")) else (official[1], plain)
    # The tags of Dynamo's images are Dynamo's own versions.
    named = re.search(rf"(?:^|[/#+_-]){re.escape(source.name)}[:+_-]v(\d+\.\d+\.\d+)", image)
    return (named[1] if named and "dynamo" not in image else ""), False
