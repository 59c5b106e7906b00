"""Name the cause of a failure, and its fix. With no failure to find, --json prints nothing.

examples:
  pdctl explain 4711
  pdctl explain outputs/4711/logs/node03_decode_w0.out
  pdctl explain ../srt-slurm/outputs/1234
"""

import argparse
import re
from pathlib import Path
from typing import Any

from launcher.cli import options
from launcher.cli.output import Output, printable
from launcher.diagnostics import refusal
from launcher.recipe.lines import settings_in
from launcher.results.causes import shown_cause
from launcher.results.runs import Run
from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.finding import Finding
from launcher.runtime.diagnose.logscan import scan_file
from launcher.runtime.diagnose.settings import Settings
from launcher.runtime.events import describe_cause

_STEP_LOG = re.compile(r"(?P<node>.+)_(?P<role>prefill|decode|agg|frontend|router|nginx)(?:_w?(?P<index>[0-9]+))?\.out")
_CLOCK = re.compile(r"(?<![0-9:])([0-2][0-9]):([0-5][0-9]):([0-5][0-9])(?![0-9:])")
_DAY = 24 * 3600


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="JOB|LOGFILE", help="a job id, an output directory (srtctl's too) or a log")
    options.add_site(parser)
    options.add_attempt(parser)


def run(args: argparse.Namespace, out: Output) -> int:
    try:
        cause, otherwise = _find(args)
    except OSError as error:
        message = f"the log cannot be read: {error.strerror}"
        raise refusal("unreadable", message, "check the file's permissions", error.filename) from None
    if cause is None:
        out.say(otherwise)
        return 0
    out.either(cause, "\n".join(map(printable, describe_cause(cause))))
    return 0


def _find(args: argparse.Namespace) -> tuple[dict[str, Any] | None, str]:
    """Return the cause, and what to say if there is none."""
    path = Path(args.what)
    if path.exists() and not path.is_dir():
        found = cause_in_file(path)
        return shown_cause(found.to_json()) if found else None, "The log shows no failure."
    if not path.is_dir() or (path / "plan.json").exists():
        job = options.job_named(args, args.what)
        path = job.run.path
        if job.run.plan.exists():
            status = job.status()
            return status.cause and shown_cause(
                status.cause, path
            ), f"The job has not failed: its state is {status.state}."
    found = cause_in_folder(path)
    return shown_cause(found.to_json(), path) if found else None, "The logs show no failure."


def cause_in_file(path: Path) -> Cause | None:
    """Return None for a log that shows no failure. Raises OSError."""
    finding = scan_file(path)
    return _cause(path, finding) if finding else None


def cause_in_folder(folder: Path) -> Cause | None:
    """Return the earliest of the findings that explain most, in any of a job's logs. Raises OSError."""
    logs = folder / "logs" if (folder / "logs").is_dir() else folder
    paths = sorted(path for path in logs.iterdir() if path.suffix in (".out", ".log", ".err") and path.is_file())
    found = [(path, finding) for path in paths if (finding := scan_file(path))]
    if not found:
        return None
    # The job's log quotes the others, so it is the last to be blamed.
    best = min((finding.standing, _is_job_log(path)) for path, finding in found)
    causes = [(path, finding) for path, finding in found if (finding.standing, _is_job_log(path)) == best]
    times = [_time_of_day(finding) for _, finding in causes]
    known = [time for time in times if time is not None]
    if len(known) < len(times):
        # A line with no time is the last of a traceback. The process that died first stopped writing first.
        return _cause(*min(causes, key=lambda entry: entry[0].stat().st_mtime))
    # Lines have a time but often no date. The earliest is the one that the others follow most closely.
    first = min(known, key=lambda time: max((other - time) % _DAY for other in known))
    return _cause(*causes[known.index(first)])


def _is_job_log(path: Path) -> bool:
    return path.name.startswith("sweep_")


def _time_of_day(finding: Finding) -> int | None:
    clock = _CLOCK.search(finding.evidence[0])
    return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]) if clock else None


def _cause(path: Path, finding: Finding) -> Cause:
    settings = _settings_beside(path)
    if step := _STEP_LOG.fullmatch(path.name):
        role = step["role"]
        return finding.cause(
            "-".join(filter(None, (role, step["index"]))), step["node"], settings and settings.of(role)
        )
    return finding.cause(None if _is_job_log(path) else path.stem, None, settings)


def _settings_beside(log: Path) -> Settings | None:
    """Return those of the job whose log it is. A `config.yaml` in any other folder may be of anything."""
    logs = log.resolve().parent
    if logs.name != "logs" and not (logs / "config.yaml").is_file():
        return None
    job = Run(logs.parent, logs)
    if job.plan and job.plan.settings:
        return Settings.from_text(job.plan.settings)
    return settings_in(job.loaded.source) if job.loaded and (job.metadata or logs.name == "logs") else None
