"""Recognises the cause of a failure from the lines of a log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

from launcher.values import Value, replace

#: How far a worker had come: it had not begun to load, was loading, was up but had served nothing, or had served.
Phase = Literal["starting", "loading", "first_request", "serving"]


class RecipeLine(Value):
    file: str
    #: None if only the command line set it.
    line: int | None
    key: str
    value: str


class Cause(Value):
    kind: str
    message: str
    fix: str
    process: str | None = None
    node: str | None = None
    evidence: tuple[str, ...] = ()
    #: All nodes that it concerns, such as both ends of a link; and those without which another attempt may succeed.
    nodes: tuple[str, ...] = ()
    blamed: tuple[str, ...] = ()
    phase: Phase | None = None
    #: The last frame of its traceback in the engine's own code, as `file:function`.
    raised_in: str | None = None
    #: The settings that the fix or the error names.
    recipe: tuple[RecipeLine, ...] = ()

    def blaming(self, nodes: Sequence[str]) -> Cause:
        fix = f"{self.fix}; or run on other nodes, with --exclude={','.join(nodes)}"
        return replace(self, fix=fix, blamed=tuple(nodes)) if nodes else self

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in asdict(self).items() if name != "blamed"}
        nodes = self.nodes or (self.node.split(",") if self.node else ())
        return {**fields, "evidence": list(self.evidence), "nodes": list(nodes), "recipe": list(fields["recipe"])}


class Failure(Exception):
    """Ends the job as failed, unless the job is kept."""

    def __init__(self, cause: Cause, seen: str | None = None) -> None:
        super().__init__(cause.message)
        self.cause = cause
        #: The process that was seen to fail. The cause may lie in another.
        self.seen = seen or cause.process
