"""Takes a recipe's secrets out of its Plan. Each becomes a hole that names the job's variable with the value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from launcher.holes import Ref, Text, cat, map_texts, parts_of
from launcher.plan import Plan
from launcher.secrets import around
from launcher.steps import Step
from launcher.values import replace


def with_secret_holes(plan: Plan, carriers: Sequence[tuple[str, str]]) -> Plan:
    """`carriers` are each secret, longest first, and the variable that carries it."""

    def in_env(env: Mapping[str, Text]) -> dict[str, Text]:
        return {name: _with_holes(value, carriers, name) for name, value in env.items()}

    def in_step(step: Step) -> Step:
        words = zip(("", *step.argv), step.argv, strict=False)
        argv = tuple(_with_holes(word, carriers, str(flag)) for flag, word in words)
        return replace(step, argv=argv, env=in_env(step.env))

    # A short secret that stands alone is known only by the variable or flag that it is given to.
    plan = replace(plan, steps=tuple(map(in_step, plan.steps)), env=in_env(plan.env))
    return map_texts(plan, lambda text: _with_holes(text, carriers))


def _with_holes(text: Text, carriers: Iterable[tuple[str, str]], name: str = "") -> Text:
    for value, carrier in carriers:
        parts: list[Text] = []
        for part in parts_of(text):
            pieces: Sequence[Text] = around(part, value, name) if isinstance(part, str) else [part]
            parts += [item for piece in pieces for item in (Ref("secret", name=carrier), piece)][1:]
        text = cat(*parts)
    return text
