"""Dynamo's worker for an engine: which release a role runs, the flags that it adds, and those that it lacks."""

import os
import re
from functools import cache, lru_cache
from typing import NamedTuple

import msgspec

from launcher.checks.flags.catalogue import Catalogue, Release, Stored
from launcher.engines.base import FlagSource, RoleConfig

_NUMBER = r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}"


class StoredWorker(Stored, frozen=True):
    """The form of `dynamo.json`, beside an engine's own catalogue. Its releases are Dynamo's."""

    #: The flags of the engine's own server that the worker does not parse.
    server_only: frozenset[str] = frozenset()


class Version(NamedTuple):
    """Dynamo's version as the recipe or the image's tag has it. It is empty if neither says."""

    text: str = ""
    #: Whether the workers are sure to run it.
    is_certain: bool = False


def version_of(role: RoleConfig) -> Version:
    recipe, dynamo = role.facts.recipe, role.facts.recipe.dynamo
    if dynamo.install and role.facts.container and (dynamo.ref or dynamo.source.pypi or dynamo.source.wheel):
        named = "" if dynamo.ref else dynamo.source.pypi or dynamo.source.wheel or ""
        return Version(named, True) if re.match(_NUMBER, named) else Version()
    if tag := re.search(rf"dynamo[/+_-]\w+-runtime[:+_-]({_NUMBER}.*?)(-cuda\d+)?(@.*|\.sqsh)?$", role.facts.image):
        return Version(tag[1])
    stated = "" if role.spec.container else recipe.identity.frameworks.get("dynamo", "")
    return Version(stated if re.match(_NUMBER, stated) else "")


def gets_default(role: RoleConfig, source: FlagSource) -> bool:
    """Whether the job is sure to install the default Dynamo. Only an engine's own images are known to have none."""
    dynamo = role.facts.recipe.dynamo
    is_named = dynamo.ref or dynamo.source.pypi or dynamo.source.wheel
    installs = role.facts.under_dynamo and dynamo.install and role.facts.container and not is_named
    is_official = source.official_image and re.search(rf"(?:^|[/#+]){source.official_image}", role.facts.image)
    return bool(installs and is_official and not role.may_be_patched)


@cache
def shipped_worker(source: FlagSource) -> Catalogue | None:
    path = os.path.join(os.path.dirname(source.path), "dynamo.json")
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return Catalogue(FlagSource("ai-dynamo", "Dynamo", path), msgspec.json.decode(file.read(), type=StoredWorker))


def worker_release(role: RoleConfig, engine: Release) -> Release | None:
    """Return the releases of Dynamo whose worker may parse the role's flags, or None if the engine's server does."""
    catalogue = shipped_worker(engine.catalogue.source) if role.runs_dynamos_worker else None
    if not catalogue:
        return None
    version, dynamo = version_of(role), role.facts.recipe.dynamo
    if (recorded := engine.catalogue.stored.dynamo_version) and not (
        version.is_certain or (dynamo.install and dynamo.ref)
    ):
        version = Version(recorded, engine.stock)
    number = re.match(rf"({_NUMBER})(\.post\d+$|$)?", version.text)
    if number and number[2] is not None and (bit := catalogue.bit_of(number[1])):
        return Release(catalogue, bit, version.text, version.is_certain)
    # A nightly build comes before the release whose number it bears.
    if number and (bits := catalogue.around_version(number[1])):
        return Release(catalogue, bits, version.text, version.is_certain, is_between=True)
    return Release(catalogue, catalogue.everything)


@lru_cache(maxsize=64)
def without_server(catalogue: Catalogue) -> Catalogue:
    """Return an engine's catalogue as Dynamo's worker has it. Fewer flags also make more abbreviations unique."""
    worker = shipped_worker(catalogue.source)
    if not (worker and isinstance(worker.stored, StoredWorker) and worker.stored.server_only):
        return catalogue
    flags = tuple(flag for flag in catalogue.stored.flags if flag.names[0] not in worker.stored.server_only)
    stored = msgspec.structs.replace(catalogue.stored, flags=flags)
    return Catalogue(catalogue.source, stored, catalogue.dynamo.values())
