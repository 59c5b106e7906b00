"""Runs aiperf once for each point, and writes what it measured as a result file. Its own files stay in `artifacts/`."""

from __future__ import annotations

import argparse
import os
import shutil
import time
import urllib.request
from pathlib import Path

from launcher.clients import report, tools
from launcher.clients.convert import from_aiperf
from launcher.clients.outcome import Points, measuring_parser
from launcher.web import UNREACHABLE


def main(argv: list[str]) -> int:
    parser = measuring_parser("aiperf")
    parser.add_argument("--run", action="append", required=True, metavar="ENDING,CONCURRENCY[,FLAG...]")
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--download", metavar="URL", help="where the trace comes from")
    parser.add_argument("--package")
    parser.add_argument("--install", action="store_true")
    ours, theirs = tools.split(argv)
    return tools.guarded(lambda: _run(parser.parse_args(ours), theirs))


def _run(args: argparse.Namespace, theirs: list[str]) -> int:
    if args.download and not args.trace.exists():
        _download(args.download, args.trace)
    if args.trace:
        tools.need_file(args.trace, "trace_file")
    with tools.program("aiperf", args.package or "aiperf", args.install, pinned=bool(args.package)) as aiperf:
        return 0 if args.check else _measure(args, aiperf, theirs)


def _measure(args: argparse.Namespace, aiperf: str, theirs: list[str]) -> int:
    points = Points(args, args.results.name.partition("_")[0].removesuffix("-bench"))
    given = {word.partition("=")[0] for word in theirs}
    defaults = {"--model": args.model, "--tokenizer": args.tokenizer, "--ui": "none", "--input-file": args.trace}
    shared = [f"{flag}={value}" for flag, value in defaults.items() if value and flag not in given]
    if (metrics := os.environ.get("AIPERF_SERVER_METRICS_URLS")) and not any("server-metrics" in w for w in given):
        shared += ["--server-metrics", *metrics.split(",")]
    for number, run in enumerate(args.run):
        ending, level, *own = run.split(",")
        own = [word for word in own if word.partition("=")[0] not in given]
        if int(level):
            own.append(f"--concurrency={level}")
            # With timestamps in a trace, aiperf would keep to them and not to the concurrency.
            own += ["--no-fixed-schedule"] if args.trace and not any("fixed-schedule" in w for w in given) else []
        artifacts = args.results.parent / "artifacts" / f"{args.results.name}{ending}_c{level}_{number}"
        report("progress", f"aiperf, run {number + 1} of {len(args.run)}")
        start = time.time()
        command = [aiperf, "profile", f"--url={args.url}", f"--artifact-dir={artifacts}", *shared, *own, *theirs]
        output = tools.run(command)
        export = tools.read_result(artifacts / "profile_export_aiperf.json", "aiperf", output)
        window = {"benchmark_start_time_unix": start, "benchmark_end_time_unix": time.time()}
        if not points.add(from_aiperf(export, int(level)) | window, ending):
            break
    return points.status()


def _download(url: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        with urllib.request.urlopen(url, timeout=60) as answer, open(partial, "wb") as stream:
            shutil.copyfileobj(answer, stream)
    except UNREACHABLE as error:
        fix = "download it elsewhere, mount it with extra_mount and name it in benchmark.trace_file"
        raise tools.Unusable(f"{url} cannot be downloaded: {error}", fix) from error
    os.replace(partial, path)
