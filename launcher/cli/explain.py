"""Name the cause of a failure, and its fix. With no failure to find, --json prints nothing.

examples:
  pdctl explain 4711
  pdctl explain outputs/4711/logs/node03_decode_w0.out
  pdctl explain ../srt-slurm/outputs/1234
"""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import Any

from launcher.cli import options
from launcher.cli.output import Output, printable
from launcher.diagnostics import refusal
from launcher.results.causes import cause_in_file, cause_in_folder
from launcher.runtime.events import describe_cause
from launcher.secrets import hide, secrets_in_environment


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="JOB|LOGFILE", help="a job id, an output directory (srtctl's too) or a log")
    options.add_site(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    try:
        cause, otherwise = _find(args)
    except OSError as error:
        message = f"the log cannot be read: {error.strerror}"
        raise refusal("unreadable", message, "check the file's permissions", error.filename) from None
    if cause is None:
        out.say(otherwise)
        return 0
    secrets = secrets_in_environment(os.environ)
    cause["message"] = hide(str(cause.get("message", "")), secrets)
    cause["evidence"] = [hide(line, secrets) for line in cause.get("evidence") or ()]
    out.object(cause)
    if not out.as_json:
        out.say("\n".join(map(printable, describe_cause(cause))))
    return 0


def _find(args: argparse.Namespace) -> tuple[dict[str, Any] | None, str]:
    """Return the cause, and what to say if there is none."""
    path = Path(args.what)
    if path.exists() and not path.is_dir():
        found = cause_in_file(path)
        return found.to_json() if found else None, "The log shows no failure."
    if not path.is_dir() or (path / "plan.json").exists():
        from launcher.submit.jobs import find_job, poll

        job = find_job(args.what, options.site_of(args).output_root)
        path = job.run.path
        if job.run.plan.exists():
            poll([job])
            status = job.status()
            return status.cause, f"The job has not failed: its state is {status.state}."
    found = cause_in_folder(path)
    return found.to_json() if found else None, "The logs show no failure."
