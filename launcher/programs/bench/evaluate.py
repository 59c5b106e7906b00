"""Runs an evaluation with the tool that the image has for it, and writes its scores to `accuracy/scores_<name>.json`.

SGLang's `run_eval` is used where it has the evaluation. Later SGLang leaves most to `sgl-eval`, and images of other
engines have neither; there GSM8K goes to lm-eval, and GPQA and MMLU to `sgl-eval`.
"""

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from launcher.measure.convert import from_lm_eval
from launcher.measure.point import is_more_better
from launcher.programs import ProgramError
from launcher.programs.bench import keys, tools
from launcher.programs.bench.folder import ResultsFolder
from launcher.step_io import report

_SETTINGS = (
    *("num-examples", "num-shots", "num-threads", "max-tokens", "repeat", "temperature", "top-p", "top-k"),
    *("max-context-length", "categories", "api"),
)
_RUN_EVAL = "sglang.test.run_eval"
# InferenceX's library of shell functions. The second writes the metadata, and moves the results to the current folder.
_HARNESS = '. benchmarks/benchmark_lib.sh; s=0; run_eval --framework lm-eval --port "$1" || s=$?; '
_HARNESS += "append_lm_eval_summary; exit $s"
_HARNESS_FILES = ("meta_env.json", "results*.json", "sample*.jsonl")

#: Each score, and for those that say, how many answers it rests on.
_Scored = tuple[dict[str, float], dict[str, int]]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="evaluate", allow_abbrev=False)
    for name in ("url", "model", "eval"):
        parser.add_argument(f"--{name}", required=True)
    parser.add_argument("--logs", type=Path, required=True)
    parser.add_argument("--workspace", type=Path, help="InferenceX's checkout")
    parser.add_argument("--max-failure-rate", type=float, default=0.0)
    parser.add_argument("--min-score", type=float, default=0.0)
    for name in _SETTINGS:
        parser.add_argument(f"--{name}", dest=name)
    for name in ("install", "check", "strict-api"):
        parser.add_argument(f"--{name}", action="store_true")
    args = parser.parse_args(argv)
    return tools.guarded(lambda: _run(args), args.url)


def _run(args: argparse.Namespace) -> int:
    settings = {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}
    name = "longbench_v2" if args.eval == "longbenchv2" else args.eval
    source = tools.module_source(_RUN_EVAL) or ""
    # Its chat requests then ask for `return_meta_info`, and Dynamo refuses every one of them.
    if args.strict_api and "record_meta_info=True" in source and "api" not in settings:
        source = ""
    logs, start, failures = ResultsFolder(args.logs), time.time(), dict[str, float]()
    if args.workspace:
        tool, scores = "lm-eval", _harness(args, logs)
    elif f'eval_name == "{name}"' in source and ("api" not in settings or '"--api"' in source):
        tool, scores = _RUN_EVAL, _run_eval(args, logs, name, settings, source)
    elif name in ("lm-eval", "gsm8k"):
        tool, scores = "lm-eval", _lm_eval(args, logs, settings)
    elif name in ("gpqa", "mmlu"):
        tool, (scores, rate) = "sgl-eval", _sgl_eval(args, logs, settings)
        failures = {"failure_rate": rate, "max_failure_rate": args.max_failure_rate}
    else:
        fix = "set benchmark.container_image to an SGLang image that has this evaluation, such as SGLang 0.5.10's"
        raise ProgramError(f"{sys.executable} has no {_RUN_EVAL} that knows {name}", fix)
    if args.max_failure_rate and not failures:
        _unused(args, tool, ["max-failure-rate"])
    if not args.check:
        result = {"benchmark": args.eval, "tool": tool, "model_id": args.model, "settings": settings}
        values, counts = scores
        result |= {"scores": values, "counts": counts, "min_score": args.min_score or None}
        result |= {"started_at": start, "ended_at": time.time(), **failures}
        logs.write_json(f"accuracy/scores_{args.eval}.json", result)
        said = {n: f"{n}: {v:.4f}" + (f" over {counts[n]:,} answers" if n in counts else "") for n, v in values.items()}
        report("result", "; ".join(said.values()))
        if low := [said[name] for name, value in values.items() if value < args.min_score and is_more_better(name)]:
            fix = "compare its flags with a job that scored well, with pdctl report --compare"
            raise ProgramError(f"{low[0]}, and benchmark.min_score is {args.min_score:g}", fix, low, "low_score")
    return 0


def _unused(args: argparse.Namespace, tool: str, names: Iterable[str]) -> None:
    if args.check and (written := [f"benchmark.{name.replace('-', '_')}" for name in names]):
        report("warning", f"{tool} runs {args.eval} here, and has no setting for {', '.join(written)}")


def _run_eval(
    args: argparse.Namespace, logs: ResultsFolder, name: str, settings: dict[str, str], source: str
) -> _Scored:
    known = {key: value for key, value in settings.items() if f'"--{key}"' in source}
    _unused(args, _RUN_EVAL, [key for key in settings if key not in known])
    if args.check:
        return {}, {}
    command = [sys.executable, "-m", _RUN_EVAL, f"--base-url={args.url}", f"--model={args.model}"]
    output = tools.run([*command, f"--eval-name={name}", *(f"--{key}={value}" for key, value in known.items())])
    written = re.findall(r"^Writing (?:results|report) to (.+)$", "\n".join(output), re.MULTILINE)
    figures = tools.read_result(next((Path(p) for p in written if p.endswith(".json")), None), _RUN_EVAL, output)
    for path in map(Path, dict.fromkeys(written)):
        logs.copy(path, f"accuracy/{path.name}")
        path.unlink()
    score = figures.get("mean_score", figures.get("score"))
    # It scores a request that failed as a wrong answer.
    if score is None or not (score or figures.get("output_throughput")):
        raise tools.no_result(_RUN_EVAL, "scored nothing, and counted no tokens", output)
    # Only its progress bar says how many questions there were, once for each repeat.
    asked = re.findall(r"\| ([0-9]{1,9})/\1 \[", "\n".join(output))[-1:] or [settings.get("num-examples", 0)]
    count = int(asked[0]) * int(known.get("repeat", 1))
    return {args.eval: float(score)}, {args.eval: count} if count else {}


def _sgl_eval(args: argparse.Namespace, logs: ResultsFolder, settings: dict[str, str]) -> tuple[_Scored, float]:
    """Return the score, and the share of requests that failed."""
    flags = {key: key for key in ("num-examples", "num-threads", "max-tokens", "temperature", "top-p")}
    flags["repeat"] = "n-repeats"
    _unused(args, "sgl-eval", [key for key in settings if key not in flags])
    with tools.program("sgl-eval", "sgl-eval", args.install) as program:
        if args.check:
            return ({}, {}), 0.0
        command = [program, "run", args.eval, f"--base-url={args.url}/v1", f"--model={args.model}"]
        command += [f"--{flags[key]}={value}" for key, value in settings.items() if key in flags]
        with logs.staged("accuracy") as folder, keys.as_flag(program) as with_key:
            output = tools.run([*command, f"--out-dir={folder}"], env=with_key)
            figures = tools.read_result(max(folder.glob("*/metrics.json"), default=None), "sgl-eval", output)
    aggregate = figures.get("aggregate") or {}
    if figures.get("partial") or "score" not in aggregate or not figures.get("total_completion_tokens"):
        raise tools.no_result("sgl-eval", "did not finish, or counted no tokens", output)
    rate = float(aggregate.get("error_rate") or 0)
    if rate > args.max_failure_rate:
        raise tools.no_result("sgl-eval", f"scored failed requests as wrong: {rate:.1%}", output)
    if rate:
        allowed = f"max_failure_rate: {args.max_failure_rate:g} allows"
        report("warning", f"{rate:.1%} of the requests failed, which {allowed}; sgl-eval scored them as wrong")
    count = int(figures.get("num_examples") or settings.get("num-examples", 0)) * int(settings.get("repeat", 1))
    return ({args.eval: float(aggregate["score"])}, {args.eval: count} if count else {}), rate


def _lm_eval(args: argparse.Namespace, logs: ResultsFolder, settings: dict[str, str]) -> _Scored:
    _unused(args, "lm-eval", [key for key in ("max-context-length", "categories") if key in settings])
    environ, is_chat = os.environ, "api" not in settings
    model = {
        "model": args.model,
        "base_url": args.url + ("/v1/chat/completions" if is_chat else "/v1/completions"),
        "num_concurrent": int(settings.get("num-threads") or environ.get("EVAL_CONC") or 64),
        "tokenized_requests": False,
        "tokenizer_backend": None,
        "timeout": 1800,
    }
    sampling = {key.replace("-", "_"): settings[key] for key in ("temperature", "top-p", "top-k") if key in settings}
    sampling["max_tokens"] = settings.get("max-tokens", "4096")
    flags = {
        "model": "local-chat-completions" if is_chat else "local-completions",
        "model_args": json.dumps(model),
        "gen_kwargs": ",".join(f"{key}={value}" for key, value in sampling.items()),
        "tasks": environ.get("EVAL_TASKS_DIR") or "gsm8k",
        "limit": settings.get("num-examples") or environ.get("EVAL_LIMIT"),
        "num_fewshot": settings.get("num-shots"),
    }
    words = [*(f"--{k}={v}" for k, v in flags.items() if v), "--log_samples", *["--apply_chat_template"] * is_chat]
    runs = []
    with tools.program("lm_eval", "lm-eval[api]", args.install) as program:
        wait_for_inputs = tools.waiter(program, environ.get("EVAL_TASKS_DIR"))
        for _ in range(0 if args.check else int(settings.get("repeat", 1))):
            wait_for_inputs()
            with tempfile.TemporaryDirectory(prefix="pdctl-eval-") as folder:
                output = tools.run([program, *words, f"--output_path={folder}"])
                runs.append(_collect(logs, Path(folder).rglob("*.json*"), output))
    values, counts = runs[0] if runs else ({}, {})
    means = {metric: statistics.fmean(run[0][metric] for run in runs) for metric in values}
    return means, {metric: count * len(runs) for metric, count in counts.items()}


def _harness(args: argparse.Namespace, logs: ResultsFolder) -> _Scored:
    if not (args.workspace / "benchmarks" / "benchmark_lib.sh").is_file():
        message = f"{args.workspace} has no benchmarks/benchmark_lib.sh"
        raise ProgramError(message, "point INFMAX_WORKSPACE at InferenceX's checkout, or set post_eval.command")
    if args.check:
        return {}, {}
    # The library knows some of the harness's variables by other names.
    names = {"EVAL_CONCURRENT_REQUESTS": "EVAL_CONC", "CONC": "EVAL_CONC", "TP": "PREFILL_TP", "EP_SIZE": "PREFILL_EP"}
    names |= {f"{role}DP_ATTENTION": f"{role or 'PREFILL_'}DP_ATTN" for role in ("", "PREFILL_", "DECODE_")}
    env = {theirs: os.environ[ours] for theirs, ours in names.items() if ours in os.environ}
    env = {"IS_MULTINODE": "true", **env, **os.environ}

    def files() -> set[tuple[Path, int]]:
        return {(path, path.stat().st_mtime_ns) for name in _HARNESS_FILES for path in args.workspace.glob(name)}

    # What an earlier job left in the workspace is not this one's result.
    before = files()
    output = tools.run(["bash", "-c", _HARNESS, "eval", urlsplit(args.url).port], args.workspace, env)
    return _collect(logs, [path for path, _ in files() - before], output)


def _collect(logs: ResultsFolder, paths: Iterable[Path], output: list[str]) -> _Scored:
    """Copy lm-eval's files to where a harness takes them from, and return the scores in them."""
    files = sorted(paths, key=lambda path: path.name)
    for path in files:
        logs.copy(path, f"eval_results/{path.name}")
    results = tools.read_result(next((p for p in files if p.name.startswith("results")), None), "lm-eval", output)
    scores = from_lm_eval(results) if isinstance(results.get("results"), dict) else ({}, {})
    samples = [path for path in files if path.name.startswith("sample")]
    if not scores[0] or (samples and not any(map(_has_answers, samples))):
        raise tools.no_result("lm-eval", "scored nothing, or every answer was empty", output)
    return scores


def _has_answers(samples: Path) -> bool:
    def has_text(value: Any) -> bool:
        return any(map(has_text, value)) if isinstance(value, list) else bool(value)

    with open(samples, encoding="utf-8", errors="replace") as stream:
        return any(has_text(json.loads(line).get("resps")) for line in stream if line.strip())
