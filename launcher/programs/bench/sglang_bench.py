"""Runs SGLang's load client once for each concurrency, and writes what it measured as a result file."""

import argparse
import contextlib
import importlib
import json
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from launcher.measure.convert import from_sglang
from launcher.programs import ProgramError
from launcher.programs.bench import tools
from launcher.programs.bench.answers import SPOT_CHECKS, spot_check
from launcher.programs.bench.progress import Progress
from launcher.programs.bench.recording import Points, measuring_parser, window
from launcher.step_io import INTERRUPTED_AT, report

#: Newest first: an old name may linger as a stub.
_NAMES = ("sglang.benchmark.server_traffic", "sglang.benchmark.serving", "sglang.bench_serving")
_SEEDS_APART = 1000
_TOKENIZER_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]


def main(argv: list[str]) -> int:
    parser = measuring_parser("sglang_bench")
    parser.add_argument("--concurrencies", required=True)
    parser.add_argument("--requests", type=int, required=True)
    ours, theirs = tools.split(argv)
    args = parser.parse_args(ours)
    return tools.guarded(lambda: _run(args, theirs), args.url)


def _run(args: argparse.Namespace, theirs: list[str]) -> int:
    module = next((name for name in _NAMES if tools.module_source(name) is not None), None)
    if not module:
        fix = "set benchmark.container_image to an SGLang image, or use type: sa-bench, which needs nothing installed"
        raise ProgramError(f"{sys.executable} has none of {', '.join(_NAMES)}", fix)
    if args.check:
        return 0
    points = Points(args, "sglang-bench")
    wait_for_inputs = tools.waiter(sys.executable, args.tokenizer)
    first_seed = zlib.crc32((args.salt + os.environ.get(INTERRUPTED_AT, "")).encode()) % (1 << 20) * _SEEDS_APART + 1
    with contextlib.nullcontext(args.tokenizer) if args.trust_remote_code else _without_code(args.tokenizer) as model:
        for number, level in enumerate(map(int, args.concurrencies.split(","))):
            if points.recall(level):
                continue
            # Fewer requests than streams would not reach the concurrency that the result is filed under.
            count = max(args.requests, level)
            report("progress", f"concurrency {level}: {count} requests")
            command = [sys.executable, "-m", module, f"--base-url={args.url}", f"--model={model}"]
            command += [f"--served-model-name={args.model}", f"--max-concurrency={level}", f"--num-prompts={count}"]
            # With one seed, each point would find the last one's prompts in the cache.
            command += [f"--seed={first_seed + number}", "--disable-tqdm", *theirs]
            wait_for_inputs()
            points.referee.begin()
            progress = Progress(f"concurrency {level}", count)
            with points.logs.staged("artifacts") as artifacts, progress.asking(points.referee.served):
                result = _measure(command, artifacts / f"sglang-bench_c{level}_{number}.jsonl", count)
            if not points.add(result, problems=[spot_check(args)], also_sent=SPOT_CHECKS):
                break
    return points.status()


@contextlib.contextmanager
def _without_code(model: str) -> Iterator[str]:
    """Yield a model's tokenizer without its repository's code, which SGLang's client has no switch not to run."""
    if not os.path.isabs(model) and not os.path.isdir(model):
        try:
            model = importlib.import_module("huggingface_hub").snapshot_download(model, allow_patterns=_TOKENIZER_FILES)
        except Exception as error:  # Its errors differ by release.
            fix = "run pdctl fetch first, or use type: sa-bench"
            raise ProgramError(f"the tokenizer of {model} cannot be downloaded: {error}", fix) from error
    with tempfile.TemporaryDirectory(prefix="pdctl-tokenizer-") as folder:
        for path in (path for pattern in _TOKENIZER_FILES for path in Path(model).glob(pattern)):
            if path.name in ("config.json", "tokenizer_config.json"):
                settings = {key: value for key, value in json.loads(path.read_bytes()).items() if key != "auto_map"}
                Path(folder, path.name).write_text(json.dumps(settings))
            else:
                Path(folder, path.name).symlink_to(path.resolve())
        yield folder


def _measure(command: list[str], path: Path, count: int) -> dict[str, Any]:
    module, starts = command[2], []

    def note_start(line: str) -> None:
        if "Starting main benchmark run" in line:
            starts.append(time.time())

    output = tools.run([*command, f"--output-file={path}"], on_line=note_start)
    try:
        result = from_sglang(tools.read_result(path, module, output), count)
        start = starts[-1] if starts else time.time() - result["duration"]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise tools.no_result(module, f"left a result that pdctl cannot read ({error})", output) from error
    return result | window(start, start + result["duration"])
