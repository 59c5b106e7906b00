"""For each concurrency: warms so many sessions up, plays them for a fixed time, and writes a result file."""

from __future__ import annotations

import argparse
import json

from launcher.measure.sessions.generated import Generated, SessionShape
from launcher.measure.sessions.script import Script
from launcher.programs.bench.recording import Points, measuring_parser
from launcher.programs.bench.sessions.player import Player, add_player_options, trace_at
from launcher.programs.bench.sessions.sweep import add_session_sweep_options, sweep
from launcher.programs.bench.tools import guarded


def main(argv: list[str]) -> int:
    parser = measuring_parser("sessions")
    script = parser.add_mutually_exclusive_group(required=True)
    script.add_argument("--trace")
    script.add_argument("--shape", type=json.loads, help="the fields of a SessionShape, as a JSON object")
    add_session_sweep_options(parser)
    add_player_options(parser)
    args = parser.parse_args(argv)
    return guarded(lambda: _run(args))


def _run(args: argparse.Namespace) -> int:
    points = Points(args, "sessions")
    script: Script
    if args.trace:
        script = trace = trace_at(args.trace)
        points.sends(trace.digest)
    else:
        script = Generated(SessionShape(**args.shape), args.seed)
    if args.check:
        return 0
    player = Player(args, script, points.referee)
    return sweep(args, points, player.measure, player)
