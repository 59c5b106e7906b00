"""Holds a recipe's `identity` block against a job's record. Only what is certainly something else is reported.

People write image tags, commits and words such as `nightly` where a version belongs, and those contradict nothing.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from launcher.plan import ROLES
from launcher.runtime.provenance import Record, part
from launcher.runtime.survey.packages import canonical

#: The packages that a framework's usual name stands for.
_PACKAGES = {"dynamo": "ai-dynamo", "trtllm": "tensorrt-llm", "mooncake": "mooncake-transfer-engine(-.*)?"}
_VERSION = re.compile(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})*)((?:[-_.]?(?:a|b|rc|post|dev)[-_.]?[0-9]{1,20})*)(?:\+(.+))?")
_SHORT_COMMIT = "[0-9a-f]{7,40}"
_IMAGE = re.compile(r"^([^:@]+)(?::(?!sha256:)([^@]+))?(?:[:@](sha256:[0-9a-f]+))?")
#: A file, a variable, or a bare word, which is an alias.
_NOT_OF_A_REGISTRY = r"[/.$].*|.*\.(sqsh|sqfs|squashfs)|[^/:#]*"


class Mismatch(NamedTuple):
    key: str
    stated: str
    found: str

    def __str__(self) -> str:
        return f"identity.{self.key} is {self.stated}, but the job has {self.found}"


def mismatches(record: Record) -> Iterator[Mismatch]:
    """Roles may differ, and the block has one value for each key. So it is enough if one role agrees."""
    for key, stated in part(record, "identity").items() if not record.get("rehearsal") else ():
        found, differs = _found(record, key, stated)
        if found and all(value and differs(stated, value) for value in found):
            yield Mismatch(key, stated, " and ".join(dict.fromkeys(map(str, found))))


def pattern_of(framework: str) -> str:
    """Return the pattern for the packages that a key of `identity.frameworks` means."""
    return _PACKAGES.get(canonical(framework), re.escape(canonical(framework)))


def _found(record: Record, key: str, stated: str) -> tuple[list[str | None], Callable[[str, str], bool]]:
    def each(section: str, field: str) -> list[str | None]:
        return [part(record, section, role).get(field) for role in part(record, section) if role in ROLES]

    if key == "model.repo":
        return each("models", "repo"), lambda one, other: one.lower() != other.lower()
    if key == "model.revision":
        return each("models", "revision"), _is_other_commit
    if key == "container.image":
        return each("images", "name"), is_other_image
    pattern = pattern_of(key.removeprefix("frameworks."))
    if re.fullmatch(pattern, "ai-dynamo") and re.fullmatch(_SHORT_COMMIT, stated) and record.get("dynamo_commit"):
        return [record["dynamo_commit"]], _is_other_commit
    roles = (part(record, "versions", role) for role in part(record, "versions"))
    return [version for own in roles for name, version in own.items() if re.fullmatch(pattern, name)], is_other_version


def _is_other_commit(stated: str, found: str) -> bool:
    stated = stated.lower()
    return bool(re.fullmatch(_SHORT_COMMIT, stated)) and not (found.startswith(stated) or stated.startswith(found))


def is_other_image(stated: str, found: str) -> bool:
    """A file does not say what it was imported from, and a site's mirror has another host and folder."""
    one, other = (_IMAGE.fullmatch(re.split("[/#]", name)[-1]) for name in (stated, found))
    if not (one and other) or any(re.fullmatch(_NOT_OF_A_REGISTRY, name) for name in (stated, found)):
        return False
    if one[3] and other[3]:
        return one[3] != other[3]
    return one[1] != other[1] or bool(one[2] and other[2] and one[2] != other[2])


def is_other_version(stated: str, found: str) -> bool:
    """What `stated` leaves out may be anything: `0.19` agrees with `0.19.0+cu130`."""
    one, other = _VERSION.fullmatch(stated.strip().lower()), _VERSION.fullmatch(found.lower())
    # A commit may have only digits.
    if not (one and other) or re.fullmatch(_SHORT_COMMIT, stated):
        return False
    ours, theirs = ([int(number) for number in match[1].split(".")] for match in (one, other))
    stages = [dict(re.findall(r"([a-z]+)[-_.]?0*([0-9]+)", match[2])) for match in (one, other)]
    # A build from a checkout with no tags calls itself 0.0.0 or 0.1.dev, whichever release it is.
    if theirs in ([0, 0, 0], [0, 1]) and ours != theirs:
        return False
    if ours != (theirs + [0] * len(ours))[: len(ours)]:
        return True
    # An image's tag may have a `post`, or a `dev` with a serial number, that its package has not.
    for stage, number in stages[0].items():
        is_of_a_tag = stage == "post" or (stage == "dev" and len(number) < 3)
        if number != stages[1].get(stage) and not (is_of_a_tag and len(stages[1].get(stage, "")) != len(number)):
            return True
    return bool(one[3] and other[3]) and not (one[3].startswith(other[3]) or other[3].startswith(one[3]))
