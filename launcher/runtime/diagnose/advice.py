"""What to do about a failure: from its signature, where and when it arose, what the program said, and the recipe."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from launcher.runtime.diagnose import Phase
from launcher.runtime.diagnose.parts import Part, engine_in, package_of, parts_at, title_of
from launcher.runtime.diagnose.settings import Setting, Settings
from launcher.runtime.diagnose.signature import Signature
from launcher.runtime.diagnose.signatures.effects import UNKNOWN
from launcher.values import Value

_MOST_PARTS = 2
_MOST_LINES = 8
_FOLLOWED = f"the recipe already does what usually mends this, so {UNKNOWN.fix}"
#: A module that is missing from a package that is there, or a name that its code no longer has.
_MISFIT = re.compile(
    r"No module named '(?P<inner>\w{1,40})\.|cannot import name '\w{1,99}' from '(?P<name>\w{1,40})"
    r"|\A(?:AttributeError: (?!'NoneType')|TypeError: .{0,200}(?:unexpected keyword|required positional) argument)"
)


class Scene(Value):
    """What a log shows around a failure."""

    #: The error, and then the complaints just before it.
    said: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()
    #: The sentences in or beside it that say what to set.
    suggestions: tuple[str, ...] = ()
    phase: Phase | None = None


class Advice(NamedTuple):
    fix: str
    #: The part of the engine that failed, if that is known; and the recipe's settings that the fix or the error names.
    part: str
    settings: list[Setting]


def advise(signature: Signature, fix: str, scene: Scene, settings: Settings | None) -> Advice:
    """`fix` is the signature's own for this failure."""
    parts = parts_at(scene.frames, scene.said, settings) if signature is UNKNOWN or signature.depends_on_part else []
    if signature is not UNKNOWN:
        # The signature says more than that a part which always runs was running.
        parts = [part for part in parts if part.switches]
    if misfit := _dynamo_misfit(scene):
        steps, part = [misfit], "Dynamo's worker"
    else:
        steps, part = (
            list(_steps(signature, fix, scene, parts[:_MOST_PARTS], settings)),
            parts[0].title if parts else "",
        )
    fix = "; or ".join(dict.fromkeys(steps))
    if not settings:
        return Advice(fix, part, [])
    fix = settings.without_followed(fix) or _FOLLOWED
    whose = settings.of("") if "both roles" in fix or signature.concerns_workers else settings
    return Advice(fix, part, whose.mentioned_in(" ".join((fix, *scene.said)))[:_MOST_LINES])


def _steps(signature: Signature, fix: str, scene: Scene, parts: list[Part], settings: Settings | None) -> Iterator[str]:
    is_vague = signature.consequence or signature.general
    for sentence in scene.suggestions if is_vague else ():
        if not (settings and settings.follow(sentence)):
            yield f'do as the program says: "{sentence.replace("; ", ", ")}"'
    if not signature.consequence:
        yield fix
    for part in parts:
        yield from part.remedies(settings)
    if signature is UNKNOWN and (engine := engine_in(scene.frames)):
        if scene.phase == "serving" and not parts:
            yield "lower the concurrency, to see whether load brings it about"
        yield f"try another release of {title_of(engine)}"
    if signature.consequence:
        yield fix


def _dynamo_misfit(scene: Scene) -> str | None:
    """Dynamo's worker calls into the engine's private modules, which move between releases."""
    own = [frame for frame in scene.frames if "importlib" not in frame]
    if not (own and package_of(own[-1]) == "dynamo" and (found := _MISFIT.search(scene.said[0]))):
        return None
    if (package := found["inner"] or found["name"]) and title_of(package) == title_of(""):
        return None
    engine = title_of(package or "")
    return (
        f"Dynamo's worker seems to be written for another release of {engine}: choose the Dynamo that was released "
        "with the image's engine, in dynamo.source, or an image that has both (pdctl fetch tries them together)"
    )
