"""The `pdctl` command. Each command is a module with `configure` and `run`, imported only when it is chosen.

Exit status: 0 success; 1 a recipe, check or job failed; 2 wrong usage; 130 interrupted.
"""

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from launcher.cli.output import CannotPrint, Output, show, warn
from launcher.diagnostics import Refusal, refusal
from launcher.version import __version__

COMMANDS = {
    "init": "write a recipe and a cluster file to start from",
    "size": "say what fits and what the caches will hold, with no GPU",
    "schema": "print the JSON Schema of recipes, for editors",
    "migrate": "rewrite a schema-1 recipe in schema 2",
    "resolve-override": "write each variant of a file as a recipe of its own",
    "check": "print the diagnostics of recipes, or of folders of them",
    "dry-run": "show the plan that launch would run",
    "preflight": "check recipes, and that their models and images exist",
    "render": "print the sbatch script of each topology",
    "doctor": "survey this machine, a partition or a copy of sysfs",
    "setup": "fetch etcd and NATS for the compute nodes",
    "fetch": "import images and download models before any GPU is held",
    "record-flags": "record the flags of an image's SGLang, for the checks",
    "completion": "print the completion script of a shell",
    "launch": "check everything, then submit one Slurm job per topology",
    "status": "show the state and the result of jobs",
    "wait": "follow jobs until they end",
    "cancel": "stop jobs",
    "retry": "submit jobs again as they were, such as all that failed",
    "clean": "free the disk space that old jobs no longer need",
    "endpoints": "print a deployment's addresses, or a trainer's flags for it",
    "bench": "run a benchmark on a job that is serving",
    "update": "change a deployment, restarting only what must be",
    "top": "show what each worker of a running job is doing",
    "exec": "open a shell, or run a command, beside a job's process",
    "explain": "name the cause of a failure, and its fix",
    "logs": "print a job's logs",
    "report": "compare results, as a table, CSV, JSON or a page",
    "tune": "find the best topology and concurrency by measuring",
    "export": "write or check InferenceX's files from a recipe",
}
#: The commands by task. Each is in one group.
GROUPS = {
    "Write a recipe": ("init", "size", "schema", "migrate", "resolve-override"),
    "Check it before it costs an allocation": ("check", "dry-run", "preflight", "render"),
    "Run jobs": ("launch", "status", "wait", "cancel", "retry", "clean"),
    "Use a running job": ("endpoints", "bench", "update", "top", "exec"),
    "Find out why a job failed": ("explain", "logs"),
    "Compare and tune": ("report", "tune", "export"),
    "Prepare a cluster": ("doctor", "setup", "fetch", "record-flags", "completion"),
}
ALIASES = {"apply": "launch"}
#: A full disk, a quota, a limit on file size, and a closed terminal.
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)
_EPILOG = """Which check to use when (launch runs all of the checks itself):
  check      while you edit, and in CI: only the mistakes, of many files at once
  dry-run    to see what would run: each worker's nodes, GPUs and command
  preflight  on the login node: also looks for the model, images and mounts
  render     only to read the sbatch script, or to call sbatch yourself

pdctl COMMAND --help describes a command.

examples:
  pdctl init
  pdctl dry-run -f recipe.yaml
  pdctl launch -f recipe.yaml --wait"""


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed before we started.
            setattr(sys, name, io.StringIO())
        elif isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        status = _run(words)
        show("", sys.stdout, end="")
        show("", sys.stderr, end="")
        return status
    except CannotPrint as error:
        # A closed pipe is no error to speak of: the reader has gone, as `head` does.
        return _cannot_write(None if error.is_closed_pipe else str(error))
    except BrokenPipeError:
        return _cannot_write(None)
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        return _cannot_write(f"{error.filename or 'its output'}: {error.strerror}")


def _run(words: list[str]) -> int:
    name = ALIASES.get(words[0], words[0]) if words else None
    args = build_parser([name] if name in COMMANDS else []).parse_args(words)
    _settle_repeats(args, words)
    out = Output(args.json)
    try:
        return int(args.run(args, out))
    except Refusal as error:
        out.diagnostics(error.diagnostics)
        out.object({"status": "error", "error": str(error), "diagnostics": [d.to_json() for d in error.diagnostics]})
        return 1
    except KeyboardInterrupt:
        return 130


def _cannot_write(what: str | None) -> int:
    if what:
        warn(str(refusal("output", f"pdctl cannot write {what}", "free some space there, or write to another place")))
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            # Python would try again while it exits, and complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 1


def build_parser(configured: Sequence[str]) -> argparse.ArgumentParser:
    """Return the parser of the commands in `configured`, or with none, one that only lists them all."""
    parser = _Parser(prog="pdctl", description="Launch disaggregated LLM serving on Slurm.", epilog=_EPILOG)
    parser.lists_commands = True
    parser.add_argument("--version", action="version", version=f"pdctl {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in configured or COMMANDS:
        aliases = [alias for alias, target in ALIASES.items() if target == name]
        command = commands.add_parser(name, aliases=aliases, help=COMMANDS[name])
        if name in configured:
            module = importlib.import_module(f"launcher.cli.{name.replace('-', '_')}")
            # A command's docstring is its help: what it does, then examples.
            command.description, _, examples = (module.__doc__ or "").partition("\nexamples:")
            command.epilog = examples and f"examples:{examples}"
            module.configure(command)
            about = "print one JSON object a line, and prose to stderr"
            command.add_argument("--json", action="store_true", help=about)
            command.set_defaults(run=module.run, parser=command, whole_parser=lambda: build_parser(list(COMMANDS)))
    return parser


class _Parser(argparse.ArgumentParser):
    """Drops nothing in silence: neither an option's earlier value, nor help that it cannot print."""

    lists_commands = False

    def __init__(self, **settings: Any) -> None:
        # Asking for the terminal's width imports shutil, so only the help itself does.
        super().__init__(formatter_class=lambda prog: argparse.HelpFormatter(prog, width=78), **settings)
        for name in (None, "store"):
            self.register("action", name, _Single)

    def format_help(self) -> str:
        if self.lists_commands:
            width = max(map(len, COMMANDS))
            groups = (
                "\n".join([f"{title}:", *(f"  {name:{width}}  {COMMANDS[name]}" for name in names)])
                for title, names in GROUPS.items()
            )
            usage = "usage: pdctl [-h] [--version] COMMAND ..."
            return "\n\n".join([usage, str(self.description), *groups, str(self.epilog)]) + "\n"
        self.formatter_class = _Formatter
        return super().format_help()

    def _print_message(self, message: str, file: Any = None) -> None:
        if file is sys.stdout:
            show(message, file, end="")
        else:
            super()._print_message(message, file)


class _Formatter(argparse.RawDescriptionHelpFormatter):
    """Wraps each paragraph of a docstring to the terminal. One with indented lines, as of examples, stays as it is."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        import textwrap

        return "\n\n".join(
            paragraph if "\n " in paragraph else textwrap.fill(paragraph, width, break_on_hyphens=False)
            for paragraph in text.strip().split("\n\n")
        )


class _Single(argparse.Action):
    """An option that takes one value. Those that it was given are kept in `given`, for `_settle_repeats`."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if option:
            vars(namespace).setdefault("given", {}).setdefault(self.option_strings[-1], []).append(values)
        setattr(namespace, self.dest, values)


def _settle_repeats(args: argparse.Namespace, words: Sequence[str]) -> None:
    """Warn of two values for an option that takes one. Scripts rely on the last one counting."""
    given = getattr(args, "given", {})
    if args.command == "apply":
        # Harnesses append --file to replace the recipe that -f named.
        short = sum(word.startswith("-f") for word in words)
        if len(set(args.file)) > 1 and (short, len(args.file)) != (1, 2):
            args.parser.error("apply takes one recipe, as in srtctl; to launch them all, use pdctl launch")
        given, args.file = {**given, "--file": args.file}, args.file[-1:]
    for option, values in given.items():
        if all(value == values[-1] for value in values):
            continue
        hint = ", as in srtctl; pdctl launch takes them all" if option == "--file" else ""
        warn(f"warning: {option} is given more than once, and only the last counts{hint}.")
