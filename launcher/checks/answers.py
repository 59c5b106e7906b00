"""Reports what an image has said of a role: of its command, and of the Dynamo beside its engine."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from launcher.checks.faults import Image, dynamo_fix, dynamos_line
from launcher.checks.flags.records import digest, first_step
from launcher.diagnostics import Diagnostic, Severity
from launcher.engines.base import RoleConfig
from launcher.holes import Text
from launcher.plan import Plan
from launcher.recipe.flags import flag_name
from launcher.secrets import hide

#: The codes of mistakes that the parser refuses too.
FLAG_CODES = ("unknown-flag", "removed-flag", "bad-flag-value", "unknown-choice", "unknown-key")


class Command(NamedTuple):
    """A role's command, from its module or program on."""

    #: It changes with the flags and the variables, and not with the ports and addresses that a job picks.
    key: str
    words: tuple[Text, ...]


def command_of(plan: Plan, role: RoleConfig) -> Command | None:
    """Return None if the probe has no parser for it, or the parser would read a file that may change."""
    argv, name = first_step(plan, role).argv, role.engine.name
    programs = (f"dynamo.{name}", f"{name}.launch_server", name)
    start = next((n for n, word in enumerate(argv) if os.path.basename(str(word)) in programs), None)
    if start is None or role.has_settings_file:
        return None
    words = (os.path.basename(str(argv[start])), *argv[start + 1 :])
    flags = [word for word in words if isinstance(word, str) and word.startswith("--")]
    written = [(setting.key, setting.value) for setting in (*role.written, *role.env.values())]
    chosen = (role.name, role.spec.extra_args, role.facts.recipe.dynamo.request_plane)
    return Command(digest(words[0], flags, hide(repr((written, chosen)), role.source.secrets)), words)


def refused_command(image: Image, plan: Plan) -> Iterator[Diagnostic]:
    role, parsed = image.role, image.seen.catalogue.stored.parsed if image.seen else {}
    command = command_of(plan, role) if parsed else None
    if not (command and (complaint := parsed.get(command.key))):
        return
    named = re.search(r"(?<!\w)--([\w.-]+)", complaint)
    name = flag_name(named[1]) if named else ""
    # Of a flag's several names, the parser gives all, and the recipe has one.
    names = re.findall(r"(?<!\w)--([\w.-]+)", complaint.partition(": ")[0]) or [name]
    is_of_value = complaint.startswith("argument ")
    if is_of_value and _has_hole(command, names):
        return
    setting = next(filter(None, (role.passed.get(one) or role.find(role.usual_name(one)) for one in names)), None)
    message = f"the parser in the image refuses the command of {role.name}: {complaint[:300]}"
    if setting:
        where, fix = setting.path, f"{'correct' if is_of_value else 'rename'} or remove {setting.key}"
    elif name:
        where, fix = image.where, f"pdctl has to pass --{name}, so use an image and a Dynamo that take it"
    else:
        where, fix = role.block, f"correct the flags of {role.name}"
    yield role.source.say(_severity(image), "image-refuses", where, message, fix)


def _has_hole(command: Command, names: list[str]) -> bool:
    """Whether the parser saw a stand-in for a flag's value, which only a job knows."""
    flag = ""
    for word in command.words:
        if isinstance(word, str):
            flag = word[2:] if word.startswith("--") else flag
        elif flag and any(name.startswith(flag) for name in names):
            return True
    return False


def broken_dynamo(image: Image) -> Iterator[Diagnostic]:
    stored, role = image.seen and image.seen.catalogue.stored, image.role
    if stored and stored.dynamo_error and role.runs_dynamos_worker:
        worker = f"the worker of Dynamo {stored.dynamo_version}" if stored.dynamo_version else "Dynamo's worker"
        message = f"{worker} cannot be imported beside the image's {image.source.title} {stored.releases[0]}: "
        where = dynamos_line(role) or image.where
        fix = dynamo_fix(image, stored.dynamo_version)
        yield role.source.say(_severity(image), "image-refuses", where, message + stored.dynamo_error, fix)


def _severity(image: Image) -> Severity:
    return "error" if image.seen and image.seen.is_certain else "warning"
