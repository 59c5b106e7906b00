"""Copies the logs of a job's benchmark to standard output as they grow, until it is told to stop."""

import contextlib
import signal
import sys
import time
from pathlib import Path

from launcher.programs import ProgramError
from launcher.programs.bench.folder import ResultsFolder, patient_output
from launcher.step_io import REPORT_PREFIX

#: The supervisor waits only a little longer for this program to stop.
_STOP_SECONDS = 3.0


def main(argv: list[str]) -> int:
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stops.append(number))
    offsets = dict.fromkeys(map(Path, argv), 0)
    folders: dict[Path, ResultsFolder] = {}
    with patient_output(_STOP_SECONDS):
        while True:
            is_last = bool(stops)
            for path in offsets:
                # A log that cannot be read now is read on a later round.
                with contextlib.suppress(ProgramError):
                    if path not in folders:
                        folders[path] = ResultsFolder(path.parent, seconds=0)
                    offsets[path] += _copy(folders[path].read_from(path.name, offsets[path]), is_last)
            if is_last:
                return 0
            time.sleep(0.3)


def _copy(data: bytes, is_last: bool) -> int:
    """Print the lines in `data` that are not reports, and return how many of its bytes are dealt with."""
    # After half a line, the supervisor's next line would be appended to it.
    whole = data if is_last else data[: data.rfind(b"\n") + 1]
    lines = whole.removesuffix(b"\n").split(b"\n") if whole else []
    sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines if not line.startswith(REPORT_PREFIX.encode())))
    return len(whole)
