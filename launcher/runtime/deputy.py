"""Ends a job whose supervisor's node has died, and says so in its record. It runs on every node.

With --no-kill, Slurm 22.05 lets a job run on even without the node of its batch script, until its time limit. Only
Slurm's word counts here, so a supervisor that is slow or cut off for a while loses nothing.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import time
from pathlib import Path

from launcher.files import look_again
from launcher.runtime.events import EventLog, read_events
from launcher.runtime.rundir import RunDir
from launcher.runtime.slurm import has_lost_node, run_slurm
from launcher.runtime.supervise.roll_call import LostHost, cause_of

#: The nodes take turns, so that Slurm is asked once in so long, whatever the job's size.
_ASK_SECONDS = 10


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="deputy")
    parser.add_argument("job")
    parser.add_argument("host", help="the supervisor's")
    parser.add_argument("output", type=Path)
    args = parser.parse_args(argv)
    while not has_lost_node(args.job, args.host):
        time.sleep(_ASK_SECONDS * int(os.environ.get("SLURM_NTASKS", 1)))
    with contextlib.suppress(OSError):
        _record(RunDir(args.output, args.job).events, args.host)
    while run_slurm("scancel", args.job).returncode:
        time.sleep(_ASK_SECONDS)
    return 0


def _record(events: Path, host: str) -> None:
    if not any(event["event"] == "ended" for event in read_events(look_again(events))[-1:]):
        cause, record = (
            cause_of([LostHost(host, "was given up by Slurm, and ran the job's supervisor")]),
            EventLog(events),
        )
        for kind in ("verdict", "ended"):
            record.add(kind, state="failed", cause=cause.to_json())
