"""Prints the flags that this interpreter's SGLang or vLLM takes, and Dynamo's worker for it, from their own parsers.

It also says which CUDA there is, whether Dynamo's worker can be imported, and what the parsers make of some commands.
There may be no GPU, model or network here, so a failure counts only if it has nothing to do with those.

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
import re
import site
import sys
import traceback
from collections.abc import Callable
from importlib import metadata
from typing import Any

#: Engines log on standard output while they are imported, so the record is the last line that starts with this.
MARK = "@pdctl-flags "
#: The option for a job that does not run Dynamo's worker, which takes seconds to import.
WITHOUT_DYNAMO = "--without-dynamo"
#: The option that names a JSON file of commands by key. Each is a module or `vllm`, and then its arguments.
COMMANDS = "--commands="
#: argparse's complaints about the words themselves, and what shows that another is about this machine.
_OF_WORDS = r"unrecognized arguments|ambiguous option|invalid choice|invalid (int|float) value|expected .*argument"
_OF_MACHINE = r"(?i)cuda|gpu|nvml|driver|device|platform|file|director|path|exist|found|install|connect|download"
#: The routers, by their distributions' names, and where each one parses.
_ROUTERS = {
    "ai-dynamo": ("dynamo.frontend.main", "parse_args"),
    "sglang-router": ("sglang_router.launch_router", "parse_router_args"),
}
_VLLM_SERVERS = ("vllm.entrypoints.openai.cli_args", "vllm.entrypoints.common.cli_args")


class _Caught(BaseException):
    """Carries a parser out of a program that was about to use it."""


class _Answer(BaseException):
    """Carries a parser's verdict out of a program that would go on to start an engine."""


def sglang_parser() -> argparse.ArgumentParser:
    # A plugin may add flags and choices.
    with contextlib.suppress(ImportError, AttributeError):
        importlib.import_module("sglang.srt.plugins").load_plugins()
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


def server_parser(engine: str) -> argparse.ArgumentParser:
    return vllm_parser() if engine == "vllm" else sglang_parser()


def caught_parser(module: str, function: str) -> argparse.ArgumentParser:
    """Return the parser that a program builds inside `function`, which is stopped where it first parses."""

    def catch(parser: argparse.ArgumentParser, *_: Any, **__: Any) -> Any:
        raise _Caught(parser)

    parse, original = getattr(importlib.import_module(module), function), argparse.ArgumentParser.parse_known_args
    argparse.ArgumentParser.parse_known_args = catch  # type: ignore[assignment, method-assign]
    try:
        _call(parse, [])
    except _Caught as caught:
        found: argparse.ArgumentParser = caught.args[0]
        return found
    finally:
        argparse.ArgumentParser.parse_known_args = original  # type: ignore[method-assign]
    raise RuntimeError(f"{module}.{function} parsed nothing")


def _call(parse: Callable[..., Any], words: list[str]) -> None:
    """A program's function takes its arguments or reads them itself, and may be a coroutine."""
    own, sys.argv = sys.argv, [sys.argv[0], *words]
    try:
        result = parse(words) if inspect.signature(parse).parameters else parse()
        if inspect.iscoroutine(result):
            asyncio.run(result)
    finally:
        sys.argv = own


def complaint_about(command: list[str]) -> str | None:
    """Return why a command's parser refuses it, "" if it does not, and None if that cannot be told here.

    The program is stopped once it has parsed. What an engine checks after that depends on its GPUs and its model.
    """
    kind, parse_args = argparse.ArgumentParser, argparse.ArgumentParser.parse_args

    def refuse(parser: argparse.ArgumentParser, message: str) -> Any:
        said = re.sub(r"--[\w.-]+", "", message)
        raise _Answer(message if re.search(_OF_WORDS, said) or not re.search(_OF_MACHINE, said) else None)

    def accept(*args: Any, **options: Any) -> Any:
        parse_args(*args, **options)
        raise _Answer("")

    program, *words = command
    original = kind.error
    try:
        if program.startswith("dynamo."):
            parse = importlib.import_module(f"{program}.args").parse_args
        else:
            parser, words = server_parser(program.partition(".")[0]), words[1:] if words[:1] == ["serve"] else words
            # The method is looked up at the call, by when it has been replaced.
            parse = lambda given: parser.parse_args(given)  # noqa: E731
        kind.error, kind.parse_args = refuse, accept  # type: ignore[assignment, method-assign]
        _call(parse, words)
    except _Answer as answer:
        verdict: str | None = answer.args[0]
        return verdict
    except (Exception, SystemExit):
        traceback.print_exc()
    finally:
        kind.error, kind.parse_args = original, parse_args  # type: ignore[method-assign]
    return None


def dynamo_error(engine: str) -> str | None:
    """Return why Dynamo's worker cannot be imported, "" if it can, and None if that cannot be told here."""
    worker = f"dynamo.{engine}.main"
    try:
        importlib.import_module(worker)
    except ImportError as error:
        traceback.print_exc()
        return re.sub(r" \(/.*\)$", "", str(error)) if _is_absent(error, engine, worker) else None
    except (Exception, SystemExit):
        traceback.print_exc()
        return None
    return ""


def _is_absent(error: ImportError, engine: str, worker: str) -> bool:
    """Whether Dynamo is missing, or asks for a part of the engine that is not in its source on any machine."""
    name = error.name or ""
    if isinstance(error, ModuleNotFoundError) and f"{worker}.".startswith(f"{name}.") and name != worker:
        return True
    importer = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1].f_globals.get("__name__", "")
    if not (importer.startswith("dynamo.") and f"{name}.".startswith(f"{engine}.")):
        return False
    if isinstance(error, ModuleNotFoundError):
        return True
    wanted = re.match(r"cannot import name '(\w+)'", str(error))
    with contextlib.suppress(OSError, ValueError):
        if wanted and error.path and error.path.endswith(".py"):
            with open(error.path, encoding="utf-8") as file:
                return not re.search(rf"\b{wanted[1]}\b|import \*", file.read())
    return False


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
    flags = {key: describe(a) for key, a in actions.items() if a.option_strings and "--help" not in a.option_strings}
    # vLLM takes some spellings that it hides from its actions, such as --no-enable-prefix-caching.
    for spelling, action in parser._option_string_actions.items():
        if (flag := flags.get(id(action))) and spelling.lstrip("-") not in flag["names"]:
            flag["names"].append(spelling.lstrip("-"))
    return list(flags.values())


def record(engine: str, with_dynamo: bool) -> dict[str, Any]:
    if engine in _ROUTERS:
        flags = _flags(caught_parser(*_ROUTERS[engine]))
        return {"engine": engine, "version": metadata.version(engine), "flags": flags, "dynamo": [], "variables": []}
    flags = _flags(server_parser(engine))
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


def _tell(found: dict[str, Any]) -> None:
    print("\n" + MARK + json.dumps(found), flush=True)


def main(engine: str, *options: str) -> None:
    """Each part is printed as soon as it is known, since the next may crash the interpreter."""
    found = record(engine, WITHOUT_DYNAMO not in options)
    found["cuda"] = getattr(getattr(sys.modules.get("torch"), "version", None), "cuda", None) or ""
    _tell(found)
    for name in (option[len(COMMANDS) :] for option in options if option.startswith(COMMANDS)):
        with open(name, encoding="utf-8") as file:
            verdicts = {key: complaint_about(command) for key, command in json.load(file).items()}
        found["parsed"] = {key: verdict for key, verdict in verdicts.items() if verdict is not None}
        _tell(found)
    if engine not in _ROUTERS and WITHOUT_DYNAMO not in options:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found["dynamo_version"] = metadata.version("ai-dynamo")
        _tell(found | {"dynamo_error": dynamo_error(engine)})


if __name__ == "__main__":
    main(*sys.argv[1:])
