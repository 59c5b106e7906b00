"""Prints the flags that this interpreter's SGLang or vLLM takes, and Dynamo's worker for it, from their own parsers.

`pdctl record-flags` and jobs send this file's text to `python3 -c` in the image, so it imports nothing of pdctl.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import importlib
import inspect
import io
import json
import os
import site
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any

#: Engines log on standard output while they are imported, so the record is the line that starts with this.
MARK = "@pdctl-flags "
#: The option for a job that does not run Dynamo's worker, which takes seconds to import.
WITHOUT_DYNAMO = "--without-dynamo"
#: The routers, by their distributions' names, and where each one parses.
_ROUTERS = {
    "ai-dynamo": ("dynamo.frontend.main", "parse_args"),
    "sglang-router": ("sglang_router.launch_router", "parse_router_args"),
}
_VLLM_SERVERS = ("vllm.entrypoints.openai.cli_args", "vllm.entrypoints.common.cli_args")


class _Caught(BaseException):
    """Carries a parser out of a program that was about to use it."""


def sglang_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module("sglang.srt.server_args").ServerArgs.add_cli_args(parser)
    return parser


def vllm_parser() -> argparse.ArgumentParser:
    # The parser asks the platform for its defaults, and a machine with no GPU has none.
    platforms: Any = importlib.import_module("vllm.platforms")
    if not platforms.current_platform.device_type:
        platforms.current_platform = importlib.import_module("vllm.platforms.cpu").CpuPlatform()
    try:
        module = importlib.import_module(_VLLM_SERVERS[1])
    except ModuleNotFoundError as error:
        if not _VLLM_SERVERS[1].startswith(str(error.name)):
            raise
        module = importlib.import_module(_VLLM_SERVERS[0])
    parser: argparse.ArgumentParser = module.make_arg_parser(module.FlexibleArgumentParser(add_help=False))
    return parser


def caught_parser(module: str, function: str) -> argparse.ArgumentParser:
    """Return the parser that a program builds inside `function`, which is stopped where it first parses."""

    def catch(parser: argparse.ArgumentParser, *_: Any, **__: Any) -> Any:
        raise _Caught(parser)

    parse, original = getattr(importlib.import_module(module), function), argparse.ArgumentParser.parse_known_args
    argparse.ArgumentParser.parse_known_args = catch  # type: ignore[assignment, method-assign]
    try:
        result = parse([]) if inspect.signature(parse).parameters else parse()
        if inspect.iscoroutine(result):
            asyncio.run(result)
    except _Caught as caught:
        found: argparse.ArgumentParser = caught.args[0]
        return found
    finally:
        argparse.ArgumentParser.parse_known_args = original  # type: ignore[method-assign]
    raise RuntimeError(f"{module}.{function} parsed nothing")


def dynamo_parser(engine: str) -> argparse.ArgumentParser | None:
    try:
        return caught_parser(f"dynamo.{engine}.args", "parse_args")
    except Exception as error:
        print(f"Dynamo's own flags are left out: {error!r}", file=sys.stderr)
        return None


def variables(engine: str) -> list[str]:
    try:
        if engine == "vllm":
            return sorted(importlib.import_module("vllm.envs").environment_variables)
        return sorted(name for name in dir(importlib.import_module("sglang.srt.environ").envs) if name.isupper())
    except (ImportError, AttributeError):
        return []


def folders(engine: str) -> list[str]:
    """Return where the code came from, or would come from. A mount there can change the flags."""
    packages = [path for name in (engine, "dynamo") for path in getattr(sys.modules.get(name), "__path__", ())]
    paths = [*packages, *site.getsitepackages(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return sorted({resolve(path) for path in paths if path for resolve in (os.path.abspath, os.path.realpath)})


def _succeeds(call: Callable[..., Any], *args: Any) -> bool:
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        try:
            call(*args)
        except (Exception, SystemExit):
            return False
    return True


def _kind(convert: Any) -> str:
    """Name a flag's type by what it accepts, since most converters are the engine's own functions."""
    if convert is None or convert is str:
        return "text"
    word, whole, fraction, suffix, mapping = (_succeeds(convert, text) for text in ("word", "7", "0.5", "8k", "{}"))
    if not word and mapping:
        return "json"
    if word or not whole:
        return "other"
    return "count" if suffix else "float" if fraction else "int"


def describe(action: argparse.Action) -> dict[str, Any]:
    flag: dict[str, Any] = {
        "names": [name.lstrip("-") for name in action.option_strings],
        "values": 1 if action.nargs is None else action.nargs,
    }
    if action.nargs != 0:
        flag["type"] = _kind(action.type)
    if action.choices:
        flag["choices"] = sorted(str(getattr(choice, "value", choice)) for choice in action.choices)
    if type(action).__name__.startswith(("Deprecated", "Removed")):
        value = [] if action.nargs == 0 else flag.get("choices", ["1"])[0]
        works = _succeeds(action, argparse.ArgumentParser(), argparse.Namespace(), value, action.option_strings[0])
        flag["status"] = "deprecated" if works else "removed"
        if isinstance(getattr(action, "new_flag", None), str):
            flag["instead"] = action.new_flag.replace("--", "")  # type: ignore[attr-defined]
    return flag


def _flags(parser: argparse.ArgumentParser) -> list[dict[str, Any]]:
    # A group may list actions that another parser owns, as Dynamo's router flags are.
    actions = {id(action): action for group in parser._action_groups for action in group._group_actions}
    return [describe(a) for a in actions.values() if a.option_strings and "--help" not in a.option_strings]


def record(engine: str, with_dynamo: bool) -> dict[str, Any]:
    if engine in _ROUTERS:
        flags = _flags(caught_parser(*_ROUTERS[engine]))
        return {"engine": engine, "version": metadata.version(engine), "flags": flags, "dynamo": [], "variables": []}
    flags = _flags(sglang_parser() if engine == "sglang" else vllm_parser())
    dynamo = dynamo_parser(engine) if with_dynamo else None
    known = {name for flag in flags for name in flag["names"]}
    try:
        version = metadata.version(engine)
    except metadata.PackageNotFoundError:
        version = str(getattr(importlib.import_module(engine), "__version__", "unknown"))
    return {
        "engine": engine,
        "version": version,
        "flags": flags,
        "dynamo": [flag for flag in _flags(dynamo) if not known.issuperset(flag["names"])] if dynamo else [],
        "variables": variables(engine),
        "folders": folders(engine),
    }


if __name__ == "__main__":
    print("\n" + MARK + json.dumps(record(sys.argv[1], WITHOUT_DYNAMO not in sys.argv)), flush=True)
