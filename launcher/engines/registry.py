"""Finds an engine by its name: one of pdctl's own, or one that a package offers as an entry point."""

from __future__ import annotations

import importlib
from functools import cache
from typing import TYPE_CHECKING

from launcher.diagnostics import refusal
from launcher.engines.base import Engine

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "pdctl.engines"
BUILT_IN = ("sglang", "vllm", "trtllm", "mocker")
#: Engines that srtctl has and pdctl does not.
NOT_IMPLEMENTED = ("atom", "tilert", "tokenspeed")


@cache
def find_engine(name: str) -> Engine | None:
    """Import the engine, or return None if there is none of that name. Raises Refusal if its package is broken."""
    if name in BUILT_IN:
        built_in: Engine = importlib.import_module(f"launcher.engines.{name}").ENGINE
        return built_in
    if name not in _installed():
        return None
    entry = _installed()[name]
    try:
        engine = entry.load()
        if not (isinstance(engine, Engine) and engine.name == name):
            raise TypeError(f"it is not an Engine whose name is {name!r}")
    except Exception as error:
        message = f"the engine {name} could not be loaded from {entry.value}: {type(error).__name__}: {error}"
        raise refusal("engine", message, f"repair or uninstall the package that provides {entry.value}") from error
    return engine


def built_in_engines() -> list[Engine]:
    return list(filter(None, map(find_engine, BUILT_IN)))


def engine_names() -> list[str]:
    return list(dict.fromkeys((*BUILT_IN, *_installed())))


@cache
def _installed() -> dict[str, EntryPoint]:
    # Reading every package's metadata would slow a dry run by a third, so it is done only for other engines' names.
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINTS)}
