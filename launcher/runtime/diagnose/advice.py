"""What to do about a failure: from its signature, where and when it arose, what the program said, and the recipe."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from launcher.runtime.diagnose import Phase
from launcher.runtime.diagnose.parts import Part, engine_in, package_of, parts_at, switched_on, title_of
from launcher.runtime.diagnose.settings import RecipeSetting, Settings
from launcher.runtime.diagnose.signature import Signature
from launcher.runtime.diagnose.signatures.effects import UNKNOWN
from launcher.values import Value

_MOST_PARTS = 2
_MOST_QUOTED = 3
_MOST_LINES = 8
_FOLLOWED = f"the recipe already does what usually mends this, so {UNKNOWN.fix}"
#: A module that is missing from a package that is there, or a name that its code no longer has.
_MISFIT = re.compile(
    r"No module named '(?P<inner>\w{1,40})\.|cannot import name '\w{1,99}' from '(?P<name>\w{1,40})"
    r"|\A(?:AttributeError: (?!'NoneType')|TypeError: .{0,200}(?:unexpected keyword|required positional) argument)"
)


class Scene(Value):
    """What a log shows around a failure."""

    #: The error; then the complaints just before it, and what the program had last begun.
    said: tuple[str, ...] = ()
    frames: tuple[str, ...] = ()
    #: The sentences in or beside it that say what to set.
    suggestions: tuple[str, ...] = ()
    phase: Phase | None = None


class CauseAdvice(NamedTuple):
    fix: str
    #: The part of the engine that failed, if that is known; and the recipe's settings that the fix or the error names.
    part: str
    settings: list[RecipeSetting]


def advise(signature: Signature, fix: str, scene: Scene, settings: Settings | None) -> CauseAdvice:
    """`fix` is the signature's own for this failure."""
    if misfit := _dynamo_misfit(scene):
        return CauseAdvice(
            misfit, "Dynamo's worker", settings.named(["dynamo.*", "model.container"]) if settings else []
        )
    parts = parts_at(scene.frames, scene.said, settings) if signature is UNKNOWN or signature.depends_on_part else []
    # A signature says more than that a part which always runs was running.
    parts = [part for part in parts if part.switches or signature is UNKNOWN][:_MOST_PARTS]
    is_open = signature is UNKNOWN or (signature.general and signature.depends_on_part)
    quoted = settings.quoted_by(scene.said[0])[:_MOST_QUOTED] if settings and is_open else []
    # The signature of an effect, or of no known error, has the least to say.
    first, last = ([], [fix]) if signature.consequence else ([fix], [])
    remedies = (remedy for part in parts for remedy in part.remedies(settings))
    steps = [*_from_the_error(signature, scene, quoted, settings), *first, *remedies]
    steps += [*_for_any_bug(scene, parts, settings)] * (fix == UNKNOWN.fix) + last
    fix, title = "; or ".join(dict.fromkeys(steps)), parts[0].title if parts else ""
    if not settings:
        return CauseAdvice(fix, title, [])
    fix = settings.without_followed(fix) or _FOLLOWED
    whose = settings.of("") if "both roles" in fix or signature.concerns_workers else settings
    named = dict.fromkeys((*quoted, *whose.mentioned_in(f"{fix} {scene.said[0]}")))
    return CauseAdvice(fix, title, list(named)[:_MOST_LINES])


def _from_the_error(
    signature: Signature, scene: Scene, quoted: list[RecipeSetting], settings: Settings | None
) -> Iterator[str]:
    for sentence in scene.suggestions if signature.consequence or signature.general else ():
        if not (settings and settings.follow(sentence)):
            yield f'do as the program says: "{sentence.replace("; ", ", ")}"'
    if quoted:
        yield f"change {' or '.join(dict.fromkeys(one.name for one in quoted))}, which the error names"


def _for_any_bug(scene: Scene, parts: list[Part], settings: Settings | None) -> Iterator[str]:
    engine = engine_in(scene.frames)
    if not (engine or (scene.phase and "Error" in scene.said[0])):
        return
    # A part that always runs may fail only beside one that is optional.
    is_open = not any(part.switches for part in parts)
    if is_open and settings and settings.owner and (flags := switched_on(scene.frames, settings)):
        yield f"to narrow it down, run without each of these in turn: {', '.join(one.name for one in flags)}"
    if scene.phase == "serving" and not parts:
        yield "lower the concurrency, to see whether load brings it about"
    yield f"try another release of {title_of(engine)}"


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
