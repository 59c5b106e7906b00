"""Print the script that completes pdctl's commands and options in a shell.

examples:
  eval "$(pdctl completion bash)"
  pdctl completion zsh > ~/.zsh/completions/_pdctl
"""

import argparse

import shtab

from launcher.cli.output import Output

_PATHS = ("FILE", "DIR", "RECIPE", "PATH", "JOB", "JOB|LOGFILE")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"))


def run(args: argparse.Namespace, out: Output) -> int:
    parser = args.whole_parser()
    (commands,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for command in commands.choices.values():
        for action in command._actions:
            if action.metavar in _PATHS:
                action.complete = shtab.FILE
    script = shtab.complete(parser, args.shell)
    out.either({"script": script}, script)
    return 0
