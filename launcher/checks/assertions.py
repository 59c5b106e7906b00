"""Holds a role to its engine's table of `Assertion`s, in the releases that the image may be."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from launcher.checks.flags.catalogue import Catalogue, Release, narrowed
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import Assertion, RoleConfig
from launcher.recipe.flags import Written

_TERM = re.compile(r"([@\w.-]+)(?:(!=|=|>|~)(\S+))?")
_OFF = ("false", "0", "no", "off", "none", "")
#: The releases that a nightly build may lie between. A recipe whose flags leave no more has said as much as a date.
_FEW_RELEASES = 3
#: Settings that a fix does not offer to change.
_GIVEN = ("role", "gpu_type", "frontend.type")


class Term(NamedTuple):
    name: str
    operator: str
    operand: str

    def met_by(self, role: RoleConfig) -> list[Written]:
        """Return the settings that make it true, or nothing."""
        found = role.setting(self.name)
        if found is None:
            return []
        value, choices = str(found.value), self.operand.split("|")
        if self.operator == ">":
            is_literal = self.operand.isdecimal()
            other = None if is_literal else role.setting(self.operand)
            left, right = _whole(value), _whole(self.operand if is_literal else other and other.value)
            return [found, *filter(None, [other])] if left > right > 0 else []
        verdicts = {
            "": value.lower() not in _OFF,
            "=": value in choices,
            "!=": value not in choices,
            "~": self.operand in value,
        }
        return [found] if verdicts[self.operator] else []

    def __str__(self) -> str:
        wording = {"": "", "=": " to {}", ">": " above {}"}[self.operator]
        return self.name.lstrip("@") + wording.format(self.operand.replace("|", " or "))


def _whole(value: object) -> int:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,18}", str(value)) else 0


@cache
def terms_of(text: str) -> tuple[Term, ...]:
    """Raises ValueError."""
    matches = [_TERM.fullmatch(word) for word in text.split()]
    if not all(matches):
        raise ValueError(f"not a list of terms: {text}")
    return tuple(Term(*match.groups("")) for match in matches if match)


def broken(role: RoleConfig, release: Release | None) -> Iterator[Diagnostic]:
    """`release` is of the shipped catalogue, if the engine has one."""
    for assertion in role.engine.assertions:
        settings = meeting(role, assertion.when, assertion.unless)
        if settings and (verdict := _verdict(role, assertion, release)):
            severity, who = verdict
            message, fix = _explained(role, assertion, settings, who, release)
            yield role.source.say(severity, "conflicting-flags", settings[0].path, message, assertion.fix or fix)


def meeting(role: RoleConfig, when: str, unless: str) -> list[Written] | None:
    """Return the settings that make all the terms of `when` true, or None if one is false or one of `unless` true."""
    settings: list[Written] = []
    for term in terms_of(when):
        if not (met := term.met_by(role)):
            return None
        settings += met
    # What is missing may be in a file that only the engine reads, or be written as a prefix, which argparse takes.
    others = role.passed.keys() - {term.name for term in terms_of(when)}
    for term in terms_of(unless):
        is_shortened = any(term.name.startswith(name) and "-" in name for name in others)
        if role.has_settings_file or term.met_by(role) or (is_shortened and not role.setting(term.name)):
            return None
    return settings


def shown(settings: list[Written]) -> list[str]:
    texts = [s.key if s.value is True or isinstance(s.value, dict) else f"{s.key}: {s.value}" for s in settings]
    return [text[:120] for text in texts if not text.startswith("role: ")]


def releases_with(assertion: Assertion, catalogue: Catalogue) -> int | None:
    """Return the bits of the releases that make an assertion, or None if the catalogue is older than the row."""
    quoting = catalogue.stored.assertions.get(assertion.quote)
    from_first, to_last = -(catalogue.bit_of(assertion.since) or 1), 2 * catalogue.bit_of(assertion.until) - 1
    return quoting and quoting & from_first & to_last


def _verdict(role: RoleConfig, assertion: Assertion, release: Release | None) -> tuple[Severity, str] | None:
    """Return how sure it is that the image has the assertion and who makes it, or None if the image has not."""
    if assertion.by:
        return assertion.severity, f"{assertion.by} refuses"
    assert release is not None
    catalogue = release.catalogue
    having = releases_with(assertion, catalogue)
    if having is None:
        return "warning", f"some releases of {catalogue.source.title} refuse"
    bits = narrowed(release, role).bits
    if not having & bits:
        return None
    if having == catalogue.everything and not role.may_be_patched:
        return "error", f"{release.title} refuses"
    if release.is_exact:
        return "error" if release.stock else "warning", f"{release.title} refuses"
    versions = catalogue.versions(having)
    span = " to ".join(dict.fromkeys((versions[0], versions[-1])))
    # Whoever writes the flags of the latest releases has most likely tried them on the latest.
    is_lifted = bits.bit_count() <= _FEW_RELEASES and (having & bits).bit_length() < bits.bit_length()
    return "note" if is_lifted else "warning", f"{catalogue.source.title} {span}, which the image may be, refuses"


def _explained(
    role: RoleConfig, assertion: Assertion, settings: list[Written], who: str, release: Release | None
) -> tuple[str, str]:
    def is_offered(term: Term) -> bool:
        name = term.name.partition(".")[0]
        return not (release and name.islower()) or bool(release.catalogue.matches(name, release.bits))

    first, *others = shown(settings)
    needs = [term._replace(name=role.key(term.name)) for term in terms_of(assertion.unless) if is_offered(term)]
    message = f"in {role.name}, {who} {first}"
    message += f" together with {' and '.join(others)}" if others else ""
    message += f" without {' or '.join(map(str, needs)).replace(' to ', ': ')}" if needs else ""
    message += f": {assertion.why}" if assertion.why else ""
    if needs:
        return message, ", or ".join([*(_setting(role, term) for term in needs), f"remove {settings[0].key}"])
    return message, f"change or remove {' or '.join(dict.fromkeys(s.key for s in settings if s.key not in _GIVEN))}"


def _setting(role: RoleConfig, term: Term) -> str:
    """Say how to make a term true, with whatever that needs in its turn."""
    rows = (row for row in role.engine.assertions if row.when == term.name and row.unless)
    lacking = (terms_of(row.unless)[0] for row in rows if meeting(role, "", row.unless) is not None)
    return " and ".join([f"set {term}", *(_setting(role, other) for other in lacking)])
