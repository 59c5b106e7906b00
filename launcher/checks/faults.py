"""Holds a role to `faults.yaml`: what is known to break particular releases of an engine, after it has started."""

import os
import re
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cache, cached_property

import msgspec
import yaml

from launcher.checks.assertions import meeting, shown
from launcher.checks.flags.catalogue import (
    BRANCH_TIME,
    FlagRecord,
    Release,
    ReleaseClaim,
    claim_in,
    claims,
    images_line,
    narrowed,
    numbers_of,
    shipped,
    shipped_release,
)
from launcher.checks.flags.dynamo import gets_default, version_of
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import FlagSource, RoleConfig
from launcher.recipe.document import Path
from launcher.recipe.flags import Written
from launcher.recipe.model_files import Model

_RELEASE = r"[0-9]{1,9}\.[0-9]{1,9}\.[0-9]{1,9}"
#: As in `cu129`, `cu13`, `cu13.0.1` and `cuda12.8`.
_CUDA = r"(?<![a-z])cu(?:da)?-?(1[0-9])\.?([0-9])?(?![0-9])"
#: What names a model with latent attention, or a backend for one, where the model's config cannot be read.
_MLA = r"(?i)deepseek(?!.*distill)|dsr1|dsv[34]|kimi|glm-?5|longcat|mla\b|\b[nd]sa\b"
_RELEASED = 10**9


class Fault(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A row of the table. It holds for a role if all of its conditions do. A range has both its ends, or null."""

    engine: str | tuple[str, ...]
    severity: Severity
    effect: str
    #: Each is enough by itself. `{upgrade}` is the next release, `{dynamo}` the Dynamo that was made for the image's
    #: release, and `{replacement}` the flag that has taken the place of the first term's.
    fixes: tuple[str, ...]
    source: str
    #: The terms of an `Assertion`, or several such lists of which one must hold. Then the same of the job's prefill.
    when: str | tuple[str, ...] = ""
    unless: str = ""
    prefill: str = ""
    prefill_unless: str = ""
    #: With only `days`, no release has it. With neither, all do. Without `days`, those of the releases count.
    releases: tuple[str, str | None] | None = None
    days: tuple[date, date | None] | None = None
    #: The releases of the Dynamo whose worker runs the engine.
    dynamo: tuple[str | None, str | None] | None = None
    #: Whether that worker can still be imported, so that asking the image does not settle it.
    imports: bool = False
    cuda_below: str = ""
    #: Whether a model with latent attention is free of it.
    spares_mla: bool = False

    @property
    def engines(self) -> tuple[str, ...]:
        return (self.engine,) if isinstance(self.engine, str) else self.engine

    @property
    def triggers(self) -> tuple[str, ...]:
        return (self.when,) if isinstance(self.when, str) else self.when


class FaultTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    faults: tuple[Fault, ...]
    dynamo: dict[str, dict[str, str]]
    last_with_cuda_12: dict[str, str]


@cache
def table() -> FaultTable:
    with open(os.path.join(os.path.dirname(__file__), "faults.yaml"), "rb") as file:
        return msgspec.convert(yaml.load(file, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), FaultTable)


class Image:
    """What is known of the code that a role's workers run.

    `record` is what the image itself has said, if anything, and `seen` what it said after the workers' own setup.
    """

    def __init__(
        self, role: RoleConfig, source: FlagSource, record: FlagRecord | None, seen: FlagRecord | None
    ) -> None:
        self.role, self.source, self.record, self.seen = role, source, record, seen
        self.has_tried_dynamo = bool(seen and seen.catalogue.stored.dynamo_error is not None)
        self.catalogue = shipped(source)

    @cached_property
    def release(self) -> Release:
        return shipped_release(self.role, self.source, self.record)

    @cached_property
    def claim(self) -> ReleaseClaim | None:
        recorded = self.record and claim_in(self.record.catalogue.stored.releases[0])
        if recorded and self.release.is_exact and numbers_of(self.release.version) == _numbers(recorded):
            return recorded._replace(is_plain=self.release.stock)
        if named := next(claims(self.role, self.source), None):
            return named
        if recorded:
            return recorded._replace(is_plain=False)
        runtime = rf"dynamo[/+_-]{self.source.name}-runtime[:+_-]({_RELEASE})(\.post\d+)?(-cuda\d+)?(@.*|\.sqsh)?$"
        tag = re.search(runtime, self.role.facts.image)
        version = table().dynamo.get(tag[1], {}).get(self.source.name) if tag else None
        return ReleaseClaim(version, is_plain=True) if version else None

    @property
    def title(self) -> str:
        claim, name = self.claim, self.source.title
        return f"{name} {claim.version or f'nightly of {claim.day}'}" if claim else name

    @property
    def earliest(self) -> str:
        """Its release, or the first that it may be."""
        version = self.claim and self.claim.version
        return version or self.catalogue.versions(narrowed(self.release, self.role).bits)[0]

    @property
    def where(self) -> Path:
        return images_line(self.role)

    @cached_property
    def cuda(self) -> str:
        """Such as `12.9`, or `13` if no more is known. It is empty if nothing is."""
        if self.record and self.record.catalogue.stored.cuda:
            return self.record.catalogue.stored.cuda
        identity = self.role.facts.recipe.identity
        stated = (identity.container.image or "", identity.frameworks.get(self.source.name, ""))
        names = (os.path.basename(self.role.facts.image), *(() if self.role.spec.container else stated))
        if found := next(filter(None, (re.search(_CUDA, name) for name in names)), None):
            return ".".join(filter(None, found.groups()))
        last, claim = table().last_with_cuda_12.get(self.source.name), self.claim
        is_own_image = claim and claim.is_tag and claim.is_plain and claim.version
        return "12.9" if last and is_own_image and _numbers(claim) <= numbers_of(last) else ""

    @cached_property
    def dynamo(self) -> tuple[Written, bool] | None:
        """The version of the workers' Dynamo, and whether that is sure to be the release's own code."""
        role, recipe = self.role, self.role.facts.recipe
        if not role.runs_dynamos_worker:
            return None
        if role.fits_default_dynamo and gets_default(role, self.source):
            # Few recipes come this far, and the installer's imports would slow every dry run.
            from launcher.programs.setup.install import DEFAULT_VERSION

            return Written(f"the default Dynamo {DEFAULT_VERSION}", DEFAULT_VERSION, self.where), True
        path = dynamos_line(role) or self.where
        text, is_sure = version_of(role).text, True
        if recipe.dynamo.install and recipe.dynamo.ref:
            # A commit bears the number of a release, and may have a fix that the release lacks.
            tag = re.fullmatch(rf"v({_RELEASE})", recipe.dynamo.ref)
            text, is_sure = tag[1] if tag else recipe.identity.frameworks.get("dynamo", ""), bool(tag)
        return (Written(f"Dynamo {text}", text, path), is_sure) if re.match(_RELEASE, text) else None


def dynamos_line(role: RoleConfig) -> Path | None:
    """Return the key that says which Dynamo the workers have, if one does."""
    keys = ("sha", "rev", "wheel", "pypi") if role.facts.recipe.dynamo.install else ()
    paths = (*(("dynamo", "source", key) for key in keys), ("identity", "frameworks", "dynamo"))
    return next(filter(role.source.has, paths), None)


def dynamo_fix(image: Image, failed: str = "") -> str:
    """Return how to get the newest Dynamo that was made for the image's release or an earlier one.

    `failed` is a version that the image has been seen not to import.
    """
    name, spell, dynamo = image.source.name, image.role.source.spell, image.role.facts.recipe.dynamo
    made_for = {version: engines[name] for version, engines in table().dynamo.items() if name in engines}
    older = [version for version, engine in made_for.items() if numbers_of(engine) <= numbers_of(image.earliest)]
    faults = [fault for fault in _rows(name) if fault.dynamo and _severity(fault, image)]
    sound = [v for v in (*reversed(older), *made_for) if not any(_has_dynamo(fault, v) for fault in faults)]
    steps = []
    if image.claim and not sound:
        # No Dynamo serves this release, so the image must change too.
        sound = [list(made_for)[-1]]
        steps += [fault.fixes[0] for fault in faults if _has_dynamo(fault, sound[0])][:1]
    # With a fork, or a release that is newer than the table, no version is known to be right.
    is_known = sound and (image.claim or not failed) and not failed.startswith(tuple(sound))
    version = sound[0] if is_known else f"a release that was made for the image's {image.source.title}"
    others = [("dynamo", "source", key) for key in ("sha", "rev", "wheel") if getattr(dynamo.source, key)]
    steps += [f"remove {spell(path)}" for path in others + [("dynamo", "top_of_tree")] * dynamo.top_of_tree]
    steps += [] if dynamo.install else ["set dynamo.install to true"]
    key = "dynamo.version" if image.role.facts.recipe.schema == 1 else "dynamo.source.pypi"
    return " and ".join([*steps, f"set {key} to {version}"])


def known_faults(image: Image, roles: Mapping[str, RoleConfig], model: Model | None) -> Iterator[Diagnostic]:
    role = image.role
    for fault in _rows(image.source.name):
        if fault.dynamo and image.has_tried_dynamo and not fault.imports:
            continue
        for when in fault.triggers:
            settings = meeting(role, when, fault.unless)
            if settings is None or not _holds_of_prefill(fault, roles) or (fault.spares_mla and _is_mla(role, model)):
                continue
            if (severity := _severity(fault, image)) and (said := _diagnostic(fault, image, settings, severity)):
                yield said


@cache
def _rows(engine: str) -> list[Fault]:
    return [fault for fault in table().faults if engine in fault.engines]


def _holds_of_prefill(fault: Fault, roles: Mapping[str, RoleConfig]) -> bool:
    if not (fault.prefill or fault.prefill_unless):
        return True
    return "prefill" in roles and meeting(roles["prefill"], fault.prefill, fault.prefill_unless) is not None


def _is_mla(role: RoleConfig, model: Model | None) -> bool:
    if model and model.config:
        return bool(model.shape.latent)
    recipe = role.facts.recipe
    names = (recipe.model.path, recipe.identity.model.repo, role.served_name, role.get("attention-backend"))
    return any(re.search(_MLA, str(name)) for name in names)


def _numbers(claim: ReleaseClaim | None) -> tuple[int, ...]:
    return numbers_of(claim.version) if claim and claim.version else ()


def _has_release(fault: Fault, version: str) -> bool:
    if not fault.releases:
        return not fault.days
    first, last = fault.releases
    return numbers_of(first) <= numbers_of(version) <= numbers_of(last or version)


def _has_dynamo(fault: Fault, version: str) -> bool:
    def order(text: str) -> tuple[int, ...]:
        """A nightly build comes before the release whose number it bears, and so does any other preview."""
        found = re.match(rf"({_RELEASE})(?:\.dev(20[0-9]{{6}})|(\.post\d+$|$))?", text)
        assert found
        return (*numbers_of(found[1]), int(found[2] or _RELEASED - (found[3] is None)))

    first, last = fault.dynamo or (None, None)
    return order(first or version) <= order(version) <= order(last or version)


def _severity(fault: Fault, image: Image) -> Severity | None:
    """Return None unless the image has the fault, and a warning if a patch or a fork may have mended it."""
    claim = image.claim
    if not claim:
        versions = image.catalogue.versions(narrowed(image.release, image.role).bits)
        return "warning" if all(_has_release(fault, version) for version in versions) else None
    severity = fault.severity if claim.is_plain and not image.role.may_be_patched else "warning"
    if not claim.day:
        return severity if _has_release(fault, claim.version) else None
    if fault.days:
        return severity if fault.days[0] <= claim.day <= (fault.days[1] or claim.day) else None
    if not fault.releases:
        return severity
    listed = zip(image.catalogue.versions(image.catalogue.everything), image.catalogue.stored.dates, strict=True)
    days = [day for version, day in listed if _has_release(fault, version)]
    last = days[-1] if days and fault.releases[1] else date.max
    if not (days and days[0] <= claim.day <= last):
        return None
    # The last release that has it may have been cut before the fix reached the nightly builds.
    return severity if claim.day <= last - BRANCH_TIME else "warning"


def _diagnostic(fault: Fault, image: Image, settings: list[Written], severity: Severity) -> Diagnostic | None:
    """Return None if the row's CUDA or Dynamo is not the image's. Such a row's message is the same for every role."""
    role = image.role
    if fault.cuda_below:
        # A CUDA with no minor number is below another only if all of its series are.
        if not image.cuda or numbers_of(f"{image.cuda}.99")[:2] >= numbers_of(fault.cuda_below):
            return None
        where, subject = image.where, f"the image has CUDA {image.cuda} and the GPUs are {role.facts.gpu_type}"
    elif fault.dynamo:
        if not (image.dynamo and _has_dynamo(fault, image.dynamo[0].value)):
            return None
        (dynamo, is_sure), subject = image.dynamo, f"{image.dynamo[0].key} does not work with {image.title}"
        where, severity = dynamo.path, severity if is_sure else "warning"
    else:
        where, subject = (
            settings[0].path,
            f"in {role.name}, {image.title} has a fault with {' and '.join(shown(settings))}",
        )
    message = f"{subject}: {fault.effect} ({_extent(fault)}see {fault.source})"
    fix = ", or ".join(_fix(text, fault, image, settings) for text in fault.fixes)
    return role.source.say(severity, "engine-fault", where, message, fix)


def _extent(fault: Fault) -> str:
    if not fault.releases or fault.dynamo:
        return ""
    first, last = fault.releases
    return f"in {first} and later; " if not last else "" if first == last else f"in {first} to {last}; "


def _fix(text: str, fault: Fault, image: Image, settings: list[Written]) -> str:
    catalogue, role = image.catalogue, image.role
    if text == "{dynamo}":
        return dynamo_fix(image)
    if text == "{upgrade}":
        assert fault.releases and fault.releases[1]
        versions = catalogue.versions(catalogue.everything)
        later = next(version for version in versions if numbers_of(version) > numbers_of(fault.releases[1]))
        return f"use an image of {image.source.title} {later}"
    if text == "{replacement}":
        flags = catalogue.by_name[role.usual_name(settings[0].key)]
        return f"use {[flag.instead for flag in flags if flag.instead][-1]} in place of {settings[0].key}"
    steps = (step.split() for step in text.split(" and "))
    # A step of the form `set FLAG to VALUE` is left out if the recipe has taken it.
    wanted = (step for step in steps if step[0] != "set" or str(role.get(step[1])).lower() != step[-1])
    return " and ".join(" ".join(map(role.key, step)) for step in wanted)
