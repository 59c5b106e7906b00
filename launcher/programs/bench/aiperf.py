"""Runs aiperf once for each point, and writes what it measured as a result file. Its own files stay in `artifacts/`."""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import urllib.request
from pathlib import Path

from launcher.files import replacing
from launcher.programs import report
from launcher.programs.bench import tools
from launcher.programs.bench.convert import from_aiperf
from launcher.programs.bench.outcome import Points, measuring_parser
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
        if args.check:
            return 0
        with tempfile.TemporaryDirectory(prefix="pdctl-tokenizer-") as cache:
            return _measure(args, aiperf, theirs, Path(cache))


def _as_cached(folder: str, cache: Path) -> tuple[str, dict[str, str]]:
    """Return a name for the tokenizer in `folder`, and the variables under which it is found.

    aiperf 0.13 turns a trace into text in processes that look only in Hugging Face's cache, and fail on a folder.
    """
    repository, revision = cache / "models--pdctl--tokenizer", "0" * 40
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)
    (repository / "refs" / "main").write_text(revision)
    (repository / "snapshots" / revision).symlink_to(os.path.abspath(folder))
    return "pdctl/tokenizer", {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}


def _measure(args: argparse.Namespace, aiperf: str, theirs: list[str], cache: Path) -> int:
    points = Points(args, args.results.name.partition("_")[0].removesuffix("-bench"))
    given = {word.partition("=")[0] for word in theirs}
    needs_cache = args.trace and os.path.isdir(args.tokenizer) and "--tokenizer" not in given
    tokenizer, env = _as_cached(args.tokenizer, cache) if needs_cache else (args.tokenizer, {})
    defaults = {"--model": args.model, "--tokenizer": tokenizer, "--ui": "none", "--input-file": args.trace}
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
        command = [aiperf, "profile", f"--url={args.url}", f"--artifact-dir={artifacts}", *shared, *own, *theirs]
        output = tools.run(command, env=env)
        export = tools.read_result(artifacts / "profile_export_aiperf.json", "aiperf", output)
        if export.get("was_cancelled") or export.get("is_complete") is False:
            raise tools.no_result("aiperf", "stopped before its run was complete", output)
        if not points.add(from_aiperf(export, int(level)), ending):
            break
    return points.status()


def _download(url: str, path: Path) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as answer, replacing(path) as draft, open(draft, "wb") as stream:
            shutil.copyfileobj(answer, stream)
    except UNREACHABLE as error:
        fix = "download the trace on another machine, mount it with extra_mount, and set benchmark.trace_file"
        raise tools.Unusable(f"{url} cannot be downloaded: {error}", fix) from error
