"""Catalogues of an engine's flags: those that pdctl ships, those that a site records, and which one a job gets."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec

from launcher.engines.base import FlagSource, RoleConfig
from launcher.recipe.document import Path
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
#: As in `nightly-dev-20260909-0a1b2c3d`, `0.5.20.dev20260909` and `0.0.0.dev1+g0a1b2c3.d20260909`.
_DAY = r"(?:^|[-_.:+]|\.dev|\.d)(20[0-9]{2})-?([0-9]{2})-?([0-9]{2})(?![0-9A-Za-z])"
#: A version has this if it was built from a checkout with changes of its own.
_CHANGED = r"\.d20[0-9]{6}"
#: A release's branch is cut up to this long before it is published, so a nightly of those days may be ahead of it.
BRANCH_TIME = timedelta(days=10)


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
    #: Of a record: the CUDA of the image's torch, and its Dynamo. Each is empty if there is none.
    cuda: str = ""
    dynamo_version: str = ""
    #: Of a record: why Dynamo's worker cannot be imported. It is empty if it can be, and None if that is not known.
    dynamo_error: str | None = None
    #: Of a record: by the key of each command that the parser was given, why it refuses it. It is empty if it does not.
    parsed: dict[str, str] = {}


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
        first, last = (sum(released < limit for released in dates) for limit in (day, day + BRANCH_TIME))
        return self._span(first - 1, last) if first else 0

    def around_version(self, version: str) -> int:
        """Return the two releases on either side of one that has no catalogue, or 0."""
        before = sum(numbers_of(release) < numbers_of(version) for release in self.stored.releases)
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


def numbers_of(version: str) -> tuple[int, ...]:
    """A post-release, such as 0.5.5.post1, counts as 0.5.5."""
    return tuple(int(part[:9]) for part in version.split(".")[:3])


class ReleaseClaim(NamedTuple):
    """What a name says of an image's engine: its release, or the day of its build."""

    version: str = ""
    day: date | None = None
    #: Whether the name says that it is the engine's own code, with nothing added.
    is_plain: bool = False
    #: Whether the name is that of the image itself, and not the recipe's word for it.
    is_tag: bool = False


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


def images_line(role: RoleConfig) -> Path:
    return ("roles", role.name, "container") if role.spec.container else ("model", "container")


def release_of(role: RoleConfig, source: FlagSource, record: FlagRecord | None) -> Release:
    """Choose by a record of the image if there is one, else by the image's tag, else by the recipe's `identity`."""
    if record:
        return Release(record.catalogue, 1, record.catalogue.stored.releases[0], record.is_certain, recorded=True)
    catalogue = shipped(source)
    release = next(filter(None, (_claimed(catalogue, claim) for claim in claims(role, source))), None)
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


def narrowed(release: Release, role: RoleConfig) -> Release:
    """Return those of the releases that take a role's flags. A flag that none of them has says nothing."""
    bits = release.bits
    for name in role.passed:
        bits &= bits_of(flag for flag in release.catalogue.matches(name, bits) if flag.status != "removed") or bits
    return release._replace(bits=bits)


def claims(role: RoleConfig, source: FlagSource) -> Iterator[ReleaseClaim]:
    """Yield what the image's tag and the recipe's `identity` say, the surest first."""
    if tagged := _named(source, role.facts.image):
        yield tagged._replace(is_tag=True)
    if role.spec.container:
        return
    identity = role.facts.recipe.identity
    image = identity.container.image or ""
    if stated := claim_in(identity.frameworks.get(source.name, "")):
        # A build for one model has the version of the release that it began from.
        yield stated._replace(is_plain=False) if _is_special(source, role.facts.image, image) else stated
    if named := _named(source, image):
        yield named


def claim_in(version: str) -> ReleaseClaim | None:
    """Read a package's version."""
    if day := _day_in(version):
        return ReleaseClaim(day=day, is_plain=not re.search(_CHANGED, version))
    # A build that could not tell its version has this one.
    found = None if version.startswith("0.0.0") else _VERSION.fullmatch(version)
    return ReleaseClaim(found[1], is_plain=bool(re.fullmatch(r"(\+cu\d+)?", found[3] or ""))) if found else None


def _day_in(text: str) -> date | None:
    for found in re.finditer(_DAY, text):
        with contextlib.suppress(ValueError):
            return date(*map(int, found.groups()))
    return None


def _is_special(source: FlagSource, *images: str) -> bool:
    """Whether one is the engine's own image, with a tag that is neither a release's, a nightly's nor a moving one."""
    tags = (tag for image in images if (tag := _official_tag(source, image)))
    return any(not _STOCK_SUFFIX.fullmatch(re.sub(r"^(latest|dev|nightly.*|v?\d+\.\d+\.\d+)", "", tag)) for tag in tags)


def _official_tag(source: FlagSource, image: str) -> str:
    found = source.official_image and re.search(rf"(?:^|[/#+]){source.official_image}[:+_-](.*)$", image)
    return found[1] if found else ""


@lru_cache(maxsize=1024)
def _named(source: FlagSource, image: str) -> ReleaseClaim | None:
    tag = _official_tag(source, image)
    if numbered := re.fullmatch(r"v?(\d+\.\d+\.\d+)(?!\d|rc|\.dev)(.*)", tag):
        return ReleaseClaim(numbered[1], is_plain=bool(_STOCK_SUFFIX.fullmatch(numbered[2])))
    # Any other dated tag is a branch's, which may have left the main one long before.
    main = rf"{source.official_image}(?:.*[-_.:+]nightly|[-_:+](?:dev|main)[-_]|[-_:+]v?[0-9.]+(?=\.dev))"
    found = re.search(main, image) if source.official_image else None
    if found and (day := _day_in(image[found.end() :])):
        return ReleaseClaim(day=day, is_plain=True)
    # The tags of Dynamo's images are Dynamo's own versions.
    named = re.search(rf"(?:^|[/#+_-]){re.escape(source.name)}[:+_-]v(\d+\.\d+\.\d+)", image)
    return ReleaseClaim(named[1]) if named and not tag and "dynamo" not in image else None


def _claimed(catalogue: Catalogue, claim: ReleaseClaim) -> Release | None:
    if claim.day:
        bits = catalogue.around_day(claim.day)
        return Release(catalogue, bits, f"nightly of {claim.day}", is_between=True) if bits else None
    if bit := catalogue.bit_of(claim.version):
        return Release(catalogue, bit, claim.version, claim.is_plain and claim.is_tag)
    bits = catalogue.around_version(claim.version)
    return Release(catalogue, bits, claim.version, is_between=True) if bits else None
