"""Open a shell, or run a command, with the node, container, GPUs and variables of one of a job's processes.

The exit status is the command's.

examples:
  pdctl exec 4711 decode-0
  pdctl exec 4711 decode-0 -- nvidia-smi
"""

import argparse
import contextlib
import signal
import subprocess
import sys

from launcher.cli import options
from launcher.cli.output import Output
from launcher.diagnostics import refusal
from launcher.jobs.exec import command_in

#: How often a kept job is told that someone is working in it.
_TOUCH_SECONDS = 1


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_job(parser)
    parser.add_argument("process", metavar="PROCESS", help="such as decode-0, decode-0.1 or frontend-0")
    parser.add_argument("words", nargs="*", metavar="COMMAND", help="after --, the command (default: a shell)")


def run(args: argparse.Namespace, out: Output) -> int:
    job = options.job_named(args)
    is_terminal = bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    command, env = command_in(job, args.process, args.words, is_terminal)
    try:
        child = subprocess.Popen(command, env=env)
    except OSError as error:
        raise refusal("no-slurm", f"{command[0]} cannot be run: {error.strerror}", "use a login node") from None
    # The terminal sends Ctrl-C to the command too, and it is the command's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, frame: child.terminate())
    while True:
        with contextlib.suppress(OSError):
            job.run.in_use.touch()
        with contextlib.suppress(subprocess.TimeoutExpired):
            status = child.wait(_TOUCH_SECONDS)
            return status if status >= 0 else 128 - status
