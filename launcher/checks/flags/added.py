"""Checks the flags that pdctl itself puts on a worker's command line against the release that will parse them."""

from collections.abc import Iterator, Sequence

from launcher.checks.flags.catalogue import Release, bits_of, images_line, release_of, shipped
from launcher.checks.flags.dynamo import shipped_worker, worker_release
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import RoleConfig
from launcher.holes import Text
from launcher.recipe.document import Path

#: The recipe's keys whose value is passed on as a flag's.
_SET_BY: dict[str, Path] = {"request-plane": ("dynamo", "request_plane")}


def is_known_to_have(role: RoleConfig, name: str) -> bool:
    """Whether every release that the image may be has a flag.

    Records are not asked: one that a job has just written would change that job's commands at its next update.
    """
    assert role.engine.flag_source
    release = release_of(role, role.engine.flag_source, None)
    return bool(release.version) and not release.bits & ~bits_of(release.catalogue.by_name.get(name, ()))


def added_flags(role: RoleConfig, release: Release) -> Iterator[Diagnostic]:
    source, worker = release.catalogue.source, worker_release(role, release)
    dynamos = shipped_worker(source)
    for name, words in role.added.items():
        if worker and dynamos and name in dynamos.by_name:
            had = dynamos.versions(bits_of(dynamos.by_name[name]))
            key = role.source.spell(("dynamo", "source", "pypi"))
            fix = f"set {key} to a release from {had[0]} to {had[-1]}"
            yield from _judged(role, worker, name, words, _dynamos_line(role), fix)
        # The recipe's own flags are judged elsewhere, and so is the one that asks for a fork's.
        elif name not in role and (name in shipped(source).by_name or release.recorded):
            usable = (flag for flag in shipped(source).by_name.get(name, ()) if flag.status != "removed")
            had = shipped(source).versions(bits_of(usable))
            fix = f"use an image with {source.title} " + (f"{had[0]} to {had[-1]}" if had else f"that has --{name}")
            fix = f"{role.ways_without[name]}, or {fix}" if name in role.ways_without else fix
            yield from _judged(role, release, name, words, images_line(role), fix)


def _judged(
    role: RoleConfig, release: Release, name: str, words: Sequence[Text], where: Path, fix: str
) -> Iterator[Diagnostic]:
    found = [flag for flag in release.catalogue.by_name.get(name, ()) if flag.releases & release.bits]
    found = [flag for flag in found if flag.status != "removed"]
    severity: Severity = "error" if release.stock else "warning"
    if not found:
        message = f"pdctl has to give the workers --{name}, which is not a flag of {release.title}"
        yield role.source.say(severity, "unknown-flag", where, message, fix)
    elif words and isinstance(words[0], str) and all(flag.choices and words[0] not in flag.choices for flag in found):
        message = f"pdctl has to give the workers --{name} {words[0]}, which is not a choice of {release.title}"
        if name in _SET_BY:
            where, fix = _SET_BY[name], f"set {role.source.spell(_SET_BY[name])} to {' or '.join(found[-1].choices)}"
        yield role.source.say(severity, "bad-flag-value" if release.stock else "unknown-choice", where, message, fix)


def _dynamos_line(role: RoleConfig) -> Path:
    dynamo = role.facts.recipe.dynamo
    key = next((key for key in ("pypi", "wheel") if dynamo.install and getattr(dynamo.source, key)), None)
    return ("dynamo", "source", key) if key else images_line(role)
