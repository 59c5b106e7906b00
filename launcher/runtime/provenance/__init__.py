"""The record in `provenance.json`, its short form in the lock file, and the differences between two records.

    version, pdctl, rehearsal
    images         for each role: name, file, digest, fingerprint, bytes, built; or null on the host
    models         for each role that has workers: name, repo, revision, fingerprint
    versions       for each of those, and the frontend: the packages that matter most, cuda and driver
    packages       for each role that has workers: all packages
    dynamo_commit  if the job built Dynamo, with dynamo_ref for what the recipe asked for
    setup_script   file, fingerprint
    cluster        file, and settings by their dotted keys
    identity       the recipe's block of that name, by dotted keys

Whatever could not be learnt is null, and a null is never called a difference.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from launcher.plan import ROLES

PROVENANCE_VERSION = 1
#: What stands for a package or a setting that is known not to be there.
ABSENT = "none"

Record = dict[str, Any]

_LOCK = "\nlock:\n"
_PLAIN_KEY = r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z][a-z0-9_.-]*"
_NOT_LOCKED = ("packages", "identity")
#: Aliases matter only through the image and the model that they name.
_ALIASES = ("containers.", "model_paths.")


class Change(NamedTuple):
    label: str
    before: str
    after: str


def part(record: Any, *keys: str) -> dict[str, Any]:
    """Return the mapping under some keys. A file that was edited or damaged may have anything there."""
    for key in keys:
        record = record.get(key) if isinstance(record, dict) else None
    return record if isinstance(record, dict) else {}


def is_readable(record: Any) -> bool:
    """srtctl's lock files have a `lock` block too."""
    return isinstance(record, dict) and record.get("version") == PROVENANCE_VERSION and "pdctl" in record


def of_roles(values: Mapping[str, Any]) -> str | None:
    """Return the one value that roles share, or else each value with its roles."""
    roles: dict[str, list[str]] = {}
    for role, value in values.items():
        if value is not None:
            roles.setdefault(str(value), []).append(role)
    if len(roles) > 1:
        return "; ".join(f"{value} ({', '.join(own)})" for value, own in roles.items())
    return next(iter(roles), None)


def versions_in(record: Record, section: str = "versions") -> dict[str, str | None]:
    roles = {role: part(record, section, role) for role in part(record, section)}
    names = dict.fromkeys(name for own in roles.values() for name in own)
    return {name: of_roles({role: own.get(name) for role, own in roles.items()}) for name in names}


def image_fact(record: Record, key: str) -> str | None:
    """Return one field of the workers' images, or of all images in a job that has no workers."""
    roles = [role for role in part(record, "images") if role in ROLES] or list(part(record, "images"))
    return of_roles({role: part(record, "images", role).get(key) for role in roles})


def model_fact(record: Record, key: str) -> str | None:
    return of_roles({role: part(record, "models", role).get(key) for role in part(record, "models")})


def model_identity(record: Record) -> str:
    """Return what tells the workers' weights from others, whatever their folder is called, if that is known."""
    return "".join((model_fact(record, "fingerprint") or model_fact(record, "revision") or "").split())


def model_change(before: Record, after: Record) -> str | None:
    """Say how the model's files differ between two records, if they are known to."""
    found = (change for change in changes(before, after) if change.label.startswith("model "))
    return next((f"its {label.removeprefix('model ')} was {old}, and is now {new}" for label, old, new in found), None)


def changes(before: Record, after: Record) -> list[Change]:
    """Return what is known to differ, with what is most likely to matter first."""
    scripts = [part(record, "setup_script").get("fingerprint") for record in (before, after)]
    found = (
        *_of_images(before, after),
        *package_changes(before, after, "versions"),
        ("Dynamo commit", before.get("dynamo_commit"), after.get("dynamo_commit")),
        ("model revision", model_fact(before, "revision"), model_fact(after, "revision")),
        ("model fingerprint", model_fact(before, "fingerprint"), model_fact(after, "fingerprint")),
        ("setup script", scripts[0], scripts[1]),
        *_of_cluster(before, after),
        ("pdctl", before.get("pdctl"), after.get("pdctl")),
    )
    return [Change(label, str(old), str(new)) for label, old, new in found if None not in (old, new) and old != new]


def package_changes(before: Record, after: Record, section: str) -> Iterator[Change]:
    """Only roles whose packages were read on both sides count, unless the jobs share no role of workers."""
    # A role that never started has only the driver, which the survey found.
    sides = [
        {role: own for role in part(record, section) if set(own := part(record, section, role)) - {"driver"}}
        for record in (before, after)
    ]
    if not all(any(role in ROLES for role in side) for side in sides):
        return
    shared = [role for role in sides[0] if role in sides[1]]
    if any(role in ROLES for role in shared):
        sides = [{role: side[role] for role in shared} for side in sides]
    old, new = (versions_in({section: side}, section) for side in sides)
    for name in {**old, **new}:
        was, now = (side.get(name, ABSENT) for side in (old, new))
        if was and now and was != now:
            yield Change(name, was, now)


def _of_images(before: Record, after: Record) -> Iterator[tuple[str, Any, Any]]:
    others = [role for role in part(before, "images") if role not in ROLES and role in part(after, "images")]
    for key in ("digest", "fingerprint"):
        main = image_fact(before, key), image_fact(after, key)
        yield (f"image {key}", *main)
        for role in others:
            old, new = (part(record, "images", role).get(key) for record in (before, after))
            if not (str(old) in str(main[0]) and str(new) in str(main[1])):
                yield f"{role} image {key}", old, new


def _of_cluster(before: Record, after: Record) -> Iterator[tuple[str, Any, Any]]:
    if "cluster" in before and "cluster" in after:
        old, new = _settings(before), _settings(after)
        yield from ((f"cluster file {key}", old.get(key, ABSENT), new.get(key, ABSENT)) for key in {**old, **new})


def _settings(record: Record) -> dict[str, Any]:
    return {key: value for key, value in part(record, "cluster", "settings").items() if not key.startswith(_ALIASES)}


def drift(locked: Record, now: Record) -> list[str]:
    """Say what is no longer as a lock file has it. A rehearsal runs neither the image nor the model."""
    if not locked or locked.get("rehearsal") or now.get("rehearsal"):
        return []
    return [f"{label} has drifted: it was {old}, and is now {new}" for label, old, new in changes(locked, now)]


def recipe_in(lock_file: str) -> str:
    """Return a lock file's text without its `lock` block."""
    recipe, found, _ = lock_file.partition(_LOCK)
    return recipe + "\n" * bool(found)


def with_lock(lock_file: str, record: Record) -> str:
    """Return a lock file's text with the `lock` block of this record."""
    locked = {key: value for key, value in record.items() if key not in _NOT_LOCKED}
    if record.get("cluster"):
        locked["cluster"] = {**record["cluster"], "settings": _settings(record)}
    return recipe_in(lock_file).removesuffix("\n") + _LOCK + "".join(_yaml(locked, "  "))


def _yaml(mapping: Mapping[str, Any], indent: str) -> Iterator[str]:
    for key, value in mapping.items():
        name = key if re.fullmatch(_PLAIN_KEY, key) else _scalar(key)
        if value and isinstance(value, dict):
            yield f"{indent}{name}:\n"
            yield from _yaml(value, indent + "  ")
        else:
            yield f"{indent}{name}: {_scalar(value)}\n"


def _scalar(value: Any) -> str:
    """JSON is YAML, except for characters that need two escapes or are not printable."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else "?" if 0xD800 <= ord(c) < 0xE000 else f"\\U{ord(c):08x}" for c in text)


def as_json(record: Record) -> str:
    return json.dumps(record, indent=1) + "\n"


def at_digest(image: str, digest: str) -> str | None:
    """Return the name of a registry's image as of a digest. Every release of enroot takes one in the tag's place."""
    is_of_use = "sha256:" not in image and re.fullmatch("sha256:[0-9a-f]{64}", digest)
    return re.sub(r":[\w.-]+$", "", image) + f":{digest}" if is_of_use else None


def images_by_digest(record: Record) -> dict[str, str]:
    """Return the exact name of each image that the job imports itself, where the registry gave one."""
    images = (image for image in part(record, "images").values() if image and not image["file"])
    return {image["name"]: exact for image in images if (exact := at_digest(image["name"], image["digest"] or ""))}
