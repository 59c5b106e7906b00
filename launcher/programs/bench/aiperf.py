"""Runs aiperf once for each point, and writes what it measured as a result file. Its own files stay in `artifacts/`."""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from launcher.files import patiently
from launcher.measure.convert import cancels_requests, from_aiperf
from launcher.programs import ProgramError
from launcher.programs.bench import keys, tools
from launcher.programs.bench.answers import SPOT_CHECKS, spot_check
from launcher.programs.bench.folder import ResultsFolder
from launcher.programs.bench.progress import Progress
from launcher.programs.bench.recording import Points, digest_of, measuring_parser, window
from launcher.programs.bench.sender import LoadRequest, send
from launcher.programs.bench.stream import encode_completion
from launcher.step_io import report
from launcher.web import UNREACHABLE

_FEWEST_TO_WARM_UP, _WARM_UP_WORDS, _WARM_UP_TOKENS, _WARM_UP_SECONDS = 5, 64, 16, 600
_CANCELLING_FLAGS = {"--benchmark-duration", "--warmup-duration", "--request-cancellation-rate"}


def main(argv: list[str]) -> int:
    parser = measuring_parser("aiperf")
    parser.add_argument("--run", action="append", required=True, metavar="ENDING,CONCURRENCY[,FLAG...]")
    parser.add_argument("--trace", type=Path)
    parser.add_argument("--download", metavar="URL", help="where the trace comes from")
    parser.add_argument("--package")
    parser.add_argument("--install", action="store_true")
    ours, theirs = tools.split(argv)
    args = parser.parse_args(ours)
    return tools.guarded(lambda: _run(args, theirs), args.url)


def _run(args: argparse.Namespace, theirs: list[str]) -> int:
    points = Points(args, args.results.name.partition("_")[0].removesuffix("-bench"))
    with tempfile.TemporaryDirectory(prefix="pdctl-aiperf-") as scratch:
        if args.download:
            args.trace = _downloaded(args.download, points.logs, args.trace, Path(scratch))
        if args.trace:
            tools.need_file(args.trace, "trace_file")
        with tools.program("aiperf", args.package or "aiperf", args.install, pinned=bool(args.package)) as aiperf:
            if args.check:
                return 0
            if data := args.trace or _value_of("--input-file", theirs):
                patiently(lambda: points.sends(digest_of(tools.lines_of(Path(data)))))
            with keys.as_flag(aiperf) as with_key:
                return _measure(args, points, [aiperf, *theirs], with_key, Path(scratch, "tokenizers"))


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


def _measure(args: argparse.Namespace, points: Points, words: list[str], with_key: dict[str, str], cache: Path) -> int:
    aiperf, *theirs = words
    given = {word.partition("=")[0] for word in theirs}
    needs_cache = args.trace and os.path.isdir(args.tokenizer) and "--tokenizer" not in given
    tokenizer, env = _as_cached(args.tokenizer, cache) if needs_cache else (args.tokenizer, {})
    env |= {} if "--api-key" in given else with_key
    wait_for_inputs = tools.waiter(aiperf, args.trace, args.tokenizer)
    defaults = {"--model": args.model, "--tokenizer": tokenizer, "--ui": "none", "--input-file": args.trace}
    shared = [f"{flag}={value}" for flag, value in defaults.items() if value and flag not in given]
    if (metrics := os.environ.get("AIPERF_SERVER_METRICS_URLS")) and not any("server-metrics" in w for w in given):
        shared += ["--server-metrics", *metrics.split(",")]
    for number, run in enumerate(args.run):
        ending, level, *own = run.split(",")
        if points.recall(int(level), ending):
            continue
        own = [word for word in own if word.partition("=")[0] not in given]
        if int(level):
            own.append(f"--concurrency={level}")
            # With timestamps in a trace, aiperf would keep to them and not to the concurrency.
            own += ["--no-fixed-schedule"] if args.trace and not any("fixed-schedule" in w for w in given) else []
        report("progress", f"aiperf, run {number + 1} of {len(args.run)}")
        wait_for_inputs()
        _warm_up(args, int(level))
        # A run with a seed of its own sends other prompts than the earlier ones.
        points.referee.empty_caches(is_repeated=not any(word.startswith("--random-seed") for word in own))
        points.referee.begin()
        with points.logs.staged(f"artifacts/{args.results.name}{ending}_c{level}_{number}") as artifacts:
            command = [aiperf, "profile", f"--url={args.url}", f"--artifact-dir={artifacts}", *shared, *own, *theirs]
            with Progress(f"aiperf, run {number + 1}", _planned_requests(command)).asking(points.referee.served):
                result, has_cancelled = _profile(command, env, artifacts, int(level))
        # aiperf starts again from the top of a trace that has run out.
        if args.emptier and args.trace and not any("cache-bust" in word for word in given):
            result["warm_cache"] = args.trace.is_file() and result["num_prompts"] > sum(
                1 for _ in tools.lines_of(args.trace)
            )
        # Its own warm-up and its scenarios send requests that it does not count.
        also_sent = None if any("warmup" in word or word == "--scenario" for word in given) else SPOT_CHECKS
        if not points.add(
            result, ending, [spot_check(args)], has_cancelled or bool(given & _CANCELLING_FLAGS), also_sent
        ):
            break
    return points.status()


def _value_of(flag: str, words: Sequence[str]) -> str | None:
    flat = [part for word in words for part in word.split("=", 1)]
    return next((value for name, value in zip(flat, flat[1:]) if name == flag), None)


def _planned_requests(command: Sequence[str]) -> int:
    count = _value_of("--request-count", command) or ""
    return int(count) if count.isdecimal() else 0


def _warm_up(args: argparse.Namespace, level: int) -> None:
    """The first batch of each size is slow. These are not the run's prompts, and the run shows any failure."""
    count = max(level, _FEWEST_TO_WARM_UP)
    prompts = (" ".join(os.urandom(2).hex() for _ in range(_WARM_UP_WORDS)) for _ in range(count))
    requests = [
        LoadRequest(encode_completion(args.url, args.model, p, _WARM_UP_TOKENS), _WARM_UP_TOKENS) for p in prompts
    ]
    send(args.url, requests, count, stall_seconds=_WARM_UP_SECONDS)


def _profile(command: list[str], env: dict[str, str], artifacts: Path, level: int) -> tuple[dict[str, Any], bool]:
    """Run aiperf once. Return its figures, and whether it cut requests off."""
    start = time.time()
    output = tools.run(command, env=env)
    export = tools.read_result(artifacts / "profile_export_aiperf.json", "aiperf", output)
    if export.get("was_cancelled") or export.get("is_complete") is False:
        raise tools.no_result("aiperf", "stopped before its run was complete", output)
    try:
        result = from_aiperf(export, level)
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise tools.no_result("aiperf", f"left a result that pdctl cannot read ({error})", output) from error
    result |= window(result.get("benchmark_start_time_unix", start), result.get("benchmark_end_time_unix", time.time()))
    return result, cancels_requests(export.get("input_config"))


def _downloaded(url: str, logs: ResultsFolder, kept: Path, scratch: Path) -> Path:
    """Return a copy on this node of the trace at `url`. It is downloaded once, and then `kept` in the job's logs."""
    copy, name = scratch / kept.name, os.path.relpath(kept, logs.path)
    if kept.exists():
        copy.write_bytes(logs.read_from(name, 0))
        return copy
    try:
        with urllib.request.urlopen(url, timeout=60) as answer, open(copy, "wb") as stream:
            shutil.copyfileobj(answer, stream)
    except UNREACHABLE as error:
        fix = "download the trace on another machine, mount it with extra_mount, and set benchmark.trace_file"
        raise ProgramError(f"{url} cannot be downloaded: {error}", fix) from error
    logs.copy(copy, name)
    return copy
