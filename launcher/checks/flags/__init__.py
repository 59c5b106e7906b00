"""Checks an engine's flags against a catalogue of its release: names, values, and two spellings of one flag."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from launcher.checks.flags.added import added_flags
from launcher.checks.flags.catalogue import ROUTERS, Flag, Release, bits_of, image_of, shipped
from launcher.checks.flags.dynamo import without_server, worker_release
from launcher.compiler.build import Build
from launcher.diagnostics import Diagnostic, Severity, choose_from, nearest
from launcher.engines.base import DP, EP, PP, TP, Engine, RoleConfig, built_in_engines
from launcher.recipe.flags import Written, flag_name, words_of
from launcher.recipe.schema import Recipe, Role

#: Flags that the parser takes as text, and that the engine reads as JSON later.
_JSON_TEXT = ("json-model-override-args", "model-loader-extra-config", "kv-events-config")
_RECORD = "if the image is a fork that accepts it, run pdctl record-flags on the image"
_ROLES = ("prefill", "decode", "agg", "aggregated")
_SCHEMA_1 = tuple(f"{role}_{key}" for role in _ROLES for key in ("environment", "nodes", "workers"))


class FlagFinding(NamedTuple):
    """`{key}` in the message stands for the flag as the recipe names it."""

    severity: Severity
    code: str
    message: str
    fix: str


def unknown_release(role: RoleConfig, release: Release) -> Iterator[Diagnostic]:
    if not release.is_exact and role.written and role.worker == role.facts.workers[0]:
        versions = release.catalogue.versions(release.bits)
        fix = f"run pdctl record-flags --engine {role.engine.name} {image_of(role)}"
        if release.is_between:
            message = f"pdctl has no catalogue of {release.title}, so it accepts the flags of {' and '.join(versions)}"
        else:
            message = f"the image's {release.title} release is not known, "
            message += f"so pdctl accepts the flags of every release from {versions[0]} to {versions[-1]}"
            fix = f"set identity.frameworks.{role.engine.name} to the release, or {fix}"
        yield role.source.note("engine-version", ("model", "container"), message, fix)


def flags(role: RoleConfig, release: Release) -> Iterator[Diagnostic]:
    dynamo, install = role.facts.under_dynamo, role.facts.recipe.dynamo
    # No catalogue has the flags of a Dynamo that is not a release.
    is_open = dynamo and install.install and (install.ref or install.source.wheel)
    worker = worker_release(role, release)
    parsed = release._replace(catalogue=without_server(release.catalogue)) if worker else release
    for setting in role.written:
        value = setting.value
        if value is None or value is False:
            continue
        finding = _judge(role.engine, parsed, dynamo, setting.key, words_of(value))
        finding = _in_worker(release, worker, setting.key, finding) if worker else finding
        if finding and finding.code == "unknown-flag" and (elsewhere := misplaced(role, setting)):
            yield elsewhere
        elif finding:
            if is_open and finding.code == "unknown-flag" and not release.catalogue.stored.folders:
                finding = finding._replace(severity="warning")
            message = finding.message.replace("{key}", f"{setting.key} in {role.name}", 1)
            yield role.source.say(finding.severity, finding.code, setting.path, message, finding.fix)
    yield from added_flags(role, release)


@lru_cache(maxsize=16384)
def _in_worker(release: Release, worker: Release, key: str, otherwise: FlagFinding | None) -> FlagFinding | None:
    """Judge again for Dynamo's worker, which has flags of its own by its release, and lacks the engine's server's."""
    name, own = flag_name(key).partition(".")[0], worker.catalogue.names(worker.bits)
    is_unknown = otherwise and otherwise.code in ("unknown-flag", "removed-flag")
    if name in own:
        return None if is_unknown else otherwise
    if without_server(release.catalogue).matches(name, release.bits):
        return otherwise
    if found := release.catalogue.matches(name, release.bits):
        title, instead = release.catalogue.source.title, f"dyn-{found[0].names[0]}"
        message = f"{{key}} is a flag of {title}'s own server, but the workers run Dynamo's, which exits on it"
        fix = f"use {instead}" if instead in own else f"remove {key}, or use another frontend.type than dynamo"
        return FlagFinding("error", "unknown-flag", message, fix)
    is_recorded = any(name in flag.names for flag in release.catalogue.stored.dynamo) and release.recorded
    if is_unknown or is_recorded or name not in worker.catalogue.by_name:
        return otherwise
    had = worker.catalogue.versions(bits_of(worker.catalogue.by_name[name]))
    fix = f"remove {key}, or use a release of Dynamo from {had[0]} to {had[-1]}"
    severity: Severity = "error" if worker.stock and worker.is_exact else "warning"
    return FlagFinding(severity, "unknown-flag", f"{{key}} is not a flag of {worker.title}", fix)


def router_flags(build: Build) -> Iterator[Diagnostic]:
    """The router's release is never known, so only a near miss of a flag's name is reported."""
    if build.recipe.frontend.type not in ROUTERS or not build.recipe.frontend.args:
        return
    catalogue = shipped(ROUTERS[build.recipe.frontend.type])
    release = Release(catalogue, catalogue.everything)
    for key, value in build.recipe.frontend.args.items():
        path, name = ("frontend", "args", key), key.lstrip("-")
        if value is None or value is False:
            continue
        if found := catalogue.matches(name, release.bits):
            if bad := _bad_value(release, found, name, words_of(value)):
                message = bad.message.replace("{key}", f"frontend.args.{key}", 1)
                yield build.source.say(bad.severity, bad.code, path, message, bad.fix.replace(f" ({_RECORD})", ""))
        elif close := nearest(name, catalogue.by_name, 0.9):
            message = f"frontend.args.{key} is not a flag of {release.title}"
            yield build.source.warning("unknown-flag", path, message, f"did you mean {close}?")


def spelt_twice(role: RoleConfig, release: Release) -> Iterator[Diagnostic]:
    seen: dict[str, Written] = {}
    for setting in role.written:
        if setting.value is None:
            continue
        name = flag_name(setting.key)
        found = release.catalogue.matches(name, release.bits)
        first = seen.setdefault(role.usual_name(found[0].names[0] if found else name), setting)
        if first is setting or _meaning(first) == _meaning(setting):
            continue
        winner = first if setting.value is False else setting
        message = (
            f"one flag is set twice in {role.name}: "
            f"{first.key} is {first.value} on line {role.source.line(first.path)}, "
            f"and {setting.key} is {setting.value} on line {role.source.line(setting.path)}, "
            f"so the engine uses {winner.key}"
        )
        later = max(first.path, setting.path, key=role.source.line)
        fix = f"remove {first.key} or {setting.key}, and spell the flag the same way in every variant"
        yield role.source.warning("duplicate-flag", later, message, fix)


def _meaning(setting: Written) -> str:
    negated = isinstance(setting.value, bool) and flag_name(setting.key).startswith("no-")
    return str(not setting.value if negated else setting.value)


@lru_cache(maxsize=16384)
def _judge(engine: Engine, release: Release, dynamo: bool, key: str, words: tuple[str, ...]) -> FlagFinding | None:
    catalogue = release.catalogue
    name, dot, _ = flag_name(key).partition(".")
    if name in catalogue.source.own_keys:
        return None
    found = catalogue.matches(name, release.bits)
    if dynamo and name in catalogue.dynamo and not (found and name in catalogue.by_name):
        # Without a record, Dynamo's version is not known, so neither are its choices.
        is_known = release.stock and release.recorded and bool(catalogue.stored.dynamo)
        return _bad_value(release._replace(stock=is_known), (catalogue.dynamo[name],), name, words)
    usable = tuple(flag for flag in found if flag.status != "removed")
    if not usable:
        return _bad_name(engine, release, key, name)
    if dot:
        return None
    problem = _bad_value(release, usable, name, words)
    if not problem and release.is_exact and usable[0].status == "deprecated":
        message = f"{{key}} is deprecated in {release.title}"
        return FlagFinding("note", "deprecated-flag", message, _instead(release, name))
    return problem


def _bad_name(engine: Engine, release: Release, key: str, name: str) -> FlagFinding:
    catalogue, title = release.catalogue, release.title
    had = bits_of(flag for flag in catalogue.by_name.get(name, ()) if flag.status != "removed")
    severity: Severity = "error" if release.stock else "warning"
    # No fork is likely to add a removed flag or one of Dynamo's, but a record may be out of date.
    known_absent: Severity = severity if release.recorded else "error"
    if release.version and name in catalogue.by_name and had < release.bits:
        last = f" (the last release to accept it was {catalogue.versions(had)[-1]})" if had else ""
        message = f"{{key}} has been removed from {title}{last}"
        return FlagFinding(known_absent, "removed-flag", message, _instead(release, name))
    if had:
        added = catalogue.versions(had & -release.bits)[0]
        older = [flag.names[0] for flag in catalogue.stored.flags if flag.instead == name]
        older = [old for old in older if catalogue.matches(old, release.bits)]
        fix = f"use {older[0]}, or a newer image" if older else f"use a newer image, or remove {key} ({_RECORD})"
        message = f"{{key}} is not a flag of {title}, but of the later release {added}"
        return FlagFinding(severity, "unknown-flag", message, fix)
    if name in catalogue.dynamo:
        message = "{key} is a flag of Dynamo's worker, "
        message += f"but with this frontend the workers run {catalogue.source.title}'s own server"
        return FlagFinding(known_absent, "unknown-flag", message, f"remove {key}, or set frontend.type: dynamo")
    longer = sorted({flag.names[0] for flag in catalogue.starting(name, release.bits)})
    close = equivalent(engine, name) or nearest(name, catalogue.names(release.bits), 0.75)
    if len(longer) > 1:
        message = f"{{key}} is ambiguous: several flags of {title} start that way"
        return FlagFinding(severity, "unknown-flag", message, f"use {' or '.join(longer[:6])}")
    fix = f"did you mean {close}?" if close else f"remove {key}"
    if re.fullmatch(r"[A-Z][A-Z0-9_]+", key):
        fix = f"move {key} to the role's environment, since it looks like an environment variable"
    elif not release.recorded:
        fix += f" ({_RECORD})"
    message = f"{{key}} is not a flag of {title}, which exits on an unknown flag"
    return FlagFinding(severity, "unknown-flag", message, fix)


def _instead(release: Release, name: str) -> str:
    named = [flag.instead for flag in release.catalogue.by_name.get(name, ()) if flag.instead]
    instead = release.catalogue.source.replacements.get(name) or (named[-1] if named else None)
    if instead:
        return f"use {instead}"
    close = nearest(name, (other for other in release.catalogue.names(release.bits) if other != name), 0.8)
    return f"remove {name} (the most similar flag in this release is {close})" if close else f"remove {name}"


def _bad_value(release: Release, meanings: tuple[Flag, ...], name: str, words: tuple[str, ...]) -> FlagFinding | None:
    """A value is bad only if every release in question refuses it."""
    problems = [_problem(release, flag, name, words) for flag in meanings]
    if not all(problems):
        return None
    return max((p for p in problems if p), key=lambda problem: (problem.severity != "error", len(problem.fix)))


def _problem(release: Release, flag: Flag, name: str, words: tuple[str, ...]) -> FlagFinding | None:
    shown = " ".join(words)[:80]
    if flag.values == 0:
        message = f"{{key}} is a switch and takes no value, but is given {shown!r}"
        return _refused(message, "write true or false, without quotes") if words else None
    if not words and flag.values not in ("?", "*"):
        return _refused("{key} needs a value, but true passes the flag without one", _wanted(flag))
    if len(words) > 1 and flag.values in (1, "?"):
        fix = "write one value" + (f', such as "{",".join(words)[:80]}"' if flag.type == "text" else "")
        return _refused(f"{{key}} takes one value, but is a list of {len(words)}", fix)
    return next(filter(None, (_bad_word(release, flag, name, word) for word in words)), None)


def _bad_word(release: Release, flag: Flag, name: str, word: str) -> FlagFinding | None:
    if word.startswith(("@dram.", "@fabric.")) or (word == "None" and release.catalogue.source.reads_none):
        return None
    if placeholder := re.fullmatch(r"\$?\{(\w+)\}|\$(\w+)|\{\"(\w+)\":null\}", word):
        what = "flags are not expanded by a shell" if word[0] == "$" else "no sweep has that parameter"
        parameter = next(filter(None, placeholder.groups()))
        if flag.type in ("int", "float", "count") or flag.choices:
            return _refused(f"{{key}} is {word}, but {what}", f"write the value, or add {parameter} to sweep")
    is_json = flag.type == "json" or name in _JSON_TEXT or re.match(r"\s*\{\s*['\"\w]", word)
    if is_json and not placeholder and (reason := _not_json(word)):
        fix = "write the value as a YAML mapping, or as JSON with double quotes, true and false, and no trailing comma"
        return _refused(f"{{key}} is not valid JSON: {reason}", fix)
    if not _is_a(flag.type, word):
        return _refused(f"{{key}} must be {_NUMBERS[flag.type]}, but is {word[:80]!r}", _wanted(flag))
    folded = word.lower() if flag.type == "other" else word
    if flag.choices and word not in flag.choices and not any(folded == c.lower() != c for c in flag.choices):
        if flag.type == "other" and folded in flag.choices:
            return None
        message = f"{{key}} is {word[:80]!r}, which is not among the choices of {release.title}"
        close = choose_from(word, flag.choices)
        if release.stock:
            return _refused(message, close)
        return FlagFinding("warning", "unknown-choice", message, f"{close} ({_RECORD})")
    return None


_NUMBERS = {"int": "a whole number", "float": "a number", "count": "a whole number"}


def _is_a(kind: str, word: str) -> bool:
    if kind == "count" and re.fullmatch(r"[0-9.]+[kKmMgGtT]i?|auto", word):
        return True
    try:
        if kind in _NUMBERS:
            (float if kind == "float" else int)(word)
    except ValueError:
        return False
    return True


def _not_json(word: str) -> str | None:
    try:
        json.loads(word)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None


def _wanted(flag: Flag) -> str:
    if flag.choices:
        return f"use one of: {', '.join(flag.choices)}"
    if flag.type in _NUMBERS:
        is_list = flag.values in ("+", "*")
        return "write a YAML list of plain numbers" if is_list else "write a plain number, with no unit"
    return "write the flag's value in place of true, or remove the flag"


def _refused(message: str, fix: str) -> FlagFinding:
    return FlagFinding("error", "bad-flag-value", message, fix)


def equivalent(engine: Engine, name: str) -> str | None:
    """Return what `engine` calls a setting that another engine calls `name`."""
    for setting, own in engine.setting_names.items():
        if any(other.setting_names.get(setting, "").replace("_", "-") == name for other in built_in_engines()):
            return own if own != name else None
    return None


def misplaced(role: RoleConfig, setting: Written) -> Diagnostic | None:
    """Return an error if a key among a role's flags is one of the recipe's own."""
    key = setting.key
    if key in _ROLES or key in _SCHEMA_1:
        home = "at an outer level"
    elif key in Role.__struct_fields__ and role.facts.recipe.schema == 2:
        home = f"directly under roles.{role.name}"
    elif key == "env":
        home = f"in backend.{'aggregated' if role.name == 'agg' else role.name}_environment"
    elif key in Recipe.__struct_fields__:
        home = "at the top level"
    else:
        return None
    block = role.source.spell(role.block)
    message = f"{key} is a key of the recipe, but is written among the engine's flags in {block}"
    return role.source.error("unknown-key", setting.path, message, f"{key} belongs {home}; check its indentation")


def memory_fraction(role: RoleConfig) -> Iterator[Diagnostic]:
    name, fraction = role.memory_fraction_flag, role.memory_fraction
    if fraction is None or 0.1 <= fraction < 1:
        return
    message = f"{role.show(name)} in {role.name} is a fraction of the GPU's memory"
    usual = f"set {role.key(name)} between 0.7 and 0.95"
    if 0 < fraction <= 1:
        message += (
            ", and leaves nothing for activations" if fraction == 1 else ", and leaves most of that memory unused"
        )
        if fraction == 1 or role.fraction_holds_weights:
            yield role.source.warning("implausible-value", role.path(name), message, usual)
    else:
        fix = f"write {fraction / 100:g}" if 10 < fraction < 100 else usual
        yield role.source.error("bad-flag-value", role.path(name), f"{message}, so it must be between 0 and 1", fix)


def sizes(role: RoleConfig) -> Iterator[Diagnostic]:
    for name in (TP, PP, DP, EP, *role.count_flags):
        if name in role and (size := role.number(name)) is not None and size < 1:
            message = f"{role.show(name)} in {role.name} must be 1 or more"
            fix = f"set {role.key(name)} to 1 or more, or remove it to get the default"
            yield role.source.error("bad-flag-value", role.path(name), message, fix)
