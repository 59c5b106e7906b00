"""The cause of a failure from logs alone: one file, or an output directory with no record, such as srtctl's."""

from __future__ import annotations

import re
from pathlib import Path

from launcher.runtime.diagnose import Cause
from launcher.runtime.diagnose.finding import Finding
from launcher.runtime.diagnose.logscan import scan_file

_STEP_LOG = re.compile(r"(?P<node>.+)_(?P<role>prefill|decode|agg|frontend|router|nginx)(?:_w?(?P<index>[0-9]+))?\.out")
_CLOCK = re.compile(r"(?<![0-9:])([0-2][0-9]):([0-5][0-9]):([0-5][0-9])(?![0-9:])")
_DAY = 24 * 3600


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
    if step := _STEP_LOG.fullmatch(path.name):
        return finding.cause("-".join(filter(None, (step["role"], step["index"]))), step["node"])
    return finding.cause(None if _is_job_log(path) else path.stem)
