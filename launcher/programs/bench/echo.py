"""Copies the logs of a job's benchmark to standard output as they grow, until it is told to stop."""

from __future__ import annotations

import contextlib
import signal
import sys
import time

from launcher.plan import REPORT_PREFIX


def main(argv: list[str]) -> int:
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, frame: stops.append(number))
    offsets = dict.fromkeys(argv, 0)
    while True:
        is_last = bool(stops)
        for path, offset in offsets.items():
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as stream:
                stream.seek(offset)
                for line in stream:
                    # After half a line, the supervisor's next line would be appended to it.
                    if not (line.endswith(b"\n") or is_last):
                        break
                    offsets[path] += len(line)
                    if not line.startswith(REPORT_PREFIX.encode()):
                        sys.stdout.buffer.write(line.rstrip(b"\n") + b"\n")
        sys.stdout.buffer.flush()
        if is_last:
            return 0
        time.sleep(0.3)
